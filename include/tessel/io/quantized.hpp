// Quantised weights in files, in a form that no back end's packing shows through.
#pragma once

#include <tessel/io/state.hpp>
#include <tessel/ops/quantize.hpp>

#include <memory>
#include <string>
#include <vector>

namespace tessel::detail::inline TESSEL_BUILD {

inline constexpr index_t quantized_format_version = 1;

/// What a file's "format" array holds.
inline std::vector<index_t> format_of(const quantized_layout& layout) {
    return {quantized_format_version, layout.bits, layout.group(), layout.inputs, layout.outputs};
}

inline std::vector<index_t> checked_format(const array& format) {
    std::vector<index_t> fields = format.values<index_t>();
    if (!fields.empty() && fields[0] != quantized_format_version) {
        fail<io_error>(format.source, "the weights have format version ", fields[0],
                       ", and this release reads version ", quantized_format_version);
    }
    const auto fits_int = [](index_t field) { return field >= 0 && field <= highest<int>; };
    if (fields.size() != 5 || !fits_int(fields[1]) || !fits_int(fields[2]) || fields[3] < 0 ||
        fields[4] < 0 || !is_addressable(std::vector{fields[3], fields[4]}, 8)) {
        fail<io_error>(format.source, "this does not describe quantised weights");
    }
    return fields;
}

/// Moves the codes of one column's block between the packed weights and a file's [out, bytes].
template <class Backend, bool Packs>
struct move_codes {
    std::uint32_t* packed;
    quantized_layout layout;
    std::uint8_t* file;
    index_t row_bytes;

    TESSEL_INLINE void operator()(index_t column, index_t block) const {
        const quantized_column<Backend, std::uint32_t> weights(packed, layout, column);
        const index_t first = block * block_depth;
        const index_t count = column < layout.outputs ? layout.inputs - first : 0;
        std::uint8_t codes[block_depth];
        if constexpr (!Packs) weights.get_codes(block, codes);
        for (int i = 0; i < block_depth; ++i) {
            const index_t at = column * row_bytes + (first + i) * layout.bits / 8;
            const int shift = i * layout.bits % 8;
            if constexpr (Packs) {
                codes[i] = i < count ? file[at] >> shift & (2 * layout.zero_code() - 1)
                                     : layout.zero_code();
            } else if (i < count) {
                file[at] = shift == 0 ? codes[i] : file[at] | codes[i] << shift;
            }
        }
        if constexpr (Packs) weights.set_codes(block, codes);
    }
};

/// The same for a scale, and a file's [out, groups].
template <class Backend, bool Packs>
struct move_scale {
    std::uint32_t* packed;
    quantized_layout layout;
    bfloat16* file;
    index_t groups;

    TESSEL_INLINE void operator()(index_t column, index_t group) const {
        bfloat16& scale =
            quantized_column<Backend, std::uint32_t>(packed, layout, column).scale(group);
        if constexpr (Packs) {
            scale.bits = column < layout.outputs ? file[column * groups + group].bits : 0;
        } else {
            file[column * groups + group].bits = scale.bits;
        }
    }
};

/// The entry for an array of `width` elements for each column, which `Move` moves in `pieces`.
template <class T, template <class, bool> class Move, class Backend>
state_entry moved_state(const basic_stream<Backend>& s, std::string name, quantized<Backend>& w,
                        index_t width, index_t pieces) {
    const auto storage = w.storage();
    const quantized_layout layout = w.layout();
    const auto get = [=] {
        tensor<T, 2, Backend> file(s, {layout.outputs, width});
        keep_alive(s, storage);
        for_each(s, {layout.outputs, pieces},
                 Move<Backend, false>{storage.data(), layout, file.data(), width});
        return to_array(s, file);
    };
    const auto prepare = [=](const array& from) -> state_setter::write {
        if constexpr (real<T>) {
            for (const T scale : from.values<T>()) {
                if (!is_finite(scale)) fail<io_error>(from.source, "a scale is NaN or infinite");
            }
        }
        const auto file = std::make_shared<tensor<T, 2, Backend>>(to_tensor<T, 2>(s, from));
        wait_for_readers(s, storage.owner());
        return [=] {
            keep_alive(s, storage);
            for_each(s, {layout.panels() * panel_columns, pieces},
                     Move<Backend, true>{storage.data(), layout, file->data(), width});
            finish_writes(s);
        };
    };
    const array_info info{dtype_of<T>, {layout.outputs, width}};
    state_entry entry{std::move(name), info, get, state_setter::staged(prepare)};
    entry.float_in_npz = narrow_float<T>;
    return entry;
}

template <class Backend>
state_list quantized_state(const basic_stream<Backend>& s, const std::string& name,
                           quantized<Backend>& w) {
    const quantized_layout& layout = w.layout();
    const std::vector<index_t> format = format_of(layout);
    const auto get = [=] { return to_array(basic_stream<cpu>(), host_view(format, dims<1>{5})); };
    const auto compare = [=](const array& from) -> state_setter::write {
        if (const auto found = checked_format(from); found != format) {
            fail<io_error>(from.source, "the version, bits, group and shape are ",
                           shape_text(found), " in the file, but ", shape_text(format), " here");
        }
        return [] {};
    };
    const array_info info{dtype::i64, {5}};
    const state_entry header{name + ".format", info, get, state_setter::staged(compare)};
    return {
        header,
        moved_state<bfloat16, move_scale>(s, name + ".scales", w, layout.groups(), layout.groups()),
        moved_state<std::uint8_t, move_codes>(
            s, name + ".codes", w, ceil_div(layout.inputs * layout.bits, 8), layout.blocks())};
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::detail {

/// The compiled library's entry point, which lets a plain C++ file store weights from a GPU.
template <class Backend>
state_list compiled_quantized_state(const basic_stream<Backend>& s, const std::string& name,
                                    quantized<Backend>& w) {
    return quantized_state(s, name, w);
}

#if TESSEL_COMPILES(QUANTIZED)
TESSEL_EXTERN_QUANTIZED template state_list
compiled_quantized_state(const stream&, const std::string&, quantized<default_backend>&);
#endif

} // namespace tessel::detail

namespace tessel::inline TESSEL_BUILD {

/// The entries `name`.format, .scales and .codes, for `save_state` and `load_state`.
template <class Backend>
state_list state_of(const basic_stream<Backend>& s, const std::string& name,
                    quantized<Backend>& w) {
    if constexpr (detail::compiled_for<op::quantize, Backend>) {
        return detail::compiled_quantized_state(s, name, w);
    } else {
        return detail::quantized_state(s, name, w);
    }
}

/// Reads the weights that were saved under `name`, on any back end.
template <class Backend>
quantized<Backend> load_quantized(const basic_stream<Backend>& s, const array_file& file,
                                  const std::string& name) {
    using namespace detail;
    const std::vector<index_t> format = checked_format(file.read(name + ".format"));
    const quantize_options options{static_cast<int>(format[1]), static_cast<int>(format[2])};
    const dims<2> shape{format[3], format[4]};
    if (!options.valid()) {
        fail<io_error>(file.path(), "\"", name, "\" has ", options.bits, " bits in groups of ",
                       options.group, ", which this release cannot use");
    }
    // Before allocating, so that a damaged shape is reported as such.
    const auto expect = [&](const char* part, const array_info& wanted) {
        const array_info& found = file.info(name + part);
        if (found.type != wanted.type || found.shape != wanted.shape)
            fail<io_error>(file.path(), "\"", name, part, "\" should be ", wanted, ", not ", found);
    };
    const bool from_npz = file.info(name + ".scales").type == dtype::f32;
    expect(".scales",
           {from_npz ? dtype::f32 : dtype::bf16, {shape[1], ceil_div(shape[0], options.group)}});
    expect(".codes", {dtype::u8, {shape[1], ceil_div(shape[0], 8 / options.bits)}});
    quantized<Backend> w(s, shape, options);
    load_entries(file, state_of(s, name, w));
    return w;
}

} // namespace tessel::inline TESSEL_BUILD
