// Layer norm and RMS norm over the last axis, forward and backward. RMS norm is layer norm without
// the mean and the shift, and `Centred` tells the two apart.
#pragma once

#include <tessel/backend/shared/sum_range.hpp>
#include <tessel/core/operators.hpp>
#include <tessel/ops/detail/parameter_gradient.hpp>
#include <tessel/runtime/map_rows.hpp>

namespace tessel {

// PyTorch's defaults.
inline constexpr double layer_norm_epsilon = 1e-5;
inline constexpr double rms_norm_epsilon = 0x1p-23;

namespace detail {

inline void check_epsilon(const char* op, double epsilon) {
    if (!(epsilon >= 0)) fail(op, "epsilon must be 0 or more, not ", epsilon);
}

} // namespace detail
} // namespace tessel

namespace tessel::op {

/// Use the aliases below. For RMS norm, beta is absent.
template <bool Centred>
struct basic_normalize {
    static constexpr const char* name = Centred ? "layer_norm" : "rms_norm";
    static constexpr std::array outputs{operand("y").of_ranks(1).in_place()};
    static constexpr std::array inputs{operand("x").of_ranks(1).in_place(),
                                       operand("gamma").of_rank(1),
                                       operand("beta").of_rank(1).optional(!Centred)};
    using types = real_types;
    template <class T, class Parameter>
    using with_parameters =
        signature<T, T, Parameter, std::conditional_t<Centred, Parameter, void>>;
    template <class T>
    using signatures = type_list<with_parameters<T, T>, with_parameters<T, compute_t<T>>>;

    double epsilon = Centred ? layer_norm_epsilon : rms_norm_epsilon;

    static spec infer(const spec& x, const spec&, const spec&) { return x.with_shape(x.shape()); }

    void validate(const spec& y, const spec& x, const spec& gamma, const spec& beta) const {
        detail::check_same_shape(name, "y and x", y, x);
        detail::check_per_column(name, "the parameters", x.extent(-1), gamma,
                                 Centred ? beta : gamma);
        detail::check_epsilon(name, epsilon);
    }

    bool operator==(const basic_normalize&) const = default;
};

/// Use the aliases below. For RMS norm, dbeta is absent.
template <bool Centred>
struct basic_normalize_backward {
    static constexpr const char* name = Centred ? "layer_norm_backward" : "rms_norm_backward";
    static constexpr std::array outputs{operand("dx").of_ranks(1), operand("dgamma").of_rank(1),
                                        operand("dbeta").of_rank(1).optional(!Centred)};
    static constexpr std::array inputs{operand("dy").of_ranks(1), operand("x").of_ranks(1),
                                       operand("gamma").of_rank(1)};
    using types = real_types;
    template <class T, class Parameter>
    using with_parameters =
        signature<T, compute_t<T>, std::conditional_t<Centred, compute_t<T>, void>, T, T,
                  Parameter>;
    template <class T>
    using signatures = type_list<with_parameters<T, T>, with_parameters<T, compute_t<T>>>;

    double epsilon = basic_normalize<Centred>{}.epsilon;
    gradient mode = gradient::overwrite;

    static std::array<spec, 3> infer(const spec&, const spec& x, const spec& gamma) {
        const spec dgamma(detail::compute_type(x.type), gamma.shape());
        return {x.with_shape(x.shape()), dgamma, Centred ? dgamma : spec{}};
    }

    void validate(const spec& dx, const spec& dgamma, const spec& dbeta, const spec& dy,
                  const spec& x, const spec& gamma) const {
        detail::check_same_shape(name, "dx, dy and x", dx, dy, x);
        detail::check_per_column(name, "the parameters and their gradients", x.extent(-1), gamma,
                                 dgamma, dbeta);
        detail::check_epsilon(name, epsilon);
    }

    bool operator==(const basic_normalize_backward&) const = default;
};

using layer_norm = basic_normalize<true>;
using rms_norm = basic_normalize<false>;
using layer_norm_backward = basic_normalize_backward<true>;
using rms_norm_backward = basic_normalize_backward<false>;

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// The moments of a row times `scale`, which is 1 unless the row is near the limits of `T`.
template <class T>
struct row_moments {
    T scale;
    T mean;
    T inverse_deviation;

    TESSEL_INLINE T centre(T x) const { return reassociation_barrier(x * scale) - mean; }
    TESSEL_INLINE T standardise(T x) const { return centre(x) * inverse_deviation; }
    TESSEL_INLINE T over_deviation(T x) const {
        return reassociation_barrier(x * inverse_deviation) * scale;
    }
};

/// Two passes, because E[x^2] - E[x]^2 cancels when the mean is large. If their sums overflow or
/// underflow, they are repeated with a scale.
template <bool Centred, class Team, class Row, class T>
TESSEL_INLINE row_moments<T> moments_of(const Team& team, const Row& x, T length, T epsilon) {
    for (T scale = 1;;) {
        row_moments<T> m{scale, 0, 0};
        if constexpr (Centred) {
            const auto term = [=](T value) { return sum_range<T, false>::term(value, scale); };
            m.mean = team.reduce(T(0), plus{}, term, x) / length;
        }
        const auto square = [=](T value) { return m.centre(value) * m.centre(value); };
        const T squares = team.reduce(T(0), plus{}, square, x);
        if (scale == 1) {
            scale = sum_range<T, true>::scale_for(squares + epsilon);
            // Around a large mean, a tiny variance is not an underflow: the row is constant.
            if (scale < 1 || (scale > 1 && abs(m.mean) < 1)) continue;
        } else if (squares == 0) { // only epsilon is left, which the scale could flush to zero
            return {1, m.mean / scale, rsqrt(epsilon)};
        }
        const T scaled_epsilon = reassociation_barrier(epsilon * m.scale) * m.scale;
        m.inverse_deviation = rsqrt(squares / length + scaled_epsilon);
        return m;
    }
}

template <bool Centred, class T>
struct norm_row {
    static constexpr row_tile tile{32, Centred ? 384 : 512}; // beta takes registers too

    T length, epsilon;

    /// `beta` is one row for layer norm, and none for RMS norm.
    template <class Team, class E, class Row, class Parameter, class... Beta>
    TESSEL_INLINE void operator()(const Team& team, index_t, E* y, const Row& x,
                                  const Parameter& gamma, const Beta&... beta) const {
        const row_moments<T> m = moments_of<Centred>(team, x, length, epsilon);
        const auto result = [=](T value, T scale, auto... shift) {
            return ((m.standardise(value) * scale) + ... + shift);
        };
        team.write(y, result, x, gamma, beta...);
    }
};

/// What an element adds to dgamma and, for layer norm, to dbeta.
template <bool Centred, class T>
struct norm_parameter_terms {
    using sums = column_sums<T, Centred ? 2 : 1>;

    TESSEL_INLINE sums operator()(T upstream, T standardised) const {
        if constexpr (Centred) {
            return {{upstream * standardised, upstream}};
        } else {
            return {{upstream * standardised}};
        }
    }
};

/// Writes a row of dx. For the parameters' gradients it either adds to the `sums` that it is given,
/// or leaves the row's moments to a later pass.
template <bool Centred, class T>
struct norm_backward_row {
    T length, epsilon;
    row_moments<T>* moments = nullptr;

    template <class Team, class E, class Row, class Parameter, class... Sums>
    TESSEL_INLINE void operator()(const Team& team, index_t row, E* dx, const Row& dy, const Row& x,
                                  const Parameter& gamma, Sums&... sums) const {
        const row_moments<T> m = moments_of<Centred>(team, x, length, epsilon);
        const auto standardised = team.derive([=](T value) { return m.standardise(value); }, x);
        const auto scaled = [](T upstream, T scale) { return upstream * scale; };
        const auto projected = [](T upstream, T scale, T z) { return upstream * scale * z; };
        T along_mean = 0;
        if constexpr (Centred) along_mean = team.reduce(T(0), plus{}, scaled, dy, gamma) / length;
        const T along_x = team.reduce(T(0), plus{}, projected, dy, gamma, standardised) / length;
        const auto result = [=](T upstream, T scale, T z) {
            return m.over_deviation(upstream * scale - along_mean - z * along_x);
        };
        team.write(dx, result, dy, gamma, standardised);
        if constexpr (sizeof...(Sums) > 0) {
            team.add(sums..., norm_parameter_terms<Centred, T>{}, dy, standardised);
        } else {
            team.once([&] { moments[row] = m; });
        }
    }
};

template <bool Centred, class E>
struct terms_from_moments {
    using T = compute_t<E>;
    const row_moments<T>* moments;
    row_pointers<const E> dy, x;

    TESSEL_INLINE auto read(index_t i, index_t j) const {
        return norm_parameter_terms<Centred, T>{}(dy[i][j], moments[i].standardise(x[i][j]));
    }
    template <class Sums>
    TESSEL_INLINE Sums operator()(index_t, index_t, const Sums& terms) const {
        return terms;
    }
};

/// `Beta` is `void` for RMS norm.
template <bool Centred, class Backend, class E, class Parameter, class Beta>
    requires std::same_as<Beta, std::conditional_t<Centred, Parameter, void>>
void run(const op::basic_normalize<Centred>& op, const basic_stream<Backend>& s,
         const typed_view<E>& y, const typed_view<const E>& x,
         const typed_view<const Parameter>& gamma, const typed_view<const Beta>& beta) {
    using T = compute_t<E>;
    const auto to = as_rows(s, y);
    const auto from = as_rows(s, x);
    const auto scale = as_flat(s, gamma);
    const auto shift = as_flat(s, typed_view<const Parameter>(beta));
    const auto launch = [&](const auto&... parameters) {
        map_rows(queue_of(s), to.extent(0), x.extent(-1),
                 norm_row<Centred, T>{static_cast<T>(x.extent(-1)), static_cast<T>(op.epsilon)},
                 rows_of(to), rows_of(from), common_row<Parameter>{parameters.elements()}...);
    };
    if constexpr (Centred) {
        launch(scale, shift);
    } else {
        launch(scale);
    }
    to.commit();
}

template <bool Centred, class Backend, class E, class Parameter>
void run(const op::basic_normalize_backward<Centred>& op, const basic_stream<Backend>& s,
         const typed_view<E>& dx, const typed_view<compute_t<E>>& dgamma,
         const typed_view<std::conditional_t<Centred, compute_t<E>, void>>& dbeta,
         const typed_view<const E>& dy, const typed_view<const E>& x,
         const typed_view<const Parameter>& gamma) {
    using T = compute_t<E>;
    const auto out = as_rows(s, dx);
    const auto upstream = as_rows(s, dy);
    const auto from = as_rows(s, x);
    const auto scale = as_flat(s, gamma);
    const index_t rows = out.extent(0);
    const index_t columns = x.extent(-1);
    const common_row<Parameter> scales{scale.elements()};
    norm_backward_row<Centred, T> kernel{static_cast<T>(columns), static_cast<T>(op.epsilon)};
    const auto sum_gradients = [&](index_t count, const auto& terms) {
        if constexpr (Centred) {
            sum_columns(s, count, terms, op.mode, dgamma, dbeta);
        } else {
            sum_columns(s, count, terms, op.mode, dgamma);
        }
    };

    if constexpr (std::same_as<Backend, cuda>) {
        using sums = typename norm_parameter_terms<Centred, T>::sums;
        const auto partial =
            map_and_sum_rows<sums>(queue_of(s), rows, columns, kernel, rows_of(out),
                                   rows_of(upstream), rows_of(from), scales);
        if (partial.teams > 0) {
            sum_gradients(partial.teams, partial_sums<sums>{{partial.data(), columns}});
            return out.commit();
        }
    }
    buffer<row_moments<T>, Backend> moments(s, rows);
    kernel.moments = moments.data();
    if (dx.count > 0) {
        map_rows(queue_of(s), rows, columns, kernel, rows_of(out), rows_of(upstream), rows_of(from),
                 scales);
    }
    sum_gradients(rows,
                  terms_from_moments<Centred, E>{moments.data(), upstream.rows(), from.rows()});
    out.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(TRAINING, layer_norm);
TESSEL_COMPILED_OP(TRAINING, rms_norm);
TESSEL_COMPILED_OP(TRAINING, layer_norm_backward);
TESSEL_COMPILED_OP(TRAINING, rms_norm_backward);

namespace tessel::inline TESSEL_BUILD {

/// y = (x - mean) / sqrt(variance + epsilon) gamma + beta. y may be x.
template <class Backend, writable Y, viewable X, viewable Gamma, viewable Beta>
void layer_norm(const basic_stream<Backend>& s, Y&& y, const X& x, const Gamma& gamma,
                const Beta& beta, double epsilon = layer_norm_epsilon) {
    detail::call(op::layer_norm{epsilon}, s, y, x, gamma, beta);
}

/// y = x / sqrt(mean(x^2) + epsilon) gamma. y may be x.
template <class Backend, writable Y, viewable X, viewable Gamma>
void rms_norm(const basic_stream<Backend>& s, Y&& y, const X& x, const Gamma& gamma,
              double epsilon = rms_norm_epsilon) {
    detail::call(op::rms_norm{epsilon}, s, y, x, gamma, detail::no_operand);
}

/// dgamma and dbeta are in the compute type. No output may overlap another argument.
template <class Backend, writable Dx, writable Dgamma, writable Dbeta, viewable Dy, viewable X,
          viewable Gamma>
void layer_norm_backward(const basic_stream<Backend>& s, Dx&& dx, Dgamma&& dgamma, Dbeta&& dbeta,
                         const Dy& dy, const X& x, const Gamma& gamma,
                         double epsilon = layer_norm_epsilon, gradient mode = gradient::overwrite) {
    detail::call(op::layer_norm_backward{epsilon, mode}, s, dx, dgamma, dbeta, dy, x, gamma);
}

/// dgamma is in the compute type. No output may overlap another argument.
template <class Backend, writable Dx, writable Dgamma, viewable Dy, viewable X, viewable Gamma>
void rms_norm_backward(const basic_stream<Backend>& s, Dx&& dx, Dgamma&& dgamma, const Dy& dy,
                       const X& x, const Gamma& gamma, double epsilon = rms_norm_epsilon,
                       gradient mode = gradient::overwrite) {
    detail::call(op::rms_norm_backward{epsilon, mode}, s, dx, dgamma, detail::no_operand, dy, x,
                 gamma);
}

TESSEL_EXPLAIN_MISUSE(layer_norm, 1, 4);
TESSEL_EXPLAIN_MISUSE(rms_norm, 1, 3);
TESSEL_EXPLAIN_MISUSE(layer_norm_backward, 3, 6);
TESSEL_EXPLAIN_MISUSE(rms_norm_backward, 2, 5);

} // namespace tessel::inline TESSEL_BUILD
