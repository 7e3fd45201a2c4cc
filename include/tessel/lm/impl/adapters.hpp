// The definitions behind <tessel/lm/adapters.hpp>.
#pragma once

#include <tessel/lm/adapters.hpp>
#include <tessel/lm/impl/network.hpp>
#include <tessel/nn/lora.hpp>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// transformers keeps the matrices of GPT-2's blocks transposed, and a square one would fit.
inline bool is_transposed_matrix(const std::string& key) {
    return name_pattern::matches(R"((.*\.)?h\.\d+\.\w+\.c_\w+(\.base_layer)?\.weight)",
                                 key.substr(0, 200), "lora");
}

inline constexpr const char* whole_matrix_rule =
    " is a whole matrix of a GPT-2 block, which is not supported beside adapters";

/// A decoder as the functions for a `sequential` take their model.
struct adapted_decoder {
    lm::decoder& model;

    const tessel::stream& stream() const { return model.stream(); }
    nn::inventory<float> contents() const { return model.contents<float>(); }
    random_key next_key() const { return model.next_key(); }
    replaced_tensors& replaced() const { return model.replaced(); }
};

inline double read_lora_dropout(const std::filesystem::path& config) {
    const json setting = json::read(config)["lora_dropout"];
    const double probability = setting.number_or(0);
    if (!(probability >= 0 && probability <= 1))
        setting.refuse("must be from 0 to 1, not ", setting.shown());
    return probability;
}

/// Each layer draws its own masks, from a seed that the model's seed decides.
inline void start_lora_dropout(lm::decoder& model, double probability) {
    network_of(model).for_each_linear([&](const stacked_linear& one) {
        if (!one.layer->lora()) return;
        const random_key key = model.next_key();
        one.dropout->start(*one.layer, {model.stream(), {.seed = key.seed + key.sequence}},
                           probability);
    });
}

/// Adds the setting to the config that has just been saved. All the adapters share one value.
inline void write_lora_dropout(const std::filesystem::path& config, const lm::decoder& model) {
    double probability = 0;
    network_of(model).for_each_linear([&](const stacked_linear& one) {
        if (const auto* dropout = one.dropout->of(*one.layer)) probability = dropout->probability();
    });
    if (probability == 0) return;
    std::string text;
    {
        const input_file saved(config);
        text = saved.read(0, static_cast<std::size_t>(saved.size()));
    }
    text.insert(text.rfind('}'), R"(, "lora_dropout": )" + formatted("%.17g", probability));
    atomic_file file(config);
    file.write(text);
    file.commit();
}

} // namespace tessel::detail::language::inline TESSEL_ARRAYS

namespace tessel::nn::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE void save_lora(const std::filesystem::path& folder, const lm::decoder& model) {
    using namespace detail::language;
    for (const any_named_parameter& p : model.parameters()) {
        if (p.trainable() && is_transposed_matrix(p.name))
            detail::fail("save_lora", p.name, whole_matrix_rule);
    }
    save_lora(folder, static_cast<const module&>(model));
    write_lora_dropout(folder / detail::peft_config, model);
}

TESSEL_LM_ONCE void load_lora(const std::filesystem::path& folder, lm::decoder& model) {
    using namespace detail::language;
    const array_file file(folder / detail::peft_weights);
    for (const std::string& key : file.names()) {
        if (is_transposed_matrix(key)) detail::fail<io_error>(file.path(), key, whole_matrix_rule);
    }
    const lm::config& config = model.config();
    const std::string table =
        config.architecture == lm::architecture::gpt2 ? "transformer.wte" : "model.embed_tokens";
    std::optional<detail::frozen_tensor> embedding{
        {detail::expected_floats(table + ".weight", {config.vocabulary, config.width}),
         [&] { model.unfreeze(table); }}};
    for (const any_named_parameter& p : model.parameters()) {
        if (p.name == table + ".weight") embedding.reset();
    }
    const double dropout = read_lora_dropout(folder / detail::peft_config);
    adapted_decoder adapted{model};
    detail::load_adapters(folder, adapted, embedding);
    if (dropout > 0) start_lora_dropout(model, dropout);
}

} // namespace tessel::nn::inline TESSEL_ARRAYS
