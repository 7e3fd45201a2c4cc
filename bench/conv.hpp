#pragma once

#include "harness/bench.hpp"
#include "harness/data.hpp"

#include <cstdint>
#include <span>
#include <string>

namespace bench {

/// A square layer, padded by half its kernel.
struct conv_layer {
    std::int64_t in, out, size, kernel, stride = 1;
    bool is_depthwise = false;

    std::int64_t groups() const { return is_depthwise ? in : 1; }
    std::int64_t result_size() const { return (size - 1) / stride + 1; }
    std::int64_t weights() const { return out * in / groups() * kernel * kernel; }
};

enum class conv_pass { forward, input_gradient, weight_gradient };

/// y = relu(conv(x, w) + b), or a gradient of the convolution. Images are channels-last and weights
/// are in PyTorch's order. Only for `forward` may the weights be prepared beforehand.
struct conv_problem : conv_layer {
    std::int64_t batch;
    conv_pass pass;
    floats x = random_floats(batch * size * size * in, 1);
    floats w = random_floats(weights(), 2);
    floats b = random_floats(out, 3);
    floats dy = random_floats(batch * result_size() * result_size() * out, 4);

    conv_problem(const conv_layer& layer, std::int64_t images, conv_pass which)
        : conv_layer(layer), batch(images), pass(which) {}
};

inline constexpr group<conv_problem> conv{"conv"};
/// The images and the weights are bfloat16.
inline constexpr group<conv_problem> conv_bfloat16{"conv-bfloat16", 2e-2};

/// The distinct layers of ResNet-50, on images of 224 x 224.
inline constexpr conv_layer resnet50[] = {
    {3, 64, 224, 7, 2},     {64, 64, 56, 1},    {64, 64, 56, 3},       {64, 256, 56, 1},
    {256, 64, 56, 1},       {256, 128, 56, 1},  {128, 128, 56, 3, 2},  {128, 512, 28, 1},
    {256, 512, 56, 1, 2},   {512, 128, 28, 1},  {128, 128, 28, 3},     {512, 256, 28, 1},
    {256, 256, 28, 3, 2},   {256, 1024, 14, 1}, {512, 1024, 28, 1, 2}, {1024, 256, 14, 1},
    {256, 256, 14, 3},      {1024, 512, 14, 1}, {512, 512, 14, 3, 2},  {512, 2048, 7, 1},
    {1024, 2048, 14, 1, 2}, {2048, 512, 7, 1},  {512, 512, 7, 3}};

/// The same for MobileNetV3-Large, without its squeeze-and-excitation and its head, which are
/// dense.
inline constexpr conv_layer mobilenet_v3[] = {{3, 16, 224, 3, 2},
                                              {16, 16, 112, 3, 1, true},
                                              {16, 16, 112, 1},
                                              {16, 64, 112, 1},
                                              {64, 64, 112, 3, 2, true},
                                              {64, 24, 56, 1},
                                              {24, 72, 56, 1},
                                              {72, 72, 56, 3, 1, true},
                                              {72, 24, 56, 1},
                                              {72, 72, 56, 5, 2, true},
                                              {72, 40, 28, 1},
                                              {40, 120, 28, 1},
                                              {120, 120, 28, 5, 1, true},
                                              {120, 40, 28, 1},
                                              {40, 240, 28, 1},
                                              {240, 240, 28, 3, 2, true},
                                              {240, 80, 14, 1},
                                              {80, 200, 14, 1},
                                              {200, 200, 14, 3, 1, true},
                                              {200, 80, 14, 1},
                                              {80, 184, 14, 1},
                                              {184, 184, 14, 3, 1, true},
                                              {184, 80, 14, 1},
                                              {80, 480, 14, 1},
                                              {480, 480, 14, 3, 1, true},
                                              {480, 112, 14, 1},
                                              {112, 672, 14, 1},
                                              {672, 672, 14, 3, 1, true},
                                              {672, 112, 14, 1},
                                              {672, 672, 14, 5, 2, true},
                                              {672, 160, 7, 1},
                                              {160, 960, 7, 1},
                                              {960, 960, 7, 5, 1, true},
                                              {960, 160, 7, 1}};

/// The layers of the example train_cnn.
inline constexpr conv_layer small_cnn[] = {{1, 32, 28, 3}, {32, 64, 14, 3}};

/// A case is named like "resnet50-n1-64x56-64-k3s1": the batch, the input, the outputs, the kernel.
inline void add_conv_cases(const std::string& model, std::span<const conv_layer> layers,
                           std::int64_t batch, conv_pass pass = conv_pass::forward) {
    using std::to_string;
    for (const conv_layer& l : layers) {
        const std::string name = model + "-n" + to_string(batch) + '-' + to_string(l.in) + 'x' +
                                 to_string(l.size) + '-' +
                                 (l.is_depthwise ? "dw" : to_string(l.out)) + "-k" +
                                 to_string(l.kernel) + 's' + to_string(l.stride);
        const std::int64_t terms = batch * l.result_size() * l.result_size() * l.weights();
        for (const auto& each : {conv, conv_bfloat16})
            each.add_case(name, flops(2.0 * static_cast<double>(terms)), l, batch, pass);
    }
}

} // namespace bench
