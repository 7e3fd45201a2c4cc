// An NCCL communicator, and the thread that aborts it when another rank fails to take part.
//
// A collective whose peer has died spins on the GPU for ever, and with it any wait for the stream.
// Only ncclCommAbort ends that, and it is safe only on a communicator whose calls do not block.
#pragma once

#include <tessel/backend/cuda/system/queue.hpp>
#include <tessel/dist/transport.hpp>

#include <condition_variable>
#include <mutex>

#include <nccl.h>

namespace tessel::detail::nccl {

/// Flags in pinned memory, which the GPU writes before and after each operation, in the replays of
/// a graph too. If both stay set for the whole timeout, one operation has been stuck for that long.
struct progress {
    volatile char waiting = 0; // from the start of an operation to its end
    volatile char stale = 0;   // set by the watchdog, and cleared at the end of an operation
};

class watched_communicator {
public:
    watched_communicator(membership place, int device, std::shared_ptr<allocation> pinned)
        : place_(std::move(place)), device_(device), pinned_(std::move(pinned)),
          progress_(new (pinned_->data) progress) {}

    allocation& progress_memory() const { return *pinned_; }

    /// Whether a graph has captured an operation. Such a graph shares ownership of the flags.
    bool used_by_graph() const { return pinned_.use_count() > 1; }

    /// Makes the NCCL calls `calls(handle)`, and waits until they have been queued.
    template <class Calls>
    void call(const char* op, const Calls& calls) {
        const std::lock_guard lock(calling_);
        place_.failure->throw_if_raised();
        const ncclResult_t status = settle(calls(handle_));
        if (status != ncclSuccess) place_.give_up(op, describe(status));
    }

    /// The watchdog thread's body. After `close` or a failure, it destroys or aborts the NCCL
    /// communicator and returns.
    void watch() {
        // No device_guard: switching back at the end would create a context on GPU 0.
        gpu::succeeded(cudaSetDevice(device_));
        while (!place_.failure->raised() && !closes_within(std::chrono::milliseconds(20)))
            inspect();

        std::unique_lock lock(calling_);
        ncclComm_t handle = handle_;
        if (handle == nullptr) return;
        const bool healthy = !place_.failure->raised();
        if (healthy && used_by_graph()) return; // destroying it would wait for that graph
        const bool finalized = healthy && settle(ncclCommFinalize(handle)) == ncclSuccess;
        lock.unlock();
        finalized ? ncclCommDestroy(handle) : ncclCommAbort(handle);
    }

    void close() {
        const std::lock_guard lock(closing_mutex_);
        closing_ = true;
        closing_changed_.notify_one();
    }

private:
    bool closes_within(std::chrono::milliseconds time) {
        std::unique_lock lock(closing_mutex_);
        return closing_changed_.wait_for(lock, time, [this] { return closing_; });
    }

    ncclResult_t state() const {
        ncclResult_t status = ncclSuccess;
        const ncclResult_t asked = ncclCommGetAsyncError(handle_, &status);
        return asked != ncclSuccess ? asked : status;
    }

    /// Polls until a non-blocking call has finished, a rank has failed, or the timeout has passed.
    ncclResult_t settle(ncclResult_t status) const {
        poll_until(place_.timeout_seconds, [&] {
            if (status == ncclInProgress) status = state();
            return status != ncclInProgress || place_.failure->raised();
        });
        return status;
    }

    std::string describe(ncclResult_t status) const {
        if (status == ncclInProgress) return place_.overdue();
        const std::string cause = ncclGetLastError(handle_);
        return concat("NCCL reports: ", ncclGetErrorString(status), cause.empty() ? "" : "; ",
                      cause);
    }

    void inspect() {
        const auto note = [this](const std::string& what) {
            place_.failure->raise(place_.about_failure("communicator", what));
        };
        if (progress_->waiting == 0 || progress_->stale == 0) {
            progress_->stale = 1;
            last_progress_ = std::chrono::steady_clock::now();
        } else if (seconds_since(last_progress_) > place_.timeout_seconds) {
            note(place_.overdue());
        }
        const std::unique_lock lock(calling_, std::try_to_lock);
        if (!lock || handle_ == nullptr) return;
        if (const ncclResult_t status = state(); status != ncclSuccess) note(describe(status));
    }

    membership place_;
    int device_;
    std::shared_ptr<allocation> pinned_;
    progress* progress_;
    std::chrono::steady_clock::time_point last_progress_;
    std::mutex calling_;
    ncclComm_t handle_ = nullptr;
    std::mutex closing_mutex_;
    std::condition_variable closing_changed_;
    bool closing_ = false;
};

} // namespace tessel::detail::nccl
