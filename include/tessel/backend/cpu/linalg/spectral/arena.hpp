// Cuts one block of scratch into arrays.
#pragma once

#include <tessel/backend/cpu/linalg/block.hpp>
#include <tessel/backend/cpu/linalg/spectral/row_kernels.hpp>

#include <cstddef>

namespace tessel::detail::host::inline TESSEL_BUILD::spectral {

using linalg::block;

/// Without memory it gives null pointers and only counts, which is how a solver's size is found.
class arena {
public:
    explicit arena(void* memory = nullptr) : memory_(static_cast<std::byte*>(memory)) {}

    index_t bytes() const { return bytes_; }

    /// An array that is padded to whole bands, and is not initialised.
    template <class T>
    T* take(index_t count) {
        const index_t first = bytes_;
        bytes_ += round_up(round_up(count, band) * index_t{sizeof(T)}, cache_line);
        return memory_ != nullptr ? reinterpret_cast<T*>(memory_ + first) : nullptr;
    }

    /// A matrix with the padding that the row kernels need.
    template <class T>
    block<T> take(index_t rows, index_t columns) {
        const index_t stride = linalg::padded_stride<T>(round_up(columns, band));
        return {take<T>(round_up(rows, row_group) * stride), rows, columns, stride};
    }

private:
    std::byte* memory_;
    index_t bytes_ = 0;
};

/// Zeroes a matrix from an arena, and its padding.
template <class T>
void clear_with_padding(const block<T>& x) {
    std::fill_n(x.data, round_up(x.rows, row_group) * x.row_stride, T{});
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::spectral
