#include "support/op_case.hpp"
#include "support/reference.hpp"

namespace {

template <class T>
void check_cast_case(const char* name) {
    const ts::stream s;
    const reference_case c(s, name);
    const auto x = c.input<float, 1>("x");
    const auto want_bits = c.read("bits").values<std::uint16_t>();
    for (const mode how : both_modes) {
        auto narrow = c.poisoned<T>(x.shape());
        run(s, how, [&] { ts::cast(s, narrow, x); });
        c.check("value", ts::cast<float>(s, narrow));
        const std::vector<T> got = ts::download(s, narrow);
        for (std::size_t i = 0; i < got.size(); ++i) {
            if (!ts::is_nan(got[i])) REQUIRE(got[i].bits == want_bits[i]);
        }
    }
    std::vector<double> on_host;
    for (const float value : c.read("x").values<float>()) on_host.push_back(T(value));
    c.check("value", on_host);
}

} // namespace

TEST_CASE("cast", "[op]") {
    check_op({
        .inputs = {tensor_of({5, 67})},
        .output = tensor_of<ts::bfloat16>({5, 67}),
        .forward = [](op_call& c) { ts::cast(c.s, c.y<2, ts::bfloat16>(), c.x<2>(0)); },
        .reference = [](const host_inputs& x) { return x[0]; },
        .allowed = exactly,
    });
}

TEST_CASE("casts to 16 bits round as PyTorch's do") {
    check_cast_case<ts::half>("cast_f16");
    check_cast_case<ts::bfloat16>("cast_bf16");
}

TEST_CASE("every half widens to its value, and narrows back") {
    const ts::stream s;
    std::vector<ts::half> all;
    std::vector<double> want;
    for (int code = 0; code < 65536; ++code) {
        all.push_back(ts::half::from_bits(static_cast<std::uint16_t>(code)));
        const int exponent = code >> 10 & 31;
        const int fraction = code & 1023;
        const double size = exponent == 31  ? (fraction == 0 ? inf : not_a_number)
                            : exponent == 0 ? std::ldexp(fraction, -24)
                                            : std::ldexp(1024 + fraction, exponent - 25);
        want.push_back(code >= 32768 ? -size : size);
    }
    check_close(as_doubles(all), want);
    const auto wide = ts::cast<float>(s, ts::upload(s, all));
    check_close(fetch(s, wide), want);
    check_close(fetch(s, ts::cast<ts::half>(s, wide)), want);
}

TEST_CASE("a double is rounded to 16 bits once") {
    const ts::stream s;
    const double above_tie = 1 + 0x1p-11 + 0x1p-40; // through float it would become the tie
    const auto x = ts::upload(s, std::vector<double>{above_tie, -above_tie, 1e300, 1e-300});
    check_close(fetch(s, ts::cast<ts::half>(s, x)), {1 + 0x1p-10, -1 - 0x1p-10, inf, 0});
}

TEST_CASE("floats saturate as integers") {
    const ts::stream s;
    const auto x = ts::upload(s, std::vector<float>{-1.9F, 2.9F, 3e9F, -inf, not_a_number});
    check_close(fetch(s, ts::cast<int>(s, x)), {-1, 2, 2147483647, -2147483648.0, 0});
    check_close(fetch(s, ts::cast<std::uint8_t>(s, x)), {0, 2, 255, 0, 0});
    ts::buffer<int> longer(s, 6);
    check_refused([&] { ts::cast(s, longer, x); }, {"cast", "[6]", "[5]"});
}
