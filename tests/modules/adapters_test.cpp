// Modules with LoRA, quantisation and the planner.
#include "modules/models.hpp"

#include <tessel/plan/modules.hpp>
#include <tessel/plan/step.hpp>

TEST_CASE("LoRA trains a module's adapters alone, which can be stored and merged") {
    const ts::stream s;
    const scratch_folder folder;
    const ndarray x = sample_floats(s, {6, 32});
    const ndarray target = sample_floats(s, {6, 3}, 1);
    const bool is_quantized = GENERATE(false, true);
    const auto make = [&] {
        two_layers made({s, {.seed = 1}});
        if (is_quantized) nn::quantize(made, {"hidden"}, {});
        return made;
    };
    two_layers model = make();
    const std::vector<double> base = model(x).values<double>();
    const ts::graph before = ts::capture(s, [&] { model(x); });
    nn::add_lora(model, {.rank = 2, .alpha = 4});
    check_refused<ts::capture_error>([&] { before.replay(); }, {"out of date"});
    check_values(model(x), base, {1e-6});

    nn::optimizer<float, nn::adam> optimizer(model, {.learning_rate = 0.03});
    const auto loss = [&] { return ts::mse(model(x), target); };
    const auto first = loss().item<double>();
    for (int i = 0; i < 8; ++i) {
        nn::backward(optimizer, loss);
        optimizer.step();
    }
    CHECK(loss().item<double>() < 0.7 * first);
    CHECK(gradients_of(model).size() == 2 * (32 + 12) + 2 * (12 + 3));
    const std::vector<double> tuned = model(x).values<double>();

    nn::save_lora(folder.path(), model);
    CHECK(ts::array_file(folder / "adapter_model.safetensors")
              .contains("base_model.model.hidden.lora_A.weight"));
    two_layers other = make();
    nn::load_lora(folder.path(), other);
    check_values(other(x), tuned);
    nn::unload_lora(other);
    check_values(other(x), base);
    nn::merge_lora(model);
    check_values(model(x), tuned, {is_quantized ? 0.02 : 1e-5}); // codes multiply rounded inputs
}

TEST_CASE("an adapter is not merged into a shared weight") {
    nn::module model(ts::stream{});
    const modules::embedding tokens(model.child("tokens"), 5, 4);
    const modules::linear head(model.child("head"), tokens.weight());
    nn::add_lora(model);
    check_refused([&] { nn::merge_lora(model); }, {"head.weight", "tokens.weight"});
}

TEST_CASE("a quantised module stays close, passes gradients back, and is saved as codes") {
    const ts::stream s;
    const scratch_folder folder;
    two_layers model({s, {.seed = 1}});
    const ndarray x = sample_floats(s, {2, 3, 32});
    const auto loss = [&](const ndarray& in) { return ts::sum(ts::sin(model(in))); };
    const std::vector<double> want = model(x).values<double>();
    const std::vector<double> slope = ts::grad(loss)(x).values<double>();
    nn::backward(model, [&] { return loss(x); });
    const std::vector<double> dbias = model.hidden.bias().value().gradient().values<double>();
    model.zero_gradients();

    nn::quantize(model);
    CHECK(model.parameter_count() == 12 + 3);
    check_values(model(x), want, {0.01});
    check_values(ts::grad(loss)(x), slope, {0.01});
    nn::backward(model, [&] { return loss(x); });
    check_values(model.hidden.bias().value().gradient(), dbias, {0.02});

    model.save(folder / "codes.safetensors");
    two_layers other(s);
    nn::quantize(other);
    other.load(folder / "codes.safetensors");
    check_values(other(x), model(x).values<double>());
    check_refused([&] { nn::quantize(other, {"tail"}, {}); }, {"quantize", "tail"});
}

TEST_CASE("the planner foresees a module's products, and its memory at another batch") {
    namespace plan = ts::plan;
    const ts::stream s;
    const ts::memory_pool pool(s);
    const auto empty = static_cast<double>(pool.statistics().used);
    modules::sequential model(s);
    model.add<modules::conv1d>(2, 8, 3).add<modules::batch_norm>(8).add<modules::dropout>();
    model.add(ts::gelu{}).add<modules::linear>(62, 16);
    const auto loss_of = [&](const ndarray& x) { return ts::mean(ts::square(model(x))); };

    const std::vector<double> state = numbers_in(model.state());
    const ndarray sample = sample_floats(s, {16, 2, 64});
    const plan::model sizes = plan::from_module(model, [&] { return loss_of(sample); }, 16);
    CHECK(numbers_in(model.state()) == state);
    check_close(gradients_of(model), std::vector<double>(model.parameter_count()));
    CHECK(sizes.multiplied == 8 * 62 * 2 * 3 + 8 * 16 * 62);

    const plan::job job{.task = plan::task::training, .weights = plan::precision::f32, .batch = 64};
    const ndarray x = sample_floats(s, {job.batch, 2, 64});
    const nn::optimizer<float, nn::adamw> optimizer(model, {});
    pool.reset_peak();
    nn::backward(optimizer, [&] { return loss_of(x); });
    const auto inputs = static_cast<double>(4 * (x.size() + sample.size()));
    const double peak = static_cast<double>(pool.statistics().peak) - empty - inputs;
    // On a GPU, cuBLASLt's workspace would outweigh a model of this size.
    if (!on_gpu) check_close({plan::memory_of(sizes, job).total()}, {peak}, {0, 0.15});
    CHECK(plan::work_of(sizes, job).products.flops == 6 * 64 * sizes.multiplied);
}
