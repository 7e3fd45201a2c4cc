// Reading GGUF, the file format of llama.cpp.
#pragma once

#include <tessel/backend/shared/block_formats.hpp>
#include <tessel/io/array.hpp>
#include <tessel/io/gguf_header.hpp>
#if TESSEL_DEFINES(FILES)
#include <tessel/io/formats/gguf.hpp>
#include <tessel/io/mapped_file.hpp>
#endif

#include <filesystem>
#include <memory>
#include <optional>
#include <span>

namespace tessel::detail::gguf {

struct open_file;

/// A tensor's bytes where they lie in the file. Exactly one of the types is set.
struct stored_tensor {
    std::span<const std::byte> bytes;
    std::optional<dtype> float_type;
    std::optional<block_format> block_type;
};

} // namespace tessel::detail::gguf

namespace tessel {

/// An open GGUF file. Opening maps it, and checks its header. Copies share it, and any thread may
/// read. Failures are `io_error`s that name the file and the cause.
class gguf_file {
public:
    explicit gguf_file(const std::filesystem::path& path);

    /// Whether `path` is a file that starts as GGUF does.
    static bool recognizes(const std::filesystem::path& path);

    const std::string& path() const; ///< in UTF-8

    const std::map<std::string, gguf_value>& metadata() const;
    /// The metadata under `key`, or null.
    const gguf_value* find(const std::string& key) const;
    /// The same, but a missing key is an error.
    const gguf_value& at(const std::string& key) const;

    /// The tensors' names, sorted.
    std::vector<std::string> names() const;
    bool contains(const std::string& name) const;
    const gguf_tensor& info(const std::string& name) const;

    /// A tensor's values. F16 and BF16 stay as they are, and the block formats become float.
    array read(const std::string& name) const;

    /// For the library's own use. It refuses the types that cannot be read.
    detail::gguf::stored_tensor stored(const std::string& name) const;

private:
    const detail::gguf::open_file& opened() const;

    std::shared_ptr<const detail::gguf::open_file> opened_;
};

#if TESSEL_DEFINES(FILES)

struct detail::gguf::open_file : contents {
    std::string path;
    mapped_file mapping;

    explicit open_file(const input_file& file) : path(file.name()), mapping(file) {
        const std::span<const std::byte> bytes = mapping.bytes();
        const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
        static_cast<contents&>(*this) = parser(text, path).parse();
    }

    const tensor_place& place_of(const std::string& name) const {
        const auto found = tensors.find(name);
        if (found == tensors.end()) fail<io_error>(path, "there is no tensor ", excerpt(name));
        return found->second;
    }
};

TESSEL_ONCE gguf_file::gguf_file(const std::filesystem::path& path)
    : opened_(std::make_shared<const detail::gguf::open_file>(detail::input_file(path))) {}

TESSEL_ONCE bool gguf_file::recognizes(const std::filesystem::path& path) {
    std::error_code ignored;
    if (!is_regular_file(path, ignored)) return false;
    const detail::input_file file(path);
    return file.size() >= 4 && file.read(0, 4) == "GGUF";
}

TESSEL_ONCE const detail::gguf::open_file& gguf_file::opened() const {
    if (opened_ == nullptr) detail::fail("gguf_file", "it has been moved from");
    return *opened_;
}

TESSEL_ONCE const std::string& gguf_file::path() const { return opened().path; }

TESSEL_ONCE const std::map<std::string, gguf_value>& gguf_file::metadata() const {
    return opened().metadata;
}

TESSEL_ONCE const gguf_value* gguf_file::find(const std::string& key) const {
    const auto found = metadata().find(key);
    return found != metadata().end() ? &found->second : nullptr;
}

TESSEL_ONCE const gguf_value& gguf_file::at(const std::string& key) const {
    const gguf_value* const found = find(key);
    if (found == nullptr)
        detail::fail<io_error>(path(), "the metadata has no key ", detail::excerpt(key));
    return *found;
}

TESSEL_ONCE std::vector<std::string> gguf_file::names() const {
    std::vector<std::string> result;
    result.reserve(opened().tensors.size());
    for (const auto& named : opened().tensors) result.push_back(named.first);
    return result;
}

TESSEL_ONCE bool gguf_file::contains(const std::string& name) const {
    return opened().tensors.contains(name);
}

TESSEL_ONCE const gguf_tensor& gguf_file::info(const std::string& name) const {
    return opened().place_of(name);
}

TESSEL_ONCE detail::gguf::stored_tensor gguf_file::stored(const std::string& name) const {
    using namespace detail;
    const gguf::tensor_place& t = opened().place_of(name);
    const auto bytes = opened().mapping.bytes().subspan(static_cast<std::size_t>(t.offset),
                                                        static_cast<std::size_t>(t.bytes));
    if (t.type == "F32") return {bytes, dtype::f32, {}};
    if (t.type == "F16") return {bytes, dtype::f16, {}};
    if (t.type == "BF16") return {bytes, dtype::bf16, {}};
    const auto format = static_cast<block_format>(t.type_number);
    if (scheme_of(format).bits != 0) return {bytes, {}, format};
    fail<io_error>(source_of(path(), name), "it has the type ", t.type, ", and this release reads ",
                   "F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K");
}

TESSEL_ONCE array gguf_file::read(const std::string& name) const {
    using namespace detail;
    const auto [bytes, float_type, block_type] = stored(name);
    array result;
    result.type = float_type.value_or(dtype::f32);
    result.shape = info(name).shape;
    result.source = source_of(path(), name);
    if (!block_type) {
        result.bytes.assign(bytes.begin(), bytes.end());
        return result;
    }
    result.bytes.resize(result.size_in_bytes());
    const block_scheme scheme = scheme_of(*block_type);
    // Rows are whole blocks, so the tensor can be decoded as if it were one row.
    const stored_row all(reinterpret_cast<const std::uint8_t*>(bytes.data()), scheme);
    float values[32];
    for (std::size_t i = 0; i < result.bytes.size() / sizeof values; ++i) {
        const plain_block block = all.block(static_cast<index_t>(i));
        for (int j = 0; j < 32; ++j) values[j] = block.value(scheme, j);
        std::memcpy(&result.bytes[i * sizeof values], values, sizeof values);
    }
    return result;
}

#endif

} // namespace tessel
