// Multi-head attention and transformer blocks. Their arrays are [batch, tokens, width], as with
// PyTorch's `batch_first=True`.
#pragma once

#include <tessel/ndarray/attention.hpp>
#include <tessel/nn/modules/linear.hpp>
#include <tessel/nn/modules/norms.hpp>
#include <tessel/nn/modules/random.hpp>

namespace tessel::modules::inline TESSEL_ARRAYS {

/// Which keys each query sees. The members are as in `ts::attention`, and may be combined.
struct attention_rules {
    ndarray mask = {};    ///< true where a query attends, which is the opposite of `attn_mask`
    ndarray bias = {};    ///< added to the scores
    ndarray lengths = {}; ///< the number of keys of each sequence
    bool is_causal = false;
};

struct multihead_attention_options {
    double dropout = 0;
    bool bias = true;
    std::optional<index_t> kdim = std::nullopt; ///< the width of the keys, if it is not embed_dim
    std::optional<index_t> vdim = std::nullopt; ///< the same for the values
};

class multihead_attention : public nn::module {
public:
    multihead_attention(const nn::scope& where, index_t embed_dim, index_t num_heads,
                        const multihead_attention_options& options = {});

    /// Self-attention.
    ndarray operator()(const ndarray& x, const attention_rules& rules = {},
                       const epilogue& then = {}) const;

    ndarray operator()(const ndarray& query, const ndarray& key, const ndarray& value,
                       const attention_rules& rules = {}, const epilogue& then = {}) const;

    linear out_proj;

private:
    ndarray project(const ndarray& x, int which) const;
    array_attention_options options_for(const attention_rules& rules) const;

    index_t width_;
    index_t heads_;
    std::vector<nn::any_parameter> weights_; // one for all three projections, or one for each
    std::optional<nn::any_parameter> bias_;
    dropout dropout_;
};

struct transformer_options {
    index_t dim_feedforward = 2048;
    double dropout = 0.1;
    any_activation activation = relu{};
    double layer_norm_eps = 1e-5;
    bool norm_first = false;
    bool bias = true;
};

/// What the encoder and decoder layers share.
class transformer_layer : public nn::module {
public:
    multihead_attention self_attn;
    linear linear1;
    linear linear2;
    layer_norm norm1;
    layer_norm norm2;

protected:
    transformer_layer(const nn::scope& where, index_t d_model, index_t nhead,
                      const transformer_options& options);

    /// x + dropout(branch(x)), with `norm` before the branch or after the sum.
    ndarray sublayer(const ndarray& x, const layer_norm& norm,
                     const std::function<ndarray(const ndarray&, const epilogue&)>& branch) const;

    ndarray attend(const ndarray& x, const attention_rules& rules) const;
    ndarray feed_forward(const ndarray& x, const layer_norm& norm) const;

private:
    dropout dropout_;
    any_activation activation_;
    bool norm_first_;
};

/// Self-attention and a feed-forward network. With `norm_first` and `is_causal`, it is GPT's block.
class transformer_encoder_layer : public transformer_layer {
public:
    transformer_encoder_layer(const nn::scope& where, index_t d_model, index_t nhead,
                              const transformer_options& options = {});

    ndarray operator()(const ndarray& x, const attention_rules& rules = {}) const;
};

/// The same, with attention to an encoder's `memory` between the two.
class transformer_decoder_layer : public transformer_layer {
public:
    transformer_decoder_layer(const nn::scope& where, index_t d_model, index_t nhead,
                              const transformer_options& options = {});

    ndarray operator()(const ndarray& x, const ndarray& memory, const attention_rules& rules = {},
                       const attention_rules& memory_rules = {}) const;

    multihead_attention multihead_attn;
    layer_norm norm3;
};

} // namespace tessel::modules::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/transformer.hpp>
#endif
