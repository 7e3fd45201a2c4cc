// Batch, group and instance norm of x [N, C, ...]. Each gives (x - mean) / sqrt(variance + eps)
// weight + bias, in the type of x and channels-last. The weight and bias are [C], or `{}` for none.
#pragma once

#include <tessel/ndarray.hpp>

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
