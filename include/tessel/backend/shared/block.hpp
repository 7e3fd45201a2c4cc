// A block of threads that share memory, programmed in phases. It is one class for both back ends,
// because nvcc does not allow a generic lambda as a kernel.
#pragma once

#include <tessel/backend/shared/device.hpp>
#include <tessel/backend/shared/lanes.hpp>
#include <tessel/core/view.hpp>

#include <cstddef>
#include <cstring>

namespace tessel {

/// One value for each thread of a block, which lasts from phase to phase: a register on the GPU.
/// It starts uninitialised, and a thread may touch only its own.
template <class T>
class per_thread {
public:
#ifdef __CUDA_ARCH__
    TESSEL_INLINE T& operator[](int) { return values_[0]; }
    TESSEL_INLINE const T& operator[](int) const { return values_[0]; }

private:
    T values_[1];
#else
    TESSEL_INLINE T& operator[](int thread) { return values_[thread]; }
    TESSEL_INLINE const T& operator[](int thread) const { return values_[thread]; }

private:
    alignas(64) T values_[max_block_threads];
#endif
};

/// What a block kernel receives. Its code outside phases is the same for the whole block, and
/// writes no memory. A phase changes only shared memory, global memory and `per_thread` values.
class block {
public:
    TESSEL_INLINE block(const dims<3>& grid, int rank, index_t number, int threads, bool reversed)
        : grid_(grid), threads_(threads), reversed_(reversed) {
        position_[2] = rank > 2 ? number % grid[2] : 0;
        if (rank > 2) number /= grid[2];
        position_[1] = rank > 1 ? number % grid[1] : 0;
        position_[0] = rank > 1 ? number / grid[1] : number;
    }

    /// This block's position along an axis of the grid.
    TESSEL_INLINE index_t index(int axis = 0) const { return position_[axis]; }
    /// The number of blocks along an axis of the grid.
    TESSEL_INLINE index_t count(int axis = 0) const { return grid_[axis]; }
    TESSEL_INLINE int threads() const { return threads_; }

    /// A phase: calls `body(t)` for each thread t. Within it, no thread may read what another
    /// writes.
    TESSEL_FORWARDS_CALL
    template <class Body>
    TESSEL_INLINE void each_thread(const Body& body) const {
#ifdef __CUDA_ARCH__
        __syncthreads(); // the code before the phase may have read what the phase overwrites
        locally(body);
        __syncthreads();
#else
        locally(body);
#endif
    }

    /// A phase that changes only `per_thread` values, and so needs no barrier. The CPU vectorises a
    /// phase only if its body has no loop. Put hot loops around `locally` and not inside it; on a
    /// GPU the two forms cost the same.
    TESSEL_FORWARDS_CALL
    template <class Body>
    TESSEL_INLINE void locally(const Body& body) const {
#ifdef __CUDA_ARCH__
        body(static_cast<int>(threadIdx.x));
#else
        const int in_lanes = reversed_ ? 0 : threads_ / detail::lane_count * detail::lane_count;
        for (int first = 0; first < in_lanes; first += detail::lane_count) {
            TESSEL_INDEPENDENT
            for (int lane = 0; lane < detail::lane_count; ++lane) body(first + lane);
        }
        for (int t = in_lanes; t < threads_; ++t) body(reversed_ ? threads_ - 1 - t : t);
#endif
    }

    /// Combines `term(t)` over the threads, in order, with an associative `op`. Call it between
    /// phases.
    TESSEL_FORWARDS_CALL
    template <class Op, class Term>
    TESSEL_INLINE auto reduce(const Op& op, const Term& term) const {
#ifdef __CUDA_ARCH__
        auto mine = term(static_cast<int>(threadIdx.x));
        decltype(mine) unused;
        return scan(mine, unused, op);
#else
        auto total = term(0);
        for (int t = 1; t < threads_; ++t) total = op(total, term(t));
        return total;
#endif
    }

    /// Replaces each thread's value by the combination of the values up to and including it.
    /// Returns the combination of all values.
    TESSEL_FORWARDS_CALL
    template <class T, class Op>
    TESSEL_INLINE T inclusive_scan(per_thread<T>& values, const Op& op) const {
#ifdef __CUDA_ARCH__
        T unused;
        return scan(values[0], unused, op);
#else
        for (int t = 1; t < threads_; ++t) values[t] = op(values[t - 1], values[t]);
        return values[threads_ - 1];
#endif
    }

    /// Replaces each thread's value by the combination of `first` and the values before it. Returns
    /// the combination of `first` and all values.
    TESSEL_FORWARDS_CALL
    template <class T, class Op>
    TESSEL_INLINE T exclusive_scan(per_thread<T>& values, const Op& op,
                                   std::type_identity_t<T> first) const {
#ifdef __CUDA_ARCH__
        T before;
        const T total = scan(values[0], before, op);
        values[0] = threadIdx.x == 0 ? first : op(first, before);
        return op(first, total);
#else
        for (int t = 0; t < threads_; ++t) {
            const T next = op(first, values[t]);
            values[t] = first;
            first = next;
        }
        return first;
#endif
    }

private:
#ifdef __CUDA_ARCH__
    template <class T>
    __device__ static T shuffle_up(unsigned members, T value, int distance) {
        unsigned words[(sizeof(T) + 3) / 4] = {};
        memcpy(words, &value, sizeof value);
        for (unsigned& word : words) word = __shfl_up_sync(members, word, distance);
        memcpy(&value, words, sizeof value);
        return value;
    }

    /// An inclusive block scan: each warp scans with shuffles, and the warps' totals are combined
    /// through shared memory. Sets `before` to the previous thread's result, and returns the total.
    template <class T, class Op>
    __device__ T scan(T& value, T& before, const Op& op) const {
        __shared__ alignas(T) unsigned char storage[32 * sizeof(T)];
        T* const warp_totals = reinterpret_cast<T*>(storage);
        const int warp = threadIdx.x / 32;
        const int lane = threadIdx.x % 32;
        const int lanes = threads_ - 32 * warp < 32 ? threads_ - 32 * warp : 32;
        const unsigned members = ~0U >> (32 - lanes);
        for (int distance = 1; distance < 32; distance *= 2) {
            const T lower = shuffle_up(members, value, distance);
            if (lane >= distance) value = op(lower, value);
        }
        if (lane == lanes - 1) warp_totals[warp] = value;
        __syncthreads();
        T total = warp_totals[0];
        T of_earlier_warps = total;
        for (int next = 1; 32 * next < threads_; ++next) {
            if (next == warp) of_earlier_warps = total;
            total = op(total, warp_totals[next]);
        }
        __syncthreads();
        if (warp > 0) value = op(of_earlier_warps, value);
        before = shuffle_up(members, value, 1);
        if (lane == 0) before = of_earlier_warps;
        return total;
    }
#endif

    dims<3> grid_;
    dims<3> position_;
    int threads_;
    bool reversed_;
};

/// Asks for an array in each block's shared memory. Make it with `shared`.
template <class T, int Rank>
struct shared_array {
    dims<Rank> shape;
    std::size_t offset = 0; // in bytes, set by the launch

    template <class Backend>
    TESSEL_INLINE tensor_view<T, Rank, Backend> in(std::byte* memory) const {
        return {reinterpret_cast<T*>(memory + offset), shape, detail::row_major_strides(shape),
                nullptr};
    }
};

namespace detail {

struct block_launch {
    dims<3> grid{1, 1, 1};
    int rank = 1;
    int threads = 0;
    std::size_t shared_bytes = 0;
    index_t cost = 1;
    bool reversed = false;
};

} // namespace detail
} // namespace tessel
