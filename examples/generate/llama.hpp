// A decoder of the Llama family.
#pragma once

#include "../common/model_config.hpp"
#include "weight_files.hpp"
#include "weights.hpp"

#include <tessel/ops/language.hpp>

#include <numbers>
#include <optional>

namespace example {

/// The weights. They do not change, so any number of caches may share them.
class llama {
public:
    llama(const ts::stream& s, model_config config, const weight_files& files, weight_format format)
        : stream_(s), config_(std::move(config)),
          embedding_(read_table(files, "model.embed_tokens", format)),
          frequencies_(ts::upload(s, scaled_frequencies())),
          last_gain_(ts::upload(s, read_gain(files, "model.norm"))) {
        if (!config_.tied_embedding) head_ = read_table(files, "lm_head", format);
        for (index_t i = 0; i < config_.layers; ++i)
            layers_.push_back(read_layer(files, "model.layers." + std::to_string(i) + '.', format));
    }

    const model_config& config() const { return config_; }

    /// Of the matrices that a decoding step reads whole.
    std::size_t step_bytes() const {
        std::size_t total = head().bytes();
        for (const layer& l : layers_) total += l.bytes();
        return total;
    }

    std::size_t bytes() const { return step_bytes() + (head_ ? embedding_.bytes() : 0); }

    template <class T>
    ts::kv_cache<T> make_cache(index_t capacity) const {
        return {stream_,
                {.layers = config_.layers,
                 .heads = config_.key_heads,
                 .capacity = capacity,
                 .head_size = config_.head_size}};
    }

    /// Adds `tokens` to the cache, and gives the logits that follow the last of them, as many as
    /// `logits` has rows. It never waits, so it can be captured.
    template <class T>
    void forward(float_rows logits, ts::kv_cache<T>& cache, token_ids tokens) const {
        constexpr index_t most_at_once = 512; // bounds the memory of activations
        const index_t first_wanted = tokens.size() - logits.extent(0);
        const auto wanted_before = [&](index_t token) {
            return std::max<index_t>(token - first_wanted, 0);
        };
        for (index_t begin = 0; begin < tokens.size(); begin += most_at_once) {
            const index_t end = std::min(begin + most_at_once, tokens.size());
            step(ts::slice(logits, 0, wanted_before(begin), wanted_before(end)), cache,
                 ts::slice(tokens, 0, begin, end));
        }
    }

private:
    /// An RMS norm and the product that follows it.
    struct normed_projection {
        ts::buffer<float> gain;
        projection matrix;
    };

    struct layer {
        normed_projection to_heads; // queries, keys and values
        projection from_heads;
        normed_projection widen; // the gate, and what it gates
        projection narrow;

        std::size_t bytes() const {
            return to_heads.matrix.bytes() + from_heads.bytes() + widen.matrix.bytes() +
                   narrow.bytes();
        }
    };

    std::vector<float> read_gain(const weight_files& files, const std::string& name) const {
        return files.read(name + ".weight", {config_.width}).values<float>();
    }

    /// Rounding harms the vocabulary's matrix most, so it keeps 8 bits where the others have 4.
    token_table read_table(const weight_files& files, const std::string& name,
                           weight_format format) const {
        return {stream_, files.read(name + ".weight", {config_.vocabulary, config_.width}),
                format == weight_format::int4 ? weight_format::int8 : format};
    }

    layer read_layer(const weight_files& files, const std::string& prefix,
                     weight_format format) const {
        const auto read = [&](std::vector<weight_files::part> parts, index_t inputs) {
            for (auto& part : parts) part.name = prefix + part.name + "_proj.weight";
            return files.read_stacked(parts, inputs);
        };
        const auto after_norm = [&](const char* norm, ts::array stored) {
            std::vector<float> gain = read_gain(files, prefix + norm);
            if (format == weight_format::int4) balance_columns(stored, gain);
            return normed_projection{ts::upload(stream_, gain), {stream_, stored, format}};
        };
        const model_config& c = config_;
        const index_t queries = c.heads * c.head_size;
        const index_t keys = c.key_heads * c.head_size;
        const std::vector<weight_files::part> heads{
            {"self_attn.q", queries}, {"self_attn.k", keys}, {"self_attn.v", keys}};
        const std::vector<weight_files::part> wide{{"mlp.gate", c.hidden_width},
                                                   {"mlp.up", c.hidden_width}};
        return {after_norm("input_layernorm", read(heads, c.width)),
                {stream_, read({{"self_attn.o", c.width}}, queries), format},
                after_norm("post_attention_layernorm", read(wide, c.width)),
                {stream_, read({{"mlp.down", c.width}}, c.hidden_width), format}};
    }

    /// Llama 3 slows the long waves, keeps the short ones, and blends those between.
    std::vector<float> scaled_frequencies() const {
        const rope_scaling& how = config_.scaling;
        std::vector<float> frequencies =
            ts::rope_frequencies(config_.head_size, config_.rope_theta);
        if (how.type == "default") return frequencies;
        for (float& frequency : frequencies) {
            const double waves = how.original_context * frequency / (2 * std::numbers::pi);
            const double place = (waves - how.low_frequency_factor) /
                                 (how.high_frequency_factor - how.low_frequency_factor);
            const double kept = how.type == "llama3" ? std::clamp(place, 0.0, 1.0) : 0;
            frequency = static_cast<float>(frequency * (kept + (1 - kept) / how.factor));
        }
        return frequencies;
    }

    const token_table& head() const { return head_ ? *head_ : embedding_; }

    ts::tensor<float, 2> make_rows(index_t count, index_t width) const {
        return {stream_, {count, width}};
    }

    static float_rows last_rows(float_rows x, index_t count) {
        return ts::slice(x, 0, x.extent(0) - count, x.extent(0));
    }

    /// Heads [first, end) of x [tokens, heads * head size], as [1, heads, tokens, head size].
    ts::tensor_view<float, 4> heads_of(float_rows x, index_t first, index_t end) const {
        const index_t size = config_.head_size;
        return ts::transpose(ts::reshape(ts::slice(x, 1, first * size, end * size),
                                         {1, x.extent(0), end - first, size}),
                             1, 2);
    }

    ts::tensor<float, 2> normed(float_rows x, const ts::buffer<float>& gain) const {
        auto y = make_rows(x.extent(0), config_.width);
        ts::rms_norm(stream_, y, x, gain, config_.norm_epsilon);
        return y;
    }

    void project(float_rows y, float_rows x, const normed_projection& p) const {
        p.matrix.multiply(stream_, y, normed(x, p.gain));
    }

    /// Caches the keys and values of all of x, and updates its last `count` rows.
    template <class T>
    void attend(float_rows x, index_t count, ts::kv_cache<T>& cache, index_t index,
                float_rows angles) const {
        const index_t keys = config_.heads; // where each kind of head starts
        const index_t values = keys + config_.key_heads;
        const index_t end = values + config_.key_heads;
        auto all = make_rows(x.extent(0), end * config_.head_size);
        project(all, x, layers_[index].to_heads);
        ts::rope(stream_, heads_of(all, 0, values), heads_of(all, 0, values), angles);
        ts::write_cache(stream_, cache, index, heads_of(all, keys, values),
                        heads_of(all, values, end));

        auto mixed = make_rows(count, keys * config_.head_size);
        ts::causal_attention(stream_, heads_of(mixed, 0, keys),
                             heads_of(last_rows(all, count), 0, keys), cache, index);
        layers_[index].from_heads.multiply_add(stream_, last_rows(x, count), mixed);
    }

    void feed_forward(float_rows x, const layer& l) const {
        const index_t width = config_.hidden_width;
        auto wide = make_rows(x.extent(0), 2 * width);
        project(wide, x, l.widen);
        const float_rows gate = ts::slice(wide, 1, 0, width);
        ts::gated(stream_, gate, gate, ts::slice(wide, 1, width, 2 * width));
        l.narrow.multiply_add(stream_, x, gate);
    }

    template <class T>
    void step(float_rows logits, ts::kv_cache<T>& cache, token_ids tokens) const {
        ts::buffer<int> positions(stream_, tokens.size());
        auto angles = make_rows(tokens.size(), config_.head_size);
        ts::extend_cache(stream_, cache, positions);
        ts::rope_table(stream_, angles, positions, frequencies_);

        auto x = make_rows(tokens.size(), config_.width);
        embedding_.look_up(stream_, x, tokens);
        for (index_t i = 0; i < config_.layers; ++i) {
            // After the last layer, only the rows whose logits are wanted matter.
            const index_t count = i + 1 < config_.layers ? tokens.size() : logits.extent(0);
            attend(x, count, cache, i, angles);
            feed_forward(last_rows(x, count), layers_[i]);
        }
        head().multiply(stream_, logits, normed(last_rows(x, logits.extent(0)), last_gain_));
    }

    ts::stream stream_;
    model_config config_;
    token_table embedding_;
    ts::buffer<float> frequencies_;
    ts::buffer<float> last_gain_;
    std::optional<token_table> head_; // unless the embedding serves
    std::vector<layer> layers_;
};

} // namespace example
