// Printing, files, and moving between streams.
#pragma once

#include <tessel/io/print.hpp>
#include <tessel/io/state.hpp>
#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ndarray/io.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

template <class T>
std::vector<std::string> texts_as(const ndarray& x, int digits) {
    std::vector<std::string> cells;
    for (const T value : x.values<T>()) cells.push_back(element_text(value, digits));
    return cells;
}

inline std::vector<std::string> element_texts(const ndarray& x, int digits) {
    if (x.type() == dtype::boolean) return texts_as<bool>(x, digits);
    if (is_complex(x.type())) return texts_as<complex128>(x, digits);
    if (is_float(x.type())) return texts_as<double>(x, digits);
    return is_signed(x.type()) ? texts_as<std::int64_t>(x, digits)
                               : texts_as<std::uint64_t>(x, digits);
}

inline array_info info_of(const ndarray& x) {
    const any_dims shape = x.shape();
    return {x.type(), {shape.values, shape.values + shape.rank}};
}

inline ndarray from_stored(const char* function, const stream& s, array stored) {
    if (stored.shape.size() > max_rank)
        fail<io_error>(stored.source, "an array has at most 8 axes, but this is ",
                       array_info(stored));
    if (stored.type == dtype::boolean) { // any byte may stand in a file
        for (std::byte& flag : stored.bytes) flag = std::byte{flag != std::byte{0}};
    }
    const spec layout(stored.type, any_dims(stored.shape));
    return copy_to_device(s, function, any_view(stored.bytes.data(), layout, cpu{}));
}

inline array to_stored(const char* function, const ndarray& x) {
    array contents{info_of(x), {}, {}};
    contents.bytes.resize(contents.size_in_bytes());
    download_elements(function, x, contents.bytes.data(), x.type());
    return contents;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE std::string to_string(const ndarray& x, const print_options& options) {
    detail::check_not_traced("to_string", x);
    const any_view& whole = value_of(x).view;
    return detail::tensor_printer(detail::info_of(x), whole, options)
        .print([&](index_t offset, detail::axis_layout run) {
            any_view shown = whole;
            shown.spec::operator=(spec(whole.type, {run.extent}, {run.stride}));
            shown.data += offset * whole.element_size;
            return detail::element_texts(ndarray(x.stream(), shown), options.digits);
        });
}

TESSEL_ARRAYS_ONCE std::ostream& operator<<(std::ostream& out, const ndarray& x) {
    const int digits = static_cast<int>(std::clamp<std::streamsize>(out.precision(), 1, 17));
    return out << to_string(x, {.digits = digits});
}

TESSEL_ARRAYS_ONCE ndarray load_ndarray(const stream& s, const std::filesystem::path& path,
                                        const std::string& name) {
    return detail::from_stored("load_ndarray", s, array_file(path).read(name));
}

TESSEL_ARRAYS_ONCE void save_ndarray(const std::filesystem::path& path, const ndarray& x) {
    save_array(path, detail::to_stored("save_ndarray", x));
}

TESSEL_ARRAYS_ONCE std::map<std::string, ndarray>
load_ndarrays(const stream& s, const std::filesystem::path& path, const compression& codec) {
    const array_file file(path, codec);
    std::map<std::string, ndarray> named;
    for (const std::string& name : file.names())
        named[name] = detail::from_stored("load_ndarrays", s, file.read(name));
    return named;
}

TESSEL_ARRAYS_ONCE void save_ndarrays(const std::filesystem::path& path,
                                      const std::map<std::string, ndarray>& named) {
    state_list entries;
    entries.reserve(named.size());
    for (const auto& entry : named) {
        const ndarray& x = entry.second;
        entries.push_back({.name = entry.first,
                           .info = detail::info_of(x),
                           .get = [&x] { return detail::to_stored("save_ndarrays", x); },
                           .set = nullptr,
                           .float_in_npz = x.type() == dtype::bf16});
    }
    save_state(path, entries);
}

TESSEL_ARRAYS_ONCE ndarray to_device(const ndarray& x, const stream& s) {
    const bool stays = s.device() == x.stream().device();
    const ndarray source = stays || x.elements().is_contiguous() ? x : clone(x);
    detail::order_after(s, value_of(source));
    return stays ? ndarray(s, source.elements())
                 : detail::copy_to_device(s, "to_device", source.elements());
}

} // namespace tessel::inline TESSEL_ARRAYS
