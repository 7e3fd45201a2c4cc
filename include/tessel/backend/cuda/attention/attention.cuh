// Flash attention on the GPU: chooses a kernel and its tile. It uses Tensor Cores if the
// build and the device have them for the keys' type (attention_mma.cuh), and otherwise float
// arithmetic (attention_float.cuh). attention_grid.cuh divides the work for both.
//
// The tiles are the largest that ptxas fits in registers and that need at most 99 KiB of shared
// memory, which every GPU from sm_80 on has. They have not been measured on a GPU;
// bench/cuda/attention_tiles.cu times the alternatives.
#pragma once

#include <tessel/backend/cuda/attention/attention_float.cuh>
#include <tessel/backend/cuda/attention/attention_mma.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// A tile of keys is 16 KiB at most.
template <class K, int Width>
inline constexpr int tile_keys = std::min<int>(16384 / (Width * sizeof(K)), 64);

/// Warps of 32 rows load half as many keys and values for each mma, but make half as many blocks.
/// They are for prompts that still fill the device without a split of the keys. They have no
/// registers to spare for a mask, a bias or dropout.
template <int Width, class Q, class K>
bool attend_within(queue& q, const attention_problem<Q, K>& p) {
    using short_tile = attention_tile<Width, 16, tile_keys<K, Width>>;
    if constexpr (std::same_as<K, float>) {
        if (!p.tf32) return attend_with_mma<short_tile, /*Split=*/true>(q, p);
    }
    if constexpr (Width <= 128) { // the sums of 32 wider rows would take all the registers
        using tall_tile = attention_tile<Width, 32, Width == 64 ? tile_keys<K, Width> : 32>;
        const index_t blocks = ceil_div(p.rows(), tall_tile::rows) * p.batch * p.key_heads;
        const bool fills = p.rows() > short_tile::rows && blocks > 2 * q.context().info.processors;
        if (fills && !p.has_bias() && !p.has_dropout() && attend_with_mma<tall_tile>(q, p))
            return true;
    }
    return attend_with_mma<short_tile>(q, p);
}

template <class Q, class K>
void attend(queue& q, const attention_problem<Q, K>& p) {
    if (attend_within<64>(q, p) || attend_within<128>(q, p) || attend_within<256>(q, p)) return;
    attend_in_float(q, p);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
