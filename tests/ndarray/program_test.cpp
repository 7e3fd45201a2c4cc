// Elementwise programs, below the array: the accuracy of their functions, and the tiling, the
// broadcasting and the reductions of their interpreters.

#include "support/checks.hpp"

#include <tessel/core/complex.hpp>
#include <tessel/ops/evaluate.hpp>

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>
#include <random>

namespace program_test {

std::mt19937 seeded(unsigned seed) { return std::mt19937(seed); }

using ts::dtype;
using ts::index_t;
using ts::detail::program;
using ts::detail::reduction_kind;
using ts::detail::scalar_fn;

/// `function` of one or two lists, by a program of that one instruction.
template <class T>
std::vector<T> applied(scalar_fn function, const std::vector<T>& a, const std::vector<T>& b) {
    const ts::stream s;
    const ts::buffer<T> first = ts::upload(s, a);
    const ts::buffer<T> second = ts::upload(s, b);
    ts::buffer<T> result(s, a.size());
    program code;
    const program::value arguments[] = {code.input(ts::dtype_of<T>), code.input(ts::dtype_of<T>)};
    code.output(code.apply(function, ts::dtype_of<T>, std::span(arguments, facts(function).arity)));
    ts::detail::evaluate(s, "test", code, std::array{ts::any_view(result)},
                         std::array{ts::any_view(first), ts::any_view(second)});
    return ts::download(s, result);
}

struct real_case {
    scalar_fn function;
    long double (*reference)(long double, long double);
    double ulps;
};

#define UNARY(name, ulps)                                                                          \
    {scalar_fn::name, [](long double a, long double) { return std::name(a); }, ulps}
#define BINARY(name, ulps)                                                                         \
    {scalar_fn::name, [](long double a, long double b) { return std::name(a, b); }, ulps}
const real_case real_cases[] = {
    UNARY(acos, 4),
    UNARY(acosh, 4),
    UNARY(asin, 4),
    UNARY(asinh, 4),
    UNARY(atan, 4),
    UNARY(atanh, 4),
    UNARY(ceil, 0),
    UNARY(cosh, 6),
    UNARY(expm1, 5),
    UNARY(floor, 0),
    UNARY(log10, 4),
    UNARY(log2, 4),
    UNARY(sinh, 6),
    UNARY(tan, 5),
    UNARY(trunc, 0),
    BINARY(atan2, 4),
    BINARY(copysign, 0),
    BINARY(hypot, 2),
    BINARY(pow, 4),
    {scalar_fn::round, [](long double a, long double) { return std::rint(a); }, 0}};
#undef UNARY
#undef BINARY

TEMPLATE_TEST_CASE("a program's real functions are within a few ulp, and keep special values", "",
                   float, double) {
    using T = TestType;
    using limits = std::numeric_limits<T>;
    std::vector<T> a;
    std::vector<T> b;
    const T special[] = {
        0, 0.5, 1, 1.5, 2.5, 89, 710, (limits::max)(), limits::infinity(), limits::quiet_NaN()};
    for (const T x : special) {
        for (const T y : special) {
            a.insert(a.end(), {x, x, -x, -x});
            b.insert(b.end(), {y, -y, y, -y});
        }
    }
    auto random = seeded(1);
    std::uniform_real_distribution<T> unit(-1, 1);
    for (int i = 0; i < 3001; ++i) {
        const T range = i % 3 == 0 ? limits::max_exponent - 2 : 3;
        for (auto* list : {&a, &b}) list->push_back(unit(random) * std::exp2(range * unit(random)));
    }

    for (const real_case& one : real_cases) {
        const std::vector<T> got = applied(one.function, a, b);
        for (std::size_t i = 0; i < a.size(); ++i) {
            const long double exact = one.reference(a[i], b[i]);
            const auto want = static_cast<T>(exact);
            const long double ulp =
                std::max<long double>(std::abs(exact) * limits::epsilon(), limits::denorm_min());
            const bool is_close = got[i] == want || std::abs(got[i] - exact) <= one.ulps * ulp;
            if (std::isnan(want) ? std::isnan(got[i])
                                 : is_close && std::signbit(got[i]) == std::signbit(want))
                continue;
            FAIL(facts(one.function).name << "(" << a[i] << ", " << b[i] << ") is " << got[i]
                                          << ", not " << want);
        }
    }

    const std::vector<T> powers{1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10};
    CHECK(applied(scalar_fn::log10, powers, powers) ==
          std::vector<T>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
    const std::vector<T> twos{0x1p-140, 8, 0x1p29};
    CHECK(applied(scalar_fn::log2, twos, twos) == std::vector<T>{-140, 3, 29});
}

TEST_CASE("a program's complex functions agree with the standard library, also on branch cuts") {
    using Z = std::complex<double>;
#define UNARY(name)                                                                                \
    {                                                                                              \
        scalar_fn::name, [](Z z, Z) { return std::name(z); }                                       \
    }
    const std::pair<scalar_fn, Z (*)(Z, Z)> cases[] = {
        UNARY(acos),
        UNARY(acosh),
        UNARY(asin),
        UNARY(asinh),
        UNARY(atan),
        UNARY(atanh),
        UNARY(cos),
        UNARY(cosh),
        UNARY(exp),
        UNARY(log),
        UNARY(log10),
        UNARY(sin),
        UNARY(sinh),
        UNARY(sqrt),
        UNARY(tan),
        UNARY(tanh),
        {scalar_fn::expm1, [](Z z, Z) { return std::exp(z) - 1.0; }},
        {scalar_fn::log1p, [](Z z, Z) { return std::log(z + 1.0); }},
        {scalar_fn::divide, [](Z z, Z w) { return z / w; }},
        {scalar_fn::pow, [](Z z, Z w) { return std::pow(z, w); }}};
#undef UNARY
    std::vector<ts::complex128> a;
    for (const double far_part : {2.0, -2.0, 0.5, -0.5}) {
        for (const double zero : {0.0, -0.0})
            a.insert(a.end(), {{far_part, zero}, {zero, far_part}});
    }
    auto random = seeded(2);
    std::normal_distribution<double> normal;
    while (a.size() < 301) a.emplace_back(normal(random), normal(random));
    const std::vector<ts::complex128> b(a.rbegin(), a.rend());

    for (const auto& [function, reference] : cases) {
        const std::vector<ts::complex128> got = applied(function, a, b);
        for (std::size_t i = 0; i < a.size(); ++i) {
            const Z want = reference(a[i], b[i]);
            if (!(std::abs(Z(got[i]) - want) <= 1e-14 * (1 + std::abs(want))))
                FAIL(facts(function).name << Z(a[i]) << " is " << Z(got[i]) << ", not " << want);
        }
    }
}

/// Small integers in a random layout: axes in any order, with gaps, and some reversed.
template <class T>
struct scattered {
    std::vector<T> host;
    ts::buffer<T> memory;
    ts::any_view view;
    index_t origin = 0;

    scattered(const ts::stream& s, const ts::any_dims& shape, std::mt19937& random) {
        std::vector<int> order(shape.rank);
        std::iota(order.rbegin(), order.rend(), 0);
        const bool is_plain = random() % 2 == 0;
        if (!is_plain) std::shuffle(order.begin(), order.end(), random);
        ts::any_dims strides = shape;
        index_t span = 1;
        for (const int axis : order) {
            if (!is_plain && random() % 4 == 0) span += 1;
            const bool is_reversed = !is_plain && random() % 4 == 0;
            strides[axis] = is_reversed ? -span : span;
            if (is_reversed) origin += span * (shape[axis] - 1);
            span *= shape[axis];
        }
        for (index_t i = 0; i < span; ++i) host.push_back(T(static_cast<int>(random() % 9) - 4));
        memory = ts::upload(s, host);
        view = ts::any_view(memory.data() + origin, ts::spec(ts::dtype_of<T>, shape, strides));
    }

    /// Where the element lies that broadcasts to the `position`-th of `shape`.
    index_t offset(const ts::any_dims& shape, index_t position) const {
        index_t result = origin;
        for (int back = 1; back <= view.rank; position /= shape[-back++])
            result += position % shape[-back] % view.extent(-back) * view.stride(-back);
        return result;
    }

    T at(const ts::any_dims& shape, index_t position) const {
        return host[offset(shape, position)];
    }
};

/// Long enough for several tiles, tasks and segments, along one axis or over several.
ts::any_dims random_shape(std::mt19937& random) {
    const index_t extents[] = {1, 2, 3, 16, 37, 64, 130, 1031, 70001};
    ts::any_dims shape;
    for (auto tries = random() % 7; tries > 0; --tries) {
        const index_t extent = extents[random() % std::size(extents)];
        if (shape.count() * extent <= (on_gpu ? 80000 : 220000)) shape = shape.followed_by(extent);
    }
    return shape;
}

ts::any_dims with_some_ones(ts::any_dims shape, std::mt19937& random) {
    for (int axis = 0; axis < shape.rank; ++axis) shape[axis] = random() % 3 == 0 ? 1 : shape[axis];
    return shape;
}

TEMPLATE_TEST_CASE("a program maps and reduces operands of any layout", "", float, double, ts::half,
                   std::int16_t) {
    using T = TestType;
    constexpr dtype type = ts::dtype_of<T>;
    const ts::stream s;
    auto random = seeded(sizeof(T) + std::is_integral_v<T>);
    for (int round = 0; round < (on_gpu ? 12 : 24); ++round) {
        const ts::any_dims shape = random_shape(random);
        const scattered<T> a(s, shape, random);
        const scattered<std::int8_t> b(s, with_some_ones(shape, random), random);
        const std::array inputs{a.view, b.view};
        INFO("round " << round << ": " << to_string(shape) << " with "
                      << to_string(b.view.shape()));

        // a < b ? a b : a + 2, plus the position's last bit in some rounds
        const bool uses_position = round % 4 == 0;
        program code;
        const auto x = code.input(type);
        const auto y = code.input(dtype::i8);
        const auto is_less = code.apply(scalar_fn::less, type, {x, y});
        auto z = code.apply(scalar_fn::where, type,
                            {is_less, code.apply(scalar_fn::multiply, type, {x, y}),
                             code.apply(scalar_fn::add, type, {x, code.constant(type, 2)})});
        if (uses_position) {
            const auto one = code.constant(dtype::i64, 1);
            const auto bit = code.apply(scalar_fn::bitwise_and, dtype::i64, {code.position(), one});
            z = code.apply(scalar_fn::add, type, {z, bit});
        }
        code.output(z);
        std::vector<double> expected;
        for (index_t i = 0; i < shape.count(); ++i) {
            const double p = a.at(shape, i);
            const double q = b.at(shape, i);
            expected.push_back((p < q ? p * q : p + 2) + (uses_position && i % 2 == 1 ? 1 : 0));
        }

        scattered<double> total(s, with_some_ones(with_some_ones(shape, random), random), random);
        const reduction_kind kind = round % 3 == 0 ? reduction_kind::max : reduction_kind::sum;
        run(s, mode_of(round), [&] {
            ts::detail::evaluate_and_reduce(s, "test", code, kind, shape, total.view, inputs);
        });
        for (index_t i = 0; i < shape.count(); ++i)
            total.host[total.offset(shape, i)] = kind == reduction_kind::max ? -100 : 0;
        for (index_t i = 0; i < shape.count(); ++i) {
            double& sum = total.host[total.offset(shape, i)];
            sum = kind == reduction_kind::max ? std::max(sum, expected[i]) : sum + expected[i];
        }
        CHECK((ts::download(s, total.memory) == total.host)); // the gaps too

        scattered<T> values(s, shape, random);
        scattered<float> flags(s, shape, random);
        code.output(code.cast(is_less, dtype::f32));
        run(s, mode_of(round), [&] {
            ts::detail::evaluate(s, "test", code, std::array{values.view, flags.view}, inputs);
        });
        for (index_t i = 0; i < shape.count(); ++i) {
            values.host[values.offset(shape, i)] = T(expected[i]);
            flags.host[flags.offset(shape, i)] = a.at(shape, i) < b.at(shape, i) ? 1 : 0;
        }
        CHECK((ts::download(s, values.memory) == values.host));
        CHECK((ts::download(s, flags.memory) == flags.host));
    }
}

TEST_CASE("a program rounds each value to its own type") {
    const ts::stream s;
    const auto result = [&](dtype type, double first, double second) {
        program code;
        const auto addend = code.constant(type, second);
        const auto sum = code.apply(scalar_fn::add, type, {code.constant(type, first), addend});
        code.output(code.apply(scalar_fn::subtract, dtype::f64, {sum, addend}));
        ts::buffer<double> out(s, 1);
        ts::detail::evaluate(s, "test", code, std::array{ts::any_view(out)}, {});
        return ts::download(s, out)[0];
    };
    CHECK(result(dtype::f16, 1, 2048) == 0);
    CHECK(result(dtype::bf16, 1, 256) == 0);
    CHECK(result(dtype::i8, 1, 127) == -255);
    CHECK(result(dtype::u32, 1, 4294967295) == -4294967295);
    CHECK(result(dtype::boolean, 1, 1) == 0);
}

TEST_CASE("a program refuses wrong operands, and too many of anything") {
    const ts::stream s;
    ts::buffer<float> x(s, 8);
    ts::buffer<double> wide(s, 8);
    program code;
    code.output(code.input(dtype::f32));
    const auto copy = [&](const ts::any_view& to, const ts::any_view& from) {
        ts::detail::evaluate(s, "test", code, {&to, 1}, {&from, 1});
    };
    const ts::spec four(dtype::f32, {4});
    check_refused([&] { copy(x, wide); }, {"test", "float32", "float64"});
    check_refused([&] { copy(x, {wide.data(), four}); }, {"[4]", "broadcast", "[8]"});
    check_refused([&] { copy({x.data(), four}, {x.data() + 1, four}); }, {"overlaps"});
    check_refused([&] { code.apply(scalar_fn::sin, dtype::i32, {0}); }, {"sin", "int32"});
    check_refused(
        [&] {
            for (int i = 0; i < 100; ++i) code.position();
        },
        {"at most 96 instructions"});
}

} // namespace program_test
