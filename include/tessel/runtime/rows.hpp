// The launch that row-wise ops are written on, and the staging that lets them take any layout.
//
// A row kernel is a functor `f(team, row)`. All members of the team run it; they share the row's
// columns in `team.each(body)` and `team.reduce(neutral, op, term)`, and one runs
// `team.once(body)`.
#pragma once

#include <tessel/backend/cpu/launch/rows.hpp>
#include <tessel/core/math.hpp>
#include <tessel/core/reshape.hpp>
#include <tessel/runtime/transfer.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/launch/rows.cuh>
#endif

namespace tessel::detail::inline TESSEL_BUILD {

/// Rows of contiguous elements.
template <class T>
struct row_pointers {
    T* data;
    index_t stride;

    TESSEL_INLINE T* operator[](index_t row) const { return data + row * stride; }
};

/// The last `Rank - 1` extents of `shape`, after the product of the others.
template <int Rank, int From>
dims<Rank> fold_leading(const dims<From>& shape) {
    static_assert(From >= Rank - 1);
    dims<Rank> folded;
    folded[0] = 1;
    for (int axis = 0; axis < From; ++axis) {
        const int target = axis + Rank - From;
        folded[target > 0 ? target : 0] = shape[axis] * (target > 0 ? 1 : folded[0]);
    }
    return folded;
}

template <class T, int Rank, class Backend>
tensor_view<T, Rank, Backend> axis_last(const char* op, tensor_view<T, Rank, Backend> x, int axis) {
    for (axis = checked_axis(op, axis, Rank); axis + 1 < Rank; ++axis)
        x = transpose(x, axis, axis + 1);
    return x;
}

enum class last_axis : bool { any_stride, contiguous };

/// `source` with its leading axes folded into one, for a rank of `Rank`. If its strides do not
/// allow that, this is a contiguous copy, and for an output `commit` copies it back.
template <int Rank, class View>
class folded {
    using T = typename View::element_type;
    using Backend = typename View::backend;

public:
    /// `is_read` says whether an output's present contents matter.
    folded(const basic_stream<Backend>& s, const View& source, last_axis rule,
           bool is_read = std::is_const_v<T>)
        : source_(source) {
        const dims<Rank> shape = fold_leading<Rank>(source.shape());
        const auto direct = try_reshape(source, shape);
        if (direct && (rule == last_axis::any_stride || direct->empty() ||
                       direct->extent(-1) == 1 || direct->stride(-1) == 1)) {
            view_ = *direct;
            return;
        }
        staged_ = {s, source.shape()};
        if (is_read) copy(s, staged_, source);
        view_ = derive(staged_.view(), 0, shape, row_major_strides(shape));
    }

    const tensor_view<T, Rank, Backend>& view() const { return view_; }
    row_pointers<T> rows() const { return {view_.data(), view_.stride(0)}; }

    void commit(const basic_stream<Backend>& s) const {
        if (!staged_.empty()) copy(s, source_, staged_);
    }

private:
    View source_;
    tensor<std::remove_const_t<T>, View::rank, Backend> staged_;
    tensor_view<T, Rank, Backend> view_;
};

/// A view that has the rank already, and so needs none of that code.
template <class View>
struct unfolded {
    View source;

    const View& view() const { return source; }
    void commit(const basic_stream<typename View::backend>&) const {}
};

/// `source` as a matrix with any strides.
template <class Backend, class View>
auto as_matrix(const basic_stream<Backend>& s, const View& source) {
    if constexpr (View::rank == 2) {
        return unfolded<View>{source};
    } else {
        return folded<2, View>(s, source, last_axis::any_stride);
    }
}

/// `source` as a matrix whose rows are contiguous runs of its last axis.
template <class Backend, class View>
folded<2, View> as_rows(const basic_stream<Backend>& s, const View& source) {
    return {s, source, last_axis::contiguous};
}

/// `source` as contiguous elements.
template <class Backend, class View>
folded<1, View> as_flat(const basic_stream<Backend>& s, const View& source) {
    return {s, source, last_axis::contiguous};
}

} // namespace tessel::detail::inline TESSEL_BUILD
