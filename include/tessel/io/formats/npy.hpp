// NumPy's .npy: a Python dictionary that describes one array, then its elements.
#pragma once

#include <tessel/io/formats/catalog.hpp>

#include <charconv>
#include <optional>
#include <string>

namespace tessel::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

inline constexpr std::pair<std::string_view, dtype> npy_types[] = {
    {"b1", dtype::boolean}, {"u1", dtype::u8},    {"i1", dtype::i8},    {"u2", dtype::u16},
    {"i2", dtype::i16},     {"u4", dtype::u32},   {"i4", dtype::i32},   {"u8", dtype::u64},
    {"i8", dtype::i64},     {"f2", dtype::f16},   {"f4", dtype::f32},   {"f8", dtype::f64},
    {"c8", dtype::c64},     {"c16", dtype::c128}, {"?", dtype::boolean}};

inline const char* why_not_numbers(std::string_view code) {
    switch (code.empty() ? ' ' : code[0]) {
    case 'O': return "it holds pickled Python objects; save arrays of numbers, each of one shape";
    case 'U':
    case 'S': return "it holds strings, not numbers";
    case 'M':
    case 'm': return "it holds dates or durations; save its astype('int64')";
    case 'c':
        return "it holds complex numbers of an unsupported width; save its astype('complex128')";
    case 'V':
        return "it holds bytes of no stated type, which is how NumPy saves bfloat16 and FP8; save "
               "it with safetensors, or its astype('float32')";
    case 'f': return "it holds floats of an unsupported width; save its astype('float64')";
    default: return "its element type is unknown";
    }
}

/// Parses the header's dictionary. It also accepts the spellings of Python 2 and of writers in
/// other languages.
class npy_dictionary {
public:
    npy_dictionary(const part_reader& in, std::string_view text) : in_(in), rest_(text) {}

    void read(stored_array& stored) {
        bool has_type = false;
        bool has_order = false;
        bool has_shape = false;
        expect("{");
        while (!accept("}")) {
            const std::string_view key = string();
            expect(":");
            if (key == "descr" && !std::exchange(has_type, true)) {
                read_type(stored);
                if (!stored.problem.empty()) return;
            } else if (key == "fortran_order" && !std::exchange(has_order, true)) {
                stored.column_major = accept("True");
                if (!stored.column_major) expect("False");
            } else if (key == "shape" && !std::exchange(has_shape, true)) {
                read_shape(stored.shape);
            } else {
                refuse(concat("an unknown or repeated key ", excerpt(key)));
            }
            end_item("}");
        }
        skip_space();
        if (!rest_.empty()) refuse("text after the end");
        if (!has_type || !has_order || !has_shape) refuse("no descr, fortran_order or shape");
    }

private:
    [[noreturn]] void refuse(const std::string& what) const {
        in_.refuse("its .npy header is damaged: ", what);
    }

    void skip_space() {
        rest_.remove_prefix((std::min)(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    }

    bool accept(std::string_view word) {
        skip_space();
        if (!rest_.starts_with(word)) return false;
        rest_.remove_prefix(word.size());
        return true;
    }

    void expect(std::string_view word) {
        if (!accept(word)) refuse(concat("expected ", word));
    }

    void end_item(std::string_view close) {
        if (!accept(",") && !rest_.starts_with(close)) refuse(concat("expected , or ", close));
    }

    std::string_view string() {
        accept("u");
        const char quote = accept("'") ? '\'' : (expect("\""), '"');
        const std::size_t end = rest_.find(quote);
        if (end == std::string_view::npos) refuse("an unfinished string");
        return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
    }

    void read_type(stored_array& stored) {
        if (accept("[")) {
            stored.problem = "it is a structured array; save each of its fields as its own array";
            return;
        }
        const std::string_view descr = string();
        const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
        stored.big_endian = descr.starts_with('>');
        for (const auto& [known, type] : npy_types) {
            stored.type = type;
            if (code == known) return;
        }
        stored.problem = concat(why_not_numbers(code), " (dtype ", excerpt(descr), ")");
    }

    void read_shape(std::vector<index_t>& shape) {
        expect("(");
        while (!accept(")")) {
            check_limit(in_.source(), shape.size() + 1, "axes", file_limits::axes);
            index_t& extent = shape.emplace_back();
            const auto [end, problem] =
                std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
            if (problem != std::errc{}) refuse("expected a whole number below 2^63");
            rest_.remove_prefix(end - rest_.data());
            accept("L");
            end_item(")");
        }
    }

    const part_reader& in_;
    std::string_view rest_;
};

TESSEL_RARE inline void read_npy_header(part_reader& in, stored_array& stored) {
    const std::string start = in.read(npy_magic.size() + 2);
    if (!start.starts_with(npy_magic)) in.refuse("this is not a NumPy array");
    const int version = number_at<std::uint8_t>(start, npy_magic.size());
    if (version < 1 || version > 3) in.refuse("it has the unknown .npy version ", version);
    const std::uint32_t length = version == 1 ? number_at<std::uint16_t>(in.read(2), 0)
                                              : number_at<std::uint32_t>(in.read(4), 0);
    check_limit(in.source(), length, "bytes of header", file_limits::npy_header_bytes);
    npy_dictionary(in, in.read(length)).read(stored);
    if (!is_possible(stored)) in.refuse("its header claims an impossible ", array_info(stored));
    stored.header_bytes = in.position();
}

/// The bytes that precede the elements, padded so that the elements are aligned to 64 bytes.
inline std::string npy_header(const std::string& source, const array_info& info) {
    const auto* known = std::find_if(std::begin(npy_types), std::end(npy_types),
                                     [&](const auto& type) { return type.second == info.type; });
    if (known == std::end(npy_types))
        fail(source, "NumPy has no ", info.type, "; cast it to float, or save it as safetensors");
    std::string text = concat("{'descr': '", size_of(info.type) == 1 ? "|" : "<", known->first,
                              "', 'fortran_order': False, 'shape': (");
    for (const index_t extent : info.shape) text += concat(text.back() == '(' ? "" : ", ", extent);
    text += info.shape.size() == 1 ? ",), }" : "), }";
    constexpr index_t before = npy_magic.size() + 4;
    text.resize(round_up(before + std::ssize(text) + 1, 64) - before - 1, ' ');
    const auto length = static_cast<std::uint16_t>(text.size() + 1);
    return concat(npy_magic, packed_numbers(std::uint16_t{1}, length), text, "\n");
}

} // namespace tessel::detail
