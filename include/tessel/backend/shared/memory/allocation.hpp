// The record of a tensor's memory.
#pragma once

#include <tessel/backend/shared/caller.hpp>
#include <tessel/backend/shared/memory/graph_arena.hpp>

#include <atomic>
#include <memory>
#include <vector>

namespace tessel::detail {

/// Views point to this record. Its last owner gives the memory back.
struct allocation : std::enable_shared_from_this<allocation> {
    void* data = nullptr;
    memory kind = memory::device;
    std::size_t bytes = 0;
    /// Who last queued an op that writes the memory. Whoever reads it is told of that op's errors.
    std::atomic<caller_id> writer{0};
    /// Changes whenever a write is queued, so that a gradient can tell that its input is stale.
    std::atomic<std::uint64_t> version{0};
    /// The recording of gradients under which an array last assigned to the memory.
    std::weak_ptr<const void> assigned_in;

    /// Not an atomic increment, which would slow small ops. Racing writers still change the number.
    void advance_version() {
        version.store(version.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }
};

using allocations = std::vector<std::shared_ptr<allocation>>;

/// An allocation that may hold a block of a pool.
struct TESSEL_PER_ISA pooled_allocation : allocation {
    pool* home = nullptr;
    memory_block* block = nullptr;
    std::shared_ptr<graph_arena> arena; // if set, the block goes back here and not to the pool
    stream_set users = 0;               // the streams that may touch the block after its release

    ~pooled_allocation() {
        if (block == nullptr) return;
        arena ? arena->release(*block, users) : home->release(*block, users);
    }
};

/// What memory is for, which decides where a captured call gets it.
enum class purpose {
    scratch, ///< dropped before the op returns
    tensor,  ///< the user decides how long it lives
    cache,   ///< kept for later calls
};

} // namespace tessel::detail
