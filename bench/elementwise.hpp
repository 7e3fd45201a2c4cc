#pragma once

#include "harness/bench.hpp"
#include "harness/data.hpp"

#include <cstdint>

namespace bench {

/// y = f(x) for a function that a user might write.
struct lambda_problem {
    enum function { polynomial, select, exp };

    function kind;
    floats x;

    lambda_problem(function which, std::int64_t count) : kind(which), x(random_floats(count, 1)) {}
};

inline constexpr group<lambda_problem> user_lambda{"lambda"};

} // namespace bench
