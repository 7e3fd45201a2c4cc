// The same functions as plain OpenMP loops. This file is built once for each instruction set, and
// takes part when that is the one that tessel uses.

#include "elementwise.hpp"

#include <tessel/backend/cpu/system/isa.hpp>
#include <tessel/core/math.hpp>

namespace bench {
namespace {

template <class F>
void loop(float* to, const float* from, std::ptrdiff_t count, F f) {
#pragma omp parallel for simd num_threads(threads())
    for (std::ptrdiff_t i = 0; i < count; ++i) to[i] = f(from[i]);
}

template <class F>
job looping(const lambda_problem& p, F f) {
    const auto y = std::make_shared<floats>(p.x.size());
    return {.run = [=, &p] { loop(y->data(), p.x.data(), std::ssize(p.x), f); },
            .result = [=] { return std::vector<float>(y->begin(), y->end()); }};
}

job openmp_lambda(const lambda_problem& p) {
    if (p.kind == lambda_problem::polynomial) {
        return looping(p, [](float v) { return (((0.5F * v + 2) * v - 3) * v + 0.25F) * v + 1; });
    }
    if (p.kind == lambda_problem::select) {
        return looping(p, [](float v) { return tessel::select(v > 0, v * v, 0.1F * v); });
    }
    return looping(p, [](float v) { return tessel::exp(v); });
}

const registration added([] {
    namespace host = tessel::detail::host;
    if (host::active_isa() == host::isa::LOOP_ISA) user_lambda.add("OpenMP", openmp_lambda);
});

} // namespace
} // namespace bench
