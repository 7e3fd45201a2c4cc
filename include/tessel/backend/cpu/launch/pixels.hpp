// Calls a kernel for each pixel of channels-last images. Threads take runs of pixels in the order
// of memory, and the kernel takes each pixel's channels a vector at a time.
#pragma once

#include <tessel/backend/cpu/simd/channel_lanes.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/pixel_grid.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T, class Kernel>
struct pixel_run {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const Kernel* shared, const pixel_grid* grid, index_t begin,
                                       index_t end) {
        const Kernel kernel = *shared; // a local, so that stores cannot alias its members
        const auto [depth, rows, columns] = grid->extents;
        const channel_lanes<Isa, T> channels(grid->channels);
        pixel p{begin / columns / rows / depth, begin / columns / rows % depth,
                begin / columns % rows, begin % columns};
        for (index_t left = end - begin; left > 0; --left) {
            kernel(channels, p);
            if (++p.column < columns) continue;
            p.column = 0;
            if (++p.row < rows) continue;
            p.row = 0;
            if (++p.depth < depth) continue;
            p.depth = 0;
            ++p.sample;
        }
    }
};

/// Double serves gradient checks, so it is compiled for the baseline instruction set alone.
template <class T, class Kernel>
auto pixel_entry() {
    if constexpr (std::same_as<T, double>) {
        return kernel_for<pixel_run<T, Kernel>, baseline>();
    } else {
        return best_kernel<pixel_run<T, Kernel>>();
    }
}

template <class T, class Kernel>
void visit_pixels(queue& q, const pixel_grid& grid, index_t cost, const Kernel& kernel) {
    q.submit([entry = pixel_entry<T, Kernel>(), grid, cost, kernel] {
        // A pixel with few channels costs as much as a whole vector of them.
        const index_t grain = ceil_div(ceil_div(task_elements, cost), round_up(grid.channels, 16));
        parallel_ranges(grid.samples * grid.pixels_per_sample(), grain,
                        [&](index_t begin, index_t end) { entry(&kernel, &grid, begin, end); });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
