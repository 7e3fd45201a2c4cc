// Average pooling, forward and backward, on channels-last images. Both passes gather: a pixel of y
// sums its window, and a pixel of dx sums its shares of the windows that hold it.
#pragma once

#include <tessel/ops/detail/pool_walk.hpp>
#include <tessel/runtime/dispatch.hpp>
#include <tessel/runtime/pixels.hpp>

namespace tessel::op {

/// Use the aliases below.
template <bool Backward>
struct basic_avg_pool {
    static constexpr const char* name = Backward ? "avg_pool_backward" : "avg_pool";
    static constexpr std::array outputs{operand(Backward ? "dx" : "y")};
    static constexpr std::array inputs{operand(Backward ? "dy" : "x")};
    using types = real_types;
    template <class T>
    using signatures = type_list<signature<T, T>>;

    detail::avg_pool_windows windows;

    void validate(const spec& to, const spec& from) const {
        windows.check_result(name, Backward ? "dy" : "y", Backward ? from : to,
                             Backward ? to : from);
    }

    bool operator==(const basic_avg_pool&) const = default;
};

using avg_pool = basic_avg_pool<false>;
using avg_pool_backward = basic_avg_pool<true>;

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// The weight of each element of a window.
template <class T>
struct window_shares {
    pool_geometry windows;
    bool counts_padding;
    T common; ///< 0 unless all the windows have the same divisor

    TESSEL_INLINE T of(const pixel& o) const {
        if (common != 0) return common;
        const T count = size(0, o.depth) * size(1, o.row) * size(2, o.column);
        return count > 0 ? 1 / count : 0;
    }

    TESSEL_INLINE T size(int axis, index_t o) const {
        const pool_axis& along = windows.axes[axis];
        return static_cast<T>(
            along.count(counts_padding ? along.padded_window(o) : along.window(o)));
    }
};

/// The forward pass, and the backward pass of undilated windows with one divisor.
template <class E>
struct pooled_sum {
    E* to;
    const E* from;
    pixel_grid target, source;
    window_shares<compute_t<E>> shares;
    bool is_backward;

    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& p) const {
        const pool_walk terms = is_backward ? pool_walk::over_readers(shares.windows, source, p)
                                            : pool_walk::over_window(shares.windows, source, p);
        const auto share = Lanes::all(shares.of(p));
        E* const result = to + target.offset(p);
        for (; lanes.any(); lanes.next()) {
            auto sum = Lanes::all(0);
            for (pool_walk term = terms; term.any(); term.next(source))
                sum = sum + lanes.load(from + term.offset);
            lanes.store(result, sum * share);
        }
    }
};

/// The backward pass of any windows.
template <class E>
struct gather_shares : pooled_sum<E> {
    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& i) const {
        const pool_geometry& windows = this->shares.windows;
        const auto readers = pool_walk::over_readers(windows, this->source, i);
        for (; lanes.any(); lanes.next()) {
            auto sum = Lanes::all(0);
            for (pool_walk o = readers; o.any(); o.next(this->source)) {
                if (windows.skips(o.at, i)) continue;
                sum = sum + lanes.load(this->from + o.offset) * Lanes::all(this->shares.of(o.at));
            }
            lanes.store(this->to + this->target.offset(i), sum);
        }
    }
};

/// The weight of every element, or 0 if that depends on the window.
inline double common_share(const pool_geometry& windows, const avg_pool_options& options) {
    if (options.divisor_override != 0) return 1 / static_cast<double>(options.divisor_override);
    double share = 1;
    for (const pool_axis& along : windows.axes) {
        const index_t last_end = (along.output - 1) * along.stride - along.before + along.span;
        const bool all_whole = options.count_include_pad
                                   ? last_end <= along.input + along.after
                                   : last_end <= along.input && along.before == 0;
        if (along.span == 0 || !all_whole) return 0;
        share /= static_cast<double>(along.count({0, along.span}));
    }
    return share;
}

template <bool Backward, class Backend, real E>
void run(const op::basic_avg_pool<Backward>& op, const basic_stream<Backend>& s,
         const typed_view<E>& result, const typed_view<const E>& source) {
    const pool_geometry windows =
        op.windows.over(op.name, Backward ? result.shape() : source.shape());
    const avg_pool_options& options = op.windows.options;
    const auto to = as_pixels(s, result);
    const auto from = as_pixels(s, source);
    const auto common = static_cast<compute_t<E>>(common_share(windows, options));
    const pooled_sum<E> kernel{to.elements(),
                               from.elements(),
                               pixels_of(result),
                               pixels_of(source),
                               {windows, options.count_include_pad, common},
                               Backward};
    if (Backward && (common == 0 || windows.is_dilated())) {
        for_each_pixel<E>(s, kernel.target, windows.overlap(), gather_shares<E>{kernel});
    } else {
        for_each_pixel<E>(s, kernel.target, Backward ? windows.overlap() : windows.window_size(),
                          kernel);
    }
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(IMAGES, avg_pool);
TESSEL_COMPILED_OP(IMAGES, avg_pool_backward);

namespace tessel::inline TESSEL_BUILD {

/// The mean of each window of x [N, C, spatial...].
template <class Backend, writable Y, viewable X>
void avg_pool(const basic_stream<Backend>& s, Y&& y, const X& x, const per_axis& kernel_size,
              const avg_pool_options& options = {}) {
    detail::call(op::avg_pool{{kernel_size, options}}, s, y, x);
}

template <class Backend, writable Dx, viewable Dy>
void avg_pool_backward(const basic_stream<Backend>& s, Dx&& dx, const Dy& dy,
                       const per_axis& kernel_size, const avg_pool_options& options = {}) {
    detail::call(op::avg_pool_backward{{kernel_size, options}}, s, dx, dy);
}

/// `avg_pool` with windows that are chosen to give the shape of y.
template <class Backend, writable Y, viewable X>
void adaptive_avg_pool(const basic_stream<Backend>& s, Y&& y, const X& x) {
    detail::call(op::avg_pool{detail::avg_pool_windows::giving(y.shape())}, s, y, x);
}

template <class Backend, writable Dx, viewable Dy>
void adaptive_avg_pool_backward(const basic_stream<Backend>& s, Dx&& dx, const Dy& dy) {
    detail::call(op::avg_pool_backward{detail::avg_pool_windows::giving(dy.shape())}, s, dx, dy);
}

TESSEL_EXPLAIN_MISUSE(avg_pool, 1, 2);
TESSEL_EXPLAIN_MISUSE(avg_pool_backward, 1, 2);
TESSEL_EXPLAIN_MISUSE(adaptive_avg_pool, 1, 2);
TESSEL_EXPLAIN_MISUSE(adaptive_avg_pool_backward, 1, 2);

} // namespace tessel::inline TESSEL_BUILD
