// map and transpose beside a device-to-device copy of the same bytes.

#include "cuda/raw_cuda.hpp"
#include "harness/bench.hpp"

#include <tessel/tessel.hpp>

namespace bench {
namespace {

namespace ts = tessel;

struct streaming_problem {
    bool transposes;
    std::int64_t side;

    streaming_problem(bool transposing, std::int64_t length)
        : transposes(transposing), side(length) {}
};

constexpr group<streaming_problem> streaming{"streaming"};

struct affine {
    TESSEL_HD float operator()(float v) const { return 2 * v + 1; }
};

template <class Run>
job on_two_squares(const streaming_problem& p, Run run) {
    const ts::stream s;
    const auto x = share(ts::tensor<float, 2>(s, {p.side, p.side}));
    const auto y = share(ts::tensor<float, 2>(s, {p.side, p.side}));
    ts::random_normal(s, *x, {1});
    return {.run = [=] { run(s, *y, *x); }, .wait = [=] { s.synchronize(); }};
}

const registration added([] {
    const std::int64_t side = small_sizes() ? 64 : 16384;
    const work amount = bytes(8.0 * static_cast<double>(side * side));
    streaming.add_case("map", amount, false, side);
    streaming.add_case("transpose", amount, true, side);
    streaming.add("tessel", [](const streaming_problem& p) {
        return on_two_squares(p, [transposes = p.transposes](auto& s, auto& y, auto& x) {
            if (transposes) return ts::copy(s, y, ts::transpose(x));
            ts::map(s, y, affine{}, x);
        });
    });
    streaming.add("cudaMemcpy", [](const streaming_problem& p) {
        return on_two_squares(p, [](auto& s, auto& y, auto& x) {
            check(cudaMemcpyAsync(y.data(), x.data(), x.size() * sizeof(float),
                                  cudaMemcpyDeviceToDevice, s.native()));
        });
    });
});

} // namespace
} // namespace bench
