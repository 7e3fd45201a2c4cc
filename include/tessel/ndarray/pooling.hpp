// Pooling of images [N, C, spatial...] with 1 to 3 spatial axes. The results are channels-last.
#pragma once

#include <tessel/ndarray/operations.hpp>
#include <tessel/ops/detail/pool_geometry.hpp>

namespace tessel::inline TESSEL_ARRAYS {

/// The largest element of each window, or NaN if it has one. The padding never wins. Of equal
/// elements, the first gets the gradient.
ndarray max_pool(const ndarray& x, const per_axis& kernel_size,
                 const max_pool_options& options = {});

struct max_pool_result {
    ndarray values;
    ndarray indices; ///< int64 positions among the spatial axes, in row-major order
};

max_pool_result max_pool_with_indices(const ndarray& x, const per_axis& kernel_size,
                                      const max_pool_options& options = {});

ndarray avg_pool(const ndarray& x, const per_axis& kernel_size,
                 const avg_pool_options& options = {});

/// These choose the windows so that the result has `output_size`. With 1, they pool globally.
ndarray adaptive_max_pool(const ndarray& x, const per_axis& output_size);
ndarray adaptive_avg_pool(const ndarray& x, const per_axis& output_size);

} // namespace tessel::inline TESSEL_ARRAYS

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Its outputs are y and, if `index_type` is set, the indices of `op::max_pool`.
struct max_pool_op final : operation_of<max_pool_op> {
    max_pool_windows windows;
    std::optional<dtype> index_type;

    const char* name() const override { return "max_pool"; }
    int output_count() const override { return index_type ? 2 : 1; }
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// Its inputs are dy and the indices.
struct max_pool_backward_op final : operation_of<max_pool_backward_op> {
    max_pool_windows windows;
    any_dims shape; ///< of x

    const char* name() const override { return "max_pool_backward"; }
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// Average pooling is linear, so each of its two passes is the other's gradient.
struct avg_pool_op final : operation_of<avg_pool_op> {
    avg_pool_windows windows;
    any_dims shape; ///< of the result
    bool is_backward = false;

    const char* name() const override { return is_backward ? "avg_pool_backward" : "avg_pool"; }
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/ndarray/impl/pooling.hpp>
#endif
