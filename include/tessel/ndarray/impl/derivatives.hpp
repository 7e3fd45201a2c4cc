// The derivatives of the scalar functions, written in array functions.
//
// For complex numbers, the gradient of x + iy holds those of x and y as its parts. A holomorphic
// function therefore multiplies it by the conjugate of its derivative.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/evaluate.hpp>

#include <numbers>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// One elementwise node in a backward pass. It reads a saved array only if a rule asks for it, so
/// that the others may have been changed.
class elementwise_rule {
public:
    elementwise_rule(const elementwise_op& op, const backward_pass& pass)
        : op_(op), pass_(pass), g_(pass.gradient()) {}

    /// The gradient of argument `i`, or no array if it is 0.
    ndarray gradient_of(int i) const {
        using enum scalar_fn;
        switch (op_.function) {
        case cast:
        case add: return g_;
        case subtract: return i == 0 ? g_ : -g_;
        case negative: return -g_;
        case multiply:
        case chain: return op_.constants[1 - i] ? times(*op_.constants[1 - i]) : times(x(1 - i));
        case divide:
            if (i == 0 && op_.constants[1]) return over(*op_.constants[1]);
            return times(i == 0 ? 1 / x(1) : -y() / x(1));
        case remainder: return i == 0 ? g_ : times(-tessel::floor_divide(x(0), x(1)));
        case where:
            if (i == 0) return {};
            return i == 1 ? tessel::where(condition(), g_, 0) : tessel::where(condition(), 0, g_);
        case maximum: return share_where(x(i) > x(1 - i));
        case minimum: return share_where(x(i) < x(1 - i));
        case clip: return tessel::where(is_clip_result(i), g_, 0);
        case relu: return where_positive(y());
        case leaky_relu: return tessel::where(x() > 0, g_, g_ * *op_.constants[1]);
        case nextafter: return i == 0 ? g_ : ndarray();
        case copysign: return i == 0 ? times(tessel::sign(x()) * tessel::sign(y())) : ndarray();
        case conj: return tessel::conj(g_);
        case real: return g_;
        case imag: return tessel::make_complex(0, g_);
        case make_complex: return i == 0 ? g_.real() : g_.imag();
        case abs: return detail::chain(g_, tessel::sign(x()));
        case sign: return is_complex(op_.type) ? turn_of_sign() : ndarray();
        case ceil:
        case floor:
        case round:
        case trunc:
        case floor_divide: return {};
        default: return times(slope(i));
        }
    }

private:
    /// The gradient where `y` is positive, and 0 elsewhere. If nothing records it, it is one pass.
    ndarray where_positive(const ndarray& y) const {
        if (!is_plain(y) || !is_plain(g_) || g_.stream() != y.stream())
            return tessel::where(y > 0, g_, 0);
        program code;
        const program::value zero = code.constant(y.type(), 0);
        const program::value is_open =
            code.apply(scalar_fn::greater, y.type(), {code.input(y.type()), zero});
        code.output(code.apply(scalar_fn::where, y.type(), {is_open, code.input(g_.type()), zero}));
        const ndarray result = allocate_array(y.stream(), value_of(y).view);
        const any_view inputs[] = {value_of(y).view, value_of(g_).view};
        evaluate(y.stream(), "relu_backward", code, {&value_of(result).view, 1}, inputs);
        return result;
    }

    /// Where the gradient is 0 it must stay so, even if the divisor is 0.
    ndarray over(const any_scalar& divisor) const {
        const auto z = divisor.as<complex128>();
        return z == complex128(0) ? detail::chain(g_, 1 / z.real()) : g_ / conjugate(divisor);
    }

    /// The partial derivative of a smooth function.
    ndarray slope(int i) const {
        namespace n = std::numbers;
        using fn = scalar_fn;
        switch (op_.function) {
        case fn::square: return 2 * x();
        case fn::reciprocal: return -square(y());
        case fn::sqrt: return 0.5 / y();
        case fn::rsqrt: return -0.5 * y() / x();
        case fn::pow: return i == 0 ? slope_of_base() : detail::chain(y(), log(x()));
        case fn::hypot: return detail::chain(x(i), 1 / y());
        case fn::exp: return y();
        case fn::expm1: return exp(x());
        case fn::log: return 1 / x();
        case fn::log1p: return 1 / (1 + x());
        case fn::log2: return n::log2e / x();
        case fn::log10: return n::log10e / x();
        case fn::logaddexp: return sigmoid{}(x(i) - x(1 - i));
        case fn::erf: return 2 * n::inv_sqrtpi * exp(-square(x()));
        case fn::erfc: return -2 * n::inv_sqrtpi * exp(-square(x()));
        case fn::sin: return cos(x());
        case fn::cos: return -sin(x());
        case fn::tan: return 1 + square(y());
        case fn::asin: return 1 / sqrt((1 - x()) * (1 + x()));
        case fn::acos: return -1 / sqrt((1 - x()) * (1 + x()));
        case fn::atan: return 1 / (1 + square(x()));
        case fn::atan2: return (i == 0 ? x(1) : -x(0)) / (square(x(0)) + square(x(1)));
        case fn::sinh: return cosh(x());
        case fn::cosh: return sinh(x());
        case fn::tanh: return 1 - square(y());
        case fn::asinh: return 1 / cosh(y());
        case fn::acosh: return 1 / (sqrt(x() - 1) * sqrt(x() + 1));
        case fn::atanh: return 1 / ((1 - x()) * (1 + x()));
        case fn::sigmoid: return y() * (1 - y());
        case fn::softplus: return sigmoid{}(x());
        case fn::silu: return slope_of_gate(x(), x());
        case fn::gelu:
            return 0.5 * erfc(x() / -n::sqrt2) +
                   n::inv_sqrtpi / n::sqrt2 * x() * exp(-0.5 * square(x()));
        case fn::gelu_tanh: {
            const ndarray linear = 2 * n::sqrt2 * n::inv_sqrtpi * x();
            const ndarray cubic = 0.044715 * linear * square(x());
            return slope_of_gate(linear + cubic, linear + 3 * cubic);
        }
        default: fail(op_.name(), "it has no derivative");
        }
    }

    /// The slope of x sigmoid(u), given u and x u'.
    static ndarray slope_of_gate(const ndarray& u, const ndarray& x_times_slope) {
        const ndarray gate = sigmoid{}(u);
        return gate + detail::chain(gate * (1 - gate), x_times_slope);
    }

    /// The slope of a^0 is 0, also at a = 0.
    ndarray slope_of_base() const {
        if (!op_.constants[1] || is_complex(op_.constants[1]->type()))
            return detail::chain(x(1), pow(x(), x(1) - 1));
        const auto exponent = op_.constants[1]->as<double>();
        return detail::chain(exponent, pow(x(), exponent - 1));
    }

    /// z / |z| changes only with the angle of z.
    ndarray turn_of_sign() const {
        return y() * make_complex(0, detail::chain((g_ * conj(y())).imag(), 1 / abs(x())));
    }

    /// At a tie, each argument gets half.
    ndarray share_where(const ndarray& wins) const {
        return where(x(0) == x(1), 0.5 * g_, where(wins, g_, 0));
    }

    ndarray is_clip_result(int i) const {
        if (i == 0) return (x(0) >= x(1)) & (x(0) <= x(2));
        return i == 1 ? (x(0) < x(1)) & (x(1) <= x(2)) : maximum(x(0), x(1)) > x(2);
    }

    static any_scalar conjugate(const any_scalar& z) {
        return is_complex(z.type()) ? any_scalar(conj(z.as<complex128>())) : z;
    }

    ndarray times(const any_scalar& factor) const { return detail::chain(g_, conjugate(factor)); }

    ndarray times(ndarray factor) const { return detail::chain(g_, conjugated(std::move(factor))); }

    ndarray x(int i = 0) const {
        if (op_.constants[i]) return full(g_.stream(), {}, *op_.constants[i], op_.type);
        const auto is_input = [](const std::optional<any_scalar>& constant) { return !constant; };
        const auto earlier = std::count_if(op_.constants, op_.constants + i, is_input);
        return as_type(pass_.input(static_cast<int>(earlier)), op_.type);
    }

    ndarray y() const { return pass_.output(); }
    ndarray condition() const { return pass_.input(0); }

    const elementwise_op& op_;
    const backward_pass& pass_;
    ndarray g_;
};

TESSEL_ARRAYS_ONCE void elementwise_op::backward(backward_pass& pass) const {
    const elementwise_rule rule(*this, pass);
    for (int argument = 0, input = 0; input < pass.input_count(); ++argument) {
        if (constants[argument]) continue;
        if (pass.needs(input)) pass.add(input, rule.gradient_of(argument));
        ++input;
    }
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
