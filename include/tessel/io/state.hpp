// Saving arrays, and an object's state on its way to and from files.
#pragma once

#include <tessel/io/array_file.hpp>
#include <tessel/io/staged_load.hpp>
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

/// The array with elements of `T`. A bool is any byte in a file, and becomes 0 or 1.
template <class T>
array converted(array from) {
    from.check_size();
    if (from.type == dtype_of<T> && from.type != dtype::boolean) return from;
    std::vector<std::byte> bytes(from.size() * sizeof(T));
    convert_elements<T>(bytes.data(), from.bytes.data(), from.type, from.size(), from.source);
    from.type = dtype_of<T>;
    from.bytes = std::move(bytes);
    return from;
}

} // namespace detail

/// Writes one array as a .npy file. If that fails, or the process is killed, a file that was at
/// `path` stays whole.
void save_array(const std::filesystem::path& path, const array& contents);

/// Writes named arrays, as safely, holding one in memory at a time. A path that ends in ".npz" gets
/// NumPy's archive, one in ".safetensors.index.json" an index and shards, any other safetensors.
void save_state(const std::filesystem::path& path, const state_list& entries,
                const metadata_map& metadata = {}, const save_options& options = {});

/// Sets each entry from the array of its name, or throws and changes nothing. For that it holds a
/// copy of all the arrays. An `io_error` lists the missing, extra and misshapen keys. When it
/// returns, every stream sees the new values.
inline void load_state(const array_file& file, const state_list& entries) {
    detail::check_state(file, entries);
    detail::load_entries(file, entries);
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

/// The entries, with those that ask for it as float32.
TESSEL_RARE inline state_list for_npz(state_list entries) {
    for (state_entry& e : entries) {
        if (!e.float_in_npz) continue;
        e.info.type = dtype::f32;
        e.get = [get = e.get] { return converted<float>(get()); };
    }
    return entries;
}

} // namespace detail

TESSEL_ONCE void save_array(const std::filesystem::path& path, const array& contents) {
    using namespace detail;
    const std::string name = path_text(path);
    if (has_ending(path, ".npz") || has_ending(path, safetensors_ending))
        fail(name, "save_array writes .npy files; this format needs names, so use save_state, or "
                   "save_ndarrays for an ndarray");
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
    const metadata_map recorded = with_settings(metadata, entries);
    if (has_ending(path, ".npz")) {
        const state_list storable = for_npz(entries);
        return write_npz(path, checked_entries(name, storable, recorded), recorded, options.codec);
    }
    const entry_list checked = checked_entries(name, entries, recorded);
    if (has_ending(path, npy_ending))
        fail(name, "a .npy file holds one array; use save_array or save_ndarray");
    if (options.codec.packer != nullptr) fail(name, "only .npz files can be compressed");
    if (has_ending(path, index_ending))
        return shard_writer(path).write(checked, recorded, options.shard_bytes);
    write_safetensors(path, checked, recorded);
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
    const auto prepare = [=](array from) -> detail::state_setter::write {
        array ready = detail::converted<T>(std::move(from));
        if (ready.size() != view.size()) {
            detail::fail(ready.source, "expected ", view.shape(), ", but found ",
                         array_info(ready));
        }
        detail::wait_for_readers(s, view.owner());
        return [s, view, bytes = std::move(ready.bytes)] {
            copy(s, view,
                 tensor_view<const T, rank_v<X>, cpu>(reinterpret_cast<const T*>(bytes.data()),
                                                      view.shape()));
            detail::finish_writes(s);
        };
    };
    auto set = detail::state_setter::staged(prepare);
    // A copy into any other layout may need scratch memory, and so can fail.
    if (!view.is_contiguous()) set = [prepare](const array& from) { prepare(from)(); };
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
