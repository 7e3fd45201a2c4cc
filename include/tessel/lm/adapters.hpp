// LoRA for language models. `nn::add_lora`, `merge_lora` and `unload_lora` take a decoder as they
// take any module. These two also know its frozen embedding, how transformers stores GPT-2, and
// PEFT's `lora_dropout`.
#pragma once

#include <tessel/lm/decoder.hpp>
#include <tessel/nn/modules/adapters.hpp>

namespace tessel::nn::inline TESSEL_ARRAYS {

void save_lora(const std::filesystem::path& folder, const lm::decoder& model);
void load_lora(const std::filesystem::path& folder, lm::decoder& model);

} // namespace tessel::nn::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/adapters.hpp>
#endif
