// As job.cpp, for what is built on arrays. Its argument is the folder of the test data, and the
// exit status is the number of faults.

#include <tessel/fft.hpp>
#include <tessel/linalg.hpp>
#include <tessel/onnx.hpp>
#include <tessel/sparse.hpp>

#include <cstdio>
#include <string>

namespace {

namespace ts = tessel;
using ts::ndarray;

int faults = 0;

void expect_close(const ndarray& got, const ndarray& want, double allowed,
                  const std::string& what) {
    const auto error = ts::amax(ts::abs(got - want)).item<double>();
    if (error <= allowed) return;
    std::printf("wrong by %g: %s\n", error, what.c_str());
    ++faults;
}

void check_gradients(const ts::stream& s) {
    const ndarray t = ts::normal(s, {1000}, {1});
    auto slope = ts::compile(ts::grad([](const ndarray& x) { return ts::sum(ts::sin(x) * x); }));
    expect_close(slope(t), ts::cos(t) * t + ts::sin(t), 1e-12, "a compiled gradient");
}

void check_transforms(const ts::stream& s) {
    for (const int length : {64, 360, 101}) {
        const ndarray signals = ts::normal(s, {5, length}, {2});
        const ndarray n = ts::arange(s, 1.0 * length);
        const ndarray angles = ts::expand_dims(n, 1) * n * (-2 * std::numbers::pi / length);
        const ndarray by_definition = ts::make_complex(ts::matmul(signals, ts::cos(angles)),
                                                       ts::matmul(signals, ts::sin(angles)));
        expect_close(ts::fft::rfft(signals),
                     by_definition[{ts::ellipsis, ts::range(0, length / 2 + 1)}], 1e-9, "rfft");
    }
}

void check_solvers(const ts::stream& s) {
    const ndarray root = ts::normal(s, {70, 70}, {3});
    const ndarray a = ts::matmul(root, ts::matrix_transpose(root)) + 70 * ts::eye(s, 70);
    const ndarray b = ts::normal(s, {70}, {4});
    expect_close(ts::matmul(a, ts::linalg::solve(a, b)), b, 1e-11, "solve");

    const auto [values, vectors] = ts::linalg::eigh(a);
    expect_close(ts::matmul(a, vectors), vectors * values, 1e-10, "eigh");

    const auto solved = ts::sparse::cg(ts::sparse::from_dense(a), b, {.tolerance = 1e-12});
    expect_close(ts::matmul(a, solved.solution), b, 1e-10, "cg");
}

/// The stored outputs are ONNX Runtime's.
void check_model(const ts::stream& s, const std::string& stem) {
    const ts::onnx::model model(s, stem + ".onnx");
    const auto stored = [&](const std::string& key) {
        return ts::load_ndarray(s, stem + ".safetensors", "a." + key);
    };
    ts::onnx::named_arrays inputs;
    for (const auto& input : model.inputs()) inputs[input.name] = stored(input.name);
    expect_close(model(inputs).at("y"), stored("y"), 1e-4, stem);
}

} // namespace

int main(int argc, char** argv) try {
    const std::string data = argc > 1 ? argv[1] : ".";
    const ts::stream s;
    check_gradients(s);
    check_transforms(s);
    check_solvers(s);
    for (const char* name : {"resnet", "mobilenet", "encoder"})
        check_model(s, data + "/onnx/" + name);
    std::printf("%d faults\n", faults);
    return faults;
} catch (const std::exception& error) {
    std::printf("%s\n", error.what());
    return 1;
}
