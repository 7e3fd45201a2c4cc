// The definitions behind <tessel/lm/save_quantized.hpp>.
#pragma once

#include <tessel/io/formats/writers.hpp>
#include <tessel/io/state.hpp>
#include <tessel/lm/decoder.hpp>
#include <tessel/lm/impl/saved_source.hpp>
#include <tessel/lm/save_quantized.hpp>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// Passes on a folder's tensors, and notes all that a model takes from it.
class recording_source final : public lm::weight_source {
public:
    recording_source(const std::filesystem::path& folder, lm::weight_format format)
        : folder_(folder, format) {}

    const lm::config& config() const override { return folder_.config(); }
    bool has_own_head() const override { return folder_.has_own_head(); }
    void finish() override { folder_.finish(); }

    lm::weight matrix(const stream& s, const lm::matrix_request& wanted) override {
        lm::weight made = folder_.matrix(s, wanted);
        const auto piece = std::static_pointer_cast<const quantized_piece>(made.pieces()[0]);
        const quantized_layout layout = piece->format.layout();
        const std::string& name = wanted.parts[0].name;
        add(panels_, name + ".panels", {storage_words(layout)}, [piece, layout] {
            const auto words = piece->storage.values<std::uint32_t>();
            return reordered<default_backend, cpu>(words.data(), layout);
        });
        add(others_, name + ".format", {5}, [layout] {
            return std::vector{saved_format_version, layout.bits, layout.group(),
                               static_cast<int>(layout.inputs), static_cast<int>(layout.outputs)};
        });
        if (piece->column_sizes.has_value())
            add_floats(name + ".column_sizes", {layout.inputs}, piece->column_sizes);
        return made;
    }

    ndarray floats(const stream& s, const std::string& name,
                   const std::vector<index_t>& shape) override {
        ndarray values = folder_.floats(s, name, shape);
        add_floats(name, shape, values);
        return values;
    }

    /// The panels come first. Their sizes are multiples of a cache line, so all are aligned to one.
    void write(const std::filesystem::path& path) const {
        entry_list entries;
        for (const state_list* list : {&panels_, &others_}) {
            for (const state_entry& entry : *list) entries.push_back(&entry);
        }
        write_safetensors(path, entries, {}, host::cache_line);
    }

private:
    /// `get` gives a vector of the elements, when the file is written.
    template <class Get>
    static void add(state_list& list, const std::string& name, const std::vector<index_t>& shape,
                    const Get& get) {
        const array_info info{dtype_of<typename decltype(get())::value_type>, shape};
        const auto as_array = [info, get] {
            const auto elements = get();
            const auto bytes = std::as_bytes(std::span(elements));
            return array{info, {bytes.begin(), bytes.end()}, ""};
        };
        list.push_back({name, info, as_array, nullptr});
    }

    void add_floats(const std::string& name, const std::vector<index_t>& shape, const ndarray& x) {
        add(others_, name, shape, [x] { return x.values<float>(); });
    }

    folder_source folder_;
    state_list panels_;
    state_list others_;
};

/// Saving replaces files such as config.json, so it refuses a folder that holds anything else than
/// an earlier save, or the draft that a killed one has left.
inline void check_target_folder(const std::filesystem::path& target) {
    std::error_code problem;
    const bool has_earlier_save = exists(target / saved_weights_name, problem);
    for (std::filesystem::directory_iterator entry(target, problem), end; !problem && entry != end;
         entry.increment(problem)) {
        const std::string name = path_text(entry->path().filename());
        if (name == saved_weights_name || name.ends_with(".partial")) continue;
        if (!has_earlier_save || name.ends_with(".safetensors")) {
            fail("lm::save_quantized", "the target must be new, empty or a saved model, but ",
                 path_text(target), " holds ", name);
        }
    }
}

/// Makes `to` a copy of `from` or, if there is none, removes what an earlier save left there.
inline void mirror_file(const std::filesystem::path& from, const std::filesystem::path& to) {
    std::error_code problem;
    if (!exists(from, problem)) {
        std::filesystem::remove(to, problem);
        if (problem) fail<io_error>(path_text(to), "cannot be removed: ", problem.message());
        return;
    }
    const input_file original(from);
    create_directories(to.parent_path(), problem); // if this fails, so does the copy
    atomic_file copy(to);
    copy.write(original.read(0, static_cast<std::size_t>(original.size())));
    copy.commit();
}

} // namespace tessel::detail::language::inline TESSEL_ARRAYS

namespace tessel::lm::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE void save_quantized(const stream& s, const std::filesystem::path& source,
                                   const std::filesystem::path& target, weight_format weights) {
    using namespace detail;
    if (weights != weight_format::int8 && weights != weight_format::int4)
        fail("lm::save_quantized", "the weights must be int8 or int4");
    std::error_code problem;
    if (is_regular_file(source, problem) || exists(source / language::saved_weights_name, problem))
        fail("lm::save_quantized", path_text(source), " is not a Hugging Face folder of floats");
    language::check_target_folder(target);

    language::recording_source recorded(source, weights);
    const decoder model(s, recorded);
    create_directories(target, problem);
    if (problem) fail<io_error>(path_text(target), "cannot be made: ", problem.message());
    recorded.write(target / language::saved_weights_name);
    for (const char* name : {"config.json", "generation_config.json", "tokenizer.json",
                             "tokenizer_config.json", "special_tokens_map.json",
                             "chat_template.jinja", "additional_chat_templates/tool_use.jinja"}) {
        language::mirror_file(source / name, target / name);
    }
}

} // namespace tessel::lm::inline TESSEL_ARRAYS
