#include "dense.hpp"

#include <tessel/tessel.hpp>

namespace bench {
namespace {

namespace ts = tessel;

job tessel_dense(const dense_problem& p) {
    const auto s = std::make_shared<ts::basic_stream<ts::cpu>>();
    const auto x = share(ts::upload(*s, p.x, {p.m, p.k}));
    const auto w = ts::upload(*s, p.w, {p.k, p.n});
    const auto packed = share(ts::pack(*s, w));
    const auto b = share(ts::upload(*s, p.b, {p.n}));
    const auto y = share(ts::tensor<float, 2>(*s, {p.m, p.n}));
    return {.run = [=] { ts::dense(*s, *y, *x, *packed, *b, ts::relu{}); },
            .wait = [=] { s->synchronize(); },
            .result = [=]() -> std::vector<float> { return ts::download(*s, *y); }};
}

const registration added([] {
    add_dense_cases(dense);
    dense.add("tessel", tessel_dense);
});

} // namespace
} // namespace bench
