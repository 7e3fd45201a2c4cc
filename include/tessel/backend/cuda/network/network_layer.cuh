// One dense layer of a fused network, for the rows of one warp. The weights are in shared memory,
// and the activations are mma fragments in registers. An accumulator has the same layout as an
// operand, so one layer's output becomes the next one's input just by rounding it to 16 bits.
#pragma once

#include <tessel/backend/cuda/mma/shared_tile.cuh>
#include <tessel/backend/shared/network.hpp>

#include <bit>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// A layer, and where it lies in a block's shared memory. Its weights are cut into panels of at
/// most `width` outputs by `width` inputs, where `width` is the number of columns that a warp
/// holds.
template <class T>
struct placed_layer {
    static constexpr int not_resident = -1;

    global_matrix<const T> weights; // [outputs, inputs]
    bool chunks_of_outputs = false; // whether memory has aligned chunks along the outputs
    const T* bias = nullptr;
    index_t bias_stride = 0;
    int inputs = 0;
    int outputs = 0;
    int panel_rows = 0; // a power of two, so that few versions of the inner loop are needed
    int weights_at = not_resident;
    int bias_at = 0;

    placed_layer() = default;
    placed_layer(const layer_weights<T>& l, int width)
        : weights({l.weights.data, l.weights.column_stride, l.weights.row_stride}, l.inputs),
          chunks_of_outputs(global_matrix<const T>(l.weights, l.outputs).in_chunks), bias(l.bias),
          bias_stride(l.bias_stride), inputs(static_cast<int>(l.inputs)),
          outputs(static_cast<int>(l.outputs)),
          panel_rows(std::min<int>(width, std::bit_ceil<unsigned>(round_up_to_16(outputs)))) {}

    index_t weight_bytes() const {
        return ceil_div(outputs, panel_rows) * shared_tile::bytes(panel_rows, inputs);
    }
    index_t bias_bytes() const { return round_up_to_16(outputs) * index_t{sizeof(float)}; }

    /// The address of a panel of weights that stay in shared memory.
    __device__ shared_address panel(shared_address shared, int band, int first_input) const {
        return shared + weights_at + band * shared_tile::bytes(panel_rows, inputs) +
               shared_tile::bytes(panel_rows, first_input);
    }

    __device__ void fetch_panel(copy_team team, shared_address to, int first_output,
                                int first_input, int columns) const {
        const int rows = ::min(panel_rows, outputs - first_output);
        const window part{first_output, rows, first_input, columns};
        if (chunks_of_outputs) return fetch_transposing(team, {to, panel_rows}, part);
        shared_tile{to, panel_rows}.fetch(team, weights, part);
    }

    /// Starts to copy the weights, if they stay in shared memory.
    __device__ void fetch_weights(copy_team team, shared_address shared) const {
        if (weights_at == not_resident) return;
#pragma unroll 1
        for (int band = 0, first = 0; first < outputs; ++band, first += panel_rows)
            fetch_panel(team, panel(shared, band, 0), first, 0, inputs);
    }

    __device__ void fetch_bias(unsigned lane, shared_address shared) const {
#pragma unroll 2
        for (int j = lane; j < round_up_to_16(outputs); j += warp_size) {
            shared_at<float>(shared + bias_at + j * sizeof(float)) =
                bias != nullptr && j < outputs ? static_cast<float>(bias[j * bias_stride]) : 0;
        }
    }

private:
    /// Copies weights that are stored as [inputs, outputs]. A lane reads 16 outputs of one input,
    /// which is one 32-byte sector, and scatters them down a column of the tile.
    __device__ void fetch_transposing(copy_team team, shared_tile to, const window& part) const {
        // Round up to whole warps, so that all lanes of a warp write to the same rows.
        const int columns = (part.columns + warp_size - 1) & -warp_size;
#pragma unroll 1
        for (int i = team.index; i < columns * to.rows / 16; i += team.count) {
            const int column = i % columns;
            if (column >= round_up_to_16(part.columns)) continue;
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const int row = i / columns * 16 + 8 * side;
                const T* const source =
                    weights.at(part.first_row + row, part.first_column + column);
                const uint4 chunk = row < part.rows && column < part.columns
                                        ? __ldg(reinterpret_cast<const uint4*>(source))
                                        : uint4{};
                const std::uint32_t pairs[] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
                for (int k = 0; k < 8; ++k) {
                    shared_at<std::uint16_t>(to.chunk(row + k, column / 8) + column % 8 * 2) =
                        pairs[k / 2] >> k % 2 * 16;
                }
            }
        }
    }
};

/// Loads all the resident weights and the biases, and waits for them. The whole block calls this.
template <class Layer>
__device__ __forceinline__ void load_layers(copy_team block, const Layer* layers, int depth,
                                            shared_address shared) {
#pragma unroll 1
    for (int l = 0; l < depth; ++l) layers[l].fetch_weights(block, shared);
#pragma unroll 1
    for (int l = block.index / warp_size; l < depth; l += block.count / warp_size)
        layers[l].fetch_bias(block.index % warp_size, shared);
    cp_async_wait();
    __syncthreads();
}

/// A warp holds 16 `RowTiles` rows of up to `Width` columns.
template <int Width, int RowTiles>
struct warp_shape {
    static_assert(Width >= 16 && Width <= 128 && std::has_single_bit(unsigned{Width}));
    static constexpr int width = Width;
    static constexpr int rows = 16 * RowTiles;
    static constexpr int row_tiles = RowTiles;
    static constexpr int column_tiles = Width / 16;

    /// The most warps in a block, given that a 16 x 16 tile takes 12 registers (4 as an operand and
    /// 8 as sums). With 65,536 registers in all, 16, 12 and 8 warps get 128, 168 and 255 a thread.
    static constexpr int most_warps = row_tiles * column_tiles <= 4   ? 16
                                      : row_tiles * column_tiles <= 8 ? 12
                                                                      : 8;

    /// Calls `f(i, j)` for the tiles that hold the first `columns`. Registers cannot be indexed at
    /// run time, so the loop is unrolled for the full width and exits early.
    template <class F>
    __device__ __forceinline__ static void each_tile(int columns, const F& f) {
#pragma unroll
        for (int j = 0; j < column_tiles; ++j) {
            if (j > 0 && 16 * j >= columns) break;
#pragma unroll
            for (int i = 0; i < row_tiles; ++i) f(i, j);
        }
    }
};

/// The input of a layer.
template <class T, class Shape>
struct warp_values {
    fragment tiles[Shape::row_tiles][Shape::column_tiles];

    __device__ __forceinline__ void read(unsigned lane, shared_tile from, int columns) {
        Shape::each_tile(columns,
                         [&](int i, int j) { tiles[i][j] = ldmatrix(from.down(lane, i, j)); });
    }

    /// Zeroes the columns after `columns`. They meet only zero weights, but an activation may have
    /// made them infinite or NaN, and 0 times either is NaN.
    __device__ __forceinline__ void clear_padding(unsigned lane, int columns) {
        if (columns % 16 == 0) return;
        const auto mask = [](int left) { return left > 1 ? ~0U : left == 1 ? 0xffffU : 0U; };
        Shape::each_tile(columns, [&](int i, int j) {
            const int left = columns - 16 * j - static_cast<int>(lane % 4 * 2);
#pragma unroll
            for (int p = 0; p < 4; ++p) tiles[i][j].pairs[p] &= mask(left - p / 2 * 8);
        });
    }
};

/// The output of a layer, before its activation.
template <class T, class Shape>
struct warp_sums {
    // Unused tiles are zeroed too. If only some paths write a register, ptxas treats it as live
    // throughout the kernel.
    accumulator tiles[Shape::row_tiles][Shape::column_tiles] = {};

    /// Adds the product of the first `columns` of x with a panel.
    template <int PanelRows = Shape::width>
    __device__ __forceinline__ void add(unsigned lane, const warp_values<T, Shape>& x, int columns,
                                        shared_tile panel) {
        if constexpr (PanelRows > 16) {
            if (panel.rows < PanelRows) return add<PanelRows / 2>(lane, x, columns, panel);
        }
        const shared_tile weights{panel.start, PanelRows};
#pragma unroll
        for (int k = 0; k < Shape::column_tiles; ++k) {
            if (k > 0 && 16 * k >= columns) break;
#pragma unroll
            for (int j = 0; j < PanelRows / 16; ++j) {
                const fragment w = ldmatrix(weights.across(lane, j, k));
#pragma unroll
                for (int i = 0; i < Shape::row_tiles; ++i)
                    multiply_add<T>(tiles[i][j], x.tiles[i][k], w);
            }
        }
    }

    __device__ __forceinline__ void add_bias(unsigned lane, shared_address bias, int columns) {
        Shape::each_tile(columns, [&](int i, int j) {
#pragma unroll
            for (int p = 0; p < 4; ++p) {
                const float2 b =
                    shared_at<float2>(bias + (16 * j + p / 2 * 8 + lane % 4 * 2) * sizeof(float));
                tiles[i][j].pairs[p].x += b.x;
                tiles[i][j].pairs[p].y += b.y;
            }
        });
    }

    /// Applies `f` and rounds to `T`, which makes the sums the next layer's input.
    template <class F>
    __device__ __forceinline__ void activate(unsigned lane, warp_values<T, Shape>& next,
                                             int columns, const F& f) const {
        Shape::each_tile(
            columns, [&](int i, int j) { next.tiles[i][j] = pack_fragment<T>(tiles[i][j], f); });
        next.clear_padding(lane, columns);
    }

    /// Calls `f(row, column, sum)` for each of this lane's sums, including those in the padding.
    template <class F>
    __device__ __forceinline__ void each(unsigned lane, int columns, const F& f) const {
        Shape::each_tile(columns, [&](int i, int j) {
#pragma unroll
            for (int p = 0; p < 4; ++p) {
                const int row = 16 * i + p % 2 * 8 + lane / 4;
                const int column = 16 * j + p / 2 * 8 + lane % 4 * 2;
                f(row, column, tiles[i][j].pairs[p].x);
                f(row, column + 1, tiles[i][j].pairs[p].y);
            }
        });
    }
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
