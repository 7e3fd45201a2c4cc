// Softmax, norms, losses and optimizers.

#include "cuda/op_table.hpp"

#include <tessel/nn/optimizer.hpp>
#include <tessel/ops/loss.hpp>
#include <tessel/ops/normalize.hpp>
#include <tessel/ops/softmax_backward.hpp>

namespace bench::ops {
namespace {

template <class T>
void add_softmax(const table& t) {
    using M = matrices<T>;
    const work two = bytes(2 * sizeof(T)), three = bytes(3 * sizeof(T));
    const shapes big{{16384, 4096}},
        widths{{1 << 20, 64}, {65536, 1001}, {16384, 4096}, {512, vocabulary}};
    t.add<M>("softmax", widths, two, [](M& o) { ts::softmax(o.s, o.y, o.x); });
    t.add<M>("softmax_columns", big, two, [](M& o) { ts::softmax(o.s, o.y, o.x, 0); });
    t.add<M>("log_softmax", big, two, [](M& o) { ts::log_softmax(o.s, o.y, o.x); });
    t.add<M>("softmax_backward", big, three,
             [](M& o) { ts::softmax_backward(o.s, o.y, o.dy, o.x); });
    t.add<M>("log_softmax_backward", big, three,
             [](M& o) { ts::log_softmax_backward(o.s, o.y, o.dy, o.x); });
}

template <class T>
void add_norms(const table& t) {
    using M = matrices<T>;
    const work two = bytes(2 * sizeof(T)), three = bytes(3 * sizeof(T));
    const shapes big{{65536, 768}, {16384, 4096}}, widths{{1, 4096}, {65536, 768}, {16384, 4096}};
    t.add<M>("layer_norm", widths, two,
             [](M& o) { ts::layer_norm(o.s, o.y, o.x, o.gamma, o.beta); });
    t.add<M>("rms_norm", widths, two, [](M& o) { ts::rms_norm(o.s, o.y, o.x, o.gamma); });
    t.add<M>("layer_norm_backward", big, three, [](M& o) {
        ts::layer_norm_backward(o.s, o.y, o.dgamma, o.dbeta, o.dy, o.x, o.gamma);
    });
    t.add<M>("rms_norm_backward", big, three,
             [](M& o) { ts::rms_norm_backward(o.s, o.y, o.dgamma, o.dy, o.x, o.gamma); });
}

void add_losses(const table& t) {
    using M = matrices<bf16>;
    const shapes big{{16384, 4096}}, classes{{65536, 1000}, {2048, 50257}, {1024, vocabulary}};
    t.add<M>("cross_entropy", classes, bytes(2),
             [](M& o) { ts::cross_entropy(o.s, o.total, o.x, o.labels); });
    t.add<M>("cross_entropy_gradient", classes, bytes(4),
             [](M& o) { ts::cross_entropy(o.s, o.total, o.y, o.x, o.labels); });
    t.add<M>("mse", big, bytes(4), [](M& o) { ts::mse(o.s, o.total, o.x, o.dy); });
    t.add<M>("mse_gradient", big, bytes(6), [](M& o) { ts::mse(o.s, o.total, o.y, o.x, o.dy); });
    t.add<M>("bce", big, bytes(4), [](M& o) { ts::bce_with_logits(o.s, o.total, o.x, o.dy); });
    t.add<M>("bce_gradient", big, bytes(6),
             [](M& o) { ts::bce_with_logits(o.s, o.total, o.y, o.x, o.dy); });
}

/// For the shape count x size: an optimizer of that many parameters.
template <class Rule, bool Clips = false>
struct training : operands<float> {
    ts::nn::optimizer<float, Rule> optimizer;

    explicit training(const shape& extents)
        : optimizer(s, parameters(extents[0], extents[1]), rule(), {.max_norm = Clips ? 1 : 0}) {}

    static Rule rule() {
        if constexpr (std::same_as<Rule, ts::nn::sgd>)
            return {.momentum = 0.9};
        else
            return {};
    }

    ts::nn::parameter_list<float> parameters(index_t count, index_t size) {
        ts::nn::parameter_list<float> all;
        for (index_t i = 0; i < count; ++i) {
            all.push_back({{s, {size}}, std::to_string(i)});
            all.back().fill_uniform(key, 1);
        }
        return all;
    }
};

// A step reads and writes the weights, the gradients and each moment.
void add_optimizers(const table& t) {
    const auto step = [](auto& o) { o.optimizer.step(); };
    const shapes big{{32, 1 << 21}}, sizes{{200, 4096}, {32, 1 << 21}};
    t.add<training<ts::nn::sgd>>("sgd", big, bytes(24), step);
    t.add<training<ts::nn::adam>>("adam", big, bytes(32), step);
    t.add<training<ts::nn::adamw>>("adamw", sizes, bytes(32), step);
    t.add<training<ts::nn::adamw, true>>("adamw_clipped", big, bytes(36), step);
}

const registration added([] {
    add_losses(table("ops-loss"));
    add_optimizers(table("ops-optimizer"));

    const table softmax("ops-softmax"), norms("ops-norm");
    add_softmax<float>(softmax);
    add_softmax<bf16>(softmax);
    add_norms<float>(norms);
    add_norms<bf16>(norms);
});

} // namespace
} // namespace bench::ops
