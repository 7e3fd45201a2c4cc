// Thrust's OpenMP back end, if its headers were found. It sorts in place, so a run starts by
// copying.

#ifdef BENCH_WITH_THRUST

#include "sort.hpp"

#include <omp.h>
#include <thrust/copy.h>
#include <thrust/sort.h>
#include <thrust/system/omp/execution_policy.h>

namespace bench {
namespace {

job thrust_sort(const sort_problem& p) {
    const auto keys = share(p.keys);
    const auto values = share(p.values);
    const auto run = [&p, keys, values] {
        const auto& policy = thrust::omp::par;
        float* const first = keys->data();
        float* const last = thrust::copy_n(policy, p.keys.data(), p.keys.size(), first);
        if (values->empty()) return thrust::stable_sort(policy, first, last);
        thrust::copy_n(policy, p.values.data(), p.values.size(), values->data());
        thrust::stable_sort_by_key(policy, first, last, values->data());
    };
    const auto sorted = values->empty() ? keys : values;
    return {.run = run,
            .result = [=] { return std::vector<float>(sorted->begin(), sorted->end()); }};
}

const registration added([] {
    omp_set_num_threads(threads());
    sorting.add("Thrust", thrust_sort);
});

} // namespace
} // namespace bench

#endif
