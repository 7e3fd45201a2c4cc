// Losses on arrays, with PyTorch's names and defaults. The loss of 16-bit floats is a float.
#pragma once

#include <tessel/ndarray/array.hpp>

namespace tessel::inline TESSEL_ARRAYS {

/// What a loss does with its terms. `none` gives them all.
enum class loss_reduction { mean, sum, none };

struct class_loss_options {
    int axis = -1;               ///< that of the classes; PyTorch's is 1
    ndarray weight = {};         ///< one for each class. The mean divides by the labels' weights
    index_t ignore_index = -100; ///< a label that counts for nothing
    loss_reduction reduction = loss_reduction::mean;
    double label_smoothing = 0; ///< the share of the target that is spread over all classes
};

/// -log softmax(logits)[label]. `target` is integer labels, with the shape of the logits less their
/// classes, or probabilities with the shape of the logits. A label out of range makes the stream's
/// next wait throw.
ndarray cross_entropy(const ndarray& logits, const ndarray& target,
                      const class_loss_options& options = {});

/// The same from the result of `log_softmax`.
ndarray nll_loss(const ndarray& log_probabilities, const ndarray& target,
                 const class_loss_options& options = {});

// In the rest, the target has the shape of the prediction.

/// (x - target)^2
ndarray mse(const ndarray& x, const ndarray& target,
            loss_reduction reduction = loss_reduction::mean);

/// |x - target|
ndarray l1_loss(const ndarray& x, const ndarray& target,
                loss_reduction reduction = loss_reduction::mean);

struct huber_options {
    double delta = 1;
    loss_reduction reduction = loss_reduction::mean;
};

/// Half the squared error up to `delta`, and a straight line beyond.
ndarray huber_loss(const ndarray& x, const ndarray& target, const huber_options& options = {});

/// The binary cross-entropy of sigmoid(logits) against targets in [0, 1], without overflow.
ndarray bce_with_logits(const ndarray& logits, const ndarray& target,
                        loss_reduction reduction = loss_reduction::mean);

/// target (log target - log_probabilities), whose sum is the Kullback-Leibler divergence.
ndarray kl_div(const ndarray& log_probabilities, const ndarray& target,
               loss_reduction reduction = loss_reduction::mean);

} // namespace tessel::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/ndarray/impl/losses.hpp>
#endif
