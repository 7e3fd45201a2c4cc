// Views to and from std::mdspan, cuda::std::mdspan, Kokkos::mdspan, or any type of their shape.
// This header includes none of them.
#pragma once

#include <tessel/core/overlap.hpp>
#include <tessel/core/view.hpp>

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

namespace tessel {
namespace detail {

/// An mdspan whose elements lie at its pointer, as they do with the default accessor.
template <class M>
concept plain_mdspan = std::same_as<typename M::data_handle_type, typename M::element_type*> &&
                       std::same_as<typename M::reference, typename M::element_type&>;

template <class M, class View, std::size_t... Axes>
typename M::mapping_type mapping_of(const View& view, std::index_sequence<Axes...>) {
    using Index = typename M::index_type;
    using Mapping = typename M::mapping_type;
    const typename M::extents_type extents{static_cast<Index>(view.extent(Axes))...};
    if constexpr (std::is_constructible_v<Mapping, decltype(extents)>) {
        return Mapping(extents);
    } else {
        // Strides that are never stepped along may be anything here, but must be positive there.
        const auto stride = [&](int axis) { return (std::max)(view.stride(axis), index_t{1}); };
        // Each library takes the strides in its own array type.
        using Strides = decltype(std::declval<Mapping>().strides());
        return Mapping(extents, Strides{static_cast<Index>(stride(Axes))...});
    }
}

} // namespace detail

/// A tensor or view as the mdspan type `M`, whose layout, fixed extents and index type must fit.
/// `layout_stride` fits all but a broadcast. An mdspan of GPU memory is for kernels.
template <detail::plain_mdspan M, borrowable X>
M to_mdspan(X&& x) {
    constexpr const char* op = "to_mdspan";
    constexpr int rank = rank_v<X>;
    static_assert(M::rank() == rank, "the mdspan and the tensor differ in rank");
    const auto view = x.view();
    const any_view memory = view;
    if (detail::overlaps_itself(memory)) detail::fail(op, "an mdspan's elements may not overlap");
    const detail::address_range range(memory);
    index_t largest =
        view.empty() ? 0 : static_cast<index_t>(range.end - range.begin) / memory.element_size;
    for (int axis = 0; axis < rank; ++axis) {
        largest = (std::max)(largest, view.extent(axis));
        const std::size_t fixed = M::static_extent(axis);
        if (fixed != std::dynamic_extent && std::cmp_not_equal(fixed, view.extent(axis)))
            detail::fail(op, "axis ", axis, " of ", view.shape(), " must have the extent ", fixed);
    }
    if (!std::in_range<typename M::index_type>(largest))
        detail::fail(op, "the shape ", view.shape(), " is beyond the mdspan's index type");

    const M result(view.data(), detail::mapping_of<M>(view, std::make_index_sequence<rank>{}));
    if constexpr (rank > 0) {
        for (int axis = 0; axis < rank && !view.empty(); ++axis) {
            if (view.extent(axis) == 1 || std::cmp_equal(result.stride(axis), view.stride(axis)))
                continue;
            detail::fail(op, "the strides ", view.strides(), " of ", view.shape(),
                         " do not fit the mdspan's layout; use layout_stride");
        }
    }
    return result;
}

/// An mdspan of `Backend`'s memory as a view.
template <class Backend = cpu, detail::plain_mdspan M>
auto from_mdspan(const M& m) {
    constexpr int rank = static_cast<int>(M::rank());
    if (!m.is_strided()) detail::fail("from_mdspan", "the layout has no strides");
    dims<rank> shape;
    dims<rank> strides;
    if constexpr (rank > 0) {
        for (int axis = 0; axis < rank; ++axis) {
            shape[axis] = static_cast<index_t>(m.extent(axis));
            strides[axis] = static_cast<index_t>(m.stride(axis));
        }
    }
    // A layout of the user's own may start anywhere.
    const auto start = [&]<std::size_t... Axes>(std::index_sequence<Axes...>) {
        return shape.count() == 0 ? 0 : m.mapping()(typename M::index_type(0 * Axes)...);
    }(std::make_index_sequence<rank>{});
    return tensor_view<typename M::element_type, rank, Backend>(m.data_handle() + start, shape,
                                                                strides);
}

} // namespace tessel
