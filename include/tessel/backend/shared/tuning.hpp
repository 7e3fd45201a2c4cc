// The results of GEMM autotuning, in a form that can be saved to a file.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace tessel::detail {

/// Maps a problem (the question) to the algorithm chosen for it (the answer). Both are lists of
/// integers that only the back end can interpret.
class tuning_table {
public:
    using numbers = std::vector<std::int64_t>;
    using entries = std::map<numbers, numbers>;

    std::optional<numbers> find(const numbers& question) const {
        const std::lock_guard lock(mutex_);
        const auto found = entries_.find(question);
        return found == entries_.end() ? std::nullopt : std::optional(found->second);
    }

    /// Records `answer` unless the question already has one, and returns the one that is stored.
    /// The first answer always wins, so that all streams compute identical results.
    numbers settle(const numbers& question, const numbers& answer) {
        const std::lock_guard lock(mutex_);
        return entries_.try_emplace(question, answer).first->second;
    }

    entries all() const {
        const std::lock_guard lock(mutex_);
        return entries_;
    }

private:
    mutable std::mutex mutex_;
    entries entries_;
};

} // namespace tessel::detail
