// What the ops that give a parameter's gradient share.
#pragma once

#include <tessel/backend/cpu/launch/column_sums.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/launch/column_sums.cuh>
#endif

namespace tessel {

/// What an op does with a parameter's gradient.
enum class gradient : bool { overwrite, accumulate };

namespace detail {

/// Checks vectors that have an element for each of the `length` along the last axis. Some may be
/// absent.
template <class... Vector>
void check_per_column(const char* op, const char* names, index_t length, const Vector&... vectors) {
    if (((!vectors.present() || vectors.extent(0) == length) && ...)) return;
    fail(op, names, " must be [", length, "], but found",
         (vectors.present() ? concat(" ", vectors.shape()) : "")...);
}

} // namespace detail
} // namespace tessel

namespace tessel::detail::inline TESSEL_BUILD {

/// Where the sums of columns go: into vectors or, if there are several chunks, into scratch.
template <class Sums>
struct column_store {
    typename Sums::value_type* vectors[Sums::count];
    index_t strides[Sums::count];
    gradient mode;
    row_pointers<Sums> partial{nullptr, 0};

    TESSEL_INLINE void operator()(index_t chunk, index_t j, const Sums& sums) const {
        if (partial.data != nullptr) {
            partial[chunk][j] = sums;
            return;
        }
        for (int k = 0; k < Sums::count; ++k) {
            auto& target = vectors[k][j * strides[k]];
            target = mode == gradient::accumulate ? target + sums.of[k] : sums.of[k];
        }
    }
};

template <class Sums>
struct partial_sums {
    row_pointers<Sums> partial;

    TESSEL_INLINE Sums read(index_t i, index_t j) const { return partial[i][j]; }
    TESSEL_INLINE Sums operator()(index_t, index_t, const Sums& sums) const { return sums; }
};

/// Sums `term(i, j, term.read(i, j))`, which gives one `column_sums` entry for each of `vectors`,
/// over i, in a fixed order. `term` is called once for each position, so it may also write there.
/// Reading is a step of its own, so that a GPU can start many loads before any such write.
template <class Backend, class Term, class... T>
void sum_columns(const basic_stream<Backend>& s, index_t rows, const Term& term, gradient mode,
                 const typed_view<T>&... vectors) {
    using sums = column_sums<std::common_type_t<T...>, sizeof...(T)>;
    const index_t columns = std::max({vectors.extent(0)...});
    if (columns == 0) return;
    column_store<sums> store{{vectors.elements()...}, {vectors.stride(0)...}, mode};
    const index_t chunks = ceil_div(rows, column_chunk_rows);
    if (chunks <= 1) return sum_column_chunks<sums>(queue_of(s), 1, rows, columns, term, store);

    tensor<sums, 2, Backend> partial(s, {chunks, columns});
    store.partial = {partial.data(), columns};
    sum_column_chunks<sums>(queue_of(s), chunks, rows, columns, term, store);
    sum_columns(s, chunks, partial_sums<sums>{store.partial}, mode, vectors...);
}

} // namespace tessel::detail::inline TESSEL_BUILD
