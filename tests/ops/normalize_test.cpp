#include "support/reference.hpp"

#include <tessel/ops/normalize.hpp>

namespace {

template <class T>
void check_norm_cases(std::initializer_list<const char*> names) {
    const ts::stream s;
    for (const char* name : names) {
        const reference_case c(s, name);
        const bool centred = c.has("beta");
        const double epsilon = c.parameter("eps");
        const auto x = c.input<T, 2>("x");
        const auto dy = c.input<T, 2>("dy");
        const auto gamma = c.input<T, 1>("gamma");
        const auto beta = c.input<T, 1>(centred ? "beta" : "gamma");
        for (const mode how : both_modes) {
            auto y = c.poisoned<T>(x.shape());
            auto dx = c.poisoned<T>(x.shape());
            auto dgamma = c.poisoned<float>(gamma.shape());
            auto dbeta = c.poisoned<float>(gamma.shape());
            run(s, how, [&] {
                if (centred) {
                    ts::layer_norm(s, y, x, gamma, beta, epsilon);
                    ts::layer_norm_backward(s, dx, dgamma, dbeta, dy, x, gamma, epsilon);
                } else {
                    ts::rms_norm(s, y, x, gamma, epsilon);
                    ts::rms_norm_backward(s, dx, dgamma, dy, x, gamma, epsilon);
                }
            });
            c.check("y", y);
            c.check("dx", dx);
            c.check("dgamma", dgamma);
            if (centred) c.check("dbeta", dbeta);
        }
    }
}

} // namespace

TEST_CASE("layer norm, RMS norm and their gradients are PyTorch's") {
    check_norm_cases<float>({"layer_norm", "layer_norm_wide", "layer_norm_near_eps",
                             "layer_norm_large_mean", "layer_norm_constant", "rms_norm",
                             "rms_norm_wide", "rms_norm_near_eps", "rms_norm_zeros"});
    check_norm_cases<ts::half>({"layer_norm_f16_large", "rms_norm_f16_large"});
}

TEST_CASE("norms neither cancel nor overflow, in place") {
    const ts::stream s;
    auto x = ts::upload(s, std::vector<float>{30000, 30001, 30002}, {1, 3});
    const auto ones = ts::upload(s, std::vector<float>(3, 1));
    ts::layer_norm(s, x, x, ones, ts::zeros<float>(s, {3}));
    check_close(fetch(s, x), {-1.2247, 0, 1.2247}, {1e-4});
    check_refused([&] { ts::rms_norm(s, x, x, ts::slice(ones, 0, 0, 2)); },
                  {"rms_norm", "must be [3]"});
    check_refused([&] { ts::rms_norm(s, x, x, ones, -1); }, {"epsilon"});

    auto large = ts::upload(s, std::vector<ts::half>{300, -400}, {1, 2});
    ts::rms_norm(s, large, large, ts::upload(s, std::vector<ts::half>{1, 1}));
    check_close(fetch(s, large), {0.849, -1.131}, {1e-3});
}
