// Max pooling, forward and backward.
#pragma once

#include <tessel/ops/detail/max_pool_kernels.hpp>
#include <tessel/runtime/dispatch.hpp>

namespace tessel::detail {

inline void check_pool_indices(const char* op, const max_pool_windows& windows, const spec& indices,
                               const spec& x) {
    windows.check_result(op, "indices", indices, x);
    if (indices.type == dtype::u8) {
        if (windows.over(op, x.shape()).has_byte_positions()) return;
        fail(op, "uint8 indices need windows of one size, with at most 256 elements, no dilation "
                 "and less padding than their size; use int64");
    }
    if (indices.type != dtype::i64) fail(op, "indices must be int64 or uint8, not ", indices.type);
    if (x.shape().without(0).without(0).count() > largest_image_extent)
        fail(op, "indices need an image of under 2^31 pixels, but x is ", x.shape());
}

} // namespace tessel::detail

namespace tessel::op {

struct max_pool {
    static constexpr const char* name = "max_pool";
    static constexpr std::array outputs{operand("y"), operand("indices").optional()};
    static constexpr std::array inputs{operand("x")};
    using types = real_types;
    template <class T>
    using signatures = type_list<signature<T, any_integer, T>>;

    detail::max_pool_windows windows;

    void validate(const spec& y, const spec& indices, const spec& x) const {
        windows.check_result(name, "y", y, x);
        if (indices.present()) detail::check_pool_indices(name, windows, indices, x);
    }

    bool operator==(const max_pool&) const = default;
};

struct max_pool_backward {
    static constexpr const char* name = "max_pool_backward";
    static constexpr std::array outputs{operand("dx")};
    static constexpr std::array inputs{operand("dy"), operand("indices")};
    using types = real_types;
    template <class T>
    using signatures = type_list<signature<T, T, any_integer>>;

    detail::max_pool_windows windows;

    void validate(const spec& dx, const spec& dy, const spec& indices) const {
        windows.check_result(name, "dy", dy, dx);
        detail::check_pool_indices(name, windows, indices, dx);
    }

    bool operator==(const max_pool_backward&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, real E>
void run(const op::max_pool& op, const basic_stream<Backend>& s, const typed_view<E>& y,
         const typed_view<any_integer>& indices, const typed_view<const E>& x) {
    const pool_geometry windows = op.windows.over(op::max_pool::name, x.shape());
    const auto to = as_pixels(s, y);
    const auto winners = as_pixels(s, indices);
    const auto from = as_pixels(s, x);
    const max_pool_operands<E> pool{to.elements(), from.elements(), {winners, windows},
                                    pixels_of(x),  pixels_of(y),    windows};
    if (is_tiled_2x2(pool)) {
        for_each_pixel<E>(s, pool.output, 1, max_pool_2x2<E, false>{pool});
    } else {
        for_each_pixel<E>(s, pool.output, windows.window_size(), max_of_window<E>{pool});
    }
    to.commit();
    winners.commit();
}

template <class Backend, real E>
void run(const op::max_pool_backward& op, const basic_stream<Backend>& s, const typed_view<E>& dx,
         const typed_view<const E>& dy, const typed_view<const any_integer>& indices) {
    const pool_geometry windows = op.windows.over(op::max_pool_backward::name, dx.shape());
    const auto to = as_pixels(s, dx);
    const auto from = as_pixels(s, dy);
    const auto winners = as_pixels(s, indices);
    const max_pool_operands<E> pool{to.elements(), from.elements(), {winners, windows},
                                    pixels_of(dx), pixels_of(dy),   windows};
    if (is_tiled_2x2(pool)) {
        for_each_pixel<E>(s, pool.output, 1, max_pool_2x2<E, true>{pool});
    } else {
        for_each_pixel<E>(s, pool.input, windows.overlap(), gather_from_won_windows<E>{pool});
    }
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(IMAGES, max_pool);
TESSEL_COMPILED_OP(IMAGES, max_pool_backward);

namespace tessel::inline TESSEL_BUILD {

/// The largest element of each window of x [N, C, spatial...], or NaN if it has one.
template <class Backend, writable Y, viewable X>
void max_pool(const basic_stream<Backend>& s, Y&& y, const X& x, const per_axis& kernel_size,
              const max_pool_options& options = {}) {
    detail::call(op::max_pool{{kernel_size, options}}, s, y,
                 detail::typed_view<detail::any_integer>{}, x);
}

/// The same, and where each winner lay. int64 indices count the pixels of an image in row-major
/// order. uint8 indices are faster, but only `max_pool_backward` can read them.
template <class Backend, writable Y, writable Indices, viewable X>
void max_pool_with_indices(const basic_stream<Backend>& s, Y&& y, Indices&& indices, const X& x,
                           const per_axis& kernel_size, const max_pool_options& options = {}) {
    detail::call(op::max_pool{{kernel_size, options}}, s, y, detail::integers(s, indices), x);
}

/// Takes the indices, the kernel's size and the options of the forward pass.
template <class Backend, writable Dx, viewable Dy, viewable Indices>
void max_pool_backward(const basic_stream<Backend>& s, Dx&& dx, const Dy& dy,
                       const Indices& indices, const per_axis& kernel_size,
                       const max_pool_options& options = {}) {
    detail::call(op::max_pool_backward{{kernel_size, options}}, s, dx, dy,
                 detail::integers(s, indices));
}

/// `max_pool_with_indices` with windows that are chosen to give the shape of y.
template <class Backend, writable Y, writable Indices, viewable X>
void adaptive_max_pool(const basic_stream<Backend>& s, Y&& y, Indices&& indices, const X& x) {
    detail::call(op::max_pool{detail::max_pool_windows::giving(y.shape())}, s, y,
                 detail::integers(s, indices), x);
}

template <class Backend, writable Dx, viewable Dy, viewable Indices>
void adaptive_max_pool_backward(const basic_stream<Backend>& s, Dx&& dx, const Dy& dy,
                                const Indices& indices) {
    detail::call(op::max_pool_backward{detail::max_pool_windows::giving(dy.shape())}, s, dx, dy,
                 detail::integers(s, indices));
}

TESSEL_EXPLAIN_MISUSE(max_pool, 1, 2);
TESSEL_EXPLAIN_MISUSE(max_pool_with_indices, 2, 3);
TESSEL_EXPLAIN_MISUSE(max_pool_backward, 1, 3);
TESSEL_EXPLAIN_MISUSE(adaptive_max_pool, 2, 3);
TESSEL_EXPLAIN_MISUSE(adaptive_max_pool_backward, 1, 3);

} // namespace tessel::inline TESSEL_BUILD
