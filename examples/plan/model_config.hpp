// The config.json of a Llama-family model, as Hugging Face ships it.
#pragma once

#include <tessel/io/json.hpp>

#include <cstdint>
#include <vector>

namespace example {

using config_field = tessel::detail::json;

/// How RoPE's frequencies are lowered, for a longer context than the model first learnt.
struct rope_scaling {
    std::string type = "default"; ///< or "linear" or "llama3"
    double factor = 1;
    double low_frequency_factor = 1;
    double high_frequency_factor = 4;
    double original_context = 8192;
};

struct model_config {
    std::int64_t vocabulary = 0;
    std::int64_t width = 0;
    std::int64_t hidden_width = 0; ///< of the gated network
    std::int64_t layers = 0;
    std::int64_t heads = 0;
    std::int64_t key_heads = 0;
    std::int64_t head_size = 0;
    std::int64_t context = 0;        ///< the most tokens that may attend to each other
    std::int64_t sliding_window = 0; ///< or 0 if there is none
    double norm_epsilon = 0;
    double rope_theta = 0;
    rope_scaling scaling;
    bool tied_embedding = false;
    std::vector<int> end_tokens;
};

/// Without a fallback, the field must be there.
inline std::int64_t size_in(const config_field& field, std::int64_t fallback = 0) {
    if (field.is_null() && fallback > 0) return fallback;
    const std::int64_t size = field.is_integer() ? field.integer() : 0;
    if (size < 1 || size > 1 << 30) field.refuse_type("a whole number from 1 to 2^30");
    return size;
}

inline double positive_in(const config_field& field, double fallback) {
    const double number = field.number_or(fallback);
    if (!(number > 0)) field.refuse_type("a positive number");
    return number;
}

/// Mistral has a window unless its config says null.
inline std::int64_t sliding_window_of(const config_field& config) {
    const config_field window = config["sliding_window"];
    if (window.is_missing()) return config["model_type"].string() == "mistral" ? 4096 : 0;
    return window.is_null() ? 0 : size_in(window);
}

inline std::vector<int> end_tokens_in(const config_field& field) {
    using limits = std::numeric_limits<int>;
    std::vector<int> ids;
    for (const config_field& id : field.is_number() ? std::vector{field} : field.list_or_empty())
        ids.push_back(static_cast<int>(id.integer(limits::min(), limits::max())));
    return ids;
}

inline void check_architecture(const config_field& config) {
    const auto refuse = [&](const config_field& field) {
        tessel::detail::fail<tessel::io_error>(
            config.source(), "unknown architecture, with the ", field.path(), " ", field.shown(),
            " (model_type ", config["model_type"].shown(), "); Llama's and Mistral's are known");
    };
    const std::string type = config["model_type"].string_or("");
    for (const config_field& name : config["architectures"].list_or_empty()) {
        if (name.string() != "LlamaForCausalLM" && name.string() != "MistralForCausalLM")
            refuse(name);
    }
    if (type != "llama" && type != "mistral") refuse(config["model_type"]);
    if (config["hidden_act"].string_or("silu") != "silu") refuse(config["hidden_act"]);
    for (const char* key : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
        if (config[key].boolean_or(false)) refuse(config[key]);
    }
    if (!config["quantization_config"].is_null()) refuse(config["quantization_config"]);
}

inline rope_scaling rope_scaling_of(const config_field& rope) {
    rope_scaling s;
    const config_field type = rope[rope["rope_type"].is_null() ? "type" : "rope_type"];
    s.type = type.string_or(s.type);
    if (s.type != "default" && s.type != "linear" && s.type != "llama3")
        type.refuse_type("default, linear or llama3");
    s.factor = positive_in(rope["factor"], s.factor);
    s.low_frequency_factor = rope["low_freq_factor"].number_or(s.low_frequency_factor);
    s.high_frequency_factor = rope["high_freq_factor"].number_or(s.high_frequency_factor);
    s.original_context = positive_in(rope["original_max_position_embeddings"], s.original_context);
    if (s.high_frequency_factor <= s.low_frequency_factor)
        rope["high_freq_factor"].refuse("must be above low_freq_factor");
    return s;
}

/// Keys that are not needed are ignored, and those left out have the defaults of `transformers`.
inline model_config read_model_config(const std::filesystem::path& path) {
    const config_field config = config_field::read(path);
    check_architecture(config);
    model_config c;
    c.vocabulary = size_in(config["vocab_size"]);
    c.width = size_in(config["hidden_size"]);
    c.hidden_width = size_in(config["intermediate_size"]);
    c.layers = size_in(config["num_hidden_layers"]);
    c.heads = size_in(config["num_attention_heads"]);
    c.key_heads = size_in(config["num_key_value_heads"], c.heads);
    c.head_size = size_in(config["head_dim"], c.width / c.heads);
    if (c.heads % c.key_heads != 0)
        config["num_key_value_heads"].refuse("must divide num_attention_heads");
    // Within a sliding window, attention is of the ordinary kind.
    c.context = size_in(config["max_position_embeddings"], 2048);
    c.sliding_window = sliding_window_of(config);
    if (c.sliding_window > 0) c.context = std::min(c.context, c.sliding_window);
    c.norm_epsilon = config["rms_norm_eps"].number_or(1e-6);
    if (c.norm_epsilon < 0) config["rms_norm_eps"].refuse_type("0 or more");
    const config_field rope =
        config[config["rope_scaling"].is_null() ? "rope_parameters" : "rope_scaling"];
    c.rope_theta = positive_in(rope["rope_theta"], positive_in(config["rope_theta"], 1e4));
    c.scaling = rope_scaling_of(rope);
    c.tied_embedding = config["tie_word_embeddings"].boolean_or(false);
    c.end_tokens = end_tokens_in(config["eos_token_id"]);
    return c;
}

} // namespace example
