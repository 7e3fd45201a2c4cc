// Choosing the source of a model's weights by what is at its path.
#pragma once

#include <tessel/lm/impl/folder_source.hpp>
#include <tessel/lm/open_weights.hpp>

namespace tessel::lm::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE std::unique_ptr<weight_source> open_weights(const std::filesystem::path& path,
                                                           const load_options& options) {
    return std::make_unique<detail::language::folder_source>(path, options.weights);
}

} // namespace tessel::lm::inline TESSEL_ARRAYS
