// Wrappers for the PTX instructions that the Tensor Core kernels are built from: cp.async (global
// to shared memory), ldmatrix (shared memory to registers) and mma.sync (matrix
// multiply-accumulate). They work on 16 x 16 tiles of 16-bit floats, with accumulators in float. A
// tile of TF32 values has the same bytes, and so is 16 x 8.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/core/activation.hpp>
#include <tessel/core/element.hpp>

#include <cstdint>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

#ifdef __CUDA_ARCH__
inline constexpr int compiled_architecture = __CUDA_ARCH__ / 10;
#else
inline constexpr int compiled_architecture = INT_MAX;
#endif

/// The first architecture whose `mma` takes `T`, which for float means TF32.
template <class T>
inline constexpr int mma_architecture = std::same_as<T, half> ? 75 : 80;

template <class T>
inline constexpr bool compiled_with_mma = compiled_architecture >= mma_architecture<T>;

/// Prepares `Kernel` for launch by opting into all of the device's shared memory, and returns
/// whether it has Tensor Core instructions for `T`. That depends on the architecture that it was
/// compiled for: PTX for an older GPU runs on a newer one, but without the newer instructions.
template <auto Kernel, class T>
bool admit_mma_kernel(queue& q) {
    constexpr int cached_devices = 16;
    static std::atomic<int> architecture_for_device[cached_devices];
    const bool cached = q.device() < cached_devices;
    int architecture = cached ? architecture_for_device[q.device()].load() : 0;
    if (architecture == 0) {
        const auto* const kernel = reinterpret_cast<const void*>(Kernel);
        admit_block(q, "launch", kernel, warp_size, q.context().info.max_shared_bytes);
        cudaFuncAttributes attributes{};
        check_status("launch", cudaFuncGetAttributes(&attributes, kernel));
        architecture = attributes.ptxVersion;
        if (cached) architecture_for_device[q.device()] = architecture;
    }
    return architecture >= mma_architecture<T>;
}

using shared_address = std::uint32_t;

__device__ inline shared_address address_in_shared(const void* pointer) {
    return static_cast<shared_address>(__cvta_generic_to_shared(pointer));
}

__device__ inline shared_address dynamic_shared() {
    extern __shared__ uint4 dynamic_chunks[];
    return address_in_shared(dynamic_chunks);
}

template <class V>
__device__ V& shared_at(shared_address address) {
    return *static_cast<V*>(__cvta_shared_to_generic(address));
}

/// Starts an asynchronous copy of 16 bytes. Before sm_80 there is no cp.async, so it is
/// synchronous.
__device__ inline void cp_async_chunk(shared_address to, const void* from) {
    if constexpr (compiled_architecture >= 80) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to),
                     "l"(__cvta_generic_to_global(from))
                     : "memory");
    } else {
        shared_at<uint4>(to) = __ldg(static_cast<const uint4*>(from));
    }
}

/// The same if `wanted`. If not, it stores zeros, and does not read `from`.
__device__ inline void cp_async_chunk_if(bool wanted, shared_address to, const void* from) {
    if constexpr (compiled_architecture >= 80) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                     "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
                     : "memory");
    } else {
        shared_at<uint4>(to) = wanted ? __ldg(static_cast<const uint4*>(from)) : uint4{};
    }
}

/// Waits for this thread's asynchronous copies. Other threads see them only after a barrier.
__device__ inline void cp_async_wait() {
    if constexpr (compiled_architecture >= 80) asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Ends a group of this thread's asynchronous copies.
__device__ inline void cp_async_commit() {
    if constexpr (compiled_architecture >= 80) asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all but the latest `Groups` of this thread's groups.
template <int Groups>
__device__ void cp_async_wait_until_pending() {
    if constexpr (compiled_architecture >= 80)
        asm volatile("cp.async.wait_group %0;" ::"n"(Groups) : "memory");
}

/// One lane's part of a 16 x 16 operand tile. The tile has four 8 x 8 quarters, in the order top
/// left, bottom left, top right, bottom right. In each, the lane holds two adjacent values: those
/// in row `lane / 4`, from column `2 * (lane % 4)` on.
struct fragment {
    std::uint32_t pairs[4];
};

/// One lane's part of a 16 x 16 accumulator tile. It has the same positions as a `fragment`, so the
/// result of one multiplication can become an operand of the next without leaving its registers.
struct accumulator {
    float2 pairs[4];
};

/// Loads a fragment. Each lane supplies the address of one of the 32 rows of the four quarters.
__device__ inline fragment ldmatrix(shared_address row) {
    fragment f;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.pairs[0]), "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3])
                 : "r"(row)
                 : "memory");
    return f;
}

__device__ inline fragment ldmatrix_transposed(shared_address row) {
    fragment f;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.pairs[0]), "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3])
                 : "r"(row)
                 : "memory");
    return f;
}

/// One mma: adds a * transpose(b) to a 16 x 8 accumulator, where b is [8, 16]. sm_75 has only a
/// depth of 8, so there it takes two instructions. For float, b is [8, 8], and the hardware ignores
/// the 13 lowest bits of each operand.
template <class T>
__device__ void multiply_add(float2& top, float2& bottom, const fragment& a, std::uint32_t b_left,
                             std::uint32_t b_right) {
#define TESSEL_MMA(depth, type)                                                                    \
    asm volatile("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type ".f32 "              \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
                 : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)                        \
                 : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]),             \
                   "r"(b_left), "r"(b_right))
    if constexpr (std::same_as<T, float>) {
        TESSEL_MMA("k8", "tf32");
    } else if constexpr (std::same_as<T, bfloat16>) {
        TESSEL_MMA("k16", "bf16");
    } else if constexpr (compiled_architecture >= 80) {
        TESSEL_MMA("k16", "f16");
    } else {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                         "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                         : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)
                         : "r"(a.pairs[2 * side]), "r"(a.pairs[2 * side + 1]),
                           "r"(side == 0 ? b_left : b_right));
        }
    }
#undef TESSEL_MMA
}

/// Adds a * transpose(b) to `sums`. The quarters of b must be in row order (`shared_tile::across`).
template <class T>
__device__ void multiply_add(accumulator& sums, const fragment& a, const fragment& b) {
    multiply_add<T>(sums.pairs[0], sums.pairs[1], a, b.pairs[0], b.pairs[1]);
    multiply_add<T>(sums.pairs[2], sums.pairs[3], a, b.pairs[2], b.pairs[3]);
}

/// Applies `f` to both values, rounds them to `T`, and packs them into one register.
template <class T, class F>
__device__ std::uint32_t pack_pair(float2 pair, const F& f) {
    std::uint32_t packed;
#define TESSEL_PACK(how, x, y) asm("cvt.rn." how ".f32 %0, %2, %1;" : "=r"(packed) : "f"(x), "f"(y))
    // From sm_80 on, the conversion can apply ReLU itself. Like ours, that ReLU preserves NaN.
    if constexpr (compiled_architecture >= 80 && std::same_as<F, relu>) {
        if constexpr (std::same_as<T, half>) TESSEL_PACK("relu.f16x2", pair.x, pair.y);
        if constexpr (std::same_as<T, bfloat16>) TESSEL_PACK("relu.bf16x2", pair.x, pair.y);
    } else {
        const float x = f(pair.x);
        const float y = f(pair.y);
        if constexpr (compiled_architecture < 80) {
            asm("mov.b32 %0, {%1, %2};" : "=r"(packed) : "h"(T(x).bits), "h"(T(y).bits));
        } else if constexpr (std::same_as<T, half>) {
            TESSEL_PACK("f16x2", x, y);
        } else {
            TESSEL_PACK("bf16x2", x, y);
        }
    }
#undef TESSEL_PACK
    return packed;
}

/// Rounds to the nearest TF32 value, where an mma alone would round toward zero.
__device__ inline std::uint32_t round_to_tf32(float value) {
    std::uint32_t bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
}

/// What an mma ignores of each float of a fragment.
__device__ inline fragment beyond_tf32(fragment floats) {
#pragma unroll
    for (std::uint32_t& bits : floats.pairs)
        bits = to_bits(from_bits(bits) - from_bits(bits & 0xffffe000U));
    return floats;
}

/// A fragment of floats as the nearest TF32 values, and what those leave.
struct split_fragment {
    fragment high, low;

    split_fragment() = default;
    __device__ explicit split_fragment(const fragment& floats) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            high.pairs[i] = round_to_tf32(from_bits(floats.pairs[i]));
            low.pairs[i] = to_bits(from_bits(floats.pairs[i]) - from_bits(high.pairs[i]));
        }
    }
};

/// Adds the two parts of a 3xTF32 product to `sums`. An infinite operand has no remainder to speak
/// of, so then the large part stands alone.
__device__ inline void add_split_sums(accumulator& sums, const accumulator& large,
                                      const accumulator& small) {
    const auto joined = [](float high, float low) { return is_finite(high) ? high + low : high; };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        sums.pairs[i].x += joined(large.pairs[i].x, small.pairs[i].x);
        sums.pairs[i].y += joined(large.pairs[i].y, small.pairs[i].y);
    }
}

template <class T>
__device__ float2 unpack_pair(std::uint32_t packed) {
    return {T::from_bits(packed & 0xffffU), T::from_bits(packed >> 16)};
}

template <class T, class F>
__device__ fragment pack_fragment(const accumulator& sums, const F& f) {
    return {pack_pair<T>(sums.pairs[0], f), pack_pair<T>(sums.pairs[1], f),
            pack_pair<T>(sums.pairs[2], f), pack_pair<T>(sums.pairs[3], f)};
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
