#pragma once

#include "harness/bench.hpp"
#include "harness/data.hpp"

#include <cstdint>
#include <string>
#include <vector>

namespace bench {

/// A stable sort of random float keys, alone or with float values, that leaves its input as it is.
struct sort_problem {
    floats keys;
    floats values; ///< empty for keys alone

    sort_problem(std::int64_t count, bool by_key)
        : keys(random_floats(count, 1)), values(random_floats(by_key ? count : 0, 2)) {}
};

inline constexpr group<sort_problem> sorting{"sort", 0};

inline void add_sort_cases(const std::vector<std::int64_t>& counts) {
    for (const bool by_key : {false, true}) {
        for (const std::int64_t count : small_sizes() ? std::vector<std::int64_t>{1000} : counts) {
            sorting.add_case((by_key ? "pairs-" : "keys-") + std::to_string(count),
                             bytes(static_cast<double>(count) * (by_key ? 8 : 4)), count, by_key);
        }
    }
}

} // namespace bench
