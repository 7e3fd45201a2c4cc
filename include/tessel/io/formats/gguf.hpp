// GGUF, versions 2 and 3: a header, typed metadata, a list of tensors, and then their bytes.
#pragma once

#include <tessel/io/formats/catalog.hpp>
#include <tessel/io/formats/identify.hpp>
#include <tessel/io/gguf_header.hpp>

#include <algorithm>
#include <bit>
#include <map>

namespace tessel::detail::gguf {

/// How many weights make a unit of a tensor type, and its bytes. Both are 0 if it is not known.
struct type_facts {
    const char* name = nullptr;
    int weights = 0;
    int bytes = 0;
};

/// The types that cannot be read are listed too, so that they can be refused by name.
inline type_facts facts_of(std::uint32_t type) {
    static constexpr type_facts known[] = {{"F32", 1, 4},
                                           {"F16", 1, 2},
                                           {"Q4_0", 32, 18},
                                           {"Q4_1", 32, 20},
                                           {"Q4_2"},
                                           {"Q4_3"},
                                           {"Q5_0", 32, 22},
                                           {"Q5_1", 32, 24},
                                           {"Q8_0", 32, 34},
                                           {"Q8_1"},
                                           {"Q2_K", 256, 84},
                                           {"Q3_K", 256, 110},
                                           {"Q4_K", 256, 144},
                                           {"Q5_K", 256, 176},
                                           {"Q6_K", 256, 210},
                                           {"Q8_K", 256, 292},
                                           {"IQ2_XXS", 256, 66},
                                           {"IQ2_XS", 256, 74},
                                           {"IQ3_XXS", 256, 98},
                                           {"IQ1_S", 256, 50},
                                           {"IQ4_NL", 32, 18},
                                           {"IQ3_S", 256, 110},
                                           {"IQ2_S", 256, 82},
                                           {"IQ4_XS", 256, 136},
                                           {"I8", 1, 1},
                                           {"I16", 1, 2},
                                           {"I32", 1, 4},
                                           {"I64", 1, 8},
                                           {"F64", 1, 8},
                                           {"IQ1_M", 256, 56},
                                           {"BF16", 1, 2},
                                           {"Q4_0_4_4"},
                                           {"Q4_0_4_8"},
                                           {"Q4_0_8_8"},
                                           {"TQ1_0", 256, 54},
                                           {"TQ2_0", 256, 66},
                                           {"IQ4_NL_4_4"},
                                           {"IQ4_NL_4_8"},
                                           {"IQ4_NL_8_8"},
                                           {"MXFP4", 32, 17}};
    return type < std::size(known) ? known[type] : type_facts{};
}

/// Reads a file's header. Every count is checked against the bytes that are left before anything
/// is allocated for it.
class parser {
public:
    parser(std::string_view bytes, std::string source)
        : bytes_(bytes), source_(std::move(source)) {}

    contents parse() {
        read_version();
        const auto tensors = number<std::uint64_t>();
        const auto keys = number<std::uint64_t>();
        check_limit(source_, tensors, "tensors", gguf_limits::tensors);
        check_limit(source_, keys, "keys of metadata", gguf_limits::keys);
        contents found;
        for (std::uint64_t i = 0; i < keys; ++i) {
            const std::string key = text();
            if (!found.metadata.emplace(key, value(source_of(source_, key))).second)
                refuse("the key ", excerpt(key), " is listed twice");
        }
        for (std::uint64_t i = 0; i < tensors; ++i) {
            const std::string name = text();
            if (!found.tensors.emplace(name, tensor_entry(name)).second)
                refuse("the tensor ", excerpt(name), " is listed twice");
        }
        place_tensors(found);
        return found;
    }

private:
    enum class kind : std::uint32_t {
        u8,
        i8,
        u16,
        i16,
        u32,
        i32,
        f32,
        flag,
        text,
        list,
        u64,
        i64,
        f64
    };

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<io_error>(source_, parts...);
    }

    void expect(std::uint64_t count, std::size_t each) const {
        if (count > (bytes_.size() - at_) / each)
            refuse("the file is truncated: its header does not end within its ", bytes_.size(),
                   " bytes");
        check_limit(source_, at_ + count * each, "bytes of header", gguf_limits::header_bytes);
    }

    template <class T>
    T number() {
        expect(1, sizeof(T));
        return number_at<T>(bytes_, std::exchange(at_, at_ + sizeof(T)));
    }

    std::string text() {
        const auto size = number<std::uint64_t>();
        expect(size, 1);
        const auto length = static_cast<std::size_t>(size);
        return std::string(bytes_.substr(std::exchange(at_, at_ + length), length));
    }

    void read_version() {
        if (!bytes_.starts_with("GGUF")) {
            if (bytes_.starts_with("lmgg") || bytes_.starts_with("fmgg") ||
                bytes_.starts_with("tjgg"))
                refuse("this is a GGML file, the format before GGUF; convert the model again");
            refuse(describe_stranger(bytes_.substr(0, telling_bytes), "a GGUF file"));
        }
        at_ = 4;
        const auto version = number<std::uint32_t>();
        if (version != 0 && (version & 0xffffU) == 0)
            refuse("this GGUF file is big-endian, and only little-endian ones can be read");
        if (version != 2 && version != 3)
            refuse("it has GGUF version ", version, ", and this release reads versions 2 and 3");
    }

    template <class Held, class Stored>
    std::vector<Held> numbers(std::uint64_t count) {
        expect(count, sizeof(Stored));
        std::vector<Held> list(static_cast<std::size_t>(count));
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 here is a number
        for (std::size_t i = 0; i < list.size(); ++i) list[i] = static_cast<Held>(number<Stored>());
        return list;
    }

    gguf_value::elements elements(kind type, std::uint64_t count, std::size_t depth) {
        using std::int64_t;
        elements_ += std::min<std::uint64_t>(count, gguf_limits::elements + 1);
        check_limit(source_, elements_, "elements of metadata", gguf_limits::elements);
        switch (type) {
        case kind::u8: return numbers<int64_t, std::uint8_t>(count);
        case kind::i8: return numbers<int64_t, std::int8_t>(count);
        case kind::u16: return numbers<int64_t, std::uint16_t>(count);
        case kind::i16: return numbers<int64_t, std::int16_t>(count);
        case kind::u32: return numbers<int64_t, std::uint32_t>(count);
        case kind::i32: return numbers<int64_t, std::int32_t>(count);
        case kind::u64:
        case kind::i64: return numbers<int64_t, int64_t>(count);
        case kind::f32: return numbers<double, float>(count);
        case kind::f64: return numbers<double, double>(count);
        case kind::flag: return numbers<bool, std::uint8_t>(count);
        case kind::text: {
            expect(count, sizeof(std::uint64_t));
            std::vector<std::string> list(static_cast<std::size_t>(count));
            for (std::string& one : list) one = text();
            return list;
        }
        case kind::list:
            for (std::uint64_t i = 0; i < count; ++i) list_elements(depth + 1);
            return {};
        }
        refuse("the metadata has a value of the unknown type ", static_cast<std::uint32_t>(type));
    }

    gguf_value::elements list_elements(std::size_t depth) {
        check_limit(source_, depth, "levels of lists", gguf_limits::nesting);
        const auto type = number<kind>();
        return elements(type, number<std::uint64_t>(), depth);
    }

    gguf_value value(std::string source) {
        const auto type = number<kind>();
        const bool is_list = type == kind::list;
        return {std::move(source), is_list ? list_elements(1) : elements(type, 1, 0), is_list};
    }

    tensor_place tensor_entry(const std::string& name) {
        const std::string source = source_of(source_, name);
        tensor_place t;
        const auto rank = number<std::uint32_t>();
        check_limit(source, rank, "axes", gguf_limits::axes);
        t.shape = numbers<index_t, std::int64_t>(rank);
        std::reverse(t.shape.begin(), t.shape.end()); // the file lists the innermost first
        t.type_number = number<std::uint32_t>();
        t.offset = number<std::uint64_t>();
        if (std::any_of(t.shape.begin(), t.shape.end(), [](index_t n) { return n < 0; }) ||
            !is_addressable(t.shape, 8)) {
            fail<io_error>(source, "it claims the impossible shape ", shape_text(t.shape));
        }
        const type_facts facts = facts_of(t.type_number);
        t.type = facts.name != nullptr ? facts.name : concat("number ", t.type_number);
        if (facts.weights == 0) return t;
        if ((rank > 0 ? t.shape.back() : 1) % facts.weights != 0) {
            fail<io_error>(source, "rows of ", t.type, " are whole blocks of ", facts.weights,
                           ", but its shape is ", shape_text(t.shape));
        }
        t.bytes =
            static_cast<std::uint64_t>(array_info{dtype::u8, t.shape}.size() / facts.weights) *
            static_cast<std::uint64_t>(facts.bytes);
        return t;
    }

    /// Makes the offsets count from the start of the file, and checks them.
    void place_tensors(contents& found) const {
        std::uint64_t alignment = 32;
        if (const auto given = found.metadata.find("general.alignment");
            given != found.metadata.end()) {
            alignment = static_cast<std::uint64_t>(given->second.integer());
            if (!std::has_single_bit(alignment) || alignment > gguf_limits::header_bytes)
                given->second.refuse("it must be a small power of two, not ",
                                     given->second.integer());
        }
        const std::uint64_t start = (at_ + alignment - 1) / alignment * alignment;
        const std::uint64_t room = bytes_.size() - std::min<std::uint64_t>(start, bytes_.size());
        std::multimap<std::uint64_t, std::uint64_t> sizes; // by offset
        for (auto& [name, t] : found.tensors) {
            if (t.offset % alignment != 0)
                refuse(excerpt(name), " is not at a multiple of the alignment, ", alignment);
            if (t.offset > room || t.bytes > room - t.offset)
                refuse("the file is truncated: ", excerpt(name), " lies beyond its end");
            if (t.bytes > 0) sizes.emplace(t.offset, t.bytes);
            t.offset = t.bytes > 0 ? start + t.offset : 0;
        }
        std::uint64_t end = 0;
        for (const auto& [offset, size] : sizes) {
            if (offset < end) refuse("its tensors overlap at byte ", start + offset);
            end = offset + size;
        }
    }

    std::string_view bytes_;
    std::string source_;
    std::size_t at_ = 0;
    std::uint64_t elements_ = 0;
};

} // namespace tessel::detail::gguf
