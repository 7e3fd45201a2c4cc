// The arguments of every GEMM kernel, and the epilogue that takes a tile's sums to C.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/core/math.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// AMX's kernels prefetch B in this many streams, which gets more bandwidth than one does.
inline constexpr int amx_prefetch_streams = 4;

/// c = alpha a b + beta addend + bias for one tile, then ReLU if asked. Strides are in elements, or
/// in words where the operand is packed as words (see word_packing.hpp).
template <class T>
struct tile {
    const T* a;
    index_t a_row_stride;
    index_t a_row_bytes; // the same for AMX, whose rows need not be whole words apart
    index_t a_step;      // along k
    const void* b;
    index_t b_step;         // along k
    index_t b_panel_stride; // for tiles wider than a panel
    /// With each step, AMX's kernels prefetch `ahead_lines` cache lines of each stream into L2.
    const void* ahead;
    index_t ahead_offset; // in bytes, and perhaps beyond B
    index_t ahead_lines;
    const void* next_a; // the strip that they prefetch too; may be null
    index_t next_a_row_bytes;
    index_t depth; // in inputs, however they are packed
    T* c;
    index_t c_row_stride;
    /// If this is given, the results go here in place of c. Only some kernels can do that.
    bfloat16* rounded;
    index_t rounded_row_stride;
    const T* addend; // may be c, and is not read if beta is 0
    index_t addend_row_stride;
    const T* bias;     // for each column; may be null
    const T* row_bias; // for each row; may be null
    // Only sums of integers are multiplied by these. Each may be null.
    const T* column_scales;
    const T* row_scales;
    index_t row_scale_stride;
    T alpha;
    T beta;
    bool relu;
    /// Whether to prefetch this tile's C and the next tile's A during the loop. A shallow tile
    /// otherwise stalls on memory, but a deep one is up to 20% slower with the extra instructions.
    bool prefetches;
    /// If the row's length is not a multiple of the vector's, its last vector starts this many
    /// columns early so that it ends with the row. Those columns are computed twice, which avoids
    /// both masked accesses and padding.
    int overlap;
    int b_overlap; // the same for loads of B; 0 if packing has already shifted that vector
    int rows;      // for the kernels that compute more rows than they may write
    /// How many tiles to compute, one below another. See `tile_table::can_repeat`.
    index_t repeats;
    /// How many to compute side by side. See `tile_table::spans_panels`.
    index_t panels = 1;

    void set_a(const T* first, index_t row_stride, index_t step) {
        a = first;
        a_row_stride = row_stride;
        a_row_bytes = row_stride * index_t{sizeof(T)};
        a_step = step;
    }

    /// Sets C, and makes it the addend too.
    void set_c(T* first, index_t row_stride) {
        addend = c = first;
        addend_row_stride = c_row_stride = row_stride;
    }

    void move_right(index_t columns) {
        c += columns;
        addend += columns;
        if (rounded != nullptr) rounded += columns;
        if (bias != nullptr) bias += columns;
        if (column_scales != nullptr) column_scales += columns;
    }

    T scale_of_row(index_t row) const {
        return row_scales != nullptr ? row_scales[row * row_scale_stride] : 1;
    }
};

template <class T>
using tile_fn = void (*)(const tile<T>&);

template <class Isa>
concept rounds_to_bfloat16 = requires { Isa::store_rounded; };

/// The epilogue for one row of a tile: applies alpha, the biases, the addend and ReLU, and stores
/// it.
template <class Isa, class T, int Vectors>
TESSEL_HOST_INLINE void write_row(vec<Isa, T> (&sums)[Vectors], const tile<T>& t, index_t row) {
    using V = vec<Isa, T>;
    constexpr int last = Vectors - 1;
    constexpr int n = lanes<Isa, T>;
    const T row_bias = t.row_bias != nullptr ? t.row_bias[row] : -T{0};
    V other;
    TESSEL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = sums[v] * t.alpha + row_bias;
    if (t.bias != nullptr) {
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            load<Isa>(other, t.bias + v * n - (v == last ? t.overlap : 0));
            sums[v] += other;
        }
    }
    if (t.beta != 0) {
        const T* const addend = t.addend + row * t.addend_row_stride;
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            load<Isa>(other, addend + v * n - (v == last ? t.overlap : 0));
            sums[v] += t.beta * other;
        }
    }
    const V floor = V{} + (t.relu ? 0 : -infinity<T>);
    TESSEL_UNROLL
    for (int v = 0; v < Vectors; ++v) Isa::clamp_below(sums[v], floor);
    if constexpr (rounds_to_bfloat16<Isa>) {
        if (t.rounded != nullptr) {
            bfloat16* const to = t.rounded + row * t.rounded_row_stride;
            TESSEL_UNROLL
            for (int v = 0; v < Vectors; ++v)
                Isa::store_rounded(to + v * n - (v == last ? t.overlap : 0), sums[v]);
            return;
        }
    }
    T* const c = t.c + row * t.c_row_stride;
    // If the tile is one vector wide, the overlapped columns belong to the previous tile, which has
    // already written them. Keep those values, or beta would be applied twice.
    if (Vectors == 1 && t.overlap != 0) {
        load<Isa>(other, c - t.overlap);
        replace_first<Isa, T>(t.overlap, sums[0], other);
    }
    TESSEL_UNROLL
    for (int v = 0; v < Vectors; ++v) store<Isa>(c + v * n - (v == last ? t.overlap : 0), sums[v]);
}

/// The same for sums of integers, which are first converted and scaled.
template <class Isa, int Vectors>
TESSEL_HOST_INLINE void write_row(vec<Isa, std::int32_t> (&exact)[Vectors], const tile<float>& t,
                                  index_t row) {
    using V = vec<Isa, float>;
    const float row_scale = t.scale_of_row(row);
    V sums[Vectors];
    TESSEL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = __builtin_convertvector(exact[v], V) * row_scale;
    if (t.column_scales != nullptr) {
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            V scales;
            load<Isa>(scales,
                      t.column_scales + v * lanes<Isa, float> - (v == Vectors - 1 ? t.overlap : 0));
            sums[v] *= scales;
        }
    }
    write_row<Isa>(sums, t, row);
}

/// The same for a single sum.
template <class T, class Sum>
TESSEL_HOST_INLINE void write_element(Sum sum, const tile<T>& t, index_t row, index_t column) {
    auto value = static_cast<T>(sum);
    if constexpr (std::integral<Sum>) {
        value *= t.scale_of_row(row);
        if (t.column_scales != nullptr) value *= t.column_scales[column];
    }
    value *= t.alpha;
    if (t.bias != nullptr) value += t.bias[column];
    if (t.beta != 0) value += t.beta * t.addend[row * t.addend_row_stride + column];
    const T floor = t.relu ? 0 : -infinity<T>;
    t.c[row * t.c_row_stride + column] = floor > value ? floor : value;
}

/// Most tiles need at most a bias for each column and ReLU. This writes such a tile, which must be
/// several vectors wide, and gives false for any other. It makes its decisions once and not for
/// each row, which matters when the depth is short.
template <class Isa, class T, int Rows, int Vectors>
TESSEL_HOST_INLINE bool write_plain_tile(vec<Isa, T> (&sums)[Rows][Vectors], const tile<T>& t,
                                         index_t first_row) {
    if (t.alpha != 1 || t.beta != 0 || t.row_bias != nullptr || t.rounded != nullptr) return false;
    using V = vec<Isa, T>;
    const V floor = V{} + (t.relu ? 0 : -infinity<T>);
    const T* const biases = t.bias;
    const index_t stride = t.c_row_stride;
    const int overlap = t.overlap;
    T* const c = t.c + first_row * stride;
    TESSEL_UNROLL
    for (int v = 0; v < Vectors; ++v) {
        const int column = v * lanes<Isa, T> - (v == Vectors - 1 ? overlap : 0);
        if (biases != nullptr) {
            V bias;
            load<Isa>(bias, biases + column);
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) sums[r][v] += bias;
        }
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r) {
            Isa::clamp_below(sums[r][v], floor);
            store<Isa>(c + r * stride + column, sums[r][v]);
        }
    }
    return true;
}

/// The epilogue for sums that were spilled to memory. The small tiles at the edges all call it in
/// place of inlining their own, which halves their code.
template <class T, class Sum, int Vectors>
struct write_rows_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const tile<T>& t, const Sum* sums, index_t first, int rows) {
        const tile<T> local = t; // a local copy, so that stores to c cannot alias it
        for (int r = 0; r < rows; ++r) {
            vec<Isa, Sum> row[Vectors];
            TESSEL_UNROLL
            for (int v = 0; v < Vectors; ++v)
                load<Isa>(row[v], sums + (r * Vectors + v) * lanes<Isa, T>);
            write_row<Isa>(row, local, first + r);
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
