#include "support/operand.hpp"

namespace {

template <class T>
void check_large_transpose(index_t rows, index_t columns, index_t offset) {
    const ts::stream s;
    std::vector<T> from(rows * columns);
    std::iota(from.begin(), from.end(), T{1});
    std::vector<T> to(rows * (columns + offset));
    const auto padded = ts::host_view(to, {rows, columns + offset});
    ts::copy(s, ts::slice(padded, 1, offset, offset + columns),
             ts::transpose(ts::host_view(from, {columns, rows})));
    index_t wrong = 0;
    for (index_t i = 0; i < rows; ++i) {
        for (index_t j = -offset; j < columns; ++j) {
            wrong +=
                to[i * (columns + offset) + offset + j] != (j < 0 ? 0 : from[j * rows + i]) ? 1 : 0;
        }
    }
    CHECK(wrong == 0);
}

} // namespace

TEST_CASE("transposes beyond the cache are right at any alignment") {
    check_large_transpose<float>(2048, 2048, 0);
    check_large_transpose<float>(517, 8300, 3);
    check_large_transpose<double>(1555, 1391, 2);
}

TEST_CASE("a repeating run of large temporaries stops asking the system for memory") {
    const ts::stream s;
    const ts::memory_pool pool(s);
    std::size_t asked = 0;
    for (int round = 0; round < 3; ++round) {
        asked = pool.statistics().system_allocations;
        for (const index_t megabytes : {400, 300, 230, 180, 140, 110, 85}) {
            const ts::buffer<char> temporary(s, megabytes << 20);
        }
    }
    CHECK(pool.statistics().system_allocations == asked);
    pool.trim();
}
