// The process's one crew, and the loops that share work with it.
#pragma once

#include <tessel/backend/cpu/system/machine.hpp>
#include <tessel/backend/cpu/system/worker_group.hpp>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace tessel::detail::host {

/// Starts at first use, stops when its module unloads, and starts afresh after `fork`. Its state
/// has no destructor, so ops in late static destructors still run, on the calling thread.
class thread_pool {
public:
    static int threads() {
        int count = wanted_.load(std::memory_order_relaxed);
        if (count == 0) wanted_ = count = choose_threads(std::getenv("TESSEL_NUM_THREADS"));
        return count;
    }

    static void set_threads(int count) { wanted_ = count; }

    TESSEL_OUTLINE static void run(const job& work) {
        // A nested or concurrent call finds the crew busy, and does its own work.
        if (work.threads <= 1 || threads() == 1 ||
            busy_.exchange(true, std::memory_order_acquire)) {
            for (index_t task = 0; task < work.tasks; ++task) work.run(work.context, task, 0);
            return;
        }
        const struct release_on_exit {
            ~release_on_exit() { busy_.store(false, std::memory_order_release); }
        } release;
        if (workers_ == nullptr || started_threads_ != threads()) start_workers();
        workers_->run(work);
    }

private:
    struct module_lifetime {
        module_lifetime() {
#ifndef _WIN32
            pthread_atfork(nullptr, nullptr, [] {
                // The child has the crew's memory but not its threads, so it cannot be destroyed.
                abandoned_ = std::exchange(workers_, nullptr);
                busy_ = false;
            });
#endif
        }

        ~module_lifetime() {
            if (!busy_.exchange(true)) delete std::exchange(workers_, nullptr);
        }
    };

    TESSEL_RARE static void start_workers() {
        static const module_lifetime lifetime;
        delete std::exchange(workers_, nullptr);
        started_threads_ = threads();
        workers_ = new worker_group(started_threads_);
    }

    static inline std::atomic<int> wanted_{0};
    static inline std::atomic<bool> busy_{false};
    static inline worker_group* workers_ = nullptr;
    static inline worker_group* volatile abandoned_ = nullptr; // so that leak checkers still see it
    static inline int started_threads_ = 0;
};

/// Calls `task(index, seat)` for each index below `tasks`, on at most `seats` threads. No two
/// tasks that run at once have the same seat.
template <class Task>
void parallel_tasks(index_t tasks, int threads, const Task& task) {
    const auto run = [](const void* context, index_t index, int thread) {
        (*static_cast<const Task*>(context))(index, thread);
    };
    thread_pool::run({run, &task, tasks, static_cast<int>(std::min<index_t>(threads, tasks))});
}

/// Elements of simple work that are worth a task: a few times the cost of handing one over.
inline constexpr index_t task_elements = 8192;

TESSEL_OUTLINE inline void run_ranges(index_t count, index_t grain, int threads, const void* body,
                                      void (*call)(const void*, index_t, index_t, int)) {
    // Long ranges keep the hardware prefetcher going; this many still balance the load.
    constexpr index_t most_tasks = 512;
    const index_t length = grain * std::max<index_t>(1, count / grain / most_tasks);
    parallel_tasks(ceil_div(count, length), count < 2 * grain ? 1 : threads,
                   [=](index_t task, int thread) {
                       call(body, task * length,
                            task * length + std::min(length, count - task * length), thread);
                   });
}

/// Calls `body(begin, end, seat)` on ranges that cover [0, count), each a multiple of `grain` but
/// for the last. The ranges do not depend on the number of threads.
template <class Body>
void parallel_ranges(index_t count, index_t grain, int threads, const Body& body) {
    run_ranges(count, grain, threads, &body,
               [](const void* erased, index_t begin, index_t end, int thread) {
                   (*static_cast<const Body*>(erased))(begin, end, thread);
               });
}

/// The same on all threads, for `body(begin, end)`.
template <class Body>
void parallel_ranges(index_t count, index_t grain, const Body& body) {
    run_ranges(count, grain, max_threads, &body,
               [](const void* erased, index_t begin, index_t end, int) {
                   (*static_cast<const Body*>(erased))(begin, end);
               });
}

} // namespace tessel::detail::host
