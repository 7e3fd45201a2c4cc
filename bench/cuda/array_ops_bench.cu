// Elementwise ops, random numbers, reductions, sorts and scans.

#include "cuda/op_table.hpp"

#include <tessel/ops/algorithms.hpp>
#include <tessel/ops/dense_backward.hpp>
#include <tessel/ops/dropout.hpp>
#include <tessel/ops/language.hpp>

namespace bench::ops {
namespace {

struct times {
    TESSEL_HD float operator()(float a, float b) const { return a * b; }
};

struct is_positive {
    TESSEL_HD bool operator()(float v) const { return v > 0; }
};

void add_elementwise(const table& t) {
    using M = matrices<bf16>;
    using F = matrices<float>;
    const shapes big{{16384, 4096}};
    t.add<M>("cast", big, bytes(6), [](M& o) { ts::cast(o.s, o.y, o.wide); });
    t.add<M>("fill", big, bytes(2), [](M& o) { ts::fill(o.s, o.y, 1.5F); });
    t.add<M>("map", big, bytes(6), [](M& o) { ts::map(o.s, o.y, times{}, o.x, o.dy); });
    t.add<M>("map_broadcast", big, bytes(4),
             [](M& o) { ts::map(o.s, o.y, times{}, o.x, o.gamma); });
    t.add<M>("transpose", {{8192, 8192}}, bytes(4),
             [](M& o) { ts::copy(o.s, o.y, ts::transpose(o.x)); });
    t.add<M>("gated", big, bytes(6), [](M& o) { ts::gated(o.s, o.y, o.x, o.dy); });
    t.add<M>("dropout", big, bytes(4), [](M& o) { ts::dropout(o.s, o.y, o.x, 0.1, o.key); });
    t.add<M>("gelu_backward", big, bytes(6),
             [](M& o) { ts::activation_backward(o.s, o.y, o.dy, o.x, ts::gelu{}); });
    t.add<M>("gelu_bias_backward", big, bytes(6),
             [](M& o) { ts::activation_backward(o.s, o.y, o.dbeta, o.dy, o.x, ts::gelu{}); });
    t.add<F>("random_bits", big, bytes(4), [](F& o) { ts::random_bits(o.s, o.integers, o.key); });
    t.add<F>("random_uniform", big, bytes(4), [](F& o) { ts::random_uniform(o.s, o.y, o.key); });
    t.add<F>("random_normal", big, bytes(4), [](F& o) { ts::random_normal(o.s, o.y, o.key); });
    using D = matrices<double>;
    t.add<D>("random_uniform53", big, bytes(8),
             [](D& o) { ts::random_uniform53(o.s, o.y, o.key); });
    t.add<D>("random_normal53", big, bytes(8), [](D& o) { ts::random_normal53(o.s, o.y, o.key); });
    t.add<F>("random_permutation", {{1 << 22, 1}}, bytes(8),
             [](F& o) { ts::random_permutation(o.s, o.indices, o.key); });
}

// algorithms_bench.cu has the sum of a vector, the inclusive scan and the sorts.
void add_algorithms(const table& t) {
    using M = matrices<float>;
    const shapes big{{16384, 4096}};
    t.add<M>("sum_rows", big, bytes(4), [](M& o) { ts::sum(o.s, o.per_row, o.x, 1); });
    t.add<matrices<bf16>>("sum_rows", {{1 << 20, 64}, {16384, 4096}}, bytes(2),
                          [](matrices<bf16>& o) { ts::sum(o.s, o.per_row, o.x, 1); });
    t.add<M>("sum_columns", big, bytes(4), [](M& o) { ts::sum(o.s, o.per_column, o.x, 0); });
    t.add<M>("mean_rows", big, bytes(4), [](M& o) { ts::mean(o.s, o.per_row, o.x, 1); });
    t.add<M>("norm", big, bytes(4), [](M& o) { ts::norm(o.s, o.total, o.x); });
    t.add<M>("min", big, bytes(4), [](M& o) { (ts::min)(o.s, o.total, o.x); });
    t.add<M>("max_rows", big, bytes(4), [](M& o) { (ts::max)(o.s, o.per_row, o.x, 1); });
    t.add<M>("argmin", big, bytes(4), [](M& o) { ts::argmin(o.s, o.count, o.x); });
    t.add<M>("argmax_rows", big, bytes(4), [](M& o) { ts::argmax(o.s, o.indices, o.x); });
    t.add<M>("reduce", big, bytes(4), [](M& o) { ts::reduce(o.s, o.total, o.dy, 1, times{}); });
    t.add<M>("dot", big, bytes(8),
             [](M& o) { ts::transform_reduce(o.s, o.total, 0, ts::plus{}, times{}, o.x, o.dy); });
    t.add<M>("dot_rows", big, bytes(8), [](M& o) {
        ts::transform_reduce_along(o.s, o.per_row, 1, 0, ts::plus{}, times{}, o.x, o.dy);
    });
    t.add<M>("exclusive_scan", big, bytes(8), [](M& o) { ts::exclusive_scan(o.s, o.y, o.x); });
    t.add<M>("select_if", big, bytes(6),
             [](M& o) { ts::select_if(o.s, ts::flatten(o.y), o.count, o.x, is_positive{}); });
    t.add<M>("histogram", big, bytes(4), [](M& o) { ts::histogram(o.s, o.bins, o.x, -1, 1); });
    t.add<M>("gather", big, bytes(8), [](M& o) { ts::gather(o.s, o.y, o.x, o.row_ids); });
    t.add<M>("scatter_add", big, bytes(12),
             [](M& o) { ts::scatter_add(o.s, o.wide, o.row_ids, o.x); });
    t.add<M>("embedding", big, bytes(8), [](M& o) { ts::embedding(o.s, o.y, o.row_ids, o.x); });
    t.add<M>("embedding_backward", {{65536, 64}, {16384, 4096}}, bytes(8),
             [](M& o) { ts::embedding_backward(o.s, o.y, o.dy, o.row_ids); });
}

/// For the shape m x n: a matrix, and the outputs of its sorts and scans.
struct lines : operands<float> {
    static constexpr index_t k = 8;
    ts::tensor<float, 2> x, y, top;
    ts::tensor<index_t, 2> order, top_order;

    explicit lines(const shape& e)
        : x(random(ts::dims{e[0], e[1]})), y(s, x.shape()), top(s, {e[0], k}), order(s, x.shape()),
          top_order(s, top.shape()) {}
};

void add_along_axes(const table& t) {
    const shapes rows{{1048576, 64}, {16384, 4096}, {64, 131072}};
    const shapes columns{{16384, 4096}};
    t.add<lines>("sort_rows", rows, bytes(8), [](lines& o) { ts::sort_along(o.s, o.y, 1, o.x); });
    t.add<lines>("sort_columns", columns, bytes(8),
                 [](lines& o) { ts::sort_along(o.s, o.y, 0, o.x); });
    t.add<lines>("argsort_rows", rows, bytes(12),
                 [](lines& o) { ts::argsort_along(o.s, o.order, 1, o.x); });
    t.add<lines>("top_8_rows", rows, bytes(4),
                 [](lines& o) { ts::top_k_along(o.s, o.top, o.top_order, 1, o.x); });
    t.add<lines>("scan_rows", rows, bytes(8),
                 [](lines& o) { ts::inclusive_scan_along(o.s, o.y, 1, o.x); });
    t.add<lines>("scan_columns", columns, bytes(8),
                 [](lines& o) { ts::inclusive_scan_along(o.s, o.y, 0, o.x); });
}

const registration added([] {
    add_elementwise(table("ops-elementwise"));
    add_algorithms(table("ops-algorithms"));
    add_along_axes(table("ops-along"));
});

} // namespace
} // namespace bench::ops
