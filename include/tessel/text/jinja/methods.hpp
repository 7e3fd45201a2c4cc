// The methods of strings and dictionaries, and the global functions.
#pragma once

#include <tessel/text/jinja/builtin.hpp>

#include <ctime>
#include <set>

namespace tessel::detail::jinja {

inline marked_text stripped(const marked_text& text, const value& characters, bool at_start,
                            bool at_end) {
    std::set<char32_t> listed;
    if (!characters.is(kind::none)) {
        for (const value& one : elements_of(characters.text()))
            listed.insert(first_character(one.bytes()));
    }
    const auto goes = [&](char32_t c) {
        return characters.is(kind::none) ? is_space(c) : listed.contains(c);
    };
    const std::size_t end = at_end ? start_of_last_run(text.bytes(), goes) : text.size();
    return text.part(at_start ? end_of_run(text.bytes().substr(0, end), 0, goes) : 0, end);
}

/// A negative count means no limit.
inline std::size_t as_limit(const value& count) {
    const std::int64_t most = count.is(kind::none) ? -1 : count.integer();
    return most < 0 || std::cmp_greater(most, max_value_bytes) ? std::string_view::npos
                                                               : static_cast<std::size_t>(most);
}

inline value split(const marked_text& text, const value& separator, std::size_t most) {
    std::vector<value> parts;
    std::size_t start = 0;
    const auto add = [&](std::size_t end) {
        check_value_size(parts.size() * item_bytes);
        parts.emplace_back(text.part(start, end));
    };
    if (separator.is(kind::none)) {
        const auto is_word = [](char32_t c) { return !is_space(c); };
        while ((start = end_of_run(text.bytes(), start, is_space)) < text.size()) {
            add(parts.size() == most ? text.size() : end_of_run(text.bytes(), start, is_word));
            start += parts.back().bytes().size();
        }
    } else {
        if (separator.bytes().empty()) refuse("the separator of split must not be empty");
        for (const std::size_t at : occurrences(text.bytes(), separator.bytes(), most)) {
            add(at);
            start = at + separator.bytes().size();
        }
        add(text.size());
    }
    return {kind::list, std::move(parts)};
}

inline marked_text replaced(const marked_text& text, const marked_text& old,
                            const marked_text& fresh, std::size_t most) {
    marked_text result;
    std::size_t start = 0;
    for (const std::size_t at : occurrences(text.bytes(), old.bytes(), most)) {
        result.append(text, start, at);
        result.append(fresh);
        start = at + old.size();
    }
    result.append(text, start, text.size());
    return result;
}

inline marked_text joined_with(const marked_text& separator, const std::vector<value>& parts) {
    marked_text result;
    for (const value& part : parts) {
        if (&part != parts.data()) result.append(separator);
        result.append(text_of(part));
    }
    return result;
}

inline bool is_letter(char32_t c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

/// Makes a letter a capital if `is_capital(previous)`, where the first one's previous is 0, and
/// small if not. Other scripts would need Unicode's tables.
inline marked_text recased(const marked_text& text, bool (*is_capital)(char32_t previous)) {
    char32_t previous = 0;
    return text.with_replaced([&](char32_t c) {
        if (c > 0x7f) refuse("changing the case of text that is not ASCII is not supported");
        const bool is_raised = is_capital(std::exchange(previous, c == 0 ? 1 : c));
        return std::string(is_letter(c) ? 1 : 0,
                           static_cast<char>(is_raised ? c & 0x5f : c | 0x20));
    });
}

inline marked_text in_upper_case(const marked_text& text) {
    return recased(text, [](char32_t) { return true; });
}

inline marked_text in_lower_case(const marked_text& text) {
    return recased(text, [](char32_t) { return false; });
}

inline marked_text capitalized(const marked_text& text) {
    return recased(text, [](char32_t previous) { return previous == 0; });
}

inline bool has_affix(const arguments& a, bool at_start) {
    const std::string_view text = a.subject.bytes();
    const auto affixes = a[0].is(kind::tuple) ? a[0].items() : std::vector{a[0]};
    return std::any_of(affixes.begin(), affixes.end(), [&](const value& affix) {
        return at_start ? text.starts_with(affix.bytes()) : text.ends_with(affix.bytes());
    });
}

inline std::vector<value> pairs_of(const value& dictionary) {
    std::vector<value> pairs;
    for (const value& key : dictionary.keys())
        pairs.emplace_back(kind::tuple, std::vector{key, dictionary.items()[pairs.size()]});
    return pairs;
}

inline const builtin& method_named(std::string_view name) {
    using given = const arguments&;
    static constexpr builtin methods[] = {
        {"strip",
         {"chars"},
         [](given a) -> value {
             return stripped(a.subject.text(), a.get(0, value::none()), true, true);
         }},
        {"lstrip",
         {"chars"},
         [](given a) -> value {
             return stripped(a.subject.text(), a.get(0, value::none()), true, false);
         }},
        {"rstrip",
         {"chars"},
         [](given a) -> value {
             return stripped(a.subject.text(), a.get(0, value::none()), false, true);
         }},
        {"split",
         {"sep", "maxsplit"},
         [](given a) {
             return split(a.subject.text(), a.get(0, value::none()),
                          as_limit(a.get(1, value::none())));
         }},
        {"replace",
         {"old", "new", "count"},
         [](given a) -> value {
             return replaced(a.subject.text(), a[0].text(), a[1].text(),
                             as_limit(a.get(2, value::none())));
         }},
        {"join",
         {"iterable"},
         [](given a) -> value { return joined_with(a.subject.text(), elements_of(a[0])); }},
        {"startswith", {"prefix"}, [](given a) -> value { return has_affix(a, true); }},
        {"endswith", {"suffix"}, [](given a) -> value { return has_affix(a, false); }},
        {"upper", {}, [](given a) -> value { return in_upper_case(a.subject.text()); }},
        {"lower", {}, [](given a) -> value { return in_lower_case(a.subject.text()); }},
        {"capitalize", {}, [](given a) -> value { return capitalized(a.subject.text()); }},
        {"title",
         {},
         [](given a) -> value {
             return recased(a.subject.text(), [](char32_t c) { return !is_letter(c); });
         }},
        {"items", {}, [](given a) { return value(kind::list, pairs_of(a.subject)); }},
        {"keys", {}, [](given a) { return value(kind::list, a.subject.keys()); }},
        {"values",
         {},
         [](given a) {
             if (!a.subject.has_keys()) a.subject.refuse_as("a dictionary");
             return value(kind::list, a.subject.items());
         }},
        {"get", {"key", "default"}, [](given a) {
             const value* const found = a.subject.find(a[0]);
             return found != nullptr ? *found : a.get(1, value::none());
         }}};
    return builtin_named(methods, "method", name);
}

inline value range_of(const arguments& a) {
    constexpr std::size_t most = 100'000; // as in Jinja's sandbox
    const bool has_start = a.positional[1].has_value();
    const std::int64_t stop = a[has_start ? 1 : 0].integer();
    const std::int64_t step = a.get(2, value::of_size(1)).integer();
    if (step == 0) refuse("the step of a range must not be 0");
    std::vector<value> numbers;
    for (std::int64_t i = has_start ? a[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
        if (numbers.size() == most) refuse("a range has more than ", most, " numbers");
        numbers.emplace_back(i);
        if (__builtin_add_overflow(i, step, &i)) break;
    }
    return {kind::list, std::move(numbers)};
}

inline value from_keywords(kind type, const arguments& a) {
    if (!a.positional.empty()) refuse("only keyword arguments are supported here");
    const value result(type, {});
    for (const auto& [name, item] : a.keywords) result.assign(value::of(name), item);
    return result;
}

/// The local time. Names are English whatever the locale, as they are in a Python program.
inline value formatted_now(std::string_view format) {
    constexpr std::string_view months[] = {"January",   "February", "March",    "April",
                                           "May",       "June",     "July",     "August",
                                           "September", "October",  "November", "December"};
    constexpr std::string_view days[] = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                         "Thursday", "Friday", "Saturday"};
    const std::time_t now = std::time(nullptr);
    std::tm local{};
#ifdef _WIN32
    localtime_s(&local, &now);
#else
    localtime_r(&now, &local);
#endif
    marked_text text;
    for (std::size_t i = 0; i < format.size(); ++i) {
        const char field = format[i] == '%' && i + 1 < format.size() ? format[++i] : '%';
        const std::size_t letters = field == 'a' || field == 'b' ? 3 : std::string_view::npos;
        if (field == '%') {
            text.append(format.substr(i, 1), true);
        } else if (field == 'a' || field == 'A') {
            text.append(days[local.tm_wday].substr(0, letters));
        } else if (field == 'b' || field == 'B') {
            text.append(months[local.tm_mon].substr(0, letters));
        } else {
            const int numbers[] = {local.tm_year + 1900, local.tm_year % 100, local.tm_mon + 1,
                                   local.tm_mday,        local.tm_hour,       local.tm_min,
                                   local.tm_sec};
            const std::size_t which = std::string_view("YymdHMS").find(field);
            if (which == std::string_view::npos)
                refuse("the time format ", excerpt(format.substr(i - 1, 2)), " is not supported");
            text.append(concat(numbers[which] < 10 ? "0" : "", numbers[which]));
        }
    }
    return text;
}

inline std::span<const builtin> global_functions() {
    using given = const arguments&;
    static constexpr builtin functions[] = {
        {"range", {"start", "stop", "step"}, range_of},
        {"dict", {"*"}, [](given a) { return from_keywords(kind::dictionary, a); }},
        {"namespace", {"*"}, [](given a) { return from_keywords(kind::name_space, a); }},
        {"strftime_now", {"format"}, [](given a) { return formatted_now(a[0].bytes()); }},
        {"raise_exception", {"message"}, [](given a) -> value {
             refuse("it refuses this conversation: ", excerpt(text_of(a[0]).bytes()));
         }}};
    return functions;
}

} // namespace tessel::detail::jinja
