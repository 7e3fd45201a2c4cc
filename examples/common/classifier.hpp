// The network that the training examples use, and how they score it.
#pragma once

#include <tessel/nn.hpp>
#include <tessel/tessel.hpp>

#include <algorithm>
#include <cstdint>

namespace example {

inline constexpr tessel::index_t batch_size = 128;

struct unit_range {
    TESSEL_HD float operator()(std::uint8_t pixel) const {
        return static_cast<float>(pixel) * (1.0F / 255);
    }
};

inline constexpr int classifier_depth = 3;

/// The network or, for a stage of a pipeline, its layers [first, end) with the same weights.
template <class T>
tessel::nn::sequential<T> make_classifier(const tessel::stream& s, tessel::index_t pixels,
                                          std::uint64_t seed, int first = 0,
                                          int end = classifier_depth) {
    const tessel::index_t widths[classifier_depth + 1] = {pixels, 256, 128, 10};
    tessel::nn::sequential<T> model(s, seed);
    for (int layer = 0; layer < first; ++layer) model.next_key();
    for (int layer = first; layer < end; ++layer) {
        model.linear(widths[layer], widths[layer + 1]);
        if (layer + 1 < classifier_depth) model.activation(tessel::relu{});
    }
    return model;
}

/// Images and their labels on the device.
struct resident_set {
    tessel::tensor<std::uint8_t, 2> images;
    tessel::buffer<std::uint8_t> labels;

    tessel::index_t size() const { return labels.size(); }
};

template <class T>
double accuracy(const tessel::nn::sequential<T>& model, const resident_set& test) {
    const tessel::stream& s = model.stream();
    tessel::buffer<std::uint8_t> predicted(s, test.size());
    for (tessel::index_t first = 0; first < test.size(); first += 500) {
        const tessel::index_t end = std::min(first + 500, test.size());
        tessel::tensor<T, 2> x(s, {end - first, test.images.extent(1)});
        tessel::map(s, x, unit_range{}, tessel::slice(test.images, 0, first, end));
        tessel::argmax(s, tessel::slice(predicted, 0, first, end), model(x));
    }
    const auto got = tessel::download(s, predicted);
    const auto want = tessel::download(s, test.labels);
    double right = 0;
    for (std::size_t i = 0; i < want.size(); ++i) right += got[i] == want[i] ? 1 : 0;
    return right / static_cast<double>(want.size());
}

} // namespace example
