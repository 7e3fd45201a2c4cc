// The AMX kernel for block formats, on a model of its instructions. No public call reaches the
// model, so this calls the back end.

#include "quantized/blocks.hpp"
#include "support/matrix_models.hpp"

namespace {

template <int Bits>
void check_blocks_on_amx_model(block_format format, index_t k) {
    namespace host = ts::detail::host;
    using kernel = host::low_bit::amx_kernel<matrix_models::amx, Bits>;
    constexpr host::low_bit::kernel_set::sized only{
        host::amx_side, host::kernel_for<kernel, matrix_models::wide>()};
    const host::low_bit::kernel_set kernels{
        {only, only, only, only},
        host::enter_amx<matrix_models::amx, kernel::slice_steps>,
        matrix_models::amx::release};
    constexpr index_t m = 19, n = 20;
    const ts::stream s;
    dice d(1910);
    const packed_blocks w(s, d, format, n, k);
    const std::vector<double> values = rows_of_bytes(d, m, k);
    const auto x = matrix_from(s, values, {m, k});
    ts::tensor<float, 2> y(s, {m, n});
    const ts::detail::block_gemm_problem p{reinterpret_cast<const std::byte*>(w.words.data()),
                                           w.matrix.layout(),
                                           m,
                                           x.data(),
                                           k,
                                           y.data(),
                                           n,
                                           nullptr,
                                           nullptr,
                                           0};
    host::gemm(queue_of(s), p, ts::identity{}, kernels);
    CAPTURE(format);
    check_close(fetch(s, y), w.times(values, m), {1e-6 * std::sqrt(k), 1e-6});
}

} // namespace

TEST_CASE("products with block formats run on the model of AMX") {
    check_blocks_on_amx_model<5>(block_format::q5_1, 672);
    check_blocks_on_amx_model<6>(block_format::q6_k, 256);
}
