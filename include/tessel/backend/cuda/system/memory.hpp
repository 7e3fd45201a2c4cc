// Device, pinned and managed memory for the pools, and the record of which streams use a block.
//
// The stream that allocated a block is its owner, and any other stream that uses it is a guest. The
// owner can reuse a released block at once, because its own work runs in order. For each guest, an
// event is recorded at the release, and the block's next user waits for those events.
#pragma once

#include <tessel/backend/cuda/system/timeline.hpp>
#include <tessel/backend/shared/pool.hpp>
#include <tessel/backend/shared/queue.hpp>

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

namespace tessel::detail::gpu {

/// The number of graph captures in progress in the process. `cudaFree` synchronises the device,
/// which would invalidate them, so the pools free nothing meanwhile.
inline std::atomic<int> captures{0};

struct memory_source {
    /// The work that may still be using a released block.
    struct ticket {
        std::shared_ptr<timeline> owner;
        std::vector<std::shared_ptr<event>> guests_done;
    };

    int device;
    memory kind;

    std::string name() const {
        constexpr const char* kinds[] = {"", " (pinned)", " (managed)"};
        return concat("cuda:", device, kinds[static_cast<int>(kind)]);
    }

    static bool can_free() { return captures == 0; }

    void* allocate(std::size_t bytes) const {
        const device_guard guard(device);
        void* data = nullptr;
        const cudaError_t status = kind == memory::device ? cudaMalloc(&data, bytes)
                                   : kind == memory::pinned
                                       ? cudaHostAlloc(&data, bytes, cudaHostAllocPortable)
                                       : cudaMallocManaged(&data, bytes, cudaMemAttachGlobal);
        if (status != cudaErrorMemoryAllocation) check_status("allocate", status);
        return succeeded(status) ? data : nullptr;
    }

    void free(void* data, std::size_t, const ticket& last_use) const noexcept {
        const device_guard guard(device);
        if (last_use.owner) last_use.owner->drain();
        for (const auto& done : last_use.guests_done)
            succeeded(cudaEventSynchronize(done->native()));
        succeeded(kind == memory::pinned ? cudaFreeHost(data) : cudaFree(data));
    }
};

using memory_pool = pool<memory_source>;

/// An allocation from a pool. Its destructor returns the block, with an event for each guest.
struct leased : allocation {
    memory_pool* home = nullptr;
    memory_pool::lease block;
    int device = 0;
    std::mutex mutex;                              // guards `guests`
    std::vector<std::shared_ptr<timeline>> guests; // the other streams that have used it

    memory_source::ticket& ticket() const { return block.mapped().ticket; }

    ~leased() {
        if (!block) return;
        for (const auto& guest : guests) {
            try {
                if (auto done = guest->mark()) ticket().guests_done.push_back(std::move(done));
            } catch (const std::exception&) {
                guest->drain();
            }
        }
        home->release(std::move(block));
    }
};

} // namespace tessel::detail::gpu
