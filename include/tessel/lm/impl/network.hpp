// The one definition of the models, which serves training, prompts and decoding alike. Those differ
// only in where attention finds its keys, so the caller supplies that part.
//
// Activations are [rows, width]. The rows are the tokens of `batch` sequences of equal length, and
// the sequences share their positions. A decoding step counts as one sequence whose tokens have
// unrelated positions, and its attention keeps them apart.
#pragma once

#include <tessel/lm/impl/layers.hpp>
#include <tessel/ndarray/attention.hpp>
#include <tessel/ops/gated.hpp>
#include <tessel/ops/rope.hpp>

#include <cmath>
#include <deque>
#include <set>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// What a layer gives its attention. Heads are [batch, heads, tokens, head size]. The queries may
/// be only the last of the tokens, or none.
struct attention_call {
    index_t layer;
    ndarray q, k, v;
    double scale;
};

/// It gives [batch, heads, queries, head size], best with each token's heads adjacent in memory.
using attention_function = std::function<ndarray(const attention_call&)>;

/// Attention without a cache, for queries that are the last of the keys' tokens.
inline ndarray attend_in_window(const attention_call& call, index_t window) {
    const index_t queries = call.q.extent(2);
    const index_t keys = call.k.extent(2);
    array_attention_options options{.is_causal = true, .bottom_right = true, .scale = call.scale};
    if (window > 0 && keys > window) {
        options.mask = triu(tessel::ones(call.q.stream(), {queries, keys}, dtype::boolean),
                            keys - queries - window + 1);
    }
    return tessel::attention(call.q, call.k, call.v, options);
}

/// What the layers of one pass share.
struct pass {
    index_t batch;
    ndarray angles; ///< RoPE's table, if the model has RoPE
    const attention_function& attend;

    /// RoPE, which overwrites the heads unless a gradient or `compile` needs them.
    ndarray turn(ndarray heads) const {
        if (!angles.has_value()) return heads;
        if (is_recorded(heads)) return tessel::rope(heads, angles);
        dispatch(op::rope{}, heads.stream(), {heads.elements()},
                 {heads.elements(), angles.elements()});
        return heads;
    }
};

inline ndarray last_along(const ndarray& x, int axis, index_t count) {
    return count == x.extent(axis) ? x : slice_along(x, axis, x.extent(axis) - count, count);
}

inline bool is_gpt2(const lm::config& c) { return c.architecture == lm::architecture::gpt2; }

class self_attention_layer : public group {
public:
    self_attention_layer(group& block, lm::weight_source& source, const lm::config& c,
                         index_t layer)
        : group(block, is_gpt2(c) ? "attn" : "self_attn"),
          to_heads(*this, source, head_layers(c), c.width, lm::weight_use::after_norm, c.qkv_bias),
          from_heads(*this, source, {{is_gpt2(c) ? "c_proj" : "o_proj", c.width}},
                     c.heads * c.head_size, lm::weight_use::product, c.output_bias),
          layer_(layer), heads_(c.heads), key_heads_(c.key_heads), head_size_(c.head_size),
          scale_(c.rope.attention_factor * c.rope.attention_factor) {
        if (c.scales_by_head_size) scale_ /= std::sqrt(static_cast<double>(c.head_size));
        if (c.scales_by_layer) scale_ /= static_cast<double>(layer + 1);
        if (c.architecture != lm::architecture::qwen3) return;
        query_norm_ = read_norm(*this, "q_norm", source, c.head_size);
        key_norm_ = read_norm(*this, "k_norm", source, c.head_size);
    }

    /// Gives the last `rows` of x + attention(norm(x)).
    ndarray operator()(const ndarray& x, const norm_function& norm, index_t rows,
                       const pass& p) const {
        const index_t turned = heads_ + key_heads_; // the queries and the keys come first
        const array_shape shape{p.batch, x.extent(0) / p.batch, turned + key_heads_, head_size_};
        const ndarray all = moveaxis(tessel::reshape(to_heads(norm(x)), shape), 2, 1);
        const ndarray both = key_norm_ ? all : p.turn(slice_along(all, 1, 0, turned));
        ndarray q = slice_along(both, 1, 0, heads_);
        ndarray k = slice_along(both, 1, heads_, key_heads_);
        if (key_norm_) {
            q = p.turn(query_norm_(q));
            k = p.turn(key_norm_(k));
        }
        ndarray bypass = last_along(x, 0, rows);
        const ndarray mixed = p.attend({layer_, last_along(q, 2, rows / p.batch), k,
                                        slice_along(all, 1, turned, key_heads_), scale_});
        if (rows == 0) return bypass;
        return from_heads(tessel::reshape(moveaxis(mixed, 1, 2), {rows, heads_ * head_size_}),
                          {.addend = bypass});
    }

    projection to_heads;
    projection from_heads;

private:
    static projection::layer_list head_layers(const lm::config& c) {
        const index_t queries = c.heads * c.head_size;
        const index_t keys = c.key_heads * c.head_size;
        if (is_gpt2(c)) return {{"c_attn", queries + 2 * keys}};
        return {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}};
    }

    norm_function query_norm_, key_norm_;
    index_t layer_, heads_, key_heads_, head_size_;
    double scale_;
};

/// GPT-2's has one activation between two products. The other families gate it.
class feed_forward_layer : public group {
public:
    feed_forward_layer(group& block, lm::weight_source& source, const lm::config& c)
        : group(block, "mlp"),
          widen(*this, source, wide_layers(c), c.width, lm::weight_use::after_norm, c.mlp_bias),
          narrow(*this, source, {{is_gpt2(c) ? "c_proj" : "down_proj", c.width}}, c.hidden_width,
                 lm::weight_use::product, c.mlp_bias),
          activation_(c.activation), is_gated_(!is_gpt2(c)) {}

    /// x + network(norm(x))
    ndarray operator()(const ndarray& x, const norm_function& norm) const {
        const ndarray wide =
            widen(norm(x), {.activation = is_gated_ ? any_activation() : activation_});
        return narrow(is_gated_ ? gate(wide) : wide, {.addend = x});
    }

    projection widen;
    projection narrow;

private:
    static projection::layer_list wide_layers(const lm::config& c) {
        if (is_gpt2(c)) return {{"c_fc", c.hidden_width}};
        return {{"gate_proj", c.hidden_width}, {"up_proj", c.hidden_width}};
    }

    /// The widest activations set a prompt's peak memory, so they are gated in place if they can
    /// be.
    ndarray gate(const ndarray& wide) const {
        const index_t width = wide.extent(1) / 2;
        ndarray left = slice_along(wide, 1, 0, width);
        const ndarray right = slice_along(wide, 1, width, width);
        if (is_recorded(wide)) return tessel::gated(left, right, activation_);
        dispatch(op::gated<>{activation_}, stream(), {left.elements()},
                 {left.elements(), right.elements()});
        return left;
    }

    any_activation activation_;
    bool is_gated_;
};

struct block : group {
    block(group& list, lm::weight_source& source, const lm::config& c, index_t layer)
        : group(list, std::to_string(layer)),
          attention_norm(
              read_norm(*this, is_gpt2(c) ? "ln_1" : "input_layernorm", source, c.width)),
          attention(*this, source, c, layer),
          mlp_norm(
              read_norm(*this, is_gpt2(c) ? "ln_2" : "post_attention_layernorm", source, c.width)),
          mlp(*this, source, c) {}

    /// Gives the last `rows` of the result.
    ndarray operator()(ndarray x, index_t rows, const pass& p) const {
        x = attention(x, attention_norm, rows, p);
        return rows == 0 ? x : mlp(x, mlp_norm);
    }

    norm_function attention_norm;
    self_attention_layer attention;
    norm_function mlp_norm;
    feed_forward_layer mlp;
};

struct network {
    network(const nn::module& model, lm::weight_source& source)
        : config(source.config()), root(model),
          body(root, is_gpt2(config) ? "transformer" : "model"),
          embedding(body, is_gpt2(config) ? "wte" : "embed_tokens", source),
          list(body, is_gpt2(config) ? "h" : "layers"),
          last_norm(read_norm(body, is_gpt2(config) ? "ln_f" : "norm", source, config.width)),
          is_tied(config.tied_embedding && !source.has_own_head()),
          head(root, source, {{"lm_head", config.vocabulary}}, config.width, lm::weight_use::table,
               false, is_tied ? std::optional(embedding.matrix().matrix) : std::nullopt) {
        const stream& s = model.stream();
        if (is_gpt2(config)) {
            group& places = position_group.emplace(body, "wpe");
            position_table = places.add_parameter(
                "weight", source.floats(s, places.path("weight"), {config.context, config.width}));
        } else {
            frequencies = asarray(s, lm::rope_frequencies(config));
        }
        for (index_t i = 0; i < config.layers; ++i) blocks.emplace_back(list, source, config, i);
        for (const nn::any_parameter& p : root.parameters())
            first_parameters.push_back(p.as<float>());
    }

    template <class Visit>
    void for_each_linear(const Visit& visit) const {
        const auto visit_all = [&](const projection& stack) {
            for (const stacked_linear& one : stack.layers()) visit(one);
        };
        for (const block& one : blocks) {
            for (const projection* stack : {&one.attention.to_heads, &one.attention.from_heads,
                                            &one.mlp.widen, &one.mlp.narrow})
                visit_all(*stack);
        }
        visit_all(head);
    }

    /// Takes ids [rows] at `positions` [rows / batch] to the logits of the last `wanted` rows. It
    /// never waits, so it can be captured.
    ndarray operator()(const ndarray& ids, const ndarray& positions, index_t wanted,
                       const attention_function& attend) const {
        pass p{ids.size() / positions.size(), {}, attend};
        ndarray x = embedding(ids);
        if (position_table) {
            const ndarray places = tessel::embedding(positions, position_table->value());
            x = tessel::reshape(tessel::reshape(x, {p.batch, -1, config.width}) + places,
                                x.shape());
        } else {
            p.angles = tessel::rope_table(positions, frequencies);
        }
        // Nothing reads the last layer's other rows: its keys and values come from its input.
        for (const block& layer : blocks)
            x = layer(std::move(x), &layer == &blocks.back() ? wanted : ids.size(), p);
        if (wanted == 0) return tessel::empty(x.stream(), {0, config.vocabulary}, dtype::f32);
        return head(last_norm(x));
    }

    lm::config config;
    group root;
    group body;
    token_table embedding;
    group list;
    norm_function last_norm;
    bool is_tied;
    projection head;
    std::deque<block> blocks;
    ndarray frequencies;
    std::optional<group> position_group;
    std::optional<nn::any_parameter> position_table;
    std::vector<nn::parameter<float>> first_parameters; ///< those of the norms and the positions
    std::uint64_t training_passes = 0;
    std::set<const allocation*> trained; ///< the memory of what was trainable in the last of them
};

} // namespace tessel::detail::language::inline TESSEL_ARRAYS
