// Forms of operators that ONNX's conformance cases lack. The listed values are ONNX Runtime's.
#include "onnx/builder.hpp"

namespace {

/// Gives the output y of a graph whose input x is a 4 by 5 image of the numbers 7 i mod 20.
ndarray applied_to_image(graph g, int opset = 18) {
    const ts::stream s;
    g.opset = opset;
    const ndarray x = ts::reshape(ts::astype(ts::arange(s, 20) * 7 % 20, dtype::f32), {1, 1, 4, 5});
    return g.input("x").output("y").load(s)({{"x", x}}).at("y");
}

ts::any_dims shape_of_result(graph g, const ts::array_shape& input) {
    const ts::stream s;
    return g.input("x")
        .output("y")
        .load(s)({{"x", ts::zeros(s, input, dtype::f32)}})
        .at("y")
        .shape();
}

} // namespace

TEST_CASE("an empty batch, as of no detections, keeps its other extents") {
    CHECK(shape_of_result(graph().integers("to", {0, 3, -1}).node("Reshape", {"x", "to"}, {"y"}),
                          {0, 3, 4, 2}) == ts::any_dims{0, 3, 8});
    graph g = graph().floats("scales", {4}, {1, 1, 2, 2}).integers("sizes", {0, 3, 8, 4});
    for (const names& inputs : {names{"x", "", "scales"}, names{"x", "", "", "sizes"}})
        CHECK(shape_of_result(graph(g).node("Resize", inputs, {"y"}), {0, 3, 4, 2}) ==
              ts::any_dims{0, 3, 8, 4});
    for (const char* type : {"DynamicQuantizeLinear", "Hardmax"})
        CHECK(shape_of_result(graph().node(type, {"x"}, {"y"}), {3, 0}) == ts::any_dims{3, 0});
}

TEST_CASE("Resize has the nearest pixels of opsets 10 and 11") {
    check_array(applied_to_image(graph()
                                     .floats("scales", {4}, {1, 1, 1.5F, 0.6F})
                                     .node("Resize", {"x", "scales"}, {"y"}),
                                 10),
                {0, 14, 8, 0, 14, 8, 15, 9, 3, 10, 4, 18, 10, 4, 18, 5, 19, 13});
    const auto as_tensorflow = [](const char* rounding) {
        graph g = graph().floats("scales", {4}, {1, 1, 0.5F, 1.4F});
        g.node("Resize", {"x", "", "scales"}, {"y"},
               {text("coordinate_transformation_mode", "tf_half_pixel_for_nn"),
                text("nearest_mode", rounding)});
        return applied_to_image(g, 11);
    };
    check_array(as_tensorflow("floor"), {15, 2, 2, 9, 16, 16, 3, 5, 12, 12, 19, 6, 6, 13});
    check_refused([&] { as_tensorflow("ceil"); }, {"tf_half_pixel_for_nn needs"});
}

TEST_CASE("MaxUnpool inverts a MaxPool that has left out a column") {
    const std::vector window{list("kernel_shape", {2, 2}), list("strides", {2, 2})};
    graph g =
        graph().node("MaxPool", {"x"}, {"best", "indices"}, window).node("Shape", {"x"}, {"shape"});
    check_array(applied_to_image(g.node("MaxUnpool", {"best", "indices", "shape"}, {"y"}, window)),
                {0, 0, 0, 0, 0, 15, 0, 0, 16, 0, 0, 17, 0, 0, 0, 0, 0, 19, 0, 0});
}

TEST_CASE("RoiAlign takes regions that have no width or that leave the image") {
    const auto aligned = [](const char* mode, float last = 2) {
        graph g = graph()
                      .floats("regions", {3, 4}, {0.5F, 1, 4, 3.5F, 2, 2, 2, 3, 3, -3, 9, last})
                      .integers("owners", {0, 0, 0});
        return applied_to_image(g.node("RoiAlign", {"x", "regions", "owners"}, {"y"},
                                       {text("mode", mode), integer("output_width", 2)}));
    };
    check_array(aligned("avg"), {10.01389, 10.63194, 0, 0, 3.733333, 0}, {1e-5, 1e-5});
    check_array(aligned("max"), {8.765625, 13.75, 0, 0, 16, 0}, {1e-5, 1e-5});
    check_refused([&] { aligned("avg", std::nanf("")); }, {"a region cannot reach"});
}

TEST_CASE("BatchNormalization takes a vector as one channel") {
    const ts::stream s;
    graph g = graph().input("x").floats("one", {1}, {1}).floats("four", {1}, {4});
    g.node("BatchNormalization", {"x", "four", "one", "one", "four"}, {"y"},
           {number("epsilon", 0)});
    check_array(g.output("y").load(s)({{"x", floats(s, {1, 2, 3})}}).at("y"), {1, 3, 5});
}

TEST_CASE("a key that two masks hide counts as much as one that a single mask hides") {
    const ts::stream s;
    graph g = graph().input("x").input("future").input("padding").floats("low", {}, {-1e9F});
    g.node("Transpose", {"x"}, {"keys"}, {list("perm", {0, 2, 1})})
        .node("MatMul", {"x", "keys"}, {"scores"})
        .node("Where", {"future", "low", "scores"}, {"causal"})
        .node("Where", {"padding", "low", "causal"}, {"masked"})
        .node("Softmax", {"masked"}, {"weights"})
        .node("MatMul", {"weights", "x"}, {"y"});
    const ndarray x = random_floats(s, {1, 4, 8});
    const ndarray key = ts::arange(s, 4);
    const ndarray y = g.output("y")
                          .load(s)({{"x", x},
                                    {"future", key > ts::expand_dims(key, 1)},
                                    {"padding", ts::reshape(key < 2, {1, 1, 4})}})
                          .at("y");
    // Every key of the first query is hidden, so it takes the plain mean of the values.
    CHECK(error_of(y[{0, 0}], ts::mean(x[0], 0)) < 1e-5);
}
