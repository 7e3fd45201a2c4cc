// Convolution of 16-bit floats as an implicit GEMM on Tensor Cores: the copies into shared memory
// gather the matrix of patches, which is never stored. They move chunks of eight channels, so
// images with other numbers of channels are first padded with zeros.
//
// The result is patches [pixel][tap, input] times the filter. A thread copies from the same four
// pixels throughout, and works out one tap at each step. The sums then pass through shared memory,
// so that the epilogue reads and writes 16 bytes at a time.
//
// The filter's gradient is transpose(patches) times dy, whose depth is the pixels. There a thread
// copies from the same four taps throughout, and works out one pixel at each step.
#pragma once

#include <tessel/backend/cuda/conv/epilogue.cuh>
#include <tessel/backend/cuda/conv/tile_product.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

struct pad_channels {
    uint4* to;
    const std::uint16_t* from;
    index_t channels;

    __device__ void operator()(index_t line, index_t chunk) const {
        std::uint32_t words[4] = {};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const index_t channel = 8 * chunk + i;
            if (channel < channels)
                words[i / 2] |= std::uint32_t{from[line * channels + channel]} << i % 2 * 16;
        }
        to[line * ((channels + 7) / 8) + chunk] = {words[0], words[1], words[2], words[3]};
    }
};

/// Images whose groups are whole chunks: the caller's own, or a padded copy.
template <class T>
class chunked_pixels : public grouped_pixels<const T> {
public:
    chunked_pixels(queue& q, const grouped_pixels<const T>& images, index_t pixels)
        : grouped_pixels<const T>(images) {
        if (is_in_chunks(images)) return;
        const dims<2> chunks{pixels * images.groups, ceil_div(images.channels, 8)};
        copy_ = scratch_array<uint4>(q, chunks.count());
        for_each_index(q, chunks, 1,
                       pad_channels{copy_.data(),
                                    reinterpret_cast<const std::uint16_t*>(images.data),
                                    images.channels});
        this->data = reinterpret_cast<const T*>(copy_.data());
        this->channels = static_cast<unsigned>(8 * chunks[1]);
    }

private:
    scratch_array<uint4> copy_;
};

/// A column of the matrix of patches.
struct patch_column {
    source_place shift;
    unsigned channel;
};

template <class T>
struct patch_matrix {
    grouped_pixels<const T> source;
    patch_map map;
    narrow_divisor channels{source.channels};

    __device__ patch_column column(unsigned group, unsigned number) const {
        const unsigned channel = group * source.channels + channels.divide(number);
        return {map.shift(number), channel};
    }

    /// Starts copying the chunk at a row's corner and a column.
    __device__ void fetch(shared_address to, const source_place& corner,
                          const patch_column& from) const {
        cp_async_chunk_if(map.contains(corner, from.shift), to,
                          source.at(corner.pixel + from.shift.pixel, from.channel));
    }
};

/// Calls `body(row, column, sums)` for each eight sums of the warp's tile. They change lanes in
/// shared memory, 16 rows at a time, where the first and the last four of each eight have a tile of
/// their own. The loops are not unrolled, so the body's code is there only once.
template <class Product, class Body>
__device__ void for_each_chunk_of_sums(const Product& product, const Body& body) {
    constexpr int chunks = Product::warp_columns / 8;
    // The four extra chunks put the two tiles in different banks.
    constexpr int half_bytes = shared_tile::bytes(16, Product::warp_columns) + 4 * chunk_bytes;
    const unsigned lane = Product::lane();
    const shared_tile slab{dynamic_shared() + Product::warp() * 2 * half_bytes, 16};
    __syncthreads();
#pragma unroll 1
    for (int turn = 0; turn < Product::warp_rows / 16; ++turn) {
#pragma unroll
        for (int i = 0; i < Product::warp_rows / 16; ++i) {
            if (i != turn) continue;
#pragma unroll
            for (int j = 0; j < 2 * chunks; ++j) {
                shared_at<float2>(slab.chunk(lane / 4 + j % 2 * 8, j / 2) + lane % 2 * 8 +
                                  lane / 2 % 2 * half_bytes) = product.sums[i][j / 4].pairs[j % 4];
            }
        }
        __syncwarp();
#pragma unroll 1
        for (unsigned part = 0; part < chunks / 2; ++part) {
            const unsigned row = lane / 4 + part % 2 * 8;
            const unsigned chunk = lane % 4 + part / 2 * 4;
            const float4 low = shared_at<float4>(slab.chunk(row, chunk));
            const float4 high = shared_at<float4>(slab.chunk(row, chunk) + half_bytes);
            body(Product::first_row() + 16 * turn + row, Product::first_column() + 8 * chunk,
                 pack<float, 8>{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w});
        }
        __syncwarp();
    }
}

/// `weights` is [group][output][tap][input]. If the depth is split, the sums go to `parts`.
template <class T, int Columns>
__global__ void __launch_bounds__(product_threads, 2)
    implicit_gemm_kernel(const patch_matrix<T> patches, const T* weights,
                         const conv_epilogue<T> epilogue, bool in_chunks,
                         const partial_results<float> parts, const product_grid grid) {
    if constexpr (compiled_with_mma<T>) {
        const unsigned group = grid.group();
        const unsigned first_row = grid.first_row();
        const unsigned first_output = grid.column_tile() * Columns;
        const unsigned outputs = epilogue.result.channels;
        const unsigned depth = patches.map.taps * patches.source.channels;

        source_place corners[product_rows / 32];
#pragma unroll
        for (int i = 0; i < product_rows / 32; ++i)
            corners[i] = patches.map.corner(first_row + 32 * i + copied_row());
        const unsigned output = first_output + copied_row();
        const grouped_pixels<const T> filter{weights, 1, depth};

        tile_product<T, Columns, false> product;
        product.run(grid.begin(), grid.end(), [&](unsigned step, shared_tile a, shared_tile b) {
            const unsigned number = step * product_depth + 8 * copied_chunk();
            const patch_column column = patches.column(group, number);
#pragma unroll
            for (int i = 0; i < product_rows / 32; ++i)
                patches.fetch(a.chunk(32 * i + copied_row(), copied_chunk()), corners[i], column);
#pragma unroll
            for (int i = 0; i < Columns / 32; ++i) {
                cp_async_chunk_if(number < depth && output + 32 * i < outputs,
                                  b.chunk(32 * i + copied_row(), copied_chunk()),
                                  filter.at(group * outputs + output + 32 * i, number));
            }
        });

        for_each_chunk_of_sums(product, [&](unsigned row, unsigned column, pack<float, 8> sums) {
            row += first_row;
            column += first_output;
            if (row >= patches.map.rows || column >= outputs) return;
            const unsigned pixel = patches.map.result_pixel(row);
            const unsigned channel = group * outputs + column;
            if (parts.splits > 1) {
                raw_pack<float, 8>(sums).store(parts.sums.data + blockIdx.y * parts.split_stride +
                                               group * parts.sums.batch_stride +
                                               row * parts.sums.row_stride + column);
            } else if (in_chunks) {
                epilogue.finish(sums, pixel, channel);
            } else {
#pragma unroll 1
                for (unsigned i = 0; i < ::min(outputs - column, 8U); ++i)
                    epilogue.finish(pack<float, 1>{take_first(sums.items)}, pixel, channel + i);
            }
        });
    }
}

/// `parts` is [split][group][output][tap][input], with the padded channels of x and dy.
template <class T, int Columns>
__global__ void __launch_bounds__(product_threads, 2)
    implicit_gemm_gradient_kernel(const patch_matrix<T> patches, const grouped_pixels<const T> dy,
                                  float* parts, const product_grid grid) {
    if constexpr (compiled_with_mma<T>) {
        const unsigned group = grid.group();
        const unsigned first_output = grid.column_tile() * Columns;

        patch_column columns[product_rows / 32];
#pragma unroll
        for (int i = 0; i < product_rows / 32; ++i)
            columns[i] = patches.column(group, grid.first_row() + 32 * i + 8 * copied_chunk());
        const unsigned output = first_output + 8 * copied_chunk();

        using Product = tile_product<T, Columns, true>;
        Product product;
        product.run(grid.begin(), grid.end(), [&](unsigned step, shared_tile a, shared_tile b) {
            const unsigned pixel = step * product_depth + copied_row();
            const source_place corner = patches.map.corner(pixel);
#pragma unroll
            for (int i = 0; i < product_rows / 32; ++i)
                patches.fetch(a.chunk(copied_row(), 4 * i + copied_chunk()), corner, columns[i]);
            const T* const slopes = dy.at(pixel, group * dy.channels + output);
#pragma unroll
            for (int i = 0; i < Columns / 32; ++i) {
                cp_async_chunk_if(pixel < patches.map.rows && output + 32 * i < dy.channels,
                                  b.chunk(copied_row(), 4 * i + copied_chunk()), slopes + 32 * i);
            }
        });

        // The eight rows of a quarter are neighbours in `parts`, so each store fills its sectors.
        const unsigned rows = patches.map.taps * patches.source.channels;
        const unsigned row = grid.first_row() + Product::first_row() + Product::lane() / 4;
        const unsigned column = first_output + Product::first_column() + Product::lane() % 4 * 2;
        parts += ((index_t{blockIdx.y} * dy.groups + group) * dy.channels + column) * rows + row;
#pragma unroll
        for (int j = 0; j < Product::warp_columns / 8; ++j, parts += 8 * index_t{rows}) {
            if (column + 8 * j >= dy.channels) break;
#pragma unroll
            for (int i = 0; i < Product::warp_rows / 8; ++i) {
                const float2 pair = product.sums[i / 2][j / 2].pairs[j % 2 * 2 + i % 2];
                if (row + 8 * i >= rows) continue;
                parts[8 * i] = pair.x;
                (parts + rows)[8 * i] = pair.y;
            }
        }
    }
}

/// Whether this build has Tensor Core kernels for `T` that this device can run.
template <class T>
bool has_implicit_gemm(queue& q) {
    return admit_mma_kernel<implicit_gemm_kernel<T, 32>, T>(q);
}

/// `source` stands in for that of `p`.
template <class T>
void convolve_with_mma(queue& q, const conv_operands<T>& p, const chunked_pixels<T>& source,
                       const patch_map& map) {
    const dense_filter<T> w(q, p.w, map, source.channels, filter_order::inputs_last);
    const gemm_shape shape{source.groups, map.rows, p.w.extents.outputs,
                           map.taps * source.channels};
    with_tile_columns(shape.n, [&](auto width) {
        constexpr int columns = decltype(width)::value;
        const product_grid grid(q, shape, columns);
        const index_t pitch = round_up(shape.n, 8);
        partial_results<float> parts{
            {nullptr, pitch, 1, shape.m * pitch}, grid.splits(), shape.batches * shape.m * pitch};
        scratch_array<float> scratch;
        if (parts.splits > 1) {
            scratch = scratch_array<float>(q, parts.splits * parts.split_stride);
            parts.sums.data = scratch.data();
        }
        admit_mma_kernel<implicit_gemm_kernel<T, columns>, T>(q);
        launch_kernel(q, implicit_gemm_kernel<T, columns>, grid.blocks(), product_threads,
                      tile_product<T, columns, false>::shared_bytes(), patch_matrix<T>{source, map},
                      w.data(), p.epilogue, shape.n == pitch && p.epilogue.takes_chunks(), parts,
                      grid);
        if (parts.splits > 1) finish_rows(q, p.epilogue, map, 0, map.rows, parts);
    });
}

template <class T>
void correlate_with_mma(queue& q, const chunked_pixels<T>& x, const chunked_pixels<T>& dy,
                        const patch_map& map, const strided_filter<float>& dw, bool accumulates) {
    const filter_extents padded{x.groups, dy.channels, map.taps, x.channels};
    with_tile_columns(dy.channels, [&](auto width) {
        constexpr int columns = decltype(width)::value;
        const product_grid grid(q, {x.groups, map.taps * x.channels, dy.channels, map.rows},
                                columns);
        const scratch_array<float> parts(q, grid.splits() * padded.count());
        admit_mma_kernel<implicit_gemm_gradient_kernel<T, columns>, T>(q);
        launch_kernel(q, implicit_gemm_gradient_kernel<T, columns>, grid.blocks(), product_threads,
                      tile_product<T, columns, true>::shared_bytes(), patch_matrix<T>{x, map},
                      grouped_pixels<const T>(dy), parts.data(), grid);
        sum_filters(q, dw, accumulates,
                    partial_filters<float>{parts.data(), padded.inputs_last(), grid.splits(),
                                           padded.count()});
    });
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
