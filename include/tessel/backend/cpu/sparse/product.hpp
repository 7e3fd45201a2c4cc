// Shares the product of a CSR matrix among threads.
//
// Rows and entries both cost time, so the tasks are equal pieces of the path that passes each entry
// and each end of a row in turn (the merge path). With a vector, a cut may fall inside a long row.
// The sum of the part before the cut is then added afterwards. The cuts depend only on the matrix.
#pragma once

#include <tessel/backend/cpu/sparse/row_kernels.hpp>
#include <tessel/backend/cpu/system/queue.hpp>

#include <algorithm>
#include <span>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Calls `body(task)` for each task. While a thread has few, it takes them all at once. A solver's
/// vectors then stay in the same caches from pass to pass, which is worth more than stealing work.
template <class Body>
void for_each_local_task(index_t tasks, const Body& body) {
    const index_t threads = thread_pool::threads();
    const index_t shares = tasks <= 16 * threads ? (std::min)(tasks, threads) : tasks;
    parallel_tasks(shares, max_threads, [&](index_t share, int) {
        for (index_t task = tasks * share / shares; task < tasks * (share + 1) / shares; ++task)
            body(task);
    });
}

class merge_path {
public:
    static constexpr index_t most_tasks = 512;

    struct position {
        index_t row;
        index_t entry;
    };

    /// `cost` is the work of one entry. Finding a cut takes a search through memory that is seldom
    /// in the cache, so a large matrix gets longer tasks.
    merge_path(const std::int32_t* offsets, index_t rows, index_t cost)
        : offsets_(offsets), rows_(rows), length_(rows + offsets[rows]) {
        const index_t work = length_ * cost;
        const index_t each = std::clamp(work / 64, task_elements, 8 * task_elements);
        tasks_ = std::clamp<index_t>(work / each, 1, most_tasks);
        if (tasks_ > 2) tasks_ -= tasks_ % 2;
    }

    index_t tasks() const { return tasks_; }

    /// Where a task starts, or for `tasks()` where the last one ends.
    position start_of(index_t task) const {
        const index_t steps = length_ * task / tasks_;
        const std::int32_t* const after =
            std::partition_point(offsets_, offsets_ + rows_ + 1, [&](const std::int32_t& offset) {
                return offset + (&offset - offsets_) <= steps;
            });
        const index_t row = after - offsets_ - 1;
        const bool cuts_row = row < rows_ && offsets_[row + 1] - offsets_[row] > task_elements / 8;
        return {row, cuts_row ? steps - row : offsets_[row]};
    }

private:
    const std::int32_t* offsets_;
    index_t rows_;
    index_t length_;
    index_t tasks_;
};

template <class T>
struct short_dot_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(double* result, const T* a, const T* b, index_t count) {
        constexpr int n = lanes<Isa, T>;
        vec<Isa, T> sums{};
        index_t i = 0;
        for (; i + n <= count; i += n) {
            vec<Isa, T> left;
            vec<Isa, T> right;
            load<Isa>(left, a + i);
            load<Isa>(right, b + i);
            sums += left * right;
        }
        *result = horizontal_sum<T, n>(sums);
        for (; i < count; ++i) *result += a[i] * b[i];
    }
};

/// With `WithDot`, it also gives x . y, which it sums while they are in the cache.
template <bool WithDot, class T>
double multiply_vector(const csr_product<T>& p) {
    const csr_view<T>& a = p.a;
    const auto kernel = best_rows_kernel<T>();
    const merge_path path(a.offsets, a.rows, 1);
    struct leftover {
        index_t row; // or -1
        T sum;
        double dot;
    } leftovers[merge_path::most_tasks];

    for_each_local_task(path.tasks(), [&](index_t task) {
        const auto [row, entry] = path.start_of(task);
        const merge_path::position end = path.start_of(task + 1);
        const csr_run<T> whole{a.indices,           a.values,      p.x,      entry,
                               a.offsets + row + 1, end.row - row, p.y + row};
        kernel(&whole);
        leftover mine{-1, 0, 0};
        if constexpr (WithDot)
            best_kernel<short_dot_kernel<T>>()(&mine.dot, p.x + row, whole.y, whole.count);
        if (const index_t first = std::max<index_t>(entry, a.offsets[end.row]); first < end.entry) {
            const auto last = static_cast<std::int32_t>(end.entry);
            const csr_run<T> part{a.indices, a.values, p.x, first, &last, 1, &mine.sum};
            kernel(&part);
            mine.row = end.row;
        }
        leftovers[task] = mine;
    });

    double dot = 0;
    for (const leftover& left : std::span(leftovers, static_cast<std::size_t>(path.tasks()))) {
        dot += left.dot;
        if (left.row < 0) continue;
        p.y[left.row] += left.sum;
        if constexpr (WithDot) dot += p.x[left.row] * left.sum;
    }
    return dot;
}

template <class T>
void multiply_dense(const csr_product<T>& p) {
    const csr_view<T>& a = p.a;
    const auto kernel = best_kernel<dense_rows_kernel<T>>();
    const merge_path path(a.offsets, a.rows, ceil_div(p.width, 8));
    parallel_tasks(path.tasks(), max_threads, [&](index_t task, int) {
        const index_t row = path.start_of(task).row;
        const csr_run<T> rows{a.indices,
                              a.values,
                              p.x,
                              a.offsets[row],
                              a.offsets + row + 1,
                              path.start_of(task + 1).row - row,
                              p.y + row * p.width};
        kernel(&rows, p.width);
    });
}

template <class T>
void multiply_csr(queue& q, const csr_product<T>& product) {
    q.submit([product] {
        if (product.width > 1) return multiply_dense(product);
        multiply_vector<false>(product);
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
