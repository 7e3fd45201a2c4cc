// The scratch that a device's products take from the pool.
#pragma once

#include <tessel/plan/precision.hpp>
#include <tessel/runtime/device.hpp>

namespace tessel::plan {

/// The bytes of GEMM scratch; a product may take less. On the CPU, each thread packs a block of
/// weights that fills half of its L2 cache. On a GPU this is what cuBLASLt is offered.
template <class Backend>
double product_workspace(const basic_stream<Backend>& s) {
    if constexpr (std::same_as<Backend, cpu>) {
        return cpu_threads() * static_cast<double>(detail::host::l2_cache_bytes()) / 2;
    } else {
        return (queue_of(s).context().major_version >= 9 ? 32 : 4) << 20;
    }
}

/// The same for weights that were packed beforehand, as a language model's are. The CPU reads those
/// where they are, unless it has no instructions for their type and must widen each block to float.
template <class Backend>
double product_workspace(const basic_stream<Backend>& s, [[maybe_unused]] precision packed) {
    if constexpr (std::same_as<Backend, cpu>) {
        using detail::host::isa;
        using detail::host::uses;
        const bool multiplies_bfloat16 = uses(isa::avx512_bf16) || uses(isa::neon_mmla);
        const bool widens =
            packed == precision::f16 || (packed == precision::bf16 && !multiplies_bfloat16);
        if (!widens) return 0;
    }
    return product_workspace(s);
}

} // namespace tessel::plan
