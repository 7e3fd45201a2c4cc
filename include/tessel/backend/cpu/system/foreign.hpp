// Wraps memory that another library owns in an allocation record, so that tensors can use it.
#pragma once

#include <tessel/backend/cpu/system/queue.hpp>

#include <memory>
#include <utility>

namespace tessel::detail::host {

/// Makes a record for `data`. It keeps `keeper` alive for as long as anything may use the memory.
inline std::shared_ptr<allocation> adopt(queue&, void* data, memory kind,
                                         std::shared_ptr<void> keeper) {
    struct foreign : allocation {
        std::shared_ptr<void> keeper;
    };
    auto record = std::make_shared<foreign>();
    record->data = data;
    record->kind = kind;
    record->keeper = std::move(keeper);
    return record;
}

} // namespace tessel::detail::host
