// Each of the GPU's methods, at shapes that are chosen to reach it.
//
// Where cuDNN is installed, this program links it. All of the group's tests then run once with
// TESSEL_TEST_USE_CUDNN set, and otherwise without cuDNN.

#include "support/exact_conv.hpp"

#ifdef TESSEL_BACKEND_CUDA
#ifdef TESSEL_TEST_CUDNN
#include <tessel/cudnn.hpp>

namespace {

const bool cudnn_started_on = ts::use_cudnn(std::getenv("TESSEL_TEST_USE_CUDNN") != nullptr);

} // namespace

TEST_CASE("cuDNN is on from the start, and use_cudnn gives the previous setting") {
    CHECK(cudnn_started_on);
    const bool before = ts::use_cudnn(false);
    CHECK(!ts::use_cudnn(true));
    CHECK(ts::use_cudnn(before));
}
#endif

TEST_CASE("each method of the GPU gives the exact sums", "[product]") {
    check_gpu_methods<float>();
    check_gpu_methods<ts::half>();
}

TEST_CASE("im2col goes through a large image in chunks") {
    const exact_conv<float> c{{}, {.in = 4, .out = 1, .size = 74, .kernel = 7}};
    c.check(/*round=*/1);
}

TEST_CASE("a float convolution is cut to TF32 only on request", "[product]") {
    const ts::stream s;
    const float fine = 1 + 0x1p-12F;
    const auto x = ts::upload(s, std::vector<float>(16, fine), {1, 4, 2, 2});
    const auto w = ts::upload(s, std::vector<float>(64, 1.0F), {4, 4, 2, 2});
    auto y = ts::zeros<float>(s, {1, 4, 1, 1});
    ts::conv(s, y, x, w);
    check_close(fetch(s, y), std::vector<double>(4, 16 * fine), exactly);
    ts::conv(s, y, x, w, {.tf32 = true}); // This permits the cut, but does not demand it.
    check_close(fetch(s, y), std::vector<double>(4, 16), {0x1p-8});
}

TEST_CASE("a GPU refuses an axis that its 32-bit positions cannot span") {
    const ts::stream s;
    const auto x = ts::zeros<float>(s, {1, 1, 4});
    const auto w = ts::zeros<float>(s, {1, 1, 1});
    auto y = ts::zeros<float>(s, {1, 1, 1});
    check_refused([&] { ts::conv(s, y, x, w, {.stride = 1 << 30}); }, {"conv", "2^29"});
}
#endif
