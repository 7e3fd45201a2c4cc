// Resizing of images, forward and backward.
#pragma once

#include <tessel/ops/detail/resize_kernels.hpp>
#include <tessel/runtime/dispatch.hpp>

namespace tessel::op {

/// Use the aliases below. The output's shape gives the size.
template <bool Backward>
struct basic_resize {
    static constexpr const char* name = Backward ? "resize_backward" : "resize";
    static constexpr std::array outputs{operand(Backward ? "dx" : "y")};
    static constexpr std::array inputs{operand(Backward ? "dy" : "x")};
    using types = real_types;
    template <class T>
    using signatures = type_list<signature<T, T>>;

    resize_options options = {};

    void validate(const spec& to, const spec& from) const {
        detail::check_resize(name, options, (Backward ? from : to).shape(),
                             (Backward ? to : from).shape());
    }

    bool operator==(const basic_resize&) const = default;
};

using resize = basic_resize<false>;
using resize_backward = basic_resize<true>;

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// The tables of either pass, filled.
template <class T, class Backend>
TESSEL_OUTLINE tap_tables<T, Backend>
filled_tables(const basic_stream<Backend>& s, const resize_filter (&filters)[3], bool transposed) {
    constexpr index_t cost = 64;
    list_taps<T> kernel{};
    std::copy_n(filters, 3, kernel.filters);
    tap_tables<T, Backend> forward(s, filters, false);
    std::copy_n(forward.axes, 3, kernel.tables);
    for_each_entry(s, forward.positions(), cost, kernel);
    if (!transposed) return forward;

    tap_tables<T, Backend> backward(s, filters, true);
    std::copy_n(forward.axes, 3, kernel.forward);
    std::copy_n(backward.axes, 3, kernel.tables);
    for_each_entry(s, backward.positions(), cost, kernel);
    return backward;
}

template <bool Backward, class Backend, real E>
void run(const op::basic_resize<Backward>& op, const basic_stream<Backend>& s,
         const typed_view<E>& result, const typed_view<const E>& source) {
    using T = compute_t<E>;
    const any_dims x = Backward ? result.shape() : source.shape();
    const any_dims y = Backward ? source.shape() : result.shape();
    resize_filter filters[3];
    double taps = 1; // of a typical pixel of the result
    for (int axis = 2; axis < x.rank; ++axis) {
        const resize_filter f = filter_along(op.options, axis - 2, x[axis], y[axis]);
        filters[axis + 3 - x.rank] = f;
        taps *=
            static_cast<double>(f.width()) * (Backward ? double(f.output) / double(f.input) : 1);
    }
    const auto tables = filled_tables<T>(s, filters, Backward);
    const auto to = as_pixels(s, result);
    const auto from = as_pixels(s, source);
    const weighted_sum<E> kernel{to.elements(),
                                 from.elements(),
                                 pixels_of(result),
                                 pixels_of(source),
                                 {tables.axes[0], tables.axes[1], tables.axes[2]},
                                 static_cast<T>(op.options.extrapolation_value)};
    // Up to the 8 taps of trilinear, one pass costs less than storing images between passes. A
    // crop needs one pass, as its extrapolation is no weighted sum.
    constexpr double most_taps_at_once = 8;
    if (taps > most_taps_at_once && op.options.grid != resize_grid::crop) {
        resize_axis_by_axis(s, kernel);
    } else {
        for_each_pixel<E>(s, kernel.target, 1 + static_cast<index_t>(taps), kernel);
    }
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(IMAGES, resize);
TESSEL_COMPILED_OP(IMAGES, resize_backward);

namespace tessel::inline TESSEL_BUILD {

/// Resizes x [N, C, spatial...] to the shape of y.
template <class Backend, writable Y, viewable X>
void resize(const basic_stream<Backend>& s, Y&& y, const X& x, const resize_options& options = {}) {
    detail::call(op::resize{options}, s, y, x);
}

template <class Backend, writable Dx, viewable Dy>
void resize_backward(const basic_stream<Backend>& s, Dx&& dx, const Dy& dy,
                     const resize_options& options = {}) {
    detail::call(op::resize_backward{options}, s, dx, dy);
}

TESSEL_EXPLAIN_MISUSE(resize, 1, 2);
TESSEL_EXPLAIN_MISUSE(resize_backward, 1, 2);

} // namespace tessel::inline TESSEL_BUILD
