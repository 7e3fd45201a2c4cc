// Memory that another library owns, with a record like that of our own.
#pragma once

#include <tessel/backend/cpu/system/queue.hpp>

#include <memory>
#include <utility>

namespace tessel::detail::host {

/// A record that holds `keeper` for as long as anything may use the memory at `data`.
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
