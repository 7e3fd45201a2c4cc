// Layer norm and RMS norm over the last axis, forward and backward. RMS norm is layer norm without
// the mean and the shift, and `Centred` tells the two apart.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/ops/detail/parameter_gradient.hpp>

namespace tessel {

// PyTorch's defaults.
inline constexpr double layer_norm_epsilon = 1e-5;
inline constexpr double rms_norm_epsilon = 0x1p-23;

} // namespace tessel

namespace tessel::detail::inline TESSEL_BUILD {

template <class T>
struct row_moments {
    T mean;
    T inverse_deviation;

    TESSEL_INLINE T standardise(T x) const { return (x - mean) * inverse_deviation; }
};

/// Two passes, because E[x^2] - E[x]^2 cancels when the mean is large.
template <bool Centred, class Team, class E, class T>
TESSEL_INLINE row_moments<T> moments_of(const Team& team, const E* x, T length, T epsilon) {
    T mean = 0;
    if constexpr (Centred)
        mean = team.reduce(T(0), plus{}, [=](index_t j) { return T(x[j]); }) / length;
    const T squares =
        team.reduce(T(0), plus{}, [=](index_t j) { return (x[j] - mean) * (x[j] - mean); });
    return {mean, rsqrt(squares / length + epsilon)};
}

template <bool Centred, class E, class Parameter>
struct norm_row {
    using T = compute_t<E>;
    row_pointers<E> y;
    row_pointers<const E> x;
    const Parameter* gamma;
    const Parameter* beta;
    T length, epsilon;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        E* const to = y[row];
        const E* const from = x[row];
        const row_moments<T> m = moments_of<Centred>(team, from, length, epsilon);
        team.each([&](index_t j) {
            const T scaled = m.standardise(from[j]) * gamma[j];
            put(to[j], Centred ? scaled + beta[j] : scaled);
        });
    }
};

template <bool Centred, class E, class Parameter>
struct norm_backward_row {
    using T = compute_t<E>;
    row_pointers<E> dx;
    row_moments<T>* moments;
    row_pointers<const E> dy, x;
    const Parameter* gamma;
    T length, epsilon;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        E* const to = dx[row];
        const E* const upstream = dy[row];
        const E* const from = x[row];
        const row_moments<T> m = moments_of<Centred>(team, from, length, epsilon);
        const auto scaled = [&](index_t j) { return T(upstream[j]) * gamma[j]; };
        const auto projected = [&](index_t j) { return scaled(j) * m.standardise(from[j]); };
        const T along_mean = Centred ? team.reduce(T(0), plus{}, scaled) / length : 0;
        const T along_x = team.reduce(T(0), plus{}, projected) / length;
        team.each([&](index_t j) {
            put(to[j],
                (scaled(j) - along_mean - m.standardise(from[j]) * along_x) * m.inverse_deviation);
        });
        team.once([&] { moments[row] = m; });
    }
};

template <bool Centred, class E>
struct norm_parameter_terms {
    using T = compute_t<E>;
    const row_moments<T>* moments;
    row_pointers<const E> dy, x;

    TESSEL_INLINE column_sums<T, Centred ? 2 : 1> operator()(index_t i, index_t j) const {
        const T upstream = dy[i][j];
        if constexpr (Centred) {
            return {{upstream * moments[i].standardise(x[i][j]), upstream}};
        } else {
            return {{upstream * moments[i].standardise(x[i][j])}};
        }
    }
};

inline void check_epsilon(const char* op, double epsilon) {
    if (!(epsilon >= 0)) fail(op, "epsilon must be 0 or more, not ", epsilon);
}

template <bool Centred, class Backend, class Y, class X, class Vector>
void checked_norm(const basic_stream<Backend>& s, const char* op, const Y& y, const X& x,
                  const Vector& gamma, const Vector& beta, double epsilon) {
    using T = compute_t<value_t<Y>>;
    require_kernels<Backend>();
    check_same_shape(op, "y and x", y, x);
    check_per_column(op, "the parameters", x.extent(-1), gamma, beta);
    check_epsilon(op, epsilon);
    check_output(op, y, {x}, in_place::allowed);
    check_output(op, y, {gamma, beta}, in_place::refused);
    if (y.empty()) return;
    const op_scope scope(s, op, y, x, gamma, beta);
    const auto to = as_rows(s, y);
    const auto from = as_rows(s, x);
    const auto scale = as_flat(s, gamma);
    const auto shift = as_flat(s, beta);
    for_each_row(scope.queue(), to.view().extent(0), x.extent(-1),
                 norm_row<Centred, value_t<Y>, value_t<Vector>>{
                     to.rows(), from.rows(), scale.view().data(), shift.view().data(),
                     static_cast<T>(x.extent(-1)), static_cast<T>(epsilon)});
    to.commit(s);
}

/// `gradients` are dgamma and, for layer norm, dbeta.
template <class Backend, class Dx, class X, class Vector, class... Gradient>
void checked_norm_backward(const basic_stream<Backend>& s, const char* op, const Dx& dx,
                           const X& dy, const X& x, const Vector& gamma, double epsilon,
                           gradient mode, const Gradient&... gradients) {
    using E = value_t<Dx>;
    using T = compute_t<E>;
    constexpr bool centred = sizeof...(Gradient) == 2;
    require_kernels<Backend>();
    check_same_shape(op, "dx, dy and x", dx, dy, x);
    check_per_column(op, "the parameters and their gradients", x.extent(-1), gamma, gradients...);
    check_epsilon(op, epsilon);
    const region all[] = {dy, x, gamma, dx, gradients...};
    for (std::size_t i = 3; i < std::size(all); ++i)
        check_output(op, all[i], std::span(all, i), in_place::refused);

    const op_scope scope(s, op, dx, dy, x, gamma, gradients...);
    const auto out = as_rows(s, dx);
    const auto upstream = as_rows(s, dy);
    const auto from = as_rows(s, x);
    const auto scale = as_flat(s, gamma);
    const index_t rows = out.view().extent(0);
    buffer<row_moments<T>, Backend> moments(s, rows);
    if (!dx.empty()) {
        for_each_row(scope.queue(), rows, x.extent(-1),
                     norm_backward_row<centred, E, value_t<Vector>>{
                         out.rows(), moments.data(), upstream.rows(), from.rows(),
                         scale.view().data(), static_cast<T>(x.extent(-1)),
                         static_cast<T>(epsilon)});
    }
    sum_columns(s, rows,
                norm_parameter_terms<centred, E>{moments.data(), upstream.rows(), from.rows()},
                mode, gradients...);
    out.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y = (x - mean) / sqrt(variance + epsilon) gamma + beta. y may be x.
template <class Backend, writable Y, viewable X, viewable Gamma, viewable Beta>
void layer_norm(const basic_stream<Backend>& s, Y&& y, const X& x, const Gamma& gamma,
                const Beta& beta, double epsilon = layer_norm_epsilon) {
    using detail::read_only;
    detail::checked_norm<true>(s, "layer_norm", y.view(), read_only(x), read_only(gamma),
                               read_only(beta), epsilon);
}

/// y = x / sqrt(mean(x^2) + epsilon) gamma. y may be x.
template <class Backend, writable Y, viewable X, viewable Gamma>
void rms_norm(const basic_stream<Backend>& s, Y&& y, const X& x, const Gamma& gamma,
              double epsilon = rms_norm_epsilon) {
    using detail::read_only;
    detail::checked_norm<false>(s, "rms_norm", y.view(), read_only(x), read_only(gamma),
                                read_only(gamma), epsilon);
}

/// dgamma and dbeta are in the compute type. No output may overlap another argument.
template <class Backend, writable Dx, writable Dgamma, writable Dbeta, viewable Dy, viewable X,
          viewable Gamma>
void layer_norm_backward(const basic_stream<Backend>& s, Dx&& dx, Dgamma&& dgamma, Dbeta&& dbeta,
                         const Dy& dy, const X& x, const Gamma& gamma,
                         double epsilon = layer_norm_epsilon, gradient mode = gradient::overwrite) {
    using detail::read_only;
    detail::checked_norm_backward(s, "layer_norm_backward", dx.view(), read_only(dy), read_only(x),
                                  read_only(gamma), epsilon, mode, dgamma.view(), dbeta.view());
}

/// dgamma is in the compute type. No output may overlap another argument.
template <class Backend, writable Dx, writable Dgamma, viewable Dy, viewable X, viewable Gamma>
void rms_norm_backward(const basic_stream<Backend>& s, Dx&& dx, Dgamma&& dgamma, const Dy& dy,
                       const X& x, const Gamma& gamma, double epsilon = rms_norm_epsilon,
                       gradient mode = gradient::overwrite) {
    using detail::read_only;
    detail::checked_norm_backward(s, "rms_norm_backward", dx.view(), read_only(dy), read_only(x),
                                  read_only(gamma), epsilon, mode, dgamma.view());
}

} // namespace tessel::inline TESSEL_BUILD
