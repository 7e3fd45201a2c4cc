// Reductions and running totals. Without axes, a reduction covers the whole array.
#pragma once

#include <tessel/ndarray/array.hpp>

namespace tessel::inline TESSEL_ARRAYS {

struct reduce_options {
    bool keepdims = false; ///< each reduced axis stays, with one element
};

struct sum_options {
    std::optional<dtype> type = {}; ///< by default that of the array, but 64 bits for integers
    bool keepdims = false;
};

struct variance_options {
    double correction = 0; ///< is taken from the number of elements; 1 is Bessel's
    bool keepdims = false;
};

ndarray sum(const ndarray& x, const axis_list& axes = {}, const sum_options& options = {});
ndarray prod(const ndarray& x, const axis_list& axes = {}, const sum_options& options = {});
ndarray mean(const ndarray& x, const axis_list& axes = {}, const reduce_options& options = {});
ndarray variance(const ndarray& x, const axis_list& axes = {},
                 const variance_options& options = {});
ndarray stddev(const ndarray& x, const axis_list& axes = {}, const variance_options& options = {});

/// These keep NaN, and refuse an empty axis. Equal elements share the gradient.
ndarray amax(const ndarray& x, const axis_list& axes = {}, const reduce_options& options = {});
ndarray amin(const ndarray& x, const axis_list& axes = {}, const reduce_options& options = {});

ndarray all(const ndarray& x, const axis_list& axes = {}, const reduce_options& options = {});
ndarray any(const ndarray& x, const axis_list& axes = {}, const reduce_options& options = {});
ndarray count_nonzero(const ndarray& x, const axis_list& axes = {},
                      const reduce_options& options = {});

struct cumulative_options {
    std::optional<dtype> type = {}; ///< as in `sum_options`
    bool include_initial = false;   ///< puts 0 or 1 in front
};

/// Only a vector may leave out the axis.
ndarray cumulative_sum(const ndarray& x, std::optional<int> axis = {},
                       const cumulative_options& options = {});
ndarray cumulative_prod(const ndarray& x, std::optional<int> axis = {},
                        const cumulative_options& options = {});

struct diff_options {
    int n = 1; ///< how many times
    ndarray prepend = {};
    ndarray append = {};
};

/// Each element less the one before it.
ndarray diff(const ndarray& x, int axis = -1, const diff_options& options = {});

} // namespace tessel::inline TESSEL_ARRAYS
