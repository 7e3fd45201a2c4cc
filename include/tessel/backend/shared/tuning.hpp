// What timing has shown about products, in a form that can be saved.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace tessel::detail {

/// Questions and their answers, both as numbers that only the back end understands.
class tuning_table {
public:
    using numbers = std::vector<std::int64_t>;
    using entries = std::map<numbers, numbers>;

    std::optional<numbers> find(const numbers& question) const {
        const std::lock_guard lock(mutex_);
        const auto found = entries_.find(question);
        return found == entries_.end() ? std::nullopt : std::optional(found->second);
    }

    /// The first answer stands, so that all streams give the same bits. Gives that one.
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
