// The strings of a template. Each byte remembers whether it came from the conversation, through
// every operation, so that the tokenizer can keep those bytes from spelling a control token.
#pragma once

#include <tessel/io/excerpt.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace tessel::detail::jinja {

inline constexpr std::size_t max_value_bytes = std::size_t{1} << 24;

/// A failure that does not yet know its template and its line.
struct fault : error {
    using error::error;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
    throw_joined<fault>({parts...});
}

inline void check_value_size(std::size_t bytes) {
    if (bytes > max_value_bytes)
        refuse("a value has ", bytes, " bytes, and the limit is ", max_value_bytes);
}

/// Where each character of UTF-8 starts, and then where the text ends.
inline std::vector<std::size_t> character_bounds(std::string_view text) {
    std::vector<std::size_t> bounds;
    for (std::size_t i = 0; i < text.size(); ++i) {
        if ((text[i] & 0xc0) != 0x80) bounds.push_back(i);
    }
    bounds.push_back(text.size());
    return bounds;
}

/// The character that starts valid UTF-8, which is not empty.
inline char32_t first_character(std::string_view text) {
    const std::size_t length = utf8_length(text);
    char32_t code = static_cast<unsigned char>(text[0]) & (length == 1 ? 0x7fU : 0x7fU >> length);
    for (std::size_t i = 1; i < length; ++i)
        code = code << 6 | (static_cast<unsigned char>(text[i]) & 0x3fU);
    return code;
}

/// Python's `str.isspace`.
inline bool is_space(char32_t c) {
    return (c >= 9 && c <= 13) || (c >= 0x1c && c <= 0x20) || c == 0x85 || c == 0xa0 ||
           c == 0x1680 || (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 ||
           c == 0x202f || c == 0x205f || c == 0x3000;
}

/// Where the run of characters that pass `test` ends, from `start` on.
template <class Test>
std::size_t end_of_run(std::string_view text, std::size_t start, const Test& test) {
    while (start < text.size() && test(first_character(text.substr(start))))
        start += utf8_length(text.substr(start));
    return start;
}

/// Where the run of characters that pass `test` and end the text starts.
template <class Test>
std::size_t start_of_last_run(std::string_view text, const Test& test) {
    std::size_t start = text.size();
    for (std::size_t i = start; i-- > 0;) {
        if ((text[i] & 0xc0) == 0x80) continue;
        if (!test(first_character(text.substr(i)))) break;
        start = i;
    }
    return start;
}

/// The starts of up to `most` occurrences that do not overlap. This is Knuth, Morris and Pratt's
/// search, so that no template can make it take quadratic time.
inline std::vector<std::size_t> occurrences(std::string_view text, std::string_view part,
                                            std::size_t most = std::string_view::npos) {
    std::vector<std::size_t> starts;
    if (part.empty()) {
        starts = character_bounds(text);
        starts.resize((std::min)(starts.size(), most));
        return starts;
    }
    std::vector<std::size_t> borders(part.size());
    const auto extended = [&](std::size_t matched, char next) {
        while (matched > 0 && part[matched] != next) matched = borders[matched - 1];
        return part[matched] == next ? matched + 1 : 0;
    };
    for (std::size_t i = 1; i < part.size(); ++i) borders[i] = extended(borders[i - 1], part[i]);
    for (std::size_t i = 0, matched = 0; i < text.size() && starts.size() < most; ++i) {
        matched = extended(matched, text[i]);
        if (matched < part.size()) continue;
        starts.push_back(i + 1 - matched);
        matched = 0;
    }
    return starts;
}

class marked_text {
public:
    marked_text() = default;
    explicit marked_text(std::string_view bytes, bool is_marked = false) {
        append(bytes, is_marked);
    }

    std::string_view bytes() const { return bytes_; }
    std::size_t size() const { return bytes_.size(); }
    bool is_marked(std::size_t position) const { return marks_[position] != 0; }

    void append(std::string_view bytes, bool is_marked = false) {
        check_value_size(size() + bytes.size());
        bytes_ += bytes;
        marks_.append(bytes.size(), is_marked ? 1 : 0);
    }

    void append(const marked_text& other, std::size_t begin, std::size_t end) {
        check_value_size(size() + end - begin);
        bytes_.append(other.bytes_, begin, end - begin);
        marks_.append(other.marks_, begin, end - begin);
    }

    void append(const marked_text& other) { append(other, 0, other.size()); }

    marked_text part(std::size_t begin, std::size_t end) const {
        marked_text result;
        result.append(*this, begin, end);
        return result;
    }

    /// Replaces each character with `replacement(code)`, unless that is empty.
    template <class Replacement>
    marked_text with_replaced(const Replacement& replacement) const {
        marked_text result;
        for (std::size_t i = 0, length = 0; i < size(); i += length) {
            length = utf8_length(bytes().substr(i));
            const std::string other = replacement(first_character(bytes().substr(i)));
            result.append(other.empty() ? bytes().substr(i, length) : other, is_marked(i));
        }
        return result;
    }

private:
    std::string bytes_;
    std::string marks_; // 1 or 0 for each byte
};

} // namespace tessel::detail::jinja
