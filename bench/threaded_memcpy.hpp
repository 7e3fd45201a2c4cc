#pragma once

#include "harness/bench.hpp"

#include <tessel/tessel.hpp>

#include <cstring>

namespace bench {

/// The memory's own speed: the C library's copy of `count` floats, on all the threads.
inline job threaded_memcpy(std::int64_t count) {
    const auto both = share(tessel::zeros<float>(tessel::basic_stream<tessel::cpu>(), {2, count}));
    const std::int64_t part = count / threads();
    return {.run = [=] {
        tessel::detail::host::parallel_tasks(threads(), threads(), [&](std::int64_t i, int) {
            float* const from = both->data() + i * part;
            std::memcpy(from + count, from, part * sizeof(float));
        });
    }};
}

} // namespace bench
