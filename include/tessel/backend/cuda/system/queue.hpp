// A CUDA stream, with the bookkeeping that lets a tensor be destroyed while queued work still uses
// it. memory.hpp explains the owners and guests of a block.
#pragma once

#include <tessel/backend/cuda/system/device.hpp>
#include <tessel/backend/cuda/system/result_check.hpp>
#include <tessel/backend/cuda/system/upload_buffers.hpp>
#include <tessel/backend/shared/queue.hpp>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace tessel::detail::gpu {

struct graph {
    struct destroy {
        void operator()(cudaGraphExec_t handle) const { succeeded(cudaGraphExecDestroy(handle)); }
    };

    std::shared_ptr<const graph_resources> resources;
    std::unique_ptr<CUgraphExec_st, destroy> executable;
    bool has_collectives = false;
};

/// A hook that creates the cuBLAS handles, set only in programs that run a GEMM. Creating them may
/// synchronise the device, so that must happen before a capture and not within one.
inline void (*prepare_for_capture)(device_context&) = nullptr;
/// The same for cuDNN's handle, set only in programs that include <tessel/cudnn.hpp>.
inline void (*prepare_cudnn_for_capture)(int device) = nullptr;

class queue final : public queue_base, private stream_order {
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
        timeline_ = timeline::open(device, stream_);
    }

    queue(int device, cudaStream_t borrowed)
        : context_(immortal<device_registry>::get().at(device)), stream_(borrowed),
          timeline_(timeline::open(device, borrowed)) {}

    TESSEL_OUTLINE ~queue() {
        const device_guard guard(device());
        timeline_->close();
    }

    int device() const { return context_.info.index; }
    device_context& context() const { return context_; }
    std::size_t memory_bytes() const { return context_.info.memory_bytes; }
    cudaStream_t native() const { return stream_; }
    device_guard activate() const { return device_guard(device()); }
    const std::shared_ptr<timeline>& shared_timeline() const { return timeline_; }

    detail::pool& pool(memory kind = memory::device) const {
        return context_.pools[static_cast<int>(kind)];
    }

    /// This stream's cuBLASLt plans and workspace.
    lazy_slot blas;

    upload_buffers& uploads() { return uploads_; }

    TESSEL_OUTLINE std::shared_ptr<allocation>
    allocate(std::size_t bytes, memory kind = memory::device, purpose what = purpose::scratch) {
        refuse_foreign_capture();
        auto record = std::make_shared<leased>();
        record->owner = timeline_;
        record->device = device();
        lend(record, pool(kind), bytes, kind, what, this);
        return record;
    }

    /// Whether this stream's kernels can touch `block`.
    bool reaches(const allocation& block) const {
        return block.kind != memory::device || static_cast<const leased&>(block).device == device();
    }

    /// Throws if the user's own pointer is to memory that this stream's kernels cannot touch.
    TESSEL_RARE void check_pointer(const char* op, const void* data) const {
        cudaPointerAttributes found{};
        check_status(op, cudaPointerGetAttributes(&found, data));
        if (found.type != cudaMemoryTypeUnregistered) return;
        fail(op, "a view points to ordinary host memory, which a GPU cannot use; upload it first");
    }

    /// Notes that work on `block` is about to be queued here. On its first use of another stream's
    /// block, this stream waits for the owner, whose earlier work may still be filling the block or
    /// reading its previous contents.
    TESSEL_OUTLINE void use(allocation& block) {
        keep_for_graph(block);
        auto& record = static_cast<leased&>(block);
        if (record.owner == timeline_) return;
        const std::lock_guard lock(record.mutex);
        auto& guests = record.guests;
        if (std::find(guests.begin(), guests.end(), timeline_) != guests.end()) return;
        std::erase_if(guests, [](const auto& guest) { return guest->closed(); });
        wait(record.owner->mark());
        guests.push_back(timeline_);
    }

    /// Orders this stream after what `other` has queued, even if that is being captured.
    void follow(const queue& other) { wait(other.timeline_->mark()); }

    /// Orders this stream after all work that other streams have queued on `block`.
    TESSEL_OUTLINE void wait_for_users(allocation& block) {
        auto& record = static_cast<leased&>(block);
        const std::lock_guard lock(record.mutex);
        if (record.owner != timeline_) wait(record.owner->mark());
        for (const auto& guest : record.guests) {
            if (guest != timeline_) wait(guest->mark());
        }
    }

    /// Waits for the stream, and reports the errors of its kernels. `awaited` is the memory that
    /// the caller is about to read, if there is any.
    TESSEL_OUTLINE void synchronize(const allocation* awaited = nullptr) {
        wait_and_report(awaited, [this] {
            finish_work();
            result_check::run_all(device());
        });
    }

    /// Waits for the stream, and leaves the errors of its kernels to be reported later.
    void finish_work() const {
        const device_guard guard(device());
        check_status("synchronize", cudaStreamSynchronize(stream_));
    }

    /// Where kernels record a bad index. It is pinned, so the host can read it without a copy.
    TESSEL_OUTLINE index_fault& fault() {
        return fault_of_caller([this] {
            const auto memory = staging_block(context_.staging, sizeof(index_fault));
            return std::shared_ptr<index_fault>(memory, new (memory->data) index_fault);
        });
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

    void begin_capture(capture_options options) {
        const device_guard guard(device());
        if (prepare_for_capture != nullptr) prepare_for_capture(context_);
        if (prepare_cudnn_for_capture != nullptr) prepare_cudnn_for_capture(device());
        start_capture(pool(), options);
        try {
            timeline_->freeze();
            // The relaxed mode lets the pools grow and shrink, and lets cuBLASLt make plans, so no
            // warm-up is needed and other threads go on as usual.
            check_status("capture", cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
        } catch (...) {
            timeline_->thaw();
            finish_capture();
            throw;
        }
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
        graph recorded{nullptr, decltype(graph::executable)(executable),
                       std::exchange(captured_collectives_, false)};
        // These come before the thaw, so that a stream which waits for this one waits for them too.
        for (const auto& other : std::exchange(waits_after_capture_, {}))
            succeeded(cudaStreamWaitEvent(stream_, other->native(), 0));
        timeline_->thaw();
        recorded.resources = finish_capture();
        check_status("capture", status);
        return recorded;
    }

    void replay(const graph& recorded) {
        prepare_replay(*recorded.resources);
        const auto launch = [&] {
            check_status("replay", cudaGraphLaunch(recorded.executable.get(), stream_));
        };
        recorded.has_collectives ? collective_gate::launch(device(), stream_, launch) : launch();
    }

    /// Calls `calls`, which queue collectives on `side`, a stream that follows this one.
    template <class Calls>
    void launch_collectives(cudaStream_t side, const Calls& calls) {
        if (!capturing()) return collective_gate::launch(device(), side, calls);
        captured_collectives_ = true;
        calls();
    }

private:
    struct destroy {
        void operator()(cudaStream_t handle) const { succeeded(cudaStreamDestroy(handle)); }
    };

    /// The open streams other than this one. Those that share its bit count too.
    stream_set other_streams() const {
        return timeline::open_streams() & (~timeline_->as_set() | timeline::shared_bit);
    }

    bool prefers(stream_set users) const override {
        return (users & timeline_->as_set()) != 0 || (users & other_streams()) == 0;
    }

    bool must_wait_for(stream_set& users) const override {
        users &= timeline::open_streams();
        return (users & other_streams()) != 0;
    }

    bool wait_for(stream_set& users) override {
        for (const auto& other : timeline::members_of(users)) {
            if (other == timeline_) continue;
            if (other->is_in_foreign_capture()) return false;
            if (other->device() == device()) {
                wait(other->mark());
                continue;
            }
            // A collective on the other GPU may need one that this stream has yet to queue.
            const auto no_collectives = collective_gate::close(other->device(), {});
            if (!no_collectives) return false;
            wait(other->mark());
        }
        // During a capture the waits are put off, so the others remain users until then.
        users = timeline_->as_set() | (capturing() ? users : 0);
        return true;
    }

    device_context& context_;
    cudaStream_t stream_ = nullptr;
    std::unique_ptr<CUstream_st, destroy> owned_;
    std::shared_ptr<timeline> timeline_;
    std::vector<std::shared_ptr<event>> waits_after_capture_;
    bool captured_collectives_ = false;
    upload_buffers uploads_{context_.staging};
};

} // namespace tessel::detail::gpu

template <>
struct tessel::detail::backend_queue<tessel::cuda> {
    using type = gpu::queue;
};
