// The transform of a row that fits in the vector registers. The row is a matrix with one vector in
// each of its rows, and goes through the four steps that `four_step_plan` describes, with a single
// load and a single store of each vector.
#pragma once

#include <tessel/backend/cpu/fft/butterflies.hpp>
#include <tessel/backend/cpu/fft/row_passes.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// `Vectors` must be a multiple of the lanes. `angles` has a vector of cosines and one of sines for
/// each of the row's vectors but the first.
template <class T, int Vectors>
struct transform_in_registers {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const row_pass_operands* o, const std::byte* angles,
                                       double scale) {
        using V = widest_vector<Isa, T>;
        constexpr index_t side = V::lanes, size = 2 * sizeof(T);
        const rotation<V> turn(o->inverse);
        const auto factor = static_cast<T>(scale);
        const bool scales = scale != 1;
        const std::byte *from = o->from.data, *upcoming = o->upcoming;
        std::byte* to = o->to.data;
        for (index_t left = o->rows;; from += o->from.stride, to += o->to.stride) {
            prefetch_upcoming<Vectors * V::bytes>(upcoming);
            V x[Vectors];
            TESSEL_UNROLL
            for (int r = 0; r < Vectors; ++r) x[r] = V::template load_once<Isa>(from + r * V::bytes);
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
            if (--left == 0) return;
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
