// Wrappers for Hopper's warpgroup instructions. Four warps issue one asynchronous matrix
// multiply-accumulate (wgmma) of 64 rows, which reads its right operand straight from shared
// memory. Barriers in shared memory (mbarrier) let other warps fill that memory meanwhile.
//
// Only code that is compiled for sm_90a has these instructions.
#pragma once

#include <tessel/backend/cuda/mma/shared_tile.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool compiled_with_wgmma = true;
#else
inline constexpr bool compiled_with_wgmma = false;
#endif

inline constexpr int warpgroup_size = 4 * warp_size;

/// Rows of 16-bit values in shared memory, in the layout that wgmma calls the 128-byte swizzle. The
/// tile is stored in slabs of 64 columns. Within a slab, chunk c of row r lies in place c ^ r % 8
/// of that row, which avoids bank conflicts. `start` is a multiple of `alignment`.
template <int Rows, int Columns>
struct swizzled_tile {
    static constexpr int row_bytes = 128;
    static constexpr int alignment = 8 * row_bytes;
    static constexpr int slab_bytes = Rows * row_bytes;
    static constexpr int bytes = Columns / 64 * slab_bytes;

    shared_address start;

    __device__ shared_address chunk(unsigned row, unsigned index) const {
        return start + index / 8 * slab_bytes + row * row_bytes + (index ^ row) % 8 * chunk_bytes;
    }

    /// The tile from this row on, which is a multiple of 8.
    __device__ swizzled_tile from_row(unsigned row) const { return {start + row * row_bytes}; }

    /// wgmma's matrix descriptor for the part of the tile from (row, column) on. `row` is a
    /// multiple of 8, and `column` of 16. It counts in chunks: the start, the step from slab to
    /// slab, and the step from eight rows to the next eight.
    __device__ std::uint64_t descriptor(unsigned row, unsigned column) const {
        constexpr std::uint32_t swizzle_128 = 1U << 30;
        const unsigned offset = column / 64 * slab_bytes + row * row_bytes + column % 64 * 2;
        const std::uint32_t low =
            start / chunk_bytes + (offset / chunk_bytes + (slab_bytes / chunk_bytes << 16));
        return std::uint64_t{swizzle_128 | alignment / chunk_bytes} << 32 | low;
    }
};

// An instruction lists each register of its accumulators: 32 for 64 columns, and 64 for 128.
#define TESSEL_SUMS_16(s)                                                                          \
    "+f"((s).pairs[0].x), "+f"((s).pairs[0].y), "+f"((s).pairs[1].x), "+f"((s).pairs[1].y),        \
        "+f"((s).pairs[2].x), "+f"((s).pairs[2].y), "+f"((s).pairs[3].x), "+f"((s).pairs[3].y)
#define TESSEL_SUMS_64(s)                                                                          \
    TESSEL_SUMS_16((s)[0]), TESSEL_SUMS_16((s)[1]), TESSEL_SUMS_16((s)[2]), TESSEL_SUMS_16((s)[3])
#define TESSEL_SUMS_128(s) TESSEL_SUMS_64(s), TESSEL_SUMS_64((s) + 4)
#define TESSEL_NAMES_64                                                                            \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "   \
    "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TESSEL_NAMES_128                                                                           \
    TESSEL_NAMES_64                                                                                \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
    "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TESSEL_WGMMA_AS(type, n, operands, ...)                                                    \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                   \
                 " {" TESSEL_NAMES_##n "}, " operands ";"                                          \
                 : TESSEL_SUMS_##n(sums)                                                           \
                 : __VA_ARGS__)
#define TESSEL_WGMMA(...)                                                                          \
    if constexpr (std::same_as<T, half>) {                                                         \
        TESSEL_WGMMA_AS("f16", __VA_ARGS__);                                                       \
    } else {                                                                                       \
        TESSEL_WGMMA_AS("bf16", __VA_ARGS__);                                                      \
    }

/// Starts sums = a * transpose(b), plus the old sums if `Adds`. Both operands are descriptors: a
/// is [64, 16] and b is [Columns, 16]. Warp w of the group holds rows 16 w to 16 w + 15 of the
/// sums.
template <class T, int Columns, bool Adds>
__device__ void wgmma_transposed(accumulator* sums, std::uint64_t a, std::uint64_t b) {
    static_assert(Columns == 64 || Columns == 128);
    if constexpr (Columns == 64) {
        TESSEL_WGMMA(64, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{Adds}))
    } else {
        TESSEL_WGMMA(128, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{Adds}))
    }
}

/// Starts sums += a * b, where each warp has its rows of a in registers, and b is [16, Columns].
template <class T, int Columns>
__device__ void wgmma(accumulator* sums, const fragment& a, std::uint64_t b) {
    static_assert(Columns == 64 || Columns == 128);
    const std::uint32_t* const r = a.pairs;
    if constexpr (Columns == 64) {
        TESSEL_WGMMA(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(r[0]), "r"(r[1]), "r"(r[2]),
                     "r"(r[3]), "l"(b))
    } else {
        TESSEL_WGMMA(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", "r"(r[0]), "r"(r[1]), "r"(r[2]),
                     "r"(r[3]), "l"(b))
    }
}

/// Keeps the compiler from moving a use of these registers across this point. It does not know that
/// a wgmma goes on writing them until `wgmma_wait`.
template <int Count>
__device__ void pin_registers(accumulator (&sums)[Count]) {
#pragma unroll
    for (accumulator& each : sums) asm volatile("" : TESSEL_SUMS_16(each)::"memory");
}

#undef TESSEL_WGMMA
#undef TESSEL_WGMMA_AS
#undef TESSEL_NAMES_128
#undef TESSEL_NAMES_64
#undef TESSEL_SUMS_128
#undef TESSEL_SUMS_64
#undef TESSEL_SUMS_16

/// Lets later wgmma see the writes to shared memory that this thread has waited for.
__device__ inline void fence_shared_for_wgmma() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Opens a group of wgmma, which then see what has been written to their registers.
__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until no more than the latest `Pending` groups are unfinished.
template <int Pending>
__device__ void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// A warpgroup gives up all but `Count` registers of each thread, so that another may take them.
template <int Count>
__device__ void release_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ void acquire_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// A barrier in shared memory. A phase ends after a set number of arrivals, and the next begins.
struct mbarrier {
    shared_address address;

    __device__ void initialize(unsigned arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                     : "memory");
    }

    __device__ void arrive() const {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }

    /// Arrives later, when this thread's cp.async so far have finished.
    __device__ void arrive_after_copies() const {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address)
                     : "memory");
    }

    /// Waits until the phase with this number has ended. It must be the current phase or the one
    /// before, as only its parity counts. Phase -1 has ended from the start.
    __device__ void wait(unsigned phase) const {
        for (unsigned has_ended = 0; has_ended == 0;) {
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
                         "selp.u32 %0, 1, 0, p; }"
                         : "=r"(has_ended)
                         : "r"(address), "r"(phase % 2)
                         : "memory");
        }
    }
};

/// `Stages` tiles that a producer fills in turn, and that consumers read in the same order. Each
/// stage has one barrier that says that it is full, and one that it is free again.
template <class Tile, unsigned Stages>
class tile_ring {
public:
    static constexpr int bytes = Stages * Tile::bytes;
    static constexpr int barriers = 2 * Stages;

    __device__ tile_ring(shared_address tiles, const std::uint64_t* barrier_memory)
        : tiles_(tiles), barriers_(address_in_shared(barrier_memory)) {}

    /// One thread calls this, before a barrier of the whole block.
    __device__ void initialize(unsigned producer_arrivals, unsigned consumer_warps) const {
        for (unsigned stage = 0; stage < Stages; ++stage) {
            barrier(stage).initialize(producer_arrivals);
            barrier(Stages + stage).initialize(consumer_warps);
        }
    }

    /// The producer calls `fill(tile, barrier)`, which must arrive at that barrier.
    template <class Fill>
    __device__ void produce(const Fill& fill) {
        barrier(Stages + stage()).wait(count_ / Stages - 1);
        fill(Tile{tiles_ + stage() * Tile::bytes}, barrier(stage()));
        ++count_;
    }

    /// A consumer waits for the next tile.
    __device__ Tile acquire() const {
        barrier(stage()).wait(count_ / Stages);
        return {tiles_ + stage() * Tile::bytes};
    }

    /// A consumer warp has finished with that tile.
    __device__ void release() {
        if (threadIdx.x % warp_size == 0) barrier(Stages + stage()).arrive();
        ++count_;
    }

private:
    __device__ unsigned stage() const { return count_ % Stages; }
    __device__ mbarrier barrier(unsigned index) const { return {barriers_ + 8 * index}; }

    shared_address tiles_;
    shared_address barriers_;
    unsigned count_ = 0;
};

/// The launch bound of a kernel that uses wgmma. The runtime does not tell sm_90a from sm_90, so
/// this is how the host learns whether the kernel has a body.
template <int Threads>
inline constexpr int wgmma_launch_bound = compiled_with_wgmma ? Threads : warp_size;

/// Whether `Kernel` was compiled with wgmma for this device. It is then prepared for launch too.
template <auto Kernel>
bool admit_wgmma_kernel(queue& q) {
    return q.context().major_version == 9 &&
           prepared_attributes<Kernel>(q).most_threads > warp_size;
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
