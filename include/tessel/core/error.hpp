// The exceptions that the library throws.
#pragma once

#include <tessel/core/text.hpp>

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace tessel {

/// The base of every exception of the library.
struct error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// A shape, layout or value broke an op's rule. Nothing was written.
struct invalid_argument : error {
    using error::error;
};

/// An allocation failed or passed the pool's limit. Free something and call again.
struct out_of_memory : error {
    using error::error;
};

/// There is no such device, or its driver or a vendor library reported a failure.
struct device_error : error {
    using error::error;
};

/// A call that cannot be replayed was made inside `capture`.
struct capture_error : error {
    using error::error;
};

/// A file could not be read or written, or is not what it should be.
struct io_error : error {
    using error::error;
};

namespace detail {

template <class Part>
void append(std::string& text, const Part& part) {
    if constexpr (std::is_convertible_v<const Part&, std::string_view>) {
        text += part;
    } else if constexpr (std::is_floating_point_v<Part>) {
        text += formatted("%g", part);
    } else {
        using std::to_string;
        text += to_string(part);
    }
}

template <class... Parts>
std::string concat(const Parts&... parts) {
    std::string text;
    (append(text, parts), ...);
    return text;
}

// Out of line and cold, so that a check costs its caller one comparison.
template <class Error, class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void throw_joined(Parts... parts) {
    throw Error(concat(parts...));
}

/// Throws "op: parts...".
template <class Error = invalid_argument, class... Parts>
[[noreturn]] void fail(std::string_view op, const Parts&... parts) {
    throw_joined<Error>(op, ": ", parts...);
}

} // namespace detail
} // namespace tessel
