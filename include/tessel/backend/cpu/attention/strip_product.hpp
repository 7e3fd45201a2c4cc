// The small float GEMM of both attention passes. Its operands are already in L1, so it packs
// nothing: it broadcasts the elements of A, and loads the rows of B as vectors.
#pragma once

#include <tessel/backend/cpu/attention/prefetch_list.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Query rows go through the keys in strips of this many. A narrow strip wastes little above the
/// causal mask's diagonal, and this one still reuses each element of A for two AVX-512 vectors.
inline constexpr int strip_lanes = 32;

/// c[i][j] = keep[j] c[i][j] + sum over k of a(i, k) b[k][j], for at most `strip_lanes` columns.
/// It rounds the rows up to a multiple of `row_unit`, and the columns to whole register tiles.
struct strip_product {
    static constexpr int row_unit = 8;

    float* c;
    index_t c_stride;
    const float* keep; // if null, c is overwritten
    const float* a;
    index_t a_stride, a_step; // along i and along k
    const float* b;
    index_t b_stride;
    index_t rows, columns, depth;
    prefetch_list* upcoming;

    template <class Isa>
    TESSEL_HOST_INLINE static void run(const strip_product& given) {
        constexpr int n = lanes<Isa, float>;
        constexpr int wide = std::min(Isa::registers / 8, strip_lanes / n);
        constexpr int tall = Isa::registers / 2 / wide;
        constexpr int products_per_line = 512;
        const strip_product p = given; // a local copy, so that stores to c cannot alias it
        for (index_t j = 0; j < p.columns; j += wide * n) {
            for (index_t i = 0; i < p.rows; i += tall) {
                p.upcoming->fetch(p.depth * tall * wide * n / products_per_line);
                p.tile<Isa, tall, wide>(i, j);
            }
        }
    }

private:
    template <class Isa, int Tall, int Wide>
    TESSEL_HOST_INLINE void tile(index_t i, index_t j) const {
        constexpr int n = lanes<Isa, float>;
        float* const corner = c + i * c_stride + j;
        vec<Isa, float> sums[Tall * Wide];
        TESSEL_UNROLL
        for (int cell = 0; cell < Tall * Wide; ++cell) sums[cell] = vec<Isa, float>{};
        const float* left = a + i * a_stride;
        const float* from = b + j;
        for (index_t k = depth; k > 0; --k, left += a_step, from += b_stride) {
            vec<Isa, float> right[Wide];
            TESSEL_UNROLL
            for (int v = 0; v < Wide; ++v) load<Isa>(right[v], from + v * n);
            TESSEL_UNROLL
            for (int cell = 0; cell < Tall * Wide; ++cell)
                sums[cell] += left[cell / Wide * a_stride] * right[cell % Wide];
        }
        if (keep != nullptr) {
            TESSEL_UNROLL
            for (int cell = 0; cell < Tall * Wide; ++cell) {
                vec<Isa, float> before;
                vec<Isa, float> factor;
                load<Isa>(before, corner + cell / Wide * c_stride + cell % Wide * n);
                load<Isa>(factor, keep + j + cell % Wide * n);
                sums[cell] += before * factor;
            }
        }
        TESSEL_UNROLL
        for (int cell = 0; cell < Tall * Wide; ++cell)
            store<Isa>(corner + cell / Wide * c_stride + cell % Wide * n, sums[cell]);
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
