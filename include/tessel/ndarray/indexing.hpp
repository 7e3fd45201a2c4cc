// Reading and writing by arrays of indices. Negative indices count from the back. An index out of
// range is skipped, and the next call that waits for a value throws `invalid_argument`.
#pragma once

#include <tessel/ndarray/array.hpp>

namespace tessel::inline TESSEL_ARRAYS {

/// The axes of `indices` take the place of `axis`, which only a vector may leave out.
ndarray take(const ndarray& x, const ndarray& indices, std::optional<int> axis = {});

/// For a matrix and axis 1, element (i, j) is `x[i, indices[i, j]]`. The other axes broadcast.
ndarray take_along_axis(const ndarray& x, const ndarray& indices, int axis = -1);

/// How a scattered value meets the element that is there. With `replace`, the last value wins.
enum class scatter_mode { replace, add, min, max };

struct scatter_options {
    scatter_mode mode = scatter_mode::replace;
};

/// The reverse of `take`: a copy of `x` with `updates` at the indices along `axis`. A GPU adds
/// floats in no fixed order.
ndarray scatter(const ndarray& x, const ndarray& indices, const array_or_scalar& updates,
                int axis = 0, const scatter_options& options = {});

/// The reverse of `take_along_axis`. The other axes of `indices` broadcast to those of `x`.
ndarray scatter_along_axis(const ndarray& x, const ndarray& indices, const array_or_scalar& updates,
                           int axis = -1, const scatter_options& options = {});

/// Group-by: row k of the result combines the rows i of `x` whose `groups[i]` is k. The groups need
/// not be sorted. An empty one gives 0, NaN, the type's highest value or its lowest.
ndarray segment_sum(const ndarray& x, const ndarray& groups, index_t group_count);
ndarray segment_mean(const ndarray& x, const ndarray& groups, index_t group_count);
ndarray segment_min(const ndarray& x, const ndarray& groups, index_t group_count);
ndarray segment_max(const ndarray& x, const ndarray& groups, index_t group_count);

} // namespace tessel::inline TESSEL_ARRAYS
