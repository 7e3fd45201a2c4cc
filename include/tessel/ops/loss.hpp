// Losses. Each writes its mean to a scalar on the device and, in the same pass, can write the
// gradient. Sums have a fixed order.
#pragma once

#include <tessel/core/activation.hpp>
#include <tessel/ops/detail/parameter_gradient.hpp>
#include <tessel/ops/softmax.hpp>

namespace tessel {

template <class Backend = default_backend>
struct loss_options {
    /// Multiplies the loss and its gradient: 1 / n when n batches' gradients are accumulated.
    double weight = 1;
    /// Multiplies the gradient alone, if given: the loss scale of mixed precision, on the device.
    tensor_view<const float, 0, Backend> gradient_scale = {};
    /// For `cross_entropy`: rows with this label count for nothing.
    index_t ignore_index = -100;
    /// For `cross_entropy`: the share of the target that is spread over all classes.
    double label_smoothing = 0;
};

} // namespace tessel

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
    T* loss;
    const T* parts;
    loss_factors<T> scaling;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t) const {
        const T total = team.reduce(T(0), plus{}, [this](index_t j) { return parts[j]; });
        team.once([&] { *loss = total * scaling.of_loss(); });
    }
};

template <class Label>
struct count_labels {
    index_t* count;
    const Label* labels;
    index_t ignored;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t) const {
        const index_t total = team.reduce(index_t{0}, plus{}, [this](index_t j) {
            return static_cast<index_t>(static_cast<index_t>(labels[j]) != ignored);
        });
        team.once([&] { *count = total; });
    }
};

template <class E, class Label>
struct cross_entropy_row {
    using T = compute_t<E>;
    T* losses;
    row_pointers<E> dx; // may be null
    row_pointers<const E> x;
    const Label* labels;
    index_guard classes;
    index_t ignored;
    T on_label, on_each; // the target's shares
    loss_factors<T> scaling;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const auto label = static_cast<index_t>(labels[row]);
        const E* const from = x[row];
        E* const to = dx[row];
        if (label == ignored || !classes.admits(label)) {
            team.once([&] { losses[row] = 0; });
            if (dx.data != nullptr) team.each([=](index_t j) { put(to[j], T(0)); });
            return;
        }
        const T chosen = from[label]; // read before any member of the team may overwrite it
        const normaliser<T> n(team, from);
        const T peak = n.peak;
        const T offset = log(n.total);
        T loss = on_label * (offset - (chosen - peak));
        // Without smoothing this is left out, so that a masked class does not give 0 * inf.
        if (on_each != 0)
            loss += on_each *
                    team.reduce(T(0), plus{}, [=](index_t j) { return offset - (from[j] - peak); });
        team.once([&] { losses[row] = loss; });
        if (dx.data == nullptr) return;
        const T factor = scaling.of_gradient();
        const T inverse = 1 / n.total;
        team.each([&](index_t j) {
            const T target = on_each + select(j == label, on_label, 0);
            put(to[j], (exp(from[j] - peak) * inverse - target) * factor);
        });
    }
};

struct squared_error {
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
    template <class T>
    TESSEL_INLINE static T value(T x, T target) {
        return (relu{}(x)-x * target) + log1p(exp(-abs(x)));
    }
    template <class T>
    TESSEL_INLINE static T slope(T x, T target) {
        return sigmoid{}(x)-target;
    }
};

inline constexpr index_t loss_chunk = 2048;

template <class Error, class E, class Target>
struct pointwise_loss_chunk {
    using T = compute_t<E>;
    T* losses;
    E* dx; // may be null
    const E* x;
    const Target* target;
    loss_factors<T> scaling;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& whole, index_t chunk) const {
        const index_t first = chunk * loss_chunk;
        const Team team = whole.first(scaling.terms - first);
        const T loss = team.reduce(T(0), plus{}, [&](index_t j) {
            return Error::value(T(x[first + j]), T(target[first + j]));
        });
        team.once([&] { losses[chunk] = loss; });
        if (dx == nullptr) return;
        const T factor = scaling.of_gradient();
        team.each([&](index_t j) {
            put(dx[first + j], Error::slope(T(x[first + j]), T(target[first + j])) * factor);
        });
    }
};

/// `dx` is null when no gradient is wanted.
template <class Loss, class Dx, class X, class Target>
void check_loss_outputs(const char* op, const Loss& loss, const Dx* dx, const X& x,
                        const Target& target) {
    static_assert(Loss::rank == 0 && std::same_as<value_t<Loss>, compute_t<value_t<X>>>,
                  "the loss is a tensor of rank 0 in the compute type");
    has_nothing_to_write(op, loss);
    check_output(op, loss, {x, target}, in_place::refused);
    if (dx == nullptr) return;
    check_same_shape(op, "dx and x", *dx, x);
    check_output(op, *dx, {x}, in_place::allowed);
    check_output(op, *dx, {loss, target}, in_place::refused);
}

// Hidden from deduction, so that a null pointer converts to a pointer to it.
template <class X>
using gradient_view = std::type_identity_t<tensor_view<value_t<X>, rank_v<X>, backend_t<X>>>;

template <class Backend, class Loss, class X, class Labels>
void checked_cross_entropy(const basic_stream<Backend>& s, const Loss& loss,
                           const gradient_view<X>* dx, const X& x, const Labels& labels,
                           const loss_options<Backend>& options) {
    using T = value_t<Loss>;
    using Label = value_t<Labels>;
    constexpr const char* op = "cross_entropy";
    require_kernels<Backend>();
    static_assert(std::integral<Label> && Labels::rank + 1 == X::rank,
                  "there is one integer label for each row of logits");
    if (labels.shape() != without_axis(x.shape(), X::rank - 1) || x.extent(-1) == 0) {
        fail(op, "the labels ", labels.shape(), " do not fit the logits ", x.shape());
    }
    if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
        fail(op, "the label smoothing ", options.label_smoothing, " is not in [0, 1]");
    }
    check_loss_outputs(op, loss, dx, x, labels);

    const gradient_view<X> gradient = dx != nullptr ? *dx : gradient_view<X>{};
    const op_scope scope(s, op, loss, gradient, x, labels, options.gradient_scale);
    const auto out = as_rows(s, gradient);
    const auto logits = as_rows(s, x);
    const auto flat = as_flat(s, labels);
    const index_t rows = labels.size();
    const index_t classes = x.extent(-1);
    const index_guard guard(scope.queue().fault(), "cross_entropy: the label", classes);
    buffer<T, Backend> losses(s, rows);
    const bool may_ignore = std::is_signed_v<Label> || options.ignore_index >= 0;
    buffer<index_t, Backend> counted(s, may_ignore ? 1 : 0);
    if (may_ignore) {
        for_each_row(scope.queue(), 1, rows,
                     count_labels<Label>{counted.data(), flat.view().data(), options.ignore_index});
    }
    const loss_factors<T> scaling{static_cast<T>(options.weight), rows, counted.data(),
                                  options.gradient_scale.data()};
    if (rows > 0) {
        for_each_row(scope.queue(), rows, classes,
                     cross_entropy_row<value_t<X>, Label>{
                         losses.data(),
                         {out.view().data(), dx != nullptr ? out.view().stride(0) : 0},
                         logits.rows(),
                         flat.view().data(),
                         guard,
                         options.ignore_index,
                         static_cast<T>(1 - options.label_smoothing),
                         static_cast<T>(options.label_smoothing / static_cast<double>(classes)),
                         scaling});
    }
    for_each_row(scope.queue(), 1, rows, mean_of_parts<T>{loss.data(), losses.data(), scaling});
    out.commit(s);
}

template <class Error, class Backend, class Loss, class X, class Target>
void checked_pointwise_loss(const basic_stream<Backend>& s, const char* op, const Loss& loss,
                            const gradient_view<X>* dx, const X& x, const Target& target,
                            const loss_options<Backend>& options) {
    using T = value_t<Loss>;
    require_kernels<Backend>();
    check_same_shape(op, "x and the target", x, target);
    check_loss_outputs(op, loss, dx, x, target);

    const gradient_view<X> gradient = dx != nullptr ? *dx : gradient_view<X>{};
    const op_scope scope(s, op, loss, gradient, x, target, options.gradient_scale);
    const auto out = as_flat(s, gradient);
    const auto given = as_flat(s, x);
    const auto wanted = as_flat(s, target);
    buffer<T, Backend> losses(s, ceil_div(x.size(), loss_chunk));
    const loss_factors<T> scaling{static_cast<T>(options.weight), x.size(), nullptr,
                                  options.gradient_scale.data()};
    if (!x.empty()) {
        for_each_row(scope.queue(), losses.size(), loss_chunk,
                     pointwise_loss_chunk<Error, value_t<X>, value_t<Target>>{
                         losses.data(), out.view().data(), given.view().data(),
                         wanted.view().data(), scaling});
    }
    for_each_row(scope.queue(), 1, losses.size(),
                 mean_of_parts<T>{loss.data(), losses.data(), scaling});
    out.commit(s);
}

template <class Backend>
using options_of = std::type_identity_t<loss_options<Backend>>;

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// The mean of -log softmax(logits)[label] over the rows that are not ignored; NaN if there is
/// none. A label out of range adds nothing to the sum, and makes the stream's next wait throw.
template <class Backend, writable Loss, viewable X, viewable Labels>
void cross_entropy(const basic_stream<Backend>& s, Loss&& loss, const X& logits,
                   const Labels& labels, const detail::options_of<Backend>& options = {}) {
    detail::checked_cross_entropy(s, loss.view(), nullptr, detail::read_only(logits),
                                  detail::read_only(labels), options);
}

/// The same with its gradient, which may overwrite the logits.
template <class Backend, writable Loss, writable Dx, viewable X, viewable Labels>
void cross_entropy(const basic_stream<Backend>& s, Loss&& loss, Dx&& dx, const X& logits,
                   const Labels& labels, const detail::options_of<Backend>& options = {}) {
    const auto out = dx.view();
    detail::checked_cross_entropy(s, loss.view(), &out, detail::read_only(logits),
                                  detail::read_only(labels), options);
}

/// The mean of (x - target)^2 over all elements.
template <class Backend, writable Loss, viewable X, viewable Target>
void mse(const basic_stream<Backend>& s, Loss&& loss, const X& x, const Target& target,
         const detail::options_of<Backend>& options = {}) {
    detail::checked_pointwise_loss<detail::squared_error>(
        s, "mse", loss.view(), nullptr, detail::read_only(x), detail::read_only(target), options);
}

/// The same with its gradient, which may overwrite x.
template <class Backend, writable Loss, writable Dx, viewable X, viewable Target>
void mse(const basic_stream<Backend>& s, Loss&& loss, Dx&& dx, const X& x, const Target& target,
         const detail::options_of<Backend>& options = {}) {
    const auto out = dx.view();
    detail::checked_pointwise_loss<detail::squared_error>(
        s, "mse", loss.view(), &out, detail::read_only(x), detail::read_only(target), options);
}

/// The mean binary cross-entropy of sigmoid(logits) against targets in [0, 1], without overflow.
template <class Backend, writable Loss, viewable X, viewable Target>
void bce_with_logits(const basic_stream<Backend>& s, Loss&& loss, const X& logits,
                     const Target& target, const detail::options_of<Backend>& options = {}) {
    detail::checked_pointwise_loss<detail::logistic_error>(s, "bce_with_logits", loss.view(),
                                                           nullptr, detail::read_only(logits),
                                                           detail::read_only(target), options);
}

/// The same with its gradient, which may overwrite the logits.
template <class Backend, writable Loss, writable Dx, viewable X, viewable Target>
void bce_with_logits(const basic_stream<Backend>& s, Loss&& loss, Dx&& dx, const X& logits,
                     const Target& target, const detail::options_of<Backend>& options = {}) {
    const auto out = dx.view();
    detail::checked_pointwise_loss<detail::logistic_error>(s, "bce_with_logits", loss.view(), &out,
                                                           detail::read_only(logits),
                                                           detail::read_only(target), options);
}

} // namespace tessel::inline TESSEL_BUILD
