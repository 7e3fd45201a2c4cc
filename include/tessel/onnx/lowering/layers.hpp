// Softmax, the norms, dropout and the losses. Statistics are computed in float or in double,
// whatever `stash_type` asks for.
#pragma once

#include <tessel/engine/rewrites/recognize_norms.hpp>
#include <tessel/ndarray/channel_norms.hpp>
#include <tessel/ndarray/layers.hpp>
#include <tessel/onnx/lowering/shapes.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// Before opset 13, all the axes from `axis` on count as one.
inline results along_rows(const call& n, ndarray (*f)(const ndarray&, int)) {
    if (n.opset() >= 13) return f(n[0], n.axis(-1));
    const int axis = n.axis(1);
    if (axis == n[0].ndim() - 1) return f(n[0], axis);
    return reshape(f(reshape(n[0], as_matrix(n, axis)), 1), n.shape(0));
}

inline ndarray hardmax(const ndarray& x, int axis) {
    if (x.size() == 0) return x;
    const ndarray best = argmax(x, axis, {.keepdims = true});
    return as_type(best == positions(x.stream(), x.extent(axis), axis, x.ndim()), x.type());
}

inline double epsilon_of(const call& n) { return n.number("epsilon", 1e-5); }

/// Whether the kernels of the norms can apply input `i`, which is so if it is the same for all
/// rows.
inline bool fits_rows(const call& n, int i, int axes) {
    return !n.has(i) || n.shape(i).rank <= axes;
}

inline results lower_layer_norm(const call& n) {
    const ndarray& x = n[0];
    const std::vector<int> axes = axes_from(n.axis(-1), x.ndim());
    const layer_norm_options options{epsilon_of(n), static_cast<int>(axes.size())};
    ndarray y;
    if (fits_rows(n, 1, options.axes) && fits_rows(n, 2, options.axes)) {
        y = layer_norm(x, n[1], n.optional(2), options);
    } else {
        y = layer_norm(x, {}, {}, options) * n[1];
        if (n.has(2)) y = y + n[2];
    }
    if (!n.wants(1) && !n.wants(2)) return y;
    const ndarray wide = as_type(x, n.type("stash_type"));
    return {y, mean(wide, axes, {.keepdims = true}),
            rsqrt(variance(wide, axes, {.keepdims = true}) + options.eps)};
}

inline results lower_rms_norm(const call& n) {
    const rms_norm_options options{epsilon_of(n), n[0].ndim() - n.axis(-1)};
    const ndarray y = fits_rows(n, 1, options.axes) ? rms_norm(n[0], n[1], options)
                                                    : rms_norm(n[0], {}, options) * n[1];
    return as_type(y, n.type(1));
}

/// In inference it is a product and a sum, which the engine can fold into a convolution's weights.
inline results lower_batch_norm(const call& n) {
    const ndarray& x = n.of_rank(0, n.flag("training_mode") ? 2 : 1, max_rank);
    if (n.flag("training_mode")) {
        const batch_norm_result y = batch_norm_with_statistics(x, n[1], n[2], {epsilon_of(n)});
        const double kept = n.number("momentum", 0.9);
        const auto running = [&](int i, const ndarray& now) {
            return as_type(n[i] * kept + now * (1 - kept), n.type(i));
        };
        return {y.values, running(3, y.mean), running(4, y.variance)};
    }
    const auto per_channel = [&](const ndarray& v) {
        return n.flag("spatial", true) && x.ndim() > 1 ? along_axis(v, 1, x.ndim()) : v;
    };
    const ndarray scale = widened(n[1]) / sqrt(widened(n[4]) + epsilon_of(n));
    return as_type(x * per_channel(scale) + per_channel(n[2] - n[3] * scale), x.type());
}

/// Before opset 21, there is one scale and one bias for each group.
inline results lower_group_norm(const call& n) {
    const index_t groups = n.count("num_groups");
    const auto per_channel = [&](int i) {
        return n.opset() < 21 ? repeat(n[i], n[0].extent(1) / groups) : n[i];
    };
    return group_norm(n[0], groups, per_channel(1), per_channel(2), {epsilon_of(n)});
}

inline results lower_lp_norm(const call& n) {
    const index_t p = n.integer("p", 2);
    n.expect(p == 1 || p == 2, "p must be 1 or 2, not ", p);
    const ndarray x = widened(n[0]);
    const ndarray total = sum(p == 1 ? abs(x) : square(x), n.axis(-1), {.keepdims = true});
    return as_type(where(total == 0, 0, x / (p == 1 ? total : sqrt(total))), n.type(0));
}

inline results lower_mean_variance_norm(const call& n) {
    const ndarray x = widened(n[0]);
    const auto axes = n.axes_among(n.has("axes") ? n.list("axes") : integers{0, 2, 3}, x.ndim());
    const ndarray deviation = stddev(x, axes, {.keepdims = true});
    return as_type((x - mean(x, axes, {.keepdims = true})) / (deviation + 1e-9), n.type(0));
}

inline results lower_lrn(const call& n) {
    const ndarray x = moveaxis(widened(n[0]), 1, -1);
    const index_t size = n.count("size");
    const index_t channels = x.extent(-1);
    std::vector<pad_width> widths(x.ndim());
    const auto [before, after] =
        widths.back() = {(std::min)((size - 1) / 2, channels), (std::min)(size / 2, channels)};
    const ndarray squares = pad(square(x), widths);
    ndarray total = slice_along(squares, x.ndim() - 1, 0, channels);
    for (index_t i = 1; i <= before + after; ++i)
        total = total + slice_along(squares, x.ndim() - 1, i, channels);
    const double alpha = n.number("alpha", 1e-4) / static_cast<double>(size);
    const ndarray y = x * pow(total * alpha + n.number("bias", 1), -n.number("beta", 0.75));
    return as_type(moveaxis(y, -1, 1), n.type(0));
}

inline results lower_dropout(const call& n) {
    const bool trains = n.has(2) && n.item<bool>(2);
    const double ratio = !trains ? 0 : n.has(1) ? n.item<double>(1) : n.number("ratio", 0.5);
    if (ratio == 0 && !n.wants(1)) return n.input(0);
    const dtype mask_type = n.opset() < 10 ? n.type(0) : dtype::boolean;
    if (ratio == 0) return {n.input(0), broadcast_to(ones(n.queue(), {}, mask_type), n.shape(0))};
    n.expect(ratio > 0 && ratio < 1, "the ratio must be in [0, 1), but is ", ratio);
    const random_key key = n.key(static_cast<std::uint64_t>(n.integer("seed")));
    const ndarray kept = uniform(n.queue(), n.shape(0), key, {.type = dtype::f32}) >= ratio;
    return {where(kept, n[0] / (1 - ratio), 0), kept};
}

inline ndarray negative_log_likelihood(const call& n, const ndarray& log_probabilities) {
    const ndarray& given = n.of_rank(1, log_probabilities.ndim() - 1);
    const ndarray counts = n.has("ignore_index") ? given != n.integer("ignore_index")
                                                 : ones_like(given, dtype::boolean);
    const ndarray labels = where(counts, given, 0);
    const ndarray picked =
        squeeze(take_along_axis(log_probabilities, expand_dims(labels, 1), 1), 1);
    const ndarray weights =
        n.has(2) ? where(counts, take(n[2], labels), 0) : as_type(counts, n.type(0));
    const ndarray losses = where(counts, -picked * weights, 0);
    const std::string_view rule = n.text("reduction", "mean");
    return rule == "none" ? losses : rule == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

inline results lower_cross_entropy(const call& n) {
    const ndarray log_probabilities = log_softmax(n[0], 1);
    return {negative_log_likelihood(n, log_probabilities), log_probabilities};
}

inline definitions layer_definitions() {
    static constexpr definition rows[] = {
        {"Softmax", "x", "axis:i", TESSEL_LOWERS_TO(along_rows(n, softmax))},
        {"LogSoftmax", "x", "axis:i", TESSEL_LOWERS_TO(along_rows(n, log_softmax))},
        {"Hardmax", "x", "axis:i", TESSEL_LOWERS_TO(along_rows(n, hardmax))},
        {"LayerNormalization", "x scale bias?", "axis:i epsilon:f stash_type:type",
         lower_layer_norm},
        {"RMSNormalization", "x scale", "axis:i epsilon:f stash_type:type", lower_rms_norm},
        {"BatchNormalization", "x scale bias mean var",
         "epsilon:f momentum:f spatial:i training_mode:i", lower_batch_norm},
        {"InstanceNormalization", "x scale bias", "epsilon:f",
         TESSEL_LOWERS_TO(instance_norm(n[0], n[1], n[2], {epsilon_of(n)}))},
        {"GroupNormalization", "x scale bias", "epsilon:f num_groups:i! stash_type:type",
         lower_group_norm},
        {"LpNormalization", "x", "axis:i p:i", lower_lp_norm},
        {"MeanVarianceNormalization", "x", "axes:is", lower_mean_variance_norm},
        {"LRN", "x", "alpha:f beta:f bias:f size:i!", lower_lrn},
        {"Dropout", "data ratio? training_mode?", "ratio:f seed:i", lower_dropout},
        {"NegativeLogLikelihoodLoss", "x target weight?", "ignore_index:i reduction:none|sum|mean",
         TESSEL_LOWERS_TO(negative_log_likelihood(n, n.of_rank(0, 2, max_rank)))},
        {"SoftmaxCrossEntropyLoss", "scores labels weights?",
         "ignore_index:i reduction:none|sum|mean", lower_cross_entropy}};
    return rows;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family layer_operators() {
    static const impl::family all{.rows = impl::layer_definitions(),
                                  .recognize = detail::recognize_norm};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
