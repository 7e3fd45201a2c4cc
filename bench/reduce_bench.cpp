// Reductions of an array beyond the cache, beside a threaded memcpy that moves as many bytes: it
// reads one half of the array, and writes as much.

#include "harness/bench.hpp"
#include "harness/data.hpp"
#include "threaded_memcpy.hpp"

#include <tessel/ops/reduce.hpp>

namespace bench {
namespace {

namespace ts = tessel;

enum class reduction { sum, max, row_sums, column_sums };

struct reduce_problem {
    reduction kind;
    std::int64_t rows;
    floats x;

    reduce_problem(reduction what, std::int64_t row_count, std::int64_t count)
        : kind(what), rows(row_count), x(random_floats(count, 1)) {}
};

constexpr group<reduce_problem> reduce{"reduce"};

job tessel_reduce(const reduce_problem& p) {
    const ts::stream s;
    const auto x = share(ts::upload(s, p.x, {p.rows, p.x.size() / p.rows}));
    const int axis = p.kind == reduction::column_sums ? 0 : 1;
    const auto out = share(ts::buffer<float>(s, x->extent(1 - axis)));
    return {.run = [=, kind = p.kind] {
        if (kind == reduction::sum) return ts::sum(s, ts::at(*out, 0, 0), *x);
        if (kind == reduction::max) return ts::max(s, ts::at(*out, 0, 0), *x);
        ts::sum(s, *out, *x, axis);
    }};
}

const registration added([] {
    const std::int64_t side = small_sizes() ? 64 : 8192;
    const std::int64_t count = side * side;
    const work read = bytes(static_cast<double>(count * sizeof(float)));
    reduce.add_case("sum", read, reduction::sum, 1, count);
    reduce.add_case("max", read, reduction::max, 1, count);
    reduce.add_case("rows", read, reduction::row_sums, side, count);
    reduce.add_case("3-long-rows", read, reduction::row_sums, 3, count / 3 * 3);
    reduce.add_case("columns", read, reduction::column_sums, side, count);
    reduce.add_case("64-long-columns", read, reduction::column_sums, count / 64, count);
    reduce.add("tessel", tessel_reduce);
    reduce.add("memcpy",
               [](const reduce_problem& p) { return threaded_memcpy(std::ssize(p.x) / 2); });
});

} // namespace
} // namespace bench
