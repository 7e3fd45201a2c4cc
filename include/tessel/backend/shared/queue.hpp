// What the two back ends' queues have in common.
#pragma once

#include <tessel/backend/shared/device.hpp>
#include <tessel/core/error.hpp>

#include <memory>
#include <utility>
#include <vector>

namespace tessel::detail {

/// The record of one block of memory. Views point to it; its last owner returns it to the pool.
struct allocation : std::enable_shared_from_this<allocation> {
    void* data = nullptr;
    memory kind = memory::device;
};

using allocations = std::vector<std::shared_ptr<allocation>>;

/// Is told of each op on a stream.
class observer {
  public:
    virtual ~observer() = default;
    virtual void begin(const char* name, index_t bytes, index_t transferred) = 0;
    virtual void end() noexcept = 0;
};

class queue_base {
  public:
    queue_base() = default;
    queue_base(const queue_base&) = delete;
    queue_base& operator=(const queue_base&) = delete;

    observer* watcher = nullptr;

    bool capturing() const { return capturing_; }

    void refuse_in_capture(const char* op) const {
        if (!capturing_) return;
        fail<capture_error>(op, "this waits or uses host memory, which a graph cannot replay; "
                                "call it outside capture");
    }

  protected:
    ~queue_base() = default;

    /// Makes the graph being captured, if any, an owner of `memory`.
    void keep_for_graph(allocation& memory) {
        if (!capturing_) return;
        for (const auto& kept : kept_) {
            if (kept.get() == &memory) return;
        }
        kept_.push_back(memory.shared_from_this());
    }

    void start_keeping() { capturing_ = true; }

    allocations stop_keeping() {
        capturing_ = false;
        return std::exchange(kept_, {});
    }

  private:
    bool capturing_ = false;
    allocations kept_;
};

template <class Backend> struct backend_queue {
    static_assert(sizeof(Backend) == 0, "to use ts::cuda, link tessel::cuda, or define "
                                        "TESSEL_BACKEND_CUDA or TESSEL_WITH_CUDA");
};

/// A back end's queue. Its kernels are free functions that take it first, found through it.
template <class Backend> using queue_t = typename backend_queue<Backend>::type;

} // namespace tessel::detail
