// Sorting, searching and sets. Sorts are stable, and NaN is greater than any number. Indices are
// int64. `nonzero` and the set functions wait for the device, as their shapes depend on the data.
#pragma once

#include <tessel/ndarray/statistics.hpp>

namespace tessel::inline TESSEL_ARRAYS {

struct sort_options {
    bool descending = false;
};

ndarray sort(const ndarray& x, int axis = -1, const sort_options& options = {});
ndarray argsort(const ndarray& x, int axis = -1, const sort_options& options = {});

struct topk_options {
    bool largest = true;
};

struct topk_result {
    ndarray values;
    ndarray indices;
};

/// The k largest or smallest elements along an axis, the most extreme first.
topk_result topk(const ndarray& x, index_t k, int axis = -1, const topk_options& options = {});

/// The first of equals, or the first NaN. Without an axis, the index is into the flattened array.
ndarray argmax(const ndarray& x, std::optional<int> axis = {}, const reduce_options& options = {});
ndarray argmin(const ndarray& x, std::optional<int> axis = {}, const reduce_options& options = {});

/// For each axis, the indices of the elements that are not zero, in row-major order.
std::vector<ndarray> nonzero(const ndarray& x);

struct searchsorted_options {
    bool right = false;  ///< gives the place after equal elements, and not before them
    ndarray sorter = {}; ///< the indices that sort the vector, if it is not sorted
};

/// Where each key would go in a sorted vector.
ndarray searchsorted(const ndarray& sorted, const array_or_scalar& keys,
                     const searchsorted_options& options = {});

struct unique_all_result {
    ndarray values;          ///< in ascending order; each NaN counts as a value of its own
    ndarray indices;         ///< where each first occurs in the flattened array
    ndarray inverse_indices; ///< for each element, the place of its value
    ndarray counts;
};

struct unique_counts_result {
    ndarray values;
    ndarray counts;
};

struct unique_inverse_result {
    ndarray values;
    ndarray inverse_indices;
};

unique_all_result unique_all(const ndarray& x);
unique_counts_result unique_counts(const ndarray& x);
unique_inverse_result unique_inverse(const ndarray& x);
ndarray unique_values(const ndarray& x);

} // namespace tessel::inline TESSEL_ARRAYS
