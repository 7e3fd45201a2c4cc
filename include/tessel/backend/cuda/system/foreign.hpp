// Wraps memory that another library owns in an allocation record, so that tensors can use it.
#pragma once

#include <tessel/backend/cuda/system/queue.hpp>

#include <memory>
#include <utility>

namespace tessel::detail::gpu {

/// Makes a record for `data`. It keeps `keeper` alive for as long as anything may use the memory.
inline std::shared_ptr<allocation> adopt(queue& q, void* data, memory kind,
                                         std::shared_ptr<void> keeper) {
    struct foreign : leased {
        std::shared_ptr<void> keeper;

        // The other library knows nothing of our streams, so wait for all their work before giving
        // the memory back.
        ~foreign() {
            ticket().owner->drain();
            for (const auto& guest : guests) guest->drain();
        }
    };
    // The owning stream is recorded in the ticket of a pool block. Foreign memory has no such
    // block, so borrow a minimal one just for its ticket.
    const std::shared_ptr<allocation> smallest = q.allocate(1);
    auto& token = static_cast<leased&>(*smallest);
    auto record = std::make_shared<foreign>();
    record->home = token.home;
    record->block = std::move(token.block);
    record->device = token.device;
    record->data = data;
    record->kind = kind;
    record->keeper = std::move(keeper);
    return record;
}

} // namespace tessel::detail::gpu
