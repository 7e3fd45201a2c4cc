// The linear and embedding modules.
#pragma once

#include <tessel/ndarray/layers.hpp>
#include <tessel/nn/module.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

template <class T>
using shared_linear = std::shared_ptr<nn::linear<T>>;

} // namespace tessel::detail::inline TESSEL_ARRAYS

/// The layers that a model is made of, with PyTorch's names, layouts and initial weights. The first
/// argument of each is its `nn::scope`.
namespace tessel::modules::inline TESSEL_ARRAYS {

/// What a layer's kernel does with its result: activation(result + addend).
struct epilogue {
    ndarray addend = {}; ///< broadcasts to the result
    any_activation activation = {};
};

/// Takes x [..., in] to x weight' + bias, with the weight as [out, in]. It can be given a LoRA
/// adapter, and can be quantised.
class linear : public nn::module {
public:
    linear(const nn::scope& where, index_t in_features, index_t out_features,
           const nn::linear_options& options = {});

    /// Over parameters that it shares, such as the table of an embedding.
    linear(const nn::scope& where, const nn::any_parameter& shared_weight,
           const std::optional<nn::any_parameter>& shared_bias = std::nullopt);

    /// Over a layer that is ready, such as one with a compressed weight, in a model of floats.
    linear(const nn::scope& where, std::shared_ptr<nn::linear<float>> ready);

    ndarray operator()(const ndarray& x, const epilogue& then = {}) const;

    /// It throws if the weight is quantised.
    nn::any_parameter weight() const;
    std::optional<nn::any_parameter> bias() const;

private:
    void enlist();

    detail::for_any_real<detail::shared_linear> layer_; // which holds the parameters
};

/// Takes integers [...] to their rows of a table, [..., embedding_dim].
class embedding : public nn::module {
public:
    embedding(const nn::scope& where, index_t num_embeddings, index_t embedding_dim,
              const embedding_options& options = {});

    ndarray operator()(const ndarray& ids) const;

    const nn::any_parameter& weight() const { return weight_; }

private:
    nn::any_parameter weight_;
    embedding_options options_;
};

} // namespace tessel::modules::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/linear.hpp>
#endif
