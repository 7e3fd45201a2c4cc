// Runs the problems that attention.py has drawn: attention_calls FOLDER TYPE...
//
// For the i-th type, it reads FOLDER/i.npz, and writes the result and the gradients beside it.

#include <tessel/ndarray.hpp>
#include <tessel/ndarray/attention.hpp>

#include <cstdio>

namespace ts = tessel;

namespace {

void solve(const ts::stream& s, const std::string& stem, std::string_view type_name) {
    const ts::dtype type = type_name == "float64"   ? ts::dtype::f64
                           : type_name == "float32" ? ts::dtype::f32
                           : type_name == "float16" ? ts::dtype::f16
                                                    : ts::dtype::bf16;
    const auto read = [&](const char* name) { return ts::load_ndarray(s, stem + ".npz", name); };
    const auto unless_empty = [](const ts::ndarray& x) { return x.size() > 0 ? x : ts::ndarray(); };
    const ts::array_attention_options options{.mask = unless_empty(read("mask")),
                                              .bias = unless_empty(read("bias")),
                                              .lengths = unless_empty(read("lengths")),
                                              .is_causal = read("is_causal").item<bool>(),
                                              .bottom_right = read("bottom_right").item<bool>(),
                                              .scale = read("scale").item<double>()};
    const auto attend = [&](const ts::ndarray& q, const ts::ndarray& k, const ts::ndarray& v) {
        return ts::attention(q, k, v, options);
    };
    const auto input = [&](const char* name) { return ts::astype(read(name), type); };
    const auto [y, pull_back] = ts::vjp(attend, input("q"), input("k"), input("v"));
    const auto [dq, dk, dv] = pull_back(input("dy"));
    for (const auto& [name, x] : {std::pair{"y", y}, {"dq", dq}, {"dk", dk}, {"dv", dv}})
        ts::save_ndarray(stem + name + ".npy", ts::astype(x, ts::dtype::f64));
}

} // namespace

int main(int argc, char** argv) try {
    const ts::stream s;
    for (int i = 2; i < argc; ++i) solve(s, argv[1] + ("/" + std::to_string(i - 2)), argv[i]);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
