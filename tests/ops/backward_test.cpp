#include "support/operand.hpp"
#include "support/reference.hpp"

#include <tessel/ops/dense_backward.hpp>
#include <tessel/ops/softmax_backward.hpp>

namespace {

template <class T>
void check_dense_gradients(const ts::stream& s, const char* name) {
    const reference_case c(s, name);
    const auto x = c.input<T, 2>("x");
    const auto w = c.input<T, 2>("w");
    const auto dy = c.input<T, 2>("dy");
    for (const mode how : both_modes) {
        auto dx = c.poisoned<T>(x.shape());
        auto dw = c.poisoned<float>(w.shape());
        auto dw_by_outputs = c.poisoned<float, 2>({w.extent(1), w.extent(0)});
        auto db = c.poisoned<float, 1>({w.extent(1)});
        run(s, how, [&] {
            ts::dense_input_gradient(s, dx, dy, w);
            ts::dense_weight_gradient(s, dw, dy, x);
            ts::dense_weight_gradient(s, ts::transpose(dw_by_outputs), dy, x);
            ts::dense_bias_gradient(s, db, dy);
        });
        c.check("dx", dx);
        c.check("dw", dw);
        c.check("dw", ts::transpose(dw_by_outputs));
        c.check("db", db);
    }
}

} // namespace

TEST_CASE("dense's gradients are PyTorch's", "[product]") {
    const ts::stream s;
    for (const char* name :
         {"dense_1x1x1", "dense_5x7x3", "dense_33x65x17", "dense_1x130x67", "dense_67x3x129",
          "dense_19x19x19", "dense_3x2049x5", "dense_2x5x21x11", "dense_0x5x3", "dense_4x0x3"}) {
        check_dense_gradients<float>(s, name);
    }
    check_dense_gradients<ts::half>(s, "dense_f16_9x515x13");
    check_dense_gradients<ts::bfloat16>(s, "dense_bf16_9x515x13");
}

TEST_CASE("an activation's gradient, alone or with the bias's, matches a double loop") {
    const ts::stream s;
    dice d(111);
    for (int round = 0; round < 12; ++round) {
        const ts::dims shape{d.between(1, 3), d.between(0, d.one_in(3) ? 500 : 20),
                             d.between(1, 150)};
        const operand<float, 3> dy(s, d, shape, 1.0);
        const operand<float, 3> z(s, d, shape, 3.0);
        const operand<float, 3> alone(s, d, shape);
        const operand<float, 3> fused(s, d, shape);
        const operand<float, 1> db(s, d, {shape[2]}, 1.0);
        run(s, mode_of(round), [&] {
            ts::activation_backward(s, alone.view, dy.view, z.view, ts::tanh_activation{});
            ts::activation_backward(s, fused.view, db.view, dy.view, z.view, ts::tanh_activation{},
                                    ts::gradient::accumulate);
        });
        std::vector<double> want(dy.values.size());
        std::vector<double> want_db = db.values;
        for (std::size_t i = 0; i < want.size(); ++i) {
            want[i] = dy.values[i] / std::pow(std::cosh(z.values[i]), 2);
            want_db[i % want_db.size()] += want[i];
        }
        check_close(alone.result(), want, {0, 2e-6});
        check_close(fused.result(), want, {0, 2e-6});
        check_close(db.result(), want_db, {2e-5, 1e-5});
    }
}

TEST_CASE("the gradients of softmax and log_softmax are PyTorch's") {
    const ts::stream s;
    for (const std::string kind : {"", "_one_column", "_wide", "_huge", "_masked"}) {
        for (const bool logarithm : {false, true}) {
            const reference_case c(s, (logarithm ? "log_softmax" : "softmax") + kind);
            const auto y = c.input<float, 2>("y");
            auto gradient = c.input<float, 2>("dy");
            run(s, both_modes[kind.size() % 2], [&] {
                if (logarithm) return ts::log_softmax_backward(s, gradient, gradient, y);
                ts::softmax_backward(s, gradient, gradient, y);
            });
            c.check("dx", gradient);
        }
    }
}

TEST_CASE("backward ops name the shapes that do not fit") {
    const ts::stream s;
    auto a = ts::zeros<float>(s, {4, 3});
    const auto b = ts::zeros<float>(s, {4, 5});
    auto v = ts::zeros<float>(s, {3});
    check_refused([&] { ts::dense_input_gradient(s, a, b, b); },
                  {"dense_input_gradient", "[4, 5]"});
    check_refused([&] { ts::dense_weight_gradient(s, a, b, b); },
                  {"dense_weight_gradient", "[4, 3]"});
    check_refused([&] { ts::dense_bias_gradient(s, v, b); }, {"must be [5]", "[3]"});
    check_refused([&] { ts::softmax_backward(s, a, b, b); }, {"one shape", "[4, 3], [4, 5]"});
}
