// Which of a model's tensors a PEFT folder holds, and under which keys. Nothing here depends on the
// model's compute type.
#pragma once

#include <tessel/io/atomic_file.hpp>
#include <tessel/io/state.hpp>
#include <tessel/nn/peft_config.hpp>

#include <algorithm>
#include <set>

namespace tessel::detail {

inline constexpr const char* peft_weights = "adapter_model.safetensors";
inline constexpr const char* peft_config = "adapter_config.json";
inline constexpr std::string_view peft_prefix = "base_model.model.";

/// The key of the factor "A" or "B" for the layer whose own keys start with `prefix`.
inline std::string peft_key(const std::string& prefix, const char* factor) {
    return concat(peft_prefix, prefix, "lora_", factor, ".weight");
}

/// A tensor of the model itself, and not of an adapter.
struct base_tensor {
    state_entry entry; ///< only a name and a shape, while the tensor is compressed
    bool may_have_changed = false;
    bool is_shared = false;

    std::string owner() const {
        return entry.name.substr(0, (std::max)(entry.name.rfind('.') + 1, std::size_t{1}) - 1);
    }

    /// PEFT wraps a layer that has an adapter, which gives the layer's own tensors other keys.
    state_entry under_peft_key(const std::vector<adapter_plan>& adapters) const {
        const std::string layer = owner();
        state_entry keyed = entry;
        if (std::any_of(adapters.begin(), adapters.end(),
                        [&](const adapter_plan& one) { return one.layer == layer; }))
            keyed.name.insert(layer.size(), ".base_layer");
        keyed.name.insert(0, peft_prefix);
        return keyed;
    }
};

inline state_entry expected_floats(const std::string& name, std::vector<index_t> shape) {
    state_entry entry;
    entry.name = name;
    entry.info.shape = std::move(shape);
    return entry;
}

struct linear_shape {
    std::string layer;
    index_t out, in;
};

/// A name in the options that no layer has selects all the layers whose names end with it.
TESSEL_OUTLINE inline std::vector<adapter_plan>
plan_adapters(const nn::lora_options& options, const std::vector<linear_shape>& linears) {
    std::set<std::string> chosen;
    for (const std::string& name : options.layers) {
        std::set<std::string> found;
        for (const linear_shape& one : linears) {
            if (name_ends_with(one.layer, name)) found.insert(one.layer);
        }
        if (found.empty()) fail("lora", "the model has no linear layer \"", name, "\"");
        chosen.merge(found.contains(name) ? std::set{name} : std::move(found));
    }
    std::vector<adapter_plan> plans;
    for (const linear_shape& one : linears) {
        if (options.layers.empty() || chosen.contains(one.layer))
            plans.push_back({one.layer, options.rank, options.alpha});
    }
    if (plans.empty()) fail("lora", "the model has no linear layer");
    return plans;
}

/// What loading a folder will change.
struct peft_changes {
    std::vector<adapter_plan> adapters;
    std::set<std::string> replaced; ///< the names of base tensors
};

/// Checks that the file holds just what the settings describe, without taking any memory. As in
/// PEFT, it may also hold other tensors of the model, such as biases.
TESSEL_OUTLINE inline peft_changes plan_peft_load(const peft_settings& settings,
                                                  const array_file& file,
                                                  const std::vector<linear_shape>& linears,
                                                  const std::vector<base_tensor>& tensors) {
    peft_changes changes;
    state_list expected;
    for (const auto& [layer, out, in] : linears) {
        const std::string a = peft_key(layer + ".", "A");
        if (settings.names_its_targets() ? !settings.is_target(layer) : !file.contains(a)) continue;
        const index_t rank = changes.adapters.emplace_back(settings.plan_for(layer)).rank;
        if (file.contains(a) && file.info(a).shape.size() == 2 && file.info(a).shape[0] != rank)
            fail<io_error>(settings.source(), "\"r\" is ", rank, ", but ", a, " is ", file.info(a));
        expected.push_back(expected_floats(a, {rank, in}));
        expected.push_back(expected_floats(peft_key(layer + ".", "B"), {out, rank}));
    }
    for (const base_tensor& tensor : tensors) {
        const state_entry keyed = tensor.under_peft_key(changes.adapters);
        const bool is_saved_whole = settings.is_saved_whole(tensor.owner());
        if (is_saved_whole && tensor.is_shared) {
            fail<io_error>(settings.source(), "modules_to_save would untie ", tensor.entry.name,
                           " from its other uses, which is not supported");
        }
        if (!is_saved_whole && !file.contains(keyed.name)) continue;
        expected.push_back(keyed);
        changes.replaced.insert(tensor.entry.name);
    }
    check_state(file, expected);
    if (changes.adapters.empty()) fail<io_error>(file.path(), "it has no adapter for this model");
    return changes;
}

/// Writes the `factors` of the adapters, and any other tensors that may have changed.
TESSEL_OUTLINE inline void write_peft_folder(const std::filesystem::path& folder,
                                             const std::vector<adapter_plan>& adapters,
                                             state_list factors,
                                             const std::vector<base_tensor>& tensors) {
    // A module can be among the `modules_to_save` if its name selects no other, and if PEFT can
    // copy it. Otherwise its tensors go into the file by themselves.
    const auto can_be_saved_whole = [&](const std::string& part) {
        const auto is_adapted = [&](const adapter_plan& one) {
            return peft_settings::lies_within(one.layer, part);
        };
        const auto is_in_the_way = [&](const base_tensor& t) {
            return peft_settings::lies_within(t.owner(), part) &&
                   (t.owner() != part || t.is_shared || !t.entry.get);
        };
        return !part.empty() && std::none_of(adapters.begin(), adapters.end(), is_adapted) &&
               std::none_of(tensors.begin(), tensors.end(), is_in_the_way);
    };
    std::set<std::string> whole;
    for (const base_tensor& tensor : tensors) {
        if (tensor.may_have_changed && can_be_saved_whole(tensor.owner()))
            whole.insert(tensor.owner());
    }
    for (const base_tensor& tensor : tensors) {
        if (tensor.may_have_changed || whole.contains(tensor.owner()))
            factors.push_back(tensor.under_peft_key(adapters));
    }
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(folder, reported_by_the_write);
    atomic_file config(folder / peft_config);
    config.write(peft_config_text(adapters, {whole.begin(), whole.end()}));
    save_state(folder / peft_weights, factors, {{"format", "pt"}});
    config.commit();
}

} // namespace tessel::detail
