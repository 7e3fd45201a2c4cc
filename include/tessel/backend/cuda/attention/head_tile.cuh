// Rows of queries, keys or values in shared memory, and the copies that bring them there.
#pragma once

#include <tessel/backend/cuda/mma/shared_tile.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Rows of `Width` elements, each followed by one chunk of padding. The same chunk of eight
/// consecutive rows then lies in eight different groups of banks, as `ldmatrix` needs. Unlike a
/// `shared_tile`, it also lets TF32 fragments, which `ldmatrix` cannot transpose, be read element
/// by element without conflicts.
template <class T, int Width>
struct head_tile {
    static constexpr int chunk_elements = chunk_bytes / sizeof(T);
    static constexpr int row_chunks = Width / chunk_elements;
    static constexpr int pitch = (row_chunks + 1) * chunk_bytes;

    shared_address start;

    __device__ shared_address at(unsigned row, unsigned column) const {
        return start + row * pitch + column * unsigned{sizeof(T)};
    }

    /// The address that `lane` passes to `ldmatrix` for rows 16 i to 16 i + 15 and chunks 2 j and
    /// 2 j + 1. `down` orders the four quarters column by column, and `across` row by row.
    __device__ shared_address down(unsigned lane, int i, int j) const {
        return at(lane % 16, lane / 16 * chunk_elements) + offset_of(i, j);
    }
    __device__ shared_address across(unsigned lane, int i, int j) const {
        return at(lane % 8 + lane / 16 * 8, lane / 8 % 2 * chunk_elements) + offset_of(i, j);
    }

    /// Starts copying `count` rows of `size` elements, and fills the rest of `Rows` rows with
    /// zeros; `cp_async_wait` completes it. Eight threads share a row, so they read whole cache
    /// lines. Rows that are not `in_chunks` are copied element by element.
    template <int Rows, int Threads>
    __device__ void fetch(const T* from, index_t stride, int count, int size,
                          bool in_chunks) const {
        constexpr int row_step = Threads / 8;
        constexpr int column_step = 8 * chunk_elements;
        static_assert(Rows % row_step == 0 && (Width % column_step == 0 || Width < column_step));
        const int first_row = threadIdx.x / 8;
        const int first_column = threadIdx.x % 8 * chunk_elements;
        if (Width < column_step && first_column >= Width) return;
        const shared_address to = at(first_row, first_column);
        from += first_row * stride + first_column;
        count -= first_row;
        size -= first_column;
        if (in_chunks) {
#pragma unroll
            for (int i = 0; i < Rows; i += row_step, from += row_step * stride) {
#pragma unroll
                for (int j = 0; j < Width; j += column_step)
                    cp_async_chunk_if(i < count && j < size, to + i * pitch + j * sizeof(T),
                                      from + j);
            }
            return;
        }
#pragma unroll 1
        for (int i = 0; i < Rows; i += row_step, from += row_step * stride) {
#pragma unroll 1
            for (int j = 0; j < Width; j += column_step)
                shared_at<uint4>(to + i * pitch + j * sizeof(T)) =
                    gather_chunk(from + j, i < count ? size - j : 0);
        }
    }

private:
    __device__ static int offset_of(int i, int j) { return 16 * i * pitch + 2 * j * chunk_bytes; }

    /// Loads up to a chunk of elements, padded with zeros.
    __device__ static uint4 gather_chunk(const T* from, int count) {
        using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
        constexpr int per_word = chunk_elements / 4;
        std::uint32_t words[4] = {};
#pragma unroll
        for (int i = 0; i < chunk_elements; ++i) {
            const std::uint32_t bits =
                i < count ? __ldg(reinterpret_cast<const Bits*>(from) + i) : 0;
            words[i / per_word] |= bits << i % per_word * 16;
        }
        return {words[0], words[1], words[2], words[3]};
    }
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
