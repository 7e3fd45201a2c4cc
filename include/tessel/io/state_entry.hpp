// Named pieces of an object's state.
#pragma once

#include <tessel/io/array.hpp>

#include <functional>
#include <string>
#include <vector>

namespace tessel {

/// One array of an object's state, wherever that lives. It is valid while the object is.
struct state_entry {
    std::string name;
    array_info info;
    std::function<array()> get;
    std::function<void(const array&)> set; ///< gets the right shape, and floats for floats
};

using state_list = std::vector<state_entry>;

/// Appends `more` to `list`, with `prefix` before each name.
inline void append_state(state_list& list, const std::string& prefix, state_list more) {
    for (state_entry& entry : more) {
        entry.name = prefix + entry.name;
        list.push_back(std::move(entry));
    }
}

} // namespace tessel
