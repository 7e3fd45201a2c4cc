// The end of every convolution kernel: adds the bias and the addend to the sums, applies the
// activation, and rounds once.
#pragma once

#include <tessel/backend/cuda/conv/filters.cuh>
#include <tessel/backend/cuda/launch/raw_pack.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// This is not inlined, as every activation for each value of a pack would be most of a kernel.
template <class Sum>
__device__ __noinline__ Sum activate_one(any_activation activation, Sum value) {
    return activation(value);
}

/// Gives the first item, and moves the others up. A loop that is not unrolled can so go through an
/// array in registers, which have no indices.
template <class Item, int Count>
__device__ Item take_first(Item (&items)[Count]) {
    const Item first = items[0];
#pragma unroll
    for (int i = 1; i < Count; ++i) items[i - 1] = items[i];
    return first;
}

template <class T>
struct conv_epilogue {
    using Sum = compute_t<T>;

    grouped_pixels<T> result;
    const Sum* bias;
    const T* addend;
    any_activation activation;

    /// Whether `finish` may take 16 bytes of the result at a time.
    bool takes_chunks() const {
        return result.groups * result.channels * sizeof(T) % 16 == 0 &&
               is_aligned_to_16(result.data) && is_aligned_to_16(bias) && is_aligned_to_16(addend);
    }

    /// `channel` counts through all the groups.
    template <int Width>
    __device__ void finish(pack<Sum, Width> sums, unsigned pixel, unsigned channel) const {
        T* const target = result.at(pixel, channel);
        const auto add = [&](const pack<Sum, Width>& terms) {
#pragma unroll
            for (int i = 0; i < Width; ++i) sums.items[i] += terms.items[i];
        };
        if (bias != nullptr) add(raw_pack<Sum, Width>(bias + channel).widen());
        if (addend != nullptr) add(raw_pack<T, Width>(addend + (target - result.data)).widen());
        if (activation.holds<relu>()) {
#pragma unroll
            for (Sum& sum : sums.items) sum = relu{}(sum);
        } else if (!activation.holds<identity>()) {
#pragma unroll
            for (Sum& sum : sums.items) sum = activate_one(activation, sum);
        }
        raw_pack<T, Width>(sums).store(target);
    }
};

/// A convolution, or all the phases of a transposed one.
template <class T>
struct conv_operands {
    grouped_pixels<const T> source;
    strided_filter<const T> w;
    conv_epilogue<T> epilogue;
    product_options options;
};

/// Sums that wait for their epilogue: for each split of the depth, a matrix for each group.
template <class Sum>
struct partial_results {
    matrix<Sum> sums;
    index_t splits = 1;
    index_t split_stride = 0;
};

template <class T, class Sum>
struct finish_element {
    partial_results<Sum> parts;
    conv_epilogue<T> epilogue;
    patch_map map;
    unsigned first_row;

    __device__ void operator()(index_t row, index_t group, index_t output) const {
        const matrix<Sum>& m = parts.sums;
        const Sum* const first = m.data + group * m.batch_stride + row * m.row_stride + output;
        pack<compute_t<T>, 1> sum{};
#pragma unroll 1
        for (index_t split = 0; split < parts.splits; ++split)
            sum.items[0] += static_cast<compute_t<T>>(first[split * parts.split_stride]);
        epilogue.finish(sum, map.result_pixel(first_row + static_cast<unsigned>(row)),
                        static_cast<unsigned>(group * epilogue.result.channels + output));
    }
};

/// The epilogue as a kernel of its own, for `rows` rows of the map.
template <class T, class Sum>
void finish_rows(queue& q, const conv_epilogue<T>& epilogue, const patch_map& map,
                 unsigned first_row, index_t rows, const partial_results<Sum>& parts) {
    for_each_index(q, dims<3>{rows, epilogue.result.groups, epilogue.result.channels}, 1,
                   finish_element<T, Sum>{parts, epilogue, map, first_row});
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
