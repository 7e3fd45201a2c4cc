// The kernels of batch, group and instance norm, on dense elements [samples, pixels, channels]. For
// batch norm, the whole batch is one sample.
//
// Sums over the pixels are trees: each level combines chunks of 32 rows, so their order follows the
// shape alone, and a GPU has many threads. A chunk's variance is taken around its own mean, while
// the chunk is in cache, so nothing cancels and x is read from memory once. Both passes end in one
// kernel that scales and shifts each channel.
#pragma once

#include <tessel/core/math.hpp>
#include <tessel/runtime/pixels.hpp>
#include <tessel/runtime/tensor.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// One level of a tree, over [samples, rows, channels].
struct chunked_rows {
    static constexpr index_t chunk_rows = 32;

    index_t samples, rows, channels;

    TESSEL_INLINE index_t chunks() const { return ceil_div(rows, chunk_rows); }
    pixel_grid grid() const { return {samples, {1, 1, chunks()}, channels}; }
    chunked_rows next_level() const { return {samples, chunks(), channels}; }

    // A chunk is a column of `grid`.
    TESSEL_INLINE index_t rows_in(const pixel& chunk) const {
        const index_t left = rows - chunk.column * chunk_rows;
        return left < chunk_rows ? left : chunk_rows;
    }
    TESSEL_INLINE index_t source_offset(const pixel& chunk) const {
        return (chunk.sample * rows + chunk.column * chunk_rows) * channels;
    }
    TESSEL_INLINE index_t result_offset(const pixel& chunk) const {
        return (chunk.sample * chunks() + chunk.column) * channels;
    }
};

/// The mean and variance of each chunk. Above the first level, the rows are means with `variances`.
template <class E>
struct chunk_moments {
    using T = compute_t<E>;

    T* chunk_means;
    T* chunk_variances;
    const E* means;
    const T* variances;
    chunked_rows level;
    T last_weight; ///< how much a sample's last row stands for, if each other row stands for 1

    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& chunk) const {
        const index_t first = level.source_offset(chunk);
        const index_t last = first + (level.rows_in(chunk) - 1) * level.channels;
        const T weight = chunk.column + 1 == level.chunks() ? last_weight : 1;
        const auto share = Lanes::all(1 / (static_cast<T>(level.rows_in(chunk) - 1) + weight));
        for (; lanes.any(); lanes.next()) {
            // Summing differences from one row makes the mean of equal numbers exact.
            const auto pivot = lanes.load(means + last);
            auto sum = Lanes::all(0);
            for (index_t i = first; i < last; i += level.channels)
                sum = sum + (lanes.load(means + i) - pivot);
            const auto mean = pivot + sum * share;
            auto squares = (pivot - mean) * (pivot - mean);
            if (variances != nullptr) squares = squares + lanes.load(variances + last);
            squares = squares * Lanes::all(weight);
            for (index_t i = first; i < last; i += level.channels) {
                const auto deviation = lanes.load(means + i) - mean;
                squares = squares + deviation * deviation;
                if (variances != nullptr) squares = squares + lanes.load(variances + i);
            }
            lanes.store(chunk_means + level.result_offset(chunk), mean);
            lanes.store(chunk_variances + level.result_offset(chunk), squares * share);
        }
    }
};

/// Writes the moments over all the rows, as [samples, channels].
template <class E, class Backend, class T = compute_t<E>>
void moments_over_rows(const basic_stream<Backend>& s, T* mean, T* variance, const E* row_means,
                       const T* row_variances, const chunked_rows& level, double last_weight = 1) {
    const bool is_root = level.chunks() == 1;
    const index_t count = is_root ? 0 : level.samples * level.chunks() * level.channels;
    buffer<T, Backend> partial(s, 2 * count);
    const chunk_moments<E> kernel{is_root ? mean : partial.data(),
                                  is_root ? variance : partial.data() + count,
                                  row_means,
                                  row_variances,
                                  level,
                                  static_cast<T>(last_weight)};
    for_each_pixel<E>(s, level.grid(), chunked_rows::chunk_rows / 4, kernel);
    if (is_root) return;
    const auto whole_rows = static_cast<double>((level.rows - 1) % chunked_rows::chunk_rows);
    moments_over_rows<T>(s, mean, variance, kernel.chunk_means, kernel.chunk_variances,
                         level.next_level(), (whole_rows + last_weight) / chunked_rows::chunk_rows);
}

/// Each chunk's sums of dy and of dy (x - mean). Above the first level there is no `mean`, and `dy`
/// and `x` are those two sums from the level below.
template <class E>
struct chunk_gradient_sums {
    using T = compute_t<E>;

    T* sums;
    T* centred_sums;
    const E* dy;
    const E* x;
    const T* mean;
    chunked_rows level;

    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& chunk) const {
        const index_t first = level.source_offset(chunk);
        const index_t end = first + level.rows_in(chunk) * level.channels;
        for (; lanes.any(); lanes.next()) {
            auto sum = Lanes::all(0);
            auto centred_sum = sum;
            const auto centre =
                mean != nullptr ? lanes.load(mean + chunk.sample * level.channels) : sum;
            for (index_t i = first; i < end; i += level.channels) {
                const auto upstream = lanes.load(dy + i);
                const auto centred = lanes.load(x + i) - centre;
                sum = sum + upstream;
                centred_sum = centred_sum + (mean != nullptr ? upstream * centred : centred);
            }
            lanes.store(sums + level.result_offset(chunk), sum);
            lanes.store(centred_sums + level.result_offset(chunk), centred_sum);
        }
    }
};

/// Runs `whole` over all the rows, so that its results are [samples, channels].
template <class E, class Backend>
void sum_over_rows(const basic_stream<Backend>& s, const chunk_gradient_sums<E>& whole) {
    using T = compute_t<E>;
    const chunked_rows& level = whole.level;
    constexpr index_t cost = chunked_rows::chunk_rows / 4;
    if (level.chunks() == 1) return for_each_pixel<E>(s, level.grid(), cost, whole);
    const index_t count = level.samples * level.chunks() * level.channels;
    buffer<T, Backend> partial(s, 2 * count);
    chunk_gradient_sums<E> first = whole;
    first.sums = partial.data();
    first.centred_sums = partial.data() + count;
    for_each_pixel<E>(s, level.grid(), cost, first);
    sum_over_rows(s, chunk_gradient_sums<T>{whole.sums, whole.centred_sums, first.sums,
                                            first.centred_sums, nullptr, level.next_level()});
}

/// The statistics and the weights that both passes read. Either pass numbers a channel of a sample
/// as `sample * channels + channel`, and its group is that number divided by `group_size`.
template <class T>
struct channel_statistics {
    const T* mean;
    const T* variance;
    const T* weight; ///< may be null
    index_t channels, group_size;
    T epsilon;

    TESSEL_INLINE T inverse_deviation(index_t group) const {
        return rsqrt(variance[group] + epsilon);
    }
    TESSEL_INLINE T weight_of(index_t i) const {
        return weight != nullptr ? weight[i % channels] : 1;
    }
};

/// (x - mean) scale + shift, with the three for each channel of each sample.
template <class T>
struct channel_terms {
    T* mean;
    T* scale;
    T* shift;
};

template <class T>
struct forward_terms {
    channel_terms<T> terms;
    channel_statistics<T> given;
    const T* bias; ///< may be null

    TESSEL_INLINE void operator()(index_t i) const {
        const index_t group = i / given.group_size;
        terms.mean[i] = given.mean[group];
        terms.scale[i] = given.inverse_deviation(group) * given.weight_of(i);
        terms.shift[i] = bias != nullptr ? bias[i % given.channels] : 0;
    }
};

/// The part of dx that comes through a group's mean and variance, as a scale and a shift.
template <class T>
struct backward_terms {
    channel_terms<T> terms;
    channel_statistics<T> given;
    const T* sums;
    const T* centred_sums;
    T share; ///< of one element in its group, or 0 if the statistics are constants

    TESSEL_INLINE void operator()(index_t group) const {
        const index_t first = group * given.group_size;
        T sum = 0;
        T centred_sum = 0;
        for (index_t i = first; share != 0 && i < first + given.group_size; ++i) {
            sum += given.weight_of(i) * sums[i];
            centred_sum += given.weight_of(i) * centred_sums[i];
        }
        const T r = given.inverse_deviation(group);
        for (index_t i = first; i < first + given.group_size; ++i) {
            terms.scale[i] = -centred_sum * share * r * r * r;
            terms.shift[i] = -sum * share * r;
        }
    }
};

template <class T>
struct channel_gradients {
    T* dweight;
    T* dbias;
    channel_statistics<T> given;
    const T* sums;
    const T* centred_sums;
    index_t samples;
    bool accumulates;

    TESSEL_INLINE void operator()(index_t channel) const {
        T of_weight = 0;
        T of_bias = 0;
        for (index_t i = channel; i < samples * given.channels; i += given.channels) {
            of_weight += centred_sums[i] * given.inverse_deviation(i / given.group_size);
            of_bias += sums[i];
        }
        dweight[channel] = accumulates ? dweight[channel] + of_weight : of_weight;
        dbias[channel] = accumulates ? dbias[channel] + of_bias : of_bias;
    }
};

/// Applies `terms` to x. The backward pass also adds dy times `dy_scale`.
template <class E>
struct scale_channels {
    using T = compute_t<E>;

    E* to;
    const E* x;
    channel_terms<T> terms;
    pixel_grid grid;
    const E* dy = nullptr;
    const T* dy_scale = nullptr;

    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& p) const {
        const index_t offset = (p.sample * grid.extents[2] + p.column) * grid.channels;
        const index_t sample = p.sample * grid.channels;
        for (; lanes.any(); lanes.next()) {
            const auto centred = lanes.load(x + offset) - lanes.load(terms.mean + sample);
            auto y = centred * lanes.load(terms.scale + sample) + lanes.load(terms.shift + sample);
            if (dy != nullptr) y = y + lanes.load(dy + offset) * lanes.load(dy_scale + sample);
            lanes.store(to + offset, y);
        }
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD
