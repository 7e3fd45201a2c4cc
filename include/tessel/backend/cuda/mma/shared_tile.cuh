// Tiles of 16-bit values in shared memory, laid out for `ldmatrix` without bank conflicts, and the
// copies between them and global memory. Aligned rows are copied 16 bytes at a time, asynchronously
// where the GPU has cp.async. Any other layout is copied element by element.
#pragma once

#include <tessel/backend/cuda/mma/tensor_core.cuh>
#include <tessel/backend/shared/gemm.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// A chunk is eight adjacent values of a row. It is the unit that one lane copies, and it is one
/// row of the 8 x 8 matrices that `ldmatrix` loads.
inline constexpr int chunk_bytes = 16;

/// Rounds up to a multiple of 16, the side of a Tensor Core tile.
TESSEL_INLINE constexpr int round_up_to_16(int extent) { return (extent + 15) & ~15; }

/// A matrix in global memory.
template <class T>
struct global_matrix {
    T* data = nullptr;
    index_t row_stride = 0;
    index_t column_stride = 0;
    bool in_chunks = false; // whether every row consists of whole, aligned chunks

    global_matrix() = default;
    global_matrix(const matrix<T>& m, index_t columns)
        : data(m.data), row_stride(m.row_stride), column_stride(m.column_stride),
          in_chunks(column_stride == 1 && columns % 8 == 0 && row_stride % 8 == 0 &&
                    reinterpret_cast<std::uintptr_t>(data) % chunk_bytes == 0) {}

    __device__ T* at(index_t row, index_t column) const {
        return data + row * row_stride + column * column_stride;
    }
};

/// A rectangle within a global matrix. It is empty if `rows` is 0 or negative.
struct window {
    index_t first_row;
    int rows;
    int first_column;
    int columns;
};

/// The threads that cooperate on a copy, which must be whole warps, and this thread's place in
/// them.
struct copy_team {
    unsigned index;
    unsigned count;
};

/// A tile in shared memory. It is stored as columns of chunks, and each column is padded with two
/// extra chunks. The padding avoids bank conflicts both for the eight rows that `ldmatrix` reads
/// and for the 2 x 4 chunks that a copy writes at a time. An XOR swizzle would too, but padding
/// keeps each address at a constant offset from the lane's first, which saves address arithmetic.
struct shared_tile {
    shared_address start;
    int rows; // a multiple of 16

    TESSEL_INLINE static constexpr int bytes(int rows, int columns) {
        return round_up_to_16(columns) / 8 * (rows + 2) * chunk_bytes;
    }

    __device__ shared_address chunk(unsigned row, unsigned index) const {
        return start + (index * (rows + 2) + row) * chunk_bytes;
    }

    /// The address that `lane` passes to `ldmatrix` to load the 16 x 16 tile (i, j). `down`
    /// orders the four 8 x 8 quarters column by column, and `across` row by row.
    __device__ shared_address down(unsigned lane, int i, int j) const {
        return chunk(lane % 16, lane / 16) + offset_of(i, j);
    }
    __device__ shared_address across(unsigned lane, int i, int j) const {
        return chunk(lane % 8 + lane / 16 * 8, lane / 8 % 2) + offset_of(i, j);
    }

    /// Stores a fragment as the 16 x 16 tile (i, j).
    __device__ void put(unsigned lane, int i, int j, const fragment& f) const {
        const shared_address first = chunk(lane / 4, 0) + lane % 4 * 4 + offset_of(i, j);
#pragma unroll
        for (int quarter = 0; quarter < 4; ++quarter) {
            const int offset = (quarter / 2 * (rows + 2) + quarter % 2 * 8) * chunk_bytes;
            shared_at<std::uint32_t>(first + offset) = f.pairs[quarter];
        }
    }

    /// Starts copying `part` of `from` into the tile; `cp_async_wait` completes it. The remaining
    /// rows are filled with zeros, and so are the columns up to the next multiple of 16.
    template <class T>
    __device__ void fetch(copy_team team, const global_matrix<T>& from, const window& part) const {
        const T* const corner = from.at(part.first_row, part.first_column);
        const int first_row = team.index / 4;
        const int row_step = team.count / 4;
#pragma unroll 1
        for (int column = team.index % 4 * 8; column < round_up_to_16(part.columns); column += 32) {
            const T* source = corner + first_row * from.row_stride + column * from.column_stride;
            if (from.in_chunks && part.rows == rows && column < part.columns) {
                for (int i = 0; i < rows; i += row_step, source += row_step * from.row_stride) {
                    if (row_step == 8 || first_row + i < rows)
                        cp_async_chunk(chunk(first_row + i, column / 8), source);
                }
                continue;
            }
#pragma unroll 1
            for (int row = first_row; row < rows; row += row_step) {
                const int count = row < part.rows ? part.columns - column : 0;
                if (from.in_chunks && count > 0) {
                    cp_async_chunk(chunk(row, column / 8), source);
                } else {
                    shared_at<uint4>(chunk(row, column / 8)) =
                        gather_chunk(source, from.column_stride, count);
                }
                source += row_step * from.row_stride;
            }
        }
    }

    /// Copies the top left corner of the tile to `part` of `to`. A whole warp calls this.
    template <class T>
    __device__ void write_out(unsigned lane, const global_matrix<T>& to, const window& part) const {
        const int width = to.in_chunks ? 8 : 1;
        const int first_row = lane / 4;
        T* const corner = to.at(part.first_row + first_row, part.first_column);
#pragma unroll 1
        for (int column = lane % 4 * width; column < part.columns; column += 4 * width) {
            T* target = corner + column * to.column_stride;
            const shared_address source = chunk(first_row, column / 8) + column % 8 * sizeof(T);
            for (int i = 0; i < rows; i += 8, target += 8 * to.row_stride) {
                if (first_row + i >= part.rows) continue;
                if (to.in_chunks) {
                    *reinterpret_cast<uint4*>(target) = shared_at<uint4>(source + i * chunk_bytes);
                } else {
                    target->bits = shared_at<std::uint16_t>(source + i * chunk_bytes);
                }
            }
        }
    }

private:
    __device__ int offset_of(int i, int j) const {
        return (2 * j * (rows + 2) + 16 * i) * chunk_bytes;
    }

    /// Loads up to eight strided values as one chunk, padded with zeros.
    template <class T>
    __device__ static uint4 gather_chunk(const T* first, index_t stride, int count) {
        std::uint32_t bits[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) bits[i] = i < count ? __ldg(&first[i * stride].bits) : 0;
        return {bits[0] | bits[1] << 16, bits[2] | bits[3] << 16, bits[4] | bits[5] << 16,
                bits[6] | bits[7] << 16};
    }
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
