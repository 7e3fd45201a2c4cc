// Lets a kernel that needs a simple layout take an operand in any layout.
#pragma once

#include <tessel/runtime/copy.hpp>

#include <memory>
#include <type_traits>

namespace tessel::detail::inline TESSEL_BUILD {

/// Rows of contiguous elements.
template <class T>
struct row_pointers {
    T* data;
    index_t stride;

    TESSEL_INLINE T* operator[](index_t row) const { return data + row * stride; }
};

/// The last `rank - 1` extents of `x`, after the product of the others.
TESSEL_OUTLINE inline any_dims fold_leading(const spec& x, int rank) {
    any_dims folded;
    folded.rank = rank;
    folded[0] = 1;
    for (int axis = 0; axis < x.rank; ++axis) {
        const int target = axis + rank - x.rank;
        folded[target > 0 ? target : 0] = x.extent(axis) * (target > 0 ? 1 : folded[0]);
    }
    return folded;
}

/// What a kernel needs of an operand's last axis.
enum class last_axis : bool { any_stride, contiguous };

inline constexpr std::integral_constant<last_axis, last_axis::any_stride> with_any_strides;
inline constexpr std::integral_constant<last_axis, last_axis::contiguous> with_contiguous_rows;

/// Reshapes `x`, and gives whether the result is a layout that the kernel can use where it lies.
inline bool fits_in_place(spec& x, const any_dims& shape, last_axis rule) {
    if (!x.has_shape(shape) && !reshape_in_place(x, shape)) return false;
    for (int axis = 0; axis < x.rank; ++axis) {
        if (x.stride(axis) < 0) return false;
    }
    return rule == last_axis::any_stride || x.count == 0 || x.extent(-1) == 1 || x.stride(-1) == 1;
}

/// The part of `staged` that does not depend on the element type, which only chooses `copy`.
template <class Backend>
class staging_buffer {
public:
    using copy_fn = void (*)(const basic_stream<Backend>&, const char*, const any_view&,
                             const any_view&, bool);

    /// Turns `operand` into the view that the kernel is to use.
    TESSEL_OUTLINE staging_buffer(const basic_stream<Backend>& s, any_view& operand,
                                  const any_view& source, const any_dims& shape, last_axis rule,
                                  bool is_read, copy_fn copy) {
        if (!source.present() || fits_in_place(operand, shape, rule)) return;
        state_.reset(new state{s, source, {queue_of(s), source}, copy});
        if (is_read) copy(s, "copy", state_->scratch, source, false);
        operand = state_->scratch;
        operand.set_row_major(shape);
    }

    staging_buffer(const staging_buffer&) = delete;
    staging_buffer& operator=(const staging_buffer&) = delete;
    ~staging_buffer() {
        if (state_) release();
    }

    void copy_back() const {
        if (state_) state_->copy(state_->stream, "copy", state_->source, state_->scratch, false);
    }

private:
    struct state {
        const basic_stream<Backend>& stream;
        any_view source;
        scratch_view scratch;
        copy_fn copy;
    };

    TESSEL_OUTLINE void release() { state_.reset(); }

    std::unique_ptr<state> state_; // null if the operand is used where it lies
};

/// An operand under the shape that its kernel wants, with no negative stride. It is the operand's
/// own memory if the strides allow that. If not, it is a contiguous copy, and for an output
/// `commit` copies it back.
template <class T, class Backend>
class staged : public typed_view<T> {
public:
    /// `is_read` says whether an output's present contents matter.
    template <last_axis Rule>
    TESSEL_OUTLINE staged(const basic_stream<Backend>& s, const typed_view<T>& source,
                          const any_dims& shape, std::integral_constant<last_axis, Rule>,
                          bool is_read = std::is_const_v<T>)
        : typed_view<T>(source),
          buffer_(s, *this, source, shape, Rule, is_read, copy_view<moved_as<Rule>, Backend>) {}

    row_pointers<T> rows() const { return {this->elements(), this->stride(0)}; }
    void commit() const { buffer_.copy_back(); }

private:
    /// Only a kernel that needs contiguous rows can need a transpose. For any other, the CPU copies
    /// elements of any size with one function, and need not compile the vectorised transposes.
    template <last_axis Rule>
    using moved_as = std::conditional_t<Rule == last_axis::any_stride && std::same_as<Backend, cpu>,
                                        void, std::remove_const_t<T>>;

    staging_buffer<Backend> buffer_;
};

/// `source` with its leading axes folded into one, for a rank of `rank`, and with any strides.
template <class Backend, class T>
staged<T, Backend> as_matrices(const basic_stream<Backend>& s, const typed_view<T>& source,
                               int rank, bool is_read = std::is_const_v<T>) {
    return {s, source, fold_leading(source, rank), with_any_strides, is_read};
}

/// `source` as one matrix with any strides.
template <class Backend, class T>
staged<T, Backend> as_matrix(const basic_stream<Backend>& s, const typed_view<T>& source) {
    return as_matrices(s, source, 2);
}

/// `source` as a matrix whose rows are contiguous runs of its last axis.
template <class Backend, class T>
staged<T, Backend> as_rows(const basic_stream<Backend>& s, const typed_view<T>& source) {
    return {s, source, fold_leading(source, 2), with_contiguous_rows};
}

/// `source` as one vector with any stride.
template <class Backend, class T>
staged<T, Backend> as_vector(const basic_stream<Backend>& s, const typed_view<T>& source) {
    return {s, source, {source.count}, with_any_strides};
}

/// `source` as contiguous elements.
template <class Backend, class T>
staged<T, Backend> as_flat(const basic_stream<Backend>& s, const typed_view<T>& source,
                           bool is_read = std::is_const_v<T>) {
    return {s, source, {source.count}, with_contiguous_rows, is_read};
}

} // namespace tessel::detail::inline TESSEL_BUILD
