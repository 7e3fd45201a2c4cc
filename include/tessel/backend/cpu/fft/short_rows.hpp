// The four-step method (see `four_step_plan`) as one kernel, for rows so short that each step is a
// single butterfly. Separate kernels would spend as long on their calls as on the arithmetic.
#pragma once

#include <tessel/backend/cpu/fft/passes.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// Lines to transform, and the means to do so. They are rows, and the two sides do not overlap,
/// unless the plan takes columns.
struct line_batch {
    byte_rows to;
    byte_rows from; ///< only read
    index_t count;
    bool inverse;
    double scale;
    std::byte* scratch;
    int threads;     ///< how many may share the work on one line
    lookahead ahead; ///< to what will be needed soon, if that is unlikely to be in L2
};

template <class T, int Rows, int Columns>
struct short_rows {
    /// `angles` is as in `transpose_operands`.
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const line_batch* batch, const std::byte* angles) {
        using V = widest_vector<Isa, T>;
        constexpr index_t side = V::lanes, size = 2 * sizeof(T);
        const rotation<V> turn(batch->inverse);
        const auto scale = static_cast<T>(batch->scale);
        for (index_t line = 0; line < batch->count; ++line) {
            const byte_rows from{batch->from[line], Columns * size},
                to{batch->to[line], Rows * size};
            V transposed[Rows / side][Columns];
            const std::byte* angle = angles;
            for (index_t column = 0; column < Columns; column += side) {
                if (batch->ahead.read != 0)
                    prefetch_rows<Rows>(from[0] + column * size, batch->ahead.read, from.stride);
                V x[Rows];
                TESSEL_UNROLL
                for (int i = 0; i < Rows; ++i) x[i] = V::load(from[i] + column * size);
                butterfly<Rows>(x, turn);
                TESSEL_UNROLL
                for (int i = 0; i < Rows; ++i, angle += 2 * V::bytes) {
                    if (i > 0) x[i] = turn.turned(x[i], V::load(angle), V::load(angle + V::bytes));
                }
                TESSEL_UNROLL
                for (int i = 0; i < Rows; i += side) V::transpose(x + i);
                TESSEL_UNROLL
                for (int i = 0; i < Rows; ++i) transposed[i / side][column + i % side] = x[i];
            }
            for (index_t row = 0; row < Rows; row += side) {
                if (batch->ahead.write != 0)
                    prefetch_rows<Columns>(to[0] + row * size, batch->ahead.write, to.stride);
                V x[Columns];
                TESSEL_UNROLL
                for (int j = 0; j < Columns; ++j) x[j] = transposed[row / side][j];
                butterfly<Columns>(x, turn);
                TESSEL_UNROLL
                for (int j = 0; j < Columns; ++j) (x[j] * scale).store(to[j] + row * size);
            }
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
