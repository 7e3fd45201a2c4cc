// The exceptions that the library throws.
#pragma once

#include <tessel/core/config.hpp>
#include <tessel/core/text.hpp>

#include <initializer_list>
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

/// A borrowed piece of a message. Pieces of any type join in code that is compiled once.
class text_part {
public:
    text_part(const char* text) : value_(text), append_(append_literal) {}

    template <class T>
    text_part(const T& value) : value_(&value), append_(append_value<T>) {}

    TESSEL_OUTLINE static std::string join(std::initializer_list<text_part> parts) {
        std::string text;
        for (const text_part& part : parts) part.append_(text, part.value_);
        return text;
    }

private:
    static void append_literal(std::string& text, const void* literal) {
        text += static_cast<const char*>(literal);
    }

    template <class T>
    TESSEL_RARE static void append_value(std::string& text, const void* erased) {
        const T& value = *static_cast<const T*>(erased);
        if constexpr (std::is_convertible_v<const T&, std::string_view>) {
            text += value;
        } else if constexpr (std::is_floating_point_v<T>) {
            text += formatted("%g", value);
        } else {
            using std::to_string;
            text += to_string(value);
        }
    }

    const void* value_;
    void (*append_)(std::string&, const void*);
};

template <class... Parts>
std::string concat(const Parts&... parts) {
    return text_part::join({parts...});
}

template <class Error>
[[noreturn]] TESSEL_RARE void throw_joined(std::initializer_list<text_part> parts) {
    throw Error(text_part::join(parts));
}

/// Throws "op: parts...".
template <class Error = invalid_argument, class... Parts>
[[noreturn]] void fail(text_part op, const Parts&... parts) {
    throw_joined<Error>({op, ": ", parts...});
}

} // namespace detail
} // namespace tessel
