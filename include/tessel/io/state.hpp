// Saving arrays, and an object's state on its way to and from files.
#pragma once

#include <tessel/io/array_file.hpp>
#include <tessel/io/state_entry.hpp>
#if TESSEL_DEFINES(FILES)
#include <tessel/io/formats/writers.hpp>
#endif

#include <set>
#include <string>
#include <vector>

namespace tessel {

struct save_options {
    compression codec = {};                    ///< `zlib()` compresses an .npz file
    std::uint64_t shard_bytes = 5'000'000'000; ///< a larger array gets a shard of its own
};

namespace detail {

/// Throws an `io_error` that lists the missing, extra and misshapen keys, if `file` has any. Only
/// those that start with `prefix` count as extra.
void check_state(const array_file& file, const state_list& entries, std::string_view prefix = "");

} // namespace detail

/// Writes one array as a .npy file. If that fails, or the process is killed, a file that was at
/// `path` stays whole.
void save_array(const std::filesystem::path& path, const array& contents);

/// Writes named arrays, as safely, holding one in memory at a time. A path that ends in ".npz" gets
/// NumPy's archive, one in ".safetensors.index.json" an index and shards, any other safetensors.
void save_state(const std::filesystem::path& path, const state_list& entries,
                const metadata_map& metadata = {}, const save_options& options = {});

/// Sets each entry from the array of its name. Unless all the keys fit, nothing changes, and an
/// `io_error` lists the missing, extra and misshapen ones.
inline void load_state(const array_file& file, const state_list& entries) {
    detail::check_state(file, entries);
    for (const state_entry& e : entries) e.set(file.read(e.name));
}

#if TESSEL_DEFINES(FILES)

namespace detail {

inline bool has_ending(const std::filesystem::path& path, std::string_view ending) {
    std::string name = path_text(path);
    for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return name.ends_with(ending);
}

/// Refuses what could be written but not read back.
TESSEL_RARE inline entry_list checked_entries(const std::string& file, const state_list& entries,
                                              const metadata_map& metadata) {
    check_limit(file, entries.size(), "arrays", file_limits::arrays);
    check_limit(file, metadata.size(), "keys of metadata", file_limits::arrays);
    for (const auto& [key, value] : metadata) {
        if (!is_utf8(key) || !is_utf8(value)) fail(file, "the metadata is not UTF-8");
    }
    std::set<std::string> names{metadata_key};
    entry_list checked;
    for (const state_entry& e : entries) {
        if (!is_utf8(e.name)) fail(file, "the name ", excerpt(e.name), " is not UTF-8");
        if (!names.insert(e.name).second) fail(file, "the name ", excerpt(e.name), " is taken");
        check_limit(file, e.info.shape.size(), "axes", file_limits::axes);
        if (!is_possible(e.info)) fail(file, excerpt(e.name), " is an impossible ", e.info);
        checked.push_back(&e);
    }
    return checked;
}

} // namespace detail

TESSEL_ONCE void detail::check_state(const array_file& file, const state_list& entries,
                                     std::string_view prefix) {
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
                   found.shape != e.info.shape || is_float(found.type) != is_float(e.info.type) ||
                   // FP8 values mean nothing without their scale.
                   ((found.type == dtype::e4m3 || found.type == dtype::e5m2) &&
                    found.type != e.info.type)) {
            note(misshapen, concat(e.name, " (", found, " in the file, ", e.info, " here)"));
        }
    }
    for (const std::string& name : file.names()) {
        if (name.starts_with(prefix) && !expected.contains(name)) note(extra, name);
    }
    if (missing.empty() && extra.empty() && misshapen.empty()) return;
    const auto part = [](const char* title, const std::string& list) {
        return list.empty() ? "" : title + list;
    };
    fail<io_error>(file.path(), "its keys do not fit", part("; missing: ", missing),
                   part("; unexpected: ", extra), part("; wrong shape or type: ", misshapen));
}

TESSEL_ONCE void save_array(const std::filesystem::path& path, const array& contents) {
    using namespace detail;
    const std::string name = path_text(path);
    if (has_ending(path, ".npz") || has_ending(path, safetensors_ending))
        fail(name, "save_array writes .npy files; this format needs names, so use save_state");
    contents.check_size();
    check_limit(name, contents.shape.size(), "axes", file_limits::axes);
    const std::string header = npy_header(name, contents);
    atomic_file file(path);
    file.write(header);
    file.write(contents.bytes.data(), contents.bytes.size());
    file.commit();
}

TESSEL_ONCE void save_state(const std::filesystem::path& path, const state_list& entries,
                            const metadata_map& metadata, const save_options& options) {
    using namespace detail;
    const std::string name = path_text(path);
    const entry_list checked = checked_entries(name, entries, metadata);
    if (has_ending(path, ".npz")) return write_npz(path, checked, metadata, options.codec);
    if (has_ending(path, npy_ending)) fail(name, "a .npy file holds one array; use save_array");
    if (options.codec.packer != nullptr) fail(name, "only .npz files can be compressed");
    if (has_ending(path, index_ending))
        return shard_writer(path).write(checked, metadata, options.shard_bytes);
    write_safetensors(path, checked, metadata);
}

#endif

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
        from.check_size();
        if (from.size() != view.size())
            detail::fail(from.source, "expected ", view.shape(), ", but found ", array_info(from));
        std::vector<std::byte> converted;
        if (from.type != dtype_of<T> || from.type == dtype::boolean) {
            converted.resize(from.size() * sizeof(T));
            detail::convert_elements<T>(converted.data(), from.bytes.data(), from.type, from.size(),
                                        from.source);
        }
        const std::byte* const elements = (converted.empty() ? from.bytes : converted).data();
        copy(s, view,
             tensor_view<const T, rank_v<X>, cpu>(reinterpret_cast<const T*>(elements),
                                                  view.shape()));
    };
    // Named, as GCC 12 destroys a nested aggregate twice if a later member throws.
    const array_info info{dtype_of<T>, shape};
    return {std::move(name), info, get, set};
}

/// The entry for a number on the host.
template <class T>
    requires std::is_arithmetic_v<T>
state_entry state_of(std::string name, T& number) {
    return state_of(basic_stream<cpu>(), std::move(name), tensor_view<T, 0, cpu>(&number, {}));
}

} // namespace tessel::inline TESSEL_BUILD
