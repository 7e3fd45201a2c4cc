#include "support/models.hpp"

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
