// Moves weights to the order that the kernels read, and their gradients back.
//
// A packed filter has one matrix for each group, of [patch][out_channels], in the panels of
// gemm/packing.hpp. That layout does not depend on the image, and Winograd's kernels read it too.
#pragma once

#include <tessel/backend/cpu/conv/patches.hpp>
#include <tessel/backend/cpu/gemm/packed_weights.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Scratch for one submission, in parts that each start on a cache line.
class scratch_layout {
public:
    /// Gives the part's offset in bytes.
    template <class T>
    index_t add(index_t count) {
        return std::exchange(bytes_, bytes_ + round_up(count * index_t{sizeof(T)}, cache_line));
    }

    index_t bytes() const { return bytes_; }

private:
    index_t bytes_ = 0;
};

template <class T>
T* part_at(void* scratch, index_t offset) {
    return reinterpret_cast<T*>(static_cast<std::byte*>(scratch) + offset);
}

inline std::shared_ptr<allocation> allocate_scratch(queue& q, index_t bytes) {
    return q.allocate(static_cast<std::size_t>(std::max<index_t>(bytes, cache_line)));
}

/// Submits an algorithm, which has `scratch_bytes()` and `run(scratch)`.
template <class Algorithm>
void submit_with_scratch(queue& q, const Algorithm& algorithm) {
    const auto scratch = allocate_scratch(q, algorithm.scratch_bytes());
    q.submit([algorithm, memory = scratch->data] { algorithm.run(memory); });
}

/// Room for one group's packed matrix, with the most padding that any microkernel needs. Asking the
/// one in use would compile its kernels into every file that only wants the size.
template <class T>
index_t packed_group_size(const conv_shape& shape) {
    const index_t length = patch_length(shape);
    if (shape.out_channels < lanes<baseline, float>) return length * shape.out_channels;
    return round_up(length, std::same_as<T, bfloat16> ? 32 : 1) * round_up(shape.out_channels, 16);
}

/// Either the outputs or the inputs of `to` must be adjacent. In PyTorch's order the taps are, so a
/// task takes all the taps of a few channels at a time, which stay in L1.
template <class T, class From>
void copy_filter(const conv_shape& shape, const filter_view<T>& to,
                 const filter_view<const From>& from) {
    constexpr index_t side = 16;
    const auto copy = best_kernel<copy_block_kernel<T, From>>();
    const auto copy_band = [&](index_t group, index_t out) {
        const index_t outs = std::min(side, shape.out_channels - out);
        for (index_t in = 0; in < shape.in_channels; in += 2 * side) {
            const index_t ins = std::min(2 * side, shape.in_channels - in);
            for (index_t tap = 0; tap < shape.taps(); ++tap) {
                T* const target =
                    to.at(shape, group, tap) + out * to.out_stride + in * to.in_stride;
                const From* const source =
                    from.at(shape, group, tap) + out * from.out_stride + in * from.in_stride;
                if (to.out_stride == 1) {
                    copy(target, to.in_stride,
                         {source, from.in_stride, from.out_stride, ins, outs});
                } else {
                    copy(target, to.out_stride,
                         {source, from.out_stride, from.in_stride, outs, ins});
                }
            }
        }
    };
    const index_t bands = ceil_div(shape.out_channels, side);
    parallel_ranges(shape.groups * bands, ceil_div(task_elements, side * patch_length(shape)),
                    [&](index_t begin, index_t end) {
                        for (index_t i = begin; i < end; ++i)
                            copy_band(i / bands, i % bands * side);
                    });
}

/// `T` is the weights' own type, or float.
template <class T, class From>
void pack_filter(queue& q, T* packed, const conv_shape& shape, const filter_view<const From>& w) {
    const index_t length = patch_length(shape);
    const index_t outs = shape.out_channels;
    if (length == 0) return;
    // A matrix that is narrower than a vector is packed column-major, so that needs no second step.
    const bool is_narrow = outs < microkernel_for_packed<T>().packed_format.lanes;
    if constexpr (std::same_as<T, From>) {
        if (shape.taps() == 1 && shape.groups == 1 && !is_narrow) // it is a matrix already
            return pack_matrix<T>(q, packed, {w.data, w.in_stride, w.out_stride, 0}, length, outs);
    }
    const auto scratch =
        allocate_scratch(q, is_narrow ? 0 : shape.groups * length * outs * index_t{sizeof(T)});
    filter_view<T> ordered = is_narrow
                                 ? in_patch_order(shape, packed, length, 1)
                                 : in_patch_order(shape, static_cast<T*>(scratch->data), 1, outs);
    if (is_narrow) ordered.group_stride = packed_group_size<T>(shape);
    q.submit([=] { copy_filter(shape, ordered, w); });
    for (index_t group = 0; group < shape.groups && !is_narrow; ++group) {
        pack_matrix<T>(q, packed + group * packed_group_size<T>(shape),
                       {ordered.at(shape, group, 0), outs, 1, 0}, length, outs);
    }
}

/// Adds rows that are `stride` apart to the first of them, in order.
struct add_rows_kernel : plain_loops {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(float* first, index_t stride, index_t rows, index_t length) {
        for (index_t row = 1; row < rows; ++row) {
            TESSEL_INDEPENDENT
            for (index_t i = 0; i < length; ++i) first[i] += first[row * stride + i];
        }
    }
};

inline index_t filter_size(const conv_shape& shape) {
    return shape.groups * shape.out_channels * patch_length(shape);
}

/// How many shares to split the pixels into, each of which sums a gradient of its own. It depends
/// only on the shape, so the result does not depend on the number of threads.
inline index_t gradient_shares(const conv_shape& shape, index_t blocks) {
    constexpr index_t most_shares = 16;
    constexpr index_t most_sums = index_t{1} << 20;
    return std::min({blocks, most_shares, std::max<index_t>(most_sums / filter_size(shape), 1)});
}

/// Adds up the shares' gradients, which lie one after another, and stores the total.
template <class T>
void store_gradient(const filter_gradient_problem<T>& p, const filter_view<float>& sums,
                    index_t shares) {
    const index_t size = filter_size(p);
    parallel_ranges(shares > 1 ? size : 0, task_elements / 4, [&](index_t begin, index_t end) {
        best_kernel<add_rows_kernel>()(sums.data + begin, size, shares, end - begin);
    });
    const index_t grain = round_up(ceil_div(task_elements, patch_length(p)), 16);
    parallel_ranges(p.groups * p.out_channels, grain, [&](index_t begin, index_t end) {
        for (index_t tap = 0; tap < p.taps(); ++tap) {
            const float* const first = sums.at(p, 0, tap);
            for (index_t out = begin; out < end; ++out) {
                const float* const from = first + out / p.out_channels * sums.group_stride +
                                          out % p.out_channels * sums.out_stride;
                for (index_t in = 0; in < p.in_channels; ++in) {
                    float& to = *p.dw.at(out, in, tap);
                    to = from[in * sums.in_stride] + (p.accumulates ? to : 0);
                }
            }
        }
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
