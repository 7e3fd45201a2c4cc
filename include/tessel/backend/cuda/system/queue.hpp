// A CUDA stream, with the bookkeeping that lets a tensor be destroyed while queued work still uses
// it. memory.hpp explains the owners and guests of a block.
#pragma once

#include <tessel/backend/cuda/system/device.hpp>
#include <tessel/backend/cuda/system/result_check.hpp>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace tessel::detail::gpu {

struct graph {
    struct destroy {
        void operator()(cudaGraphExec_t handle) const { succeeded(cudaGraphExecDestroy(handle)); }
    };

    allocations kept;
    std::unique_ptr<CUgraphExec_st, destroy> executable;
};

/// A hook that creates the cuBLASLt handle, set only in programs that run a GEMM. Creating it may
/// synchronise the device, so that must happen before a capture and not within one.
inline void (*prepare_for_capture)(device_context&) = nullptr;

class queue : public queue_base {
public:
    using event_type = event;
    using graph_type = graph;
    using native_type = cudaStream_t;

    static device_list devices() { return list_devices(); }

    TESSEL_OUTLINE explicit queue(int device)
        : context_(immortal<device_registry>::get().at(device)) {
        const device_guard guard(device);
        check_status("stream", cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
        owned_.reset(stream_);
        timeline_ = std::make_shared<timeline>(device, stream_);
    }

    queue(int device, cudaStream_t borrowed)
        : context_(immortal<device_registry>::get().at(device)), stream_(borrowed),
          timeline_(std::make_shared<timeline>(device, borrowed)) {}

    TESSEL_OUTLINE ~queue() {
        const device_guard guard(device());
        timeline_->close();
    }

    int device() const { return context_.info.index; }
    device_context& context() const { return context_; }
    std::size_t memory_bytes() const { return context_.info.memory_bytes; }
    cudaStream_t native() const { return stream_; }
    device_guard activate() const { return device_guard(device()); }

    memory_pool& pool(memory kind = memory::device) const {
        return context_.pools[static_cast<int>(kind)];
    }

    /// This stream's cuBLASLt plans and workspace.
    lazy_slot blas;

    TESSEL_OUTLINE std::shared_ptr<allocation> allocate(std::size_t bytes,
                                                        memory kind = memory::device) {
        refuse_foreign_capture();
        if (auto block = recycled(bytes, kind)) return block;
        return lease(bytes, kind, [this](const memory_source::ticket& last_use) {
            return last_use.owner == timeline_ || last_use.owner->closed();
        });
    }

    /// Whether this stream's kernels can touch `block`.
    bool reaches(const allocation& block) const {
        return block.kind != memory::device || static_cast<const leased&>(block).device == device();
    }

    /// Notes that work on `block` is about to be queued here. On its first use of another stream's
    /// block, this stream waits for the owner, whose earlier work may still be filling the block or
    /// reading its previous contents.
    TESSEL_OUTLINE void use(allocation& block) {
        keep_for_graph(block);
        auto& record = static_cast<leased&>(block);
        if (record.ticket().owner == timeline_) return;
        const std::lock_guard lock(record.mutex);
        auto& guests = record.guests;
        if (std::find(guests.begin(), guests.end(), timeline_) != guests.end()) return;
        std::erase_if(guests, [](const auto& guest) { return guest->closed(); });
        wait(record.ticket().owner->mark());
        guests.push_back(timeline_);
    }

    /// Orders this stream after all work that other streams have queued on `block`.
    TESSEL_OUTLINE void wait_for_users(allocation& block) {
        auto& record = static_cast<leased&>(block);
        const std::lock_guard lock(record.mutex);
        if (record.ticket().owner != timeline_) wait(record.ticket().owner->mark());
        for (const auto& guest : record.guests) {
            if (guest != timeline_) wait(guest->mark());
        }
    }

    void synchronize() const {
        const device_guard guard(device());
        check_status("synchronize", cudaStreamSynchronize(stream_));
        result_check::run_all(device());
        if (index_fault* const noted = fault_) noted->throw_if_raised();
    }

    /// Where kernels record a bad index. It is pinned, so the host can read it without a copy.
    index_fault& fault() {
        std::call_once(fault_made_, [this] {
            // The host writes to it immediately, so it must not be a block that queued work uses.
            fault_memory_ = lease(sizeof(index_fault), memory::pinned, [](const auto& last_use) {
                return last_use.owner->closed() && last_use.guests_done.empty();
            });
            fault_ = new (fault_memory_->data) index_fault;
        });
        return *fault_;
    }

    std::shared_ptr<event> record(bool timed) const {
        return std::make_shared<event>(device(), stream_, timed);
    }

    TESSEL_OUTLINE void wait(const std::shared_ptr<event>& other) {
        if (!other) return;
        // A graph cannot wait for an event from outside it. The stream waits instead, once the
        // capture has ended, and so before any replay.
        if (capturing()) return waits_after_capture_.push_back(other);
        const device_guard guard(device());
        check_status("wait", cudaStreamWaitEvent(stream_, other->native(), 0));
    }

    /// Throws if the user is capturing with `cudaStreamBeginCapture`. We cannot tie memory to such
    /// a graph, so an op's scratch would be reused while the graph still needs it.
    void refuse_foreign_capture() const {
        if (capturing()) return;
        cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
        check_status("capture", cudaStreamIsCapturing(stream_, &status));
        if (status == cudaStreamCaptureStatusNone) return;
        fail<capture_error>("allocate",
                            "this call needs memory that a graph from cudaStreamBeginCapture "
                            "would not keep; use ts::capture");
    }

    void begin_capture() {
        const device_guard guard(device());
        if (prepare_for_capture != nullptr) prepare_for_capture(context_);
        timeline_->freeze();
        // The relaxed mode lets the pool grow and cuBLASLt make plans, so no warm-up is needed.
        const cudaError_t status = cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed);
        if (status != cudaSuccess) timeline_->thaw();
        check_status("capture", status);
        ++captures;
        start_keeping();
    }

    graph end_capture() {
        const device_guard guard(device());
        cudaGraph_t nodes = nullptr;
        cudaError_t status = cudaStreamEndCapture(stream_, &nodes);
        cudaGraphExec_t executable = nullptr;
        // Keep the priority of work captured from high-priority streams, such as collectives.
        // Without this flag, every kernel takes the priority of the stream that replays it.
        constexpr auto flags = cudaGraphInstantiateFlagUseNodePriority;
        if (status == cudaSuccess)
            status = cudaGraphInstantiateWithFlags(&executable, nodes, flags);
        if (nodes != nullptr) succeeded(cudaGraphDestroy(nodes));
        --captures;
        timeline_->thaw();
        graph recorded{stop_keeping(), decltype(graph::executable)(executable)};
        for (const auto& other : std::exchange(waits_after_capture_, {})) wait(other);
        check_status("capture", status);
        return recorded;
    }

    void replay(const graph& recorded) const {
        check_status("replay", cudaGraphLaunch(recorded.executable.get(), stream_));
    }

private:
    struct destroy {
        void operator()(cudaStream_t handle) const { succeeded(cudaStreamDestroy(handle)); }
    };

    template <class Usable>
    std::shared_ptr<allocation> lease(std::size_t bytes, memory kind, Usable usable) {
        auto record = std::make_shared<leased>();
        record->home = &pool(kind);
        record->block = record->home->acquire(bytes, usable);
        record->data = record->block.mapped().data;
        record->kind = kind;
        record->device = device();
        record->ticket().owner = timeline_;
        for (const auto& done : record->ticket().guests_done) wait(done);
        record->ticket().guests_done.clear();
        record->bytes = bytes;
        keep_new_for_graph(*record);
        return record;
    }

    device_context& context_;
    cudaStream_t stream_ = nullptr;
    std::unique_ptr<CUstream_st, destroy> owned_;
    std::shared_ptr<timeline> timeline_;
    std::vector<std::shared_ptr<event>> waits_after_capture_;
    std::once_flag fault_made_;
    std::shared_ptr<allocation> fault_memory_;
    std::atomic<index_fault*> fault_{nullptr};
};

} // namespace tessel::detail::gpu

template <>
struct tessel::detail::backend_queue<tessel::cuda> {
    using type = gpu::queue;
};
