// Multiplies a run of rows of a CSR matrix by a vector or by a dense matrix.
//
// With a vector, a plain loop loses most of its time in two ways. It mispredicts the end of each
// row when their lengths vary, and it waits for memory, as the hardware prefetcher stops at each
// page. Both kernels here prefetch, and the one for AVX-512 takes the end of a row in one masked
// gather.
#pragma once

#include <tessel/backend/cpu/simd/horizontal.hpp>
#include <tessel/backend/cpu/simd/partial.hpp>
#include <tessel/backend/shared/sparse.hpp>

#include <atomic>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Consecutive rows. The first may begin, and the last may end, in the middle of the matrix's row.
template <class T>
struct csr_run {
    const std::int32_t* indices;
    const T* values;
    const T* x;
    index_t first_entry;
    const std::int32_t* ends; ///< for each row, the entry after its last
    index_t count;
    T* y;

    TESSEL_HOST_INLINE T term(index_t entry) const { return values[entry] * x[indices[entry]]; }

    TESSEL_HOST_INLINE void prefetch_beyond(index_t entry) const {
        constexpr index_t distance = 256;
        prefetch<cache::l1>(values, (entry + distance) * index_t{sizeof(T)});
        prefetch<cache::l1>(indices, (entry + distance) * index_t{sizeof *indices});
    }
};

template <class T>
struct scalar_rows_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const csr_run<T>* given) {
        const csr_run<T> rows = *given; // a local, so that stores cannot alias it
        for (index_t row = 0, k = rows.first_entry; row < rows.count; ++row) {
            const index_t end = rows.ends[row];
            T even = 0;
            T odd = 0;
            rows.prefetch_beyond(k);
            for (; k + 4 <= end; k += 4) {
                rows.prefetch_beyond(k + 4);
                even += rows.term(k);
                odd += rows.term(k + 1);
                even += rows.term(k + 2);
                odd += rows.term(k + 3);
            }
            for (; k < end; ++k) even += rows.term(k);
            rows.y[row] = even + odd;
        }
    }
};

#ifdef __x86_64__

/// Floats get eight lanes too, because a gather costs as much for an idle lane as for a busy one.
template <class T>
struct gathered_rows_kernel {
    static constexpr int group = 8;
    using terms = typename vector_of<T, group>::type;
    using positions = typename vector_of<std::int32_t, group>::type;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TESSEL_GATHER_TERMS(type, size)                                                            \
    asm("vmovdqu32 {(%[indices]), %[at]|%[at]}%{%[mask]%}%{z%}{|, [%[indices]]}\n\t"               \
        "vmovup" type " {(%[values]), %[a]|%[a]}%{%[mask]%}%{z%}{|, [%[values]]}\n\t"              \
        "vgatherdp" type " {(%[x],%[at]," size "), %[b]|%[b]}%{%[mask]%}{|, [%[x]+%[at]*" size     \
        "]}"                                                                                       \
        : [at] "=&v"(at), [a] "=&v"(a), [b] "+&v"(b), [mask] "+Yk"(mask)                           \
        : [indices] "r"(rows.indices + entry), [values] "r"(rows.values + entry), [x] "r"(rows.x))
    // NOLINTEND(bugprone-macro-parentheses)

    /// Adds the terms of `count` entries, at most eight, and touches no memory of any other.
    __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma"))) static void
    add_terms(terms& sum, const csr_run<T>& rows, index_t entry, index_t count) {
        static constexpr std::uint8_t masks[] = {0, 1, 3, 7, 15, 31, 63, 127, 255};
        std::uint8_t mask = masks[count];
        positions at;
        terms a;
        terms b{};
        if constexpr (sizeof(T) == 8) {
            TESSEL_GATHER_TERMS("d", "8");
        } else {
            TESSEL_GATHER_TERMS("s", "4");
        }
        sum += a * b;
    }
#undef TESSEL_GATHER_TERMS

    TESSEL_HOST_INLINE static void sum_row(terms& sum, const csr_run<T>& rows, index_t& entry,
                                           index_t end) {
        sum = terms{};
        for (; entry + group < end; entry += group) {
            rows.prefetch_beyond(entry);
            add_terms(sum, rows, entry, group);
        }
        rows.prefetch_beyond(entry);
        add_terms(sum, rows, entry, end - entry);
        entry = end;
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void run(const csr_run<T>* given) {
        const csr_run<T> rows = *given; // a local, so that stores cannot alias it
        index_t entry = rows.first_entry;
        index_t row = 0;
        terms sums[group];
        for (; row + group <= rows.count; row += group) {
            TESSEL_UNROLL
            for (int i = 0; i < group; ++i) sum_row(sums[i], rows, entry, rows.ends[row + i]);
            horizontal_sums<group>(sums);
            std::memcpy(rows.y + row, sums, sizeof(terms));
        }
        for (; row < rows.count; ++row) {
            sum_row(sums[0], rows, entry, rows.ends[row]);
            rows.y[row] = horizontal_sum<T, group>(sums[0]);
        }
    }
};

/// Gathers were measured to be fast on Sapphire Rapids, the first processor with AMX. On Intel's
/// earlier ones, the microcode against Gather Data Sampling slows them down.
inline bool has_fast_gathers() {
    static std::atomic<int> known{-1};
    if (known < 0) known = active_isa() == isa::avx512 && most_capable_isa() == isa::amx ? 1 : 0;
    return known == 1;
}

#endif

template <class T>
auto best_rows_kernel() {
#ifdef __x86_64__
    if (has_fast_gathers()) return kernel_for<gathered_rows_kernel<T>, avx512>();
    if (uses(isa::avx2)) return kernel_for<scalar_rows_kernel<T>, avx2>();
#endif
    return kernel_for<scalar_rows_kernel<T>, baseline>();
}

/// With a dense matrix, a strip of a row of y stays in registers while rows of x are added to it.
template <class T>
struct dense_rows_kernel {
    template <class Isa, int Vectors>
    TESSEL_HOST_INLINE static void multiply_strip(const csr_run<T>& rows, index_t width, T* y,
                                                  index_t column, index_t begin, index_t end) {
        vec<Isa, T> sums[Vectors] = {};
        for (index_t k = begin; k < end; ++k) {
            const T* const from = rows.x + rows.indices[k] * width + column;
            TESSEL_UNROLL
            for (int i = 0; i < Vectors; ++i) {
                vec<Isa, T> x;
                load<Isa>(x, from + i * lanes<Isa, T>);
                sums[i] += rows.values[k] * x;
            }
        }
        TESSEL_UNROLL
        for (int i = 0; i < Vectors; ++i) store<Isa>(y + column + i * lanes<Isa, T>, sums[i]);
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void multiply_edge(const csr_run<T>& rows, index_t width, T* y,
                                                 index_t column, index_t begin, index_t end) {
        if constexpr (std::same_as<Isa, baseline>) { // it has no masks
            for (; column < width; ++column) {
                T sum = 0;
                for (index_t k = begin; k < end; ++k)
                    sum += rows.values[k] * rows.x[rows.indices[k] * width + column];
                y[column] = sum;
            }
        } else {
            const first_bytes<Isa> edge((width - column) * index_t{sizeof(T)});
            vec<Isa, T> sum{};
            for (index_t k = begin; k < end; ++k) {
                vec<Isa, T> x;
                edge.load(x, rows.x + rows.indices[k] * width + column);
                sum += rows.values[k] * x;
            }
            edge.store(y + column, sum);
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void run(const csr_run<T>* given, index_t width) {
        const csr_run<T> rows = *given; // a local, so that stores cannot alias it
        constexpr index_t n = lanes<Isa, T>;
        for (index_t row = 0, begin = rows.first_entry; row < rows.count; ++row) {
            const index_t end = rows.ends[row];
            T* const y = rows.y + row * width;
            index_t column = 0;
            rows.prefetch_beyond(begin);
            for (; column + 4 * n <= width; column += 4 * n)
                multiply_strip<Isa, 4>(rows, width, y, column, begin, end);
            for (; column + n <= width; column += n)
                multiply_strip<Isa, 1>(rows, width, y, column, begin, end);
            if (column < width) multiply_edge<Isa>(rows, width, y, column, begin, end);
            begin = end;
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
