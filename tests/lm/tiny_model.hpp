// A small random model of any family: its folder as transformers would write it, and its logits by
// plain loops in double.
#pragma once

#include "support/checks.hpp"
#include "support/files.hpp"

#include <tessel/io/state.hpp>
#include <tessel/lm/generator.hpp>
#include <tessel/modules.hpp>

#include <map>
#include <numeric>

namespace lm = ts::lm;

class tiny_model {
public:
    static constexpr index_t vocabulary = 26, width = 16, hidden = 24, layers = 2, heads = 4;
    using vector = std::vector<double>;

    struct stored {
        std::vector<index_t> shape;
        std::vector<float> values;
    };

    /// Mistral's layers all have the window, and of Qwen's the second one.
    explicit tiny_model(const std::string& family, index_t window = 0)
        : family_(family), window_(window), is_gpt2_(family == "gpt2"),
          key_heads_(is_gpt2_ ? 4 : 2), head_size_(is_gpt2_ ? 4 : 8) {
        config = {{"model_type", '"' + family + '"'}, {"vocab_size", "26"}};
        add(body() + (is_gpt2_ ? "wte.weight" : "embed_tokens.weight"), {vocabulary, width});
        add_norm(body() + (is_gpt2_ ? "ln_f" : "norm"), width);
        is_gpt2_ ? add_gpt2() : add_llama();
    }

    void write(const scratch_folder& folder, const std::string& file = "model.safetensors") const {
        std::string text;
        for (const auto& [key, value] : config)
            text += ts::detail::concat(text.empty() ? "{\"" : ", \"", key, "\": ", value);
        folder.write("config.json", text + "}");
        ts::state_list entries;
        std::map<std::string, stored> copies = tensors;
        for (auto& [name, one] : copies) {
            entries.push_back(ts::state_of(ts::basic_stream<ts::cpu>(), name,
                                           ts::host_view(one.values), one.shape));
        }
        ts::save_state(folder / file, entries);
    }

    lm::decoder load(const ts::stream& s, lm::weight_format format = lm::weight_format::f32) const {
        const scratch_folder folder;
        write(folder);
        return {s, folder.path(), {format}};
    }

    /// [tokens, vocabulary]
    vector logits(const std::vector<int>& tokens) const {
        const std::string table = body() + (is_gpt2_ ? "wte" : "embed_tokens");
        std::vector<vector> xs;
        for (const int token : tokens) {
            xs.push_back(row(table, token));
            if (is_gpt2_) add_to(xs.back(), row("transformer.wpe", std::ssize(xs) - 1));
        }
        for (index_t layer = 0; layer < layers; ++layer) {
            add_attention(xs, layer);
            for (vector& x : xs) add_to(x, feed_forward(block(layer), x));
        }
        vector all;
        for (const vector& x : xs) {
            const vector one = times(tensors.contains("lm_head.weight") ? "lm_head" : table,
                                     normed(body() + (is_gpt2_ ? "ln_f" : "norm"), x));
            all.insert(all.end(), one.begin(), one.end());
        }
        return all;
    }

    void add(const std::string& name, const std::vector<index_t>& shape, float mean = 0) {
        std::vector<float> values(shape[0] * (shape.size() > 1 ? shape[1] : 1));
        for (float& x : values) x = mean + static_cast<float>(dice_() % 129) / 128 - 0.5F;
        tensors[name] = {shape, values};
    }

    std::map<std::string, std::string> config; ///< as JSON
    std::map<std::string, stored> tensors;

private:
    std::string body() const { return is_gpt2_ ? "transformer." : "model."; }
    std::string block(index_t layer) const {
        return body() + (is_gpt2_ ? "h." : "layers.") + std::to_string(layer) + ".";
    }

    void add_norm(const std::string& name, index_t size) {
        add(name + ".weight", {size}, 1);
        if (is_gpt2_) add(name + ".bias", {size});
    }

    void add_linear(const std::string& name, index_t out, index_t in, bool has_bias) {
        add(name + ".weight", is_gpt2_ ? std::vector{in, out} : std::vector{out, in});
        if (has_bias) add(name + ".bias", {out});
    }

    void add_gpt2() {
        config.insert({{"n_embd", "16"},
                       {"n_inner", "24"},
                       {"n_layer", "2"},
                       {"n_head", "4"},
                       {"n_positions", "64"}});
        add("transformer.wpe.weight", {64, width});
        for (index_t i = 0; i < layers; ++i) {
            for (const char* norm : {"ln_1", "ln_2"}) add_norm(block(i) + norm, width);
            add_linear(block(i) + "attn.c_attn", 3 * width, width, true);
            add_linear(block(i) + "attn.c_proj", width, width, true);
            add_linear(block(i) + "mlp.c_fc", hidden, width, true);
            add_linear(block(i) + "mlp.c_proj", width, hidden, true);
        }
    }

    void add_llama() {
        config.insert({{"hidden_size", "16"},
                       {"intermediate_size", "24"},
                       {"num_hidden_layers", "2"},
                       {"num_attention_heads", "4"},
                       {"num_key_value_heads", "2"},
                       {"head_dim", "8"},
                       {"rope_theta", "100"},
                       {"rms_norm_eps", "1e-5"},
                       {"max_position_embeddings", "1000"},
                       {"use_sliding_window", "true"},
                       {"max_window_layers", "1"},
                       {"sliding_window", window_ > 0 ? std::to_string(window_) : "null"}});
        add("lm_head.weight", {vocabulary, width});
        for (index_t i = 0; i < layers; ++i) {
            for (const char* norm : {"input_layernorm", "post_attention_layernorm"})
                add_norm(block(i) + norm, width);
            const std::string attention = block(i) + "self_attn.";
            add_linear(attention + "q_proj", heads * head_size_, width, family_ == "qwen2");
            for (const char* name : {"k_proj", "v_proj"})
                add_linear(attention + name, key_heads_ * head_size_, width, family_ == "qwen2");
            add_linear(attention + "o_proj", width, heads * head_size_, false);
            for (const char* norm : {"q_norm", "k_norm"}) {
                if (family_ == "qwen3") add_norm(attention + norm, head_size_);
            }
            for (const char* name : {"mlp.gate_proj", "mlp.up_proj"})
                add_linear(block(i) + name, hidden, width, false);
            add_linear(block(i) + "mlp.down_proj", width, hidden, false);
        }
    }

    static void add_to(vector& x, const vector& y) {
        for (std::size_t i = 0; i < x.size(); ++i) x[i] += y[i];
    }

    vector row(const std::string& table, index_t i) const {
        const auto first = tensors.at(table + ".weight").values.begin() + i * width;
        return {first, first + width};
    }

    vector with_bias(const std::string& name, vector y) const {
        if (tensors.contains(name + ".bias"))
            add_to(y, as_doubles(tensors.at(name + ".bias").values));
        return y;
    }

    vector times(const std::string& name, const vector& x) const {
        const std::vector<float>& w = tensors.at(name + ".weight").values;
        const bool is_conv1d = name.starts_with("transformer.h.");
        vector y(w.size() / x.size());
        for (std::size_t i = 0; i < y.size(); ++i) {
            for (std::size_t j = 0; j < x.size(); ++j)
                y[i] += x[j] * w[is_conv1d ? j * y.size() + i : i * x.size() + j];
        }
        return with_bias(name, y);
    }

    vector normed(const std::string& name, vector x) const {
        const auto size = static_cast<double>(x.size());
        const double mean = is_gpt2_ ? std::accumulate(x.begin(), x.end(), 0.0) / size : 0;
        for (double& a : x) a -= mean;
        const double root =
            std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / size + 1e-5);
        const std::vector<float>& gain = tensors.at(name + ".weight").values;
        for (std::size_t i = 0; i < x.size(); ++i) x[i] *= gain[i] / root;
        return with_bias(name, x);
    }

    /// One head of a token's queries, keys or values, after its norm and RoPE.
    vector head_of(const std::string& prefix, const vector& x, char kind, index_t head,
                   index_t position) const {
        const vector all = times(prefix + (is_gpt2_ ? "c_attn" : kind + std::string("_proj")), x);
        const index_t skipped = !is_gpt2_ || kind == 'q' ? 0 : kind == 'k' ? heads : 2 * heads;
        const auto first = all.begin() + (skipped + head) * head_size_;
        vector h(first, first + head_size_);
        if (is_gpt2_ || kind == 'v') return h;
        if (family_ == "qwen3") h = normed(prefix + kind + "_norm", h);
        for (index_t i = 0, half = head_size_ / 2; i < half; ++i) {
            const double angle =
                static_cast<double>(position) * std::pow(100.0, -static_cast<double>(i) / 4);
            const double a = h[i];
            h[i] = a * std::cos(angle) - h[half + i] * std::sin(angle);
            h[half + i] = h[half + i] * std::cos(angle) + a * std::sin(angle);
        }
        return h;
    }

    void add_attention(std::vector<vector>& xs, index_t layer) const {
        const std::string prefix = block(layer) + (is_gpt2_ ? "attn." : "self_attn.");
        const bool slides = window_ > 0 && (family_ == "mistral" || layer > 0);
        std::vector<vector> keys, values; // by token, and then by key head
        for (index_t t = 0; t < std::ssize(xs); ++t) {
            const vector x = normed(block(layer) + (is_gpt2_ ? "ln_1" : "input_layernorm"), xs[t]);
            for (index_t h = 0; h < key_heads_; ++h) {
                keys.push_back(head_of(prefix, x, 'k', h, t));
                values.push_back(head_of(prefix, x, 'v', h, t));
            }
            vector mixed;
            for (index_t h = 0; h < heads; ++h) {
                const vector q = head_of(prefix, x, 'q', h, t);
                vector sum(head_size_);
                double total = 0;
                for (index_t u = slides ? std::max<index_t>(t - window_ + 1, 0) : 0; u <= t; ++u) {
                    const index_t at = u * key_heads_ + h / (heads / key_heads_);
                    const double score =
                        std::inner_product(q.begin(), q.end(), keys[at].begin(), 0.0);
                    const double weight =
                        std::exp(score / std::sqrt(static_cast<double>(head_size_)));
                    total += weight;
                    for (index_t i = 0; i < head_size_; ++i) sum[i] += weight * values[at][i];
                }
                for (const double a : sum) mixed.push_back(a / total);
            }
            add_to(xs[t], times(prefix + (is_gpt2_ ? "c_proj" : "o_proj"), mixed));
        }
    }

    vector feed_forward(const std::string& prefix, const vector& input) const {
        const vector x = normed(prefix + (is_gpt2_ ? "ln_2" : "post_attention_layernorm"), input);
        vector wide = times(prefix + (is_gpt2_ ? "mlp.c_fc" : "mlp.gate_proj"), x);
        if (is_gpt2_) {
            for (double& a : wide)
                a *= (1 + std::tanh(0.7978845608028654 * (a + 0.044715 * a * a * a))) / 2;
            return times(prefix + "mlp.c_proj", wide);
        }
        const vector up = times(prefix + "mlp.up_proj", x);
        for (std::size_t i = 0; i < wide.size(); ++i) wide[i] *= up[i] / (1 + std::exp(-wide[i]));
        return times(prefix + "mlp.down_proj", wide);
    }

    std::string family_;
    index_t window_;
    bool is_gpt2_;
    index_t key_heads_, head_size_;
    std::mt19937 dice_{19}; // NOLINT(bugprone-random-generator-seed): the model must repeat
};

inline std::vector<int> random_tokens(index_t count, unsigned seed) {
    std::mt19937 dice(seed);
    std::vector<int> tokens(count);
    for (int& token : tokens) token = static_cast<int>(dice() % tiny_model::vocabulary);
    return tokens;
}

/// The rows [first, end) of logits.
inline std::vector<double> logit_rows(const std::vector<double>& all, index_t first, index_t end) {
    return {all.begin() + first * tiny_model::vocabulary,
            all.begin() + end * tiny_model::vocabulary};
}

inline ts::ndarray as_batch(const ts::stream& s, const std::vector<int>& tokens,
                            index_t batch = 1) {
    return ts::reshape(ts::asarray(s, tokens), {batch, -1});
}

/// Logits of about 1, from float sums.
inline constexpr tolerance logit_rounding{1e-4};
