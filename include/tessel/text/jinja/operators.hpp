// Arithmetic, comparisons, subscripts and slices, with Python's rules.
#pragma once

#include <tessel/text/jinja/printing.hpp>

namespace tessel::detail::jinja {

/// Adding a string to one that is `safe` escapes it for HTML, even where Jinja escapes nothing
/// else.
inline marked_text as_markup(const value& x) {
    if (x.is(kind::markup)) return x.text();
    return x.text().with_replaced([](char32_t c) {
        return c == '&'    ? "&amp;"
               : c == '<'  ? "&lt;"
               : c == '>'  ? "&gt;"
               : c == '\'' ? "&#39;"
               : c == '"'  ? "&#34;"
                           : "";
    });
}

inline value joined(const value& a, const value& b) {
    if (a.is_text()) {
        const bool is_markup = a.is(kind::markup) || b.is(kind::markup);
        marked_text text = is_markup ? as_markup(a) : a.text();
        text.append(is_markup ? as_markup(b) : b.text());
        return {std::move(text), is_markup ? kind::markup : kind::string};
    }
    if (b.type() != a.type()) b.refuse_as("a sequence of the same type");
    std::vector<value> items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return {a.type(), std::move(items)};
}

inline value repeated(const value& x, std::int64_t times) {
    const auto count = static_cast<std::size_t>(
        x.is_true() ? std::clamp<std::int64_t>(times, 0, max_value_bytes + 1) : 0);
    if (count > 0 && x.total_bytes() > max_value_bytes / count)
        refuse("a value repeated ", times, " times passes the limit of ", max_value_bytes,
               " bytes");
    marked_text text;
    std::vector<value> items;
    for (std::size_t i = 0; i < count; ++i) {
        if (x.is_text()) text.append(x.text());
        items.insert(items.end(), x.items().begin(), x.items().end());
    }
    return x.is_text() ? value(std::move(text), x.type()) : value(x.type(), std::move(items));
}

inline value integer_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
    std::int64_t result = 0;
    bool overflows = false;
    if (symbol == "+") {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (symbol == "-") {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (symbol == "*" || (symbol == "//" && b == -1)) {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (b != -1) {
        // Python rounds a quotient down, where C++ rounds it towards zero.
        const std::int64_t excess = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
        result = symbol == "//" ? a / b - excess : a % b + excess * b;
    }
    if (overflows) refuse("an integer does not fit in 64 bits");
    return result;
}

inline value arithmetic(std::string_view symbol, const value& a, const value& b) {
    const auto is_sequence = [](const value& x) { return x.is_text() || x.is_indexed(); };
    if (symbol == "+" && is_sequence(a)) return joined(a, b);
    if (symbol == "*" && is_sequence(a)) return repeated(a, b.integer());
    if (symbol == "*" && is_sequence(b)) return repeated(b, a.integer());
    if (symbol == "%" && a.is_text()) refuse("formatting with % is not supported");
    const double x = a.number();
    const double y = b.number();
    if (y == 0 && (symbol[0] == '/' || symbol == "%")) refuse("division by zero");
    if (symbol == "/") return x / y;
    if (a.is_whole() && b.is_whole()) return integer_arithmetic(symbol, a.integer(), b.integer());
    if (symbol == "//" || symbol == "%") refuse(symbol, " on floats is not supported");
    return symbol == "+" ? x + y : symbol == "-" ? x - y : x * y;
}

inline bool contains(const value& whole, const value& part) {
    if (whole.is_text()) return !occurrences(whole.bytes(), part.bytes(), 1).empty();
    const std::vector<value> elements = elements_of(whole);
    return std::find(elements.begin(), elements.end(), part) != elements.end();
}

inline bool compares(std::string_view symbol, const value& a, const value& b) {
    if (symbol == "==" || symbol == "!=") return (a == b) == (symbol == "==");
    if (symbol == "in" || symbol == "not in") return contains(b, a) == (symbol == "in");
    if (symbol == "<" || symbol == ">=") return is_less(a, b) == (symbol == "<");
    return is_less(b, a) == (symbol == ">");
}

/// In Python these hide a dictionary's items of the same names from `x.name`.
inline bool is_dictionary_method(const value& x, const value& name) {
    if (!x.is(kind::dictionary) || !name.is_text()) return false;
    const std::string_view word = name.bytes();
    return word == "items" || word == "keys" || word == "values" || word == "get";
}

/// `x[key]`
inline value item_of(const value& x, const value& key) {
    if (x.is(kind::undefined)) x.refuse_as("something with items");
    if (const value* const found = x.has_keys() ? x.find(key) : nullptr) return *found;
    if (is_dictionary_method(x, key)) return {key.text(), kind::function};
    if (key.is_whole() && (x.is_text() || x.is_indexed())) {
        const auto length = static_cast<std::int64_t>(length_of(x));
        if (key.integer() >= -length && key.integer() < length) {
            const auto i = static_cast<std::size_t>((key.integer() + length) % length);
            if (x.is_indexed()) return x.items()[i];
            const std::vector<std::size_t> bounds = character_bounds(x.bytes());
            return x.text().part(bounds[i], bounds[i + 1]);
        }
    }
    return value::undefined(key.is_text() ? key.bytes() : "an item");
}

/// `x.name`
inline value attribute_of(const value& x, const value& name) {
    return is_dictionary_method(x, name) ? value(name.text(), kind::function) : item_of(x, name);
}

/// `x[start:stop:step]`, where a part that is left out is none.
inline value slice_of(const value& x, const value& start, const value& stop, const value& step) {
    if (!x.is_text() && !x.is_indexed()) x.refuse_as("a string or a list");
    const auto length = static_cast<std::int64_t>(length_of(x));
    const std::int64_t stride =
        step.is(kind::none) ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
    if (stride == 0) refuse("the step of a slice must not be 0");
    const std::int64_t low = stride > 0 ? 0 : -1;
    const std::int64_t high = low + length;
    const auto bound = [&](const value& given, std::int64_t fallback) {
        if (given.is(kind::none)) return fallback;
        return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), low, high);
    };
    const std::int64_t end = bound(stop, stride > 0 ? high : low);
    const std::vector<std::size_t> bounds = character_bounds(x.is_text() ? x.bytes() : "");
    marked_text text;
    std::vector<value> items;
    for (auto i = bound(start, stride > 0 ? low : high); (end - i) * stride > 0; i += stride) {
        const auto at = static_cast<std::size_t>(i);
        if (x.is_text()) {
            text.append(x.text(), bounds[at], bounds[at + 1]);
        } else {
            items.push_back(x.items()[at]);
        }
    }
    return x.is_text() ? value(std::move(text), x.type()) : value(x.type(), std::move(items));
}

} // namespace tessel::detail::jinja
