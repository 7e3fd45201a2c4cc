#include "quantized/weights.hpp"
#include "support/files.hpp"

#include <tessel/nn/lora.hpp>
#include <tessel/nn/quantize.hpp>

namespace {

namespace nn = ts::nn;

nn::sequential<float> two_layers(const ts::stream& s, std::uint64_t seed) {
    nn::sequential<float> model(s, seed);
    model.linear(40, 64).activation(ts::relu{}).linear(64, 5, {.bias = false});
    return model;
}

} // namespace

TEST_CASE("a quantised model frees its weights, stays close, and saves and loads") {
    const ts::stream s;
    const scratch_folder folder;
    const ts::memory_pool pool(s);
    dice d(660);
    const auto x = random_matrix(s, d, {6, 40});
    auto model = two_layers(s, 1);
    const std::vector<double> exact = fetch(s, model(x));
    const std::size_t before = pool.statistics().used;
    nn::quantize(model);
    CHECK(pool.statistics().used < before);
    CHECK(model.parameters().size() == 1);
    CHECK(model.contents().linears[0].second->as_linear() == nullptr);
    check_close(fetch(s, model(x)), exact, {0.01});
    model.save(folder / "model.safetensors");

    auto other = two_layers(s, 2);
    check_refused<ts::io_error>([&] { other.load(folder / "model.safetensors"); },
                                {"0.weight.codes"});
    nn::quantize(other);
    other.load(folder / "model.safetensors");
    check_close(fetch(s, other(x)), fetch(s, model(x)));
    check_refused([&] { nn::quantize(other); }, {"0.weight", "is quantised"});
}

TEST_CASE("a weight that is not finite names its layer, and leaves the model as it was") {
    const ts::stream s;
    auto model = two_layers(s, 1);
    model.parameters()[2].fill(inf);
    check_refused([&] { nn::quantize(model); }, {"2.weight", "infinite"});
    check_refused([&] { nn::quantize(model, {"1"}, {}); }, {"no linear layer \"1\""});
    CHECK(model.parameters().size() == 3);
    nn::quantize(model, {"0"}, {});
    CHECK(model.parameters().size() == 2);
}

TEST_CASE("LoRA over quantised weights has the gradients of their values, and merges") {
    const ts::stream s;
    dice d(661);
    constexpr index_t m = 3;
    constexpr index_t k = on_gpu ? 70 : 1100; // on the CPU, more than one slab
    constexpr index_t n = on_gpu ? 33 : 1000;
    const auto x = matrix_from(s, rows_of_bytes(d, m, k), {m, k});
    const auto dy = random_matrix(s, d, {m, n});

    const auto run_with = [&](bool expanded) {
        nn::sequential<float> model(s, 3);
        nn::quantize(model.linear(k, n), {.bits = 4});
        if (expanded) model.contents().linears[0].second->decompress();
        nn::add_lora(model, {.rank = 2});
        model.parameters().back().fill_uniform({5, 0}, 0.1);
        const auto result = model.forward({s, true, true}, x);
        std::vector<std::vector<double>> seen{fetch(s, result.output),
                                              fetch(s, result.backward(dy.view()))};
        for (const auto& p : model.parameters()) {
            if (p.trainable()) seen.push_back(fetch(s, p.gradient()));
        }
        nn::merge_lora(model);
        check_close(fetch(s, model(x)), seen[0], {1e-5});
        return seen;
    };
    const auto got = run_with(false);
    const auto want = run_with(true);
    REQUIRE(got.size() == 4);
    for (std::size_t i = 0; i < got.size(); ++i) check_close(got[i], want[i], {1e-5, 1e-5});
}
