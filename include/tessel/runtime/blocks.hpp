// Kernels whose threads cooperate through shared memory.
#pragma once

#include <tessel/backend/cpu/launch/blocks.hpp>
#include <tessel/runtime/op_scope.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/launch/blocks.cuh>
#endif

#include <algorithm>

namespace tessel {

struct block_options {
    int threads = 256; ///< in each block, from 1 to 1,024
    /// About how many simple operations one thread does, as in `for_each_options`.
    index_t cost = 16;
    /// Makes the CPU run each phase's threads last to first, as `TESSEL_REVERSE_THREADS=1` does for
    /// all launches. A kernel whose result then changes has a race.
    bool reverse_threads = false;
    const char* name = "for_each_block"; ///< in profiles
};

/// A row-major array of these extents in each block's shared memory, not initialised.
template <class T, std::integral... Extents>
shared_array<T, sizeof...(Extents)> shared(Extents... extents) {
    static_assert(alignof(T) <= 16);
    return {detail::checked_shape<T>("shared", dims<sizeof...(Extents)>{extents...})};
}

} // namespace tessel

namespace tessel::inline TESSEL_BUILD {

/// Calls `f(block&, views...)` for each position of a 1, 2 or 3-D grid, in any order, with one
/// `tensor_view` for each of `arrays`. Throws if the device cannot give that many threads or that
/// much shared memory; more than 48 KiB needs nothing special.
template <class Backend, int Rank, class F, class... T, int... ArrayRank>
void for_each_block(const basic_stream<Backend>& s, const dims<Rank>& grid,
                    const block_options& options, const F& f,
                    shared_array<T, ArrayRank>... arrays) {
    static_assert(Rank >= 1 && Rank <= 3, "a grid has 1, 2 or 3 axes");
    detail::require_kernels<Backend, F>();
    if (options.threads < 1 || options.threads > max_block_threads) {
        detail::fail("for_each_block", "a block has 1 to 1024 threads, not ", options.threads);
    }
    if (options.cost < 1)
        detail::fail("for_each_block", "the cost must be positive, not ", options.cost);
    if (detail::checked_shape<char>("for_each_block", grid).count() == 0) return;

    detail::block_launch launch{.rank = Rank,
                                .threads = options.threads,
                                .cost = options.cost,
                                .reversed = options.reverse_threads};
    std::copy_n(grid.values, Rank, launch.grid.values);
    [[maybe_unused]] const auto place = [&](std::size_t& offset, std::size_t bytes) {
        offset = (launch.shared_bytes + 15) / 16 * 16;
        launch.shared_bytes = std::min(offset + bytes, no_limit / 2); // sums cannot wrap round
    };
    (place(arrays.offset, arrays.shape.count() * sizeof(T)), ...);
    const detail::op_scope scope(s, options.name);
    launch_blocks(scope.queue(), launch, f, arrays...);
}

template <class Backend, int Rank, class F, class... Arrays>
void for_each_block(const basic_stream<Backend>& s, const extent (&grid)[Rank],
                    const block_options& options, const F& f, const Arrays&... arrays) {
    for_each_block(s, detail::to_dims(grid), options, f, arrays...);
}

template <class Backend, std::integral Count, class F, class... Arrays>
void for_each_block(const basic_stream<Backend>& s, Count blocks, const block_options& options,
                    const F& f, const Arrays&... arrays) {
    for_each_block(s, dims<1>{blocks}, options, f, arrays...);
}

} // namespace tessel::inline TESSEL_BUILD
