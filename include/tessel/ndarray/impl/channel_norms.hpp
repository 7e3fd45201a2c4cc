// Batch, group and instance norm on arrays, and their gradients.
#pragma once

#include <tessel/ndarray/channel_norms.hpp>
#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/ops/channel_norm.hpp>
#include <tessel/ops/detail/image_shape.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE void channel_moments_op::infer(any_views inputs,
                                                   std::span<spec> outputs) const {
    outputs[0] = outputs[1] = spec(compute_type(inputs[0].type), statistics);
}

TESSEL_MODULES_ONCE void channel_moments_op::run(const stream& s, any_views outputs,
                                                 any_views inputs) const {
    dispatch(op::channel_moments{}, s, outputs, inputs);
}

TESSEL_MODULES_ONCE std::string channel_norm_op::attributes() const {
    return concat(formatted("eps %.17g", epsilon), training ? " training" : "",
                  has_weight ? " weight" : "", has_bias ? " bias" : "");
}

TESSEL_MODULES_ONCE void channel_norm_op::infer(any_views inputs, std::span<spec> outputs) const {
    outputs[0] = image_spec(inputs[0].type, inputs[0].shape());
}

TESSEL_MODULES_ONCE void channel_norm_op::run(const stream& s, any_views outputs,
                                              any_views inputs) const {
    dispatch(op::channel_norm{epsilon}, s, outputs,
             {inputs[0], inputs[1], inputs[2], has_weight ? inputs[3] : any_view{},
              has_bias ? inputs.back() : any_view{}});
}

TESSEL_MODULES_ONCE void channel_norm_op::backward(backward_pass& pass) const {
    channel_norm_backward_op op;
    op.forward = *this;
    arrays inputs{pass.gradient(), pass.input(0), pass.input(1), pass.input(2)};
    if (has_weight) inputs.push_back(pass.input(3));
    arrays gradients = call_for_all_outputs(op, addresses_of(inputs));
    const ndarray& dweight = gradients[1];
    const ndarray& dbias = gradients[2];
    pass.add(0, std::move(gradients[0]));
    if (has_weight) pass.add(3, dweight);
    if (has_bias) pass.add(pass.input_count() - 1, dbias);
    if (training || !(pass.needs(1) || pass.needs(2))) return;
    const ndarray inverse_deviation = rsqrt(pass.input(2) + epsilon);
    const ndarray scale = has_weight ? inverse_deviation * pass.input(3) : inverse_deviation;
    pass.add(1, -dbias * scale);
    pass.add(2, -0.5 * dweight * scale * inverse_deviation);
}

TESSEL_MODULES_ONCE void channel_norm_backward_op::infer(any_views inputs,
                                                         std::span<spec> outputs) const {
    const spec& x = inputs[1];
    outputs[0] = image_spec(x.type, x.shape());
    outputs[1] = outputs[2] = spec(compute_type(x.type), {x.extent(1)});
}

TESSEL_MODULES_ONCE void channel_norm_backward_op::run(const stream& s, any_views outputs,
                                                       any_views inputs) const {
    dispatch(op::channel_norm_backward{forward.epsilon, forward.training}, s, outputs, inputs);
}

/// What `channel_norm_backward_op` gives, in array functions. All are [N, C, pixels] meanwhile.
inline arrays channel_norm_gradients(const channel_norm_op& norm, const arrays& inputs) {
    const any_dims shape = around_axis(inputs[1].shape(), 1);
    const ndarray dy = tessel::reshape(widened(inputs[0]), shape);
    const ndarray x = tessel::reshape(widened(inputs[1]), shape);
    const any_dims statistics = inputs[2].shape();
    const auto group_mean = [&](const ndarray& terms) {
        if (statistics.rank == 1) return mean(terms, {0, 2}, {.keepdims = true});
        const index_t group_size = shape[1] / statistics[1];
        const any_dims groups = statistics.followed_by(group_size * shape[2]);
        return repeat(mean(tessel::reshape(terms, groups), 2, {.keepdims = true}), group_size, 1);
    };
    const ndarray centred = x - (norm.training ? group_mean(x) : expand_dims(inputs[2], 1));
    const ndarray variance =
        norm.training ? group_mean(square(centred)) : expand_dims(inputs[3], 1);
    const ndarray inverse_deviation = rsqrt(variance + norm.epsilon);
    const ndarray z = centred * inverse_deviation;
    ndarray dz = norm.has_weight ? dy * expand_dims(inputs[4], 1) : dy;
    if (norm.training) dz = dz - group_mean(dz) - z * group_mean(dz * z);
    return {tessel::reshape(dz * inverse_deviation, inputs[1].shape()), sum(dy * z, {0, 2}),
            sum(dy, {0, 2})};
}

TESSEL_MODULES_ONCE void channel_norm_backward_op::backward(backward_pass& pass) const {
    arrays inputs;
    for (int i = 0; i < pass.input_count(); ++i) inputs.push_back(pass.input(i));
    const auto formula = [&](const arrays& all) { return channel_norm_gradients(forward, all); };
    const arrays gradients =
        vjp(formula, inputs).second({pass.gradient(0), pass.gradient(1), pass.gradient(2)});
    for (int i = 0; i < pass.input_count(); ++i) pass.add(i, gradients[i]);
}

/// One checked call of a norm.
class channel_norm_call {
public:
    channel_norm_call(const char* function, const ndarray& x, const ndarray& weight,
                      const ndarray& bias, double epsilon)
        : function_(function), x_(x) {
        check_float(function, "x", x);
        if (x.ndim() < 2) fail(function, "x must be [batch, channels, ...], but is ", x.shape());
        check_epsilon(function, epsilon);
        op_.epsilon = epsilon;
        op_.has_weight = weight.has_value();
        op_.has_bias = bias.has_value();
        if (op_.has_weight) parameters_.push_back(per_channel("the weight", weight));
        if (op_.has_bias) parameters_.push_back(per_channel("the bias", bias));
    }

    /// `vector` in the compute type. It must have an element for each channel.
    ndarray per_channel(const char* role, const ndarray& vector) const {
        if (!vector.has_value()) fail(function_, role, " is missing");
        check_float(function_, role, vector);
        if (vector.ndim() != 1 || vector.extent(0) != x_.extent(1)) {
            fail(function_, role, " must be [", x_.extent(1), "] for x ", x_.shape(), ", but is ",
                 vector.shape());
        }
        return as_type(vector, compute_type(x_.type()));
    }

    ndarray with_statistics(const ndarray& mean, const ndarray& variance) const {
        arrays inputs{x_, mean, variance};
        inputs.insert(inputs.end(), parameters_.begin(), parameters_.end());
        return call_operation(op_, addresses_of(inputs));
    }

    /// Normalises with the statistics of x, which have this shape. Those of no elements are 0.
    batch_norm_result with_own_statistics(const any_dims& shape) {
        channel_moments_op moments;
        moments.statistics = shape;
        const arrays found = x_.size() > 0
                                 ? call_for_all_outputs(moments, std::array{&x_})
                                 : arrays(2, zeros(x_.stream(), shape, compute_type(x_.type())));
        op_.training = true;
        return {with_statistics(found[0], found[1]), stop_gradient(found[0]),
                stop_gradient(found[1])};
    }

private:
    const char* function_;
    const ndarray& x_;
    channel_norm_op op_;
    arrays parameters_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray batch_norm(const ndarray& x, const ndarray& running_mean,
                                       const ndarray& running_var, const ndarray& weight,
                                       const ndarray& bias, const batch_norm_options& options) {
    detail::channel_norm_call call("batch_norm", x, weight, bias, options.eps);
    if (options.training && !running_mean.has_value() && !running_var.has_value())
        return call.with_own_statistics({x.extent(1)}).values;
    const ndarray old_mean = call.per_channel("running_mean", running_mean);
    const ndarray old_var = call.per_channel("running_var", running_var);
    if (!options.training) return call.with_statistics(old_mean, old_var);

    if (detail::trace_scope::has_captured(value_of(running_mean))) {
        detail::fail("batch_norm", "a compiled function cannot update the running statistics; call "
                                   "eval() on a module first, or use ts::capture");
    }
    const double share = options.momentum;
    if (!(share >= 0 && share <= 1))
        detail::fail("batch_norm", "momentum must be from 0 to 1, not ", share);
    const auto count = static_cast<double>(x.shape().without(1).count());
    if (count == 1) {
        detail::fail("batch_norm",
                     "a running variance needs more than one element in each "
                     "channel, but x is ",
                     x.shape());
    }
    const batch_norm_result batch = call.with_own_statistics({x.extent(1)});
    if (count > 0) {
        running_mean.assign(old_mean * (1 - share) + batch.mean * share);
        running_var.assign(old_var * (1 - share) + batch.variance * (share * count / (count - 1)));
    }
    return batch.values;
}

TESSEL_MODULES_ONCE batch_norm_result
batch_norm_with_statistics(const ndarray& x, const ndarray& weight, const ndarray& bias,
                           const channel_norm_options& options) {
    detail::channel_norm_call call("batch_norm_with_statistics", x, weight, bias, options.eps);
    return call.with_own_statistics({x.extent(1)});
}

TESSEL_MODULES_ONCE ndarray group_norm(const ndarray& x, index_t num_groups, const ndarray& weight,
                                       const ndarray& bias, const channel_norm_options& options) {
    detail::channel_norm_call call("group_norm", x, weight, bias, options.eps);
    if (num_groups < 1 || x.extent(1) % num_groups != 0) {
        detail::fail("group_norm", "num_groups must divide the channels of x ", x.shape(),
                     ", but is ", num_groups);
    }
    return call.with_own_statistics({x.extent(0), std::min(num_groups, x.extent(1))}).values;
}

TESSEL_MODULES_ONCE ndarray instance_norm(const ndarray& x, const ndarray& weight,
                                          const ndarray& bias,
                                          const channel_norm_options& options) {
    detail::channel_norm_call call("instance_norm", x, weight, bias, options.eps);
    return call.with_own_statistics({x.extent(0), x.extent(1)}).values;
}

} // namespace tessel::inline TESSEL_ARRAYS
