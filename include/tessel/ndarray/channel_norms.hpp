// Batch, group and instance norm of x [N, C, ...]. Each gives (x - mean) / sqrt(variance + eps)
// weight + bias, in the type of x and channels-last. The weight and bias are [C], or `{}` for none.
#pragma once

#include <tessel/ndarray/operations.hpp>

namespace tessel::inline TESSEL_ARRAYS {

struct channel_norm_options {
    double eps = 1e-5;
};

struct batch_norm_options {
    bool training = false;
    double momentum = 0.1; ///< the share of this batch in the running statistics
    double eps = 1e-5;
};

/// Normalises with the running statistics, which are [C]. In training it uses the batch's own, and
/// updates the running ones in place unless they are `{}`.
ndarray batch_norm(const ndarray& x, const ndarray& running_mean, const ndarray& running_var,
                   const ndarray& weight = {}, const ndarray& bias = {},
                   const batch_norm_options& options = {});

struct batch_norm_result {
    ndarray values;
    ndarray mean;     ///< [C], in float, or in double for double; it has no gradient
    ndarray variance; ///< the same, and without Bessel's correction
};

/// Batch norm in training that changes nothing in place, so that `compile` can trace it.
batch_norm_result batch_norm_with_statistics(const ndarray& x, const ndarray& weight = {},
                                             const ndarray& bias = {},
                                             const channel_norm_options& options = {});

/// Normalises each of `num_groups` runs of channels in each sample.
ndarray group_norm(const ndarray& x, index_t num_groups, const ndarray& weight = {},
                   const ndarray& bias = {}, const channel_norm_options& options = {});

/// Normalises each channel of each sample.
ndarray instance_norm(const ndarray& x, const ndarray& weight = {}, const ndarray& bias = {},
                      const channel_norm_options& options = {});

} // namespace tessel::inline TESSEL_ARRAYS

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Gives a mean and a variance of the shape `statistics`. They pass no gradient on, as that of
/// `channel_norm_op` covers them.
struct channel_moments_op final : operation_of<channel_moments_op> {
    any_dims statistics; ///< [C] or [N, groups]

    const char* name() const override { return "channel_moments"; }
    std::string attributes() const override { return to_string(statistics); }
    int output_count() const override { return 2; }
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
};

/// Its inputs are x, then the mean, the variance, and the weight and the bias if it has them. All
/// but x are in the compute type.
struct channel_norm_op final : operation_of<channel_norm_op> {
    double epsilon = 0;
    bool training = false; ///< the statistics are the `channel_moments_op` of x
    bool has_weight = false;
    bool has_bias = false;

    const char* name() const override { return "channel_norm"; }
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// Takes dy, and then the inputs of `forward` but for the bias. It gives dx, dweight and dbias.
struct channel_norm_backward_op final : operation_of<channel_norm_backward_op> {
    channel_norm_op forward;

    const char* name() const override { return "channel_norm_backward"; }
    std::string attributes() const override { return forward.attributes(); }
    int output_count() const override { return 3; }
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/ndarray/impl/channel_norms.hpp>
#endif
