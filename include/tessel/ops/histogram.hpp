// Counting elements in equal bins.
#pragma once

#include <tessel/backend/cpu/algorithms/histogram.hpp>
#include <tessel/core/atomic.hpp>
#include <tessel/runtime/for_each.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/algorithms/histogram.cuh>
#endif

#include <utility>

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

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// Cuts [low, high] into as many equal bins as the vector `counts` has, and counts the elements of
/// x in each. As in NumPy, a bin holds its lower edge, the last holds `high` too, and NaN and
/// elements out of range are left out. The edges are floats for float and 16-bit float elements,
/// and doubles for others.
template <class Backend, writable Counts, viewable X>
void histogram(const basic_stream<Backend>& s, Counts&& counts, const X& x, double low,
               double high) {
    using Count = value_t<Counts>;
    using Edge =
        std::conditional_t<std::same_as<compute_t<value_t<const X>>, float>, float, double>;
    static_assert(rank_v<Counts> == 1 && std::integral<Count> && atomic_element<Count>,
                  "the counts are a vector of 32- or 64-bit integers");
    constexpr const char* op = "histogram";
    detail::require_kernels<Backend>();
    const index_t bins = counts.size();
    const auto first = static_cast<Edge>(low);
    const auto last = static_cast<Edge>(high);
    if (bins == 0) detail::fail(op, "the counts are ", counts.shape(), ", but there must be a bin");
    if (!(first < last) || !is_finite(last - first)) {
        detail::fail(op, "[", low, ", ", high, "] is not a finite, non-empty range");
    }
    if (std::cmp_greater(x.size(), +detail::highest<Count>))
        detail::fail(op, "the counts' type cannot hold ", x.size());
    detail::check_output(op, counts.view(), {x.view()}, detail::in_place::refused);

    const detail::op_scope scope(s, op, counts.view(), x.view());
    const double width = (high - low) / static_cast<double>(bins);
    buffer<Edge, Backend> edges(s, bins);
    for_each_index(scope.queue(), dims{bins}, 1,
                   detail::lower_edge<Edge>{edges.data(), low, width});
    const auto from = detail::as_flat(s, detail::read_only(x));
    const auto to = detail::as_flat(s, counts.view());
    count_in_bins(scope.queue(), to.view().data(), bins, from.view().data(), x.size(),
                  detail::bin_finder<Edge>{edges.data(), bins - 1, first, last,
                                           static_cast<Edge>(1 / width)});
    to.commit(s);
}

} // namespace tessel::inline TESSEL_BUILD
