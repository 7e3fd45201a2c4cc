// Memory that another library owns, with a record like that of our own.
#pragma once

#include <tessel/backend/cuda/system/queue.hpp>

#include <memory>
#include <utility>

namespace tessel::detail::gpu {

/// A record that holds `keeper` for as long as anything may use the memory at `data`.
inline std::shared_ptr<allocation> adopt(queue& q, void* data, memory kind,
                                         std::shared_ptr<void> keeper) {
    struct foreign : leased {
        std::shared_ptr<void> keeper;

        // The other library knows nothing of our streams, so it gets the memory back idle.
        ~foreign() {
            ticket().owner->drain();
            for (const auto& guest : guests) guest->drain();
        }
    };
    // The streams that use a block are noted on its lease, so the record takes the smallest.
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
