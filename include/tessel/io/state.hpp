// Named pieces of an object's state, and their way to and from safetensors files.
#pragma once

#include <tessel/io/atomic_file.hpp>
#include <tessel/io/safetensors.hpp>

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <vector>

namespace tessel {

/// One array of an object's state, wherever that lives. It is valid while the object is.
struct state_entry {
    std::string name;
    array_info info;
    std::function<array()> get;
    std::function<void(const array&)> set; ///< gets the right shape, and floats for floats
};

using state_list = std::vector<state_entry>;

/// Appends `more` to `list`, with `prefix` before each name.
inline void append_state(state_list& list, const std::string& prefix, state_list more) {
    for (state_entry& entry : more) {
        entry.name = prefix + entry.name;
        list.push_back(std::move(entry));
    }
}

/// Writes a safetensors file, holding one array in memory at a time. If that fails, or the process
/// is killed, a file that was at `path` stays whole.
inline void save_state(const std::filesystem::path& path, state_list entries,
                       const metadata_map& metadata = {}) {
    using detail::concat;
    using detail::json_quoted;
    // The widest types go first, so that every array is aligned.
    std::stable_sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) {
        return size_of(a.info.type) > size_of(b.info.type);
    });
    std::string header = R"({"__metadata__":{)";
    for (const auto& [key, value] : metadata) {
        header +=
            concat(header.back() == '{' ? "" : ",", json_quoted(key), ":", json_quoted(value));
    }
    header += '}';
    std::set<std::string> names{"__metadata__"};
    std::size_t offset = 0;
    for (const state_entry& e : entries) {
        if (!names.insert(e.name).second)
            detail::fail(path.string(), "the name \"", e.name, "\" is taken");
        header += concat(",", json_quoted(e.name), R"(:{"dtype":")",
                         detail::facts(e.info.type).safetensors_name, R"(","shape":)",
                         detail::shape_text(e.info.shape), R"(,"data_offsets":[)", offset, ",",
                         offset + e.info.size_in_bytes(), "]}");
        offset += e.info.size_in_bytes();
    }
    header += '}';
    header.resize((header.size() + 7) / 8 * 8, ' ');

    atomic_file file(path);
    const std::uint64_t length = header.size();
    file.write(&length, sizeof length);
    file.write(header);
    for (const state_entry& e : entries) {
        const array contents = e.get();
        if (contents.type != e.info.type || contents.bytes.size() != e.info.size_in_bytes()) {
            detail::fail(path.string(), "\"", e.name, "\" should be ", e.info, ", not ",
                         array_info(contents));
        }
        file.write(contents.bytes.data(), contents.bytes.size());
    }
    file.commit();
}

/// Throws an `io_error` that lists the missing, extra and misshapen keys, if `file` has any.
inline void check_state(const safetensors_file& file, const state_list& entries) {
    std::string missing;
    std::string extra;
    std::string misshapen;
    const auto note = [](std::string& list, const std::string& item) {
        list += (list.empty() ? "" : ", ") + item;
    };
    std::set<std::string> expected;
    for (const state_entry& e : entries) {
        expected.insert(e.name);
        if (!file.contains(e.name)) {
            note(missing, e.name);
        } else if (const array_info& found = file.info(e.name);
                   found.shape != e.info.shape ||
                   detail::is_float(found.type) != detail::is_float(e.info.type) ||
                   // FP8 values mean nothing without their scale.
                   ((found.type == dtype::e4m3 || found.type == dtype::e5m2) &&
                    found.type != e.info.type)) {
            note(misshapen,
                 detail::concat(e.name, " (", found, " in the file, ", e.info, " here)"));
        }
    }
    for (const std::string& name : file.names()) {
        if (!expected.contains(name)) note(extra, name);
    }
    if (missing.empty() && extra.empty() && misshapen.empty()) return;
    const auto part = [](const char* title, const std::string& list) {
        return list.empty() ? "" : title + list;
    };
    detail::fail<io_error>(file.path(), "its keys do not fit", part("; missing: ", missing),
                           part("; unexpected: ", extra),
                           part("; wrong shape or type: ", misshapen));
}

/// Sets each entry from the array of its name. Nothing changes unless all the keys fit.
inline void load_state(const safetensors_file& file, const state_list& entries) {
    check_state(file, entries);
    for (const state_entry& e : entries) e.set(file.read(e.name));
}

} // namespace tessel

namespace tessel::inline TESSEL_BUILD {

/// The entry for a tensor or view. `shape`, if given, replaces the view's own in files.
template <class Backend, borrowable X>
state_entry state_of(const basic_stream<Backend>& s, std::string name, X&& x,
                     std::vector<index_t> shape = {}) {
    using T = value_t<X>;
    const auto view = x.view();
    if (shape.empty()) shape.assign(view.shape().values, view.shape().values + view.rank);
    const auto get = [=] {
        array contents = to_array(s, view);
        contents.shape = shape;
        return contents;
    };
    const auto set = [=](const array& from) {
        const std::vector<T> values = from.values<T>();
        copy(s, view, host_view(values, view.shape()));
    };
    // Named, as GCC 12 destroys a nested aggregate twice if a later member throws.
    const array_info info{dtype_of<T>, shape};
    return {std::move(name), info, get, set};
}

/// The entry for a number on the host.
template <class T>
requires std::is_arithmetic_v<T> state_entry state_of(std::string name, T& number) {
    return state_of(basic_stream<cpu>(), std::move(name), tensor_view<T, 0, cpu>(&number, {}));
}

} // namespace tessel::inline TESSEL_BUILD
