// The modules that draw random numbers. Their keys advance on the device, so each replay of a graph
// draws anew. They are a part of a checkpoint, and `nn::recompute` repeats them.
#pragma once

#include <tessel/ndarray/layers.hpp>
#include <tessel/nn/module.hpp>

namespace tessel::modules::inline TESSEL_ARRAYS {

/// Random numbers for a model's own use, such as the noise of a variational autoencoder. It draws
/// in evaluation mode too.
class noise : public nn::module {
public:
    explicit noise(const nn::scope& where);

    /// A new key, as `ts::dropout` and `ts::attention` take it.
    ndarray key() const;

    /// Standard normal numbers, in the model's type.
    ndarray normal(const array_shape& shape) const;

    /// Numbers in [0, 1), in the model's type.
    ndarray uniform(const array_shape& shape) const;

private:
    std::shared_ptr<const tensor<random_key, 0>> draw() const;

    std::shared_ptr<tensor<random_key, 0>> upcoming_;
};

/// Does nothing in evaluation mode.
class dropout : public noise {
public:
    explicit dropout(const nn::scope& where, double probability = 0.5);

    ndarray operator()(const ndarray& x) const;

    /// 0 in evaluation mode.
    double probability() const { return training() ? probability_ : 0; }

private:
    double probability_;
};

} // namespace tessel::modules::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/random.hpp>
#endif
