#include "dist/ranks.hpp"

// A header-only build would compile all the arrays' kernels again for this file.
#if TESSEL_COMPILES(MODULES)

#include <tessel/dist/modules.hpp>
#include <tessel/modules.hpp>

namespace {

/// Its first parameter is also its last, one is never used, and a block is recomputed.
struct tied_network : nn::module {
    using module::module;

    ts::modules::embedding tokens{child("tokens"), 7, 20};
    ts::modules::linear unused{child("unused"), 20, 20};
    ts::modules::list<ts::modules::linear> layers{child("layers"), 3, 20, 20};
    ts::modules::linear head{child("head"), tokens.weight()};

    /// The layers run in another order than they were made in.
    ts::ndarray loss(const ts::ndarray& ids) const {
        const ts::ndarray x = ts::tanh(layers[1](tokens(ids)));
        const ts::ndarray y = layers[2](ts::tanh(nn::recompute(layers[0], x)));
        return ts::cross_entropy(head(y), (ids + 1) % 7);
    }
};

} // namespace

TEST_CASE("data-parallel modules take the steps of one process") {
    const bool shard = GENERATE(false, true);
    on_ranks([shard](const dist::communicator& ranks) {
        const ts::stream& s = ranks.stream();
        const nn::adamw rule{.learning_rate = 0.02, .epsilon = 0.01};
        const tied_network alone({s, {.seed = 0}});
        nn::optimizer<float, nn::adamw> single(alone, rule);
        const tied_network model({s, {.seed = ranks.rank()}});
        dist::optimizer<float, nn::adamw> optimizer(ranks, model, rule, {},
                                                    {.shard = shard, .bucket_bytes = 1024});
        for (const index_t rows : {5, 1, 8}) { // the second leaves ranks with none
            const ts::ndarray ids = ts::arange(s, rows) * 3 % 7;
            const ts::ndarray own = ids[ts::range(ranks.rank(), {}, ranks.size())];
            const auto own_loss = [&] { return model.loss(own); };
            const ts::ndarray want = nn::backward(single, [&] { return alone.loss(ids); }, 0.75);
            single.step();
            ts::ndarray got;
            run(s, rows == 8 ? mode::captured : mode::direct, [&] {
                dist::accumulate(optimizer, own_loss, own.size(), 0.25);
                got = dist::backward(optimizer, own_loss, own.size(), 0.5);
                optimizer.step();
            });
            expect_close("the loss", {1.5 * got.item<double>()}, {want.item<double>()}, {1e-5});
        }
        const std::vector<double> weights = numbers_in(model.state_dict());
        expect_close("the weights", weights, numbers_in(alone.state_dict()), {1e-5});
        expect_same_bits("the weights", ranks, weights);
    });
}

TEST_CASE("ranks start with one module's buffers, and draw their own masks") {
    on_ranks([](const dist::communicator& ranks) {
        nn::module model({ranks.stream(), {.seed = 0}});
        const ts::modules::batch_norm norm(model.child("norm"), 2);
        const ts::modules::noise noise(model.child("noise"));
        norm.running_mean().assign(ranks.rank() + 1);
        const dist::optimizer<float, nn::sgd> optimizer(ranks, model, {});
        expect_close("the buffer", norm.running_mean().values<double>(), {1, 1});
        const auto drawn = dist::gather_bytes(ranks, to_string(noise.normal(4)));
        expect("the masks differ", ranks.size() == 1 || drawn[0] != drawn[1]);
    });
}

#endif
