// Names in files are UTF-8.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace tessel::detail {

inline bool is_utf8(std::string_view text) {
    for (std::size_t at = 0; at < text.size();) {
        const auto lead = static_cast<unsigned char>(text[at++]);
        const int length = std::countl_one(lead);
        if (length == 0) continue;
        if (length == 1 || length > 4) return false;
        std::uint32_t code = lead & 0x7fU >> length;
        for (int i = 1; i < length; ++i) {
            if (at == text.size() || (text[at] & 0xc0) != 0x80) return false;
            code = code << 6 | (text[at++] & 0x3f);
        }
        constexpr std::uint32_t least[] = {0x80, 0x800, 0x10000};
        const bool is_surrogate = code >> 11 == 0x1b;
        if (code < least[length - 2] || code > 0x10ffff || is_surrogate) return false;
    }
    return true;
}

/// Without the mark that Windows editors put first.
inline std::string_view without_bom(std::string_view text) {
    return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

} // namespace tessel::detail
