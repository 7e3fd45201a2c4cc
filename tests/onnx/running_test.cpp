// Calls, shapes that change, control flow, threads and gradients.
#include "onnx/builder.hpp"

#include <thread>

namespace {

/// relu(x w + b), flattened by way of its own shape.
graph layer_graph() {
    graph g =
        graph().input("x", float_code, numbers{-1, 32}).random("w", {32, 40}).random("b", {40});
    g.node("Gemm", {"x", "w", "b"}, {"z"})
        .node("Relu", {"z"}, {"r"})
        .node("Shape", {"r"}, {"shape"});
    return g.node("ReduceProd", {"shape"}, {"size"})
        .node("Reshape", {"r", "size"}, {"y"})
        .output("y");
}

ndarray layer_formula(const onnx::named_arrays& weights, const ndarray& x) {
    return ts::reshape(ts::relu{}(ts::matmul(x, weights.at("w")) + weights.at("b")), -1);
}

} // namespace

TEST_CASE("a wrong call names what was expected") {
    const ts::stream s;
    const onnx::model model = layer_graph().load(s);
    const auto check = [&](const onnx::named_arrays& inputs,
                           std::initializer_list<const char*> parts) {
        check_refused([&] { model(inputs); }, parts);
    };
    const ndarray x = random_floats(s, {2, 32});
    check({}, {R"("x" is missing)", "x: float32 [batch, 32]"});
    check({{"x", x}, {"pixels", x}}, {R"("pixels")", "x: float32 [batch, 32]"});
    check({{"x", random_floats(s, {2, 31})}}, {"x: float32 [batch, 32]", "float32 [2, 31]"});
    check({{"x", ts::zeros(s, {2, 32})}}, {"float64 [2, 32]"});
    check({{"x", x}, {"w", x}}, {R"("w" must be float32 [32, 40])"});
    check({{"x", ndarray()}}, {"holds no array"});
    check_refused([&] { layer_graph().load(s, {.precision = ts::precision::int8}); }, {"quantize"});

    const onnx::model sum =
        graph().input("a").input("b").node("Add", {"a", "b"}, {"y"}).output("y").load(s);
    check_refused([&] { sum({{"a", x}, {"b", floats(s, {1, 2, 3})}}); },
                  {R"(Add "y_node")", "[2, 32]", "[3]"});
}

TEST_CASE("shapes may change without end, in bounded memory") {
    const ts::stream s;
    const onnx::model model = layer_graph().load(s);
    const ndarray rows = random_floats(s, {80, 32});
    const ndarray want = layer_formula(model.weights(), rows);
    std::size_t early = 0;
    for (index_t n = 0; n < 80; ++n) {
        {
            const ndarray y = model({{"x", rows[ts::range(0, n)]}}).at("y");
            REQUIRE(y.size() == 40 * n);
            if (n % 16 == 1) CHECK(error_of(y, want[ts::range(0, 40 * n)]) < 1e-5);
        }
        if (n == 1) early = ts::memory_pool(s).statistics().used;
    }
    CHECK(ts::memory_pool(s).statistics().used == early); // all the plans share the packed weights
    CHECK(count_of(model.explain({{"x", rows}}), "by itself") == 0);
}

TEST_CASE("Slice takes the largest integers for the ends") {
    const ts::stream s;
    constexpr index_t most = std::numeric_limits<index_t>::max();
    graph g = graph()
                  .input("x")
                  .integers("one", {1})
                  .integers("back", {-1})
                  .integers("most", {most})
                  .integers("least", {-most - 1});
    g.node("Slice", {"x", "one", "most"}, {"a"})
        .node("Slice", {"x", "back", "least", "", "back"}, {"b"});
    const auto y = g.output("a").output("b").load(s)({{"x", floats(s, {1, 2, 3})}});
    check_array(y.at("a"), {2, 3});
    check_array(y.at("b"), {3, 2, 1});
}

TEST_CASE("Det takes a batch, and needs no cuSOLVER") {
    const ts::stream s;
    const onnx::model model = graph().input("x").node("Det", {"x"}, {"y"}).output("y").load(s);
    for (const index_t n : {2, 10}) {
        const ndarray swaps = ts::flip(ts::eye(s, n, n, {.type = dtype::f32}), 0);
        const ndarray x = ts::stack({swaps * 2, swaps * 0});
        check_array(model({{"x", x}}).at("y"), {-std::pow(2, n), 0});
    }
}

TEST_CASE("the host's shape arithmetic agrees with the device's") {
    const ts::stream s;
    const numbers a{7, -7, 7, -7, 0, 5}, b{2, 2, -2, -2, 3, 5};
    for (const std::string type :
         {"Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Equal", "Less", "GreaterOrEqual"}) {
        INFO(type);
        const graph g = graph().node(type, {"a", "b"}, {"y"}).output("y");
        const onnx::model on_host = graph(g).integers("a", a).integers("b", b).load(s);
        const onnx::model on_device = graph(g).input("a").input("b").load(s);
        CHECK(on_host.explain({}).empty());
        CHECK(on_host({}).at("y").values<index_t>() ==
              on_device({{"a", ts::asarray(s, a)}, {"b", ts::asarray(s, b)}})
                  .at("y")
                  .values<index_t>());
    }
}

TEST_CASE("the host reduces shapes, so that what depends on them stays in the plan") {
    const ts::stream s;
    for (const auto& [type, want] : std::map<std::string, index_t>{
             {"ReduceMin", 2}, {"ReduceMax", 5}, {"ReduceSum", 10}, {"ReduceProd", 30}}) {
        INFO(type);
        graph g = graph().input("x").integers("one", {1}).floats("least", {}, {1.5F});
        g.node("Shape", {"x"}, {"shape"}).node(type, {"shape"}, {"a"});
        g.node("Cast", {"a"}, {"b"}, {integer("to", float_code)})
            .node("Max", {"b", "least"}, {"c"});
        g.node("Cast", {"c"}, {"d"}, {integer("to", int64_code)});
        g.node("Concat", {"one", "d"}, {"e"}, {integer("axis", 0)})
            .node("ConstantOfShape", {"e"}, {"y"});
        const onnx::model model = g.output("y").load(s);
        const onnx::named_arrays x{{"x", random_floats(s, {3, 5, 2})}};
        CHECK(model(x).at("y").shape() == ts::any_dims{1, want});
        CHECK(count_of(model.explain(x), "by itself") == 0);
    }
}

TEST_CASE("results are the caller's own") {
    const ts::stream s;
    graph g =
        graph().input("x").random("w", {20}).integers("size", {100}).node("Neg", {"w"}, {"folded"});
    g.node("ConstantOfShape", {"size"}, {"zeros"})
        .node("Abs", {"x"}, {"a"})
        .node("Identity", {"a"}, {"b"});
    for (const char* name : {"x", "w", "folded", "zeros", "a", "b"}) g.output(name);
    const onnx::model model = g.load(s);
    const ndarray x = floats(s, {1, 2});
    for (int round = 0; round < 4; ++round) {
        for (const auto& [name, y] : model({{"x", x}})) {
            CHECK(ts::amax(y).item<float>() < 9);
            y.assign(9);
        }
    }
}

TEST_CASE("shapes may depend on data") {
    const ts::stream s;
    graph g = graph().input("x").floats("zero", {}, {0}).node("Greater", {"x", "zero"}, {"kept"});
    g.node("Compress", {"x", "kept"}, {"positive"}).node("Shape", {"positive"}, {"count"});
    g.node("Cast", {"count"}, {"n"}, {integer("to", float_code)})
        .node("Div", {"positive", "n"}, {"y"});
    const onnx::model model = g.output("y").load(s);
    check_array(model({{"x", floats(s, {4, -1, 8})}}).at("y"), {2, 4});
    check_array(model({{"x", floats(s, {-4, 1, -8})}}).at("y"), {1});
    CHECK(count_of(model.profile({{"x", floats(s, {1})}}), R"(Compress "positive_node")") == 1);
}

TEST_CASE("a branch follows data or shapes") {
    const ts::stream s;
    const message yes = graph().node("Neg", {"x"}, {"a"}).output("a").as("then_branch");
    const message no = graph().node("Add", {"x", "x"}, {"b"}).output("b").as("else_branch");
    for (const std::string measure : {"Size", "ReduceSum"}) {
        graph g = graph()
                      .input("x")
                      .index("two", 2)
                      .node(measure, {"x"}, {"m"})
                      .node("Greater", {"m", "two"}, {"c"});
        const onnx::model model = g.node("If", {"c"}, {"y"}, {yes, no}).output("y").load(s);
        const ndarray three = ts::asarray(s, {1, 1, 1}), two = ts::asarray(s, {1, 1});
        check_array(model({{"x", three}}).at("y"), {-1, -1, -1});
        check_array(model({{"x", two}}).at("y"), {2, 2});
        CHECK(count_of(model.explain({{"x", two}}), "by itself") == (measure == "Size" ? 0 : 1));
    }
}

TEST_CASE("a loop carries tensors and sequences until its condition fails") {
    const ts::stream s;
    graph body =
        graph().input("i").input("go").input("v").input("seen").node("Mul", {"v", "x"}, {"next"});
    body.node("Less", {"next", "limit"}, {"more"})
        .node("SequenceInsert", {"seen", "next"}, {"longer"});
    body.output("more").output("next").output("longer").output("i");
    graph g = graph()
                  .input("x")
                  .input("start")
                  .floats("limit", {}, {20})
                  .index("trips", 5)
                  .node("SequenceConstruct", {"x"}, {"first"});
    g.node("Loop", {"trips", "start", "x", "first"}, {"last", "all", "steps"}, {body.as("body")});
    g.node("ConcatFromSequence", {"all"}, {"powers"}, {integer("axis", 0), integer("new_axis", 1)});
    const onnx::model model = g.output("last").output("powers").output("steps").load(s);
    const auto run = [&](float x, bool start) {
        return model({{"x", floats(s, x)}, {"start", ts::full(s, {}, start)}});
    };
    check_array(run(3, true).at("powers"), {3, 9, 27});
    check_array(run(1, true).at("steps"), {0, 1, 2, 3, 4});
    check_array(run(3, false).at("last"), {3});
    CHECK(run(3, false).at("steps").size() == 0);

    const auto power = [&](const ndarray& x) {
        return model({{"x", x}, {"start", ts::full(s, {}, true)}}).at("last");
    };
    check_array(ts::grad(power)(floats(s, 3)), {27});
}

TEST_CASE("sequences can be split, mapped and edited") {
    const ts::stream s;
    const message body =
        graph().input("item").node("Mul", {"item", "item"}, {"square"}).output("square").as("body");
    graph g = graph()
                  .input("x")
                  .index("first", 0)
                  .index("last", -1)
                  .node("SplitToSequence", {"x"}, {"items"});
    g.node("SequenceMap", {"items"}, {"squares"}, {body})
        .node("SequenceErase", {"squares", "first"}, {"rest"});
    g.node("SequenceAt", {"rest", "last"}, {"y"}).node("SequenceLength", {"rest"}, {"n"});
    const auto y = g.output("y").output("n").load(s)({{"x", floats(s, {1, 2, 3})}});
    check_array(y.at("y"), {9});
    check_array(y.at("n"), {2});
}

TEST_CASE("random operators draw anew in each call") {
    const ts::stream s;
    graph g = graph().input("x").node("RandomNormalLike", {"x"}, {"normal"},
                                      {number("mean", 5), number("scale", 2)});
    g.node("RandomUniform", {}, {"uniform"}, {list("shape", {2000}), number("high", 4)})
        .node("Bernoulli", {"x"}, {"coins"});
    g.floats("logits", {1, 2}, {0, std::log(3.0F)})
        .node("Multinomial", {"logits"}, {"picks"}, {integer("sample_size", 2000)});
    const onnx::model model =
        g.output("normal").output("uniform").output("coins").output("picks").load(s);
    const onnx::named_arrays x{{"x", ts::full(s, 2000, 0.25, dtype::f32)}};
    const auto first = model(x), second = model(x);
    for (const auto& [name, mean] : std::map<std::string, double>{
             {"normal", 5}, {"uniform", 2}, {"coins", 0.25}, {"picks", 0.75}}) {
        check_array(ts::mean(first.at(name)), {mean}, {0.03, 0.04});
        CHECK(ts::any(first.at(name) != second.at(name)).item<bool>());
    }
}

TEST_CASE("threads share one model") {
    const ts::stream s;
    const onnx::model model = layer_graph().load(s);
    const ndarray rows = random_floats(s, {8, 32});
    const ndarray want = layer_formula(model.weights(), rows);
    std::vector<ndarray> got(4);
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (index_t t = 0; t < 4; ++t) {
        threads.emplace_back([&, t] {
            for (index_t i = 0; i < 16; ++i)
                got[t] = model({{"x", rows[ts::range(0, (i + t) % 8 + 1)]}}).at("y");
        });
    }
    for (std::thread& thread : threads) thread.join();
    for (const ndarray& y : got) CHECK(error_of(y, want[ts::range(0, y.size())]) < 1e-5);
}

TEST_CASE("gradients reach the inputs and the weights, and compile sees through a model") {
    const ts::stream s;
    const onnx::model model = layer_graph().load(s);
    const ndarray x = random_floats(s, {3, 32}), w = model.weights().at("w"),
                  b = model.weights().at("b");
    const auto by_model = [&](const ndarray& in, const ndarray& weight) {
        return ts::sum(ts::square(model({{"x", in}, {"w", weight}}).at("y")));
    };
    const auto by_formula = [&](const ndarray& in, const ndarray& weight) {
        return ts::sum(ts::square(layer_formula({{"w", weight}, {"b", b}}, in)));
    };
    const auto [dx, dw] = ts::grad<0, 1>(by_model)(x, w);
    const auto [want_dx, want_dw] = ts::grad<0, 1>(by_formula)(x, w);
    CHECK(error_of(dx, want_dx) < 1e-5);
    CHECK(error_of(dw, want_dw) < 1e-5);
    CHECK(error_of(ts::compile(by_model)(x, 2 * w), by_formula(x, 2 * w)) < 1e-5);
}
