// Files, DLPack and printing with GPU memory. None of them needs nvcc.
#include "support/catch.hpp"
#include "support/dlpack.hpp"

#include <tessel/io/array_file.hpp>
#include <tessel/io/dlpack.hpp>
#include <tessel/io/print.hpp>
#include <tessel/runtime/device.hpp>

#include <sstream>

namespace ts = tessel;

TEST_CASE("a column-major file loads into GPU memory, and prints from there") {
    const ts::stream s;
    std::ostringstream out;
    out << ts::load_tensor<double, 2>(s, ts::array_file(TESSEL_TEST_DATA "/files/fortran.npy"));
    CHECK(out.str() == "float64 [3, 2]\n[[   -1,  1.25],\n [-0.25,     2],\n [  0.5,  2.75]]");
}

TEST_CASE("a GPU tensor is lent in order on the consumer's stream") {
    const ts::stream s;
    const ts::stream consumer;
    const auto source = ts::upload(s, std::vector<float>{1, 2});
    auto* const lent = ts::to_dlpack<DLManagedTensorVersioned>(consumer, ts::clone(s, source));
    CHECK(lent->dl_tensor.device.device_type == kDLCUDA);
    float seen[2] = {};
    CHECK(cudaMemcpyAsync(seen, lent->dl_tensor.data, sizeof seen, cudaMemcpyDeviceToHost,
                          consumer.native()) == cudaSuccess);
    consumer.synchronize();
    CHECK(seen[1] == 2);
    CHECK_THROWS_WITH((ts::from_dlpack<float, 1>(ts::basic_stream<ts::cpu>(), lent)),
                      "from_dlpack: the tensor is on cuda:0, but the stream is on cpu:0");

    for (const ts::memory kind : {ts::memory::pinned, ts::memory::managed}) {
        ts::buffer<float> x(s, 2, kind);
        ts::copy(s, x, source);
        auto* const shared = ts::to_dlpack<DLManagedTensor>(s, x);
        CHECK(shared->dl_tensor.device.device_type ==
              (kind == ts::memory::pinned ? kDLCUDAHost : kDLCUDAManaged));
        CHECK(ts::download(s, ts::from_dlpack<float, 1>(s, shared)) == std::vector<float>{1, 2});
    }
}

TEST_CASE("borrowed GPU memory goes back only when every stream has finished with it") {
    const ts::stream s;
    const ts::stream second;
    const auto source = ts::upload(s, std::vector<float>{3, 4});
    const std::size_t before = ts::memory_pool(s).statistics().used;
    void* memory = nullptr;
    REQUIRE(cudaMallocManaged(&memory, 2 * sizeof(float)) == cudaSuccess);
    std::int64_t extent = 2;
    float at_return = 0;
    DLManagedTensor managed{{memory, {kDLCUDA, 0}, 1, {2, 32, 1}, &extent, nullptr, 0},
                            &at_return,
                            [](DLManagedTensor* self) {
                                *static_cast<float*>(self->manager_ctx) =
                                    static_cast<float*>(self->dl_tensor.data)[1];
                            }};
    ts::copy(second, ts::from_dlpack<float, 1>(s, &managed), source);
    CHECK(at_return == 4);
    CHECK(ts::memory_pool(s).statistics().used == before);
    managed.dl_tensor.device.device_id = 1;
    CHECK_THROWS_WITH((ts::from_dlpack<float, 1>(s, &managed)),
                      "from_dlpack: the tensor is on cuda:1, but the stream is on cuda:0");
    CHECK(cudaFree(memory) == cudaSuccess);
}
