// Quantising a language model once, so that later starts only map its weights.
#pragma once

#include <tessel/lm/weight.hpp>

#include <filesystem>

namespace tessel::lm::inline TESSEL_ARRAYS {

/// Reads the Hugging Face folder `source`, and makes `target` a folder that loads as the same model
/// would with these weights, which are int8 or int4. It copies the configuration, the tokenizer and
/// the chat template. `target` must be new, empty, or an earlier such folder.
void save_quantized(const stream& s, const std::filesystem::path& source,
                    const std::filesystem::path& target, weight_format weights);

} // namespace tessel::lm::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/save_quantized.hpp>
#endif
