// Training passes and activation checkpointing. <tessel/nn/impl/pass_context.hpp> has the idea.
#pragma once

#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/nn/impl/pass_context.hpp>
#include <tessel/nn/training.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray one_number(const stream& s, const char* role,
                                       const array_or_scalar& x) {
    if (x.array() == nullptr) return full(s, {}, x.number());
    if (x.array()->size() != 1)
        fail("backward", "the ", role, " must be one number, but it is ", x.array()->shape());
    return reshape(*x.array(), {});
}

TESSEL_MODULES_ONCE ndarray as_weight(const stream& s, const array_or_scalar& weight) {
    const bool is_one = weight.array() == nullptr && weight.number().as<double>() == 1;
    return is_one ? ndarray() : one_number(s, "weight", weight);
}

/// The loss as a scalar in full precision, so that a loss scale cannot overflow it.
inline ndarray checked_loss(const ndarray& loss) {
    if (loss.size() != 1 || !is_float(loss.type())) {
        fail("backward", "the loss must be one real float, but it is ", loss.type(), " ",
             loss.shape(), "; take its mean");
    }
    if (!is_tracked(value_of(loss))) {
        fail("backward", "the loss depends on none of the parameters that train; call the model "
                         "inside the function, on this thread, and give it that model's optimizer");
    }
    return as_type(reshape(loss, {}), compute_type(loss.type()));
}

inline ndarray scaled_by(const ndarray& x, const ndarray& factor) {
    return factor.has_value() ? x * as_type(factor, x.type()) : x;
}

TESSEL_MODULES_ONCE ndarray run_training_pass(const std::vector<nn::any_parameter>& parameters,
                                              const loss_function& loss,
                                              const pass_options& options) {
    if (is_recording())
        fail("backward", "it cannot be called under grad, compile or another backward");
    if (parameters.empty()) fail("backward", "no parameter is trainable");
    const stream& s = parameters.front().stream();
    queue_of(s).refuse_beside_capture("backward");
    pass_context context{std::make_shared<training_pass>(options.listener), empty(s, 0)};
    for (const nn::any_parameter& p : parameters) context.pass->add(p.identity());

    tape recorded("backward");
    recorded.watch(context.anchor);
    ndarray value;
    {
        const pass_scope inside(std::move(context));
        const ndarray weighted = scaled_by(checked_loss(loss()), options.weight);
        value = stop_gradient(weighted);
        // A part of a batch with no targets has the weight 0, and its mean is NaN.
        if (options.weight.has_value()) value = where(options.weight == 0, 0, value);
        ndarray scaled = scaled_by(weighted, options.loss_scale);
        recorded.finish(scaled);
    }
    try {
        std::move(recorded).gradients();
    } catch (...) { // they hold a part of this batch
        for (const nn::any_parameter& p : parameters) p.zero_gradient();
        throw;
    }
    return value;
}

/// The gradient rule of `nn::recompute`. Its node reads the function's inputs and then, in a
/// training pass, the anchor.
struct second_run {
    segment_function f;
    int input_count;
    std::shared_ptr<training_pass> pass;
    std::shared_ptr<key_log> log;
    std::size_t first_key;

    void operator()(backward_pass& outer) const {
        tape recorded("recompute");
        arrays inputs;
        std::vector<int> watched;
        for (int i = 0; i < outer.input_count(); ++i) {
            inputs.push_back(outer.input(i));
            if (!outer.needs(i)) continue;
            recorded.watch(inputs.back());
            watched.push_back(i);
        }
        // If the sweep is that of an inner `grad`, the anchor is still the training pass's own.
        const ndarray anchor = outer.input_count() > input_count ? inputs.back() : ndarray();
        inputs.resize(input_count);
        arrays results = run(inputs, anchor);
        recorded.finish(results);

        arrays cotangents;
        for (int i = 0; i < std::ssize(results); ++i) cotangents.push_back(outer.gradient(i));
        const arrays gradients = recorded.pull_back(cotangents);
        for (std::size_t k = 0; k < watched.size(); ++k) {
            if (watched[k] < input_count) outer.add(watched[k], gradients[k]);
        }
    }

    arrays run(const arrays& inputs, const ndarray& anchor) const {
        const auto replayed = std::make_shared<key_log>(key_log{log->keys, first_key});
        const pass_scope inside({pass, anchor, replayed, /*is_second_run=*/true});
        return f(inputs);
    }
};

TESSEL_MODULES_ONCE arrays call_recomputed(const segment_function& f, const arrays& inputs) {
    pass_context context = current_pass;
    arrays operands = inputs;
    if (context.anchor.has_value()) operands.push_back(std::exchange(context.anchor, {}));
    const auto has_node = [](const ndarray& x) { return is_tracked(value_of(x)); };
    if (std::none_of(operands.begin(), operands.end(), has_node) ||
        std::any_of(operands.begin(), operands.end(), is_traced))
        return f(inputs);

    if (!context.log) context.log = std::make_shared<key_log>();
    const second_run rule{f, static_cast<int>(inputs.size()), context.pass, context.log,
                          context.log->next};
    arrays constants;
    for (const ndarray& x : inputs) {
        check_current("recompute", value_of(x));
        // Memory that was assigned to cannot be read without its node.
        const bool was_assigned = !value_of(x).memory->assigned_in.expired();
        constants.push_back(stop_gradient(was_assigned ? tessel::clone(x) : x));
    }
    const pass_scope inside(std::move(context));
    arrays results = f(constants);
    if (std::any_of(results.begin(), results.end(), has_node)) {
        fail("recompute", "the function has captured an array that needs a gradient; pass that "
                          "array as an input");
    }
    record_call(kernel_op("recompute", {}, nullptr, rule), addresses_of(operands), results);
    return results;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::nn::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray backward(const module& model, const detail::loss_function& loss,
                                     const array_or_scalar& weight) {
    std::vector<any_parameter> trainable;
    for (const any_parameter& p : model.parameters()) {
        if (!p.trainable()) continue;
        p.scales().add(nullptr);
        trainable.push_back(p);
    }
    return detail::run_training_pass(trainable, loss,
                                     {.weight = detail::as_weight(model.stream(), weight)});
}

} // namespace tessel::nn::inline TESSEL_ARRAYS
