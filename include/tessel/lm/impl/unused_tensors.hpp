// The error for tensors that a model has no place for.
#pragma once

#include <tessel/io/excerpt.hpp>

#include <set>
#include <string>

namespace tessel::detail {

/// `description` is where the model's sizes came from, such as "config.json".
inline void refuse_unused(const std::string& path, const char* description,
                          const std::set<std::string>& unused) {
    if (unused.empty()) return;
    fail<io_error>(path, "the model that ", description, " describes does not use ",
                   excerpts(unused));
}

} // namespace tessel::detail
