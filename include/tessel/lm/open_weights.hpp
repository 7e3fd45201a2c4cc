// Finding a model's weights on disk.
#pragma once

#include <tessel/lm/weight_source.hpp>

#include <memory>

namespace tessel::lm::inline TESSEL_ARRAYS {

struct load_options {
    /// What matrices of floats are converted to. Those that are stored quantised stay as they are.
    weight_format weights = weight_format::f32;
};

/// Opens a Hugging Face folder, one that `save_quantized` wrote, or a GGUF file.
std::unique_ptr<weight_source> open_weights(const std::filesystem::path& path,
                                            const load_options& options = {});

} // namespace tessel::lm::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/open_weights.hpp>
#endif
