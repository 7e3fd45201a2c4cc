// Average pooling, forward and backward, on channels-last images. Both passes gather: a pixel of y
// sums its window, and a pixel of dx sums its shares of the windows that hold it.
#pragma once

#include <tessel/ops/detail/pool_geometry.hpp>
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

template <class E>
struct avg_pool_operands {
    E* to;
    const E* from;
    pixel_grid input, output;
    pool_geometry windows;
    bool counts_padding;
    index_t divisor_override;

    /// The weight of each element of the window `o`.
    TESSEL_INLINE compute_t<E> share(const pixel& o) const {
        using T = compute_t<E>;
        if (divisor_override != 0) return 1 / static_cast<T>(divisor_override);
        const T count = size(0, o.depth) * size(1, o.row) * size(2, o.column);
        return count > 0 ? 1 / count : 0;
    }

    TESSEL_INLINE compute_t<E> size(int axis, index_t o) const {
        const pool_axis& along = windows.axes[axis];
        const position_range counted = counts_padding ? along.padded_window(o) : along.window(o);
        return static_cast<compute_t<E>>(along.count(counted));
    }
};

template <class E>
struct mean_of_window : avg_pool_operands<E> {
    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& o) const {
        const pool_axis* const axes = this->windows.axes;
        const position_range depth = axes[0].window(o.depth);
        const position_range rows = axes[1].window(o.row);
        const position_range columns = axes[2].window(o.column);
        const auto share = Lanes::all(this->share(o));
        for (; lanes.any(); lanes.next()) {
            auto sum = Lanes::all(0);
            for (pixel i{o.sample, depth.first, 0, 0}; i.depth < depth.end;
                 i.depth += axes[0].dilation) {
                for (i.row = rows.first; i.row < rows.end; i.row += axes[1].dilation) {
                    auto of_row = Lanes::all(0); // which keeps the error of a large window small
                    for (i.column = columns.first; i.column < columns.end;
                         i.column += axes[2].dilation)
                        of_row = of_row + lanes.load(this->from + this->input.offset(i));
                    sum = sum + of_row;
                }
            }
            lanes.store(this->to + this->output.offset(o), sum * share);
        }
    }
};

template <class E>
struct gather_shares : avg_pool_operands<E> {
    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& i) const {
        const pool_axis* const axes = this->windows.axes;
        const position_range depth = axes[0].readers(i.depth);
        const position_range rows = axes[1].readers(i.row);
        const position_range columns = axes[2].readers(i.column);
        for (; lanes.any(); lanes.next()) {
            auto sum = Lanes::all(0);
            for (pixel o{i.sample, depth.first, 0, 0}; o.depth < depth.end; ++o.depth) {
                if (axes[0].skips(o.depth, i.depth)) continue;
                for (o.row = rows.first; o.row < rows.end; ++o.row) {
                    if (axes[1].skips(o.row, i.row)) continue;
                    for (o.column = columns.first; o.column < columns.end; ++o.column) {
                        if (axes[2].skips(o.column, i.column)) continue;
                        const auto dy = lanes.load(this->from + this->output.offset(o));
                        sum = sum + dy * Lanes::all(this->share(o));
                    }
                }
            }
            lanes.store(this->to + this->input.offset(i), sum);
        }
    }
};

template <bool Backward, class Backend, real E>
void run(const op::basic_avg_pool<Backward>& op, const basic_stream<Backend>& s,
         const typed_view<E>& result, const typed_view<const E>& source) {
    const spec& x = Backward ? static_cast<const spec&>(result) : source;
    const spec& y = Backward ? static_cast<const spec&>(source) : result;
    const pool_geometry windows = op.windows.over(op.name, x.shape());
    const auto to = as_pixels(s, result);
    const auto from = as_pixels(s, source);
    const avg_pool_options& options = op.windows.options;
    const avg_pool_operands<E> pool{to.elements(),
                                    from.elements(),
                                    pixels_of(x),
                                    pixels_of(y),
                                    windows,
                                    options.count_include_pad,
                                    options.divisor_override};
    if constexpr (Backward) {
        for_each_pixel<E>(s, pool.input, windows.overlap(), gather_shares<E>{pool});
    } else {
        for_each_pixel<E>(s, pool.output, windows.window_size(), mean_of_window<E>{pool});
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
