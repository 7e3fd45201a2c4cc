#include "support/checks.hpp"

#include <tessel/runtime/thrust.cuh>

#include <thrust/reduce.h>
#include <thrust/scan.h>

TEST_CASE("Thrust runs on our tensors, stream and pool, without waiting") {
    const ts::stream s;
    ts::memory_pool<> pool(s);
    for (const mode how : both_modes) {
        const auto x = ts::upload(s, std::vector<int>{1, 2, 3, 4, 5, 6}, {2, 3});
        ts::buffer<int> totals(s, 6);
        pool.reset_peak();
        const std::size_t used = pool.statistics().used;
        run(s, how, [&] {
            thrust::inclusive_scan(ts::thrust_policy(s), ts::thrust_begin(x), ts::thrust_end(x),
                                   ts::thrust_begin(totals));
        });
        CHECK(pool.statistics().peak > used);
        CHECK(pool.statistics().used == used);
        CHECK(thrust::reduce(ts::thrust_policy(s), ts::thrust_begin(totals),
                             ts::thrust_end(totals)) == 56);
        check_close(fetch(s, totals), {1, 3, 6, 10, 15, 21});
        check_refused([&] { ts::thrust_begin(ts::transpose(x)); }, {"not contiguous"});
    }
}

TEST_CASE("Thrust is refused a stream of another GPU than the current one") {
    if (ts::devices().size() < 2) {
        WARN("skipped: this needs two GPUs");
        return;
    }
    check_refused([] { ts::thrust_policy(ts::stream(1)); }, {"GPU 1", "cudaSetDevice"});
}
