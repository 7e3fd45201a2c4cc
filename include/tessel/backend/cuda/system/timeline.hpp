// CUDA events, and a handle through which memory blocks can wait for the streams that used them.
#pragma once

#include <tessel/backend/cuda/system/check.hpp>

#include <atomic>
#include <memory>
#include <mutex>

namespace tessel::detail::gpu {

class event {
public:
    TESSEL_OUTLINE event(int device, cudaStream_t stream, bool timed) {
        const device_guard guard(device);
        cudaEvent_t created = nullptr;
        check_status("event",
                     cudaEventCreateWithFlags(&created, timed ? 0 : cudaEventDisableTiming));
        handle_.reset(created);
        check_status("event", cudaEventRecord(created, stream));
    }

    cudaEvent_t native() const { return handle_.get(); }
    void synchronize() const { check_status("synchronize", cudaEventSynchronize(native())); }

    bool ready() const {
        const cudaError_t status = cudaEventQuery(native());
        if (status != cudaErrorNotReady) check_status("event", status);
        return succeeded(status);
    }

    double seconds_since(const event& start) const {
        float milliseconds = 0;
        check_status("timer", cudaEventElapsedTime(&milliseconds, start.native(), native()));
        return milliseconds * 1e-3;
    }

private:
    struct destroy {
        void operator()(cudaEvent_t handle) const { succeeded(cudaEventDestroy(handle)); }
    };
    std::unique_ptr<CUevent_st, destroy> handle_;
};

/// The part of a stream that memory blocks refer to. It may outlive the stream, and is thread-safe.
class timeline {
public:
    timeline(int device, cudaStream_t stream) : device_(device), stream_(stream) {}

    /// An event that follows all work queued so far, or null if the stream has been closed.
    TESSEL_OUTLINE std::shared_ptr<event> mark() {
        const std::lock_guard lock(mutex_);
        if (closed_) return nullptr;
        return frozen_ ? frozen_ : std::make_shared<event>(device_, stream_, false);
    }

    /// Called before a capture. An event recorded during one would belong to the graph, and no real
    /// work is queued meanwhile, so one event recorded now answers every `mark` until `thaw`.
    void freeze() {
        const std::lock_guard lock(mutex_);
        frozen_ = std::make_shared<event>(device_, stream_, false);
    }

    void thaw() {
        const std::lock_guard lock(mutex_);
        frozen_ = nullptr;
    }

    /// Waits for all work queued so far. It ignores errors, as later calls will report them.
    TESSEL_OUTLINE void drain() noexcept {
        const std::lock_guard lock(mutex_);
        if (closed_) return;
        succeeded(frozen_ ? cudaEventSynchronize(frozen_->native())
                          : cudaStreamSynchronize(stream_));
    }

    void close() noexcept {
        drain();
        const std::lock_guard lock(mutex_);
        closed_ = true;
    }

    bool closed() const { return closed_; }

private:
    int device_;
    cudaStream_t stream_;
    std::mutex mutex_;
    std::shared_ptr<event> frozen_;
    std::atomic<bool> closed_{false};
};

} // namespace tessel::detail::gpu
