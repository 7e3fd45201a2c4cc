// Models whose linear layers keep their weights in 8 or 4 bits.
#pragma once

#include <tessel/io/quantized.hpp>
#include <tessel/nn/sequential.hpp>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

namespace tessel::detail::inline TESSEL_BUILD {

template <class T, class Backend>
class quantized_weight final : public nn::compressed_weight<T, Backend> {
    using input = tensor_view<const T, 2, Backend>;
    using output = tensor_view<T, 2, Backend>;

public:
    quantized_weight(const basic_stream<Backend>& s, quantized<Backend> w)
        : stream_(s), w_(std::move(w)) {}

    void multiply(const basic_stream<Backend>& s, const output& y, const input& x,
                  const std::optional<nn::parameter<T, Backend>>& bias) const override {
        if (bias) return dense(s, y, x, w_, bias->value());
        dense(s, y, x, w_);
    }

    /// dx = dy transpose(w). This sums over the outputs, each of which has its own scales, so the
    /// integer kernels cannot be used. The weights are dequantised one slab of inputs at a time.
    void pass_back(const basic_stream<Backend>& s, const output& dx, const input& dy,
                   const product_options& options) const override {
        constexpr index_t slab_elements = index_t{1} << 20;
        const index_t inputs = w_.shape()[0];
        const index_t outputs = w_.shape()[1];
        const index_t height = round_up(ceil_div(slab_elements, outputs), block_depth);
        for (index_t first = 0; first < inputs; first += height) {
            const index_t rows = std::min(height, inputs - first);
            // Each thread writes down one column. The slab is column-major on a CPU, to make that
            // contiguous, and row-major on a GPU, so that neighbouring threads' writes coalesce.
            constexpr bool by_columns = std::same_as<Backend, cpu>;
            tensor<T, 2, Backend> memory(s, by_columns ? dims{outputs, rows} : dims{rows, outputs});
            const output slab = by_columns ? transpose(memory) : memory.view();
            call(op::dequantize{w_.format(), first}, s, slab, w_.storage());
            matmul(s, slice(dx, 1, first, first + rows), dy, transpose(slab),
                   {.tf32 = options.tf32});
        }
    }

    nn::parameter<T, Backend> expand() const override {
        nn::parameter<T, Backend> weight(stream_, {w_.shape()[1], w_.shape()[0]});
        dequantize(stream_, as_in_out_matrix(weight, weight.master()), w_);
        weight.refresh();
        return weight;
    }

    state_list state(const std::string& name) override { return state_of(stream_, name, w_); }

private:
    basic_stream<Backend> stream_;
    quantized<Backend> w_;
};

template <class T, class Backend>
void quantize_linears(const basic_stream<Backend>& s, const nn::inventory<T, Backend>& all,
                      const std::vector<std::string>& layers, const quantize_options& options) {
    using weight = quantized_weight<T, Backend>;
    std::vector<std::pair<nn::linear<T, Backend>*, std::shared_ptr<weight>>> made;
    for (const auto& [prefix, layer] : chosen_linears("quantize", all, layers)) {
        try {
            const auto& w = layer->weight();
            auto codes = tessel::quantize(s, as_in_out_matrix(w, w.master()), options);
            made.emplace_back(layer, std::make_shared<weight>(s, std::move(codes)));
        } catch (const invalid_argument& refusal) {
            fail(prefix + "weight", refusal.what());
        }
    }
    for (auto& [layer, compressed] : made) layer->compress(std::move(compressed));
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::nn::inline TESSEL_BUILD {

/// Replaces the weights of the linear layers with these names, such as "0" or "2.1", with quantised
/// ones, which do not train. Biases and LoRA adapters still do. Nothing changes if it throws.
template <class T, class Backend>
void quantize(sequential<T, Backend>& model, const std::vector<std::string>& layers,
              const quantize_options& options) {
    detail::quantize_linears(model.stream(), model.contents(), layers, options);
}

/// The same for every linear layer.
template <class T, class Backend>
void quantize(sequential<T, Backend>& model, const quantize_options& options = {}) {
    quantize(model, {}, options);
}

} // namespace tessel::nn::inline TESSEL_BUILD
