// Values as text, in the forms of Python's `str` and `json.dumps`.
#pragma once

#include <tessel/io/parse_number.hpp>
#include <tessel/text/jinja/value.hpp>

#include <cmath>
#include <optional>
#include <set>

namespace tessel::detail::jinja {

/// The shortest digits that read back as `x`, with an exponent where Python has one.
inline std::string float_text(double x) {
    for (int decimals = 0;; ++decimals) {
        std::string text = formatted(concat("%.", decimals, "e").c_str(), x);
        double read = 0;
        parse_number(text.data(), text.data() + text.size(), read);
        if (read != x && decimals < 16) continue;
        const int exponent = std::stoi(text.substr(text.find('e') + 1));
        if (exponent < -4 || exponent >= 16) return text;
        return formatted(concat("%.", (std::max)(decimals - exponent, 1), "f").c_str(), x);
    }
}

inline std::string hex_escape(char letter, char32_t code, int digits) {
    std::string text{'\\', letter};
    while (digits-- > 0) text += "0123456789abcdef"[code >> (4 * digits) & 15];
    return text;
}

/// The escapes that Python and JSON share, or nothing.
inline std::string common_escape(char32_t c, char quote) {
    if (c == '\\' || c == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(c)};
    return c == '\n' ? "\\n" : c == '\r' ? "\\r" : c == '\t' ? "\\t" : "";
}

/// Python escapes all that Unicode does not call printable. Without its tables, this knows the
/// controls, the spaces and the common invisible marks.
inline void append_quoted(marked_text& out, const marked_text& text) {
    const auto has = [&](char c) { return text.bytes().find(c) != std::string_view::npos; };
    const std::string quote = has('\'') && !has('"') ? "\"" : "'";
    out.append(quote);
    out.append(text.with_replaced([&](char32_t c) {
        std::string escape = common_escape(c, quote[0]);
        const bool is_invisible = c < 0x20 || (c >= 0x7f && c <= 0xa0) || c == 0xad ||
                                  (c > 0xff && is_space(c)) || (c >= 0x200b && c <= 0x200f) ||
                                  (c >= 0x202a && c <= 0x202e) || c == 0x2060 || c == 0xfeff;
        if (!escape.empty() || !is_invisible) return escape;
        return c <= 0xff ? hex_escape('x', c, 2) : hex_escape('u', c, 4);
    }));
    out.append(quote);
}

/// Python's `repr`.
inline void append_repr(marked_text& out, const value& x) {
    if (x.is(kind::string)) return append_quoted(out, x.text());
    if (x.is(kind::undefined)) return out.append("Undefined");
    if (x.is(kind::none)) return out.append("None");
    if (x.is(kind::boolean)) return out.append(x.is_true() ? "True" : "False");
    if (x.is(kind::integer)) return out.append(std::to_string(x.integer()));
    if (x.is(kind::number)) return out.append(float_text(x.number()));
    if (!x.is_indexed() && !x.is(kind::dictionary)) x.refuse_as("something to print");
    const std::string_view brackets = x.has_keys() ? "{}" : x.is(kind::list) ? "[]" : "()";
    out.append(brackets.substr(0, 1));
    for (std::size_t i = 0; i < x.items().size(); ++i) {
        if (i > 0) out.append(", ");
        if (x.has_keys()) {
            append_repr(out, x.keys()[i]);
            out.append(": ");
        }
        append_repr(out, x.items()[i]);
    }
    if (x.is(kind::tuple) && x.items().size() == 1) out.append(",");
    out.append(brackets.substr(1));
}

/// Python's `str`, but that an undefined value is empty.
inline marked_text text_of(const value& x) {
    if (x.is_text()) return x.text();
    marked_text text;
    if (!x.is(kind::undefined)) append_repr(text, x);
    return text;
}

inline bool is_less(const value& a, const value& b) {
    if (a.is_text()) return a.bytes() < b.bytes();
    if (a.is_whole() && b.is_whole()) return a.integer() < b.integer();
    if (!a.is_indexed() || a.type() != b.type()) return a.number() < b.number();
    const auto [x, y] =
        std::mismatch(a.items().begin(), a.items().end(), b.items().begin(), b.items().end());
    return y != b.items().end() && (x == a.items().end() || is_less(*x, *y));
}

/// The positions of `keys` in a stable order.
inline std::vector<std::size_t> sorted_order(const std::vector<value>& keys,
                                             bool descends = false) {
    const auto goes_before = [&](std::size_t a, std::size_t b) {
        return descends ? is_less(keys[b], keys[a]) : is_less(keys[a], keys[b]);
    };
    // Unlike std::sort, a tree stays within bounds if mixed numbers have no strict order.
    std::multiset<std::size_t, decltype(goes_before)> order(goes_before);
    for (std::size_t i = 0; i < keys.size(); ++i) order.insert(i);
    return {order.begin(), order.end()};
}

struct json_writer {
    bool is_ascii = false;
    bool sorts_keys = false;
    std::optional<marked_text> indent = {};
    marked_text comma = marked_text(", ");
    marked_text colon = marked_text(": ");
    marked_text out = {};

    void write(const value& x, int depth = 0) {
        if (x.is_text()) return write_string(x.text());
        if (x.is(kind::none)) return out.append("null");
        if (x.is(kind::boolean)) return out.append(x.is_true() ? "true" : "false");
        if (x.is_numeric()) return append_repr(out, x);
        if (!x.is_indexed() && !x.is(kind::dictionary)) x.refuse_as("something that JSON has");
        const bool is_sorted = sorts_keys && x.has_keys();
        const auto order = is_sorted ? sorted_order(x.keys()) : std::vector<std::size_t>();
        out.append(x.has_keys() ? "{" : "[");
        for (std::size_t i = 0; i < x.items().size(); ++i) {
            const std::size_t position = is_sorted ? order[i] : i;
            if (i > 0) out.append(comma);
            start_line(depth + 1);
            if (x.has_keys()) write_key(x.keys()[position]);
            write(x.items()[position], depth + 1);
        }
        if (!x.items().empty()) start_line(depth);
        out.append(x.has_keys() ? "}" : "]");
    }

    void write_key(const value& key) {
        const char* const quote = key.is_text() ? "" : "\"";
        out.append(quote);
        write(key);
        out.append(quote);
        out.append(colon);
    }

    void write_string(const marked_text& text) {
        out.append("\"");
        out.append(text.with_replaced([&](char32_t c) -> std::string {
            std::string escape = c == '\b' ? "\\b" : c == '\f' ? "\\f" : common_escape(c, '"');
            if (!escape.empty() || (c >= 0x20 && (c < 0x7f || !is_ascii))) return escape;
            if (c <= 0xffff) return hex_escape('u', c, 4);
            return hex_escape('u', 0xd7c0 + (c >> 10), 4) + hex_escape('u', 0xdc00 + c % 1024, 4);
        }));
        out.append("\"");
    }

    void start_line(int depth) {
        if (!indent) return;
        out.append("\n");
        for (int level = 0; level < depth; ++level) out.append(*indent);
    }
};

} // namespace tessel::detail::jinja
