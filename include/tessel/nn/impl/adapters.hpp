// The definitions behind <tessel/nn/modules/adapters.hpp>.
#pragma once

#include <tessel/nn/lora.hpp>
#include <tessel/nn/modules/adapters.hpp>
#include <tessel/nn/quantize.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A module whose compute type is known, as the functions for a `sequential` take their model.
template <class T, class Module>
struct typed_module {
    Module& model;

    const tessel::stream& stream() const { return model.stream(); }
    nn::inventory<T> contents() const { return model.template contents<T>(); }
    random_key next_key() const { return model.next_key(); }
    replaced_tensors& replaced() const { return model.replaced(); }
};

/// Calls `visit` with the `typed_module`. Doubles are for checking gradients, and have no adapters.
template <class Module, class Visit>
void visit_module(const char* function, Module& model, const Visit& visit) {
    visit_real(model.type(), [&]<class T>(T) {
        if constexpr (std::same_as<T, double>) {
            fail(function, "the model must compute in float, half or bfloat16, not in double");
        } else {
            visit(typed_module<T, Module>{model});
        }
    });
}

template <class T>
void refuse_shared_weights(const nn::inventory<T>& all) {
    for (const auto& [prefix, layer, adapter] : attached_adapters(all)) {
        const auto& weight = parts_of(*layer).weight;
        for (const auto& p : all.parameters) {
            if (weight && p.is(*weight) && p.name != prefix + "weight")
                fail("merge_lora", prefix, "weight is shared with ", p.name,
                     ", which would change too");
        }
    }
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::nn::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE void add_lora(module& model, const lora_options& options) {
    detail::visit_module("lora", model, [&](auto typed) { detail::add_adapters(typed, options); });
}

TESSEL_MODULES_ONCE void unload_lora(module& model) {
    detail::visit_module("lora", model, [](auto typed) { detail::drop_adapters(typed); });
}

TESSEL_MODULES_ONCE void merge_lora(module& model) {
    detail::visit_module("lora", model, [](auto typed) {
        detail::refuse_shared_weights(typed.contents());
        detail::merge_adapters(typed);
    });
}

TESSEL_MODULES_ONCE void save_lora(const std::filesystem::path& folder, const module& model) {
    detail::visit_module("lora", model, [&](auto typed) { detail::save_adapters(folder, typed); });
}

TESSEL_MODULES_ONCE void load_lora(const std::filesystem::path& folder, module& model) {
    detail::visit_module("lora", model, [&](auto typed) { detail::load_adapters(folder, typed); });
}

TESSEL_MODULES_ONCE void quantize(module& model, const std::vector<std::string>& layers,
                                  const quantize_options& options) {
    detail::visit_module("quantize", model, [&](auto typed) {
        detail::quantize_linears(model.stream(), typed.contents(), layers, options);
    });
}

} // namespace tessel::nn::inline TESSEL_ARRAYS
