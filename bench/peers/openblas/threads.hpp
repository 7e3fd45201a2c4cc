#pragma once

#include "harness/bench.hpp"

#include <cblas.h>

namespace bench {

/// OpenBLAS's LAPACK uses threads even for matrices on which they make it many times slower, so it
/// counts with the faster of one thread and all.
template <class Problem, class Make>
void add_lapack(const group<Problem>& table, Make make) {
    openblas_set_num_threads(threads());
    table.add("OpenBLAS:all-threads", make);
    table.add("OpenBLAS:one-thread", [make](const Problem& p) {
        job alone = make(p);
        alone.run = [run = alone.run, all = threads()] {
            openblas_set_num_threads(1);
            run();
            openblas_set_num_threads(all);
        };
        return alone;
    });
}

} // namespace bench
