// Runs the image functions for images.py: image_calls FOLDER.
//
// Line k of the standard input names a function and gives its options as numbers. The program reads
// x, dy and perhaps a weight and a bias from FOLDER/k.npz, and writes the result and the gradients
// to FOLDER/k-0.npy, FOLDER/k-1.npy and so on.

#include <tessel/ndarray.hpp>
#include <tessel/ndarray/channel_norms.hpp>
#include <tessel/ndarray/pooling.hpp>
#include <tessel/ndarray/resize.hpp>

#include <iostream>
#include <sstream>

namespace {

namespace ts = tessel;
using ts::ndarray;
using arrays = std::vector<ndarray>;

template <class T>
T next(std::istream& words) {
    T value{};
    words >> value;
    return value;
}

template <class T = ts::index_t>
std::vector<T> one_per_axis(std::istream& words, const ndarray& x) {
    std::vector<T> values(x.ndim() - 2);
    for (T& value : values) words >> value;
    return values;
}

ndarray norm(const std::string& name, std::istream& words, const arrays& a) {
    if (name == "group_norm") return ts::group_norm(a[0], next<int>(words), a[1], a[2]);
    if (name == "instance_norm") return ts::instance_norm(a[0], a[1], a[2]);
    // Evaluating after training also shows the running statistics.
    const ndarray mean = ts::zeros(a[0].stream(), a[1].shape(), a[1].type());
    const ndarray variance = ts::ones_like(mean);
    const ndarray trained = ts::batch_norm(a[0], mean, variance, a[1], a[2], {.training = true});
    return trained + ts::batch_norm(a[0], mean, variance, a[1], a[2]);
}

ndarray resize(const std::string& name, std::istream& words, const ndarray& x) {
    ts::resize_options options;
    const auto mode = next<std::string>(words);
    if (mode.ends_with("linear")) options.mode = ts::resize_mode::linear;
    if (mode == "bicubic") options.mode = ts::resize_mode::cubic;
    if (mode == "nearest-exact") {
        options.grid = ts::resize_grid::half_pixel;
        options.rounding = ts::resize_rounding::round_prefer_ceil;
    }
    if (next<bool>(words)) options.grid = ts::resize_grid::align_corners;
    options.antialias = next<bool>(words);
    if (name == "resize") return ts::resize(x, one_per_axis(words, x), options);
    options.scale_factor = one_per_axis<double>(words, x);
    return ts::resize(x, options);
}

ndarray pool(const std::string& name, std::istream& words, const ndarray& x) {
    const ts::per_axis size = one_per_axis(words, x);
    if (name == "adaptive_max_pool") return ts::adaptive_max_pool(x, size);
    if (name == "adaptive_avg_pool") return ts::adaptive_avg_pool(x, size);
    const ts::per_axis stride = one_per_axis(words, x);
    const ts::per_axis padding = one_per_axis(words, x);
    const bool ceil_mode = next<bool>(words);
    if (name == "max_pool")
        return ts::max_pool(x, size, {stride, padding, {}, one_per_axis(words, x), ceil_mode});
    return ts::avg_pool(x, size,
                        {.stride = stride,
                         .padding = padding,
                         .ceil_mode = ceil_mode,
                         .count_include_pad = next<bool>(words)});
}

} // namespace

int main(int, char** argv) {
    const ts::stream s;
    int number = 0;
    for (std::string line; std::getline(std::cin, line);) {
        std::istringstream words(line);
        const auto name = next<std::string>(words);
        const std::string stem = argv[1] + ("/" + std::to_string(number++));
        const auto load = [&](const char* key) { return ts::load_ndarray(s, stem + ".npz", key); };
        const bool is_norm = name.ends_with("norm");
        const auto [y, pullback] = ts::vjp(
            [&](const arrays& a) {
                if (is_norm) return norm(name, words, a);
                return name.ends_with("pool") ? pool(name, words, a[0]) : resize(name, words, a[0]);
            },
            is_norm ? arrays{load("x"), load("weight"), load("bias")} : arrays{load("x")});
        ts::save_ndarray(stem + "-0.npy", y);
        for (int k = 0; const ndarray& gradient : pullback(load("dy")))
            ts::save_ndarray(stem + "-" + std::to_string(++k) + ".npy", gradient);
    }
}
