// Whether a file fits an object's state: its keys, shapes, types and settings.
#pragma once

#include <tessel/io/array_file.hpp>
#include <tessel/io/parse_number.hpp>
#include <tessel/io/state_entry.hpp>

#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tessel {

/// The keys that a partial load passed over.
struct load_report {
    std::vector<std::string> missing;    ///< not in the file
    std::vector<std::string> unused;     ///< only in the file
    std::vector<std::string> mismatched; ///< in both, but with another shape or type
};

namespace detail {

/// Throws an `io_error` that lists the missing, extra and misshapen keys, if `file` has any. Only
/// those that start with `prefix` count as extra.
void check_state(const array_file& file, const state_list& entries, std::string_view prefix = "");

/// Removes the entries that `file` cannot set, and reports them. Throws if that leaves none.
load_report keep_fitting(const array_file& file, state_list& entries, std::string_view prefix);

/// Throws if the file records other settings for the entry. It need not record any.
void check_settings(const array_file& file, const state_entry& entry);

#if TESSEL_DEFINES(FILES)

/// Where a file's metadata has a setting, such as "tessel.1.weight.epsilon".
inline std::string setting_key(const state_entry& entry, const std::string& setting) {
    return concat("tessel.", entry.name, ".", setting);
}

inline metadata_map with_settings(metadata_map metadata, const state_list& entries) {
    for (const state_entry& e : entries) {
        for (const auto& [setting, value] : e.settings)
            metadata[setting_key(e, setting)] = formatted("%.9g", value);
    }
    return metadata;
}

inline bool can_set(const array_info& found, const array_info& wanted) {
    // FP8 values mean nothing without their scale.
    if (found.type == dtype::e4m3 || found.type == dtype::e5m2)
        return found.shape == wanted.shape && found.type == wanted.type;
    return found.shape == wanted.shape && is_float(found.type) == is_float(wanted.type);
}

inline load_report compare_keys(const array_file& file, const state_list& entries,
                                std::string_view prefix) {
    load_report report;
    std::set<std::string_view> expected;
    for (const state_entry& e : entries) {
        expected.insert(e.name);
        if (!file.contains(e.name)) {
            report.missing.push_back(e.name);
        } else if (!can_set(file.info(e.name), e.info)) {
            report.mismatched.push_back(e.name);
        }
    }
    for (const std::string& name : file.names()) {
        if (name.starts_with(prefix) && !expected.contains(name)) report.unused.push_back(name);
    }
    return report;
}

/// `title`, then the first few keys as `describe` gives them, then how many are left out.
template <class Describe>
std::string short_list(const char* title, const std::vector<std::string>& keys,
                       const Describe& describe) {
    constexpr std::size_t most = 6;
    std::string text;
    for (std::size_t i = 0; i < keys.size() && i < most; ++i)
        text += concat(i == 0 ? title : ", ", describe(keys[i]));
    return keys.size() > most ? concat(text, " and ", keys.size() - most, " more") : text;
}

[[noreturn]] TESSEL_RARE inline void refuse_keys(const array_file& file, const state_list& entries,
                                                 const load_report& report, const char* verdict) {
    const auto name_of_key = [](const std::string& key) {
        const std::string quoted_key = excerpt(key);
        return quoted_key == concat("\"", key, "\"") ? key : quoted_key;
    };
    const auto both_forms = [&](const std::string& key) {
        const auto here = std::find_if(entries.begin(), entries.end(),
                                       [&](const state_entry& e) { return e.name == key; });
        return concat(key, " (", file.info(key), " in the file, ", here->info, " here)");
    };
    fail<io_error>(file.path(), verdict, short_list("; missing: ", report.missing, name_of_key),
                   short_list("; unexpected: ", report.unused, name_of_key),
                   short_list("; wrong shape or type: ", report.mismatched, both_forms));
}

TESSEL_ONCE void check_state(const array_file& file, const state_list& entries,
                             std::string_view prefix) {
    const load_report report = compare_keys(file, entries, prefix);
    if (!report.missing.empty() || !report.unused.empty() || !report.mismatched.empty())
        refuse_keys(file, entries, report, "its keys do not fit");
}

TESSEL_ONCE load_report keep_fitting(const array_file& file, state_list& entries,
                                     std::string_view prefix) {
    const load_report differences = compare_keys(file, entries, prefix);
    // Keys that differ only after the last dot belong together, as a weight and its bias do, or
    // codes and their scales. If one is from another layer than ours, so are the rest.
    const auto owner_of = [](const std::string& key) { return key.substr(0, key.rfind('.')); };
    std::set<std::string> other_owners;
    for (const std::string& key : differences.mismatched) other_owners.insert(owner_of(key));

    load_report report = differences;
    report.mismatched.clear();
    state_list fitting;
    for (const state_entry& e : entries) {
        if (!file.contains(e.name)) continue;
        if (other_owners.contains(owner_of(e.name))) {
            report.mismatched.push_back(e.name);
        } else {
            fitting.push_back(e);
        }
    }
    if (fitting.empty()) refuse_keys(file, entries, differences, "none of its keys fit");
    entries = std::move(fitting);
    return report;
}

TESSEL_ONCE void check_settings(const array_file& file, const state_entry& entry) {
    for (const auto& [setting, value] : entry.settings) {
        const auto recorded = file.metadata().find(setting_key(entry, setting));
        if (recorded == file.metadata().end()) continue;
        const std::string& text = recorded->second;
        double saved = 0;
        const auto [end, problem] = parse_number(text.data(), text.data() + text.size(), saved);
        const bool is_number = problem == std::errc{} && end == text.data() + text.size();
        // The same setting may have been given as a float to one side, and as a double to the
        // other.
        if (is_number && (saved == value || std::abs(saved - value) <= 1e-6 * std::abs(value)))
            continue;
        fail<io_error>(source_of(file.path(), entry.name), setting, " is ", excerpt(text),
                       " in the file, but ", formatted("%.9g", value), " here");
    }
}

#endif

} // namespace detail
} // namespace tessel
