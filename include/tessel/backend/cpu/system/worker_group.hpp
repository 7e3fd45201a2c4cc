// Worker threads that help a caller through a numbered list of tasks.
#pragma once

#include <tessel/backend/cpu/system/thread_state.hpp>
#include <tessel/core/config.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace tessel::detail::host {

struct job {
    void (*run)(const void* context, index_t task, int seat);
    const void* context;
    index_t tasks;
    int seats; // how many threads may take part; the caller has seat 0
};

/// Each thread starts on its own share of the tasks, which keeps its cache warm from one call to
/// the next, and then takes what others have left. The caller never waits for a worker to wake.
class crew {
public:
    TESSEL_RARE explicit crew(int threads) : seats_(std::make_unique<seat[]>(threads)) {
        [[maybe_unused]] const without_signals inherited;
        try {
            for (; size_ < threads; ++size_) {
                seats_[size_].thread = std::thread([this, index = size_] { serve(index); });
            }
        } catch (const std::system_error&) { // the system allows no more threads: work with fewer
        }
    }

    crew(const crew&) = delete;
    crew& operator=(const crew&) = delete;

    TESSEL_RARE ~crew() {
        for (int i = 1; i < size_; ++i) signal(seats_[i], dismissed);
        for (int i = 1; i < size_; ++i) seats_[i].thread.join();
    }

    /// Returns when all tasks are done, rethrowing the first exception. One caller at a time.
    void run(job work) {
        if (work.seats > size_) work.seats = size_;
        for (int i = 0; i < work.seats; ++i) {
            seats_[i].next_task.store(share_start(work, i), std::memory_order_relaxed);
        }
        for (int i = 1; i < work.seats; ++i) {
            seats_[i].work = work;
            seats_[i].mode = float_mode::get();
            signal(seats_[i], offered);
        }
        take_tasks(work, 0);
        for (int i = 1; i < work.seats; ++i) withdraw_or_await(seats_[i]);
        if (failed_.load(std::memory_order_relaxed)) {
            failed_ = false;
            std::rethrow_exception(std::exchange(failure_, nullptr));
        }
    }

private:
    enum status { idle, offered, working, dismissed };

    // What a hand-over touches shares one cache line.
    struct alignas(128) seat {
        std::atomic<status> state{idle};
        std::atomic<bool> asleep{false};
        std::atomic<index_t> next_task{0};
        job work{};
        unsigned long mode = 0;
        std::mutex mutex;
        std::condition_variable alarm;
        std::thread thread;
    };

    static index_t share_start(const job& work, int index) {
        return work.tasks / work.seats * index + work.tasks % work.seats * index / work.seats;
    }

    static void pause(int spins) {
        // Yielding lets the thread we wait for run when there are more threads than processors.
        if (spins % 256 == 255) std::this_thread::yield();
#if defined(__x86_64__)
        asm volatile("pause");
#elif defined(__aarch64__)
        asm volatile("yield");
#endif
    }

    static void signal(seat& worker, status news) {
        worker.state = news;
        if (!worker.asleep) return;
        const std::lock_guard lock(worker.mutex);
        worker.alarm.notify_one();
    }

    static void withdraw_or_await(seat& worker) {
        status state = worker.state.load(std::memory_order_acquire);
        if (state == offered && worker.state.compare_exchange_strong(state, idle)) return;
        for (int spins = 0; worker.state.load(std::memory_order_acquire) != idle; spins &= 255) {
            pause(spins++);
        }
    }

    /// Spins through the gaps between a program's ops, and sleeps through longer ones.
    static void await_news(seat& me) {
        using clock = std::chrono::steady_clock;
        const auto bedtime = clock::now() + std::chrono::microseconds(500);
        for (int spins = 0; spins % 256 != 255 || clock::now() < bedtime; ++spins) {
            if (me.state.load(std::memory_order_relaxed) != idle) return;
            pause(spins);
        }
        std::unique_lock lock(me.mutex);
        me.asleep = true;
        // Any wake-up restarts the spinning, even if the offer has been withdrawn by then.
        if (me.state == idle) me.alarm.wait(lock);
        me.asleep = false;
    }

    void serve(int index) {
        seat& me = seats_[index];
        for (;;) {
            await_news(me);
            status state = offered;
            if (me.state.compare_exchange_strong(state, working)) {
                if (float_mode::get() != me.mode) float_mode::set(me.mode);
                take_tasks(me.work, index);
                me.state.store(idle, std::memory_order_release);
            } else if (state == dismissed) {
                return;
            }
        }
    }

    void take_tasks(const job work, int index) noexcept {
        try {
            for (int turn = 0; turn < work.seats; ++turn) {
                const int share = (index + turn) % work.seats;
                const index_t end = share_start(work, share + 1);
                std::atomic<index_t>& next = seats_[share].next_task;
                while (next.load(std::memory_order_relaxed) < end) {
                    const index_t task = next.fetch_add(1, std::memory_order_relaxed);
                    if (task >= end || failed_.load(std::memory_order_relaxed)) break;
                    work.run(work.context, task, index);
                }
            }
        } catch (...) {
            if (!failed_.exchange(true)) failure_ = std::current_exception();
        }
    }

    std::unique_ptr<seat[]> seats_;
    int size_ = 1;
    std::atomic<bool> failed_{false};
    std::exception_ptr failure_;
};

} // namespace tessel::detail::host
