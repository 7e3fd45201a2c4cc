// LoRA: fine-tuning through small adapters, while the model's own weights stay frozen.
#pragma once

#include <tessel/io/atomic_file.hpp>
#include <tessel/nn/peft_config.hpp>
#include <tessel/nn/sequential.hpp>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

namespace tessel::detail {

inline constexpr const char* peft_weights = "adapter_model.safetensors";
inline constexpr const char* peft_config = "adapter_config.json";

/// The key of the factor "A" or "B" for the layer whose own keys start with `prefix`.
inline std::string peft_key(const std::string& prefix, const char* factor) {
    return concat("base_model.model.", prefix, "lora_", factor, ".weight");
}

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
                                       const nn::lora_options& options) {
    adapter_list<T, Backend> made;
    for (const auto& [prefix, layer] : chosen_linears("lora", all, options.layers)) {
        const nn::parameter<T, Backend> a(s, {options.rank, layer->shape()[1]});
        const nn::parameter<T, Backend> b(s, {layer->shape()[0], options.rank});
        made.push_back({prefix, layer, {a, b, options.alpha / static_cast<double>(options.rank)}});
    }
    return made;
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

/// Checks, without making any adapter, that `file` holds just those that `options` describes.
template <class T, class Backend>
void check_adapters(const array_file& file, const std::filesystem::path& config,
                    const nn::inventory<T, Backend>& all, const nn::lora_options& options) {
    state_list expected;
    const auto expect = [&](const std::string& key, index_t rows, index_t columns) {
        expected.emplace_back().name = key;
        expected.back().info.shape = {rows, columns};
    };
    for (const auto& [prefix, layer] : chosen_linears("lora", all, options.layers)) {
        const std::string a = peft_key(prefix, "A");
        if (file.contains(a) && file.info(a).shape.size() == 2 &&
            file.info(a).shape[0] != options.rank) {
            fail<io_error>(path_text(config), "\"r\" is ", options.rank, ", but ", a, " is ",
                           file.info(a));
        }
        expect(a, options.rank, layer->shape()[1]);
        expect(peft_key(prefix, "B"), layer->shape()[0], options.rank);
    }
    check_state(file, expected);
}

// A `Model` has `stream()`, `contents()` and `next_key()`, as a `sequential` has.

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
    const auto adapters = make_adapters(model.stream(), all, options);
    for (const auto& [prefix, layer, adapter] : adapters) {
        const auto inputs = static_cast<double>(layer->shape()[1]);
        adapter.a.fill_uniform(model.next_key(), 1 / std::sqrt(inputs));
    }
    attach(all, adapters);
}

template <class Model>
void drop_adapters(const Model& model) {
    for (const auto& named : attached_adapters(model.contents()))
        named.layer->set_lora(std::nullopt);
    for (const auto& p : model.contents().parameters) p.set_trainable(true);
}

template <class Model>
void merge_adapters(const Model& model) {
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
    finish_writes(s);
}

template <class Model>
void save_adapters(const std::filesystem::path& folder, const Model& model) {
    const auto adapters = attached_adapters(model.contents());
    nn::lora_options options{adapters[0].adapter.rank(), adapters[0].adapter.alpha()};
    for (const auto& [prefix, layer, adapter] : adapters) {
        if (adapter.rank() != options.rank || adapter.scale != adapters[0].adapter.scale)
            fail("save_lora", "the adapters differ in rank or scale; use the model's save()");
        options.layers.push_back(layer_name(prefix));
    }
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(folder, reported_by_the_write);
    atomic_file config(folder / peft_config);
    config.write(peft_config_text(options));
    save_state(folder / peft_weights, peft_state(adapters), {{"format", "pt"}});
    config.commit();
}

template <class Model>
void load_adapters(const std::filesystem::path& folder, Model& model) {
    const auto all = model.contents();
    nn::lora_options options = read_peft_config(folder / peft_config);
    const array_file file(folder / peft_weights);
    for (const auto& [prefix, layer] : all.linears) {
        if (file.contains(peft_key(prefix, "A"))) options.layers.push_back(layer_name(prefix));
    }
    check_adapters(file, folder / peft_config, all, options);
    const auto adapters = make_adapters(model.stream(), all, options);
    load_entries(file, peft_state(adapters));
    attach(all, adapters);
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

/// Writes the adapters alone into `folder`, as PEFT's `save_pretrained` does.
template <class T, class Backend>
void save_lora(const std::filesystem::path& folder, const sequential<T, Backend>& model) {
    detail::save_adapters(folder, model);
}

/// `add_lora` with the adapters in a folder from `save_lora` or PEFT. They replace any that the
/// model has. If it throws, nothing has changed.
template <class T, class Backend>
void load_lora(const std::filesystem::path& folder, sequential<T, Backend>& model) {
    detail::load_adapters(folder, model);
}

} // namespace tessel::nn
