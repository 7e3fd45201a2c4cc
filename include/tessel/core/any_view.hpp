// Views whose element type and rank are values, so that code over them is compiled only once.
#pragma once

#include <tessel/core/dtype.hpp>
#include <tessel/core/view.hpp>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace tessel {

/// One number for each of at most 8 axes. Negative axes count from the back.
struct any_dims {
    int rank = 0;
    index_t values[max_rank]; ///< those from `rank` on are not initialised, as in `spec`

    any_dims() { values[0] = 0; }

    explicit any_dims(std::span<const index_t> numbers) {
        if (numbers.size() > max_rank)
            detail::fail("any_dims", "a tensor has at most 8 axes, not ", numbers.size());
        for (const index_t number : numbers) values[rank++] = number;
    }

    any_dims(std::initializer_list<index_t> numbers)
        : any_dims(std::span(numbers.begin(), numbers.size())) {}

    template <int Rank>
    any_dims(const dims<Rank>& fixed) : any_dims(std::span(fixed.values, std::size_t{Rank})) {}

    index_t& operator[](int axis) { return values[axis < 0 ? axis + rank : axis]; }
    index_t operator[](int axis) const { return values[axis < 0 ? axis + rank : axis]; }

    /// The number of elements of a tensor of this shape.
    index_t count() const {
        index_t product = 1;
        for (int axis = 0; axis < rank; ++axis) product *= values[axis];
        return product;
    }

    /// A copy with another number at `axis`.
    TESSEL_OUTLINE any_dims with(int axis, index_t number) const {
        any_dims changed = *this;
        changed[axis] = number;
        return changed;
    }

    /// A copy that leaves `axis` out.
    TESSEL_OUTLINE any_dims without(int axis) const {
        any_dims rest;
        for (int i = 0; i < rank; ++i) {
            if (i != axis && i != axis + rank) rest.values[rest.rank++] = values[i];
        }
        return rest;
    }

    /// A copy with one more axis at the back.
    any_dims followed_by(index_t number) const {
        if (rank == max_rank) detail::fail("any_dims", "a tensor has at most 8 axes, not 9");
        any_dims longer = *this;
        longer.values[longer.rank++] = number;
        return longer;
    }

    TESSEL_OUTLINE bool operator==(const any_dims& other) const {
        bool equal = rank == other.rank;
        for (int axis = 0; axis < rank && equal; ++axis) equal = values[axis] == other.values[axis];
        return equal;
    }
};

/// Such as "[64, 784]".
inline std::string to_string(const any_dims& shape) {
    return detail::shape_text(std::span(shape.values, static_cast<std::size_t>(shape.rank)));
}

namespace detail {

struct axis_layout {
    index_t extent;
    index_t stride; // in elements
};

} // namespace detail

/// An element type, a shape and strides, with no memory. A default-made one is an absent operand.
struct spec {
    dtype type = dtype::f32;
    int rank = 0;
    index_t element_size = 0; ///< in bytes
    index_t count = 0;        ///< of elements
    detail::axis_layout axes[max_rank];

    // Zeroing all the axes would be a large part of a small op's time. The first two are enough for
    // code that takes the strides of an absent vector or matrix.
    constexpr spec() {
        for (int axis = 0; axis < (std::is_constant_evaluated() ? max_rank : 2); ++axis)
            axes[axis] = {0, 0};
    }

    /// Elements in row-major order.
    spec(dtype element, const any_dims& extents) : spec() {
        type = element;
        element_size = static_cast<index_t>(size_of(element));
        detail::check_shape("spec",
                            std::span(extents.values, static_cast<std::size_t>(extents.rank)),
                            element_size);
        set_row_major(extents);
    }

    /// Elements with these strides, which count elements and may be negative.
    spec(dtype element, const any_dims& extents, const any_dims& steps) : spec(element, extents) {
        if (steps.rank != rank)
            detail::fail("spec", "the strides ", steps, " do not fit ", extents);
        for (int axis = 0; axis < rank; ++axis) axes[axis].stride = steps[axis];
    }

    bool present() const { return element_size > 0; }
    index_t extent(int axis) const { return axes[axis < 0 ? axis + rank : axis].extent; }
    index_t stride(int axis) const { return axes[axis < 0 ? axis + rank : axis].stride; }
    index_t bytes() const { return count * element_size; }

    TESSEL_OUTLINE any_dims shape() const {
        any_dims extents;
        extents.rank = rank;
        for (int axis = 0; axis < rank; ++axis) extents.values[axis] = axes[axis].extent;
        return extents;
    }

    bool has_shape(const any_dims& extents) const {
        bool equal = rank == extents.rank;
        for (int axis = 0; axis < rank && equal; ++axis)
            equal = axes[axis].extent == extents.values[axis];
        return equal;
    }

    /// Whether the elements lie in row-major order with no gaps.
    bool is_contiguous() const {
        index_t dense = 1;
        for (int axis = rank - 1; axis >= 0; dense *= axes[axis--].extent) {
            if (axes[axis].extent != 1 && axes[axis].stride != dense) return count == 0;
        }
        return true;
    }

    /// The same element type under another shape, in row-major order.
    spec with_shape(const any_dims& extents) const {
        spec result = *this;
        result.set_row_major(extents);
        return result;
    }

    TESSEL_OUTLINE void set_row_major(const any_dims& extents) {
        rank = extents.rank;
        count = extents.count();
        index_t step = 1;
        for (int axis = rank - 1; axis >= 0; --axis) {
            axes[axis] = {extents[axis], step};
            step *= extents[axis] > 0 ? extents[axis] : 1;
        }
    }
};

/// A `spec` with the memory that it describes, which the view does not own. Any tensor or
/// `tensor_view` converts to it.
struct any_view : spec {
    std::byte* data = nullptr; ///< the element whose indices are all 0
    detail::allocation* owner = nullptr;
    bool on_gpu = false;
    bool read_only = false;

    constexpr any_view() : spec() {}

    /// Your own memory, which is `Backend`'s.
    template <class Backend = default_backend>
    any_view(void* first, const spec& layout, Backend = {})
        : spec(layout), data(static_cast<std::byte*>(first)), on_gpu(std::same_as<Backend, cuda>) {
        if (first == nullptr && count > 0)
            detail::fail("any_view", "a null pointer for the shape ", shape());
    }

    /// The same for memory that may only be read.
    template <class Backend = default_backend>
    any_view(const void* first, const spec& layout, Backend backend = {})
        : any_view(const_cast<void*>(first), layout, backend) {
        read_only = true;
    }

    template <class T, int Rank, class Backend>
    TESSEL_PER_ISA any_view(const tensor_view<T, Rank, Backend>& view)
        : data(reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<T>*>(view.data()))),
          owner(view.owner()), on_gpu(std::same_as<Backend, cuda>), read_only(std::is_const_v<T>) {
        type = detail::dtype_or_opaque<std::remove_const_t<T>>;
        rank = Rank;
        element_size = sizeof(T);
        count = view.size();
        for (int axis = 0; axis < Rank; ++axis) axes[axis] = {view.extent(axis), view.stride(axis)};
    }

    template <viewable Tensor>
        requires(!std::derived_from<std::remove_cvref_t<Tensor>, view_t<Tensor>>)
    any_view(Tensor&& tensor) : any_view(tensor.view()) {}

    std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(data); }
    const detail::axis_layout& inner() const { return axes[rank - 1]; }

    /// The element that comes `position`-th in row-major order.
    std::byte* element(index_t position) const {
        index_t offset = 0;
        for (int axis = rank - 1; axis > 0; --axis) {
            offset += position % axes[axis].extent * axes[axis].stride;
            position /= axes[axis].extent;
        }
        return data + (offset + position * axes[0].stride) * element_size;
    }
};

using any_views = std::span<const any_view>;

namespace detail {

/// What a kernel takes: a static element type, which is const for an input, and a run-time rank.
template <class T>
struct typed_view : any_view {
    using value_type = std::remove_const_t<T>;

    constexpr typed_view() : any_view() {}
    TESSEL_OUTLINE explicit typed_view(const any_view& view) : any_view(view) {}

    T* elements() const { return reinterpret_cast<T*>(data); }

    /// The same elements as a `tensor_view`. `Rank` must be the view's own.
    template <int Rank, class Backend>
    tensor_view<T, Rank, Backend> fixed(Backend) const {
        dims<Rank> extents;
        dims<Rank> strides;
        for (int axis = 0; axis < Rank; ++axis) {
            extents[axis] = axes[axis].extent;
            strides[axis] = axes[axis].stride;
        }
        return {elements(), extents, strides, owner};
    }
};

template <class T, int Rank, class Backend>
typed_view<T> typed(const tensor_view<T, Rank, Backend>& view) {
    return typed_view<T>(view);
}

} // namespace detail
} // namespace tessel
