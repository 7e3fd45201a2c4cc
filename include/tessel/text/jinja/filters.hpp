// Jinja's tests and filters. `tojson` is the one that transformers puts in place of Jinja's.
#pragma once

#include <tessel/text/jinja/methods.hpp>

namespace tessel::detail::jinja {

inline bool is_sequence(const value& x) {
    return x.is_text() || x.is_indexed() || x.is(kind::dictionary) || x.is(kind::undefined);
}

template <kind Type>
value is_of_kind(const arguments& a) {
    return a.subject.is(Type);
}

inline const builtin& test_named(std::string_view name) {
    using given = const arguments&;
    static constexpr builtin tests[] = {
        {"undefined", {}, is_of_kind<kind::undefined>},
        {"none", {}, is_of_kind<kind::none>},
        {"boolean", {}, is_of_kind<kind::boolean>},
        {"integer", {}, is_of_kind<kind::integer>},
        {"float", {}, is_of_kind<kind::number>},
        {"mapping", {}, is_of_kind<kind::dictionary>},
        {"defined", {}, [](given a) -> value { return !a.subject.is(kind::undefined); }},
        {"number", {}, [](given a) -> value { return a.subject.is_numeric(); }},
        {"string", {}, [](given a) -> value { return a.subject.is_text(); }},
        {"sequence", {}, [](given a) -> value { return is_sequence(a.subject); }},
        {"iterable",
         {},
         [](given a) -> value { return is_sequence(a.subject) || a.subject.is(kind::generator); }},
        {"true",
         {},
         [](given a) -> value { return a.subject.is(kind::boolean) && a.subject.is_true(); }},
        {"false",
         {},
         [](given a) -> value { return a.subject.is(kind::boolean) && !a.subject.is_true(); }},
        {"odd", {}, [](given a) -> value { return a.subject.integer() % 2 != 0; }},
        {"even", {}, [](given a) -> value { return a.subject.integer() % 2 == 0; }},
        {"eq", {"other"}, [](given a) -> value { return a.subject == a[0]; }},
        {"ne", {"other"}, [](given a) -> value { return a.subject != a[0]; }},
        {"in", {"seq"}, [](given a) -> value { return contains(a[0], a.subject); }}};
    if (name == "equalto" || name == "==") name = "eq";
    return builtin_named(tests, "test", name == "!=" ? "ne" : name);
}

inline const builtin& filter_named(std::string_view name);

/// The item at a path such as "function.name". With none for the path, it is `x` itself.
inline value at_path(value x, const value& path) {
    if (path.is(kind::none)) return x;
    if (!path.is_text()) return item_of(x, path);
    const value steps = split(path.text(), value::of("."), std::string_view::npos);
    for (const value& step : steps.items()) {
        const std::string_view word = step.bytes();
        std::uint32_t index = 0;
        const auto read = std::from_chars(word.data(), word.data() + word.size(), index);
        const bool is_index = read.ec == std::errc{} && read.ptr == word.data() + word.size();
        x = item_of(x, is_index ? value::of_size(index) : step);
    }
    return x;
}

inline std::vector<value> at_paths(std::vector<value> items, const value& path) {
    for (value& item : items) item = at_path(item, path);
    return items;
}

/// The elements that `map`, `select` and their kin go through. They take none for an empty list.
inline std::vector<value> elements_if_any(const value& x) {
    return x.is_true() ? elements_of(x) : std::vector<value>();
}

/// Calls the test or the filter that `a[position]` names with the arguments after that one.
inline value call_named(const builtin& (*named)(std::string_view), const arguments& a,
                        std::size_t position, const value& subject) {
    const builtin& callee = named(a[position].bytes());
    if (callee.parameters[0] == "*") refuse(callee.name, " inside map is not supported");
    const auto rest = a.positional.begin() + static_cast<std::ptrdiff_t>(position) + 1;
    return callee({subject, {rest, a.positional.end()}, a.keywords});
}

template <bool Keeps, bool HasPath>
value selected(const arguments& a) {
    constexpr std::size_t test = HasPath ? 1 : 0;
    std::vector<value> kept;
    for (const value& item : elements_if_any(a.subject)) {
        value verdict = HasPath ? at_path(item, a[0]) : item;
        if (a.positional.size() > test) verdict = call_named(test_named, a, test, verdict);
        if (verdict.is_true() == Keeps) kept.push_back(item);
    }
    return {kind::generator, std::move(kept)};
}

inline value mapped(const arguments& a) {
    std::vector<value> items = elements_if_any(a.subject);
    if (a.positional.empty()) {
        arguments named = a;
        named.bind("map", std::array<std::string_view, 2>{"attribute", "default"});
        items = at_paths(items, named[0]);
        const value fallback = named.get(1, value::none());
        if (!fallback.is(kind::none)) std::replace(items.begin(), items.end(), value(), fallback);
    } else {
        std::size_t bytes = 0;
        for (value& item : items) {
            item = call_named(filter_named, a, 0, item);
            check_value_size(bytes += item.total_bytes());
        }
    }
    return {kind::generator, std::move(items)};
}

inline value sorted_by(const std::vector<value>& items, std::vector<value> keys,
                       bool is_case_sensitive, bool descends) {
    for (value& key : keys) {
        if (key.is_text() && !is_case_sensitive) key = in_lower_case(key.text());
    }
    std::vector<value> result;
    for (const std::size_t i : sorted_order(keys, descends)) result.push_back(items[i]);
    return {kind::list, std::move(result)};
}

inline value as_json(const arguments& a) {
    json_writer writer{.is_ascii = a.is_set(0), .sorts_keys = a.is_set(3)};
    if (const value indent = a.get(1, value::none()); !indent.is(kind::none)) {
        writer.indent =
            (indent.is_text() ? indent : repeated(value::of(" "), indent.integer())).text();
        writer.comma = marked_text(",");
    }
    if (const value separators = a.get(2, value::none()); !separators.is(kind::none)) {
        writer.comma = item_of(separators, value::of_size(0)).text();
        writer.colon = item_of(separators, value::of_size(1)).text();
    }
    writer.write(a.subject);
    return std::move(writer.out);
}

/// Jinja gives the fallback for what is not a number.
inline value as_integer(const arguments& a) {
    if (a.subject.is_whole() || a.subject.is(kind::undefined)) return a.subject.integer();
    double number = a.subject.is_numeric() ? a.subject.number() : 0;
    if (!a.subject.is_numeric()) {
        const marked_text text = stripped(text_of(a.subject), value::none(), true, true);
        const std::string digits(text.bytes().substr(text.bytes().starts_with('+') ? 1 : 0));
        const char* const end = digits.data() + digits.size();
        const auto read = parse_number(digits.data(), end, number);
        if (read.ec != std::errc{} || read.ptr != end || !is_finite(number))
            return a.get(0, value::of_size(0));
    }
    if (std::abs(number) >= 0x1p53) refuse("int of a number from 2^53 on is not supported");
    return static_cast<std::int64_t>(number);
}

inline value end_of(const value& x, bool is_first) {
    const std::vector<value> all = elements_of(x);
    return all.empty() ? value::undefined("an end of an empty list")
           : is_first  ? all[0]
                       : all.back();
}

inline bool is_before_word(char32_t c) {
    return c == 0 || c == '-' || c == '(' || c == '{' || c == '[' || c == '<' || is_space(c);
}

inline const builtin& filter_named(std::string_view name) {
    using given = const arguments&;
    static constexpr builtin filters[] = {
        {"length", {}, [](given a) { return value::of_size(length_of(a.subject)); }},
        {"string",
         {},
         [](given a) -> value { return a.subject.is_text() ? a.subject : text_of(a.subject); }},
        {"safe", {}, [](given a) { return value(text_of(a.subject), kind::markup); }},
        {"int", {"default"}, as_integer},
        {"tojson", {"ensure_ascii", "indent", "separators", "sort_keys"}, as_json},
        {"trim",
         {"chars"},
         [](given a) -> value {
             return stripped(text_of(a.subject), a.get(0, value::none()), true, true);
         }},
        {"upper", {}, [](given a) -> value { return in_upper_case(text_of(a.subject)); }},
        {"lower", {}, [](given a) -> value { return in_lower_case(text_of(a.subject)); }},
        {"capitalize", {}, [](given a) -> value { return capitalized(text_of(a.subject)); }},
        {"title", {}, [](given a) -> value { return recased(text_of(a.subject), is_before_word); }},
        {"replace",
         {"old", "new", "count"},
         [](given a) -> value {
             return replaced(text_of(a.subject), text_of(a[0]), text_of(a[1]),
                             as_limit(a.get(2, value::none())));
         }},
        {"default",
         {"default_value", "boolean"},
         [](given a) {
             const bool is_missing =
                 a.is_set(1) ? !a.subject.is_true() : a.subject.is(kind::undefined);
             return is_missing ? a.get(0, value::of("")) : a.subject;
         }},
        {"list", {}, [](given a) { return value(kind::list, elements_of(a.subject)); }},
        {"first", {}, [](given a) { return end_of(a.subject, true); }},
        {"last", {}, [](given a) { return end_of(a.subject, false); }},
        {"join",
         {"d", "attribute"},
         [](given a) -> value {
             return joined_with(text_of(a.get(0, {})),
                                at_paths(elements_of(a.subject), a.get(1, value::none())));
         }},
        {"items",
         {},
         [](given a) {
             return value(kind::generator, a.subject.is(kind::undefined) ? std::vector<value>()
                                                                         : pairs_of(a.subject));
         }},
        {"reverse",
         {},
         [](given a) {
             if (a.subject.is_text())
                 return slice_of(a.subject, value::none(), value::none(), std::int64_t{-1});
             const std::vector<value> all = elements_of(a.subject);
             return value(kind::generator, {all.rbegin(), all.rend()});
         }},
        {"sort",
         {"reverse", "case_sensitive", "attribute"},
         [](given a) {
             const std::vector<value> all = elements_of(a.subject);
             return sorted_by(all, at_paths(all, a.get(2, value::none())), a.is_set(1),
                              a.is_set(0));
         }},
        {"dictsort",
         {"case_sensitive"},
         [](given a) {
             return sorted_by(pairs_of(a.subject), a.subject.keys(), a.is_set(0), false);
         }},
        {"map", {"*"}, mapped},
        {"select", {"*"}, selected<true, false>},
        {"reject", {"*"}, selected<false, false>},
        {"selectattr", {"*"}, selected<true, true>},
        {"rejectattr", {"*"}, selected<false, true>}};
    return builtin_named(filters, "filter",
                         name == "count" ? "length"
                         : name == "d"   ? "default"
                                         : name);
}

} // namespace tessel::detail::jinja
