// LoRA: fine-tuning through small adapters, while the model's own weights stay frozen.
#pragma once

#include <tessel/nn/peft_folder.hpp>
#include <tessel/nn/sequential.hpp>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

namespace tessel::detail {

template <class T, class Backend>
struct named_adapter {
    std::string prefix;
    nn::linear<T, Backend>* layer;
    typename nn::linear<T, Backend>::adapter adapter;
};

template <class T, class Backend>
using adapter_list = std::vector<named_adapter<T, Backend>>;

/// Adapters of zeros, not yet attached to their layers.
template <class T, class Backend>
adapter_list<T, Backend> make_adapters(const basic_stream<Backend>& s,
                                       const nn::inventory<T, Backend>& all,
                                       const std::vector<adapter_plan>& plans) {
    adapter_list<T, Backend> made;
    for (const auto& [name, rank, alpha] : plans) {
        const auto [prefix, layer] = chosen_linears("lora", all, {name})[0];
        const nn::parameter<T, Backend> a(s, {rank, layer->shape()[1]});
        const nn::parameter<T, Backend> b(s, {layer->shape()[0], rank});
        made.push_back({prefix, layer, {a, b, alpha / static_cast<double>(rank)}});
    }
    return made;
}

template <class T, class Backend>
std::vector<linear_shape> linear_shapes(const nn::inventory<T, Backend>& all) {
    std::vector<linear_shape> shapes;
    shapes.reserve(all.linears.size());
    for (const auto& [prefix, layer] : all.linears)
        shapes.push_back({layer_name(prefix), layer->shape()[0], layer->shape()[1]});
    return shapes;
}

/// Freezes the model, and gives it these adapters in place of any that it has. It cannot fail.
template <class T, class Backend>
void attach(const nn::inventory<T, Backend>& all, const adapter_list<T, Backend>& adapters) {
    for (const auto& p : all.parameters) p.set_trainable(false);
    for (const auto& named : all.linears) named.second->set_lora(std::nullopt);
    for (const auto& named : adapters) named.layer->set_lora(named.adapter);
}

template <class T, class Backend>
adapter_list<T, Backend> attached_adapters(const nn::inventory<T, Backend>& all) {
    adapter_list<T, Backend> found;
    for (const auto& [prefix, layer] : all.linears) {
        if (const auto& adapter = layer->lora()) found.push_back({prefix, layer, *adapter});
    }
    if (found.empty()) fail("lora", "the model has no adapters");
    return found;
}

template <class T, class Backend>
state_list peft_state(const adapter_list<T, Backend>& adapters) {
    state_list entries;
    for (const auto& [prefix, layer, adapter] : adapters) {
        entries.push_back(adapter.a.state(peft_key(prefix, "A")));
        entries.push_back(adapter.b.state(peft_key(prefix, "B")));
    }
    return entries;
}

template <class T, class Backend>
std::vector<base_tensor> base_tensors(const nn::inventory<T, Backend>& all) {
    std::vector<base_tensor> tensors;
    state_list constants = all.constants;
    for (const auto& [prefix, layer] : all.linears) {
        if (!parts_of(*layer).compressed) continue;
        const std::string name = prefix + "weight";
        std::erase_if(constants, [&](const state_entry& e) { return e.name.starts_with(name); });
        tensors.push_back({expected_floats(name, {layer->shape()[0], layer->shape()[1]})});
    }
    for (const state_entry& entry : constants) tensors.push_back({entry});
    for (const auto& p : all.parameters) {
        if (name_ends_with(p.name, "lora_A.weight") || name_ends_with(p.name, "lora_B.weight"))
            continue;
        const auto uses = std::count_if(all.parameters.begin(), all.parameters.end(),
                                        [&](const auto& other) { return p.is(other); });
        tensors.push_back({p.state(p.name), p.trainable(), uses > 1});
    }
    return tensors;
}

// A `Model` has `stream()`, `contents()`, `next_key()` and `replaced()`, as a `sequential` has.

/// The base tensors with these names, which are no longer compressed afterwards.
template <class Model>
std::vector<base_tensor> writable_tensors(const Model& model, const std::set<std::string>& names) {
    if (names.empty()) return {};
    for (const auto& [prefix, layer] : model.contents().linears) {
        if (names.contains(prefix + "weight")) layer->decompress();
    }
    std::vector<base_tensor> tensors = base_tensors(model.contents());
    std::erase_if(tensors, [&](const base_tensor& t) { return !names.contains(t.entry.name); });
    return tensors;
}

/// Gives the model its own values back, but for the tensors in `kept`.
template <class Model>
void restore_tensors(Model& model, const std::set<std::string>& kept = {}) {
    std::set<std::string> names;
    for (const auto& original : model.replaced()) {
        if (!kept.contains(original.first)) names.insert(original.first);
    }
    for (const base_tensor& tensor : writable_tensors(model, names)) {
        tensor.entry.set(model.replaced().at(tensor.entry.name));
        model.replaced().erase(tensor.entry.name);
    }
}

template <class Model>
void add_adapters(Model& model, const nn::lora_options& options) {
    if (options.rank < 1 || !is_valid_alpha(options.alpha)) {
        fail("lora", "the rank and alpha must be positive and finite, not ", options.rank, " and ",
             options.alpha);
    }
    const auto all = model.contents();
    for (const auto& [prefix, layer] : all.linears) {
        if (layer->lora())
            fail("lora", "the model already has adapters; merge or unload them first");
    }
    const auto adapters =
        make_adapters(model.stream(), all, plan_adapters(options, linear_shapes(all)));
    for (const auto& [prefix, layer, adapter] : adapters) {
        const auto inputs = static_cast<double>(layer->shape()[1]);
        adapter.a.fill_uniform(model.next_key(), 1 / std::sqrt(inputs));
    }
    attach(all, adapters);
}

template <class Model>
void drop_adapters(Model& model) {
    const auto adapters = attached_adapters(model.contents());
    restore_tensors(model);
    for (const auto& named : adapters) named.layer->set_lora(std::nullopt);
    for (const auto& p : model.contents().parameters) p.set_trainable(true);
}

template <class Model>
void merge_adapters(Model& model) {
    const auto& s = model.stream();
    const auto factor = [](const auto& p) { return as_in_out_matrix(p, p.master()); };
    for (const auto& [prefix, layer, adapter] : attached_adapters(model.contents())) {
        layer->decompress();
        const auto& weight = layer->weight();
        wait_for_readers(s, weight.value().owner());
        matmul(s, factor(weight), factor(adapter.a), factor(adapter.b),
               {.alpha = adapter.scale, .beta = 1});
        layer->set_lora(std::nullopt);
        weight.refresh();
    }
    for (const auto& p : model.contents().parameters) p.set_trainable(true);
    model.replaced().clear();
    finish_writes(s);
}

template <class Model>
void save_adapters(const std::filesystem::path& folder, const Model& model) {
    const auto all = model.contents();
    const auto adapters = attached_adapters(all);
    std::vector<adapter_plan> plans;
    for (const auto& [prefix, layer, adapter] : adapters)
        plans.push_back({layer_name(prefix), adapter.rank(), adapter.alpha()});
    std::vector<base_tensor> tensors = base_tensors(all);
    for (base_tensor& t : tensors)
        t.may_have_changed |= t.entry.get && model.replaced().contains(t.entry.name);
    write_peft_folder(folder, plans, peft_state(adapters), tensors);
}

/// A tensor that the model's contents list only once `unfreeze` has been called.
struct frozen_tensor {
    state_entry expected;
    std::function<void()> unfreeze;
};

template <class Model>
void load_adapters(const std::filesystem::path& folder, Model& model,
                   const std::optional<frozen_tensor>& frozen = std::nullopt) {
    const peft_settings settings(folder / peft_config);
    const array_file file(folder / peft_weights);
    auto all = model.contents();
    std::vector<base_tensor> tensors = base_tensors(all);
    if (frozen) tensors.push_back({frozen->expected});
    const peft_changes changes = plan_peft_load(settings, file, linear_shapes(all), tensors);
    const auto adapters = make_adapters(model.stream(), all, changes.adapters);

    if (frozen && changes.replaced.contains(frozen->expected.name)) frozen->unfreeze();
    state_list entries = peft_state(adapters);
    replaced_tensors originals;
    for (const base_tensor& tensor : writable_tensors(model, changes.replaced)) {
        entries.push_back(tensor.under_peft_key(changes.adapters));
        originals[tensor.entry.name] = tensor.entry.get();
    }
    load_entries(file, entries);
    model.replaced().merge(originals); // which keeps any older originals
    restore_tensors(model, changes.replaced);
    all = model.contents();
    attach(all, adapters);
    for (const auto& p : all.parameters) {
        if (changes.replaced.contains(p.name)) p.set_trainable(true);
    }
    // Layers that are added later start as they would after `add_lora`.
    for (std::size_t i = 0; i < adapters.size(); ++i) model.next_key();
}

} // namespace tessel::detail

namespace tessel::nn {

/// Freezes the model, and gives its linear layers adapters that at first change nothing.
template <class T, class Backend>
void add_lora(sequential<T, Backend>& model, const lora_options& options = {}) {
    detail::add_adapters(model, options);
}

/// Drops the adapters, so that the model computes what it did without them. The whole model is
/// trainable again.
template <class T, class Backend>
void unload_lora(sequential<T, Backend>& model) {
    detail::drop_adapters(model);
}

/// Adds the adapters into the weights and removes them. The whole model is trainable again. A
/// quantised weight that has an adapter becomes a float one, because quantising the sum would round
/// a small change away.
template <class T, class Backend>
void merge_lora(sequential<T, Backend>& model) {
    detail::merge_adapters(model);
}

/// Writes the adapters into `folder`, as PEFT's `save_pretrained` does, with any other parameters
/// that are trainable or were loaded with them.
template <class T, class Backend>
void save_lora(const std::filesystem::path& folder, const sequential<T, Backend>& model) {
    detail::save_adapters(folder, model);
}

/// `add_lora` with the adapters in a folder from `save_lora` or PEFT. They replace any that the
/// model has. Any other tensors in the folder, such as PEFT's `modules_to_save`, overwrite the
/// model's own until the adapters are unloaded or replaced, and they train. If the folder is
/// refused, nothing has changed.
template <class T, class Backend>
void load_lora(const std::filesystem::path& folder, sequential<T, Backend>& model) {
    detail::load_adapters(folder, model);
}

} // namespace tessel::nn
