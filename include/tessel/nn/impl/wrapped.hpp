// The definitions behind <tessel/nn/modules/wrapped.hpp>.
#pragma once

#include <tessel/nn/impl/layer_parts.hpp>
#include <tessel/nn/modules/wrapped.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray call_layers(const nn::module& owner, const layers_function& forward,
                                        const ndarray& x) {
    const pass_context& context = current_pass;
    const module_contents all = owner.contents();
    const bool has_dropout = !all.counters.empty();
    if (x.ndim() != 2) fail("wrapped", "it takes [batch, width], not ", x.shape());
    if (has_dropout && context.log) fail("wrapped", "nn::recompute cannot repeat its dropout");
    bool learns = false;
    for (const auto& p : all.parameters)
        learns |= context.pass && p.trainable() && context.pass->note_use(p.identity());

    const ndarray input = as_input("wrapped", x, owner.type());
    const bool passes_back = is_tracked(value_of(input));
    if (!passes_back && !(learns && context.anchor.has_value()))
        return forward(input, has_dropout && owner.training(), false).output;

    // The layers have one switch for dropout and for the backward pass.
    if (has_dropout && !owner.training())
        fail("wrapped", "a gradient cannot pass through its dropout in evaluation mode");
    if (!context.anchor.has_value()) fail("wrapped", "only nn::backward can differentiate it");
    layers_pass pass = forward(stop_gradient(tessel::clone(input)), true, passes_back);
    const auto rule = [backward = std::move(pass.backward)](backward_pass& node_pass) {
        if (!node_pass.needs(1)) fail("wrapped", "only nn::backward can differentiate it");
        node_pass.add(0, backward(tessel::clone(node_pass.gradient())));
    };
    const ndarray* const inputs[] = {&input, &context.anchor};
    record_call(kernel_op("sequential", {}, nullptr, rule), inputs, {&pass.output, 1});
    return pass.output;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
