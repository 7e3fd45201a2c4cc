#include "support/models.hpp"

#include <map>

namespace {

struct scaled_by {
    TESSEL_HD float operator()(float value, float factor) const { return value * factor; }
};

/// A user's own layer: y = x times a learnt vector.
class gain final : public nn::layer<float> {
public:
    gain(const ts::stream& s, ts::random_key key, index_t width) : factors_(s, {width}) {
        factors_.fill_uniform(key, 1);
    }

    result forward(const nn::pass<>& p, const input& x) const override {
        const auto times = [s = p.stream](const input& a, const auto& b) {
            const nn::rows<float> product(s, a.shape());
            ts::map(s, product, scaled_by{}, a, b);
            return input(product);
        };
        return {times(x, factors_.value()), [=, s = p.stream, factors = factors_](const input& dy) {
                    if (factors.trainable()) {
                        ts::dense_bias_gradient(s, factors.gradient(), times(dy, x),
                                                ts::gradient::accumulate);
                    }
                    return times(dy, factors.value());
                }};
    }

    void describe(nn::inventory<float>& all, const std::string& prefix) override {
        all.add(prefix + "factors", factors_);
    }

private:
    nn::parameter<float> factors_;
};

/// Compares what a backward pass adds to each trainable parameter's gradient with central
/// differences along a random direction. The gradients start from random values, so a layer that
/// overwrites them fails.
template <class X>
void check_by_differences(const nn::sequential<float>& model, dice& d, const X& x) {
    const ts::stream& s = model.stream();
    const ts::state_list counters = model.contents().counters;
    std::vector<ts::array> at_start;
    for (const auto& counter : counters) at_start.push_back(counter.get());
    const auto forward = [&] { // always with the same dropout masks
        for (std::size_t i = 0; i < counters.size(); ++i) counters[i].set(at_start[i]);
        return model.forward({.stream = s, .training = true}, x);
    };
    const auto dot = [](const std::vector<double>& a, const std::vector<double>& b) {
        return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    const auto first = forward();
    const auto dy = random_rows(s, d, first.output.extent(0), first.output.extent(1));
    std::map<std::string, std::vector<double>> earlier_gradients;
    for (const auto& p : model.parameters()) {
        if (!p.trainable()) continue;
        ts::random_uniform(s, p.gradient(), {earlier_gradients.size()}, -1, 1);
        earlier_gradients[p.name] = fetch(s, p.gradient());
    }
    first.backward(dy.view());

    for (const auto& p : model.parameters()) {
        if (!p.trainable()) continue;
        INFO(p.name);
        const std::vector<float> original = ts::download(s, p.master());
        const std::vector<double> direction = d.uniform(p.size(), -1, 1);
        const auto loss_at = [&](double distance) {
            std::vector<float> moved = original;
            for (index_t i = 0; i < p.size(); ++i)
                moved[i] += static_cast<float>(distance * direction[i]);
            ts::copy(s, p.master(), ts::host_view(moved));
            return dot(fetch(s, forward().output), fetch(s, dy));
        };
        // The loss is good to about 1e-6, so this step leaves errors near 3e-4 from rounding.
        const double measured = (loss_at(2e-3) - loss_at(-2e-3)) / 4e-3;
        loss_at(0);
        const double added =
            dot(fetch(s, p.gradient()), direction) - dot(earlier_gradients[p.name], direction);
        check_close({added}, {measured}, {2e-3, 2e-3});
    }
}

} // namespace

TEST_CASE("every layer adds gradients that match finite differences, on random shapes") {
    const ts::stream s;
    dice d(161);
    for (int round = 0; round < 4; ++round) {
        const index_t batch = d.between(1, 9);
        const index_t tokens = d.between(1, 3);
        const index_t width = d.between(2, 7);
        const index_t hidden = d.between(5, 24);
        CAPTURE(round, batch, tokens, width, hidden);
        nn::sequential<float> model(s, round);
        model.embedding(5, width)
            .linear(tokens * width, hidden)
            .activation(ts::gelu{})
            .layer_norm(hidden);
        model.residual([&](auto& branch) {
            branch.rms_norm(hidden)
                .activation(ts::gelu{})
                .dropout(0.3)
                .linear(hidden, hidden, {.bias = false});
        });
        model.add<gain>(s, model.next_key(), hidden).linear(hidden, d.between(1, 5));
        if (round == 2) model.parameters()[3].set_trainable(false);
        if (round == 3) {
            nn::add_lora(model, {.rank = 2, .alpha = 3});
            for (const auto& p : model.parameters()) {
                if (p.trainable()) p.fill_uniform(model.next_key(), 0.5);
            }
        }
        std::vector<int> ids(batch * tokens);
        for (int& id : ids) id = static_cast<int>(d.between(0, 4));
        check_by_differences(model, d, ts::upload(s, ids, {batch, tokens}));
    }
}

TEST_CASE("gradients accumulated over parts of a batch are those of the whole") {
    const ts::stream s;
    dice d(162);
    const auto x = random_rows(s, d, 12, 5);
    const auto target = random_rows(s, d, 12, 3);
    const auto gradient_over = [&](index_t parts) {
        nn::sequential<float> model(s, 3);
        model.linear(5, 7).activation(ts::relu{}).linear(7, 3);
        const nn::optimizer optimizer(model, nn::sgd{});
        for (index_t first = 0; first < 12; first += 12 / parts) {
            const auto part = [&](const auto& all) {
                return ts::slice(all, 0, first, first + 12 / parts);
            };
            nn::backward(model, optimizer, part(x), nn::mse{}, part(target),
                         1.0 / static_cast<double>(parts));
        }
        std::vector<double> gradients;
        for (const auto& p : model.parameters()) {
            for (const double value : fetch(s, p.gradient())) gradients.push_back(value);
        }
        return gradients;
    };
    check_close(gradient_over(3), gradient_over(1), {1e-7, 1e-5});
}
