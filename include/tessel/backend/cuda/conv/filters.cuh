// Moves filters between the caller's strides and the layouts of the kernels: weights on their way
// in, and partial sums of their gradient on the way out.
#pragma once

#include <tessel/backend/cuda/conv/patches.cuh>
#include <tessel/backend/cuda/launch/copy.cuh>
#include <tessel/backend/cuda/launch/for_each.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// The strides of a filter's four axes. "Output" and "input" are the channels of one group, of the
/// result and of the source, so a transposed convolution exchanges them.
struct filter_strides {
    index_t group, output, tap, input;

    TESSEL_INLINE index_t offset(index_t g, index_t o, index_t t, index_t i) const {
        return g * group + o * output + t * tap + i * input;
    }
};

struct filter_extents {
    index_t groups, outputs, taps, inputs;

    index_t count() const { return groups * outputs * taps * inputs; }

    /// For matrix products, [group][output][tap][input].
    filter_strides inputs_last() const {
        return {outputs * taps * inputs, taps * inputs, inputs, 1};
    }

    /// For the direct kernels, [tap][input][group][output].
    filter_strides outputs_last() const {
        return {outputs, 1, inputs * groups * outputs, groups * outputs};
    }

    /// Whether the two place every element alike.
    bool agree(const filter_strides& a, const filter_strides& b) const {
        return (groups == 1 || a.group == b.group) && (outputs == 1 || a.output == b.output) &&
               (taps == 1 || a.tap == b.tap) && (inputs == 1 || a.input == b.input);
    }
};

template <class T>
struct strided_filter {
    T* data;
    filter_extents extents;
    filter_strides strides;

    strided_filter(T* first, const filter_extents& sizes, const filter_strides& steps)
        : data(first), extents(sizes), strides(steps) {}

    strided_filter(const conv_filter<T>& w, const conv_shape& s)
        : strided_filter(w.data, {s.groups, s.out_channels, s.taps(), s.in_channels},
                         {s.out_channels * w.out_stride, w.out_stride, w.tap_stride, w.in_stride}) {
    }

    strided_filter transposed() const {
        return {data,
                {extents.groups, extents.inputs, extents.taps, extents.outputs},
                {strides.group, strides.input, strides.tap, strides.output}};
    }
};

template <class Bits>
struct copy_filter {
    Bits* to;
    const Bits* from;
    filter_strides to_strides, from_strides;
    index_t inputs;
    patch_map map;

    __device__ void operator()(index_t g, index_t o, index_t t, index_t i) const {
        const index_t tap = map.filter_tap(static_cast<unsigned>(t));
        to[to_strides.offset(g, o, t, i)] =
            i < inputs ? from[from_strides.offset(g, o, tap, i)] : Bits{};
    }
};

enum class filter_order { inputs_last, outputs_last };

/// The taps of a filter that a map uses, dense and aligned, with zeros for the inputs that the
/// filter lacks. A filter that is already so is not copied.
template <class T>
class dense_filter {
public:
    dense_filter(queue& q, const strided_filter<const T>& w, const patch_map& map, index_t inputs,
                 filter_order order)
        : data_(w.data) {
        const filter_extents e{w.extents.groups, w.extents.outputs, map.taps, inputs};
        const filter_strides wanted =
            order == filter_order::inputs_last ? e.inputs_last() : e.outputs_last();
        if (map.has_all_taps && inputs == w.extents.inputs && e.agree(wanted, w.strides) &&
            is_aligned_to_16(w.data))
            return;
        using Bits = moved_t<T>;
        copy_ = scratch_array<T>(q, e.count());
        data_ = copy_.data();
        for_each_index(q, dims{e.groups, e.outputs, e.taps, e.inputs}, 1,
                       copy_filter<Bits>{reinterpret_cast<Bits*>(copy_.data()),
                                         reinterpret_cast<const Bits*>(w.data), wanted, w.strides,
                                         w.extents.inputs, map});
    }

    const T* data() const { return data_; }

private:
    const T* data_;
    scratch_array<T> copy_;
};

/// The gradient of a filter, as a partial sum for each split of the pixels.
template <class Sum>
struct partial_filters {
    const Sum* data;
    filter_strides strides;
    index_t splits, split_stride;
};

inline constexpr int filter_sum_threads = 256;

/// The rows of a block share out the splits, and their sums are then added in a fixed order. The
/// elements are numbered [group][output][tap][input], with the divisors of the last three.
template <class Total, class Sum>
__global__ void __launch_bounds__(filter_sum_threads)
    sum_filters_kernel(Total* dw, filter_strides strides, bool accumulates,
                       partial_filters<Sum> parts, index_t count, divisor outputs, divisor taps,
                       divisor inputs) {
    __shared__ Total of_thread[filter_sum_threads];
    index_t g = global_thread();
    const bool exists = g < count;
    const index_t i = inputs.divide(g);
    const index_t t = taps.divide(g);
    const index_t o = outputs.divide(g);
    const Sum* const first = parts.data + parts.strides.offset(g, o, t, i);
    Total sum = 0;
#pragma unroll 4
    for (index_t split = threadIdx.y; exists && split < parts.splits; split += blockDim.y)
        sum += static_cast<Total>(first[split * parts.split_stride]);
    of_thread[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (!exists || threadIdx.y > 0) return;
#pragma unroll 1
    for (unsigned row = 1; row < blockDim.y; ++row)
        sum += of_thread[row * blockDim.x + threadIdx.x];
    Total& total = dw[strides.offset(g, o, t, i)];
    total = accumulates ? total + sum : sum;
}

template <class Total, class Sum>
void sum_filters(queue& q, strided_filter<Total> dw, bool accumulates, partial_filters<Sum> parts) {
    filter_extents& e = dw.extents;
    if (std::abs(dw.strides.tap) < std::abs(dw.strides.input)) { // keeps the stores coalesced
        std::swap(e.taps, e.inputs);
        std::swap(dw.strides.tap, dw.strides.input);
        std::swap(parts.strides.tap, parts.strides.input);
    }
    const unsigned ways =
        std::bit_floor(static_cast<unsigned>(std::clamp<index_t>(parts.splits / 8, 1, 32)));
    const dim3 block(filter_sum_threads / ways, ways);
    launch_kernel(q, sum_filters_kernel<Total, Sum>,
                  static_cast<unsigned>(ceil_div(e.count(), block.x)), block, 0, dw.data,
                  dw.strides, accumulates, parts, e.count(), divisor(e.outputs), divisor(e.taps),
                  divisor(e.inputs));
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
