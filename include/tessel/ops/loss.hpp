// Losses. Each writes its mean to a scalar on the device and, in the same pass, can write the
// gradient. Sums have a fixed order.
#pragma once

#include <tessel/backend/shared/sum_range.hpp>
#include <tessel/core/activation.hpp>
#include <tessel/ops/detail/loss_share.hpp>
#include <tessel/ops/detail/parameter_gradient.hpp>
#include <tessel/ops/softmax.hpp>

namespace tessel {

template <class Backend = default_backend>
struct loss_options {
    /// Multiplies the loss and its gradient.
    double weight = 1;
    /// Multiplies the gradient alone, if given: the loss scale of mixed precision, on the device.
    tensor_view<const float, 0, Backend> gradient_scale = {};
    /// For `cross_entropy`: rows with this label count for nothing.
    index_t ignore_index = -100;
    /// For `cross_entropy`: the share of the target that is spread over all classes.
    double label_smoothing = 0;
};

namespace detail {

struct squared_error {
    static constexpr const char* name = "mse";

    template <class T>
    TESSEL_INLINE static T value(T x, T target) {
        return (x - target) * (x - target);
    }
    template <class T>
    TESSEL_INLINE static T slope(T x, T target) {
        return 2 * (x - target);
    }
};

struct logistic_error {
    static constexpr const char* name = "bce_with_logits";

    template <class T>
    TESSEL_INLINE static T value(T x, T target) {
        return (relu{}(x)-x * target) + log1p(exp(-abs(x)));
    }
    template <class T>
    TESSEL_INLINE static T slope(T x, T target) {
        return sigmoid{}(x)-target;
    }
};

inline std::array<spec, 2> loss_and_gradient_of(const spec& x) {
    return {spec(compute_type(x.type), {}), x.with_shape(x.shape())};
}

} // namespace detail
} // namespace tessel

namespace tessel::op {

struct cross_entropy {
    static constexpr const char* name = "cross_entropy";
    static constexpr std::array outputs{operand("the loss").of_rank(0),
                                        operand("dx").in_place().optional()};
    static constexpr std::array inputs{operand("the logits").of_ranks(1).in_place(),
                                       operand("the labels"),
                                       operand("the gradient's scale").of_rank(0).optional()};
    using types = real_types;
    template <class T>
    using signatures = signature<compute_t<T>, T, T, any_integer, float>;

    // As in `loss_options`.
    double weight = 1;
    index_t ignore_index = -100;
    double label_smoothing = 0;

    static std::array<spec, 2> infer(const spec& x, const spec&, const spec&) {
        return detail::loss_and_gradient_of(x);
    }

    void validate(const spec&, const spec& dx, const spec& x, const spec& labels,
                  const spec&) const {
        if (labels.shape() != x.shape().without(-1) || x.extent(-1) == 0)
            fail(name, "the labels ", labels.shape(), " do not fit the logits ", x.shape());
        if (!(label_smoothing >= 0 && label_smoothing <= 1))
            fail(name, "the label smoothing ", label_smoothing, " is not in [0, 1]");
        if (dx.present()) detail::check_same_shape(name, "dx and x", dx, x);
    }

    bool operator==(const cross_entropy&) const = default;
};

/// The mean of an error that is taken element by element. Use the aliases below.
template <class Error>
struct pointwise_loss {
    static constexpr const char* name = Error::name;
    static constexpr std::array outputs{operand("the loss").of_rank(0),
                                        operand("dx").in_place().optional()};
    static constexpr std::array inputs{operand("x").in_place(), operand("the target"),
                                       operand("the gradient's scale").of_rank(0).optional()};
    using types = real_types;
    template <class T>
    using signatures = type_list<signature<compute_t<T>, T, T, T, float>,
                                 signature<compute_t<T>, T, T, compute_t<T>, float>>;

    double weight = 1; ///< as in `loss_options`

    static std::array<spec, 2> infer(const spec& x, const spec&, const spec&) {
        return detail::loss_and_gradient_of(x);
    }

    static void validate(const spec&, const spec& dx, const spec& x, const spec& target,
                         const spec&) {
        detail::check_same_shape(name, "x and the target", x, target);
        if (dx.present()) detail::check_same_shape(name, "dx and x", dx, x);
    }

    bool operator==(const pointwise_loss&) const = default;
};

using mse = pointwise_loss<detail::squared_error>;
using bce_with_logits = pointwise_loss<detail::logistic_error>;

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// What turns a sum of terms into the loss, and a term's derivative into the gradient.
template <class T>
struct loss_factors {
    T weight;
    index_t terms;
    const index_t* counted_terms; // replaces `terms`, unless null
    const float* gradient_scale;  // may be null

    TESSEL_INLINE T of_loss() const {
        return weight / static_cast<T>(counted_terms != nullptr ? *counted_terms : terms);
    }
    TESSEL_INLINE T of_gradient() const {
        return of_loss() * (gradient_scale != nullptr ? *gradient_scale : 1);
    }
};

template <class T>
struct mean_of_parts {
    static constexpr row_tile tile{16, 1024};

    T* loss;
    const T* parts;
    loss_factors<T> scaling;
    T part_divisor = 1; // by which each part has been divided, so that it fits

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t) const {
        const auto sum = sum_in_range<T, false>(team, identity{}, parts);
        team.once([&] { *loss = sum.total * (scaling.of_loss() * part_divisor) / sum.scale; });
    }
};

template <class E>
struct cross_entropy_row {
    using T = compute_t<E>;
    static constexpr row_tile tile{32, 512};

    T* losses;
    row_pointers<const E> logits;
    integer_vector labels;
    index_guard classes;
    index_t ignored;
    T on_label, on_each; // the target's shares
    loss_factors<T> scaling;

    /// `dx` may be null, or the memory of the logits.
    template <class Team, class Row>
    TESSEL_INLINE void operator()(const Team& team, index_t row, E* dx, const Row& x) const {
        const index_t label = labels[row];
        if (label == ignored || !classes.admits(label)) {
            team.once([&] { losses[row] = 0; });
            if (dx != nullptr) team.write(dx, [] { return T(0); });
            return;
        }
        T chosen = 0;
        team.once([&] { chosen = logits[row][label]; });
        team.sync(); // before any member may overwrite it
        const T top = row_maximum<T>(team, x);
        const T total = sum_of_weights(team, x, top);
        const T offset = log(total);
        const auto surprise = [=](T logit) { return offset - (logit - top); };
        T loss = on_label * surprise(chosen);
        // Without smoothing this is left out, so that a masked class does not give 0 * inf.
        if (on_each != 0) loss += on_each * team.reduce(T(0), plus{}, surprise, x);
        team.once([&] { losses[row] = loss; });
        if (dx == nullptr) return;

        const T inverse = 1 / total;
        const T factor = scaling.of_gradient();
        const auto gradient_of = [=](T logit, T target) {
            return (exp_for<E>(logit - top) * inverse - target) * factor;
        };
        // The label's column is written twice, which saves a comparison in all the others.
        team.write(
            dx, [gradient_of, share = on_each](T logit) { return gradient_of(logit, share); }, x);
        team.sync();
        team.once([&] { put(dx[label], gradient_of(chosen, on_each + on_label)); });
    }
};

inline constexpr index_t loss_chunk = 2048;

template <class Error, class E, class Target>
struct pointwise_loss_chunk {
    using T = compute_t<E>;
    static constexpr row_tile tile{32, 256};

    T* losses;
    E* dx; // may be null
    const E* x;
    const Target* target;
    loss_factors<T> scaling;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& whole, index_t chunk) const {
        const index_t first = chunk * loss_chunk;
        const Team team = whole.over(minimum(scaling.terms - first, loss_chunk));
        const auto error = [](T value, T wanted) { return Error::value(value, wanted); };
        const auto sum = sum_in_range<T, false>(team, error, x + first, target + first);
        team.once([&] { losses[chunk] = sum.total / (loss_chunk * sum.scale); });
        if (dx == nullptr) return;
        const T factor = scaling.of_gradient();
        const auto slope = [=](T value, T wanted) { return Error::slope(value, wanted) * factor; };
        team.write(dx + first, slope, x + first, target + first);
    }
};

template <class Backend, class E>
void run(const op::cross_entropy& op, const basic_stream<Backend>& s,
         const typed_view<compute_t<E>>& loss, const typed_view<E>& dx,
         const typed_view<const E>& x, const typed_view<const any_integer>& labels,
         const typed_view<const float>& gradient_scale) {
    using T = compute_t<E>;
    auto& q = queue_of(s);
    const auto out = as_rows(s, dx);
    const auto logits = as_rows(s, x);
    const auto flat = as_vector(s, labels);
    const index_t rows = labels.count;
    const index_t classes = x.extent(-1);
    const index_guard guard(q.fault(), "cross_entropy: the label", classes);
    buffer<T, Backend> losses(s, rows);

    const bool may_ignore = is_signed(labels.type) || op.ignore_index >= 0;
    buffer<index_t, Backend> counted(s, may_ignore ? 1 : 0);
    if (may_ignore) count_labels(s, counted.data(), flat, rows, op.ignore_index, false);
    const loss_factors<T> scaling{static_cast<T>(op.weight), rows, counted.data(),
                                  gradient_scale.elements()};
    if (rows > 0) {
        const auto on_label = static_cast<T>(1 - op.label_smoothing);
        const auto on_each = static_cast<T>(op.label_smoothing / static_cast<double>(classes));
        map_rows(q, rows, classes,
                 cross_entropy_row<E>{losses.data(), logits.rows(), flat, guard, op.ignore_index,
                                      on_label, on_each, scaling},
                 rows_of(out), rows_of(logits));
    }
    stream_rows(q, 1, rows, mean_of_parts<T>{loss.elements(), losses.data(), scaling});
    out.commit();
}

template <class Error, class Backend, class E, class Target>
void run(const op::pointwise_loss<Error>& op, const basic_stream<Backend>& s,
         const typed_view<compute_t<E>>& loss, const typed_view<E>& dx,
         const typed_view<const E>& x, const typed_view<const Target>& target,
         const typed_view<const float>& gradient_scale) {
    using T = compute_t<E>;
    const auto out = as_flat(s, dx);
    const auto given = as_flat(s, x);
    const auto wanted = as_flat(s, target);
    buffer<T, Backend> losses(s, ceil_div(x.count, loss_chunk));
    const loss_factors<T> scaling{static_cast<T>(op.weight), x.count, nullptr,
                                  gradient_scale.elements()};
    if (x.count > 0) {
        stream_rows(queue_of(s), losses.size(), loss_chunk,
                    pointwise_loss_chunk<Error, E, Target>{losses.data(), out.elements(),
                                                           given.elements(), wanted.elements(),
                                                           scaling});
    }
    stream_rows(queue_of(s), 1, losses.size(),
                mean_of_parts<T>{loss.elements(), losses.data(), scaling, loss_chunk});
    out.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(TRAINING, cross_entropy);
TESSEL_COMPILED_OP(TRAINING, mse);
TESSEL_COMPILED_OP(TRAINING, bce_with_logits);

namespace tessel::detail::inline TESSEL_BUILD {

/// Hidden from deduction, so that braces can make it.
template <class Backend>
using options_of = std::type_identity_t<loss_options<Backend>>;

/// Stands for the gradient of `X` where none is wanted.
template <class X>
using no_gradient = typed_view<value_t<const X>>;

template <class Op, class Backend, class Loss, class Dx, class X, class Target>
void call_loss(const basic_stream<Backend>& s, Loss& loss, Dx&& dx, const X& x,
               const Target& target, const loss_options<Backend>& options) {
    static_assert(rank_v<Loss> == 0 && std::same_as<value_t<Loss>, compute_t<value_t<const X>>>,
                  "the loss is a tensor of rank 0 in the compute type");
    const auto scale = unless_null(options.gradient_scale);
    if constexpr (std::same_as<Op, op::cross_entropy>) {
        static_assert(rank_v<const Target> + 1 == rank_v<const X>,
                      "there is one integer label for each row of logits");
        call(Op{options.weight, options.ignore_index, options.label_smoothing}, s, loss, dx, x,
             integers(s, target), scale);
    } else {
        call(Op{options.weight}, s, loss, dx, x, target, scale);
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// The mean of -log softmax(logits)[label] over the rows that are not ignored; NaN if there is
/// none. A label out of range adds nothing to the sum, and makes the stream's next wait throw.
template <class Backend, writable Loss, viewable X, viewable Labels>
void cross_entropy(const basic_stream<Backend>& s, Loss&& loss, const X& logits,
                   const Labels& labels, const detail::options_of<Backend>& options = {}) {
    detail::call_loss<op::cross_entropy>(s, loss, detail::no_gradient<X>{}, logits, labels,
                                         options);
}

/// The same with its gradient, which may overwrite the logits.
template <class Backend, writable Loss, writable Dx, viewable X, viewable Labels>
void cross_entropy(const basic_stream<Backend>& s, Loss&& loss, Dx&& dx, const X& logits,
                   const Labels& labels, const detail::options_of<Backend>& options = {}) {
    detail::call_loss<op::cross_entropy>(s, loss, dx, logits, labels, options);
}

/// The mean of (x - target)^2 over all elements.
template <class Backend, writable Loss, viewable X, viewable Target>
void mse(const basic_stream<Backend>& s, Loss&& loss, const X& x, const Target& target,
         const detail::options_of<Backend>& options = {}) {
    detail::call_loss<op::mse>(s, loss, detail::no_gradient<X>{}, x, target, options);
}

/// The same with its gradient, which may overwrite x.
template <class Backend, writable Loss, writable Dx, viewable X, viewable Target>
void mse(const basic_stream<Backend>& s, Loss&& loss, Dx&& dx, const X& x, const Target& target,
         const detail::options_of<Backend>& options = {}) {
    detail::call_loss<op::mse>(s, loss, dx, x, target, options);
}

/// The mean binary cross-entropy of sigmoid(logits) against targets in [0, 1], without overflow.
template <class Backend, writable Loss, viewable X, viewable Target>
void bce_with_logits(const basic_stream<Backend>& s, Loss&& loss, const X& logits,
                     const Target& target, const detail::options_of<Backend>& options = {}) {
    detail::call_loss<op::bce_with_logits>(s, loss, detail::no_gradient<X>{}, logits, target,
                                           options);
}

/// The same with its gradient, which may overwrite the logits.
template <class Backend, writable Loss, writable Dx, viewable X, viewable Target>
void bce_with_logits(const basic_stream<Backend>& s, Loss&& loss, Dx&& dx, const X& logits,
                     const Target& target, const detail::options_of<Backend>& options = {}) {
    detail::call_loss<op::bce_with_logits>(s, loss, dx, logits, target, options);
}

TESSEL_EXPLAIN_MISUSE(cross_entropy, 1, 4);
TESSEL_EXPLAIN_MISUSE(mse, 1, 4);
TESSEL_EXPLAIN_MISUSE(bce_with_logits, 1, 4);

} // namespace tessel::inline TESSEL_BUILD
