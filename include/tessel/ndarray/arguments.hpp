// The small types that array functions take, so that calls can be written as in NumPy.
#pragma once

#include <tessel/core/any_scalar.hpp>
#include <tessel/core/any_view.hpp>

#include <concepts>
#include <initializer_list>
#include <optional>
#include <vector>

namespace tessel {

/// A bool, an integer, or a real or complex number.
using scalar = detail::any_scalar;

/// A shape: `5`, `{rows, v.size()}`, a vector, or another array's `shape()`.
struct array_shape : any_dims {
    array_shape() = default;
    array_shape(const any_dims& extents) : any_dims(extents) {}
    array_shape(const std::vector<index_t>& extents) : any_dims(std::span(extents)) {}

    template <int Rank>
    array_shape(const dims<Rank>& extents) : any_dims(extents) {}

    template <std::integral Integer>
    array_shape(Integer length) : any_dims{static_cast<index_t>(length)} {}

    array_shape(std::initializer_list<extent> extents) {
        for (const extent one : extents) any_dims::operator=(followed_by(one.value));
    }
};

/// One axis, several in braces, or `{}` for all. Negative axes count from the back.
class axis_list {
public:
    axis_list() = default;
    axis_list(std::nullopt_t) {}

    // With an initializer_list here, GCC would take `{.keepdims = true}` for the axis 1.
    template <std::integral... Integers>
        requires(sizeof...(Integers) > 0 && !(std::same_as<Integers, bool> || ...))
    axis_list(Integers... axes) : axes_{static_cast<index_t>(axes)...}, is_all_(false) {}

    /// An empty vector names no axis.
    axis_list(const std::vector<int>& axes) : axis_list(std::span(axes)) {}

    bool is_all() const { return is_all_; }

    /// The axes counted from the front. It refuses one that `shape` lacks, or that is repeated.
    any_dims resolve(const char* function, const any_dims& shape) const {
        any_dims resolved;
        resolved.rank = is_all_ ? shape.rank : axes_.rank;
        unsigned seen = 0;
        for (int i = 0; i < resolved.rank; ++i) {
            const index_t axis = is_all_ ? i : axes_[i];
            if (axis < -shape.rank || axis >= shape.rank)
                detail::fail(function, "there is no axis ", axis, " in the shape ", shape);
            resolved[i] = axis < 0 ? axis + shape.rank : axis;
            if (seen >> resolved[i] & 1)
                detail::fail(function, "the axes ", axes_, " of ", shape, " name one axis twice");
            seen |= 1U << resolved[i];
        }
        return resolved;
    }

private:
    explicit axis_list(std::span<const int> axes) : is_all_(false) {
        for (const int axis : axes) axes_ = axes_.followed_by(axis);
    }

    any_dims axes_;
    bool is_all_ = true;
};

/// Python's `start:stop:step`. `range()` is `:`, `range(1, {})` is `1:`, and `range({}, -1)` is
/// `:-1`. There is no `range(n)`, which a reader of Python would take for `:n`.
struct range {
    std::optional<index_t> start;
    std::optional<index_t> stop;
    index_t step;

    constexpr explicit range() : step(1) {}
    constexpr explicit range(std::optional<index_t> first, std::optional<index_t> end,
                             index_t stride = 1)
        : start(first), stop(end), step(stride) {}

    /// Several subscripts need braces, `x[{range(), 0}]`, or C++ would drop all but the last.
    void operator,(const auto&) const = delete;
};

/// As a subscript, it adds an axis of one element.
inline constexpr struct newaxis_t {
} newaxis;

/// As a subscript, it stands for all the axes that the others leave. It is Python's `...`.
inline constexpr struct ellipsis_t {
} ellipsis;

} // namespace tessel
