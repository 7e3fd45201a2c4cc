// SentencePiece's precompiled normalization rules, which T5 and XLM-R use.
//
// The rules come in base64. They hold the size of a double-array trie, the trie's 32-bit units, and
// the replacements, each ended by a zero. A leaf of the trie gives the offset of a replacement.
#pragma once

#include <tessel/text/tokenizer/fields.hpp>

#include <cstring>
#include <optional>

namespace tessel::detail::tokenizing {

class character_map {
public:
    TESSEL_RARE explicit character_map(const json& field) : bytes_(from_base64(field)) {
        const std::size_t trie_bytes = bytes_.size() < 8 ? 0 : word(0);
        if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > bytes_.size() - 4)
            field.refuse("is truncated");
        units_ = trie_bytes / 4;
        if (!is_utf8(replacements())) field.refuse("has replacements that are not UTF-8");
    }

    /// As in `tokenizers`, a short grapheme cluster is replaced whole by the rule for its shortest
    /// prefix, and any other one character by character.
    TESSEL_OUTLINE std::string operator()(std::string_view text) const {
        constexpr std::size_t longest_whole_cluster = 5;
        std::string result;
        utf8proc_int32_t state = 0;
        for (std::size_t at = 0; at < text.size();) {
            const std::size_t start = at;
            for (code_point last = next_character(text, at); at < text.size();) {
                const code_point next = character_at(text, at);
                if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
                last = next_character(text, at);
            }
            state = 0;
            const std::string_view cluster = text.substr(start, at - start);
            const auto whole =
                cluster.size() <= longest_whole_cluster ? find(cluster) : std::nullopt;
            if (whole) result += *whole;
            for (std::size_t i = 0; !whole && i < cluster.size(); i += character_size(cluster[i])) {
                const std::string_view character = cluster.substr(i, character_size(cluster[i]));
                result += find(character).value_or(character);
            }
        }
        return result;
    }

private:
    TESSEL_RARE static std::string from_base64(const json& field) {
        constexpr std::string_view digits =
            "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        const std::string text = field.string();
        std::string bytes;
        std::size_t bits = 0, count = 0;
        for (const char c : std::string_view(text).substr(0, text.find_last_not_of('=') + 1)) {
            const std::size_t digit = digits.find(c);
            if (digit == std::string_view::npos) field.refuse("is not base64");
            bits = (bits & 0xff) << 6 | digit;
            count += 6;
            if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
        }
        return bytes;
    }

    std::uint32_t word(std::size_t index) const {
        std::uint32_t value = 0;
        std::memcpy(&value, bytes_.data() + 4 * index, sizeof value);
        return value;
    }

    /// Past the end of a damaged trie, it is a unit whose label matches no byte.
    std::uint32_t unit(std::uint32_t index) const {
        return index < units_ ? word(1 + index) : ~std::uint32_t{0};
    }

    static std::uint32_t offset(std::uint32_t bits) { return bits >> 10 << ((bits & 0x200) >> 6); }

    std::string_view replacements() const {
        return std::string_view(bytes_).substr(4 + 4 * units_);
    }

    std::optional<std::string_view> find(std::string_view key) const {
        std::uint32_t node = offset(unit(0));
        for (const char c : key) {
            const auto byte = static_cast<unsigned char>(c);
            const std::uint32_t child = unit(node ^ byte);
            if (byte == 0 || (child & 0x800000ff) != byte) break;
            node ^= byte ^ offset(child);
            if ((child & 0x100) == 0) continue; // no rule ends here
            const std::string_view all = replacements();
            const std::size_t start = unit(node) & 0x7fffffff;
            if (start >= all.size() || is_continuation(all[start]))
                fail<io_error>("tokenizer",
                               "precompiled_charsmap has a rule without a replacement");
            return all.substr(start, all.find('\0', start) - start);
        }
        return std::nullopt;
    }

    std::string bytes_;
    std::size_t units_ = 0;
};

} // namespace tessel::detail::tokenizing
