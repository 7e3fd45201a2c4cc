#include "support/reference.hpp"

namespace {

template <class T>
void check_reference_network(double bound) {
    const ts::stream s;
    const ts::array_file model(data_path("fashion-mlp.safetensors"));
    const ts::array_file expected(data_path("fashion-mlp-expected.safetensors"));
    const auto layer = [&](auto& y, const auto& x, const std::string& name, auto activation) {
        const auto w = ts::to_tensor<T, 2>(s, model.read(name + ".weight"));
        const auto b = ts::to_tensor<T, 1>(s, model.read(name + ".bias"));
        ts::dense(s, y, x, ts::pack(s, ts::transpose(w)), b, activation);
    };
    std::vector<T> pixels;
    for (const float value : expected.read("images").values<float>()) pixels.push_back(value / 255);
    ts::tensor<T, 2> first(s, {64, 256});
    ts::tensor<T, 2> second(s, {64, 128});
    ts::tensor<T, 2> logits(s, {64, 10});
    layer(first, ts::upload(s, pixels, {64, 784}), "0", ts::relu{});
    layer(second, first, "2", ts::relu{});
    layer(logits, second, "4", ts::identity{});
    check_close(fetch(s, logits), expected.read("logits").values<double>(), {bound});
}

} // namespace

TEST_CASE("a network that PyTorch trained gives PyTorch's logits", "[product]") {
    check_reference_network<float>(1e-4);
    check_reference_network<ts::half>(0.05);
    check_reference_network<ts::bfloat16>(0.3);
}
