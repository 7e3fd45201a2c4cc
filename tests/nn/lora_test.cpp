#include "support/models.hpp"

namespace {

/// One linear layer from 5 values to 7, with no bias, and a random adapter of rank 4 and alpha 6.
template <class T>
nn::sequential<T> adapted_layer(const ts::stream& s) {
    nn::sequential<T> model(s, 9);
    nn::add_lora(model.linear(5, 7, {.bias = false}), {.rank = 4, .alpha = 6});
    model.parameters().back().fill_uniform(model.next_key(), 0.5);
    return model;
}

/// x (weight + scale b a)' by plain loops, for the parameters of an `adapted_layer`.
template <class T>
std::vector<double> adapted_by_loops(const nn::sequential<T>& model, const std::vector<double>& x,
                                     double scale) {
    const auto parameters = model.parameters();
    const std::vector<double> weight = fetch(model.stream(), parameters[0].master());
    const std::vector<double> a = fetch(model.stream(), parameters[1].master());
    const std::vector<double> b = fetch(model.stream(), parameters[2].master());
    const index_t outputs = parameters[0].shape()[0];
    const index_t inputs = parameters[0].shape()[1];
    const index_t rank = parameters[1].shape()[0];
    const index_t rows = std::ssize(x) / inputs;
    std::vector<double> y(rows * outputs);
    for (index_t j = 0; j < outputs; ++j) {
        for (index_t i = 0; i < inputs; ++i) {
            double merged = weight[j * inputs + i];
            for (index_t r = 0; r < rank; ++r)
                merged += scale * b[j * rank + r] * a[r * inputs + i];
            for (index_t row = 0; row < rows; ++row)
                y[row * outputs + j] += x[row * inputs + i] * merged;
        }
    }
    return y;
}

} // namespace

TEST_CASE("LoRA trains its adapters alone, saves them under PEFT's names, and merges") {
    const ts::stream s;
    const scratch_folder folder;
    const ts::memory_pool pool(s);
    dice d(181);
    const auto x = random_rows(s, d, 8, 784);
    const auto target = random_rows(s, d, 8, 10);
    auto model = reference_network<float>(s);
    const std::vector<double> untuned = fetch(s, model(x));
    const std::vector<double> base = fetch(s, model.parameters()[0].master());

    const std::size_t before = pool.statistics().used;
    nn::add_lora(model, {.rank = 4, .alpha = 6, .layers = {"0", "4"}});
    nn::optimizer optimizer(model, nn::adamw{.learning_rate = 0.003});
    constexpr std::size_t adapter_bytes = sizeof(float) * 4 * (784 + 256 + 128 + 10);
    CHECK(pool.statistics().used - before <
          4 * adapter_bytes + 4096); // weights, gradients, two moments
    check_close(fetch(s, model(x)), untuned, {1e-5});

    std::vector<float> losses;
    for (int step = 0; step < 10; ++step) {
        losses.push_back(ts::item(s, nn::backward(model, optimizer, x, nn::mse{}, target)));
        optimizer.step();
    }
    CHECK(losses.back() < 0.8 * losses.front());
    check_close(fetch(s, model.parameters()[0].master()), base);
    const std::vector<double> tuned = fetch(s, model(x));

    nn::save_lora(folder / "adapter", model);
    const ts::array_file file(folder / "adapter/adapter_model.safetensors");
    CHECK(file.names().size() == 4);
    CHECK(to_string(file.info("base_model.model.0.lora_A.weight")) == "float32 [4, 784]");
    CHECK(to_string(file.info("base_model.model.4.lora_B.weight")) == "float32 [10, 4]");

    auto loaded = reference_network<float>(s);
    nn::load_lora(folder / "adapter", loaded);
    check_close(fetch(s, loaded(x)), tuned);
    nn::merge_lora(loaded);
    CHECK(loaded.parameters().size() == 6);
    check_close(fetch(s, loaded(x)), tuned, {1e-4});
}

TEST_CASE("a 16-bit model computes with the merged weights after merge_lora") {
    const ts::stream s;
    dice d(182);
    const auto x = random_rows(s, d, 3, 5);
    auto model = adapted_layer<ts::half>(s);
    const std::vector<double> want = adapted_by_loops(model, fetch(s, x), 6.0 / 4);
    nn::merge_lora(model);
    check_close(fetch(s, model(x)), want, {8 * rounding<ts::half>});
}

TEST_CASE("a loaded adapter is scaled by alpha / rank, or for rsLoRA by alpha / sqrt(rank)") {
    const ts::stream s;
    const scratch_folder folder;
    dice d(183);
    const auto x = random_rows(s, d, 3, 5);
    nn::save_lora(folder.path(), adapted_layer<float>(s));
    const auto check_scale = [&](const std::string& config, double scale) {
        INFO(config);
        folder.write("adapter_config.json", config);
        nn::sequential<float> model(s);
        nn::load_lora(folder.path(), model.linear(5, 7, {.bias = false}));
        check_close(fetch(s, model(x)), adapted_by_loops(model, fetch(s, x), scale), {1e-5});
    };
    check_scale(R"({"r": 4, "lora_alpha": 10, "use_rslora": false})", 2.5);
    check_scale(R"({"r": 4, "lora_alpha": 10, "use_rslora": true})", 5);
    check_scale(R"({"use_rslora": true, "lora_alpha": 10, "r": 4})", 5);
}

TEST_CASE("adapters that do not fit leave the model as it was") {
    const ts::stream s;
    const scratch_folder folder;
    nn::sequential<float> model(s);
    model.linear(3, 4);
    check_refused([&] { nn::add_lora(model, {.layers = {"7"}}); }, {"no linear layer \"7\""});
    check_refused([&] { nn::merge_lora(model); }, {"no adapters"});

    nn::sequential<float> other(s);
    nn::add_lora(other.linear(5, 4));
    nn::save_lora(folder.path(), other);
    check_refused<ts::io_error>([&] { nn::load_lora(folder.path(), model); },
                                {"lora_A", "[8, 5]", "[8, 3]"});
    folder.write("adapter_config.json", R"({"r": 8, "init_lora_weights": "pissa"})");
    check_refused<ts::io_error>([&] { nn::load_lora(folder.path(), model); }, {"pissa"});
    CHECK(model.parameters().size() == 2);
    CHECK(model.parameters()[0].trainable());
}

TEST_CASE("adapters are swapped and unloaded, and a swap that fails keeps the old ones") {
    const ts::stream s;
    const scratch_folder folder;
    dice d(184);
    const auto x = random_rows(s, d, 3, 5);
    const auto make_base = [&] {
        nn::sequential<float> base(s, 4);
        base.linear(5, 7).linear(7, 2);
        return base;
    };
    const auto save_tuned = [&](const char* name, const nn::lora_options& options) {
        auto tuned = make_base();
        nn::add_lora(tuned, options);
        for (const auto& p : tuned.parameters()) {
            if (p.trainable()) p.fill_uniform(tuned.next_key(), 0.5);
        }
        nn::save_lora(folder / name, tuned);
        return fetch(s, tuned(x));
    };
    const std::vector<double> both = save_tuned("both", {.rank = 2, .alpha = 5});
    const std::vector<double> last = save_tuned("last", {.rank = 3, .layers = {"1"}});

    auto model = make_base();
    nn::load_lora(folder / "both", model);
    nn::optimizer of_first(model, nn::adamw{});
    nn::load_lora(folder / "last", model);
    check_close(fetch(s, model(x)), last);
    check_refused([&] { of_first.step(); }, {"frozen"});
    nn::load_lora(folder / "both", model);
    folder.write("last/adapter_config.json", R"({"r": 2})");
    CHECK_THROWS_AS(nn::load_lora(folder / "last", model), ts::io_error);
    check_close(fetch(s, model(x)), both);
    CHECK(model.parameters().back().trainable());

    nn::unload_lora(model);
    check_close(fetch(s, model(x)), fetch(s, make_base()(x)));
    for (const auto& p : model.parameters()) CHECK(p.trainable());
    check_refused([&] { nn::unload_lora(model); }, {"no adapters"});
}

TEST_CASE("a bad adapter config is refused by the name of its key, before memory is taken") {
    const ts::stream s;
    const scratch_folder folder;
    nn::save_lora(folder.path(), adapted_layer<float>(s));
    nn::sequential<float> model(s);
    model.linear(5, 7, {.bias = false});
    const memory_cap no_room(s, 0);
    const auto check_config = [&](const char* config, const char* cause) {
        folder.write("adapter_config.json", config);
        check_refused<ts::io_error>([&] { nn::load_lora(folder.path(), model); },
                                    {"adapter_config.json", cause});
    };
    check_config(R"({"r": 100000000})", R"("r" is 100000000, but)");
    for (const char* config : {R"({"r": 0})", R"({"r": 4.5})", R"({"r": null})", R"({"r": NaN})"})
        check_config(config, R"("r" must be)");
    for (const char* config : {R"({"lora_alpha": Infinity})", R"({"lora_alpha": "16"})",
                               R"({"lora_alpha": 1e300})", R"({"lora_alpha": -1})"})
        check_config(config, R"("lora_alpha" must be)");
    check_config(R"({"use_rslora": 1})", R"("use_rslora" must be)");
    check_config(R"({"peft_type": 3})", R"("peft_type" must be)");
    check_config(R"({"rank_pattern": {"0": 2}})", R"("r" is 2, but)");
    check_config(R"({"rank_pattern": {"0": 0}})", R"("rank_pattern" must be)");
    check_config(R"({"use_dora": true})", "use_dora is not supported");
    check_config(R"({"target_modules": "0{1}"})", R"("0{1}" is not supported)");
    check_refused([&] { nn::add_lora(model, {.alpha = inf}); }, {"finite"});
}
