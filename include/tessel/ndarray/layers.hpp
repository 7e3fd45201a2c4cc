// The layers of a network as functions on arrays. Each runs one fused kernel, and so does each of
// its gradients.
//
// Weights are converted to the type of x, and the result has that type. `{}` leaves one out.
#pragma once

#include <tessel/core/any_activation.hpp>
#include <tessel/core/random.hpp>
#include <tessel/ndarray/array.hpp>
#include <tessel/runtime/tensor.hpp>

#include <optional>

namespace tessel::inline TESSEL_ARRAYS {

struct dense_options {
    ndarray bias = {};   ///< [out]
    ndarray addend = {}; ///< broadcasts to the result
    any_activation activation = {};
    bool transposed = false; ///< w is [out, in], as in PyTorch
    bool tf32 = false;       ///< as in `product_options`
};

/// activation(x w + bias + addend), for x [..., in] and w [in, out].
ndarray dense(const ndarray& x, const ndarray& w, const dense_options& options = {});

struct layer_norm_options {
    double eps = 1e-5;
    int axes = 1; ///< how many of the last axes are normalised together
};

/// (x - mean) / sqrt(variance + eps) weight + bias. Both broadcast to the normalised axes.
ndarray layer_norm(const ndarray& x, const ndarray& weight = {}, const ndarray& bias = {},
                   const layer_norm_options& options = {});

struct rms_norm_options {
    double eps = 0x1p-23;
    int axes = 1; ///< as in `layer_norm_options`
};

/// x / sqrt(mean(x^2) + eps) weight.
ndarray rms_norm(const ndarray& x, const ndarray& weight = {},
                 const rms_norm_options& options = {});

/// exp(x) / sum(exp(x)) along an axis, without overflow.
ndarray softmax(const ndarray& x, int axis = -1);

/// The logarithm of `softmax`, accurate where that would round to 0.
ndarray log_softmax(const ndarray& x, int axis = -1);

struct embedding_options {
    std::optional<index_t> padding_idx = {}; ///< this row gets no gradient
};

/// The rows of `table` that the integers `ids` name, as [..., width]. An id out of range gives
/// zeros, and makes the stream's next wait throw.
ndarray embedding(const ndarray& ids, const ndarray& table, const embedding_options& options = {});

/// Zeroes each element with this probability, and scales the rest to keep the mean. One key always
/// gives the same mask, which is not stored.
ndarray dropout(const ndarray& x, double probability, random_key key);

/// The same with a key on the device, so that each replay of a graph can draw a new mask. The key
/// is a uint64 array of the seed and the sequence.
ndarray dropout(const ndarray& x, double probability, const ndarray& key);

/// A key on the device, such as `random_generator::next` gives, as that array. It copies nothing.
ndarray key_array(const stream& s, const tensor<random_key, 0>& key);

} // namespace tessel::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/ndarray/impl/layers.hpp>
#endif
