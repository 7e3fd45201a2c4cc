// The arrays that a sort reads and writes, for both back ends.
#pragma once

#include <tessel/core/config.hpp>

#include <type_traits>

namespace tessel::detail {

/// The type of the values where only keys are sorted.
struct no_value {};

/// Contiguous keys, and the values that go with them.
template <class Key, class Value>
struct sort_arrays {
    static constexpr bool has_values = !std::is_same_v<const Value, const no_value>;

    Key* keys;
    Value* values = nullptr;
};

} // namespace tessel::detail
