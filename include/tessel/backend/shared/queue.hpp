// What the two back ends' queues have in common.
#pragma once

#include <tessel/backend/shared/device.hpp>
#include <tessel/backend/shared/fault_table.hpp>
#include <tessel/backend/shared/graph_resources.hpp>
#include <tessel/core/error.hpp>

#include <memory>
#include <utility>

namespace tessel::detail {

/// Receives the start and end of each op and each named range on a stream, for profiling.
class observer {
public:
    virtual ~observer() = default;
    virtual void begin(const char* name, index_t bytes, index_t transferred) = 0;
    virtual void end() noexcept = 0;
    virtual void begin_range(const char* name) = 0;
    virtual void end_range() noexcept = 0;
};

class queue_base {
public:
    TESSEL_PER_ISA queue_base() = default;
    queue_base(const queue_base&) = delete;
    queue_base& operator=(const queue_base&) = delete;

    observer* watcher = nullptr;

    bool capturing() const { return capture_ != nullptr; }

    void refuse_in_capture(const char* op) const {
        if (!capturing()) return;
        fail<capture_error>(op, "this waits or uses host memory, which a graph cannot replay; "
                                "call it outside capture");
    }

    /// Throws if this thread is capturing another stream. Work queued here would run at once, and
    /// be missing from that graph.
    void refuse_beside_capture(const char* op) const {
        if (capturing() || captures_of_this_thread_ == 0) return;
        fail<capture_error>(op,
                            "this call would run on another stream than the one being "
                            "captured, and be missing from the graph; pass the captured stream");
    }

    /// Makes the graph being captured, if any, refuse to replay once `object` has advanced.
    template <class Revision>
    void depend_on(const std::shared_ptr<Revision>& object) {
        if (capturing()) capture_->depend_on(object);
    }

    /// Notes that the calling thread, or the graph being captured, writes to `block`.
    void note_writer(allocation* block) const {
        if (block == nullptr) return;
        block->writer.store(caller(), std::memory_order_relaxed);
        block->advance_version();
    }

protected:
    ~queue_base() = default;

    /// Makes the graph being captured, if any, an owner of `memory`.
    void keep_for_graph(allocation& memory) {
        if (capturing()) capture_->keep(memory);
    }

    /// Gives `record` its memory.
    TESSEL_PER_ISA void lend(const std::shared_ptr<pooled_allocation>& record, pool& home,
                             std::size_t bytes, memory kind, purpose what, stream_order* order);

    void start_capture(pool& home, capture_options options);
    std::shared_ptr<const graph_resources> finish_capture();

    void prepare_replay(const graph_resources& graph) {
        graph.refuse_if_stale();
        faults_.listen_to(graph.id());
    }

    /// The caller's note for bad indices. `make` gives a new one, in memory that kernels can reach.
    template <class Make>
    index_fault& fault_of_caller(const Make& make) {
        if (index_fault* const note = faults_.find(caller())) return *note;
        return faults_.add(caller(), capturing() ? capture_ : this_thread_lifetime(), make);
    }

    /// Calls `wait`, and reports bad indices. `awaited` is the memory that the caller is about to
    /// read, or null for a wait that is not about one tensor.
    template <class Wait>
    void wait_and_report(const allocation* awaited, const Wait& wait) {
        faults_.wait_and_report(awaited != nullptr ? awaited->writer.load(std::memory_order_relaxed)
                                                   : fault_table::whole_stream,
                                wait);
    }

private:
    caller_id caller() const { return capturing() ? capture_->id() : this_thread_id(); }

    static inline thread_local int captures_of_this_thread_ = 0;

    std::shared_ptr<graph_resources> capture_;
    std::weak_ptr<graph_arena> largest_arena_; // the one that later graphs try to share
    fault_table faults_;
};

#if TESSEL_DEFINES(RUNTIME)

TESSEL_ONCE void queue_base::lend(const std::shared_ptr<pooled_allocation>& record, pool& home,
                                  std::size_t bytes, memory kind, purpose what,
                                  stream_order* order) {
    record->home = &home;
    record->bytes = bytes;
    record->kind = kind;
    note_writer(record.get());
    if (capturing() && kind == memory::device && what != purpose::cache) {
        capture_->allocate(record, what, order);
    } else {
        record->block = &home.acquire(bytes, order);
        keep_for_graph(*record);
    }
    record->data = record->block->data;
}

TESSEL_ONCE void queue_base::start_capture(pool& home, capture_options options) {
    capture_ = std::make_shared<graph_resources>(home, largest_arena_.lock(), options);
    ++captures_of_this_thread_;
}

TESSEL_ONCE std::shared_ptr<const graph_resources> queue_base::finish_capture() {
    const std::shared_ptr<graph_resources> graph = std::exchange(capture_, nullptr);
    --captures_of_this_thread_;
    graph->finish();
    const auto largest = largest_arena_.lock();
    if (!largest || largest->size() < graph->arena()->size()) largest_arena_ = graph->arena();
    return graph;
}

#endif

template <class Backend>
struct backend_queue {
    static_assert(sizeof(Backend) == 0, "to use ts::cuda, link tessel::cuda, or define "
                                        "TESSEL_BACKEND_CUDA or TESSEL_WITH_CUDA");
};

/// A back end's queue. Its kernels are free functions that take it as their first argument, so
/// argument-dependent lookup selects the back end.
template <class Backend>
using queue_t = typename backend_queue<Backend>::type;

} // namespace tessel::detail
