// How the factorisations use threads. A batch is shared out by matrices, and a lone matrix by
// blocks. The blocks follow from the shape alone, so results do not depend on the threads.
#pragma once

#include <tessel/backend/cpu/linalg/multiply.hpp>
#include <tessel/backend/cpu/system/queue.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::linalg {

/// The threads that work on one matrix. `scratch` has `worker::scratch_elements` for each.
template <class T>
struct team {
    T* scratch;
    int threads;

    worker<T> member(int thread) const {
        return worker<T>(scratch + thread * worker<T>::scratch_elements);
    }

    /// Calls `task(worker, index)` for each index below `tasks`.
    template <class Task>
    void share(index_t tasks, const Task& task) const {
        parallel_tasks(tasks, threads,
                       [&](index_t index, int thread) { task(member(thread), index); });
    }
};

/// What one matrix of a batch takes.
struct matrix_cost {
    double multiply_adds;
    index_t workspace; // in elements
};

inline double volume(index_t a, index_t b, index_t c) {
    return static_cast<double>(a) * static_cast<double>(b) * static_cast<double>(c);
}

/// Queues `body(team, workspace, index)` for each matrix of a batch. The workspace starts on a
/// cache line.
template <class T, class Body>
void submit_batch(queue& q, index_t batches, const matrix_cost& cost, const Body& body) {
    // The threads on one matrix meet after every panel, so each needs more work than in a GEMM.
    // However small a matrix is, its chain of divisions takes a while.
    const int within = threads_for(cost.multiply_adds / 4);
    const double each = cost.multiply_adds + 4096;
    const int across = threads_for(each * static_cast<double>(batches));
    const int teams = batches >= within ? static_cast<int>(std::min<index_t>(across, batches)) : 1;
    const int members = teams > 1 ? 1 : within;
    const index_t workspace = round_up(cost.workspace, per_cache_line<T>);
    const index_t per_team = workspace + members * worker<T>::scratch_elements;
    const auto memory = q.allocate(static_cast<std::size_t>(teams * per_team) * sizeof(T));
    T* const all = static_cast<T*>(memory->data);
    const auto grain = static_cast<index_t>((1 << 16) / each) + 1;
    q.submit([=] {
        parallel_ranges(batches, grain, teams, [&](index_t begin, index_t end, int thread) {
            T* const own = all + thread * per_team;
            for (index_t i = begin; i < end; ++i) body(team<T>{own + workspace, members}, own, i);
        });
    });
}

/// Runs a right-looking factorisation whose matrix is cut into `blocks` blocks of columns, of which
/// the first `panels` become panels. `steps` has these functions, which all take a worker first:
///
///   load(j)       copies block j from the input
///   factor(k)     factorises panel k
///   update(k, j)  applies panel k to a later block
///
/// A panel is serial work, so the next one is factorised as soon as its own update is done, while
/// other threads update the rest. Two panels are thus in use at a time.
template <class T, class Steps>
void factor_with_lookahead(const team<T>& threads, index_t panels, index_t blocks,
                           const Steps& steps) {
    for (index_t next = 0; next <= panels && next < blocks; ++next) {
        threads.share(blocks - next, [&](const worker<T>& self, index_t task) {
            if (next == 0) {
                steps.load(self, task);
            } else {
                steps.update(self, next - 1, next + task);
            }
            if (task == 0 && next < panels) steps.factor(self, next);
        });
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::linalg
