#include "support/operand.hpp"

namespace {

/// Compares with the C library in double, on special values and on [low, high].
template <class T, class F>
void check_function(const char* name, F f, double (*exact)(double), double low, double high,
                    tolerance allowed) {
    INFO(name);
    const ts::stream s;
    dice d(61);
    std::vector<T> x{0, -0.0F, 1, -1, inf, -inf, not_a_number, 1e-40F, 1e-20F, -1e-6F};
    for (int i = 0; i < (on_gpu ? 500 : 20000); ++i) {
        x.push_back(
            static_cast<T>(d.uniform(low, high) * (i % 2 == 0 ? 1 : std::exp(d.uniform(-20, 0)))));
    }
    std::vector<double> want;
    want.reserve(x.size());
    for (const T value : x) want.push_back(static_cast<T>(exact(value)));
    auto y = ts::upload(s, x);
    ts::map(s, y, f, y);
    check_close(fetch(s, y), want, allowed);
}

constexpr tolerance ulps(double count, double absolute = 0) { return {absolute, count * 0x1p-23}; }
double inverse_root(double x) { return 1 / std::sqrt(std::abs(x) == 0 ? 0 : x); }

} // namespace

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CHECK_FUNCTION(T, name, ...)                                                               \
    check_function<T>(#name, [] TESSEL_HD(T v) { return ts::name(v == 0 ? T(0) : v); }, __VA_ARGS__)

TEST_CASE("the portable math is accurate to a few units in the last place") {
    CHECK_FUNCTION(float, exp, std::exp, -110, 110, ulps(2, 1.2e-38));
    CHECK_FUNCTION(float, log, std::log, -1, 1e6, ulps(2));
    CHECK_FUNCTION(float, log1p, std::log1p, -1, 100, ulps(2, 1e-44));
    CHECK_FUNCTION(float, tanh, std::tanh, -12, 12, ulps(2, 1e-44));
    CHECK_FUNCTION(float, erf, std::erf, -6, 6, ulps(3, 1e-44));
    CHECK_FUNCTION(float, erfc, std::erfc, -6, 9, ulps(40));
    CHECK_FUNCTION(float, sin, std::sin, -1e4, 1e4, ulps(2, 1e-44));
    CHECK_FUNCTION(float, cos, std::cos, -1e4, 1e4, ulps(2, 1e-44));
    CHECK_FUNCTION(float, sqrt, std::sqrt, -1, 1e30, ulps(1));
    CHECK_FUNCTION(float, rsqrt, inverse_root, -1, 1e30, ulps(2));
    CHECK_FUNCTION(double, sqrt, std::sqrt, -1, 1e300, {0, 0x1p-52});
    CHECK_FUNCTION(double, rsqrt, inverse_root, -1, 1e300, {0, 0x1p-51});
}

TEST_CASE("sine and cosine keep their digits near their zeros") {
    for (const float x : {505.796417F, 534117.875F, 801176.812F, 3.14159274F}) {
        check_close({ts::sin(x), ts::cos(x)}, {std::sin(double{x}), std::cos(double{x})}, ulps(2));
    }
}

TEST_CASE("an integer literal does not truncate the float beside it") {
    const float v = 0.75F;
    check_close({ts::maximum(0, v), ts::minimum(1, v), ts::select(v < 0, 0, v), ts::clamp(1, 0, v)},
                {v, v, v, v});
    CHECK(ts::maximum(0, index_t{1} << 40) == index_t{1} << 40);
}
