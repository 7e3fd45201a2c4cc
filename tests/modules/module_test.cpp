// The tree of a model: its names, initial weights, modes and files.
#include "modules/models.hpp"

namespace {

struct tied_model : nn::module {
    using module::module;

    modules::embedding tokens{child("tokens"), 11, 4};
    modules::linear head{child("head"), tokens.weight()};
    nn::any_parameter temperature = add_parameter("temperature", ts::full(stream(), {}, 2.0));

    ndarray operator()(const ndarray& ids) const { return head(tokens(ids)) / temperature.value(); }
};

/// A sample of thousands from [-bound, bound) comes close to both ends.
void check_uniform(const nn::any_parameter& p, double bound) {
    check_values(ts::amax(p.master()), {0.99 * bound}, {0.01 * bound});
    check_values(ts::amin(p.master()), {-0.99 * bound}, {0.01 * bound});
}

nn::any_parameter parameter_named(const nn::module& model, const std::string& name) {
    const auto all = model.parameters();
    const auto found = std::ranges::find(all, name, &nn::any_named_parameter::name);
    REQUIRE(found != all.end());
    return *found;
}

} // namespace

TEST_CASE("a linear module reads its weight as [out, in]") {
    const ts::stream s;
    const modules::linear layer(s, 2, 2);
    layer.weight().assign(ts::asarray(s, {{1, 2}, {3, 4}}));
    layer.bias().value().assign(ts::asarray(s, {10, 20}));
    check_values(layer(ts::asarray(s, {1.0, 0.0})), {11, 23});
    CHECK(layer(ts::zeros(s, {0, 2})).shape() == ts::any_dims{0, 2});
}

TEST_CASE("models differ unless they are given one seed") {
    const ts::stream s;
    const auto weights = [](const nn::module& model) { return numbers_in(model.state_dict()); };
    CHECK(weights(modules::linear(s, 4, 4)) != weights(modules::linear(s, 4, 4)));
    CHECK(weights(two_layers({s, {.seed = 3}})) == weights(two_layers({s, {.seed = 3}})));
    CHECK(weights(two_layers({s, {.seed = 3}})) != weights(two_layers({s, {.seed = 4}})));
    const modules::list<modules::linear> twins({s, {.seed = 3}}, 2, 4, 4);
    CHECK(weights(twins[0]) != weights(twins[-1]));
    check_refused([&] { twins[2]; }, {"list", "no module 2"});
}

TEST_CASE("initial weights have PyTorch's distributions") {
    const ts::stream s;
    const nn::scope seeded(s, {.seed = 1});
    check_uniform(modules::linear(seeded, 64, 40).weight(), 1.0 / 8);
    check_uniform(modules::conv2d(seeded, 8, 60, 3, {.groups = 2}).weight(), 1.0 / 6);
    check_uniform(modules::conv_transpose1d(seeded, 90, 9, 4).weight(), 1.0 / 6);
    check_uniform(parameter_named(modules::gru(seeded, 50, 16), "weight_ih_l0"), 1.0 / 4);
    const modules::multihead_attention attention(seeded, 24, 2);
    check_uniform(parameter_named(attention, "in_proj_weight"), 1.0 / 4);
    check_values(attention.out_proj.bias().value().master(), std::vector<double>(24));
    const ndarray table = modules::embedding(seeded, 100, 50, {-1}).weight().master();
    check_values(ts::stddev(table), {1}, {0.05});
    check_values(table[99], std::vector<double>(50));
}

TEST_CASE("a shared weight has two names, and one gradient from both uses") {
    const ts::stream s;
    const scratch_folder folder;
    const tied_model model({s, {.type = ts::dtype::f64}});
    CHECK(names_in(model.state_dict()) ==
          std::vector<std::string>{"head.weight", "temperature", "tokens.weight"});
    CHECK(model.parameter_count() == 45);

    const ndarray ids = ts::asarray(s, {3, 1, 3});
    nn::backward(model, [&] { return ts::sum(ts::sin(model(ids))); });
    const auto [dt, dw] = ts::grad<0, 1>([&](const ndarray& t, const ndarray& w) {
        return ts::sum(ts::sin(ts::matmul(w[ids], ts::matrix_transpose(w)) / t));
    })(model.temperature.value(), model.tokens.weight().value());
    check_values(model.temperature.gradient(), dt.values<double>(), {1e-12});
    check_values(model.head.weight().gradient(), dw.values<double>(), {1e-12});

    ts::state_list once = model.state_dict();
    std::erase_if(once, [](const auto& entry) { return entry.name == "head.weight"; });
    ts::save_state(folder / "once.safetensors", once);
    CHECK(ts::array_file(folder / "once.safetensors").info("temperature").shape.empty());
    tied_model other({s, {.type = ts::dtype::f64}});
    other.load(folder / "once.safetensors");
    CHECK(numbers_in(other.state_dict()) == numbers_in(model.state_dict()));
}

TEST_CASE("a member can be replaced, and the weights that still fit be loaded") {
    const ts::stream s;
    const scratch_folder folder;
    const two_layers trained(s);
    trained.save(folder / "model.safetensors");
    two_layers model(s);
    model.head = modules::linear(model.child("head"), 12, 5);
    const std::vector<double> before = numbers_in(model.state_dict());
    check_refused<ts::io_error>([&] { model.load(folder / "model.safetensors"); }, {"head.weight"});
    CHECK(numbers_in(model.state_dict()) == before);
    CHECK(model.load_partial(folder / "model.safetensors").mismatched.size() == 2);
    CHECK(numbers_in(model.hidden.state_dict()) == numbers_in(trained.hidden.state_dict()));
}

TEST_CASE("a module that has been moved from refuses every use until it is assigned to") {
    const ts::stream s;
    const ndarray x = sample_floats(s, {1, 2, 32});
    const auto check_moved = [](auto model, const auto& use) {
        const auto heir = std::move(model);
        // NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
        check_refused([&] { use(model); }, {"moved from"});
        check_refused([&] { model.parameters(); }, {"moved from"});
        // NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
        model = heir;
        use(model);
    };
    const auto call = [&](const auto& model) { model(x); };
    check_moved(two_layers(s), call);
    check_moved(modules::multihead_attention(s, 32, 2), call);
    check_moved(modules::gru(s, 32, 2), call);
    check_moved(modules::sequential(s), call);
    check_moved(modules::linear(s, 1, 1), [](const auto& layer) { layer.weight(); });
    check_moved(modules::noise(s), [](const auto& source) { source.key(); });
    check_moved(modules::list<two_layers>(s, 1), [](const auto& all) { all[0]; });
}

TEST_CASE("containers number their members, and the summary lists them") {
    const ts::stream s;
    modules::sequential model(s);
    model.add<modules::linear>(200, 6).add(ts::relu{}).add<stateful_block>();
    CHECK(model.summary() == R"(model                 1,260
  0: linear(200, 6)   1,206
  2                      54
    fc: linear(6, 6)     42
    norm: batch_norm(6)  12
    drop: dropout(0.25)
1,260 trainable parameters, in float32
)");
    CHECK(names_in(model.state_dict()) ==
          std::vector<std::string>{"0.bias", "0.weight", "2.fc.bias", "2.fc.weight", "2.norm.bias",
                                   "2.norm.num_batches_tracked", "2.norm.running_mean",
                                   "2.norm.running_var", "2.norm.weight"});

    const ndarray x = sample_floats(s, {4, 200});
    const auto result = [&] { return model(x).values<double>(); };
    CHECK(result() != result());
    const modules::sequential copy = model;
    model.eval();
    CHECK(!copy.training());
    const std::vector<double> state = numbers_in(model.state());
    CHECK(result() == result());
    CHECK(numbers_in(model.state()) == state);
}

TEST_CASE("without Winograd's algorithm, a convolution module spreads a NaN over one window") {
    const ts::stream s;
    const modules::conv2d conv(s, 16, 16, 3, {.padding = 1, .winograd = false});
    const ndarray x = ts::zeros(s, {1, 16, 16, 16}, ts::dtype::f32);
    x.assign({0, 0, 5, 5}, std::numeric_limits<double>::quiet_NaN());
    CHECK(ts::count_nonzero(ts::isnan(conv(x))).item<int>() == 16 * 3 * 3);
}

TEST_CASE("a compiled module follows its weights, and refuses to repeat one mask") {
    const ts::stream s;
    stateful_block model(s);
    const ndarray x = sample_floats(s, {4, 6});
    check_refused([&] { ts::compile(model.drop)(x); }, {"compile", "eval()"});
    model.eval();
    const auto compiled = ts::compile(model);
    for (int round = 0; round < 4; ++round) {
        model.fc.weight().assign(sample_floats(s, {6, 6}, round));
        check_values(compiled(x), model(x).values<double>(), {1e-5});
    }
}

TEST_CASE("modules refuse what cannot be meant") {
    const ts::stream s;
    two_layers model(s);
    const ndarray x = ts::ones(s, {2, 3, 5});
    check_refused([&] { model(x); }, {"linear", "32", "[2, 3, 5]"});
    check_refused([&] { model(ts::arange(s, 32)); }, {"linear", "floats", "int64"});
    check_refused([&] { two_layers({s, {.type = ts::dtype::i32}}); }, {"module", "int32"});
    check_refused([&] { model.child("a.b"); }, {"a.b", "dot"});
    check_refused([&] { model.head.add_module("loop", model); }, {"loop", "itself"});
    check_refused([&] { model.head.add_parameter("bias", x); }, {"two", "bias"});
    check_refused([&] { nn::optimizer<ts::half, nn::sgd>(model, {}); }, {"float32", "float16"});
    check_refused([&] { modules::conv2d(s, 3, 4, 3, {.groups = 2}); }, {"conv", "groups", "3"});
    check_refused([&] { modules::conv2d(s, 3, 4, {3, 3, 3}); }, {"conv", "2 spatial"});
    check_refused([&] { modules::multihead_attention(s, 6, 4); }, {"4 heads", "6"});
    check_refused([&] { modules::dropout(s, 1.5); }, {"dropout", "1.5"});
    check_refused([&] { modules::embedding(s, 4, 4, {4}); }, {"padding_idx", "4 rows"});
    check_refused([&] { modules::instance_norm(s, 5)(x); }, {"instance_norm", "[2, 3, 5]"});
    check_refused([&] { modules::lstm(s, 5, 2)(x, {.hidden = x}); }, {"lstm", "[1, 2, 2]"});

    // A layer that could not be made leaves its name free.
    check_refused([&] { modules::linear(model.child("extra"), 0, 1); }, {"linear", "positive"});
    const modules::linear extra(model.child("extra"), 1, 1);
    CHECK(model.parameters().size() == 6);
    const modules::linear namesake(model.child("head"), 1, 1);
    check_refused([&] { model.parameters(); }, {"two modules", "head"});
}
