// The options of generation, and their defaults in a model's generation_config.json.
#pragma once

#include <tessel/core/config.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tessel::lm {

/// An option that is left out takes its value from the model's generation_config.json. If that has
/// none, decoding is greedy, and goes on until an end token or the end of the context.
struct generation_options {
    std::optional<index_t> max_tokens = {}; ///< new tokens, without the prompt
    /// Divides the logits. 0 is greedy.
    std::optional<float> temperature = {};
    /// Keeps this many of the likeliest tokens, and any that tie with the last. 0 keeps all.
    std::optional<index_t> top_k = {};
    /// Of those, keeps the fewest likeliest that have this share of their probability.
    std::optional<float> top_p = {};
    /// Of those, keeps the ones that have at least this share of the likeliest one's probability.
    std::optional<float> min_p = {};
    /// Divides the positive logits of the tokens so far, and multiplies the negative ones.
    std::optional<float> repetition_penalty = {};
    /// A sequence's draws depend only on this and on its length, and not on its batch.
    std::uint64_t seed = 0;
    /// Reports each token's log-probability under the model, before any of the options above.
    bool log_probabilities = false;
    /// The text ends just before the first of these, or of the model's own.
    std::vector<std::string> stop = {};
    std::optional<std::vector<int>> end_tokens = {};
};

/// Reads a generation_config.json. A setting that would change the text and that generation does
/// not have, such as beam search, is an `io_error` that names it.
generation_options read_generation_config(const std::filesystem::path& file);

} // namespace tessel::lm

namespace tessel::detail {

lm::generation_options with_defaults(lm::generation_options given,
                                     const lm::generation_options& defaults);

/// Throws `invalid_argument` for an option that is out of its range.
void check_generation_options(const lm::generation_options& options);

} // namespace tessel::detail

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/generation_options.hpp>
#endif
