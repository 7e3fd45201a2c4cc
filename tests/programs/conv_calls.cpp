// Runs convolutions for conv.py: conv_calls FOLDER COUNT.
//
// FOLDER/k.npz has case k's arrays and options. The program writes the result, and the gradients of
// x, w and the bias, to FOLDER/k-0.npy, FOLDER/k-1.npy and so on, as doubles.

#include <tessel/ndarray.hpp>
#include <tessel/ndarray/convolution.hpp>

namespace ts = tessel;
using ts::ndarray;

int main(int, char** argv) {
    const ts::stream s;
    for (int number = 0; number < std::stoi(argv[2]); ++number) {
        const std::string stem = argv[1] + ("/" + std::to_string(number));
        const auto load = [&](const char* key) { return ts::load_ndarray(s, stem + ".npz", key); };
        const auto numbers = [&](const char* key) { return load(key).values<ts::index_t>(); };
        const ts::dtype type =
            std::array{ts::dtype::f32, ts::dtype::f16, ts::dtype::bf16, ts::dtype::f64}[number % 4];
        const ts::conv_options options{.stride = numbers("stride"),
                                       .padding = numbers("padding"),
                                       .output_padding = numbers("output_padding"),
                                       .dilation = numbers("dilation"),
                                       .groups = numbers("groups")[0]};
        const bool is_transposed = load("transposed").item<bool>();
        const auto [y, pullback] = ts::vjp(
            [&](const std::vector<ndarray>& a) {
                const ndarray x = ts::astype(a[0], type);
                return is_transposed ? ts::conv_transpose(x, a[1], options, {.bias = a[2]})
                                     : ts::conv(x, a[1], options, {.bias = a[2]});
            },
            std::vector{load("x"), load("w"), load("bias")});
        ts::save_ndarray(stem + "-0.npy", ts::astype(y, ts::dtype::f64));
        for (int k = 0; const ndarray& gradient : pullback(ts::astype(load("dy"), type)))
            ts::save_ndarray(stem + "-" + std::to_string(++k) + ".npy", gradient);
    }
}
