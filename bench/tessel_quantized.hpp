#pragma once

#include "quantized.hpp"

#include <tessel/ops/quantize.hpp>
#include <tessel/tessel.hpp>

namespace bench {

/// X and Y have type `T`.
template <class T, class Activation = tessel::identity>
job tessel_quantized(const quantized_problem& p) {
    namespace ts = tessel;
    const auto s = std::make_shared<ts::stream>();
    const auto x = share(ts::cast<T>(*s, ts::upload(*s, p.x, {p.m, p.k})));
    const auto w = ts::upload(*s, p.w, {p.n, p.k});
    const auto layers = std::make_shared<std::vector<ts::quantized<>>>();
    for (std::int64_t i = 0; i < p.layers; ++i)
        layers->push_back(ts::quantize(*s, ts::transpose(w), {.bits = p.bits}));
    const auto y = share(ts::tensor<T, 2>(*s, {p.m, p.n}));
    return {.run =
                [=] {
                    for (const auto& layer : *layers) ts::dense(*s, *y, *x, layer, Activation{});
                },
            .wait = [=] { s->synchronize(); },
            .result = [=]() -> std::vector<float> {
                return ts::download(*s, ts::cast<float>(*s, *y));
            }};
}

} // namespace bench
