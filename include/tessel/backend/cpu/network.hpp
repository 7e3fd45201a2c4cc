// Whole networks, with tiles of rows carried through all layers in cache.
#pragma once

#include <tessel/backend/cpu/queue.hpp>
#include <tessel/backend/shared/network.hpp>

namespace tessel::detail {

template <class T>
inline constexpr fused_widths widest_fused<cpu, T>{.inference = 0, .training = 0};

} // namespace tessel::detail

namespace tessel::detail::host::inline TESSEL_BUILD {

/// False, with nothing done, if the layers had better run one by one.
template <class T, class Out, class Hidden, class Output>
bool try_network(queue&, const network_pass<T, Out>&, const Hidden&, const Output&) {
    return false;
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
