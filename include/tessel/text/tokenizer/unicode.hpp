// Characters, their classes and the normal forms. All text that reaches this file is valid UTF-8.
#pragma once

#include <tessel/core/config.hpp>
#include <tessel/text/tokenizer/unicode_versions.hpp>

#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tessel::detail::tokenizing {

inline constexpr std::string_view replacement_character = "\xef\xbf\xbd";

inline bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

/// The bytes of the character that starts with `lead`.
inline std::size_t character_size(char lead) {
    const auto byte = static_cast<unsigned char>(lead);
    return byte < 0x80 ? 1 : static_cast<std::size_t>(std::countl_one(byte));
}

/// Reads the character at `at`, and moves past it.
inline code_point next_character(std::string_view text, std::size_t& at) {
    const std::size_t size = character_size(text[at]);
    if (size == 1) return text[at++];
    code_point c = text[at++] & 0x7f >> size;
    for (std::size_t i = 1; i < size; ++i) c = c << 6 | (text[at++] & 0x3f);
    return c;
}

inline code_point character_at(std::string_view text, std::size_t at) {
    return next_character(text, at);
}

/// Where the character that ends at `at` starts.
inline std::size_t previous_character(std::string_view text, std::size_t at) {
    while (is_continuation(text[--at])) {
    }
    return at;
}

inline void append_character(std::string& text, code_point c) {
    if (c < 0x80) return text.push_back(static_cast<char>(c));
    utf8proc_uint8_t bytes[4];
    const auto size = static_cast<std::size_t>(utf8proc_encode_char(c, bytes));
    text.append(reinterpret_cast<const char*>(bytes), size);
}

inline bool has_category(code_point c, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category(c);
    return category >= first && category <= last;
}

inline bool is_white_space(code_point c) {
    if (c < 0x80) return c == ' ' || (c >= '\t' && c <= '\r');
    return c == 0x85 || has_category(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

inline bool is_numeric(code_point c) {
    return has_category(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

/// The class `\w` of Unicode's regular expressions.
inline bool is_word_character(code_point c) {
    static constexpr code_range joiners_and_enclosed_letters[] = {{0x200c, 0x200d},
                                                                  {0x24b6, 0x24e9},
                                                                  {0x1f130, 0x1f149},
                                                                  {0x1f150, 0x1f169},
                                                                  {0x1f170, 0x1f189}};
    return has_category(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(c) == UTF8PROC_CATEGORY_PC || is_in(joiners_and_enclosed_letters, c);
}

// The next four classes are those of an older Unicode, in which a few characters had another one.

inline bool is_punctuation(code_point c) {
    if (c < 0x80) return has_category(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_SO);
    if (c == 0x166d || c == 0x111c9) return true;
    return has_category(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) && !is_after_unicode_8(c);
}

inline bool is_control(code_point c) {
    return has_category(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO) && !is_after_unicode_8(c);
}

inline bool is_nonspacing_mark(code_point c) {
    return c == 0x1734 || (utf8proc_category(c) == UTF8PROC_CATEGORY_MN && !is_after_unicode_8(c));
}

inline bool is_mark(code_point c) {
    if (c == 0x1cf2 || c == 0x1cf3) return true;
    return has_category(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) && !is_after_unicode_9(c);
}

/// The first position from `at` on that holds no white space.
inline std::size_t skip_white_space(std::string_view text, std::size_t at) {
    while (at < text.size() && is_white_space(character_at(text, at)))
        at += character_size(text[at]);
    return at;
}

inline std::string_view without_final_white_space(std::string_view text) {
    while (!text.empty()) {
        const std::size_t last = previous_character(text, text.size());
        if (!is_white_space(character_at(text, last))) break;
        text = text.substr(0, last);
    }
    return text;
}

/// Sorts each run of combining marks by class. utf8proc's own sort takes quadratic time.
inline void order_canonically(std::vector<code_point>& characters) {
    std::vector<std::uint64_t> run; // the class, the position and the character, in one key
    for (std::size_t i = 0; i <= characters.size(); ++i) {
        const code_point c = i < characters.size() ? characters[i] : 0;
        const auto rank = static_cast<std::uint64_t>(utf8proc_get_property(c)->combining_class);
        if (rank != 0) {
            run.push_back(rank << 56 | std::uint64_t{run.size()} << 24 | static_cast<unsigned>(c));
        } else if (!run.empty()) {
            std::sort(run.begin(), run.end());
            for (std::size_t j = 0; j < run.size(); ++j)
                characters[i - run.size() + j] = static_cast<code_point>(run[j] & 0xffffff);
            run.clear();
        }
    }
}

struct normal_form {
    bool is_composed = false;
    bool is_compatible = false;

    TESSEL_OUTLINE std::string operator()(std::string_view text) const {
        const auto decomposing = static_cast<utf8proc_option_t>(
            UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
        std::string result;
        std::vector<code_point> pending;
        for (std::size_t at = 0; at < text.size();) {
            const code_point c = next_character(text, at);
            // Nothing composes with the old Hangul vowel U+11A7, but utf8proc 2.8 swallows it.
            const bool is_inert = c < 0x80 ? at == text.size() || (text[at] & 0x80) == 0
                                           : c == 0x11a7 || is_after_unicode_9(c);
            if (is_inert) {
                if (!pending.empty()) flush(pending, result);
                append_character(result, c);
            } else {
                code_point parts[18]; // the longest decomposition is that of U+FDFA
                const auto count = utf8proc_decompose_char(c, parts, 18, decomposing, nullptr);
                for (int i = 0; i < count; ++i) pending.push_back(parts[i]);
            }
        }
        flush(pending, result);
        return result;
    }

private:
    TESSEL_OUTLINE void flush(std::vector<code_point>& characters, std::string& to) const {
        order_canonically(characters);
        auto count = static_cast<utf8proc_ssize_t>(characters.size());
        const auto composing = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        if (is_composed) count = utf8proc_normalize_utf32(characters.data(), count, composing);
        for (utf8proc_ssize_t i = 0; i < count; ++i) append_character(to, characters.data()[i]);
        characters.clear();
    }
};

// Byte-level tokens spell each byte as a visible character: the byte's own if it has one in
// Latin-1, or else the next free one from U+0100 on.

inline code_point character_of_byte(unsigned char byte) {
    if (byte <= 0x20) return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0) return 0x121 + (byte - 0x7f);
    return byte == 0xad ? 0x143 : byte;
}

/// It is -1 for a character that stands for no byte.
inline int byte_of_character(code_point c) {
    if (c < 0x100) return character_of_byte(static_cast<unsigned char>(c)) == c ? c : -1;
    if (c <= 0x120) return c - 0x100;
    if (c <= 0x142) return 0x7f + (c - 0x121);
    return c == 0x143 ? 0xad : -1;
}

inline void append_byte_characters(std::string& to, std::string_view bytes) {
    for (const char byte : bytes)
        append_character(to, character_of_byte(static_cast<unsigned char>(byte)));
}

} // namespace tessel::detail::tokenizing
