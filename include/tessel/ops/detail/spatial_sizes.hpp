// An option that has a number for each spatial axis of an image [N, C, spatial...].
#pragma once

#include <tessel/core/any_view.hpp>

#include <vector>

namespace tessel {

/// `2` for all the spatial axes, `{2, 3}` or a vector for each of them, or `{}` for the default.
struct spatial_sizes : any_dims {
    spatial_sizes() = default;
    spatial_sizes(const any_dims& sizes) : any_dims(sizes) {}
    spatial_sizes(const std::vector<index_t>& sizes) : any_dims(std::span(sizes)) {}

    template <std::integral Integer>
    spatial_sizes(Integer size) : any_dims{static_cast<index_t>(size)} {}

    spatial_sizes(std::initializer_list<extent> sizes) {
        for (const extent one : sizes) any_dims::operator=(followed_by(one.value));
    }

    /// The number for the spatial axis `axis`, or `otherwise` if none was given.
    index_t along(int axis, index_t otherwise = 0) const {
        return rank == 0 ? otherwise : values[rank == 1 ? 0 : axis];
    }
};

} // namespace tessel
