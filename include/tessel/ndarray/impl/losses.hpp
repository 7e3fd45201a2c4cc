// The losses on arrays. The mean of the most common ones is a fused kernel, and so is its gradient.
// The other forms are made of array functions.
#pragma once

#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/ndarray/layers.hpp>
#include <tessel/ndarray/losses.hpp>
#include <tessel/ops/loss.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline ndarray reduced_loss(const ndarray& terms, loss_reduction reduction) {
    if (reduction == loss_reduction::none) return terms;
    return reduction == loss_reduction::sum ? tessel::sum(terms) : tessel::mean(terms);
}

inline void check_target(const char* function, const ndarray& x, const ndarray& target) {
    check_float(function, "the prediction", x);
    if (target.shape() != x.shape() || is_complex(target.type())) {
        fail(function, "the target must be real and have the shape of the prediction ", x.shape(),
             ", but is ", target.type(), " ", target.shape());
    }
}

inline ndarray loss_error(const ndarray& x, const ndarray& target) {
    return widened(x) - as_type(target, compute_type(x.type()));
}

inline ndarray squared_errors(const ndarray& x, const ndarray& target) {
    return square(loss_error(x, target));
}

/// Neither term cancels the other, so a confident and right prediction keeps its tiny loss.
inline ndarray logistic_errors(const ndarray& logits, const ndarray& target) {
    const ndarray x = widened(logits);
    const ndarray p = as_type(target, x.type());
    return p * softplus{}(-x) + (1 - p) * softplus{}(x);
}

/// Checks the arguments of a loss over classes, and gives `x` with its classes last.
inline ndarray with_classes_last(const char* function, const ndarray& x, const ndarray& target,
                                 const class_loss_options& options) {
    check_float(function, "the prediction", x);
    const int axis = axis_of(function, options.axis, x);
    const bool fits_x = is_float(target.type()) ? target.shape() == x.shape()
                                                : isdtype(target.type(), "integral") &&
                                                      target.shape() == x.shape().without(axis);
    if (!fits_x || x.extent(axis) == 0) {
        const bool is_pytorch_layout =
            axis != 1 && x.ndim() > 2 && target.shape() == x.shape().without(1);
        fail(function, "the prediction ", x.shape(), ", with at least one class along axis ", axis,
             ", needs integer labels ", x.shape().without(axis),
             " or probabilities of its own shape, not ", target.type(), " ", target.shape(),
             is_pytorch_layout ? "; for PyTorch's layout, pass {.axis = 1}" : "");
    }
    if (const ndarray& weight = options.weight; weight.has_value()) {
        check_float(function, "the weight", weight);
        if (weight.shape() != any_dims{x.extent(axis)})
            fail(function, x.extent(axis), " classes need as many weights, not ", weight.shape());
    }
    if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1))
        fail(function, "the label smoothing ", options.label_smoothing, " is not in [0, 1]");
    return axis == x.ndim() - 1 ? x : moveaxis(x, axis, -1);
}

/// The loss of log-probabilities that are in their compute type and have their classes last.
inline ndarray class_loss(const ndarray& log_p, const ndarray& target,
                          const class_loss_options& options) {
    const index_t classes = log_p.extent(-1);
    const double smoothing = options.label_smoothing;
    const double on_each = smoothing / static_cast<double>(classes);
    const ndarray weight = options.weight.has_value()
                               ? as_type(options.weight, log_p.type())
                               : ones(log_p.stream(), {classes}, log_p.type());
    if (is_float(target.type())) {
        const ndarray p = moveaxis(as_type(target, log_p.type()), options.axis, -1);
        const ndarray shares = (p * (1 - smoothing) + on_each) * weight;
        return reduced_loss(-tessel::sum(shares * log_p, -1), options.reduction);
    }
    const ndarray counts = target != options.ignore_index;
    const ndarray labels = tessel::where(counts, as_type(target, dtype::i64), 0);
    // Unlike `take`, the look-up refuses a negative label.
    const ndarray label_weights =
        tessel::where(counts, squeeze(tessel::embedding(labels, expand_dims(weight, 1)), -1), 0);
    const ndarray chosen = squeeze(take_along_axis(log_p, expand_dims(labels, -1)), -1);
    ndarray terms = label_weights * chosen * (smoothing - 1);
    if (smoothing > 0) terms = terms - on_each * tessel::sum(weight * log_p, -1);
    terms = tessel::where(counts, terms, 0);
    return options.reduction == loss_reduction::mean
               ? tessel::sum(terms) / tessel::sum(label_weights)
               : reduced_loss(terms, options.reduction);
}

inline ndarray mean_loss_formula(const op::mse&, const ndarray& x, const ndarray& target) {
    return tessel::mean(squared_errors(x, target));
}

inline ndarray mean_loss_formula(const op::bce_with_logits&, const ndarray& x,
                                 const ndarray& target) {
    return tessel::mean(logistic_errors(x, target));
}

inline ndarray mean_loss_formula(const op::cross_entropy& kernel, const ndarray& x,
                                 const ndarray& labels) {
    return class_loss(
        tessel::log_softmax(widened(x)), labels,
        {.ignore_index = kernel.ignore_index, .label_smoothing = kernel.label_smoothing});
}

/// The mean loss of a prediction and a target.
template <class Kernel>
struct mean_loss_op final : operation_of<mean_loss_op<Kernel>> {
    Kernel kernel;

    explicit mean_loss_op(const Kernel& options = {}) : kernel(options) {}

    const char* name() const override { return Kernel::name; }

    std::string attributes() const override {
        if constexpr (std::same_as<Kernel, op::cross_entropy>) {
            return concat("ignoring ", kernel.ignore_index,
                          formatted(", smoothing %.17g", kernel.label_smoothing));
        } else {
            return {};
        }
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = spec(compute_type(inputs[0].type), {});
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(kernel, s, {outputs[0], any_view{}}, inputs);
    }

    /// The kernel multiplies by the loss's own gradient before it rounds, which is what lets a loss
    /// scale save small 16-bit gradients. It takes that factor as a float.
    void backward(backward_pass& pass) const override {
        const ndarray scale = pass.gradient();
        const ndarray x = pass.input(0);
        const ndarray target = pass.input(1);
        if (!are_plain(scale, x, target) || pass.needs(1) || scale.type() != dtype::f32) {
            return differentiate_formula(
                pass, [this](const arrays& in) { return mean_loss_formula(kernel, in[0], in[1]); });
        }
        const stream& s = x.stream();
        const ndarray unused_loss = allocate_array(s, spec(dtype::f32, {}));
        ndarray dx = allocate_like(x);
        dispatch(kernel, s, {operand_on(s, unused_loss), operand_on(s, dx)},
                 {operand_on(s, x), operand_on(s, target), operand_on(s, scale)});
        pass.add(0, std::move(dx));
    }
};

template <class Kernel>
ndarray mean_pointwise_loss(const ndarray& x, const ndarray& target) {
    const dtype type = target.type() == x.type() ? x.type() : compute_type(x.type());
    return call_on(mean_loss_op<Kernel>(), x, as_type(target, type));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray cross_entropy(const ndarray& logits, const ndarray& target,
                                          const class_loss_options& options) {
    using namespace detail;
    const ndarray x = with_classes_last("cross_entropy", logits, target, options);
    if (is_float(target.type()) || options.weight.has_value() ||
        options.reduction != loss_reduction::mean)
        return class_loss(log_softmax(widened(x)), target, options);
    const op::cross_entropy kernel{.ignore_index = options.ignore_index,
                                   .label_smoothing = options.label_smoothing};
    return call_on(mean_loss_op<op::cross_entropy>(kernel), x, target);
}

TESSEL_MODULES_ONCE ndarray nll_loss(const ndarray& log_probabilities, const ndarray& target,
                                     const class_loss_options& options) {
    using namespace detail;
    return class_loss(widened(with_classes_last("nll_loss", log_probabilities, target, options)),
                      target, options);
}

TESSEL_MODULES_ONCE ndarray mse(const ndarray& x, const ndarray& target, loss_reduction reduction) {
    using namespace detail;
    check_target("mse", x, target);
    return reduction == loss_reduction::mean ? mean_pointwise_loss<op::mse>(x, target)
                                             : reduced_loss(squared_errors(x, target), reduction);
}

TESSEL_MODULES_ONCE ndarray l1_loss(const ndarray& x, const ndarray& target,
                                    loss_reduction reduction) {
    detail::check_target("l1_loss", x, target);
    return detail::reduced_loss(abs(detail::loss_error(x, target)), reduction);
}

TESSEL_MODULES_ONCE ndarray huber_loss(const ndarray& x, const ndarray& target,
                                       const huber_options& options) {
    const double delta = options.delta;
    detail::check_target("huber_loss", x, target);
    if (!(delta > 0)) detail::fail("huber_loss", "delta must be positive, not ", delta);
    const ndarray error = detail::loss_error(x, target);
    const ndarray size = abs(error);
    return detail::reduced_loss(
        where(size < delta, 0.5 * square(error), delta * (size - 0.5 * delta)), options.reduction);
}

TESSEL_MODULES_ONCE ndarray bce_with_logits(const ndarray& logits, const ndarray& target,
                                            loss_reduction reduction) {
    using namespace detail;
    check_target("bce_with_logits", logits, target);
    return reduction == loss_reduction::mean
               ? mean_pointwise_loss<op::bce_with_logits>(logits, target)
               : reduced_loss(logistic_errors(logits, target), reduction);
}

TESSEL_MODULES_ONCE ndarray kl_div(const ndarray& log_probabilities, const ndarray& target,
                                   loss_reduction reduction) {
    using namespace detail;
    check_target("kl_div", log_probabilities, target);
    const ndarray log_q = widened(log_probabilities);
    const ndarray p = as_type(target, log_q.type());
    return reduced_loss(where(p == 0, 0, p * (log(p) - log_q)), reduction);
}

} // namespace tessel::inline TESSEL_ARRAYS
