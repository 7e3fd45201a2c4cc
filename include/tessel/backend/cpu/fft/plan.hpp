// A plan transforms lines of one length. It holds only tables, so threads can share it.
#pragma once

#include <tessel/backend/cpu/fft/kernels.hpp>
#include <tessel/backend/cpu/system/parallel.hpp>

#include <memory>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// Lines to transform, and the means to do so. They are rows, and the two sides do not overlap,
/// unless the plan takes columns.
struct line_batch {
    byte_rows to;
    byte_rows from; ///< only read
    index_t count;
    bool inverse;
    double scale;
    std::byte* scratch;
    int threads;     ///< how many may share the work on one line
    lookahead ahead; ///< to what will be needed soon, if that is unlikely to be in L2
};

/// The gap between two threads' scratch. A core's prefetcher runs on past the end of its own, and
/// takes lines from the core that is writing them. With no gap, batches took up to twice as long on
/// AMD's Zen 3.
inline constexpr index_t scratch_gap = 16 << 10;

/// The scratch for several threads, if each needs this many bytes.
inline index_t spaced_bytes(index_t bytes, int threads) {
    return bytes == 0 ? 0 : threads * (bytes + scratch_gap) - scratch_gap;
}

inline std::byte* scratch_of(int thread, std::byte* all, index_t bytes) {
    return bytes == 0 ? all : all + thread * (bytes + scratch_gap);
}

class plan {
public:
    explicit plan(const kernel_set& set) : kernels(set) {}
    plan(const plan&) = delete;
    plan& operator=(const plan&) = delete;
    virtual ~plan() = default;

    virtual void run(const line_batch& b) const = 0;

    index_t scratch_bytes(int threads) const {
        return shared_bytes + spaced_bytes(bytes_per_thread, threads);
    }

    const kernel_set& kernels;
    bool takes_columns = false;
    index_t group = 1; ///< how many lines it transforms at once
    index_t table_bytes = 0;
    index_t shared_bytes = 0; ///< of scratch; this and the next are whole cache lines
    index_t bytes_per_thread = 0;

protected:
    /// For a plan that passes its lines on to `inner`, through buffers of this many bytes in all.
    void build_on(const plan& inner, index_t buffer_bytes) {
        group = inner.group;
        table_bytes += inner.table_bytes;
        shared_bytes = buffer_bytes + inner.shared_bytes;
        bytes_per_thread = inner.bytes_per_thread;
    }
};

using plan_ptr = std::unique_ptr<const plan>;

/// The stride of a buffer's rows of this many bytes. It is an odd number of cache lines, so that a
/// column spreads over all the sets of a cache.
inline index_t buffer_stride(index_t bytes) {
    return (ceil_div(bytes, cache_line) | 1) * cache_line;
}

/// `parallel_tasks`, without its overhead if there is one thread.
template <class Task>
void share_tasks(index_t tasks, int threads, const Task& task) {
    if (threads > 1) return parallel_tasks(tasks, threads, task);
    for (index_t i = 0; i < tasks; ++i) task(i, 0);
}

/// Runs a kernel over the first `count` positions of a row.
TESSEL_OUTLINE inline void run_along(kernel_set::row_fn kernel, const row_operands& operands,
                                     index_t count, int threads) {
    if (count <= task_elements) return kernel(&operands, 0, count);
    share_tasks(ceil_div(count, task_elements), threads, [&](index_t task, int) {
        kernel(&operands, task * task_elements, std::min(count, (task + 1) * task_elements));
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
