// A vocabulary and its merges. They are in sorted arrays, a fraction of the size of hash tables.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <queue>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace example {

class vocabulary {
public:
    vocabulary() = default;

    explicit vocabulary(std::vector<std::string> texts)
        : texts_(std::move(texts)), sorted_(texts_.size()) {
        std::iota(sorted_.begin(), sorted_.end(), 0);
        std::sort(sorted_.begin(), sorted_.end(),
                  [&](int a, int b) { return texts_[a] < texts_[b]; });
    }

    /// Empty for an id that has no token.
    std::string_view text(int id) const {
        return id >= 0 && id < std::ssize(texts_) ? texts_[id] : std::string_view();
    }

    std::optional<int> find(std::string_view wanted) const {
        const auto at = std::partition_point(sorted_.begin(), sorted_.end(),
                                             [&](int id) { return texts_[id] < wanted; });
        if (at == sorted_.end() || texts_[*at] != wanted) return std::nullopt;
        return *at;
    }

    int at(const std::string& wanted) const {
        if (const auto id = find(wanted)) return *id;
        throw std::runtime_error('"' + wanted + "\" is not in the vocabulary");
    }

private:
    std::vector<std::string> texts_;
    std::vector<int> sorted_;
};

struct merge {
    std::pair<int, int> parts;
    int rank;
    int result;
};

class merge_table {
public:
    merge_table() = default;

    explicit merge_table(std::vector<merge> merges) : merges_(std::move(merges)) {
        std::sort(merges_.begin(), merges_.end(),
                  [](const merge& a, const merge& b) { return a.parts < b.parts; });
    }

    /// Merges neighbours, the lowest rank first and then the leftmost, until none are left to
    /// merge. A queue keeps that fast where a whole text is one word.
    std::vector<int> apply(std::vector<int> tokens) const {
        constexpr int gone = -1;
        const auto count = static_cast<int>(tokens.size());
        std::vector<int> previous(count);
        std::vector<int> next(count);
        std::iota(previous.begin(), previous.end(), -1);
        std::iota(next.begin(), next.end(), 1);
        const auto merge_at = [&](int i) {
            return i >= 0 && next[i] < count ? find({tokens[i], tokens[next[i]]}) : nullptr;
        };

        using candidate = std::pair<int, int>; // a rank and a place
        std::priority_queue<candidate, std::vector<candidate>, std::greater<>> queue;
        const auto offer = [&](int i) {
            if (const merge* const found = merge_at(i)) queue.emplace(found->rank, i);
        };
        for (int i = 0; i < count; ++i) offer(i);
        while (!queue.empty()) {
            const auto [rank, i] = queue.top();
            queue.pop();
            const merge* const found = merge_at(i);
            if (found == nullptr || found->rank != rank) continue; // a part has merged since
            tokens[i] = found->result;
            tokens[next[i]] = gone;
            next[i] = next[next[i]];
            if (next[i] < count) previous[next[i]] = i;
            offer(previous[i]);
            offer(i);
        }
        std::erase(tokens, gone);
        return tokens;
    }

private:
    const merge* find(std::pair<int, int> parts) const {
        const auto at = std::partition_point(merges_.begin(), merges_.end(),
                                             [&](const merge& m) { return m.parts < parts; });
        return at != merges_.end() && at->parts == parts ? &*at : nullptr;
    }

    std::vector<merge> merges_;
};

} // namespace example
