// Reduce, scan and sort beside raw CUB, whose temporary storage is allocated beforehand.

#include "cuda/raw_cuda.hpp"
#include "tessel_sort.hpp"

#include <tessel/ops/reduce.hpp>
#include <tessel/ops/scan.hpp>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

namespace bench {
namespace {

namespace ts = tessel;

struct array_problem {
    floats x;

    explicit array_problem(std::int64_t count) : x(random_floats(count, 1)) {}
};

constexpr group<array_problem> reduce{"reduce", 1e-3};
constexpr group<array_problem> scan{"scan", 1e-3};

/// `call(s, out, x)` writes `results` floats.
template <class Call>
job tessel_job(const floats& input, std::size_t results, Call call) {
    const ts::stream s;
    const auto x = share(ts::upload(s, input));
    const auto out = share(ts::buffer<float>(s, results));
    return {.run = [=] { call(s, *out, *x); },
            .wait = [=] { s.synchronize(); },
            .result = [=] { return ts::download(s, *out); }};
}

/// `call(scratch, bytes, x, out, length, stream)` writes `results` floats.
template <class Call>
job cub_job(const floats& input, std::size_t results, Call call) {
    const auto stream = raw_stream();
    const auto x = raw_upload<float>(stream.get(), input);
    const auto out = raw_allocate<float>(results);
    const auto length = static_cast<int>(input.size());
    const auto on = [=](void* scratch, std::size_t size) {
        check(call(scratch, size, x.get(), out.get(), length, stream.get()));
        return size;
    };
    const std::size_t size = on(nullptr, 0);
    const auto scratch = raw_allocate<char>(size);
    return {.run = [=] { on(scratch.get(), size); },
            .wait = [=] { check(cudaStreamSynchronize(stream.get())); },
            .result = [=] { return raw_download(stream.get(), out.get(), results); }};
}

job cub_sort(const sort_problem& p) {
    const std::size_t count = p.keys.size();
    if (p.values.empty()) {
        return cub_job(p.keys, count,
                       [](void* scratch, std::size_t& size, const float* keys, float* out,
                          int length, cudaStream_t stream) {
                           return cub::DeviceRadixSort::SortKeys(scratch, size, keys, out, length,
                                                                 0, 32, stream);
                       });
    }
    const auto keys = raw_upload<float>(raw_stream().get(), p.keys);
    const auto keys_out = raw_allocate<float>(count);
    return cub_job(p.values, count,
                   [=](void* scratch, std::size_t& size, const float* values, float* out,
                       int length, cudaStream_t stream) {
                       return cub::DeviceRadixSort::SortPairs(scratch, size, keys.get(),
                                                              keys_out.get(), values, out, length,
                                                              0, 32, stream);
                   });
}

const registration added([] {
    using counts = std::vector<std::int64_t>;
    for (const std::int64_t count : small_sizes() ? counts{10'000} : counts{1 << 20, 1 << 26}) {
        const auto size = static_cast<double>(count * sizeof(float));
        reduce.add_case(std::to_string(count), bytes(size), count);
        scan.add_case(std::to_string(count), bytes(2 * size), count);
    }
    add_sort_cases({1 << 20, 1 << 25});

    reduce.add("tessel", [](const array_problem& p) {
        return tessel_job(p.x, 1,
                          [](auto& s, auto& out, auto& x) { ts::sum(s, ts::at(out, 0, 0), x); });
    });
    reduce.add("CUB", [](const array_problem& p) {
        return cub_job(p.x, 1, [](auto&&... args) { return cub::DeviceReduce::Sum(args...); });
    });
    scan.add("tessel", [](const array_problem& p) {
        return tessel_job(p.x, p.x.size(), [](auto&... args) { ts::inclusive_scan(args...); });
    });
    scan.add("CUB", [](const array_problem& p) {
        return cub_job(p.x, p.x.size(),
                       [](auto&&... args) { return cub::DeviceScan::InclusiveSum(args...); });
    });
    sorting.add("tessel", tessel_sort);
    sorting.add("CUB", cub_sort);
});

} // namespace
} // namespace bench
