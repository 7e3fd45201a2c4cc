// The definitions behind <tessel/nn/modules/norms.hpp>.
#pragma once

#include <tessel/nn/impl/layer_parts.hpp>
#include <tessel/nn/modules/norms.hpp>

namespace tessel::modules::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE normalization::normalization(const nn::scope& where, const char* kind,
                                                 const array_shape& shape, double eps,
                                                 bool has_weight, bool has_bias)
    : module(where), kind_(kind), shape_(shape), eps_(eps) {
    if (shape.rank == 0) detail::fail(kind, "it needs at least one axis to normalise");
    if (!(eps >= 0)) detail::fail(kind, "eps must be 0 or more, not ", eps);
    std::string extents;
    for (int axis = 0; axis < shape.rank; ++axis)
        extents += detail::concat(axis > 0 ? ", " : "",
                                  detail::positive_size(kind, "a size", shape[axis]));
    weight_ = detail::add_filled_if(has_weight, *this, "weight", shape, 1, {{"epsilon", eps}});
    bias_ = detail::add_filled_if(has_bias, *this, "bias", shape, 0);
    set_description(detail::concat(kind, "(", extents, ")"));
}

TESSEL_MODULES_ONCE void normalization::check_input(const ndarray& x, int first) const {
    const int end = first + shape_.rank;
    if (first < 0 || end > x.ndim() || detail::part_of(x.shape(), first, end) != shape_)
        detail::fail(kind_, "the layer was made for ", shape_, ", but x is ", x.shape());
}

TESSEL_MODULES_ONCE layer_norm::layer_norm(const nn::scope& where,
                                           const array_shape& normalized_shape,
                                           const layer_norm_options& options)
    : normalization(where, "layer_norm", normalized_shape, options.eps, options.elementwise_affine,
                    options.elementwise_affine && options.bias) {}

TESSEL_MODULES_ONCE ndarray layer_norm::operator()(const ndarray& x) const {
    check_input(x, x.ndim() - shape().rank);
    return tessel::layer_norm(x, detail::master_of(weight()), detail::master_of(bias()),
                              {.eps = eps(), .axes = shape().rank});
}

TESSEL_MODULES_ONCE rms_norm::rms_norm(const nn::scope& where, const array_shape& normalized_shape,
                                       const rms_norm_options& options)
    : normalization(where, "rms_norm", normalized_shape, options.eps, options.elementwise_affine,
                    false) {}

TESSEL_MODULES_ONCE ndarray rms_norm::operator()(const ndarray& x) const {
    check_input(x, x.ndim() - shape().rank);
    return tessel::rms_norm(x, detail::master_of(weight()), {.eps = eps(), .axes = shape().rank});
}

TESSEL_MODULES_ONCE batch_norm::batch_norm(const nn::scope& where, index_t num_features,
                                           const batch_norm_options& options)
    : normalization(where, "batch_norm", num_features, options.eps, options.affine, options.affine),
      momentum_(options.momentum) {
    if (!(momentum_ >= 0 && momentum_ <= 1))
        detail::fail("batch_norm", "the momentum must be from 0 to 1, not ", momentum_);
    if (!options.track_running_stats) return;
    const dtype full_type = detail::compute_type(type());
    running_mean_ = add_buffer("running_mean", zeros(stream(), num_features, full_type));
    running_var_ = add_buffer("running_var", ones(stream(), num_features, full_type));
    batches_ = add_buffer("num_batches_tracked", zeros(stream(), {}, dtype::i64));
}

TESSEL_MODULES_ONCE ndarray batch_norm::operator()(const ndarray& x) const {
    check_input(x, 1);
    const bool uses_batch = training() || !running_mean_.has_value();
    // The second run of `nn::recompute` must not count the batch again.
    const bool skips_running = uses_batch && detail::current_pass.is_second_run;
    ndarray y = tessel::batch_norm(x, skips_running ? ndarray() : running_mean_,
                                   skips_running ? ndarray() : running_var_,
                                   detail::master_of(weight()), detail::master_of(bias()),
                                   {.training = uses_batch, .momentum = momentum_, .eps = eps()});
    if (ndarray count = batches_; training() && !skips_running && count.has_value()) count += 1;
    return y;
}

TESSEL_MODULES_ONCE group_norm::group_norm(const nn::scope& where, index_t num_groups,
                                           index_t num_channels, const group_norm_options& options)
    : normalization(where, "group_norm", num_channels, options.eps, options.affine, options.affine),
      groups_(detail::positive_size("group_norm", "num_groups", num_groups)) {
    if (num_channels % num_groups != 0)
        detail::fail("group_norm", num_groups, " groups must divide ", num_channels, " channels");
    set_description(detail::concat("group_norm(", num_groups, ", ", num_channels, ")"));
}

TESSEL_MODULES_ONCE ndarray group_norm::operator()(const ndarray& x) const {
    check_input(x, 1);
    return tessel::group_norm(x, groups_, detail::master_of(weight()), detail::master_of(bias()),
                              {.eps = eps()});
}

TESSEL_MODULES_ONCE instance_norm::instance_norm(const nn::scope& where, index_t num_features,
                                                 const instance_norm_options& options)
    : normalization(where, "instance_norm", num_features, options.eps, options.affine,
                    options.affine) {}

TESSEL_MODULES_ONCE ndarray instance_norm::operator()(const ndarray& x) const {
    check_input(x, 1);
    return tessel::instance_norm(x, detail::master_of(weight()), detail::master_of(bias()),
                                 {.eps = eps()});
}

} // namespace tessel::modules::inline TESSEL_ARRAYS
