// A model's sizes, from its shape or from a bare count. plan/network.hpp reads them from an `nn`
// model. Counts are doubles, so that no product of them overflows.
#pragma once

#include <tessel/core/error.hpp>
#include <tessel/plan/precision.hpp>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

namespace tessel::plan {

/// What is stored beside 16-bit weights in training. The optimizer's moments are always float.
enum class recipe {
    lean,   ///< 16-bit gradients
    master, ///< 16-bit gradients and float master weights
    nn,     ///< as `nn` holds them: float gradients, and masters even for weights that do not train
};

struct weight_matrices {
    double inputs = 0;
    double outputs = 0;
    double count = 1;
};

/// How many values are held for each row, which is a sample of a batch or a token.
struct row_values {
    double live = 0;     ///< the peak in inference
    double kept = 0;     ///< saved by the forward pass for the backward pass
    double backward = 0; ///< the backward pass's peak, on top of `kept`
    double freed = 0;    ///< the part of `backward` that is freed before dequantising weights
};

struct model {
    double parameters = 0;
    double in_matrices = 0; ///< the parameters of linear layers' weights
    double in_tables = 0;   ///< those of embedding tables, which keep at least 8 bits
    double multiplied = 0;  ///< those that each row is multiplied by
    std::vector<weight_matrices> matrices = {}; ///< of the linear layers, if they are known

    row_values plain = {};
    row_values adapted = {};   ///< with LoRA, which prevents layers from being fused
    row_values quantized = {}; ///< with quantised weights, which fuse no activation
    double cached = 0;         ///< the KV cache's values for each row
    double attended = 0;       ///< the query values for each row, over all layers

    double logits = 0;         ///< the outputs of inference for each sequence
    double crossing_bytes = 0; ///< a row's input and result, copied to and from a GPU
    double launches = 1;       ///< kernel launches in a forward pass
    double width = 0;          ///< the length of the rows that split layers all-reduce
    double exchanges = 0;      ///< the number of those all-reduces in a pass

    bool takes_tokens = false; ///< if so, inference keeps its rows in float, as `generate` does
    precision beside_quantized = precision::bf16; ///< the activations' type with quantised weights
    recipe usual_recipe = recipe::master;
    std::vector<std::string> left_out = {}; ///< what the estimates for this model do not count
    double sliding_window = 0;              ///< the most tokens that one attends to, or 0 for all
    double reused = 0; ///< the part of `multiplied` that reads a weight again, as convolutions do

    /// The parameters of LoRA adapters on all linear layers.
    double adapters(double rank) const {
        double total = 0;
        for (const auto& m : matrices) total += m.count * rank * (m.inputs + m.outputs);
        return total;
    }
};

/// A language model of which only the size is known.
inline model from_parameters(double count) {
    if (!(count >= 1) || !std::isfinite(count))
        detail::fail("from_parameters", "a model cannot have ", count, " parameters");
    return {.parameters = count,
            .in_matrices = count,
            .multiplied = count,
            .crossing_bytes = 2 * sizeof(int),
            .takes_tokens = true,
            .left_out = {"activations", "the KV cache", "LoRA adapters", "attention's time",
                         "launches", "the traffic between split layers"}};
}

/// A decoder like Llama's: grouped-query attention and a gated network in each layer.
struct decoder_shape {
    index_t vocabulary = 0;
    index_t width = 0;
    index_t hidden_width = 0;
    index_t layers = 0;
    index_t heads = 0;
    index_t key_heads = 0;
    index_t head_size = 0;
    bool tied_embedding = false;
    index_t sliding_window = 0; ///< the most tokens that one attends to, or 0 for all
};

inline model from_decoder(const decoder_shape& shape) {
    const auto size = [](const char* name, index_t value) {
        if (value < 1) detail::fail("from_decoder", name, " must be positive, not ", value);
        return static_cast<double>(value);
    };
    const double vocabulary = size("vocabulary", shape.vocabulary);
    const double width = size("width", shape.width);
    const double hidden = size("hidden_width", shape.hidden_width);
    const double layers = size("layers", shape.layers);
    const double head_size = size("head_size", shape.head_size);
    const double queries = size("heads", shape.heads) * head_size;
    const double keys = size("key_heads", shape.key_heads) * head_size;
    const double heads = queries + 2 * keys;

    model m{.matrices = {{width, queries, layers},
                         {width, keys, 2 * layers},
                         {queries, width, layers},
                         {width, hidden, 2 * layers},
                         {hidden, width, layers}}};
    for (const auto& w : m.matrices) m.in_matrices += w.count * w.inputs * w.outputs;
    m.in_tables = (shape.tied_embedding ? 1 : 2) * vocabulary * width;
    m.parameters = m.in_matrices + m.in_tables + (2 * layers + 1) * width;
    m.multiplied = m.in_matrices + vocabulary * width;

    // The residual stream, its normalised copy, the RoPE angles, and the intermediate
    // values of attention or of the gated network, whichever are more.
    m.plain.live = 2 * width + head_size + std::max(heads + queries, 2 * hidden);
    // The inputs of each norm, product, attention and gate. Scores are never stored.
    m.plain.kept = layers * (4 * width + heads + queries + 3 * hidden) + 2 * width + vocabulary;
    m.plain.backward = vocabulary + 3 * hidden + 2 * width;
    m.adapted = m.quantized = m.plain;
    m.cached = layers * 2 * keys;
    m.attended = layers * queries;
    if (shape.sliding_window != 0) m.sliding_window = size("sliding_window", shape.sliding_window);

    m.logits = vocabulary;
    m.crossing_bytes = 2 * sizeof(int);
    // Each layer has four GEMMs, two norms, RoPE, the write to the cache, attention and the gate.
    // The residual additions are epilogues.
    m.launches = 10 * layers + 5;
    m.width = width;
    m.exchanges = 2 * layers;
    m.takes_tokens = true;
    return m;
}

} // namespace tessel::plan
