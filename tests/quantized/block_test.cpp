// Weights in GGUF's block formats.

#include "quantized/blocks.hpp"

namespace {

index_t whole_units(block_format format, index_t inputs) {
    return ts::detail::round_up(inputs, scheme_of(format).unit_weights());
}

} // namespace

TEST_CASE("packing keeps every value of a block format") {
    const ts::stream s;
    dice d(1900);
    for (const block_format format : block_formats) {
        CAPTURE(format);
        const index_t k = 2 * whole_units(format, 1);
        const packed_blocks w(s, d, format, 35, k);
        const operand<float, 2> rest(s, d, {33, k});
        ts::dispatch(ts::op::expand_blocks{w.matrix, 2}, s, {rest.view}, {w.words});
        check_close(rest.result(), {w.stored.values.begin() + 2 * k, w.stored.values.end()});

        ts::tensor<float, 2> rows(s, {1, k});
        ts::dispatch(ts::op::expand_blocks{w.matrix}, s, {rows},
                     {w.words, ts::upload(s, std::vector{34})});
        check_close(fetch(s, rows), {w.stored.values.end() - k, w.stored.values.end()});
    }
}

TEST_CASE("products with block formats match a plain product", "[product]") {
    // The rows take each height of tile, alone and after taller ones. The depths make the kernel
    // for AMX take one block, and several parts of a panel. The last rows need two bands.
    constexpr index_t shapes[][3] = {{1, 288, 70}, {3, 64, 33}, {8, 96, 5},  {13, 32, 32},
                                     {37, 672, 3}, {26, 0, 9},  {149, 32, 2}};
    const ts::stream s;
    dice d(1901);
    int round = 0;
    for (const block_format format : block_formats) {
        for (const auto& [m, depth, n] : shapes) {
            const index_t k = whole_units(format, depth);
            const packed_blocks w(s, d, format, n, k);
            const operand<float, 2> x(s, d, {m, k}, rows_of_bytes(d, m, k));
            const operand<float, 1> bias(s, d, {n}, 1.0);
            const operand<float, 2> y(s, d, {m, n}, 2.0);
            const bool is_fused = ++round % 3 == 0;
            run(s, mode_of(round), [&] {
                if (!is_fused)
                    return ts::dispatch(ts::op::block_dense{{}, w.matrix}, s, {y.view},
                                        {x.view, w.words});
                ts::dispatch(ts::op::block_dense{ts::relu{}, w.matrix}, s, {y.view},
                             {x.view, w.words, bias.view, y.view});
            });
            std::vector<double> want = w.times(x.values, m);
            for (index_t i = 0; is_fused && i < m * n; ++i)
                want[i] = std::max(want[i] + y.values[i] + bias.values[i % n], 0.0);
            CAPTURE(format, m, k, n);
            check_close(y.result(), want, {1e-6 * std::sqrt(k + 1.0), 1e-6});
        }
    }
}

TEST_CASE("the largest codes do not overflow the sums of a block", "[product]") {
    const ts::stream s;
    dice d(1902);
    for (const block_format format : block_formats) {
        const index_t k = whole_units(format, 1);
        packed_blocks w(s, d, format, 1, k);
        const ts::detail::block_scheme scheme = scheme_of(format);
        // All but the 16-bit factors. Q8_0's codes are signed.
        const int first = scheme.bits == 6 ? 0 : (scheme.has_offset ? 4 : 2);
        std::fill(w.stored.bytes.begin() + first, w.stored.bytes.end() - (scheme.bits == 6 ? 2 : 0),
                  scheme.bits == 8 ? 0x7f : 0xff);
        w.pack(s);
        const double value =
            ts::detail::stored_row(w.stored.bytes.data(), scheme).block(0).value(scheme, 0);
        for (const index_t m : {1, 4}) {
            ts::tensor<float, 2> y(s, {m, 1});
            const auto x = matrix_from(s, std::vector<double>(m * k, -127), {m, k});
            ts::dispatch(ts::op::block_dense{{}, w.matrix}, s, {y}, {x, w.words});
            CAPTURE(format, m);
            check_close(fetch(s, y), std::vector(m, -127 * value * static_cast<double>(k)),
                        {0, 1e-6});
        }
    }
}

TEST_CASE("a row's product with a block format does not depend on the other rows", "[product]") {
    const ts::stream s;
    dice d(1903);
    for (const block_format format : {block_format::q8_0, block_format::q5_k, block_format::q6_k}) {
        const packed_blocks w(s, d, format, 20, 256);
        std::vector<double> values = d.uniform(index_t{18} * 256, -1, 1);
        values[300] = not_a_number;
        const auto x = matrix_from(s, values, {18, 256});
        const auto product = [&](index_t first, index_t end) {
            ts::tensor<float, 2> y(s, {end - first, 20});
            ts::dispatch(ts::op::block_dense{{}, w.matrix}, s, {y},
                         {ts::slice(x, 0, first, end), w.words});
            return fetch(s, y);
        };
        const std::vector<double> all = product(0, 18);
        CAPTURE(format);
        check_close({all.begin() + 40, all.begin() + 60}, product(2, 3), {on_gpu ? 1e-5 : 0});
        check_close({all.begin() + 20, all.begin() + 40}, std::vector<double>(20, not_a_number));
        // Rounding moves an element of x by at most 1/253, either way.
        check_close(product(0, 1), w.times(values, 1), {0.1});
    }
}

TEST_CASE("the ops on block formats check their operands") {
    const ts::stream s;
    dice d(1904);
    const packed_blocks w(s, d, block_format::q4_0, 3, 32);
    auto y = ts::zeros<float>(s, {1, 32});
    const auto multiply = [&](const ts::op::block_matrix& matrix) {
        ts::dispatch(ts::op::block_dense{{}, matrix}, s, {ts::zeros<float>(s, {1, 4})},
                     {y, w.words});
    };
    check_refused([&] { multiply(w.matrix); }, {"dense", "[1, 3]", "[1, 4]"});
    check_refused([&] { multiply({4, 32, block_format::q4_k}); }, {"whole blocks of 256"});
    check_refused([&] { multiply({4, 32, block_format::q8_0}); }, {"272 contiguous words"});
    check_refused([&] { ts::dispatch(ts::op::expand_blocks{w.matrix, 3}, s, {y}, {w.words}); },
                  {"[3, 32]", "[1, 32]"});
    check_refused(
        [&] {
            ts::dispatch(ts::op::expand_blocks{w.matrix}, s, {y},
                         {w.words, ts::upload(s, std::vector{3})});
            s.synchronize();
        },
        {"embedding", "3"});
}
