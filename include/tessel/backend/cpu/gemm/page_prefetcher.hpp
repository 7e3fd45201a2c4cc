// Prefetching for a kernel that reads a long run of weights once, in order.
//
// A core has too few buffers for its own requests to fill the memory's pipe. Its L2 prefetcher has
// more, but follows a stream only within a page. So the run is cut into windows of a few pages, and
// while the kernel reads one window, the next is requested from all its pages at once. On two cores
// of a Sapphire Rapids Xeon, that raised the rate of a plain loop from 12 to about 18 GB/s.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

class page_prefetcher {
public:
    /// It fetches nothing.
    page_prefetcher() = default;

    /// For a thread that reads the bytes from `begin` to `end`. Call `skipping_to` next.
    page_prefetcher(const std::byte* begin, const std::byte* end)
        : start_(address_of(begin) / page * page), size_(address_of(end) - start_) {}

    /// One for a kernel that starts at `position`.
    page_prefetcher skipping_to(const std::byte* position) const {
        page_prefetcher later = *this;
        if (size_ > 0) later.done_ = (address_of(position) - start_ + round - 1) / round * round;
        return later;
    }

    /// Says that the kernel has come to `position`.
    TESSEL_HOST_INLINE void reach(const std::byte* position) {
        for (; start_ + done_ < address_of(position); done_ += round) {
            const std::uintptr_t first =
                (done_ | (window - 1)) + 1 + ((done_ & (window - 1)) / pages);
            for (std::uintptr_t at = first; at < first + window && at < size_; at += page)
                prefetch<cache::l2>(nullptr, static_cast<index_t>(start_ + at));
        }
    }

private:
    static constexpr std::uintptr_t page = 4096;
    static constexpr std::uintptr_t pages = 8; // 4 and 16 did as well
    static constexpr std::uintptr_t window = pages * page;
    /// Reading this many bytes calls for one more line from each page.
    static constexpr std::uintptr_t round = pages * cache_line;

    static std::uintptr_t address_of(const std::byte* p) {
        return reinterpret_cast<std::uintptr_t>(p);
    }

    std::uintptr_t start_ = 0;
    std::uintptr_t size_ = 0;
    std::uintptr_t done_ = ~std::uintptr_t{0};
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
