// The interface between a communicator and the library that moves its data. It includes neither
// NCCL nor MPI.
#pragma once

#include <tessel/core/dtype.hpp>
#include <tessel/runtime/stream.hpp>

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>

namespace tessel {

/// A rank has failed, or has not taken part in time. Drop the communicator, and end the job.
struct communication_error : error {
    using error::error;
};

namespace dist {

enum class reduction { sum, min, max };

inline constexpr double default_timeout_seconds = 60;

} // namespace dist
} // namespace tessel

namespace tessel::detail {

enum class message_kind { all_reduce, reduce_scatter, all_gather, broadcast, send, receive };

inline const char* name_of(message_kind kind) {
    constexpr const char* names[] = {"all_reduce", "reduce_scatter", "all_gather",
                                     "broadcast",  "send",           "receive"};
    return names[static_cast<int>(kind)];
}

/// One rank's part in an operation on contiguous elements.
struct message {
    message_kind kind;
    void* to;
    const void* from;
    index_t count; // for all_gather and reduce_scatter, the size of one rank's part
    dtype type;
    dist::reduction op;
    int peer; // or root
    std::shared_ptr<allocation> memory[2];

    std::size_t bytes() const { return static_cast<std::size_t>(count) * size_of(type); }
};

/// Records the first failure that keeps the ranks from going on. It is thread-safe.
class failure_note {
public:
    void raise(const std::string& reason) {
        std::call_once(once_, [&] {
            reason_ = reason;
            raised_ = true;
        });
    }

    bool raised() const { return raised_; }

    void throw_if_raised() const {
        if (raised_) throw communication_error(reason_);
    }

private:
    std::once_flag once_;
    std::string reason_;
    std::atomic<bool> raised_{false};
};

/// One rank's place among the others.
struct membership {
    int rank;
    int size;
    double timeout_seconds;
    std::shared_ptr<failure_note> failure = std::make_shared<failure_note>();

    std::string about_failure(const char* op, const std::string& what) const {
        return concat(op, ": on rank ", rank, " of ", size, ", ", what);
    }

    std::string overdue() const {
        return concat("there was no answer within ", timeout_seconds,
                      " s; another rank has died, is stuck, or makes other calls");
    }

    [[noreturn]] void give_up(const char* op, const std::string& what) const {
        failure->raise(about_failure(op, what));
        failure->throw_if_raised();
        __builtin_unreachable();
    }
};

inline void check_timeout(const char* op, double seconds) {
    if (!(seconds > 0)) fail(op, "the timeout must be positive, not ", seconds);
}

inline double seconds_since(std::chrono::steady_clock::time_point start) {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Polls `done()` until it is true, or returns false at the timeout. It spins at first for low
/// latency, and then sleeps between polls to leave the core to others.
template <class Done>
bool poll_until(double timeout_seconds, const Done& done) {
    const auto start = std::chrono::steady_clock::now();
    while (!done()) {
        const double waited = seconds_since(start);
        if (waited > timeout_seconds) return false;
        waited < 0.05 ? std::this_thread::yield()
                      : std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return true;
}

template <class Backend>
class transport {
public:
    explicit transport(membership place) : place_(std::move(place)) {}
    transport(const transport&) = delete;
    transport& operator=(const transport&) = delete;
    virtual ~transport() = default;

    const membership& place() const { return place_; }

    /// Starts `messages` as one group. They follow the work on `q` so far, and overlap later work.
    virtual void start(queue_t<Backend>& q, std::span<const message> messages) = 0;

    /// Orders later work on `q` after all that was started.
    virtual void finish(queue_t<Backend>& q) = 0;

protected:
    /// Called by destructors. If an exception is unwinding this rank, the others may be waiting for
    /// calls that it will never make, so the group is marked as failed.
    void fail_if_unwinding() const {
        if (std::uncaught_exceptions() > exceptions_)
            place_.failure->raise(concat("rank ", place_.rank, " has left with an exception"));
    }

private:
    membership place_;
    int exceptions_ = std::uncaught_exceptions();
};

} // namespace tessel::detail
