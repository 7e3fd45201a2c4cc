#include "support/models.hpp"

#include <thread>

TEST_CASE("a model loads PyTorch's state_dict, and saves the same again") {
    const ts::stream s;
    const scratch_folder folder;
    const ts::array_file expected(data_path("fashion-mlp-expected.safetensors"));
    std::vector<float> pixels = expected.read("images").values<float>();
    for (float& value : pixels) value /= 255;
    const auto x = ts::upload(s, pixels, {64, 784});
    const std::vector<double> logits = expected.read("logits").values<double>();
    check_close(fetch(s, reference_network<float>(s)(x)), logits, {1e-4});

    const auto narrow = reference_network<ts::half>(s);
    check_close(fetch(s, narrow(x)), logits, {0.05});
    narrow.save(folder / "again");
    const ts::array_file original(data_path("fashion-mlp.safetensors"));
    const ts::array_file again(folder / "again");
    REQUIRE(again.names() == original.names());
    for (const std::string& name : again.names()) {
        CHECK(to_string(again.info(name)) == to_string(original.info(name)));
        CHECK(std::ranges::equal(again.read(name).bytes, original.read(name).bytes));
    }
}

namespace {

std::optional<nn::sequential<float>> global_model;

} // namespace

// The program's exit status is the rest of this test.
TEST_CASE("a model may outlive main") {
    const ts::stream s;
    global_model.emplace(s).linear(3, 2);
    CHECK(fetch(s, (*global_model)(ts::zeros<float>(s, {4, 3}))).size() == 8);
}

TEST_CASE("a square weight is read as [out, in]") {
    const ts::stream s;
    nn::sequential<float> model(s);
    const auto parameters = model.linear(2, 2).parameters();
    ts::copy(s, parameters[0].master(), ts::upload(s, std::vector<float>{1, 2, 3, 4}));
    ts::copy(s, parameters[1].master(), ts::upload(s, std::vector<float>{10, 20}));
    check_close(fetch(s, model(ts::upload(s, std::vector<float>{1, 0}, {1, 2}))), {11, 23});
    check_refused([&] { model(ts::zeros<float>(s, {1, 3})); }, {"takes 2 values", "[1, 3]"});
    check_refused([&] { model(ts::zeros<int>(s, {1, 2})); }, {"not an embedding"});
}

TEST_CASE("layers start as PyTorch's do, and differ with the seed") {
    const ts::stream s;
    const auto weights_for = [&](std::uint64_t seed) {
        nn::sequential<float> model(s, seed);
        return numbers_in(model.linear(100, 50).state_dict());
    };
    const std::vector<double> weights = weights_for(1);
    const auto [least, most] = std::minmax_element(weights.begin(), weights.end());
    check_close({*least, *most}, {-0.1, 0.1}, {2e-4});
    check_close(weights_for(1), weights);
    CHECK(weights_for(2)[0] != weights[0]);
    CHECK(weights[5000] != weights[0]); // the bias has numbers of its own
}

TEST_CASE("keys that do not fit are all listed, and nothing is loaded") {
    const ts::stream s;
    nn::sequential<float> model(s);
    model.linear(784, 256, {.bias = false}).layer_norm(256).linear(256, 99);
    const std::vector<double> before = numbers_in(model.state_dict());
    check_refused<ts::io_error>([&] { model.load(data_path("fashion-mlp.safetensors")); },
                                {"fashion-mlp.safetensors", "missing: 1.weight, 1.bias",
                                 "unexpected: 0.bias, 4.bias, 4.weight",
                                 "2.weight (float32 [128, 256]", "[99, 256]"});
    check_close(numbers_in(model.state_dict()), before);
}

TEST_CASE("dropout acts in training alone, with a new mask each pass") {
    const ts::stream s;
    nn::sequential<float> model(s);
    model.dropout(0.25);
    const auto ones = ts::upload(s, std::vector<float>(4000, 1), {4, 1000});
    check_close(fetch(s, model(ones)), fetch(s, ones));
    const auto train = [&] {
        return fetch(s, model.forward({.stream = s, .training = true}, ones).output);
    };
    const std::vector<double> first = train();
    check_close({static_cast<double>(std::count(first.begin(), first.end(), 0.0))}, {1000},
                {110}); // 4 sigma
    const bool masks_differ = train() != first;
    CHECK(masks_differ);
}

TEST_CASE("four threads running one model each get the single-threaded result") {
    const ts::stream s;
    dice d(171);
    const auto model = reference_network<float>(s);
    const auto x = random_rows(s, d, 16, 784);
    std::vector<std::vector<double>> got(4);
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (auto& result : got) {
        threads.emplace_back([&] {
            const ts::stream own;
            result = fetch(own, model(own, x));
        });
    }
    for (std::thread& thread : threads) thread.join();
    for (const auto& result : got) check_close(result, fetch(s, model(x)));
}
