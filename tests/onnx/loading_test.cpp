// What the loader accepts, and how it refuses the rest.
#include "onnx/builder.hpp"
#include "support/files.hpp"

namespace {

void check_refused_file(const std::string& bytes, std::initializer_list<const char*> parts) {
    check_refused<ts::io_error>([&] { onnx::model(ts::stream(), std::as_bytes(std::span(bytes))); },
                                parts);
}

graph relu_graph() { return graph().input("x").node("Relu", {"x"}, {"y"}).output("y"); }

/// y = x + w, for 3 floats of w that lie at byte 4 of `location`.
graph with_external(const std::string& location) {
    const auto entry = [](const char* key, const std::string& value) {
        return message().text(1, key).text(2, value);
    };
    message w = tensor_header("w", float_code, {3}).integer(14, 1);
    w.nested(13, entry("location", location)).nested(13, entry("offset", "4"));
    return graph().input("x").initializer(w).node("Add", {"x", "w"}, {"y"}).output("y");
}

/// A function of the domain "my" from x to y.
message function_of(const std::string& name, const std::vector<message>& nodes) {
    message f = message().text(1, name).text(10, "my").text(4, "x").text(5, "y");
    for (const message& n : nodes) f.nested(7, n);
    return f;
}

} // namespace

TEST_CASE("a model lists its inputs, outputs, weights and metadata") {
    const ts::stream s;
    graph g = graph().input("x", float_code, numbers{-1, 3}).input("w").floats("w", {3}, {1, 2, 3});
    g.node("Mul", {"x", "w"}, {"y"}).output("y");
    g.functions.nested(14, message().text(1, "author").text(2, "me"));
    const onnx::model model = g.load(s);
    REQUIRE(model.inputs().size() == 1);
    CHECK(to_string(model.inputs()[0]) == "x: float32 [batch, 3]");
    CHECK(to_string(model.outputs().at(0)) == "y: any type of any shape");
    CHECK(model.metadata().at("author") == "me");
    check_array(model.weights().at("w"), {1, 2, 3});
}

TEST_CASE("one error lists all that is unsupported, with the nodes' names") {
    graph g = graph().input("x").input("words", 8).node("Frobnicate", {"x"}, {"a"});
    g.node("my.Op", {"a"}, {"b"}).node("Relu", {"b"}, {"c"}, {integer("leaky", 1)});
    g.node("Pad", {"c"}, {"d"}, {text("mode", "mirror")})
        .node("Elu", {"d"}, {"e"}, {integer("alpha", 1)});
    g.node("Cast", {"e"}, {"f"}, {integer("to", 17)})
        .node("Concat", {"f"}, {"g"})
        .node("Add", {"g"}, {"h"});
    const message branch = graph().node("Hidden", {"h"}, {"i"}).output("i").contents;
    g.node("If", {"x"}, {"y"},
           {graph{branch, {}}.as("then_branch"), graph{branch, {}}.as("else_branch")});
    check_refused_file(g.output("y").file(),
                       {R"(the operator Frobnicate is not supported: "a_node")", "my.Op", "Hidden",
                        R"(Relu's attribute "leaky" is not supported: "c_node")",
                        R"("mode" is "mirror", and not one of)", R"("alpha" has the wrong type)",
                        "unsupported type float8", R"("axis" is missing)",
                        R"(Add's input "b" is missing)",
                        R"(an input is of the type string: "words")"});
}

TEST_CASE("every truncation of a file is refused") {
    const std::string whole = graph(relu_graph()).random("w", {5}).file();
    for (std::size_t size = 0; size < whole.size(); ++size)
        check_refused_file(whole.substr(0, size), {"truncated"});
}

TEST_CASE("a file that is not a valid model is refused with the cause") {
    check_refused_file("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
                       {"Git LFS"});
    check_refused_file("just some notes", {"not an ONNX model"});
    check_refused_file(graph()
                           .input("x")
                           .node("Add", {"x", "b"}, {"a"})
                           .node("Neg", {"a"}, {"b"})
                           .output("b")
                           .file(),
                       {"cycle"});
    check_refused_file(relu_graph().node("Neg", {"x"}, {"y"}).file(), {R"("y" is defined twice)"});
    check_refused_file(relu_graph().output("z").file(), {R"(nothing defines the value "z")"});
    check_refused_file(relu_graph().floats("w", {index_t{1} << 40}, {1}).file(),
                       {R"("w")", "but has 4"});
    check_refused_file(relu_graph().floats("w", {-1}, {1}).file(), {"impossible shape"});
    check_refused_file(relu_graph().floats("w", numbers(9, 1), {1}).file(), {"9 axes"});
    for (const int opset : {6, 28})
        check_refused_file(graph{relu_graph().contents, {}, opset}.file(), {"only 7 to 27"});
    check_refused<ts::io_error>([] { onnx::model(ts::stream(), "no/such.onnx"); },
                                {"no/such.onnx"});
}

TEST_CASE("nesting and expansion have limits") {
    graph nested = relu_graph();
    for (int depth = 0; depth < 33; ++depth)
        nested = graph().node("Loop", {}, {"y"}, {nested.as("body")});
    check_refused_file(nested.file(), {"deeper than the limit of 32"});

    graph g = graph().input("x").node("my.F0", {"x"}, {"y"}).output("y");
    graph endless = g;
    endless.functions.nested(25, function_of("F0", {node_of("my.F0", {"x"}, {"y"})}));
    check_refused_file(endless.file(), {"calls itself"});

    for (int i = 0; i < 30; ++i) { // each calls the next one twice
        const std::string next = "my.F" + std::to_string(i + 1);
        g.functions.nested(25, function_of("F" + std::to_string(i), {node_of(next, {"x"}, {"t"}),
                                                                     node_of(next, {"t"}, {"y"})}));
    }
    check_refused_file(g.file(), {"expand to more than the limit"});
}

TEST_CASE("external data is read from the model's folder, and from nowhere else") {
    const ts::stream s;
    const scratch_folder folder;
    std::filesystem::create_directory(folder / "model");
    const std::string data = raw_bytes(std::vector<float>{0, 1, 2, 3});
    const std::string outside = folder.write("outside.bin", data);
    folder.write("model/w.bin", data);
    folder.write("model/short.bin", data.substr(0, 15));
    folder.write("model/pointer.bin", "version https://git-lfs.github.com/spec/v1\n");
    std::filesystem::create_symlink(outside, folder / "model/link.bin");
    const auto load = [&](const std::string& location) {
        return onnx::model(s, folder.write("model/m.onnx", with_external(location).file()));
    };
    check_array(load("w.bin")({{"x", floats(s, {10, 10, 10})}}).at("y"), {11, 12, 13});
    for (const std::string& location : names{"../outside.bin", outside, "link.bin"})
        check_refused<ts::io_error>([&] { load(location); }, {"leaves the model's folder"});
    check_refused<ts::io_error>([&] { load("gone.bin"); }, {"gone.bin", "missing"});
    check_refused<ts::io_error>([&] { load("short.bin"); }, {"truncated"});
    check_refused<ts::io_error>([&] { load("pointer.bin"); }, {"Git LFS"});
    check_refused_file(with_external("w.bin").file(), {"load the model from its path"});
}

TEST_CASE("functions are inlined with their attributes and defaults") {
    const ts::stream s;
    graph g = graph().input("x").node("my.Leak", {"x"}, {"a"}, {number("slope", 0.5F)});
    g.node("my.Leak", {"a"}, {"y"}).output("y");
    const message reference = attribute("alpha", 1).text(21, "slope");
    g.functions.nested(25, function_of("Leak", {node_of("LeakyRelu", {"x"}, {"y"}, {reference})})
                               .nested(11, number("slope", 0.25F)));
    check_array(g.load(s)({{"x", floats(s, {-8, 8})}}).at("y"), {-1, 8});
    check_refused_file(g.node("my.Leak", {"x"}, {"z"}, {number("slop", 1)}).file(),
                       {R"(no attribute "slop")"});
}

TEST_CASE("nodes may come in any order, and a chain may be long") {
    const ts::stream s;
    graph g = graph().input("v0").output("v3000");
    for (int i = 3000; i > 0; --i)
        g.node("Identity", {"v" + std::to_string(i - 1)}, {"v" + std::to_string(i)});
    check_array(g.load(s)({{"v0", floats(s, {7})}}).at("v3000"), {7});
}

TEST_CASE("4-bit weights can be dequantised") {
    const ts::stream s;
    graph g = graph()
                  .initializer(tensor_header("w", 22, {3}).text(9, "\xf7\x08"))
                  .floats("scale", {}, {0.5F});
    check_array(
        graph(g).node("DequantizeLinear", {"w", "scale"}, {"y"}).output("y").load(s)({}).at("y"),
        {3.5, -0.5, -4});
    const auto branching = [&](const graph& branch) {
        return graph(g)
            .input("c")
            .node("If", {"c"}, {"y"}, {branch.as("then_branch"), branch.as("else_branch")})
            .output("y");
    };
    const onnx::model branched =
        branching(graph().node("DequantizeLinear", {"w", "scale"}, {"a"}).output("a")).load(s);
    const ndarray yes = ts::full(s, {}, true);
    check_array(branched({{"c", yes}}).at("y"), {3.5, -0.5, -4});
    check_array(branched({{"c", yes}, {"scale", floats(s, 1)}}).at("y"), {7, -1, -8});
    check_refused_file(branching(graph().node("Neg", {"w"}, {"a"}).output("a")).file(),
                       {"only DequantizeLinear"});
    check_refused_file(g.node("Neg", {"w"}, {"y"}).output("y").file(), {"only DequantizeLinear"});
}

TEST_CASE("a model of another domain is refused for its operators, whatever its opsets") {
    graph g = graph().input("x").node("ai.onnx.ml.Scaler", {"x"}, {"y"}).output("y");
    const message other = message().text(1, "ai.onnx.ml").integer(2, 1);
    check_refused_file(message().integer(1, 10).nested(7, g.contents).nested(8, other).bytes,
                       {"ai.onnx.ml.Scaler is not supported"});
    g.opset = 1;
    check_refused_file(g.node("Identity", {"y"}, {"z"}).file(),
                       {"ai.onnx.ml.Scaler is not supported", "opset 1", R"("z_node")"});
}

TEST_CASE("a program can leave families out, and add operators of its own") {
    const ts::stream s;
    const std::string bytes = graph().input("x").node("Softmax", {"x"}, {"y"}).output("y").file();
    check_refused<ts::io_error>(
        [&] { onnx::model(s, std::as_bytes(std::span(bytes)), {}, {onnx::math_operators()}); },
        {"Softmax"});

    const auto scale = [](const std::vector<ndarray>& in, const onnx::attribute_map& a) {
        return std::vector{in[0] * std::get<float>(a.at("by")) + ts::amax(in[0]).item<float>()};
    };
    const onnx::options options{.custom_operators = {{"my", "Scale", {"by"}, scale}}};
    graph g = graph()
                  .input("x")
                  .node("Neg", {"x"}, {"a"})
                  .node("my.Scale", {"a"}, {"b"}, {number("by", 3)});
    g.node("Abs", {"b"}, {"y"}).output("y");
    check_array(g.load(s, options)({{"x", floats(s, {1, 2})}}).at("y"), {4, 7});
    g.node("my.Scale", {"x"}, {"z"}, {number("to", 3)});
    check_refused<ts::io_error>([&] { g.load(s, options); }, {R"("to" is not supported)"});
}

TEST_CASE("a weight that was dropped after packing is read again only from the same file") {
    const ts::stream s;
    const scratch_folder folder;
    const graph g =
        graph().input("x").random("w", {64, 64}).node("MatMul", {"x", "w"}, {"y"}).output("y");
    const ndarray want = g.load(s).weights().at("w");
    const onnx::model deleted(s, folder.write("a.onnx", g.file())),
        changed(s, folder.write("b.onnx", g.file()));
    const ndarray x = random_floats(s, {3, 64});
    for (const onnx::model& model : {deleted, changed}) model({{"x", x}});
    std::filesystem::remove(folder / "a.onnx");
    folder.write("b.onnx", "something else");
    CHECK(error_of(deleted.weights().at("w"), want) == 0);
    check_refused<ts::io_error>([&] { changed.weights(); }, {"has changed"});
    CHECK(error_of(changed({{"x", x[0]}}).at("y"), ts::matmul(x[0], want)) <
          1e-5); // a new shape needs no file
}
