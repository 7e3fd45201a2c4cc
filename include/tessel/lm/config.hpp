// The architecture and the sizes of a language model.
#pragma once

#include <tessel/core/any_activation.hpp>
#include <tessel/core/dims.hpp>
#include <tessel/ndarray/config.hpp>

#include <filesystem>
#include <vector>

namespace tessel::lm::inline TESSEL_ARRAYS {

enum class architecture { llama, mistral, qwen2, qwen3, gpt2 };

enum class rope_scaling { none, linear, llama3, yarn };

/// Rotary position embedding. A scaling lowers its frequencies, for a longer context than the one
/// that the model first learnt. The names are those of transformers.
struct rope_config {
    double theta = 10000;
    rope_scaling scaling = rope_scaling::none;
    double factor = 1;
    double original_context = 0;      ///< for llama3 and yarn
    double low_frequency_factor = 1;  ///< for llama3
    double high_frequency_factor = 4; ///< for llama3
    double beta_fast = 32;            ///< for yarn
    double beta_slow = 1;             ///< for yarn
    bool truncate = true;             ///< for yarn
    double attention_factor = 1;      ///< multiplies the queries and the keys
    std::vector<float> divisors = {}; ///< one for each frequency, as GGUF gives Llama 3's scaling
};

struct config {
    lm::architecture architecture = lm::architecture::llama;
    index_t vocabulary = 0;
    index_t width = 0;
    index_t hidden_width = 0; ///< of the feed-forward network
    index_t layers = 0;
    index_t heads = 0;
    index_t key_heads = 0;
    index_t head_size = 0;
    index_t context = 0; ///< the most tokens in a sequence

    /// For each layer, how many of the latest tokens a query sees, or 0 for all. It may be empty.
    std::vector<index_t> windows = {};

    double norm_epsilon = 1e-6;
    any_activation activation = silu{};
    rope_config rope = {}; ///< GPT-2 has a table of positions in its place

    bool qkv_bias = false;
    bool output_bias = false; ///< of the projection after attention
    bool mlp_bias = false;
    bool tied_embedding = false; ///< the head is the embedding, unless another one is stored

    bool scales_by_head_size = true; ///< the scores are divided by sqrt(head size)
    bool scales_by_layer = false;    ///< and by the layer's number, from 1

    std::vector<int> end_tokens = {};

    index_t window(index_t layer) const {
        return windows.empty() ? 0 : windows[static_cast<std::size_t>(layer)];
    }
};

/// Reads the config.json of transformers. Keys that are left out have its defaults, and a setting
/// that would change the results and is not supported is refused by name.
config read_config(const std::filesystem::path& path);

/// Refuses sizes that no model can have.
void validate(const config& settings);

/// The angle for each position of each pair of a head, after scaling.
std::vector<float> rope_frequencies(const config& settings);

} // namespace tessel::lm::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/config.hpp>
#endif
