// LoRA: fine-tuning through small adapters, while the model's own weights stay frozen.
#pragma once

#include <tessel/io/atomic_file.hpp>
#include <tessel/io/json_reader.hpp>
#include <tessel/nn/sequential.hpp>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

namespace tessel::nn {

/// The defaults are PEFT's.
struct lora_options {
    index_t rank = 8;
    double alpha = 8;                     ///< an adapter's output is scaled by alpha / rank
    std::vector<std::string> layers = {}; ///< such as "0" or "2.1"; by default every linear layer
};

} // namespace tessel::nn

namespace tessel::detail {

inline constexpr const char* peft_prefix = "base_model.model.";
inline constexpr const char* peft_weights = "adapter_model.safetensors";
inline constexpr const char* peft_config = "adapter_config.json";

template <class T, class Backend>
struct named_adapter {
    std::string prefix;
    nn::linear<T, Backend>* layer;
    typename nn::linear<T, Backend>::adapter adapter;
};

template <class T, class Backend>
using adapter_list = std::vector<named_adapter<T, Backend>>;

/// New adapters for the model's layers, not yet attached to them.
template <class T, class Backend>
adapter_list<T, Backend> make_adapters(nn::sequential<T, Backend>& model,
                                       const nn::lora_options& options) {
    if (options.rank < 1 || !(options.alpha > 0)) {
        fail("lora", "the rank and alpha must be positive, not ", options.rank, " and ",
             options.alpha);
    }
    const auto all = model.contents();
    for (const auto& [prefix, layer] : all.linears) {
        if (layer->lora()) fail("lora", "the model already has adapters; merge them first");
    }
    adapter_list<T, Backend> made;
    for (const auto& [prefix, layer] : chosen_linears("lora", all, options.layers)) {
        const dims<2>& shape = layer->shape();
        made.push_back({prefix,
                        layer,
                        {{model.stream(), {options.rank, shape[1]}},
                         {model.stream(), {shape[0], options.rank}},
                         options.alpha / static_cast<double>(options.rank)}});
        made.back().adapter.a.fill_uniform(model.next_key(),
                                           1 / std::sqrt(static_cast<double>(shape[1])));
    }
    return made;
}

template <class T, class Backend>
void attach(const nn::sequential<T, Backend>& model, const adapter_list<T, Backend>& adapters) {
    for (const auto& p : model.parameters()) p.set_trainable(false);
    for (const auto& named : adapters) named.layer->lora() = named.adapter;
}

template <class T, class Backend>
adapter_list<T, Backend> attached_adapters(const nn::sequential<T, Backend>& model) {
    adapter_list<T, Backend> found;
    for (const auto& [prefix, layer] : model.contents().linears) {
        if (const auto& adapter = layer->lora()) found.push_back({prefix, layer, *adapter});
    }
    if (found.empty()) fail("lora", "the model has no adapters");
    return found;
}

template <class T, class Backend>
state_list peft_state(const adapter_list<T, Backend>& adapters) {
    state_list entries;
    for (const auto& [prefix, layer, adapter] : adapters) {
        entries.push_back(adapter.a.state(concat(peft_prefix, prefix, "lora_A.weight")));
        entries.push_back(adapter.b.state(concat(peft_prefix, prefix, "lora_B.weight")));
    }
    return entries;
}

inline nn::lora_options read_peft_config(const std::filesystem::path& path) {
    input_file file(path);
    const std::string text = file.read(0, file.size());
    json_reader json(std::string_view(text).substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0),
                     file.name());
    nn::lora_options options;
    bool rank_stabilised = false;
    json.object([&](const std::string& key) {
        if (key == "r") {
            options.rank = json.whole_number();
        } else if (key == "lora_alpha") {
            options.alpha = json.number();
        } else if (key == "peft_type" || (key == "init_lora_weights" && json.at_string())) {
            // Other initialisations, such as PiSSA, make PEFT change the base weights on loading.
            const std::string kind = json.string();
            if (kind != "LORA" && kind != "gaussian")
                file.refuse(key, " \"", kind, "\" is not supported");
        } else if (key == "use_rslora") {
            rank_stabilised = json.boolean();
        } else if (key == "alpha_pattern" || key == "rank_pattern") {
            if (!json.null())
                json.object([&](const std::string&) { file.refuse(key, " is not supported"); });
        } else {
            json.skip_value();
        }
    });
    json.finish();
    if (rank_stabilised) options.alpha *= std::sqrt(static_cast<double>(options.rank));
    return options;
}

} // namespace tessel::detail

namespace tessel::nn {

/// Freezes the model, and gives its linear layers adapters that at first change nothing.
template <class T, class Backend>
void add_lora(sequential<T, Backend>& model, const lora_options& options = {}) {
    detail::attach(model, detail::make_adapters(model, options));
}

/// Adds the adapters into the weights and removes them. The whole model is trainable again. A
/// quantised weight that has an adapter becomes a float one, because quantising the sum would round
/// a small change away.
template <class T, class Backend>
void merge_lora(sequential<T, Backend>& model) {
    const auto factor = [](const auto& p) { return detail::as_in_out_matrix(p, p.master()); };
    for (const auto& [prefix, layer, adapter] : detail::attached_adapters(model)) {
        layer->decompress();
        matmul(model.stream(), factor(layer->weight()), factor(adapter.a), factor(adapter.b),
               {.alpha = adapter.scale, .beta = 1});
        adapter.a.set_trainable(false); // so that their optimizer refuses to go on
        adapter.b.set_trainable(false);
        layer->lora().reset();
        layer->weight().refresh();
    }
    for (const auto& p : model.parameters()) p.set_trainable(true);
}

/// Writes the adapters alone into `folder`, as PEFT's `save_pretrained` does.
template <class T, class Backend>
void save_lora(const std::filesystem::path& folder, const sequential<T, Backend>& model) {
    using namespace detail;
    const auto adapters = attached_adapters(model);
    std::string targets;
    for (const auto& named : adapters) {
        targets +=
            concat(targets.empty() ? "" : "|", named.prefix.substr(0, named.prefix.size() - 1));
    }
    const index_t rank = adapters[0].adapter.a.shape()[0];
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(folder, reported_by_the_write);
    atomic_file config(folder / peft_config);
    // The targets are written as one regular expression, which PEFT matches against whole names. It
    // matches a list by suffix, so there "0" would also select "2.0".
    config.write(concat(R"({"peft_type": "LORA", "r": )", rank, R"(, "lora_alpha": )",
                        formatted("%.17g", adapters[0].adapter.scale * static_cast<double>(rank)),
                        R"(, "target_modules": )", json_quoted(targets), "}\n"));
    save_state(folder / peft_weights, peft_state(adapters), {{"format", "pt"}});
    config.commit();
}

/// `add_lora` with the adapters in a folder from `save_lora` or PEFT. Nothing changes unless they
/// fit.
template <class T, class Backend>
void load_lora(const std::filesystem::path& folder, sequential<T, Backend>& model) {
    using namespace detail;
    lora_options options = read_peft_config(folder / peft_config);
    const array_file file(folder / peft_weights);
    for (const auto& [prefix, layer] : model.contents().linears) {
        if (file.contains(concat(peft_prefix, prefix, "lora_A.weight"))) {
            options.layers.push_back(prefix.substr(0, prefix.size() - 1));
        }
    }
    const auto adapters = make_adapters(model, options);
    load_state(file, peft_state(adapters));
    attach(model, adapters);
}

} // namespace tessel::nn
