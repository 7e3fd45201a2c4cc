// The launch that reductions are written on. It reads its inputs in the order of their memory.
#pragma once

#include <tessel/backend/cpu/algorithms/reduce.hpp>
#include <tessel/core/activation.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/algorithms/reduce.cuh>
#endif

#include <array>

namespace tessel::detail::inline TESSEL_BUILD {

/// out = finish(the terms, combined by `op`). The terms and their totals are of type `T`.
template <class T, class Op, class F = identity, class Finish = identity>
struct reduction {
    T neutral;
    Op op{};
    F term{};
    Finish finish{};
};

/// Stands for the axis where a reduction takes all of them.
struct all_axes {};

/// The axes of `x` from the slowest to the fastest. Those that repeat an element come first.
template <class View>
dims<View::rank> memory_order(const View& x) {
    struct numbered_axis {
        index_t stride;
        int number;
    };
    std::array<numbered_axis, max_rank> axes{};
    for (int axis = 0; axis < View::rank; ++axis) {
        axes[axis] = {x.stride(axis) == 0 ? highest<index_t> : x.stride(axis), axis};
    }
    sort_by_falling_stride(std::span(axes.data(), View::rank));
    dims<View::rank> order;
    for (int i = 0; i < View::rank; ++i) order[i] = axes[i].number;
    return order;
}

template <class View>
View with_axes(const View& x, const dims<View::rank>& order) {
    dims<View::rank> shape;
    dims<View::rank> strides;
    for (int i = 0; i < View::rank; ++i) {
        shape[i] = x.extent(static_cast<int>(order[i]));
        strides[i] = x.stride(static_cast<int>(order[i]));
    }
    return derive(x, 0, shape, strides);
}

/// `source` as the contiguous lines that a reduction reads, copied if its strides leave gaps.
template <class View>
class reduction_lines {
    using T = typename View::value_type;
    using Backend = typename View::backend;

public:
    template <bool Whole>
    reduction_lines(const basic_stream<Backend>& s, const View& source,
                    reduction_shape<Whole> shape) {
        const dims<3> lines = shape.along_rows() ? dims{shape.outer, 1, shape.length}
                                                 : dims{shape.outer, shape.length, shape.inner};
        auto folded = try_reshape(source, lines);
        if (!folded || (lines[2] > 1 && folded->stride(2) != 1)) {
            staged_ = clone(s, source);
            folded = try_reshape(read_only(staged_), lines);
        }
        input_ = {folded->data(), folded->stride(0), folded->stride(1)};
    }

    const reduction_input<T>& input() const { return input_; }

private:
    tensor<T, View::rank, Backend> staged_;
    reduction_input<T> input_{};
};

template <class Queue, bool Whole, class Reducer, class Terms>
void reduce_in_passes(Queue& q, reduction_shape<Whole> shape, Reducer reducer, const Terms& terms) {
    using T = typename Reducer::value_type;
    const index_t pieces = count_pieces(q, shape);
    const auto partial =
        pieces > 1 ? q.allocate(shape.outer * pieces * shape.inner * sizeof(T)) : nullptr;
    reducer.partial = partial ? static_cast<T*>(partial->data) : nullptr;
    reduce_pieces(q, shape, reducer, terms);
    if (!partial) return;
    shape.length = pieces;
    const reduction_input<T> totals{reducer.partial, pieces * shape.inner, shape.inner};
    reduce_in_passes(q, shape, reducer, reduction_terms<T, identity, T>{{}, {totals}});
}

template <class Backend, bool Whole, class Out, class T, class Op, class F, class Finish,
          class... In>
void reduce_in_order(const basic_stream<Backend>& s, reduction_shape<Whole> shape, Out* out,
                     const reduction<T, Op, F, Finish>& how, const In&... in) {
    // One expression, so that staged copies of the inputs last until the work is queued.
    reduce_in_passes(queue_of(s), shape,
                     reducer<T, Op, Finish, Out>{how.neutral, {how.op}, how.finish, out},
                     reduction_terms<T, F, typename In::value_type...>{
                         how.term, {reduction_lines<In>(s, in, shape).input()...}});
}

/// Reduces views of one shape to the one element of `out`.
template <class Backend, class Out, class Reduction, class First, class... Rest>
void run_reduction(const basic_stream<Backend>& s, const Out& out, all_axes, const Reduction& how,
                   const First& first, const Rest&... rest) {
    const auto order = memory_order(first);
    reduce_in_order(s, reduction_shape<true>{1, first.size(), 1}, out.data(), how,
                    with_axes(first, order), with_axes(rest, order)...);
}

/// Reduces views of one shape along `axis`, counted from the front, to a non-empty `out`.
template <class Backend, class Out, class Reduction, class First, class... Rest>
void run_reduction(const basic_stream<Backend>& s, const Out& out, int axis, const Reduction& how,
                   const First& first, const Rest&... rest) {
    const auto order = memory_order(first);
    reduction_shape<false> shape{1, first.extent(axis), 1};
    dims<Out::rank> out_order;
    for (int i = 0, kept = 0; i < First::rank; ++i) {
        const auto other = static_cast<int>(order[i]);
        if (other == axis) continue;
        (kept == i ? shape.outer : shape.inner) *= first.extent(other);
        out_order[kept++] = other < axis ? other : other - 1;
    }
    const auto to = as_flat(s, with_axes(out, out_order));
    reduce_in_order(s, shape, to.view().data(), how, with_axes(first, order),
                    with_axes(rest, order)...);
    to.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD
