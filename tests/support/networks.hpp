// Random stacks of dense layers, and what they give by plain loops in double.
#pragma once

#include "support/operand.hpp"

#include <tessel/ops/network.hpp>

/// Whether this build has Tensor Core kernels for `T` on this device.
template <class T>
bool fuses_on_gpu([[maybe_unused]] const ts::stream& s) {
#ifdef __CUDA_ARCH_LIST__
    const int device = 10 * std::stoi(ts::devices()[s.device()].architecture.substr(3));
    const auto has_bfloat16 = [&](int built) { return 800 <= built && built <= device; };
    return std::same_as<T, ts::half> ||
           (std::same_as<T, ts::bfloat16> &&
            std::ranges::any_of(std::initializer_list<int>{__CUDA_ARCH_LIST__}, has_bfloat16));
#else
    return false;
#endif
}

/// The path of a network that fits, when it is to be fused whenever possible.
template <class T>
ts::network_path path_if_it_fits(const ts::stream& s) {
    const bool fused =
        on_gpu ? fuses_on_gpu<T>(s) : ts::detail::widest_fused<ts::cpu, T>.inference > 0;
    return fused ? ts::network_path::fused : ts::network_path::layer_by_layer;
}

/// Allows, beside the largest of `want`, for `roundings` to `T` and for sums in float.
template <class T>
tolerance after_roundings(const std::vector<double>& want, double roundings) {
    double largest = 0;
    for (const double value : want) largest = std::max(largest, std::abs(value));
    return {largest * roundings * (rounding<T> + 16 * rounding<float>)};
}

/// Layers in random layouts, a quarter of them without a bias. Values keep their size on the way.
template <class T>
struct random_network {
    std::vector<index_t> widths;
    std::vector<operand<T, 2>> weights;
    std::vector<operand<T, 1>> biases;
    ts::dense_layers<T> layers;

    random_network(const ts::stream& s, dice& d, std::vector<index_t> all_widths)
        : widths(std::move(all_widths)) {
        for (std::size_t l = 0; l + 1 < widths.size(); ++l) {
            weights.emplace_back(s, d, ts::dims{widths[l], widths[l + 1]},
                                 std::sqrt(6 / static_cast<double>(widths[l])));
            biases.emplace_back(s, d, ts::dims{d.one_in(4) ? 0 : widths[l + 1]}, 0.5);
            layers.emplace_back(weights.back().view, biases.back().view);
        }
    }

    /// Hidden results are rounded to `T`; the last are not.
    template <class Hidden, class Output>
    std::vector<double> operator()(std::vector<double> x, const Hidden& hidden,
                                   const Output& output) const {
        const index_t rows = std::ssize(x) / widths[0];
        for (std::size_t l = 0; l < layers.size(); ++l) {
            const index_t in = widths[l];
            const index_t out = widths[l + 1];
            std::vector<double> y(rows * out);
            for (index_t i = 0; i < rows * out; ++i) {
                double sum = biases[l].values.empty() ? 0 : biases[l].values[i % out];
                const double* row = &x[i / out * in];
                const double* column = &weights[l].values[i % out];
                for (index_t k = 0; k < in; ++k) sum += row[k] * column[k * out];
                y[i] = l + 1 == layers.size() ? output(sum)
                                              : static_cast<double>(ts::convert<T>(hidden(sum)));
            }
            x = std::move(y);
        }
        return x;
    }
};

/// Widths for 1 to 5 layers: tiny, odd, or in whole chunks, with the outer ones also beyond 128.
inline std::vector<index_t> random_widths(dice& d) {
    const index_t widest = d.one_in(2) ? 64 : 128;
    std::vector<index_t> widths(d.between(2, 6));
    for (index_t& width : widths) {
        const bool outer = &width == &widths.front() || &width == &widths.back();
        const index_t most = d.one_in(5) ? 8 : outer && d.one_in(3) ? 304 : widest;
        width = d.one_in(2) ? d.between(1, most) : 8 * d.between(1, most / 8);
    }
    return widths;
}

inline index_t random_batch(dice& d) { return d.between(1, d.one_in(2) ? 4 : 300); }
