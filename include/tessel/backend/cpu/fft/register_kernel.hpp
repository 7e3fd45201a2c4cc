// The transform of a row that fits in the vector registers. The row is a matrix with one vector in
// each of its rows, and goes through the four steps that `four_step_plan` describes, with a single
// load and a single store of each vector.
#pragma once

#include <tessel/backend/cpu/fft/butterflies.hpp>
#include <tessel/backend/cpu/fft/row_passes.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

struct register_operands {
    /// A vector of cosines and one of sines for each of the row's vectors but the first.
    const std::byte* angles;
    const std::byte* upcoming; ///< see `row_pass_operands`
    double scale;
    bool inverse;
};

/// `Vectors` must be a multiple of the lanes. `targets` and `sources` are not in the operands, so
/// that they are passed in registers. Copying them into a struct stalled the processor, and doubled
/// the time of a call for 64 floats on AMD's Zen 5.
template <class T, int Vectors>
struct transform_in_registers {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(byte_rows targets, byte_rows sources, index_t rows,
                                       const register_operands* o) {
        using V = widest_vector<Isa, T>;
        constexpr index_t side = V::lanes, size = 2 * sizeof(T);
        const rotation<V> turn(o->inverse);
        const auto factor = static_cast<T>(o->scale);
        const bool scales = o->scale != 1;
        const std::byte *const angles = o->angles, *upcoming = o->upcoming;
        for (index_t row = 0; row < rows; ++row) {
            const std::byte* const from = sources[row];
            std::byte* const to = targets[row];
            prefetch_upcoming<Vectors * V::bytes>(upcoming);
            V x[Vectors];
            TESSEL_UNROLL
            for (int r = 0; r < Vectors; ++r)
                x[r] = V::template load_once<Isa>(from + r * V::bytes);
            butterfly<Vectors>(x, turn);
            TESSEL_UNROLL
            for (int r = 1; r < Vectors; ++r) {
                const std::byte* const angle = angles + (r - 1) * 2 * V::bytes;
                x[r] = turn.turned(x[r], V::load(angle), V::load(angle + V::bytes));
            }
            TESSEL_UNROLL
            for (int r = 0; r < Vectors; r += side) {
                V::transpose(x + r);
                butterfly<side>(x + r, turn);
                TESSEL_UNROLL
                for (int i = 0; i < side; ++i)
                    (scales ? x[r + i] * factor : x[r + i]).store(to + (i * Vectors + r) * size);
            }
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
