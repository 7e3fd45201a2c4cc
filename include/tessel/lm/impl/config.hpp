// The definitions behind <tessel/lm/config.hpp>.
#pragma once

#include <tessel/backend/shared/attention.hpp>
#include <tessel/io/json.hpp>
#include <tessel/lm/config.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

inline constexpr index_t max_size = index_t{1} << 30;
inline constexpr index_t max_layers = 4096;

/// Without a fallback, the value must be there.
inline index_t size_in(const json& value, index_t fallback = 0, index_t most = max_size) {
    return value.is_null() && fallback > 0 ? fallback : value.integer(1, most);
}

inline double positive_in(const json& value, double fallback = 0) {
    const double number = value.is_null() && fallback > 0 ? fallback : value.number();
    if (!(number > 0)) value.refuse_type("a positive number");
    return number;
}

inline lm::architecture architecture_in(const json& file) {
    struct family {
        std::string_view model_type, class_name;
        lm::architecture architecture;
    };
    constexpr family known[] = {{"llama", "LlamaForCausalLM", lm::architecture::llama},
                                {"mistral", "MistralForCausalLM", lm::architecture::mistral},
                                {"qwen2", "Qwen2ForCausalLM", lm::architecture::qwen2},
                                {"qwen3", "Qwen3ForCausalLM", lm::architecture::qwen3},
                                {"gpt2", "GPT2LMHeadModel", lm::architecture::gpt2}};
    const json type = file["model_type"];
    for (const family& one : known) {
        if (one.model_type != type.string()) continue;
        for (const json& name : file["architectures"].list_or_empty()) {
            if (name.string() != one.class_name)
                name.refuse("is ", name.shown(), ", an unknown architecture for the model_type ",
                            type.shown(), ", which needs ", one.class_name);
        }
        return one.architecture;
    }
    type.refuse("is ", type.shown(),
                ", an unknown architecture; llama, mistral, qwen2, qwen3 and gpt2 are known");
}

inline any_activation activation_in(const json& value, std::string_view fallback) {
    const std::string name = value.string_or(fallback);
    if (name == "silu" || name == "swish") return silu{};
    if (name == "gelu_new" || name == "gelu_pytorch_tanh") return gelu_tanh{};
    if (name == "gelu") return gelu{};
    if (name == "relu") return relu{};
    value.refuse_type("silu, swish, gelu, gelu_new, gelu_pytorch_tanh or relu");
}

inline void read_yarn(const json& given, lm::rope_config& rope) {
    const auto magnitude = [&](double strength) {
        return rope.factor <= 1 ? 1 : 1 + 0.1 * strength * std::log(rope.factor);
    };
    const double above = given["mscale"].number_or(0);
    const double below = given["mscale_all_dim"].number_or(0);
    rope.attention_factor = given["attention_factor"].number_or(
        above != 0 && below != 0 ? magnitude(above) / magnitude(below) : magnitude(1));
    rope.beta_fast = positive_in(given["beta_fast"], rope.beta_fast);
    rope.beta_slow = positive_in(given["beta_slow"], rope.beta_slow);
    rope.truncate = given["truncate"].boolean_or(true);
}

/// Version 5 of transformers writes "rope_parameters", where earlier ones wrote "rope_scaling" and
/// kept theta outside it.
inline lm::rope_config rope_in(const json& file, double context) {
    const json given = file[file["rope_scaling"].is_null() ? "rope_parameters" : "rope_scaling"];
    for (const json& share : {given["partial_rotary_factor"], file["partial_rotary_factor"]}) {
        if (share.number_or(1) != 1) share.refuse("is not supported, unless it is 1");
    }
    for (const char* kind : {"full_attention", "sliding_attention"}) {
        if (!given[kind].is_null()) given[kind].refuse("is not supported: layers share one RoPE");
    }
    lm::rope_config rope;
    rope.theta = positive_in(given["rope_theta"], positive_in(file["rope_theta"], rope.theta));
    const json type = given[given["rope_type"].is_null() ? "type" : "rope_type"];
    const std::string name = type.string_or("default");
    // Dynamic scaling starts only beyond max_position_embeddings, which is where the context ends.
    if (name == "default" || name == "dynamic") return rope;

    constexpr const char* original = "original_max_position_embeddings";
    rope.original_context = positive_in(file[original], positive_in(given[original], context));
    if (name == "linear") {
        rope.scaling = lm::rope_scaling::linear;
        rope.factor = positive_in(given["factor"]);
    } else if (name == "llama3") {
        rope.scaling = lm::rope_scaling::llama3;
        rope.factor = positive_in(given["factor"]);
        rope.low_frequency_factor = given["low_freq_factor"].number_or(1);
        rope.high_frequency_factor = given["high_freq_factor"].number_or(4);
    } else if (name == "yarn") {
        rope.scaling = lm::rope_scaling::yarn;
        rope.factor = positive_in(given["factor"], context / rope.original_context);
        read_yarn(given, rope);
    } else {
        type.refuse_type("one of the RoPE scalings default, linear, dynamic, llama3 and yarn");
    }
    return rope;
}

inline std::vector<index_t> windows_in(const json& file, const lm::config& c) {
    const bool is_mistral = c.architecture == lm::architecture::mistral;
    if (c.architecture == lm::architecture::llama) return {};
    if (!is_mistral && !file["use_sliding_window"].boolean_or(false)) return {};
    const json size = file["sliding_window"];
    if (size.is_null() && !size.is_missing()) return {};
    std::vector<index_t> windows(static_cast<std::size_t>(c.layers), size_in(size, 4096));

    const json kinds = file["layer_types"];
    if (kinds.is_null()) {
        const index_t full = is_mistral ? 0 : file["max_window_layers"].integer_or(28);
        std::fill_n(windows.begin(), std::clamp<index_t>(full, 0, c.layers), 0);
        return windows;
    }
    const std::vector<json> listed = kinds.list();
    if (listed.size() != windows.size())
        kinds.refuse("has ", listed.size(), " entries for ", c.layers, " layers");
    for (std::size_t i = 0; i < listed.size(); ++i) {
        if (listed[i].string() == "full_attention") {
            windows[i] = 0;
        } else if (listed[i].string() != "sliding_attention") {
            listed[i].refuse_type("full_attention or sliding_attention");
        }
    }
    return windows;
}

inline std::vector<int> end_tokens_in(const json& file) {
    const json ends = file["eos_token_id"];
    std::vector<int> tokens;
    for (const json& id : ends.is_number() ? std::vector{ends} : ends.list_or_empty())
        tokens.push_back(static_cast<int>(id.integer(-1, max_size)));
    return tokens;
}

inline void read_gpt2(const json& file, lm::config& c) {
    c.width = size_in(file["n_embd"]);
    c.hidden_width = size_in(file["n_inner"], 4 * c.width);
    c.layers = size_in(file["n_layer"], 0, max_layers);
    c.heads = c.key_heads = size_in(file["n_head"]);
    if (c.width % c.heads != 0) file["n_head"].refuse("must divide n_embd");
    c.head_size = c.width / c.heads;
    c.context = size_in(file["n_positions"], 1024);
    c.norm_epsilon = file["layer_norm_epsilon"].number_or(1e-5);
    c.activation = activation_in(file["activation_function"], "gelu_new");
    c.qkv_bias = c.output_bias = c.mlp_bias = true;
    c.scales_by_head_size = file["scale_attn_weights"].boolean_or(true);
    c.scales_by_layer = file["scale_attn_by_inverse_layer_idx"].boolean_or(false);
}

/// Llama and the families that follow it, whose defaults differ a little.
inline void read_llama(const json& file, lm::config& c) {
    using enum lm::architecture;
    const auto by_family = [&](index_t for_llama, index_t for_mistral, index_t for_qwen) {
        return c.architecture == llama     ? for_llama
               : c.architecture == mistral ? for_mistral
                                           : for_qwen;
    };
    c.width = size_in(file["hidden_size"]);
    c.hidden_width = size_in(file["intermediate_size"]);
    c.layers = size_in(file["num_hidden_layers"], 0, max_layers);
    c.heads = size_in(file["num_attention_heads"]);
    const json key_heads = file["num_key_value_heads"];
    c.key_heads = size_in(key_heads, key_heads.is_missing() ? by_family(c.heads, 8, 32) : c.heads);
    c.head_size = size_in(file["head_dim"], c.architecture == qwen3 ? 128 : c.width / c.heads);
    c.context = size_in(file["max_position_embeddings"], by_family(2048, 131072, 32768));
    c.windows = windows_in(file, c);
    c.norm_epsilon = file["rms_norm_eps"].number_or(1e-6);
    c.activation = activation_in(file["hidden_act"], "silu");
    c.rope = rope_in(file, static_cast<double>(c.context));
    // Qwen's instructions for YaRN leave max_position_embeddings at its original value.
    if (c.rope.scaling == lm::rope_scaling::yarn) {
        const double stretched = std::min(c.rope.original_context * c.rope.factor, 0x1p30);
        c.context = std::max(c.context, static_cast<index_t>(stretched));
    }
    if (c.architecture == llama || c.architecture == qwen3)
        c.output_bias = file["attention_bias"].boolean_or(false);
    c.qkv_bias = c.output_bias || c.architecture == qwen2;
    c.mlp_bias = c.architecture == llama && file["mlp_bias"].boolean_or(false);
}

inline void check_config(const std::string& subject, const lm::config& c) {
    for (const index_t size : {c.vocabulary, c.width, c.hidden_width, c.layers, c.heads,
                               c.key_heads, c.head_size, c.context}) {
        if (size < 1 || size > max_size)
            fail(subject, "every size must be from 1 to 2^30, but one is ", size);
    }
    if (c.layers > max_layers)
        fail(subject, "it has ", c.layers, " layers; the limit is ", max_layers);
    if (c.heads % c.key_heads != 0)
        fail(subject, "the ", c.key_heads, " key heads must divide the ", c.heads, " heads");
    if (c.head_size > max_head_size)
        fail(subject, "the head size is ", c.head_size, "; the limit is ", max_head_size);
    if (!(c.norm_epsilon >= 0))
        fail(subject, "the norms' epsilon must be 0 or more, not ", c.norm_epsilon);
    if (!c.windows.empty() && (std::ssize(c.windows) != c.layers ||
                               *std::min_element(c.windows.begin(), c.windows.end()) < 0))
        fail(subject, "each of the ", c.layers, " layers needs a window of 0 or more");
    if (c.architecture == lm::architecture::gpt2) return;

    const lm::rope_config& rope = c.rope;
    if (c.head_size % 2 != 0) fail(subject, "RoPE needs an even head size, not ", c.head_size);
    if (!(rope.theta > 0 && rope.factor > 0))
        fail(subject, "RoPE's theta and factor must be positive, not ", rope.theta, " and ",
             rope.factor);
    if (!(rope.high_frequency_factor > rope.low_frequency_factor))
        fail(subject, "high_freq_factor must be above low_freq_factor");
    if (!rope.divisors.empty() && std::ssize(rope.divisors) != c.head_size / 2)
        fail(subject, "RoPE has ", c.head_size / 2, " frequencies, but ", rope.divisors.size(),
             " divisors");
}

/// The share of a frequency that is not scaled. Llama 3 and YaRN keep the short waves, slow the
/// long ones, and blend those between: the first by the number of waves in the original context,
/// and the second by the number of the pair.
inline double share_kept(const lm::rope_config& rope, double head_size, double pair,
                         double frequency) {
    const double turns = rope.original_context / (2 * std::numbers::pi);
    if (rope.scaling == lm::rope_scaling::llama3) {
        return std::clamp((turns * frequency - rope.low_frequency_factor) /
                              (rope.high_frequency_factor - rope.low_frequency_factor),
                          0.0, 1.0);
    }
    if (rope.scaling != lm::rope_scaling::yarn)
        return rope.scaling == lm::rope_scaling::none ? 1 : 0;
    const auto pair_with = [&](double waves) {
        return head_size * std::log(turns / waves) / (2 * std::log(rope.theta));
    };
    const double fast = pair_with(rope.beta_fast);
    const double slow = pair_with(rope.beta_slow);
    const double first = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
    const double last = std::min(rope.truncate ? std::ceil(slow) : slow, head_size - 1);
    return 1 - std::clamp((pair - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
}

} // namespace tessel::detail::language::inline TESSEL_ARRAYS

namespace tessel::lm::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE config read_config(const std::filesystem::path& path) {
    using namespace detail::language;
    const detail::json file = detail::json::read(path);
    config c;
    c.architecture = architecture_in(file);
    for (const char* key : {"quantization_config", "rope_interleaved", "add_cross_attention"}) {
        const detail::json value = file[key];
        if (value.is_boolean() ? value.boolean() : !value.is_null())
            value.refuse("is not supported");
    }
    const bool is_gpt2 = c.architecture == architecture::gpt2;
    c.vocabulary = size_in(file["vocab_size"]);
    (is_gpt2 ? read_gpt2 : read_llama)(file, c);
    c.tied_embedding = file["tie_word_embeddings"].boolean_or(is_gpt2);
    c.end_tokens = end_tokens_in(file);
    check_config(file.source(), c);
    return c;
}

TESSEL_LM_ONCE void validate(const config& settings) {
    detail::language::check_config("lm::config", settings);
}

TESSEL_LM_ONCE std::vector<float> rope_frequencies(const config& settings) {
    validate(settings);
    const rope_config& rope = settings.rope;
    const auto size = static_cast<double>(settings.head_size);
    std::vector<float> frequencies(static_cast<std::size_t>(settings.head_size / 2));
    for (std::size_t i = 0; i < frequencies.size(); ++i) {
        const auto pair = static_cast<double>(i);
        const double plain = std::pow(rope.theta, -2 * pair / size);
        const double kept = detail::language::share_kept(rope, size, pair, plain);
        const double divisor = rope.divisors.empty() ? 1 : double{rope.divisors[i]};
        frequencies[i] = static_cast<float>(plain * (kept + (1 - kept) / rope.factor) / divisor);
    }
    return frequencies;
}

} // namespace tessel::lm::inline TESSEL_ARRAYS
