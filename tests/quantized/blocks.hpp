// Random weights in a block format, packed for the kernels.
#pragma once

#include "quantized/weights.hpp"
#include "support/gguf.hpp"

#include <tessel/ops/block_weights.hpp>

struct packed_blocks {
    ts::op::block_matrix matrix;
    random_blocks stored;
    ts::buffer<std::uint32_t> words;

    packed_blocks(const ts::stream& s, dice& d, block_format format, index_t outputs,
                  index_t inputs)
        : matrix{outputs, inputs, format}, stored(d, format, outputs * inputs),
          words(s, matrix.words()) {
        pack(s);
    }

    void pack(const ts::stream& s) {
        const auto bytes =
            ts::upload(s, stored.bytes, ts::dims{matrix.outputs, matrix.stored_row_bytes()});
        ts::dispatch(ts::op::pack_blocks{matrix}, s, {words}, {bytes});
    }

    /// x [rows, inputs] times the transpose of the values.
    std::vector<double> times(const std::vector<double>& x, index_t rows) const {
        const auto [n, k, format] = matrix;
        std::vector<double> y(rows * n);
        for (index_t i = 0; i < rows * n; ++i) {
            const double* const row = x.data() + i / n * k;
            y[i] = std::inner_product(row, row + k, stored.values.data() + i % n * k, 0.0);
        }
        return y;
    }
};
