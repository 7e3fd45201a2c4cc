// LoRA and quantisation of a model's `modules::linear` layers, by their names, such as
// "layers.0.linear1". Each function does what that for an `nn::sequential` does.
#pragma once

#include <tessel/nn/module.hpp>
#include <tessel/nn/peft_config.hpp>
#include <tessel/ops/quantized.hpp>

namespace tessel::nn::inline TESSEL_ARRAYS {

void add_lora(module& model, const lora_options& options = {});
void unload_lora(module& model);

/// It refuses an adapter on a shared weight, whose other users would change too.
void merge_lora(module& model);

void save_lora(const std::filesystem::path& folder, const module& model);
void load_lora(const std::filesystem::path& folder, module& model);

/// A shared weight stays in floats for its other users, and no longer trains.
void quantize(module& model, const std::vector<std::string>& layers,
              const quantize_options& options);

/// The same for every linear layer.
inline void quantize(module& model, const quantize_options& options = {}) {
    quantize(model, {}, options);
}

} // namespace tessel::nn::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/adapters.hpp>
#endif
