#include "ops/host_math.hpp"
#include "support/reference.hpp"

namespace {

template <class Activation>
struct with_slope {
    Activation f;
    TESSEL_HD auto operator()(float x, float dy) const { return ts::values{f(x), f.slope(x) * dy}; }
};

template <class Activation>
void check_activation(std::initializer_list<const char*> names) {
    const ts::stream s;
    for (const char* name : names) {
        const reference_case c(s, name);
        const auto x = c.input<float, 1>("x");
        const auto dy = c.input<float, 1>(c.has("dy") ? "dy" : "x");
        auto y = c.poisoned<float>(x.shape());
        auto dx = c.poisoned<float>(x.shape());
        ts::map(s, ts::outputs(y, dx), with_slope<Activation>{}, x, dy);
        c.check("y", y);
        if (c.has("dx")) c.check("dx", dx);
    }
}

template <class Activation>
void check_activation_case(const char* name, Activation f, double (*formula)(double)) {
    INFO(name);
    check_op({
        .inputs = {variable({3, 37}).within(-4, 4)},
        .output = tensor_of({3, 37}),
        .forward = [=](op_call& c) { ts::map(c.s, c.y<2>(), f, c.x<2>(0)); },
        .reference =
            [=](const host_inputs& x) {
                return tabulate(3 * 37, [&](index_t i) { return formula(x[0][i]); });
            },
        .backward =
            [=](op_call& c) { ts::activation_backward(c.s, c.dx<2>(0), c.dy<2>(), c.x<2>(0), f); },
        .in_place = true,
    });
}

} // namespace

TEST_CASE("activations and activation_backward", "[op]") {
    check_activation_case("identity", ts::identity{}, host_math::identity);
    check_activation_case("relu", ts::relu{}, host_math::relu);
    check_activation_case("leaky_relu", ts::leaky_relu{0.2},
                          [](double v) { return v > 0 ? v : 0.2 * v; });
    check_activation_case("gelu", ts::gelu{}, host_math::gelu);
    check_activation_case("gelu_tanh", ts::gelu_tanh{}, host_math::gelu_tanh);
    check_activation_case("silu", ts::silu{}, host_math::silu);
    check_activation_case("sigmoid", ts::sigmoid{}, host_math::sigmoid);
    check_activation_case("tanh", ts::tanh_activation{}, [](double v) { return std::tanh(v); });
    check_activation_case("softplus", ts::softplus{},
                          [](double v) { return std::log(1 + std::exp(v)); });
}

TEST_CASE("activations and their slopes give PyTorch's results") {
    check_activation<ts::relu>({"relu", "relu_nan"});
    check_activation<ts::leaky_relu>({"leaky_relu", "leaky_relu_nan"});
    check_activation<ts::gelu>({"gelu_erf", "gelu_erf_nan"});
    check_activation<ts::gelu_tanh>({"gelu_tanh", "gelu_tanh_nan"});
    check_activation<ts::silu>({"silu", "silu_nan"});
    check_activation<ts::sigmoid>({"sigmoid", "sigmoid_nan", "sigmoid_tail"});
    check_activation<ts::tanh_activation>({"tanh", "tanh_nan", "tanh_near_zero"});
    check_activation<ts::softplus>({"softplus", "softplus_nan", "softplus_tail"});
}

TEST_CASE("activations survive large arguments, in place") {
    const ts::stream s;
    auto x = ts::upload(s, std::vector<float>{12, -14});
    ts::map(s, x, ts::gelu_tanh{}, x);
    check_close(fetch(s, x), {12, 0}, {1e-30});
    x = ts::upload(s, std::vector<float>(19, -100));
    ts::map(s, x, ts::sigmoid{}, x);
    check_close(fetch(s, x), std::vector<double>(19, 0), {1e-37});
}

TEST_CASE("an activation on misaligned 16-bit elements equals the same on a copy") {
    const ts::stream s;
    std::vector<ts::half> host(1030);
    for (std::size_t i = 0; i < host.size(); ++i) host[i] = std::sin(static_cast<float>(i));
    auto whole = ts::upload(s, host);
    const auto part = ts::slice(whole, 0, 1, 1025);
    auto aligned = ts::clone(s, part);
    ts::map(s, part, ts::silu{}, part);
    ts::map(s, aligned, ts::silu{}, aligned);
    check_close(fetch(s, part), fetch(s, aligned));
    CHECK(fetch(s, part)[0] == static_cast<double>(ts::half(ts::silu{}(float{host[1]}))));
}
