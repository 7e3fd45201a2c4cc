// map and transpose beside the memory's own speed, and users' lambdas built with plain -O2.

#include "elementwise.hpp"
#include "threaded_memcpy.hpp"

#include <tessel/tessel.hpp>

namespace bench {
namespace {

namespace ts = tessel;
using cpu_stream = ts::basic_stream<ts::cpu>;

struct streaming_problem {
    enum operation { map, transpose };

    operation kind;
    std::int64_t rows, columns;

    streaming_problem(operation which, std::int64_t m, std::int64_t n)
        : kind(which), rows(m), columns(n) {}

    auto zeros() const { return share(ts::zeros<float>(cpu_stream(), {rows, columns})); }
};

constexpr group<streaming_problem> streaming{"streaming"};

job tessel_streaming(const streaming_problem& p) {
    const cpu_stream s;
    const auto x = p.zeros();
    const auto y = p.zeros();
    if (p.kind == streaming_problem::map) {
        return {.run = [=] { ts::map(s, *y, [](float v) { return 2 * v + 1; }, *x); }};
    }
    return {.run = [=] { ts::copy(s, ts::reshape(*y, {p.columns, p.rows}), ts::transpose(*x)); }};
}

template <class F>
job mapping(const lambda_problem& p, F f) {
    const cpu_stream s;
    const auto x = share(ts::upload(s, p.x));
    const auto y = share(ts::clone(s, *x));
    return {.run = [=] { ts::map(s, *y, f, *x); }, .result = [=] { return ts::download(s, *y); }};
}

job tessel_lambda(const lambda_problem& p) {
    if (p.kind == lambda_problem::polynomial) {
        return mapping(p, [](float v) { return (((0.5F * v + 2) * v - 3) * v + 0.25F) * v + 1; });
    }
    if (p.kind == lambda_problem::select) {
        return mapping(p, [](float v) { return ts::select(v > 0, v * v, 0.1F * v); });
    }
    return mapping(p, [](float v) { return ts::exp(v); });
}

const registration added([] {
    const std::int64_t side = small_sizes() ? 64 : 8192;
    const auto add_streaming = [](const char* name, auto kind, std::int64_t rows,
                                  std::int64_t columns) {
        streaming.add_case(name + std::to_string(rows) + 'x' + std::to_string(columns),
                           bytes(8.0 * static_cast<double>(rows * columns)), kind, rows, columns);
    };
    add_streaming("map-", streaming_problem::map, side, side);
    add_streaming("transpose-", streaming_problem::transpose, side, side);
    add_streaming("transpose-", streaming_problem::transpose, side * 5 / 4 + 3, side * 3 / 4 + 1);
    streaming.add("tessel", tessel_streaming);
    streaming.add("memcpy",
                  [](const streaming_problem& p) { return threaded_memcpy(p.rows * p.columns); });

    // These fit the cache, so that the code is timed and not the memory.
    const std::int64_t count = 16 * side;
    const work amount = bytes(8.0 * static_cast<double>(count));
    user_lambda.add_case("polynomial", amount, lambda_problem::polynomial, count);
    user_lambda.add_case("select", amount, lambda_problem::select, count);
    user_lambda.add_case("exp", amount, lambda_problem::exp, count);
    user_lambda.add("tessel", tessel_lambda);
});

} // namespace
} // namespace bench
