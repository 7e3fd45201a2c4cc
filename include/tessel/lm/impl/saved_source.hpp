// The weights in a folder that `lm::save_quantized` has written.
//
// They are one safetensors file, in which a matrix has the layout of the CPU's kernels. The CPU
// therefore maps the file and uses it as it lies, and a GPU gets a copy with the words of each
// block in its own order. A stack of matrices has the name of the first. docs/gguf.md lists
// the keys.
#pragma once

#include <tessel/backend/cpu/system/foreign.hpp>
#include <tessel/io/formats/safetensors.hpp>
#include <tessel/io/mapped_file.hpp>
#include <tessel/lm/impl/folder_source.hpp>
#include <tessel/lm/impl/unused_tensors.hpp>
#include <tessel/lm/impl/weight_piece.hpp>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

inline constexpr const char* saved_weights_name = "quantized.safetensors";
/// Version 1 is that of `state_of`, which has a row for each output.
inline constexpr int saved_format_version = 2;

/// Copies quantised weights from one back end's order into another's.
template <class From, class To>
std::vector<std::uint32_t> reordered(const std::uint32_t* words, const quantized_layout& layout) {
    std::vector<std::uint32_t> result(static_cast<std::size_t>(storage_words(layout)));
    for (index_t column = 0; column < layout.panels() * panel_columns; ++column) {
        const quantized_column<From, const std::uint32_t> from(words, layout, column);
        const quantized_column<To, std::uint32_t> to(result.data(), layout, column);
        for (index_t block = 0; block < layout.blocks(); ++block) {
            std::uint8_t codes[block_depth];
            from.get_codes(block, codes);
            to.set_codes(block, codes);
            const index_t group = block >> layout.group_shift;
            std::memcpy(static_cast<void*>(&to.scale(group)), &from.scale(group), sizeof(bfloat16));
        }
    }
    return result;
}

class saved_source final : public lm::weight_source {
public:
    explicit saved_source(const std::filesystem::path& folder)
        : config_(config_in(folder)),
          file_(std::make_shared<const input_file>(folder / saved_weights_name)),
          found_(read_safetensors(file_)), mapping_(std::make_shared<mapped_file>(*file_)) {
        for (const auto& named : found_.arrays) unused_.insert(named.first);
    }

    const lm::config& config() const override { return config_; }
    bool has_own_head() const override { return found_.arrays.contains("lm_head.weight.format"); }

    lm::weight matrix(const stream& s, const lm::matrix_request& wanted) override {
        const std::string& name = wanted.parts.at(0).name;
        index_t rows = 0;
        for (const auto& part : wanted.parts) rows += part.rows;
        const op::quantized_format format = format_of(name + ".format", {wanted.columns, rows});
        const spec words(dtype::u32, {storage_words(format.layout())});
        const std::byte* const first = claim(name + ".panels", {words.type, {words.count}}).data();
        const std::string sizes = name + ".column_sizes";
        return lm::weight({std::make_shared<quantized_piece>(
            format, on_device(s, any_view(first, words, cpu{}), format.layout()),
            found_.arrays.contains(sizes) ? floats(s, sizes, {wanted.columns}) : ndarray())});
    }

    ndarray floats(const stream& s, const std::string& name,
                   const std::vector<index_t>& shape) override {
        const array stored = copy_of(name, {dtype::f32, shape});
        check_weights(stored);
        return tessel::reshape(asarray(s, stored.values<float>()), shape);
    }

    void finish() override { refuse_unused(file_->name(), "config.json", unused_); }

private:
    /// Gives a tensor's bytes, having checked its type and shape.
    std::span<const std::byte> claim(const std::string& name, const array_info& wanted) {
        const auto named = found_.arrays.find(name);
        if (named == found_.arrays.end()) file_->refuse("there is no tensor ", name);
        const stored_array& stored = named->second;
        if (!stored.problem.empty()) file_->refuse(name, ": ", stored.problem);
        if (stored.type != wanted.type || stored.shape != wanted.shape)
            file_->refuse(name, " is ", array_info(stored), ", but config.json asks for ", wanted);
        if (stored.part.offset % size_of(stored.type) != 0) file_->refuse(name, " is not aligned");
        unused_.erase(name);
        return mapping_->bytes().subspan(static_cast<std::size_t>(stored.part.offset),
                                         stored.size_in_bytes());
    }

    array copy_of(const std::string& name, const array_info& wanted) {
        const std::span<const std::byte> bytes = claim(name, wanted);
        return {wanted, {bytes.begin(), bytes.end()}, source_of(file_->name(), name)};
    }

    op::quantized_format format_of(const std::string& name, const dims<2>& shape) {
        const std::vector<int> fields = copy_of(name, {dtype::i32, {5}}).values<int>();
        if (fields[0] != saved_format_version) {
            file_->refuse(name, " has the format version ", fields[0],
                          ", and a saved model of this release has version ", saved_format_version);
        }
        const quantize_options options{fields[1], fields[2]};
        if (!options.valid())
            file_->refuse(name, " has ", options.bits, " bits in groups of ", options.group,
                          ", which this release cannot use");
        if (fields[3] != shape[0] || fields[4] != shape[1]) {
            file_->refuse(name, " describes a matrix of ", dims<2>{fields[4], fields[3]},
                          ", but config.json asks for ", dims<2>{shape[1], shape[0]});
        }
        return {shape, options};
    }

    template <class Backend>
    ndarray on_device(const basic_stream<Backend>& s, any_view words,
                      const quantized_layout& layout) const {
        if constexpr (std::same_as<Backend, cpu>) {
            const auto record = host::adopt(queue_of(s), words.data, memory::device, mapping_);
            words.owner = record.get();
            return {s, words};
        } else {
            return asarray(s, reordered<cpu, Backend>(
                                  reinterpret_cast<const std::uint32_t*>(words.data), layout));
        }
    }

    lm::config config_;
    shared_file file_;
    catalog found_;
    std::shared_ptr<mapped_file> mapping_;
    std::set<std::string> unused_;
};

} // namespace tessel::detail::language::inline TESSEL_ARRAYS
