// The shortest way to a transform of a few contiguous rows, on the calling thread. Setting up a
// sweep would take longer than the work.
#pragma once

#include <tessel/backend/cpu/fft/sweep.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// Gives false, having done nothing, if the plan needs more scratch than the stack is to hold.
/// `length` is that of the real side, if there is one.
TESSEL_OUTLINE inline bool try_short_call(const kernel_set& kernels, const any_view& y,
                                          const any_view& x, index_t rows, index_t length,
                                          bool inverse, double scale) {
    const auto lines = rows >= kernels.lanes ? arrangement::many_rows : arrangement::few_rows;
    const auto chosen = find_plan({&kernels, length, y.type != x.type, lines});
    if (chosen->scratch_bytes(1) > stack_bytes) return false;
    alignas(cache_line) std::byte scratch[stack_bytes];
    const without_traps quiet;
    chosen->run({{y.data, y.inner().extent * y.element_size},
                 {x.data, x.inner().extent * x.element_size},
                 rows,
                 inverse,
                 scale,
                 scratch,
                 1,
                 {}});
    return true;
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
