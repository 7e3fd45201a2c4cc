// A model's configuration from the metadata of a GGUF file, and its tensors' names there.
#pragma once

#include <tessel/io/excerpt.hpp>
#include <tessel/io/gguf.hpp>
#include <tessel/lm/config.hpp>

#include <algorithm>
#include <cmath>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// GGUF's name for a tensor that transformers calls `name`, such as "blk.3.attn_q.weight" for
/// "model.layers.3.self_attn.q_proj.weight".
inline std::string gguf_name(std::string_view name) {
    static constexpr std::pair<std::string_view, std::string_view> renamed[] = {
        {"model.embed_tokens", "token_embd"},
        {"model.norm", "output_norm"},
        {"lm_head", "output"},
        {"model.layers", "blk"},
        {"input_layernorm", "attn_norm"},
        {"self_attn.q_proj", "attn_q"},
        {"self_attn.k_proj", "attn_k"},
        {"self_attn.v_proj", "attn_v"},
        {"self_attn.o_proj", "attn_output"},
        {"self_attn.q_norm", "attn_q_norm"},
        {"self_attn.k_norm", "attn_k_norm"},
        {"post_attention_layernorm", "ffn_norm"},
        {"mlp.gate_proj", "ffn_gate"},
        {"mlp.up_proj", "ffn_up"},
        {"mlp.down_proj", "ffn_down"},
        {"transformer.wte", "token_embd"},
        {"transformer.wpe", "position_embd"},
        {"transformer.ln_f", "output_norm"},
        {"transformer.h", "blk"},
        {"ln_1", "attn_norm"},
        {"attn.c_attn", "attn_qkv"},
        {"attn.c_proj", "attn_output"},
        {"ln_2", "ffn_norm"},
        {"mlp.c_fc", "ffn_up"},
        {"mlp.c_proj", "ffn_down"}};
    std::string result(name);
    for (const auto& [theirs, ours] : renamed) {
        if (const std::size_t at = result.find(theirs); at != std::string::npos)
            result.replace(at, theirs.size(), ours);
    }
    return result;
}

/// The metadata under an architecture's name, such as "llama.block_count".
class architecture_keys {
public:
    explicit architecture_keys(const gguf_file& file)
        : file_(file), prefix_(file.at("general.architecture").string() + ".") {}

    const gguf_value* find(const char* key) const { return file_.find(prefix_ + key); }

    /// Without a fallback, the key must be there.
    index_t size(const char* key, index_t fallback = 0) const {
        if (fallback > 0 && find(key) == nullptr) return fallback;
        const gguf_value& value = file_.at(prefix_ + key);
        if (value.integer() < 1 || value.integer() > 1 << 30)
            value.refuse("it must be from 1 to 2^30, not ", value.integer());
        return value.integer();
    }

    double number(const char* key) const { return file_.at(prefix_ + key).number(); }
    double number_or(const char* key, double fallback) const {
        return find(key) != nullptr ? number(key) : fallback;
    }

    /// Refuses a setting that would change the results.
    void allow_only(const char* key, double plain) const {
        if (const gguf_value* value = find(key); value != nullptr && value->number() != plain)
            value->refuse("it is ", value->number(), ", and only ", plain, " is supported");
    }

private:
    const gguf_file& file_;
    std::string prefix_;
};

/// Mistral is stored as a Llama.
inline lm::architecture gguf_architecture(const gguf_file& file) {
    if (const gguf_value* parts = file.find("split.count");
        parts != nullptr && parts->integer() > 1)
        parts->refuse("the model is split into ", parts->integer(),
                      " files; join them with llama-gguf-split --merge");
    if (const gguf_value* type = file.find("general.type");
        type != nullptr && type->string() != "model")
        type->refuse("it is ", excerpt(type->string()), ", not a model");
    const gguf_value& name = file.at("general.architecture");
    if (name.string() == "llama") return lm::architecture::llama;
    if (name.string() == "qwen2") return lm::architecture::qwen2;
    if (name.string() == "qwen3") return lm::architecture::qwen3;
    if (name.string() == "gpt2") return lm::architecture::gpt2;
    name.refuse(excerpt(name.string()),
                " is an unknown architecture; llama, qwen2, qwen3 and gpt2 are known");
}

inline lm::rope_config gguf_rope(const architecture_keys& keys, const lm::config& c) {
    keys.allow_only("rope.dimension_count", static_cast<double>(c.head_size));
    keys.allow_only("rope.scaling.alpha", 0);
    keys.allow_only("rope.scaling.yarn_ext_factor", 1);
    keys.allow_only("rope.scaling.yarn_attn_factor", 1);
    keys.allow_only("rope.scaling.yarn_log_multiplier", 0);
    lm::rope_config rope;
    rope.theta = keys.number_or("rope.freq_base", rope.theta);
    rope.attention_factor = keys.number_or("rope.scaling.attn_factor", 1);
    // As in llama.cpp, a factor without a type is linear, and a factor of 0 is none.
    const gguf_value* const type = keys.find("rope.scaling.type");
    const std::string kind = type != nullptr ? type->string() : "linear";
    if (type != nullptr && kind != "none" && kind != "linear" && kind != "yarn")
        type->refuse(excerpt(kind), " is not one of the RoPE scalings none, linear and yarn");
    const double factor =
        keys.number_or("rope.scaling.factor", keys.number_or("rope.scale_linear", 0));
    if (kind == "none" || factor == 0) return rope;
    rope.factor = factor;
    rope.scaling = kind == "linear" ? lm::rope_scaling::linear : lm::rope_scaling::yarn;
    if (kind == "linear") return rope;
    rope.original_context =
        static_cast<double>(keys.size("rope.scaling.original_context_length", c.context));
    rope.beta_fast = keys.number_or("rope.scaling.yarn_beta_fast", rope.beta_fast);
    rope.beta_slow = keys.number_or("rope.scaling.yarn_beta_slow", rope.beta_slow);
    if (factor > 1) rope.attention_factor *= 1 + 0.1 * std::log(factor);
    return rope;
}

/// Files often name only one of a model's end tokens. As in llama.cpp, the others are known by
/// their spellings.
inline std::vector<int> gguf_end_tokens(const gguf_file& file) {
    std::vector<int> tokens;
    for (const char* kind : {"eos", "eot", "eom"}) {
        const gguf_value* const id = file.find(concat("tokenizer.ggml.", kind, "_token_id"));
        if (id != nullptr && id->integer() >= 0 && id->integer() <= highest<int>)
            tokens.push_back(static_cast<int>(id->integer()));
    }
    const gguf_value* const all = file.find("tokenizer.ggml.tokens");
    if (all == nullptr) return tokens;
    const std::vector<std::string>& spellings = all->strings();
    for (const std::string_view end : {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>",
                                       "<|end_of_text|>", "<|end|>"}) {
        const auto id = std::find(spellings.begin(), spellings.end(), end) - spellings.begin();
        if (id < std::ssize(spellings) && std::count(tokens.begin(), tokens.end(), id) == 0)
            tokens.push_back(static_cast<int>(id));
    }
    return tokens;
}

/// Whether a model has biases, or a head of its own, shows only in its tensors.
inline lm::config gguf_config(const gguf_file& file) {
    lm::config c;
    c.architecture = gguf_architecture(file);
    const architecture_keys keys(file);
    for (const char* key :
         {"expert_count", "attention.clamp_kqv", "attention.max_alibi_bias", "attention.scale"})
        keys.allow_only(key, 0);
    if (const gguf_value* causal = keys.find("attention.causal");
        causal != nullptr && !causal->boolean())
        causal->refuse("only causal attention is supported");

    const std::vector<index_t>& table = file.info("token_embd.weight").shape;
    c.vocabulary = keys.size("vocab_size", table.empty() ? 0 : table[0]);
    c.width = keys.size("embedding_length");
    c.hidden_width = keys.size("feed_forward_length");
    c.layers = keys.size("block_count");
    c.heads = keys.size("attention.head_count");
    c.key_heads = keys.size("attention.head_count_kv", c.heads);
    c.head_size = keys.size("attention.key_length", c.width / c.heads);
    keys.allow_only("attention.value_length", static_cast<double>(c.head_size));
    c.context = keys.size("context_length");
    c.qkv_bias = file.contains("blk.0.attn_q.bias") || file.contains("blk.0.attn_qkv.bias");
    c.output_bias = file.contains("blk.0.attn_output.bias");
    c.mlp_bias = file.contains("blk.0.ffn_up.bias");
    c.tied_embedding = !file.contains("output.weight");
    c.end_tokens = gguf_end_tokens(file);
    if (c.architecture == lm::architecture::gpt2) {
        c.norm_epsilon = keys.number("attention.layer_norm_epsilon");
        c.activation = gelu_tanh{};
    } else {
        c.norm_epsilon = keys.number("attention.layer_norm_rms_epsilon");
        c.rope = gguf_rope(keys, c);
        if (file.contains("rope_freqs.weight"))
            c.rope.divisors = file.read("rope_freqs.weight").values<float>();
    }
    if (!std::all_of(c.rope.divisors.begin(), c.rope.divisors.end(), [](float d) { return d > 0; }))
        fail<io_error>(file.path(), "rope_freqs.weight must be positive");
    try {
        lm::validate(c);
    } catch (const invalid_argument& refusal) {
        fail<io_error>(file.path(), refusal.what());
    }
    // Only Mistral has a window in every layer, and GGUF does not say which of Qwen's have one.
    if (c.architecture != lm::architecture::llama) keys.allow_only("attention.sliding_window", 0);
    if (keys.number_or("attention.sliding_window", 0) != 0)
        c.windows.assign(static_cast<std::size_t>(c.layers), keys.size("attention.sliding_window"));
    return c;
}

} // namespace tessel::detail::language::inline TESSEL_ARRAYS
