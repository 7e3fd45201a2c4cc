// Matrix products, their gradients, and those with 8-bit and 4-bit factors.

#include "cuda/op_table.hpp"

#include <tessel/ops/dense_backward.hpp>
#include <tessel/ops/quantize.hpp>
#include <tessel/ops/scaled_dense.hpp>

#include <tuple>

namespace bench::ops {
namespace {

/// For the shape m x k x n: a linear layer, with weights stored as [n, k] like PyTorch's.
template <class T>
struct layer : operands<T> {
    using operands<T>::s;
    static constexpr double bound = sizeof(T) == 1 ? 127 : 1;
    index_t m, k, n;
    ts::tensor<T, 2> x = this->random(ts::dims{m, k}, -bound, bound);
    ts::tensor<T, 2> w = this->random(ts::dims{n, k}, -bound, bound);
    ts::tensor<bf16, 2> y = this->template random<bf16>(ts::dims{m, n});
    ts::buffer<float> x_scales = this->template random<float>(ts::dims{m}, 0.01, 0.02);
    ts::buffer<float> w_scales = this->template random<float>(ts::dims{n}, 0.01, 0.02);
    ts::buffer<int> ids = this->template random<int>(ts::dims{m}, 0, n - 0.5);

    explicit layer(const shape& extents) : m(extents[0]), k(extents[1]), n(extents[2]) {}
};

template <int Bits>
struct quantized_layer : layer<bf16> {
    ts::quantized<> codes = ts::quantize(s, ts::transpose(w), {.bits = Bits});

    explicit quantized_layer(const shape& extents) : layer(extents) {}
};

/// For the shape batch x m x k x n: the factors of a batched GEMM.
struct batched : operands<bf16> {
    ts::tensor<bf16, 3> a, b, c;

    explicit batched(const shape& e)
        : a(random(ts::dims{e[0], e[1], e[2]})), b(random(ts::dims{e[0], e[2], e[3]})),
          c(s, {e[0], e[1], e[3]}) {}
};

// dense_bench.cu has the forward pass of `dense`.
void add_gemm(const table& t) {
    using L = layer<bf16>;
    using M = matrices<bf16>;
    const shapes big{{4096, 4096, 4096}};
    t.add<batched>("matmul", {{1, 8192, 8192, 8192}, {256, 512, 64, 512}}, flops(2),
                   [](batched& o) { ts::matmul(o.s, o.c, o.a, o.b); });
    t.add<L>("dense_input_gradient", big, flops(2),
             [](L& o) { ts::dense_input_gradient(o.s, o.x, o.y, ts::transpose(o.w)); });
    t.add<L>("dense_weight_gradient", big, flops(2),
             [](L& o) { ts::dense_weight_gradient(o.s, ts::transpose(o.w), o.y, o.x); });
    t.add<L>("residual_dense", big, flops(2),
             [](L& o) { ts::dense(o.s, o.y, o.x, ts::transpose(o.w), {}, o.y); });
    t.add<M>("dense_bias_gradient", {{16384, 4096}}, bytes(2),
             [](M& o) { ts::dense_bias_gradient(o.s, o.dbeta, o.dy); });
    t.add<M>(
        "pack", {{8192, 8192}}, bytes(4),
        [](M& o) { std::ignore = ts::pack(o.s, ts::transpose(o.x)); }, launch::direct);
}

template <class T>
void add_scaled_dense(const table& t) {
    using L = layer<T>;
    const shapes sizes{{32, 8192, 8192}, {4096, 4096, 4096}};
    t.add<L>("scaled_dense", sizes, flops(2), [](L& o) {
        ts::dense(o.s, o.y, ts::scaled(o.x, 0.01), ts::scaled(ts::transpose(o.w), 0.01));
    });
    t.add<L>("device_scaled_dense", sizes, flops(2), [](L& o) {
        ts::dense(o.s, o.y, ts::scaled(o.x, ts::slice(o.x_scales, 0, 0, 1)),
                  ts::scaled(ts::transpose(o.w), ts::slice(o.w_scales, 0, 0, 1)));
    });
    t.add<L>("row_scaled_dense", sizes, flops(2), [](L& o) {
        ts::dense(o.s, o.y, ts::scaled(o.x, o.x_scales),
                  ts::scaled(ts::transpose(o.w), o.w_scales));
    });
}

template <int Bits>
void add_quantized(const table& t, const std::string& prefix) {
    using Q = quantized_layer<Bits>;
    const auto dense = [](Q& o) { ts::dense(o.s, o.y, o.x, o.codes); };
    const double weight = (Bits + 0.5) / 8; // Each 32 codes share a scale of 16 bits.
    const shapes one_row{{1, 8192, 28672}},
        rows{{16, 8192, 28672}, {64, 4096, 4096}, {512, 4096, 4096}};
    t.add<Q>(prefix + "dense", one_row, bytes(weight), dense);
    t.add<Q>(prefix + "dense", rows, flops(2), dense);
    t.add<Q>(
        prefix + "quantize", {{1, 8192, 8192}}, bytes(2 + weight),
        [](Q& o) { o.codes = ts::quantize(o.s, ts::transpose(o.w), {.bits = Bits}); },
        launch::direct);
    t.add<Q>(prefix + "dequantize", {{1, 8192, 8192}}, bytes(2 + weight),
             [](Q& o) { ts::dequantize(o.s, ts::transpose(o.w), o.codes); });
    // The table's length, which is the last extent, adds no work.
    const index_t length = 32768;
    t.add<Q>(prefix + "embedding", {{8192, 4096, length}}, bytes((2 + weight) / length),
             [](Q& o) { ts::embedding(o.s, o.x, o.ids, o.codes); });
}

const registration added([] {
    add_gemm(table("ops-gemm"));

    const table low_bit("ops-low-bit");
    add_scaled_dense<std::int8_t>(low_bit);
    add_scaled_dense<ts::float8_e4m3>(low_bit);
    add_quantized<8>(low_bit, "int8_");
    add_quantized<4>(low_bit, "int4_");
});

} // namespace
} // namespace bench::ops
