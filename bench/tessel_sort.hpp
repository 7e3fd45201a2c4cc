#pragma once

#include "sort.hpp"

#include <tessel/ops/sort.hpp>

namespace bench {

/// On the program's default back end.
inline job tessel_sort(const sort_problem& p) {
    namespace ts = tessel;
    const ts::stream s;
    const auto keys = share(ts::upload(s, p.keys));
    const auto values = share(ts::upload(s, p.values));
    const auto keys_out = share(ts::buffer<float>(s, keys->size()));
    const auto values_out = share(ts::buffer<float>(s, values->size()));
    const auto run = [=] {
        if (values->empty()) return ts::sort(s, *keys_out, *keys);
        ts::sort_by_key(s, *keys_out, *values_out, *keys, *values);
    };
    return {.run = run,
            .wait = [=] { s.synchronize(); },
            .result = [=] { return ts::download(s, values->empty() ? *keys_out : *values_out); }};
}

} // namespace bench
