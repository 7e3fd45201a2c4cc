// This group does not include <tessel/fft.hpp>, so on a GPU these run without cuFFT.

#include "onnx/builder.hpp"

TEST_CASE("DFT takes real and complex numbers, in either direction") {
    const ts::stream s;
    graph g;
    g.opset = 20;
    g.input("x", float_code).index("four", 4).index("axis", 1);
    g.node("DFT", {"x", "four"}, {"half"}, {integer("onesided", 1)}).output("half");
    g.node("DFT", {"half", "", "axis"}, {"real"}, {integer("onesided", 1), integer("inverse", 1)})
        .output("real");
    g.node("DFT", {"real"}, {"whole"}).output("whole");
    g.node("DFT", {"whole"}, {"back"}, {integer("inverse", 1)}).output("back");
    const onnx::model model = g.load(s);
    const auto y = model({{"x", ts::reshape(floats(s, {1, 2, 3}), {1, 3, 1})}});
    check_array(y.at("half"), {6, 0, -2, -2, 2, 0}, {1e-6});
    check_array(y.at("real"), {1, 2, 3, 0}, {1e-6});
    check_array(y.at("whole"), {6, 0, -2, -2, 2, 0, -2, 2}, {1e-6});
    check_array(y.at("back"), {1, 0, 2, 0, 3, 0, 0, 0}, {1e-6});
    check_refused<ts::error>([&] { model({{"x", random_floats(s, {1, 3, 3})}}); },
                             {"parts", "[1, 3, 3]"});
}

TEST_CASE("STFT transforms each windowed frame") {
    const ts::stream s;
    graph g;
    g.input("x", float_code).index("step", 2).floats("window", {2}, {1, 2});
    g.node("STFT", {"x", "step", "window"}, {"y"}).output("y");
    const ndarray y =
        g.load(s)({{"x", ts::reshape(floats(s, {1, 2, 3, 4, 5}), {1, 5, 1})}}).at("y");
    CHECK(to_string(y.shape()) == "[1, 2, 2, 2]");
    check_array(y, {5, 0, -3, 0, 11, 0, -5, 0}, {1e-6});
}
