// The two ways in which a failed pivot is reported: an exception, or NaN beside a status.
#pragma once

#include <tessel/numeric/impl/linalg_common.hpp>

#include <algorithm>
#include <limits>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A part of an operation that gives LAPACK's info. It runs with the kernel, so that a compiled
/// function checks each call too.
struct pivot_check {
    const char* function = nullptr; ///< null if nothing is to be checked

    bool waits() const { return function != nullptr; }

    /// `flaw` and `rule` complete "the matrix is ..." and "pivot 2 of 3 is ...".
    void run(const stream& s, const any_view& info, const spec& a, const char* flaw,
             const char* rule) const {
        if (!waits()) return;
        if (queue_of(s).capturing()) {
            fail<capture_error>(function, "it waits to check its matrices, which a graph cannot ",
                                "replay; use try_", function);
        }
        std::vector<std::int32_t> downloaded;
        std::span all(typed_view<const std::int32_t>(info).elements(),
                      static_cast<std::size_t>(info.count));
        if (info.on_gpu) all = downloaded = ndarray(s, info).values<std::int32_t>();
        const auto failed = std::find_if(all.begin(), all.end(), std::identity());
        if (failed == all.end()) return;
        any_dims place = info.shape();
        index_t rest = failed - all.begin();
        for (int axis = place.rank - 1; axis >= 0; rest /= info.extent(axis--))
            place[axis] = rest % info.extent(axis);
        fail(function, "the matrix ", place.rank > 0 ? concat("at ", place, " of the batch ") : "",
             a.shape(), " is ", flaw, ": pivot ", *failed, " of ", a.extent(-1), " is ", rule);
    }

    void refuse_singular(const stream& s, const any_view& info, const spec& a) const {
        run(s, info, a, "singular", "zero");
    }
};

/// The info of matrices that have no elements.
inline ndarray no_failures(const ndarray& x) {
    return zeros(x.stream(), batch_axes(x), dtype::i32);
}

/// `value` with NaN in place of each matrix that failed.
inline ndarray blanked(const ndarray& value, const ndarray& info) {
    return where(per_matrix(info) == 0, value, std::numeric_limits<double>::quiet_NaN());
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
