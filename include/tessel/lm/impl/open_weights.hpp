// Choosing the source of a model's weights by what is at its path.
#pragma once

#include <tessel/lm/impl/folder_source.hpp>
#include <tessel/lm/impl/gguf_source.hpp>
#include <tessel/lm/impl/saved_source.hpp>
#include <tessel/lm/open_weights.hpp>

namespace tessel::lm::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE std::unique_ptr<weight_source> open_weights(const std::filesystem::path& path,
                                                           const load_options& options) {
    using namespace detail::language;
    std::error_code ignored;
    if (is_regular_file(path, ignored) || path.extension() == ".gguf")
        return std::make_unique<gguf_source>(path, options.weights);
    if (exists(path / saved_weights_name, ignored)) return std::make_unique<saved_source>(path);
    return std::make_unique<folder_source>(path, options.weights);
}

} // namespace tessel::lm::inline TESSEL_ARRAYS
