// std::from_chars, also where the standard library lacks it for floats, as Emscripten's does.
#pragma once

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <string>
#include <string_view>
#include <type_traits>

namespace tessel::detail {

template <class T>
std::from_chars_result parse_number(const char* first, const char* last, T& value) {
#ifndef __cpp_lib_to_chars
    if constexpr (std::is_floating_point_v<T>) {
        // strtod needs a terminator, and would also take spaces, a plus sign and hexadecimal.
        constexpr std::string_view allowed = "0123456789.+-eEinfatyINFATY";
        const auto is_allowed = [&](char c) { return allowed.find(c) != std::string_view::npos; };
        const std::string word(first, std::find_if_not(first, last, is_allowed));
        char* end = nullptr;
        errno = 0;
        const double parsed = std::strtod(word.c_str(), &end);
        if (end == word.c_str() || word[0] == '+') return {first, std::errc::invalid_argument};
        if (errno == 0) value = static_cast<T>(parsed);
        return {first + (end - word.c_str()), static_cast<std::errc>(errno)};
    } else
#endif
        return std::from_chars(first, last, value);
}

} // namespace tessel::detail
