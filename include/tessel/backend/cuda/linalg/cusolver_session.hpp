// The handles of cuSOLVER and cuBLAS. Each device has one of each. A handle carries a stream, so
// one call uses them at a time. Workspaces are scratch from the calling stream's pool.
#pragma once

#include <tessel/backend/cuda/gemm/blas_call.hpp>
#include <tessel/backend/cuda/system/queue.hpp>

#include <cusolverDn.h>

#include <climits>
#include <map>
#include <mutex>
#include <vector>

namespace tessel::detail::gpu {

inline void check_status(const char* op, cusolverStatus_t status) {
    if (status == CUSOLVER_STATUS_SUCCESS) return;
    succeeded(cudaGetLastError()); // A failure inside cuSOLVER must not resurface in another call.
    if (status == CUSOLVER_STATUS_ALLOC_FAILED)
        fail<out_of_memory>(op, "cuSOLVER is out of memory");
    fail<device_error>(op, "cuSOLVER reports the status ", static_cast<int>(status));
}

/// Holds the device's handles for one op, set to its stream. The device must be the current one.
class cusolver_session {
public:
    /// What the 64-bit routines ask for, in bytes.
    struct workspace {
        std::size_t device_bytes = 0;
        std::size_t host_bytes = 0;
        void* device = nullptr;
        std::vector<std::byte> host;
    };

    cusolver_session(const char* op, queue& q)
        : op_(op), queue_(q), handles_(handles_of(q.device())), lock_(handles_.mutex) {
        q.refuse_foreign_capture();
    }

    void operator()(cusolverStatus_t status) const { check_status(op_, status); }
    void operator()(cublasStatus_t status) const { check_status(op_, status); }

    cusolverDnHandle_t solver() const {
        if (handles_.solver == nullptr) create(handles_.solver, cusolverDnCreate);
        check_status(op_, cusolverDnSetStream(handles_.solver, queue_.native()));
        return handles_.solver;
    }

    cublasHandle_t blas() {
        if (handles_.blas == nullptr) create(handles_.blas, cublasCreate);
        // Setting the stream resets the workspace, so it must come first.
        constexpr std::size_t bytes = std::size_t{4} << 20;
        check_status(op_, cublasSetStream(handles_.blas, queue_.native()));
        check_status(op_, cublasSetWorkspace(handles_.blas, scratch(bytes), bytes));
        return handles_.blas;
    }

    /// Device memory for the calls of this session.
    void* scratch(std::size_t bytes) {
        return scratch_.emplace_back(queue_.allocate(std::max<std::size_t>(bytes, 1)))->data;
    }

    /// For the routines that report nothing but wrong arguments there.
    int* unread_info() { return static_cast<int*>(scratch(sizeof(int))); }

    void provide(workspace& wanted) {
        wanted.device = scratch(wanted.device_bytes);
        wanted.host.resize(wanted.host_bytes);
    }

    /// A size for one of the 32-bit routines.
    int narrow(index_t size) const {
        if (size > INT_MAX) fail(op_, "cuSOLVER takes sizes below 2^31, but this needs ", size);
        return static_cast<int>(size);
    }

    void refuse_capture() const {
        if (queue_.capturing())
            fail<capture_error>(op_, "cuSOLVER waits for the GPU here, so it cannot be captured");
    }

private:
    struct handles {
        std::mutex mutex;
        cusolverDnHandle_t solver = nullptr;
        cublasHandle_t blas = nullptr;
    };

    /// The handles are never destroyed, because the CUDA runtime may have shut down by then.
    struct registry {
        std::mutex mutex;
        std::map<int, handles> devices;

        void trim() noexcept {}
    };

    static handles& handles_of(int device) {
        registry& all = immortal<registry>::get();
        const std::lock_guard lock(all.mutex);
        return all.devices[device];
    }

    template <class Handle, class Result>
    void create(Handle& handle, Result (*make)(Handle*)) const {
        const relaxed_capture_mode allow_allocation;
        Handle made = nullptr;
        check_status(op_, make(&made));
        handle = made;
    }

    const char* op_;
    queue& queue_;
    handles& handles_;
    std::lock_guard<std::mutex> lock_;
    std::vector<std::shared_ptr<allocation>> scratch_;
};

} // namespace tessel::detail::gpu
