// The definitions behind <tessel/nn/modules/transformer.hpp>.
#pragma once

#include <tessel/nn/impl/layer_parts.hpp>
#include <tessel/nn/modules/transformer.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline ndarray as_tokens(const ndarray& x, index_t width, dtype type) {
    if (x.ndim() != 3 || x.extent(2) != width)
        fail("multihead_attention", "it takes [batch, tokens, ", width, "], not ", x.shape());
    return as_input("multihead_attention", x, type);
}

inline modules::layer_norm_options norm_options_of(const modules::transformer_options& options) {
    return {.eps = options.layer_norm_eps, .bias = options.bias};
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::modules::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE
multihead_attention::multihead_attention(const nn::scope& where, index_t embed_dim,
                                         index_t num_heads,
                                         const multihead_attention_options& options)
    : module(where), out_proj(child("out_proj"),
                              detail::positive_size("multihead_attention", "embed_dim", embed_dim),
                              embed_dim, {.bias = options.bias}),
      width_(embed_dim),
      heads_(detail::positive_size("multihead_attention", "num_heads", num_heads)),
      dropout_(child("dropout"), options.dropout) {
    if (width_ % heads_ != 0)
        detail::fail("multihead_attention", heads_, " heads must divide the width ", width_);
    const auto add_xavier = [&](const char* name, index_t out, index_t in) {
        detail::positive_size("multihead_attention", "a width", in);
        const double bound = std::sqrt(6 / static_cast<double>(in + out));
        weights_.push_back(detail::add_uniform(*this, name, {out, in}, bound));
    };
    const index_t key_width = options.kdim.value_or(width_);
    const index_t value_width = options.vdim.value_or(width_);
    if (key_width == width_ && value_width == width_) {
        add_xavier("in_proj_weight", 3 * width_, width_);
    } else {
        add_xavier("q_proj_weight", width_, width_);
        add_xavier("k_proj_weight", width_, key_width);
        add_xavier("v_proj_weight", width_, value_width);
    }
    bias_ = detail::add_filled_if(options.bias, *this, "in_proj_bias", 3 * width_, 0);
    if (const auto out_bias = out_proj.bias()) out_bias->assign(0);
    set_description(detail::concat("multihead_attention(", width_, ", ", heads_, ")"));
}

/// The queries, keys or values, by their number, as [batch, heads, tokens, head size].
TESSEL_MODULES_ONCE ndarray multihead_attention::project(const ndarray& x, int which) const {
    const auto third = [&](const ndarray& all) {
        return detail::slice_along(all, 0, which * width_, width_);
    };
    const ndarray w = weights_.size() == 1 ? third(weights_[0].value()) : weights_[which].value();
    const ndarray y =
        dense(detail::as_tokens(x, w.extent(1), type()), w,
              {.bias = bias_ ? third(bias_->master()) : ndarray(), .transposed = true});
    return moveaxis(reshape(y, {y.extent(0), y.extent(1), heads_, width_ / heads_}), 2, 1);
}

TESSEL_MODULES_ONCE array_attention_options
multihead_attention::options_for(const attention_rules& rules) const {
    return {.mask = rules.mask,
            .bias = rules.bias,
            .lengths = rules.lengths,
            .dropout_p = dropout_.probability(),
            .is_causal = rules.is_causal,
            .device_key = dropout_.probability() > 0 ? dropout_.key() : ndarray()};
}

TESSEL_MODULES_ONCE ndarray multihead_attention::operator()(const ndarray& x,
                                                            const attention_rules& rules,
                                                            const epilogue& then) const {
    refuse_if_moved_from();
    if (weights_.size() > 1) return (*this)(x, x, x, rules, then);
    const ndarray qkv = dense(detail::as_tokens(x, width_, type()), weights_[0].value(),
                              {.bias = detail::master_of(bias_), .transposed = true});
    return out_proj(self_attention(qkv, heads_, options_for(rules)), then);
}

TESSEL_MODULES_ONCE ndarray multihead_attention::operator()(const ndarray& query,
                                                            const ndarray& key,
                                                            const ndarray& value,
                                                            const attention_rules& rules,
                                                            const epilogue& then) const {
    refuse_if_moved_from();
    const ndarray heads =
        attention(project(query, 0), project(key, 1), project(value, 2), options_for(rules));
    return out_proj(reshape(moveaxis(heads, 1, 2), query.shape()), then);
}

TESSEL_MODULES_ONCE transformer_layer::transformer_layer(const nn::scope& where, index_t d_model,
                                                         index_t nhead,
                                                         const transformer_options& options)
    : module(where), self_attn(child("self_attn"), d_model, nhead, {options.dropout, options.bias}),
      linear1(child("linear1"), d_model, options.dim_feedforward, {.bias = options.bias}),
      linear2(child("linear2"), options.dim_feedforward, d_model, {.bias = options.bias}),
      norm1(child("norm1"), d_model, detail::norm_options_of(options)),
      norm2(child("norm2"), d_model, detail::norm_options_of(options)),
      dropout_(child("dropout"), options.dropout), activation_(options.activation),
      norm_first_(options.norm_first) {}

TESSEL_MODULES_ONCE ndarray transformer_layer::sublayer(
    const ndarray& x, const layer_norm& norm,
    const std::function<ndarray(const ndarray&, const epilogue&)>& branch) const {
    const ndarray bypass = detail::as_input("transformer", x, type());
    const ndarray input = norm_first_ ? norm(bypass) : bypass;
    // With no dropout between them, the branch's last product adds the bypass itself.
    const ndarray sum = dropout_.probability() > 0 ? bypass + dropout_(branch(input, {}))
                                                   : branch(input, {.addend = bypass});
    return norm_first_ ? sum : norm(sum);
}

TESSEL_MODULES_ONCE ndarray transformer_layer::attend(const ndarray& x,
                                                      const attention_rules& rules) const {
    return sublayer(x, norm1, [&](const ndarray& input, const epilogue& then) {
        return self_attn(input, rules, then);
    });
}

TESSEL_MODULES_ONCE ndarray transformer_layer::feed_forward(const ndarray& x,
                                                            const layer_norm& norm) const {
    return sublayer(x, norm, [&](const ndarray& input, const epilogue& then) {
        return linear2(dropout_(linear1(input, {.activation = activation_})), then);
    });
}

TESSEL_MODULES_ONCE
transformer_encoder_layer::transformer_encoder_layer(const nn::scope& where, index_t d_model,
                                                     index_t nhead,
                                                     const transformer_options& options)
    : transformer_layer(where, d_model, nhead, options) {
    set_description("transformer_encoder_layer");
}

TESSEL_MODULES_ONCE ndarray
transformer_encoder_layer::operator()(const ndarray& x, const attention_rules& rules) const {
    return feed_forward(attend(x, rules), norm2);
}

TESSEL_MODULES_ONCE
transformer_decoder_layer::transformer_decoder_layer(const nn::scope& where, index_t d_model,
                                                     index_t nhead,
                                                     const transformer_options& options)
    : transformer_layer(where, d_model, nhead, options),
      multihead_attn(child("multihead_attn"), d_model, nhead, {options.dropout, options.bias}),
      norm3(child("norm3"), d_model, detail::norm_options_of(options)) {
    set_description("transformer_decoder_layer");
}

TESSEL_MODULES_ONCE ndarray transformer_decoder_layer::operator()(
    const ndarray& x, const ndarray& memory, const attention_rules& rules,
    const attention_rules& memory_rules) const {
    const auto consult_memory = [&](const ndarray& input, const epilogue& then) {
        return multihead_attn(input, memory, memory, memory_rules, then);
    };
    return feed_forward(sublayer(attend(x, rules), norm2, consult_memory), norm3);
}

} // namespace tessel::modules::inline TESSEL_ARRAYS
