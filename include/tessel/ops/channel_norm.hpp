// Batch, group and instance norm of x [N, C, ...], forward and backward. They differ only in which
// elements share a mean and a variance, and the shape of those two says which: [C] is batch norm,
// [N, groups] is group norm, and [N, C] is instance norm.
#pragma once

#include <tessel/ops/detail/channel_norm_kernels.hpp>
#include <tessel/ops/normalize.hpp>

namespace tessel::detail {

inline void check_statistics(const char* op, const spec& mean, const spec& variance,
                             const spec& x) {
    check_same_shape(op, "the mean and the variance", mean, variance);
    const index_t groups = mean.extent(-1);
    const bool fits = mean.rank == 1 ? groups == x.extent(1)
                                     : mean.extent(0) == x.extent(0) &&
                                           (groups > 0 ? x.extent(1) % groups : x.extent(1)) == 0;
    if (fits) return;
    fail(op, "the statistics must be [C], or [N, groups] with groups that divide C, but they are ",
         mean.shape(), " and x is ", x.shape());
}

} // namespace tessel::detail

namespace tessel::op {

struct channel_moments {
    static constexpr const char* name = "channel_moments";
    static constexpr std::array outputs{operand("mean").of_ranks(1, 2),
                                        operand("variance").of_ranks(1, 2)};
    static constexpr std::array inputs{operand("x").of_ranks(2)};
    using types = real_types;
    template <class T>
    using signatures = type_list<signature<compute_t<T>, compute_t<T>, T>>;

    static void validate(const spec& mean, const spec& variance, const spec& x) {
        detail::check_statistics(name, mean, variance, x);
        if (x.count == 0 && mean.count > 0)
            fail(name, "a mean needs at least one element, but x is ", x.shape());
    }

    bool operator==(const channel_moments&) const = default;
};

struct channel_norm {
    static constexpr const char* name = "channel_norm";
    static constexpr std::array outputs{operand("y").of_ranks(2).in_place()};
    static constexpr std::array inputs{
        operand("x").of_ranks(2).in_place(), operand("mean").of_ranks(1, 2),
        operand("variance").of_ranks(1, 2), operand("weight").of_rank(1).optional(),
        operand("bias").of_rank(1).optional()};
    using types = real_types;
    template <class T, class C = compute_t<T>>
    using signatures = type_list<signature<T, T, C, C, C, C>>;

    double epsilon = layer_norm_epsilon;

    void validate(const spec& y, const spec& x, const spec& mean, const spec& variance,
                  const spec& weight, const spec& bias) const {
        detail::check_same_shape(name, "y and x", y, x);
        detail::check_statistics(name, mean, variance, x);
        detail::check_per_column(name, "the weight and the bias", x.extent(1), weight, bias);
        detail::check_epsilon(name, epsilon);
    }

    bool operator==(const channel_norm&) const = default;
};

struct channel_norm_backward {
    static constexpr const char* name = "channel_norm_backward";
    static constexpr std::array outputs{operand("dx").of_ranks(2), operand("dweight").of_rank(1),
                                        operand("dbias").of_rank(1)};
    static constexpr std::array inputs{
        operand("dy").of_ranks(2), operand("x").of_ranks(2), operand("mean").of_ranks(1, 2),
        operand("variance").of_ranks(1, 2), operand("weight").of_rank(1).optional()};
    using types = real_types;
    template <class T, class C = compute_t<T>>
    using signatures = type_list<signature<T, C, C, T, T, C, C, C>>;

    double epsilon = layer_norm_epsilon;
    bool training = true; ///< the statistics are those of x, and not constants
    gradient mode = gradient::overwrite;

    void validate(const spec& dx, const spec& dweight, const spec& dbias, const spec& dy,
                  const spec& x, const spec& mean, const spec& variance, const spec& weight) const {
        detail::check_same_shape(name, "dx, dy and x", dx, dy, x);
        detail::check_statistics(name, mean, variance, x);
        detail::check_per_column(name, "the weight and the parameters' gradients", x.extent(1),
                                 weight, dweight, dbias);
        detail::check_epsilon(name, epsilon);
    }

    bool operator==(const channel_norm_backward&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// x as [samples, pixels, channels], for statistics of this shape. It has no samples if x is empty.
inline chunked_rows rows_under(const spec& mean, const spec& x) {
    if (x.count == 0) return {0, 1, x.extent(1)};
    const index_t samples = mean.rank == 1 ? 1 : x.extent(0);
    return {samples, x.count / samples / x.extent(1), x.extent(1)};
}

/// The statistics and the weight as dense vectors, and the terms of `scale_channels`.
template <class T, class Backend>
class norm_operands {
public:
    norm_operands(const basic_stream<Backend>& s, const chunked_rows& shape,
                  const typed_view<const T>& mean, const typed_view<const T>& variance,
                  const typed_view<const T>& weight, const T* bias, double epsilon)
        : mean_(as_flat(s, mean)), variance_(as_flat(s, variance)), weight_(as_flat(s, weight)),
          memory_(s, 3 * shape.samples * shape.channels) {
        const index_t count = shape.samples * shape.channels;
        given = {mean_.elements(),
                 variance_.elements(),
                 weight_.elements(),
                 shape.channels,
                 shape.channels / mean.extent(-1),
                 static_cast<T>(epsilon)};
        terms = {memory_.data(), memory_.data() + count, memory_.data() + 2 * count};
        for_each_entry(s, count, 8, forward_terms<T>{terms, given, bias});
    }

    channel_statistics<T> given;
    channel_terms<T> terms;

private:
    staged<const T, Backend> mean_, variance_, weight_;
    buffer<T, Backend> memory_;
};

template <class Backend, real E>
void run(const op::channel_moments&, const basic_stream<Backend>& s,
         const typed_view<compute_t<E>>& mean, const typed_view<compute_t<E>>& variance,
         const typed_view<const E>& x) {
    using T = compute_t<E>;
    const auto means = as_flat(s, mean);
    const auto variances = as_flat(s, variance);
    const auto from = as_pixels(s, x);
    const chunked_rows shape = rows_under(mean, x);
    const index_t group_size = shape.channels / mean.extent(-1);
    if (group_size == 1) {
        moments_over_rows<E, Backend, T>(s, means.elements(), variances.elements(), from.elements(),
                                         nullptr, shape);
    } else { // the channels of a group are the rows of one more tree
        const index_t count = shape.samples * shape.channels;
        buffer<T, Backend> by_channel(s, 2 * count);
        T* const channel_means = by_channel.data();
        moments_over_rows<E, Backend, T>(s, channel_means, channel_means + count, from.elements(),
                                         nullptr, shape);
        moments_over_rows<T>(s, means.elements(), variances.elements(), channel_means,
                             channel_means + count, {mean.count, group_size, 1});
    }
    means.commit();
    variances.commit();
}

template <class Backend, real E, std::same_as<compute_t<E>> T>
void run(const op::channel_norm& op, const basic_stream<Backend>& s, const typed_view<E>& y,
         const typed_view<const E>& x, const typed_view<const T>& mean,
         const typed_view<const T>& variance, const typed_view<const T>& weight,
         const typed_view<const T>& bias) {
    const chunked_rows shape = rows_under(mean, x);
    const auto shift = as_flat(s, bias);
    const norm_operands<T, Backend> norm(s, shape, mean, variance, weight, shift.elements(),
                                         op.epsilon);
    const auto to = as_pixels(s, y);
    const auto from = as_pixels(s, x);
    const pixel_grid grid{shape.samples, {1, 1, shape.rows}, shape.channels};
    for_each_pixel<E>(s, grid, 1,
                      scale_channels<E>{to.elements(), from.elements(), norm.terms, grid});
    to.commit();
}

template <class Backend, real E, std::same_as<compute_t<E>> T>
void run(const op::channel_norm_backward& op, const basic_stream<Backend>& s,
         const typed_view<E>& dx, const typed_view<T>& dweight, const typed_view<T>& dbias,
         const typed_view<const E>& dy, const typed_view<const E>& x,
         const typed_view<const T>& mean, const typed_view<const T>& variance,
         const typed_view<const T>& weight) {
    const chunked_rows shape = rows_under(mean, x);
    const norm_operands<T, Backend> norm(s, shape, mean, variance, weight, nullptr, op.epsilon);
    const auto upstream = as_pixels(s, dy);
    const auto from = as_pixels(s, x);
    const index_t count = shape.samples * shape.channels;
    buffer<T, Backend> scratch(s, 3 * count);
    T* const sums = scratch.data();
    T* const centred_sums = sums + count;
    sum_over_rows(s, chunk_gradient_sums<E>{sums, centred_sums, upstream.elements(),
                                            from.elements(), norm.terms.mean, shape});

    const bool accumulates = op.mode == gradient::accumulate;
    const auto of_weight = as_flat(s, dweight, accumulates);
    const auto of_bias = as_flat(s, dbias, accumulates);
    for_each_entry(s, shape.channels, 8 * (shape.samples + 1),
                   channel_gradients<T>{of_weight.elements(), of_bias.elements(), norm.given, sums,
                                        centred_sums, shape.samples, accumulates});
    of_weight.commit();
    of_bias.commit();

    // The forward pass's scale goes with dy, and x gets a scale and a shift of its own.
    const channel_terms<T> terms{norm.terms.mean, centred_sums + count, norm.terms.shift};
    const index_t group_size = norm.given.group_size;
    const T share = op.training ? 1 / static_cast<T>(shape.rows * group_size) : 0;
    for_each_entry(s, count / group_size, 8 * group_size,
                   backward_terms<T>{terms, norm.given, sums, centred_sums, share});
    const auto to = as_pixels(s, dx);
    const pixel_grid grid{shape.samples, {1, 1, shape.rows}, shape.channels};
    for_each_pixel<E>(s, grid, 1,
                      scale_channels<E>{to.elements(), from.elements(), terms, grid,
                                        upstream.elements(), norm.terms.scale});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(IMAGES, channel_moments);
TESSEL_COMPILED_OP(IMAGES, channel_norm);
TESSEL_COMPILED_OP(IMAGES, channel_norm_backward);

namespace tessel::inline TESSEL_BUILD {

/// The mean and the variance, without Bessel's correction, that `channel_norm` takes. If they are
/// [C], they cover the whole batch. If they are [N, groups], they cover each group of channels in
/// each sample. They are in the compute type, as are the weight, the bias and their gradients.
template <class Backend, writable Mean, writable Variance, viewable X>
void channel_moments(const basic_stream<Backend>& s, Mean&& mean, Variance&& variance, const X& x) {
    detail::call(op::channel_moments{}, s, mean, variance, x);
}

/// y = (x - mean) / sqrt(variance + epsilon) weight + bias, with a weight and a bias of [C]. y may
/// be x.
template <class Backend, writable Y, viewable X, viewable Mean, viewable Variance, viewable Weight,
          viewable Bias>
void channel_norm(const basic_stream<Backend>& s, Y&& y, const X& x, const Mean& mean,
                  const Variance& variance, const Weight& weight, const Bias& bias,
                  double epsilon = layer_norm_epsilon) {
    detail::call(op::channel_norm{epsilon}, s, y, x, mean, variance, weight, bias);
}

/// The gradients of `channel_moments` and `channel_norm` together or, with `{.training = false}`,
/// of `channel_norm` with constant statistics. No output may overlap another argument.
template <class Backend, writable Dx, writable Dweight, writable Dbias, viewable Dy, viewable X,
          viewable Mean, viewable Variance, viewable Weight>
void channel_norm_backward(const basic_stream<Backend>& s, Dx&& dx, Dweight&& dweight,
                           Dbias&& dbias, const Dy& dy, const X& x, const Mean& mean,
                           const Variance& variance, const Weight& weight,
                           const op::channel_norm_backward& options = {}) {
    detail::call(options, s, dx, dweight, dbias, dy, x, mean, variance, weight);
}

TESSEL_EXPLAIN_MISUSE(channel_moments, 2, 3);
TESSEL_EXPLAIN_MISUSE(channel_norm, 1, 6);
TESSEL_EXPLAIN_MISUSE(channel_norm_backward, 3, 8);

} // namespace tessel::inline TESSEL_BUILD
