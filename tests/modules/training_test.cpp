// Modules with optimizers, graphs, checkpoints and activation checkpointing.
#include "modules/models.hpp"

namespace {

template <class T>
struct module_job {
    ts::stream s;
    modules::list<stateful_block> blocks;
    nn::optimizer<T, nn::adamw> optimizer{
        blocks,
        {.learning_rate = 0.01},
        {.max_norm = 1, .scaling = nn::loss_scaling{.initial = 64, .growth_interval = 3}}};
    ndarray x = sample_floats(s, {8, 6});
    bool recomputes = false;

    explicit module_job(std::uint64_t seed = 1) : blocks({s, {ts::dtype_of<T>, seed}}, 2) {}

    void step() {
        const auto both = [this](const ndarray& in) {
            return recomputes ? nn::recompute(blocks[1], blocks[0](in)) : blocks[1](blocks[0](in));
        };
        nn::backward(optimizer, [&] {
            return ts::mse(recomputes ? nn::recompute(both, x) : both(x), ts::flip(x));
        });
        optimizer.step();
    }

    std::vector<double> numbers() const {
        ts::state_list all = blocks.state();
        ts::append_state(all, "", optimizer.state());
        return numbers_in(all);
    }

    std::vector<double> after_steps(int count) {
        for (int i = 0; i < count; ++i) step();
        return numbers();
    }
};

nn::sequential<> released_layers(const ts::stream& s) {
    nn::sequential<> layers(s, 5);
    layers.linear(32, 12).activation(ts::silu{}).linear(12, 3);
    return layers;
}

/// Gives `model` the weights of `released_layers`.
void copy_released_weights(const nn::module& model) {
    nn::sequential<> layers = released_layers(model.stream());
    const ts::state_list from = layers.state_dict();
    const ts::state_list to = model.state_dict();
    for (std::size_t i = 0; i < from.size(); ++i) to[i].set(from[i].get());
}

} // namespace

TEST_CASE("a module trains as the same layers of a sequential do") {
    const ts::stream s;
    const nn::sequential<> layers = released_layers(s);
    const two_layers model(s);
    copy_released_weights(model);
    const nn::sgd rule{.learning_rate = 0.1, .momentum = 0.5};
    const nn::optimizer_options scaled{.scaling = nn::loss_scaling{.initial = 1024}};
    nn::optimizer theirs(layers, rule);
    nn::optimizer<float, nn::sgd> ours(model, rule, scaled);
    for (int round = 0; round < 4; ++round) {
        const ndarray x = sample_floats(s, {5, 32}, round);
        const ndarray target = sample_floats(s, {5, 3}, 9);
        const auto want =
            nn::backward(layers, theirs, x.as<float, 2>(), nn::mse{}, target.as<float, 2>(), 0.5);
        check_values(nn::backward(
                         ours, [&] { return ts::mse(model(x), target); }, 0.5),
                     {ts::item(s, want)}, {1e-6});
        if (round % 2 == 0) continue; // two batches make a step
        theirs.step();
        ours.step();
    }
    check_close(numbers_in(model.state_dict()), numbers_in(layers.state_dict()), {1e-6});
}

TEST_CASE("parts of a batch with ignored labels add up to the whole") {
    const ts::stream s;
    const modules::linear layer(s, 1, 2, {.bias = false});
    layer.weight().assign(0);
    nn::optimizer<float, nn::sgd> optimizer(layer, {.learning_rate = 1});
    const ndarray labels =
        ts::asarray(s, {{0, -100, -100, -100}, {1, 1, 1, 1}, {-100, -100, -100, -100}});
    ndarray total = ts::zeros(s, {});
    for (const ndarray& part : ts::unstack(labels)) {
        const auto loss = [&] { return ts::cross_entropy(layer(ts::ones(s, {4, 1})), part); };
        total += nn::backward(optimizer, loss, ts::count_nonzero(part != -100) / 5.0);
    }
    check_values(total, {std::log(2.0)}, {1e-6});
    optimizer.step();
    check_values(layer.weight().master(), {-0.3, 0.3}, {1e-6});
}

TEST_CASE("what lies past a sequence's length changes no gradient of a recurrent layer") {
    const ts::stream s;
    const modules::lstm layer(s, 3, 2, {.bidirectional = true});
    const ndarray lengths = ts::asarray(s, {2, 1});
    const auto gradients_with = [&](double padding) {
        ndarray x = sample_floats(s, {2, 2, 3});
        x[{1, 1}] = padding;
        layer.zero_gradients();
        nn::backward(layer, [&] { return ts::sum(layer(x, {.lengths = lengths}).output); });
        return gradients_of(layer);
    };
    CHECK(gradients_with(std::nan("")) == gradients_with(1));
}

TEST_CASE("a pass reaches only its optimizer's parameters that train") {
    const ts::stream s;
    two_layers generator(s);
    const modules::linear critic(s, 3, 1);
    const ndarray x = sample_floats(s, {5, 32});
    const auto loss = [&] { return ts::mean(critic(generator(x))); };
    generator.hidden.set_trainable(false);
    const nn::optimizer<float, nn::sgd> optimizer(generator, {});
    nn::backward(optimizer, loss);
    check_values(generator.head.bias().value().gradient(),
                 critic.weight().master().values<double>(), {1e-6});
    check_close(gradients_of(critic), {0, 0, 0, 0});

    ndarray earlier = loss();
    check_refused([&] { nn::backward(optimizer, [&] { return earlier; }); }, {"backward", "none"});
    check_refused([&] { nn::backward(optimizer, [&] { return generator(x); }); }, {"[5, 3]"});
    check_refused([&] { nn::backward(critic, [&] { return nn::backward(critic, loss); }); },
                  {"another backward"});
}

TEST_CASE("a pass that fails on its way back leaves no part of its gradients") {
    const ts::stream s;
    const two_layers model(s);
    const ts::custom_function one_way{
        .forward = [](const ndarray& y, const arrays& x) { y.assign(x[0]); }};
    const auto loss = [&] { return ts::sum(model.head(one_way(model.hidden(ts::ones(s, 32))))); };
    check_refused([&] { nn::backward(model, loss); }, {"no backward function"});
    check_close(gradients_of(model), std::vector<double>(model.parameter_count()));
}

TEST_CASE("a penalty on a gradient trains, with activation checkpointing too") {
    const ts::stream s;
    const two_layers model({s, {.type = ts::dtype::f64}});
    const ndarray x = ts::normal(s, {2, 32}, {1, 0});
    const bool recomputes = GENERATE(false, true);
    const auto slope = ts::grad([&](const ndarray& at) {
        return ts::sum(recomputes ? nn::recompute(model, at) : model(at));
    });
    const auto penalty = [&] { return ts::sum(ts::square(slope(x))); };
    nn::backward(model, penalty);

    const nn::any_parameter w = model.hidden.weight();
    const ndarray start = ts::clone(w.master());
    const ndarray direction = ts::normal(s, w.shape(), {2, 0});
    const auto penalty_at = [&](double step) {
        w.assign(start + step * direction);
        return penalty().item<double>();
    };
    check_values(ts::sum(w.gradient() * direction), {(penalty_at(1e-6) - penalty_at(-1e-6)) / 2e-6},
                 {1e-7});
}

TEMPLATE_TEST_CASE("a module's training repeats bit for bit", "", float, ts::half) {
    const std::vector<double> want = module_job<TestType>().after_steps(4);
    CHECK(want != module_job<TestType>().after_steps(0));

    INFO("from a checkpoint, as a graph, and with nested activation checkpointing");
    const scratch_folder folder;
    module_job<TestType> first;
    first.after_steps(2);
    nn::save_checkpoint(folder / "run", first.blocks, first.optimizer);
    module_job<TestType> resumed(2);
    nn::load_checkpoint(folder / "run", resumed.blocks, resumed.optimizer);
    check_close(resumed.after_steps(2), want);

    for (const bool recomputes : {false, true}) {
        module_job<TestType> captured;
        captured.recomputes = recomputes;
        captured.step();
        const ts::graph step = ts::capture(captured.s, [&] { captured.step(); });
        for (int i = 0; i < 3; ++i) step.replay();
        check_close(captured.numbers(), want);
        captured.blocks[0].fc.set_trainable(false);
        check_refused<ts::capture_error>([&] { step.replay(); }, {"frozen"});
    }
}

TEST_CASE("half precision skips a step that overflows") {
    const ts::stream s;
    const modules::linear layer({s, {.type = ts::dtype::f16}}, 4, 1);
    nn::optimizer<ts::half, nn::sgd> optimizer(layer, {});
    const std::vector<double> before = numbers_in(layer.state_dict());
    nn::backward(optimizer, [&] { return ts::sum(layer(ts::ones(s, 4))); });
    optimizer.step();
    CHECK(ts::item(s, optimizer.loss_scale()) == 32768);
    CHECK(numbers_in(layer.state_dict()) == before);
}

TEST_CASE("activation checkpointing keeps a block's input alone") {
    const ts::stream s;
    const modules::list<modules::transformer_encoder_layer> blocks(
        s, 2, 8, 2, modules::transformer_options{.dim_feedforward = 32});
    const ndarray x = sample_floats(s, {4, 16, 8});
    const ts::memory_pool pool(s);
    const ts::state_list keys = blocks.contents().counters;
    std::vector<ts::array> first_keys;
    for (const auto& key : keys) first_keys.push_back(key.get());
    const auto kept_by = [&](bool recomputes) {
        for (std::size_t i = 0; i < keys.size(); ++i) keys[i].set(first_keys[i]);
        blocks.zero_gradients();
        std::size_t kept = pool.statistics().used;
        nn::backward(blocks, [&] {
            ndarray y = x;
            for (const auto& block : blocks) y = recomputes ? nn::recompute(block, y) : block(y);
            kept = pool.statistics().used - kept;
            return ts::sum(y * x);
        });
        return kept;
    };
    const std::size_t plain = kept_by(false);
    const std::vector<double> want = gradients_of(blocks);
    CHECK(kept_by(true) * 6 < plain);
    check_close(gradients_of(blocks), want);

    const auto captures = [&] {
        const ndarray y = blocks[0].norm1(x);
        return ts::sum(nn::recompute([&](const ndarray& in) { return in * y; }, x));
    };
    check_refused([&] { nn::backward(blocks, captures); }, {"recompute", "as an input"});
}

TEST_CASE("a sequential is one node among modules") {
    const ts::stream s;
    nn::module whole({s, {.seed = 1}});
    const modules::linear first(whole.child("first"), 4, 32);
    const modules::wrapped rest(whole.child("rest"), released_layers(s));
    CHECK(whole.parameters().back().name == "rest.2.bias");
    nn::module twin({s, {.seed = 1}});
    const modules::linear twin_first(twin.child("first"), 4, 32);
    const two_layers twin_rest(twin.child("rest"));
    copy_released_weights(twin_rest);

    const ndarray x = sample_floats(s, {5, 4});
    check_values(rest(first(x)), twin_rest(twin_first(x)).values<double>(), {1e-6});
    nn::backward(whole, [&] { return ts::sum(ts::sin(rest(first(x)))); });
    nn::backward(twin, [&] { return ts::sum(ts::sin(twin_rest(twin_first(x)))); });
    check_close(gradients_of(whole), gradients_of(twin), {1e-5});
    check_refused([&] { ts::grad([&](const ndarray& y) { return ts::sum(rest(y)); })(first(x)); },
                  {"only nn::backward"});
}
