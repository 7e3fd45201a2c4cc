// The CPU's counterpart of a CUDA stream. Work runs synchronously, during the call that submits it.
// While a graph is being captured, the work is stored as a list of closures instead.
#pragma once

#include <tessel/backend/cpu/system/isa.hpp>
#include <tessel/backend/cpu/system/memory.hpp>
#include <tessel/backend/cpu/system/parallel.hpp>
#include <tessel/backend/shared/queue.hpp>

#include <chrono>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace tessel::detail::host {

// The limit on a block's shared memory. It is a little more than any GPU gives, so that every
// kernel that runs on a GPU also runs here.
inline constexpr std::size_t max_shared_bytes = std::size_t{256} << 10;

class event {
public:
    void synchronize() const {}
    bool ready() const { return true; } // NOLINT(readability-convert-member-functions-to-static)

    double seconds_since(const event& start) const {
        return std::chrono::duration<double>(time_ - start.time_).count();
    }

private:
    std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

struct graph {
    struct step {
        std::unique_ptr<const void, void (*)(const void*)> closure;
        void (*run)(const void*);
    };

    std::shared_ptr<const graph_resources> resources;
    std::vector<step> steps;
};

// These functions mirror the CUDA queue's, so they are members even where they need no state.
// NOLINTBEGIN(readability-convert-member-functions-to-static)
class queue : public queue_base {
public:
    using event_type = event;
    using graph_type = graph;
    using native_type = std::nullptr_t;
    struct activation {};

    static device_list devices() {
        device_list list;
        list.push_back({0, processor_name(), name_of(chosen_isa()), physical_memory_bytes(),
                        thread_pool::threads(), max_shared_bytes});
        return list;
    }

    TESSEL_PER_ISA explicit queue(int device);
    TESSEL_PER_ISA ~queue() = default;

    int device() const { return 0; }
    std::size_t memory_bytes() const {
        static const std::size_t known = physical_memory_bytes(); // which reads files
        return known > 0 ? known : no_limit;
    }

    native_type native() const { return nullptr; }
    activation activate() const { return {}; }
    detail::pool& pool(memory = memory::device) const { return host_pool::get(); }

    TESSEL_PER_ISA std::shared_ptr<allocation>
    allocate(std::size_t bytes, memory kind = memory::device, purpose what = purpose::scratch);

    bool reaches(const allocation&) const { return true; }
    void check_pointer(const char*, const void*) const {}
    void use(allocation& block) { keep_for_graph(block); }
    void wait_for_users(allocation&) const {}

    TESSEL_PER_ISA index_fault& fault();
    void synchronize(const allocation* awaited = nullptr) {
        wait_and_report(awaited, [] {});
    }
    std::shared_ptr<event> record(bool /*timed*/) const { return std::make_shared<event>(); }
    void wait(const std::shared_ptr<event>&) const {}
    void follow(const queue&) const {}

    /// Runs `work`, or adds a copy of it to the graph being captured.
    template <class Work>
    void submit(const Work& work) {
        const auto run = [](const void* w) { (*static_cast<const Work*>(w))(); };
        // Most closures are plain bytes, and need no functions of their own to be copied and freed.
        if constexpr (std::is_trivially_copyable_v<Work> &&
                      alignof(Work) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__) {
            submit({run, clone_bytes, free_bytes}, &work, sizeof work);
        } else {
            submit({run,
                    [](const void* w, std::size_t) -> const void* {
                        return new Work(*static_cast<const Work*>(w));
                    },
                    [](const void* w) { delete static_cast<const Work*>(w); }},
                   &work, sizeof work);
        }
    }

    void begin_capture(capture_options options) { start_capture(pool(), options); }
    TESSEL_PER_ISA graph end_capture();
    TESSEL_PER_ISA void replay(const graph& recorded);

private:
    struct closure_type {
        void (*run)(const void*);
        const void* (*clone)(const void*, std::size_t size);
        void (*destroy)(const void*);
    };

    TESSEL_PER_ISA static const void* clone_bytes(const void* work, std::size_t size) {
        return std::memcpy(::operator new(size), work, size);
    }
    TESSEL_PER_ISA static void free_bytes(const void* work) {
        ::operator delete(const_cast<void*>(work));
    }

    TESSEL_PER_ISA void submit(const closure_type& type, const void* work, std::size_t size);

    std::vector<graph::step> steps_;
    // Threads may replay on one stream at the same time, unless its graphs share memory.
    bool graphs_share_memory_ = false;
    std::mutex replay_mutex_;
};
// NOLINTEND(readability-convert-member-functions-to-static)

#if TESSEL_DEFINES(RUNTIME)

TESSEL_ONCE queue::queue(int device) {
    if (device != 0) fail<device_error>("stream", "the CPU is device 0, not ", device);
    // Bad settings in the environment are reported here, and not in the middle of an op.
    active_isa();
    thread_pool::threads();
}

TESSEL_ONCE std::shared_ptr<allocation> queue::allocate(std::size_t bytes, memory kind,
                                                        purpose what) {
    auto record = std::make_shared<pooled_allocation>();
    lend(record, pool(), bytes, kind, what, nullptr);
    return record;
}

TESSEL_ONCE index_fault& queue::fault() {
    return fault_of_caller([] { return std::make_shared<index_fault>(); });
}

TESSEL_ONCE graph queue::end_capture() {
    std::vector<graph::step> steps = std::exchange(steps_, {});
    graph recorded{finish_capture(), std::move(steps)};
    graphs_share_memory_ = graphs_share_memory_ || recorded.resources->shares_memory();
    return recorded;
}

TESSEL_ONCE void queue::replay(const graph& recorded) {
    prepare_replay(*recorded.resources);
    std::unique_lock lock(replay_mutex_, std::defer_lock);
    if (graphs_share_memory_) lock.lock();
    for (const graph::step& step : recorded.steps) step.run(step.closure.get());
}

TESSEL_ONCE void queue::submit(const closure_type& type, const void* work, std::size_t size) {
    if (!capturing()) return type.run(work);
    graph::step step{{type.clone(work, size), type.destroy}, type.run};
    steps_.push_back(std::move(step));
}

#endif

} // namespace tessel::detail::host

template <>
struct tessel::detail::backend_queue<tessel::cpu> {
    using type = host::queue;
};
