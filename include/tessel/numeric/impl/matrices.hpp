// Diagonals, products, powers and norms. Most are made of array functions, and so have gradients.
#pragma once

#include <tessel/numeric/impl/linalg_common.hpp>
#include <tessel/numeric/matrices.hpp>
#include <tessel/numeric/solve.hpp>
#include <tessel/numeric/spectral.hpp>

#include <cmath>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A view of the diagonal `offset` of each matrix.
struct diagonal_op final : view_op<diagonal_op> {
    index_t offset = 0;

    const char* name() const override { return "diagonal"; }
    std::string attributes() const override { return concat("offset ", offset); }

    bool as_view(any_view& x) const override {
        const auto [row, column] = start(x);
        const index_t length = (std::min)(x.extent(-2) - row, x.extent(-1) - column);
        if (x.count > 0 && length > 0 && x.data != nullptr)
            x.data += (row * x.stride(-2) + column * x.stride(-1)) * x.element_size;
        x.axes[x.rank - 2] = {length, length > 1 ? x.stride(-2) + x.stride(-1) : 1};
        --x.rank;
        x.count = x.shape().count();
        return true;
    }

    void backward(backward_pass& pass) const override {
        const spec& x = pass.input_spec(0);
        const ndarray g = pass.gradient();
        const index_t above = start(x).first;
        std::vector<pad_width> widths(static_cast<std::size_t>(g.ndim()));
        widths.back() = {above, x.extent(-2) - above - g.extent(-1)};
        const ndarray places =
            eye(g.stream(), x.extent(-2), x.extent(-1), {.k = offset, .type = dtype::boolean});
        pass.add(0, where(places, expand_dims(pad(g, widths), -1), 0));
    }

private:
    std::pair<index_t, index_t> start(const spec& x) const {
        return {-std::clamp<index_t>(offset, -x.extent(-2), 0),
                std::clamp<index_t>(offset, 0, x.extent(-1))};
    }
};

/// Real floats of at least 32 bits with the magnitudes of `x`. Real numbers keep their signs.
inline ndarray as_wide_reals(const ndarray& x) {
    return is_complex(x.type()) ? tessel::abs(x) : as_type(x, compute_type(inexact_type(x.type())));
}

/// The greatest or the least of magnitudes. Where there are none, the greatest is 0.
inline ndarray extreme_magnitude(const ndarray& x, const axis_list& axes, bool greatest,
                                 bool keepdims) {
    if (!greatest) return amin(x, axes, {keepdims});
    return x.size() > 0 ? amax(x, axes, {keepdims}) : sum(x, axes, {.keepdims = keepdims});
}

inline ndarray p_norm(const char* function, const ndarray& x, const axis_list& axes, double p,
                      bool keepdims) {
    const unsigned mask = mask_of(axes.resolve(function, x.shape()));
    if (std::isnan(p)) fail(function, "ord must be a number, not NaN");
    if (p == 0) return as_type(count_nonzero(x, axes, {keepdims}), x.type());
    if (std::isinf(p)) return extreme_magnitude(tessel::abs(x), axes, p > 0, keepdims);
    if (p == 1) return sum(tessel::abs(x), axes, {.keepdims = keepdims});
    const ndarray total =
        p == 2 ? sum_of_terms(function, scalar_fn::multiply, x, x, x.type(), mask, keepdims)
               : sum(tessel::pow(tessel::abs(x), p), axes, {.keepdims = keepdims});
    const ndarray root = p == 2 ? tessel::sqrt(total) : tessel::pow(total, 1 / p);
    // The root has an infinite slope at 0, where the least subgradient of the norm is 0.
    return p > 0 && is_recorded(root) ? where(total == 0, 0, root) : root;
}

/// Without its last two axes.
inline ndarray norm_of_matrices(const ndarray& x, const linalg::matrix_norm_order& ord) {
    constexpr const char* function = "matrix_norm";
    const double size = std::abs(ord.number);
    if (ord.name == "fro") return p_norm(function, as_wide_reals(x), {-2, -1}, 2, false);
    if (ord.name == "nuc" || size == 2) {
        const ndarray values = linalg::svdvals(as_real_matrices(function, "x", x));
        return size == 2 ? extreme_magnitude(values, -1, ord.number > 0, false) : sum(values, -1);
    }
    if (size != 1 && !std::isinf(size)) {
        fail(function, R"(ord must be "fro", "nuc", or 1, 2 or infinity with either sign, not )",
             ord.name.empty() ? concat(ord.number) : concat(ord.name));
    }
    const ndarray sums = sum(tessel::abs(as_wide_reals(x)), size == 1 ? -2 : -1);
    return extreme_magnitude(sums, -1, ord.number > 0, false);
}

/// The norm of 16-bit floats has their type.
inline ndarray as_norm_of(const ndarray& x, const ndarray& norm) {
    return is_float(x.type()) ? as_type(norm, x.type()) : norm;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::linalg::inline TESSEL_ARRAYS {

TESSEL_LINALG_ONCE ndarray diagonal(const ndarray& x, const diagonal_options& options) {
    detail::check_matrices("diagonal", "x", x);
    detail::diagonal_op op;
    op.offset = options.offset;
    return detail::call_on(op, x);
}

TESSEL_LINALG_ONCE ndarray trace(const ndarray& x, const trace_options& options) {
    detail::check_matrices("trace", "x", x);
    return sum(diagonal(x, {options.offset}), -1, {.type = options.type});
}

TESSEL_LINALG_ONCE ndarray outer(const ndarray& a, const ndarray& b) {
    if (a.ndim() != 1 || b.ndim() != 1)
        detail::fail("outer", "it takes two vectors, not ", a.shape(), " and ", b.shape());
    return expand_dims(a, 1) * b;
}

TESSEL_LINALG_ONCE ndarray cross(const ndarray& a, const ndarray& b, int axis) {
    using namespace detail;
    const ndarray left = moveaxis(a, axis_of("cross", axis, a), -1);
    const ndarray right = moveaxis(b, axis_of("cross", axis, b), -1);
    if (left.extent(-1) != 3 || right.extent(-1) != 3) {
        fail("cross", "axis ", axis, " of ", a.shape(), " and of ", b.shape(),
             " must have 3 elements");
    }
    common_shape("cross", left.shape(), right.shape());
    const arrays u = unstack(left, -1);
    const arrays v = unstack(right, -1);
    return stack({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]},
                 axis);
}

TESSEL_LINALG_ONCE ndarray matrix_power(const ndarray& x, index_t n) {
    detail::check_square("matrix_power", "x", x);
    if (n == 0) return tessel::clone(tessel::broadcast_to(detail::identity_like(x), x.shape()));
    if (n == 1) return tessel::clone(x);
    ndarray power = n < 0 ? inv(x) : x;
    ndarray result;
    for (index_t rest = n; rest != 0; rest /= 2) {
        if (rest % 2 != 0) result = result.has_value() ? matmul(result, power) : power;
        if (rest / 2 != 0) power = matmul(power, power);
    }
    return result;
}

TESSEL_LINALG_ONCE ndarray vector_norm(const ndarray& x, const axis_list& axes,
                                       const vector_norm_options& options) {
    using namespace detail;
    return as_norm_of(x,
                      p_norm("vector_norm", as_wide_reals(x), axes, options.ord, options.keepdims));
}

TESSEL_LINALG_ONCE ndarray matrix_norm(const ndarray& x, const matrix_norm_options& options) {
    using namespace detail;
    check_matrices("matrix_norm", "x", x);
    const ndarray norm = as_norm_of(x, norm_of_matrices(x, options.ord));
    return options.keepdims ? per_matrix(norm) : norm;
}

} // namespace tessel::linalg::inline TESSEL_ARRAYS
