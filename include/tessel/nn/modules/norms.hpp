// The normalisation modules. Their parameters and statistics take part in full precision, whatever
// the compute type.
#pragma once

#include <tessel/ndarray/channel_norms.hpp>
#include <tessel/ndarray/layers.hpp>
#include <tessel/nn/module.hpp>

namespace tessel::modules::inline TESSEL_ARRAYS {

/// The base of the norms: a weight that starts at 1 and a bias that starts at 0, if it has them.
class normalization : public nn::module {
public:
    const std::optional<nn::any_parameter>& weight() const { return weight_; }
    const std::optional<nn::any_parameter>& bias() const { return bias_; }

protected:
    normalization(const nn::scope& where, const char* kind, const array_shape& shape, double eps,
                  bool has_weight, bool has_bias);

    const any_dims& shape() const { return shape_; }
    double eps() const { return eps_; }

    /// Refuses an x whose axes from `first` on do not start with the norm's shape.
    void check_input(const ndarray& x, int first) const;

private:
    const char* kind_;
    any_dims shape_;
    double eps_;
    std::optional<nn::any_parameter> weight_;
    std::optional<nn::any_parameter> bias_;
};

struct layer_norm_options {
    double eps = 1e-5;
    bool elementwise_affine = true;
    bool bias = true;
};

/// Normalises the last axes of x, which have `normalized_shape`.
class layer_norm : public normalization {
public:
    layer_norm(const nn::scope& where, const array_shape& normalized_shape,
               const layer_norm_options& options = {});

    ndarray operator()(const ndarray& x) const;
};

struct rms_norm_options {
    double eps = tessel::rms_norm_options{}.eps;
    bool elementwise_affine = true;
};

class rms_norm : public normalization {
public:
    rms_norm(const nn::scope& where, const array_shape& normalized_shape,
             const rms_norm_options& options = {});

    ndarray operator()(const ndarray& x) const;
};

struct batch_norm_options {
    double eps = 1e-5;
    double momentum = 0.1;
    bool affine = true;
    bool track_running_stats = true;
};

/// For x [batch, channels, ...], so it serves as `BatchNorm1d`, `2d` and `3d`. In training mode it
/// uses the batch's statistics and updates the running ones, which evaluation mode uses.
class batch_norm : public normalization {
public:
    batch_norm(const nn::scope& where, index_t num_features,
               const batch_norm_options& options = {});

    ndarray operator()(const ndarray& x) const;

    /// No arrays without `track_running_stats`.
    const ndarray& running_mean() const { return running_mean_; }
    const ndarray& running_var() const { return running_var_; }

private:
    double momentum_;
    ndarray running_mean_;
    ndarray running_var_;
    ndarray batches_;
};

struct group_norm_options {
    double eps = 1e-5;
    bool affine = true;
};

class group_norm : public normalization {
public:
    group_norm(const nn::scope& where, index_t num_groups, index_t num_channels,
               const group_norm_options& options = {});

    ndarray operator()(const ndarray& x) const;

private:
    index_t groups_;
};

struct instance_norm_options {
    double eps = 1e-5;
    bool affine = false;
};

/// It keeps no running statistics.
class instance_norm : public normalization {
public:
    instance_norm(const nn::scope& where, index_t num_features,
                  const instance_norm_options& options = {});

    ndarray operator()(const ndarray& x) const;
};

} // namespace tessel::modules::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/norms.hpp>
#endif
