// Flash attention for prompts on Hopper, in the style of FlashAttention-3, for 16-bit floats.
//
// A block has three warpgroups. One is the producer: it copies queries, keys and values into rings
// of tiles in shared memory. Each of the two consumers multiplies 64 query rows with wgmma. A
// consumer starts the scores of one tile and the values of the tile before together, and computes
// the softmax of the first while the second is in flight. The two take turns to start their
// products (ping-pong), so that one's softmax runs beside the other's products. Heads of 256 leave
// no registers for that, so their consumers do one thing at a time.
//
// The kernel is persistent: each multiprocessor has one block, which takes many tasks, so the
// copies for a task overlap the end of the one before. The producer uses cp.async and not the
// tensor memory accelerator, because only the device knows how many keys a cache holds, and those
// beyond must be read as zeros.
#pragma once

#include <tessel/backend/cuda/attention/online_softmax.cuh>
#include <tessel/backend/cuda/mma/warpgroup.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <int Width, int Keys, int Stages = 2, bool PingPong = (Width <= 128)>
struct wgmma_attention_tile : attention_tile<Width, 16, Keys, 8> {
    static constexpr int stages = Stages;
    static constexpr bool ping_pong = PingPong;
};

template <class K, class Tile>
class wgmma_attention {
    using query_tile = swizzled_tile<Tile::rows, Tile::width>;
    using key_tile = swizzled_tile<Tile::keys, Tile::width>;
    using query_ring = tile_ring<query_tile, 1>;
    using key_ring = tile_ring<key_tile, Tile::stages>;

public:
    /// The consumers come first.
    static constexpr int threads = Tile::threads + warpgroup_size;
    static constexpr int barriers = query_ring::barriers + 2 * key_ring::barriers;
    static constexpr int shared_bytes =
        query_tile::alignment + query_ring::bytes + 2 * key_ring::bytes;

    __device__ wgmma_attention(const attention_grid<K>& grid, const std::uint64_t* barrier_memory)
        : grid_(grid), queries_(first_tile(), barrier_memory),
          keys_(first_tile() + query_ring::bytes, barrier_memory + query_ring::barriers),
          values_(first_tile() + query_ring::bytes + key_ring::bytes,
                  barrier_memory + query_ring::barriers + key_ring::barriers) {}

    __device__ void run(bool queries_in_chunks) {
        if (threadIdx.x == 0) {
            constexpr int consumer_warps = Tile::threads / warp_size;
            queries_.initialize(2 * warpgroup_size, consumer_warps);
            keys_.initialize(warpgroup_size, consumer_warps);
            values_.initialize(warpgroup_size, consumer_warps);
        }
        __syncthreads();
        // The three shares add up to what the block was launched with, 168 for each thread.
        if (warpgroup() == 2) {
            release_registers<56>();
            each_task([&](const attention_task& task) { produce(task, queries_in_chunks); });
            cp_async_wait();
        } else {
            acquire_registers<224>();
            if (warpgroup() == 1) pass_turn();
            each_task([&](const attention_task& task) { consume(task); });
            if (warpgroup() == 0) await_turn();
        }
    }

private:
    using rows = online_softmax<K, Tile>;
    using score_tile = typename rows::score_tile;
    using weight_tile = fragment[Tile::keys / 16];

    __device__ static shared_address first_tile() {
        return (dynamic_shared() + query_tile::alignment - 1) & ~(query_tile::alignment - 1U);
    }

    /// The shuffle shows the compiler that this is the same across the warp.
    __device__ static int warpgroup() { return __shfl_sync(~0U, threadIdx.x / warpgroup_size, 0); }

    /// Tasks get shorter as their numbers rise, so the blocks take them back and forth.
    template <class Body>
    __device__ void each_task(const Body& body) const {
        const auto tasks = static_cast<unsigned>(grid_.tasks());
        unsigned place = blockIdx.x;
#pragma unroll 1
        for (unsigned first = 0; first + place < tasks; first += gridDim.x) {
            if (const attention_task task = grid_.task(first + place); task.rows > 0) body(task);
            place = gridDim.x - 1 - place;
        }
    }

    // The producer. Eight threads share a row, so they read whole cache lines.

    static constexpr int rows_at_once = warpgroup_size / 8;
    __device__ static int own_row() { return threadIdx.x % warpgroup_size / 8; }
    __device__ static int own_chunk() { return threadIdx.x % 8; }

    __device__ void produce(const attention_task& task, bool queries_in_chunks) {
        const auto count = static_cast<int>(task.end);
        const K* const keys = grid_.first_key(grid_.k, task.pair);
        const K* const values = grid_.first_key(grid_.v, task.pair);
        fetch(keys_, keys, grid_.k.token_stride, 0, count);
        fetch_queries(task, queries_in_chunks);
#pragma unroll 1
        for (int key = 0; key < count; key += Tile::keys) {
            // With ping-pong, the stage for the next keys is free before that for these values.
            if (!Tile::ping_pong) fetch(values_, values, grid_.v.token_stride, key, count);
            if (key + Tile::keys < count)
                fetch(keys_, keys, grid_.k.token_stride, key + Tile::keys, count);
            if (Tile::ping_pong) fetch(values_, values, grid_.v.token_stride, key, count);
        }
    }

    __device__ void fetch_queries(const attention_task& task, bool in_chunks) {
        queries_.produce([&](const query_tile& to, const mbarrier& full) {
#pragma unroll 1
            for (int row = own_row(); row < Tile::rows; row += rows_at_once) {
                const query_reader<K> query(grid_, task, row);
#pragma unroll 1
                for (int chunk = own_chunk(); chunk < Tile::width / 8; chunk += 8)
                    query.fetch(to.chunk(row, chunk), chunk, in_chunks);
            }
            full.arrive_after_copies();
            full.arrive(); // for the rows that were converted
        });
    }

    /// Copies the tile from `key` on, of the `count` rows that start at `first`.
    __device__ void fetch(key_ring& ring, const K* first, index_t stride, int key, int count) {
        ring.produce([&](const key_tile& tile, const mbarrier& full) {
            const K* from = first + (key + own_row()) * stride + own_chunk() * 8;
            const shared_address to = tile.chunk(own_row(), own_chunk());
            const int rows_left = count - key - own_row();
            const int columns_left = static_cast<int>(grid_.head_size) - own_chunk() * 8;
#pragma unroll
            for (int i = 0; i < Tile::keys; i += rows_at_once, from += rows_at_once * stride) {
#pragma unroll
                for (int j = 0; j < Tile::width; j += 64) {
                    cp_async_chunk_if(i < rows_left && j < columns_left,
                                      to + i * key_tile::row_bytes + j / 64 * key_tile::slab_bytes,
                                      from + j);
                }
            }
            full.arrive_after_copies();
        });
    }

    // The consumers. Each waits for its turn at a named barrier, at which the other arrives.

    __device__ static void await_turn() {
        if constexpr (Tile::ping_pong)
            asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup()), "n"(Tile::threads) : "memory");
    }

    __device__ static void pass_turn() {
        if constexpr (Tile::ping_pong)
            asm volatile("bar.arrive %0, %1;" ::"r"(2 - warpgroup()), "n"(Tile::threads)
                         : "memory");
    }

    __device__ void consume(const attention_task& task)
        requires(!Tile::ping_pong)
    {
        const auto count = static_cast<int>(task.end);
        rows own(grid_, task);
        const query_tile queries = queries_.acquire().from_row(64 * warpgroup());
#pragma unroll 1
        for (int key = 0; key < count; key += Tile::keys) {
            score_tile scores;
            weight_tile weights;
            const key_tile keys = keys_.acquire();
            const key_tile values = values_.acquire();
            fence_shared_for_wgmma();
            start_scores(scores, queries, keys);
            wgmma_wait<0>();
            weigh(own, scores, key, count);
            round(weights, scores);
            start_values(own, weights, values);
            finish_values(own);
        }
        own.write(grid_, task);
    }

    __device__ void consume(const attention_task& task)
        requires Tile::ping_pong
    {
        const auto count = static_cast<int>(task.end);
        rows own(grid_, task);
        score_tile scores;
        weight_tile weights;
        const query_tile queries = queries_.acquire().from_row(64 * warpgroup());

        const key_tile first_keys = keys_.acquire();
        fence_shared_for_wgmma();
        start_scores(scores, queries, first_keys);
        wgmma_wait<0>();
        weigh(own, scores, 0, count);
        round(weights, scores);
#pragma unroll 1
        for (int key = Tile::keys; key < count; key += Tile::keys) {
            const key_tile keys = keys_.acquire();
            const key_tile values = values_.acquire();
            fence_shared_for_wgmma();
            await_turn();
            start_scores(scores, queries, keys);
            start_values(own, weights, values);
            pass_turn();
            wgmma_wait<1>();
            weigh(own, scores, key, count);
            finish_values(own);
            round(weights, scores);
        }
        const key_tile last_values = values_.acquire();
        fence_shared_for_wgmma();
        start_values(own, weights, last_values);
        finish_values(own);
        own.write(grid_, task);
    }

    __device__ static void start_scores(score_tile& scores, const query_tile& queries,
                                        const key_tile& keys) {
        wgmma_begin();
        wgmma_transposed<K, Tile::keys, false>(scores[0], queries.descriptor(0, 0),
                                               keys.descriptor(0, 0));
#pragma unroll
        for (int j = 16; j < Tile::width; j += 16) {
            wgmma_transposed<K, Tile::keys, true>(scores[0], queries.descriptor(0, j),
                                                  keys.descriptor(0, j));
        }
        wgmma_commit();
    }

    /// Once the scores are in, their keys are free, and after the last ones so are the queries.
    __device__ void weigh(rows& own, score_tile& scores, int key, int count) {
        pin_registers(scores[0]);
        keys_.release();
        if (key + Tile::keys >= count) queries_.release();
        own.weigh(scores, grid_.scale, key);
    }

    __device__ static void round(weight_tile& weights, const score_tile& scores) {
#pragma unroll
        for (int i = 0; i < Tile::keys / 16; ++i)
            weights[i] = pack_fragment<K>(scores[0][i], identity{});
    }

    __device__ static void start_values(rows& own, const weight_tile& weights,
                                        const key_tile& values) {
        constexpr int columns = Tile::width < 128 ? Tile::width : 128;
        own.rescale_sums();
        pin_registers(own.sums[0]);
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < Tile::keys; i += 16) {
#pragma unroll
            for (int j = 0; j < Tile::width; j += columns)
                wgmma<K, columns>(own.sums[0] + j / 16, weights[i / 16], values.descriptor(i, j));
        }
        wgmma_commit();
    }

    __device__ void finish_values(rows& own) {
        wgmma_wait<0>();
        pin_registers(own.sums[0]);
        values_.release();
    }

    const attention_grid<K>& grid_;
    query_ring queries_;
    key_ring keys_;
    key_ring values_;
};

template <class K, class Tile>
__global__ void __launch_bounds__(wgmma_launch_bound<wgmma_attention<K, Tile>::threads>, 1)
    wgmma_attention_kernel(TESSEL_GRID_CONSTANT attention_grid<K> grid, bool queries_in_chunks) {
    if constexpr (compiled_with_wgmma && narrow_float<K>) {
        __shared__ std::uint64_t barriers[wgmma_attention<K, Tile>::barriers];
        wgmma_attention<K, Tile>(grid, barriers).run(queries_in_chunks);
    }
}

/// Returns false, with nothing queued, if the problem, the device or the build does not suit.
template <class Tile, class Q, class K>
bool attend_with_wgmma(queue& q, const attention_problem<Q, K>& p) {
    using block = wgmma_attention<K, Tile>;
    const chunked_heads chunked(p);
    const attention_grid<K> grid(p, Tile::rows);
    if (p.head_size > Tile::width || p.capacity > most_tensor_core_keys || grid.tasks() > INT_MAX ||
        !chunked.keys_and_values || !rows_align_to(p.y, p.head_size, 2 * sizeof(Q)) ||
        !admit_wgmma_kernel<wgmma_attention_kernel<K, Tile>>(q))
        return false;
    launch_kernel(q, wgmma_attention_kernel<K, Tile>,
                  std::min<index_t>(grid.tasks(), q.context().info.processors), block::threads,
                  block::shared_bytes, grid, chunked.queries);
    return true;
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
