// Counting elements in equal bins.
#pragma once

#include <tessel/backend/cpu/algorithms/histogram.hpp>
#include <tessel/core/atomic.hpp>
#include <tessel/runtime/for_each.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/algorithms/histogram.cuh>
#endif

namespace tessel::op {

/// The length of the counts is the number of bins.
struct histogram {
    static constexpr const char* name = "histogram";
    static constexpr std::array outputs{operand("the counts").of_rank(1)};
    static constexpr std::array inputs{operand("x")};
    using types =
        type_list<float, half, bfloat16, double, std::int64_t, std::int32_t, std::uint8_t>;
    template <class T>
    using signatures = type_list<signature<std::int64_t, T>, signature<std::int32_t, T>>;

    double low = 0;
    double high = 1;

    void validate(const spec& counts, const spec& x) const {
        if (counts.count == 0)
            fail(name, "the counts are ", counts.shape(), ", but there must be a bin");
        if (!(detail::compute_type(x.type) == dtype::f32 ? is_range_of<float>()
                                                         : is_range_of<double>()))
            fail(name, "[", low, ", ", high, "] is not a finite, non-empty range");
        if (!detail::can_hold(counts, x.count))
            fail(name, "the counts' type cannot hold ", x.count);
    }

    template <class Edge>
    bool is_range_of() const {
        const auto first = static_cast<Edge>(low);
        const auto last = static_cast<Edge>(high);
        return first < last && is_finite(last - first);
    }

    bool operator==(const histogram&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Edge>
struct lower_edge {
    Edge* edges;
    double low;
    double width;

    TESSEL_INLINE void operator()(index_t bin) const {
        // Rounded on its own, as in numpy.linspace: a fused multiply-add would move some edges.
        const volatile double offset = static_cast<double>(bin) * width;
        edges[bin] = static_cast<Edge>(low + offset);
    }
};

template <class Edge>
struct bin_finder {
    const Edge* lower_edges;
    index_t last_bin;
    Edge low;
    Edge high;
    Edge bins_per_unit;

    template <class T>
    TESSEL_INLINE index_t operator()(const T& element) const {
        const auto x = convert<Edge>(element);
        if (!(x >= low && x <= high)) return -1;
        // The estimate is rounded, so the edges have the last word.
        const Edge estimate = (x - low) * bins_per_unit;
        index_t bin =
            estimate < static_cast<Edge>(last_bin) ? static_cast<index_t>(estimate) : last_bin;
        while (x < lower_edges[bin]) --bin;
        while (bin < last_bin && x >= lower_edges[bin + 1]) ++bin;
        return bin;
    }
};

template <class Backend, class Count, class T>
void run(const op::histogram& op, const basic_stream<Backend>& s, const typed_view<Count>& counts,
         const typed_view<const T>& x) {
    using Edge = std::conditional_t<std::same_as<compute_t<T>, float>, float, double>;
    const index_t bins = counts.count;
    const double width = (op.high - op.low) / static_cast<double>(bins);
    buffer<Edge, Backend> edges(s, bins);
    for_each_index(queue_of(s), dims{bins}, 1, lower_edge<Edge>{edges.data(), op.low, width});
    const auto from = as_flat(s, x);
    const auto to = as_flat(s, counts);
    count_in_bins(queue_of(s), to.elements(), bins, from.elements(), x.count,
                  bin_finder<Edge>{edges.data(), bins - 1, static_cast<Edge>(op.low),
                                   static_cast<Edge>(op.high), static_cast<Edge>(1 / width)});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(ALGORITHMS, histogram);

namespace tessel::inline TESSEL_BUILD {

/// Cuts [low, high] into as many equal bins as the vector `counts` has, and counts the elements of
/// x in each. As in NumPy, a bin holds its lower edge, the last holds `high` too, and NaN and
/// elements out of range are left out. The edges are floats for float and 16-bit float elements,
/// and doubles for others.
template <class Backend, writable Counts, viewable X>
void histogram(const basic_stream<Backend>& s, Counts&& counts, const X& x, double low,
               double high) {
    using Count = value_t<Counts>;
    static_assert(rank_v<Counts> == 1 && std::integral<Count> && atomic_element<Count>,
                  "the counts are a vector of 32- or 64-bit integers");
    detail::call(op::histogram{low, high}, s, counts, x);
}

TESSEL_EXPLAIN_MISUSE(histogram, 1, 2);

} // namespace tessel::inline TESSEL_BUILD
