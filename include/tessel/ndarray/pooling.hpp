// Pooling of images [N, C, spatial...] with 1 to 3 spatial axes. The results are channels-last.
#pragma once

#include <tessel/ndarray.hpp>
#include <tessel/ops/detail/pool_options.hpp>

namespace tessel::inline TESSEL_ARRAYS {

/// The largest element of each window, or NaN if it has one. The padding never wins. Of equal
/// elements, the first gets the gradient.
ndarray max_pool(const ndarray& x, const spatial_sizes& kernel_size,
                 const max_pool_options& options = {});

struct max_pool_result {
    ndarray values;
    ndarray indices; ///< int64 positions among the spatial axes, in row-major order
};

max_pool_result max_pool_with_indices(const ndarray& x, const spatial_sizes& kernel_size,
                                      const max_pool_options& options = {});

ndarray avg_pool(const ndarray& x, const spatial_sizes& kernel_size,
                 const avg_pool_options& options = {});

/// These choose the windows so that the result has `output_size`. With 1, they pool globally.
ndarray adaptive_max_pool(const ndarray& x, const spatial_sizes& output_size);
ndarray adaptive_avg_pool(const ndarray& x, const spatial_sizes& output_size);

} // namespace tessel::inline TESSEL_ARRAYS
