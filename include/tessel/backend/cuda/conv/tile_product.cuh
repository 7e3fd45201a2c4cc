// The main loop of the Tensor Core convolutions: a block of four warps multiplies a tile of 128
// rows and 32, 64 or 128 columns, 32 steps of the depth at a time. The operands pass through a ring
// of three stages in shared memory, so the copies for two stages are in flight while the third is
// multiplied, and a step needs one barrier. The ring fits the 64 KiB of an sm_75.
//
// The tile is CUTLASS's usual one for these instructions. It has not been measured on a GPU.
#pragma once

#include <tessel/backend/cuda/mma/shared_tile.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int product_rows = 128;
inline constexpr int product_depth = 32;
inline constexpr int product_threads = 128;

/// A thread copies one chunk of each 32 x 32 square of a stage: this row of it, and this chunk.
__device__ inline unsigned copied_row() { return threadIdx.x / 4; }
__device__ inline unsigned copied_chunk() { return threadIdx.x % 4; }

/// With `DepthFirst`, a stage holds [depth][row] and [depth][column]. Without it, it holds
/// [row][depth] and [column][depth].
template <class T, int Columns, bool DepthFirst>
class tile_product {
public:
    static constexpr int warp_columns = Columns == 128 ? 64 : 32;
    static constexpr int warp_rows = Columns == 32 ? 32 : 64;
    static constexpr int stages = 3;

    accumulator sums[warp_rows / 16][warp_columns / 16] = {};

    static constexpr std::size_t shared_bytes() { return stages * stage_bytes; }

    __device__ static unsigned lane() { return threadIdx.x % warp_size; }
    __device__ static unsigned warp() { return threadIdx.x / warp_size; }
    __device__ static unsigned first_row() { return warp() % warps_down * warp_rows; }
    __device__ static unsigned first_column() { return warp() / warps_down * warp_columns; }

    /// Adds the steps from `begin` to `end`. `fetch(step, a, b)` starts the copies of a step into
    /// two tiles. It is also called for two steps past the end, which spares the loop a branch.
    template <class Fetch>
    __device__ void run(unsigned begin, unsigned end, const Fetch& fetch) {
        const shared_address ring = dynamic_shared();
        const auto fill = [&](unsigned step, shared_address stage) {
            fetch(step, left(stage), right(stage));
            cp_async_commit();
        };
#pragma unroll 1
        for (int i = 0; i < stages - 1; ++i) fill(begin + i, ring + i * stage_bytes);

        shared_address current = ring;
        shared_address vacant = ring + (stages - 1) * stage_bytes;
#pragma unroll 1
        for (unsigned step = begin; step < end; ++step) {
            cp_async_wait_until_pending<stages - 2>();
            __syncthreads();
            multiply(current, 0);
            fill(step + stages - 1, vacant);
            multiply(current, 1);
            vacant = current;
            current = current == ring + (stages - 1) * stage_bytes ? ring : current + stage_bytes;
        }
        cp_async_wait();
    }

private:
    static constexpr int warps_down = product_rows / warp_rows;
    static constexpr int left_bytes = DepthFirst ? shared_tile::bytes(product_depth, product_rows)
                                                 : shared_tile::bytes(product_rows, product_depth);
    static constexpr int stage_bytes =
        left_bytes + (DepthFirst ? shared_tile::bytes(product_depth, Columns)
                                 : shared_tile::bytes(Columns, product_depth));

    __device__ static shared_tile left(shared_address stage) {
        return {stage, DepthFirst ? product_depth : product_rows};
    }
    __device__ static shared_tile right(shared_address stage) {
        return {stage + left_bytes, DepthFirst ? product_depth : Columns};
    }

    /// Multiplies the `k`-th 16 of a stage's depth.
    __device__ void multiply(shared_address stage, int k) {
        fragment a[warp_rows / 16];
#pragma unroll
        for (int i = 0; i < warp_rows / 16; ++i) {
            const int row = first_row() / 16 + i;
            a[i] = DepthFirst ? ldmatrix_transposed(left(stage).across(lane(), k, row))
                              : ldmatrix(left(stage).down(lane(), row, k));
        }
#pragma unroll
        for (int j = 0; j < warp_columns / 16; ++j) {
            const int column = first_column() / 16 + j;
            const fragment b = DepthFirst
                                   ? ldmatrix_transposed(right(stage).down(lane(), k, column))
                                   : ldmatrix(right(stage).across(lane(), column, k));
#pragma unroll
            for (int i = 0; i < warp_rows / 16; ++i) multiply_add<T>(sums[i][j], a[i], b);
        }
    }
};

/// How the blocks of a launch divide a batch of products. Where the tiles alone would leave
/// multiprocessors idle, the depth is split too, along the grid's y axis.
struct product_grid {
    unsigned column_tiles, row_tiles, groups;
    unsigned steps, split_steps;

    product_grid(const queue& q, const gemm_shape& s, int columns)
        : column_tiles(static_cast<unsigned>(ceil_div(s.n, columns))),
          row_tiles(static_cast<unsigned>(ceil_div(s.m, product_rows))),
          groups(static_cast<unsigned>(s.batches)),
          steps(static_cast<unsigned>(ceil_div(s.k, product_depth))) {
        constexpr index_t resident_blocks = 2;
        constexpr index_t fewest_steps = 8; // A shorter split does not repay writing its sums.
        const index_t room = resident_blocks * q.context().info.processors / tiles();
        const index_t wanted = std::max<index_t>(std::min(room, steps / fewest_steps), 1);
        split_steps = static_cast<unsigned>(ceil_div(steps, wanted));
    }

    index_t tiles() const { return index_t{column_tiles} * row_tiles * groups; }
    index_t splits() const { return ceil_div(steps, split_steps); }
    dim3 blocks() const {
        return {static_cast<unsigned>(tiles()), static_cast<unsigned>(splits())};
    }

    // Neighbouring blocks share their rows, which then come from the L2 cache.
    __device__ unsigned column_tile() const { return blockIdx.x % column_tiles; }
    __device__ unsigned group() const { return blockIdx.x / column_tiles % groups; }
    __device__ unsigned first_row() const {
        return blockIdx.x / column_tiles / groups * product_rows;
    }
    __device__ unsigned begin() const { return blockIdx.y * split_steps; }
    __device__ unsigned end() const { return ::min(begin() + split_steps, steps); }
};

/// Calls `body` with the width of tile that suits `columns`, as a type.
template <class Body>
auto with_tile_columns(index_t columns, const Body& body) {
    if (columns <= 32) return body(std::integral_constant<int, 32>{});
    // The wide tile is used unless it would compute a third more columns.
    if (3 * round_up(columns, 128) >= 4 * round_up(columns, 64))
        return body(std::integral_constant<int, 64>{});
    return body(std::integral_constant<int, 128>{});
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
