// Spreads the prefetches for the next piece of work over the products of this one.
//
// A head's rows are short and often far apart, so the hardware prefetcher does not find them. With
// heads of 32 floats, waiting for them takes a quarter of the time. Prefetching them all at once
// stalls too, because a core has few loads in flight.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

class prefetch_list {
public:
    /// Notes rows of `size` elements that are `stride` apart, as far as there is room.
    template <class T>
    void add(const T* first, index_t stride, index_t rows, index_t size) {
        const index_t lines = ceil_div(size * index_t{sizeof(T)}, cache_line);
        const void** to = lines_ + end_;
        rows = std::min(rows, (capacity - end_) / lines);
        for (index_t row = 0; row < rows; ++row) {
            for (index_t line = 0; line < lines; ++line)
                *to++ = first + row * stride + line * (cache_line / index_t{sizeof(T)});
        }
        end_ += rows * lines;
    }

    /// Prefetches at most `count` more cache lines, by default all.
    TESSEL_HOST_INLINE void fetch(index_t count = capacity) {
        const index_t end = std::min(next_ + count, end_);
        for (index_t i = next_; i < end; ++i) prefetch<cache::l2>(lines_[i], 0);
        next_ = end;
    }

private:
    static constexpr index_t capacity = 1024;

    const void* lines_[capacity];
    index_t next_ = 0;
    index_t end_ = 0;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
