#include "support/checks.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <numeric>

namespace {

__global__ void reverse_through_shared(float* to, ts::tensor_view<const float, 1> from, int count) {
    extern __shared__ float staged[];
    for (int i = threadIdx.x; i < count; i += blockDim.x) staged[count - 1 - i] = from(i);
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = staged[i];
}

__global__ void double_natively(ts::half* h, ts::bfloat16* b) {
    const __half native_half = *h;
    const __nv_bfloat16 native_bfloat16 = *b;
    *h = __hadd(native_half, native_half);
    *b = __float2bfloat16(2 * __bfloat162float(native_bfloat16));
}

} // namespace

TEST_CASE("a raw kernel takes tensors, and more than 48 KiB of shared memory") {
    const ts::stream s;
    constexpr int count = 15'000;
    std::vector<float> host(count);
    std::iota(host.begin(), host.end(), 0.0F);
    const auto from = ts::upload(s, host);
    std::reverse(host.begin(), host.end());
    for (const mode how : both_modes) {
        auto to = ts::zeros<float>(s, {count});
        run(s, how, [&] {
            ts::launch(s, {1, 256, count * sizeof(float)}, reverse_through_shared, to, from, count);
        });
        check_close(fetch(s, to), as_doubles(host));
    }
}

TEST_CASE("a raw launch that the device cannot run is refused, and the stream goes on") {
    const ts::stream s;
    auto x = ts::zeros<float>(s, {4});
    const auto from = ts::upload(s, std::vector<float>{1, 2, 3, 4});
    const auto launch = [&](ts::launch_shape shape, ts::tensor_view<float, 1> to) {
        ts::launch(s, shape, reverse_through_shared, to, from, 4);
    };
    check_refused([&] { launch({1, 2048, 16}, x); }, {"2048 threads"});
    check_refused([&] { launch({1, 32, 1 << 20}, x); }, {"1048576 bytes of shared memory"});
    check_refused([&] { launch({{1, 70000}, 32, 16}, x); }, {"65535"});
    check_refused([&] { launch({1, 32, 16}, ts::slice(x, 0, 0, 4, 2)); }, {"pointer"});
    launch({0, 32, 16}, x);
    check_close(fetch(s, x), {0, 0, 0, 0});
    launch({1, 32, 16}, x);
    check_close(fetch(s, x), {4, 3, 2, 1});
}

TEST_CASE("the 16-bit types convert to and from CUDA's") {
    const ts::stream s;
    auto h = ts::upload(s, std::vector<ts::half>{__float2half(1.5F)});
    auto b = ts::upload(s, std::vector<ts::bfloat16>{__float2bfloat16(-3.0F)});
    ts::launch(s, {1, 1}, double_natively, h, b);
    const __half native = ts::item(s, h);
    CHECK(__half2float(native) == 3);
    CHECK(float{ts::item(s, b)} == -6);
}
