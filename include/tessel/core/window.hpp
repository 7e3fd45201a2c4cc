// The options of a window that slides over the spatial axes of an image.
#pragma once

#include <tessel/core/any_view.hpp>

#include <concepts>
#include <vector>

namespace tessel {

/// One number for all the spatial axes, or one for each: `2`, `{2, 1}` or a vector.
class per_axis {
public:
    template <std::integral... Integers>
        requires(sizeof...(Integers) > 0)
    per_axis(Integers... numbers) : numbers_{static_cast<index_t>(numbers)...} {}

    per_axis(const any_dims& numbers) : numbers_(numbers) {}
    per_axis(const std::vector<index_t>& numbers) : numbers_(std::span(numbers)) {}

    /// Whether it has a number for each of `axes` axes.
    bool fits(int axes) const { return numbers_.rank == 1 || numbers_.rank == axes; }

    index_t operator[](int axis) const { return numbers_[numbers_.rank == 1 ? 0 : axis]; }
    const any_dims& numbers() const { return numbers_; }

    bool operator==(const per_axis&) const = default;

private:
    any_dims numbers_;
};

/// Padding that is chosen so that the result's extent is the input's divided by the stride, rounded
/// up. An odd total has its extra element at the end with `same_upper`, which is PyTorch's "same",
/// and at the start with `same_lower`.
enum class auto_pad { none, same_upper, same_lower };

} // namespace tessel
