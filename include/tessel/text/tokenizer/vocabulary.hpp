// Tokens by id and by spelling. The spellings are in a trie, whose edges are in a hash table.
#pragma once

#include <tessel/text/tokenizer/fields.hpp>

#include <array>
#include <optional>

namespace tessel::detail::tokenizing {

inline constexpr int no_token = -1;

/// A hash table with linear probing, from two numbers that are not negative to a number and a
/// token.
class pair_map {
public:
    struct entry {
        int left = -1, right = -1;
        int value = -1;
        int id = no_token;
    };

    /// A pair that is not there has a negative `value`, and no token.
    const entry& find(int left, int right) const { return entries_[position(left, right)]; }

    TESSEL_OUTLINE entry& insert(int left, int right) {
        if (3 * (size_ + 1) > 2 * entries_.size()) grow();
        entry& found = entries_[position(left, right)];
        if (found.left < 0) {
            found = {left, right};
            ++size_;
        }
        return found;
    }

    std::size_t size() const { return size_; }

private:
    std::size_t position(int left, int right) const {
        const std::uint64_t key =
            static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
        auto at = static_cast<std::size_t>(key * 0x9e3779b97f4a7c15 >> shift_);
        const entry* const table = entries_.data();
        while (table[at].left >= 0 && (table[at].left != left || table[at].right != right))
            at = (at + 1) & (entries_.size() - 1);
        return at;
    }

    void grow() {
        std::vector<entry> old(2 * entries_.size());
        old.swap(entries_);
        --shift_;
        for (const entry& kept : old) {
            if (kept.left >= 0) entries_[position(kept.left, kept.right)] = kept;
        }
    }

    std::vector<entry> entries_ = std::vector<entry>(256);
    int shift_ = 64 - 8;
    std::size_t size_ = 0;
};

class trie {
public:
    /// A node, and the token that is spelled by the path to it. The default is the root.
    struct cursor {
        int node = 0;
        int id = no_token;

        explicit operator bool() const { return node >= 0; }
    };

    cursor follow(cursor from, char byte) const {
        const pair_map::entry& edge = edges_.find(from.node, static_cast<unsigned char>(byte));
        return {edge.value, edge.id};
    }

    TESSEL_OUTLINE cursor follow(cursor from, std::string_view bytes) const {
        for (std::size_t i = 0; from && i < bytes.size(); ++i) from = follow(from, bytes[i]);
        return from;
    }

    int find(std::string_view spelling) const { return follow({}, spelling).id; }

    TESSEL_OUTLINE void insert(std::string_view spelling, int id) {
        int node = 0;
        for (std::size_t i = 0; i < spelling.size(); ++i) {
            pair_map::entry& edge = edges_.insert(node, static_cast<unsigned char>(spelling[i]));
            if (edge.value < 0) edge.value = static_cast<int>(edges_.size());
            if (i + 1 == spelling.size()) edge.id = id;
            node = edge.value;
        }
    }

    bool empty() const { return edges_.size() == 0; }

private:
    pair_map edges_;
};

struct vocabulary {
    struct token {
        std::optional<std::string> spelling; // a file may leave ids out
        bool is_special = false;
        bool is_respelled = false; // whether an added token has changed the spelling
    };

    std::vector<token> tokens; // by id, with the added ones
    trie spellings;            // of the model's own tokens
    int model_size = 0;

    TESSEL_OUTLINE token& at(int id) {
        const auto index = static_cast<std::size_t>(id);
        if (index >= tokens.size()) tokens.resize(index + 1);
        return tokens[index];
    }

    TESSEL_OUTLINE void add(std::string_view spelling, int id) {
        at(id).spelling = spelling;
        spellings.insert(spelling, id);
        ++model_size;
    }

    /// It is empty if it is no longer known.
    std::string_view model_spelling(int id) const {
        const token& known = tokens[static_cast<std::size_t>(id)];
        return known.spelling && !known.is_respelled ? std::string_view(*known.spelling) : "";
    }

    /// Reads an object that maps spellings to ids.
    TESSEL_RARE void read(const json& ids) {
        for (const json& member : ids.members()) add(member.key(), read_id(member));
    }

    /// The tokens from `<0x00>` to `<0xFF>`, which spell out a character that has no token.
    TESSEL_RARE std::array<int, 256> byte_tokens() const {
        constexpr const char* digits = "0123456789ABCDEF";
        std::array<int, 256> ids{};
        for (std::size_t byte = 0; byte < 256; ++byte)
            ids[byte] = spellings.find(
                std::string{'<', '0', 'x', digits[byte >> 4], digits[byte & 15], '>'});
        return ids;
    }
};

/// The vocabulary as a model may use it for one text.
struct usable_tokens {
    const vocabulary& all;

    /// A model may know a special token's spelling too, and must then not match it in plain text.
    bool has_special;

    bool contains(int id) const {
        return id != no_token &&
               (has_special || !all.tokens[static_cast<std::size_t>(id)].is_special);
    }
};

/// Appends a token for each of the bytes, or nothing at all if one of them has none.
TESSEL_OUTLINE inline bool append_byte_tokens(std::vector<int>& ids,
                                              const std::array<int, 256>& tokens,
                                              std::string_view bytes) {
    for (const char byte : bytes) {
        if (tokens[static_cast<unsigned char>(byte)] == no_token) return false;
    }
    for (const char byte : bytes) ids.push_back(tokens[static_cast<unsigned char>(byte)]);
    return true;
}

[[noreturn]] TESSEL_RARE inline void refuse_unknown(std::string_view text) {
    fail("tokenizer", "there is no token for ", excerpt(text),
         ", and the vocabulary lacks the unknown token");
}

} // namespace tessel::detail::tokenizing
