// Every differentiable function against central differences, to second order.

#include "ndarray/arrays.hpp"

namespace {

struct derivative_case {
    const char* name;
    ndarray (*f)(const ndarray& a, const ndarray& b);
    ts::array_shape a_shape = {3, 4};
    ts::array_shape b_shape = {4};
    double low = -2; ///< the range of the arguments
    double high = 2;
};

ndarray picks(const ndarray& x, const ts::nested_list& list) {
    return ts::asarray(x.stream(), list);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define OF(...)                                                                                    \
    #__VA_ARGS__,                                                                                  \
        [](const ndarray& a, [[maybe_unused]] const ndarray& b) -> ndarray { return __VA_ARGS__; }
#define POSITIVE(...) OF(__VA_ARGS__), {3, 4}, {4}, 0.2, 0.9
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
std::vector<derivative_case> real_cases() { return {
    {OF(a + b)}, {OF(a - b)}, {OF(a * b)}, {OF(2 - a * 3)}, {OF(a / 3)}, {OF(-a)}, {OF(+a)},
    {POSITIVE(a / b)}, {POSITIVE(2 / a)}, {POSITIVE(a % b)}, {POSITIVE(ts::reciprocal(a))},
    {POSITIVE(ts::pow(a, b))}, {POSITIVE(ts::pow(2, a))}, {OF(ts::pow(a, 3))}, {OF(ts::pow(a, 2))},
    {OF(ts::square(a))}, {POSITIVE(ts::sqrt(a))}, {POSITIVE(ts::rsqrt(a))}, {OF(ts::abs(a))},
    {OF(ts::exp(a))}, {OF(ts::expm1(a))}, {POSITIVE(ts::log(a))}, {POSITIVE(ts::log1p(a))},
    {POSITIVE(ts::log2(a))}, {POSITIVE(ts::log10(a))}, {OF(ts::logaddexp(a, b))},
    {OF(ts::erf(a))}, {OF(ts::erfc(a))}, {OF(ts::sin(a))}, {OF(ts::cos(a))}, {POSITIVE(ts::tan(a))},
    {POSITIVE(ts::asin(a))}, {POSITIVE(ts::acos(a))}, {OF(ts::atan(a))}, {OF(ts::atan2(a, b))},
    {OF(ts::sinh(a))}, {OF(ts::cosh(a))}, {OF(ts::tanh(a))}, {OF(ts::asinh(a))},
    {POSITIVE(ts::acosh(a + 1))}, {POSITIVE(ts::atanh(a))}, {OF(ts::hypot(a, b))},
    {OF(ts::maximum(a, b))}, {OF(ts::minimum(0.5, a))}, {OF(ts::clip(a, b, 1))},
    {OF(ts::clip(a, -1, b))}, {OF(ts::copysign(a, b))}, {OF(ts::nextafter(a, b))},
    {OF(ts::where(a > 0, a, b))}, {OF(ts::where(a > 0, 1, b))}, {OF(ts::conj(a).real() + a.imag())},
    {OF(a * (ts::floor(a) + ts::ceil(a) + ts::round(a) + ts::trunc(a) + ts::sign(a)))},
    {OF(a * ts::floor_divide(a, b))}, {OF(a * ts::astype(a, ts::dtype::i32))},
    {OF(ts::relu{}(a))}, {OF(ts::leaky_relu{0.3}(a))}, {OF(ts::sigmoid{}(a))}, {OF(ts::silu{}(a))},
    {OF(ts::gelu{}(a))}, {OF(ts::gelu_tanh{}(a))}, {OF(ts::softplus{}(a))},

    {OF(ts::sum(a))}, {OF(ts::sum(a, {0, 2})), {2, 3, 2}}, {OF(ts::mean(a, 1, {.keepdims = true}))},
    {OF(ts::prod(a, {2, 0})), {2, 3, 2}}, {OF(ts::prod(a))}, {OF(ts::amax(a, 0))}, {OF(ts::amin(a))},
    {OF(ts::variance(a, 0, {.correction = 1}))}, {OF(ts::stddev(a))}, {OF(ts::cumulative_sum(a, 1))},
    {OF(ts::cumulative_prod(a, 0, {.include_initial = true})), {5, 2}},
    {OF(ts::diff(a, 0, {.n = 2, .append = b})), {3, 4}, {1, 4}},
    {OF(ts::sort(a, 0, {.descending = true}))}, {OF(ts::topk(a, 2).values)},
    {OF(ts::unique_values(a))},

    {OF(ts::reshape(ts::matrix_transpose(a), {2, 6}))}, {OF(ts::clone(a))}, {OF(ts::flip(a, 1))},
    {OF(ts::permute_dims(a, {1, 2, 0})), {2, 3, 4}}, {OF(ts::moveaxis(a, 2, 0)), {2, 3, 4}},
    {OF(ts::squeeze(ts::expand_dims(a, 1), 1))}, {OF(ts::broadcast_to(a, {2, 3, 4})), {3, 1}},
    {OF(ts::concat({a, b, a})), {3, 4}, {2, 4}}, {OF(ts::stack(ts::unstack(a, 1)))},
    {OF(ts::stack(ts::meshgrid(a, b))), {3}}, {OF(ts::roll(a, {1, -2}, {0, 1}))},
    {OF(ts::tile(a, {2, 1, 2}))}, {OF(ts::repeat(a, 2, 1))},
    {OF(ts::repeat(a, picks(a, {2, 0, 1}), 0))}, {OF(ts::tril(a) - ts::triu(a, 1))},
    {OF(ts::pad(a, {{1, 2}}, {.value = 3}))}, {OF(ts::pad(a, {{4, 2}}, {ts::pad_mode::reflect}))},

    {OF(a[{range({}, {}, -2), ts::newaxis, 1}])}, {OF(a[a > 0])},
    {OF(a[{picks(a, {0, 2, 0}), picks(a, {1, -1, 1})}])}, {OF(ts::take(a, picks(a, {3, 0, 3}), 1))},
    {OF(ts::take_along_axis(a, picks(a, {{0, 3, 0}, {1, 1, 2}, {2, 0, 1}})))},
    {OF(ts::scatter(a, picks(a, {2, 0, 2}), b)), {3, 4}, {3, 4}},
    {OF(ts::scatter(a, picks(a, {2, 0, 2}), b, 0, {ts::scatter_mode::add}))},
    {OF(ts::scatter_along_axis(a, picks(a, {{1, 1, 0, 3}}), b, 1, {ts::scatter_mode::min}))},
    {OF(ts::segment_sum(a, picks(a, {1, 0, 1}), 3))}, {OF(ts::segment_mean(a, picks(a, {1, 0, 1}), 2))},
    {OF(ts::segment_min(a, picks(a, {1, 0, 1}), 2))}, {OF(ts::segment_max(a, picks(a, {1, 0, 1}), 2))},
    {OF([&] { ndarray y = a * 2; y[{range(1, {}), range({}, {}, -1)}] = b; y[0] += y[1]; return y; }())},
    {OF([&] { ndarray y = ts::zeros_like(a); y[picks(a, {1, 1})] = a[range(1, {})]; y += b; return y; }())},
    {OF([&] { ndarray y = ts::clone(a); y[a > 0] = b[0]; return y; }())},

    {OF(ts::matmul(a, b))}, {OF(ts::matmul(b, a)), {4, 3}}, {OF(ts::matmul(a, b)), {2, 3, 4}, {4, 2}},
    {OF(ts::matmul(a, b)), {2, 1, 3, 4}, {3, 4, 2}}, {OF(ts::vecdot(a, b))},
    {OF(ts::tensordot(a, b)), {2, 3, 4}, {3, 4, 2}},
    {OF(ts::einsum("iij,kj,k->ki", a, b, b[{range(), 0}])), {3, 3, 2}, {4, 2}},
}; }

/// Here a and b are complex.
std::vector<derivative_case> complex_cases() { return {
    {OF(a * b + ts::conj(a) * ts::complex128(1, 2))}, {POSITIVE(a / b + a / ts::complex128(1, 2))},
    {POSITIVE(ts::pow(a, b) + ts::pow(a, 1.5))}, {OF(ts::abs(a) + ts::sign(a))},
    {OF(ts::exp(a) + ts::sin(a) + ts::cos(a) + ts::sinh(a) + ts::cosh(a) + ts::expm1(a))},
    {POSITIVE(ts::sqrt(a) + ts::log(a) + ts::log1p(a) + ts::tan(a) + ts::tanh(a))},
    {POSITIVE(ts::asin(a) + ts::acos(-a) + ts::atan(a) + ts::asinh(a) + ts::acosh(-a) + ts::atanh(a))},
    {OF(ts::matmul(a, b) + ts::vecdot(a, b))}, {OF(ts::prod(a, 0) + ts::variance(a, 0))},
    {OF(ts::cumulative_sum(a, 1) + ts::cumulative_prod(a, 0))}, {OF(a[picks(a, {1, 1})])},
}; }
// clang-format on

#undef OF
#undef POSITIVE

class derivative_check {
public:
    derivative_check(const derivative_case& one, bool is_complex)
        : case_(one), is_complex_(is_complex) {}

    void run() {
        const arrays x = draw(case_.low, case_.high);
        const arrays u = draw(-1, 1);
        const arrays v = draw(-1, 1);
        const auto f = [&](const arrays& t) { return result_of(t); };
        // The square gives even a linear function a second derivative.
        const ndarray weights = ts::uniform(s_, f(x).shape(), next_key(), {.low = 0.5});
        const auto loss = [&](const arrays& t) { return ts::sum(weights * ts::square(f(t) + 1)); };
        const auto slope = [&](const arrays& t) { return dot(ts::grad(loss)(t), v); };

        compare("jvp", ts::jvp(f, x, u).second, difference(f, x, u));
        compare("first derivative", dot(ts::grad(loss)(x), u), difference(loss, x, u));
        compare("second derivative", dot(ts::grad(slope)(x), u), difference(slope, x, u));
    }

private:
    ts::random_key next_key() { return {15, draws_++}; }

    /// The arguments, and then their imaginary parts.
    arrays draw(double low, double high) {
        arrays all;
        for (int i = 0; i < (is_complex_ ? 4 : 2); ++i)
            all.push_back(ts::uniform(s_, i % 2 == 0 ? case_.a_shape : case_.b_shape, next_key(),
                                      {low, high}));
        return all;
    }

    ndarray result_of(const arrays& x) const {
        if (!is_complex_) return case_.f(x[0], x[1]);
        const ndarray z = case_.f(ts::make_complex(x[0], x[2]), ts::make_complex(x[1], x[3]));
        return ts::stack({z.real(), z.imag()});
    }

    static ndarray dot(const arrays& a, const arrays& b) {
        for (std::size_t i = 0; i < a.size(); ++i) REQUIRE(a[i].shape() == b[i].shape());
        return ts::vecdot(ts::concat(a, std::nullopt), ts::concat(b, std::nullopt));
    }

    static ndarray difference(const std::function<ndarray(const arrays&)>& f, const arrays& x,
                              const arrays& direction) {
        constexpr double step = 1e-6;
        const auto at = [&](double distance) {
            arrays moved = x;
            for (std::size_t i = 0; i < x.size(); ++i) moved[i] = x[i] + distance * direction[i];
            return f(moved);
        };
        return (at(step) - at(-step)) / (2 * step);
    }

    static void compare(const char* what, const ndarray& got, const ndarray& want) {
        INFO(what);
        CHECK(got.shape() == want.shape());
        CHECK(ts::amax(ts::abs(want)).item<double>() > 1e-4); // or the case would show nothing
        check_values(got, want.values<double>(), {1e-6, 1e-6});
    }

    ts::stream s_;
    const derivative_case& case_;
    bool is_complex_;
    std::uint64_t draws_ = 0;
};

} // namespace

TEST_CASE("derivatives match finite differences") {
    for (const bool is_complex : {false, true}) {
        for (const derivative_case& one : is_complex ? complex_cases() : real_cases()) {
            INFO(one.name << (is_complex ? " of complex numbers" : ""));
            derivative_check(one, is_complex).run();
        }
    }
}
