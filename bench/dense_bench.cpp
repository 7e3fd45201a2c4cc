#include "dense.hpp"

#include <tessel/tessel.hpp>

namespace bench {
namespace {

namespace ts = tessel;

/// bfloat16 weights beside float ones, where the time goes to reading them.
constexpr group<dense_problem> dense_narrow{"dense-bfloat16", 2e-2};

template <class T, bool Packed>
job tessel_dense(const dense_problem& p) {
    const ts::stream s;
    const auto x = share(ts::cast<T>(s, ts::upload(s, p.x, {p.m, p.k})));
    const auto w = [&] {
        auto plain = ts::cast<T>(s, ts::upload(s, p.w, {p.k, p.n}));
        if constexpr (Packed) {
            return share(ts::pack(s, plain));
        } else {
            return share(std::move(plain));
        }
    }();
    const auto b = share(ts::upload(s, p.b, {p.n}));
    const auto y = share(ts::tensor<float, 2>(s, {p.m, p.n}));
    return {.run = [=] { ts::dense(s, *y, *x, *w, *b, ts::relu{}); },
            .result = [=]() -> std::vector<float> { return ts::download(s, *y); }};
}

const registration added([] {
    for (const auto& each : {dense, dense_plain}) {
        add_dense_cases(each);
        if (!small_sizes()) add_dense_cases(each, further_shapes);
    }
    dense.add("tessel", tessel_dense<float, true>);
    dense_plain.add("tessel", tessel_dense<float, false>);

    add_dense_cases(dense_narrow, {{1, 4096, 4096}, {8, 4096, 4096}, {256, 1024, 1024}});
    dense_narrow.add("tessel", tessel_dense<ts::bfloat16, true>);
    dense_narrow.add("float", tessel_dense<float, true>);
});

} // namespace
} // namespace bench
