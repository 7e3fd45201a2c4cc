// What the header of a GGUF file holds: metadata, and the descriptions of tensors.
#pragma once

#include <tessel/core/error.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace tessel {

/// A file that exceeds one of these limits is refused.
struct gguf_limits {
    static constexpr std::size_t header_bytes = 100'000'000;
    static constexpr std::size_t tensors = 100'000;
    static constexpr std::size_t keys = 100'000;
    static constexpr std::size_t elements = 10'000'000; ///< of all the metadata together
    static constexpr std::size_t nesting = 8;           ///< of lists
    static constexpr std::size_t axes = 4;
};

struct gguf_tensor {
    std::string type;           ///< such as "F16" or "Q4_K"
    std::vector<index_t> shape; ///< row-major, as in NumPy: a weight is [out, in]
};

/// A bool, an integer, a float, a string, or a list of one of those. Asking for another kind is an
/// `io_error` that names the file and the key.
class gguf_value {
public:
    /// A single value is a list of one. `std::monostate` stands for a list of lists.
    using elements = std::variant<std::monostate, std::vector<bool>, std::vector<std::int64_t>,
                                  std::vector<double>, std::vector<std::string>>;

    /// For the library's own use.
    gguf_value(std::string source, elements held, bool is_list)
        : source_(std::move(source)), held_(std::move(held)), is_list_(is_list) {}

    bool is_list() const { return is_list_; }

    bool boolean() const { return get<bool>(false, "a bool")[0]; }
    std::int64_t integer() const { return get<std::int64_t>(false, "an integer")[0]; }
    const std::string& string() const { return get<std::string>(false, "a string")[0]; }

    /// A float or an integer.
    double number() const {
        return std::holds_alternative<std::vector<std::int64_t>>(held_) && !is_list_
                   ? static_cast<double>(integer())
                   : get<double>(false, "a number")[0];
    }

    const std::vector<bool>& booleans() const { return get<bool>(true, "a list of bools"); }
    const std::vector<std::int64_t>& integers() const {
        return get<std::int64_t>(true, "a list of integers");
    }
    const std::vector<double>& numbers() const { return get<double>(true, "a list of floats"); }
    const std::vector<std::string>& strings() const {
        return get<std::string>(true, "a list of strings");
    }

    /// Throws an `io_error` that names the file and the key.
    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        detail::fail<io_error>(source_, parts...);
    }

private:
    template <class T>
    const std::vector<T>& get(bool as_list, const char* wanted) const {
        const auto* const found = std::get_if<std::vector<T>>(&held_);
        if (found == nullptr || as_list != is_list_) {
            constexpr const char* kinds[] = {"list", "bool", "integer", "float", "string"};
            refuse("expected ", wanted, ", but found ", is_list_ ? "a list of " : "one ",
                   kinds[held_.index()], is_list_ ? "s" : "");
        }
        return *found;
    }

    std::string source_;
    elements held_;
    bool is_list_;
};

namespace detail::gguf {

struct tensor_place : gguf_tensor {
    std::uint32_t type_number = 0;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
};

struct contents {
    std::map<std::string, gguf_value> metadata;
    std::map<std::string, tensor_place> tensors;
};

} // namespace detail::gguf
} // namespace tessel
