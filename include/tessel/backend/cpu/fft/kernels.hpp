// The kernels for one element type and one instruction set, as a table of pointers. All the code
// above them counts in bytes, and so is compiled only once.
#pragma once

#include <tessel/backend/cpu/fft/row_kernels.hpp>
#include <tessel/backend/cpu/fft/short_rows.hpp>

#include <span>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// The radices that have a kernel of their own, in the order in which a plan tries them. The
/// baseline has fewer, to save the compiler's time.
template <class Isa>
using fixed_radices = std::conditional_t<(Isa::vector_bytes > 16),
                                         std::integer_sequence<int, 16, 10, 8, 6, 4, 7, 5, 3, 2>,
                                         std::integer_sequence<int, 8, 4, 7, 5, 3, 2>>;

struct kernel_set {
    using pass_fn = void (*)(const pass_shape*, const pass_operands*);
    using row_fn = void (*)(const row_operands*, index_t begin, index_t end);

    struct fixed_pass {
        int radix;
        pass_fn run;
    };

    /// For one length, as a matrix of this shape.
    struct short_kernel {
        index_t rows;
        index_t columns;
        void (*run)(const line_batch*, const std::byte* angles);
    };

    index_t size; ///< the bytes of a complex number
    index_t lanes;
    std::span<const fixed_pass> fixed;
    pass_fn prime;
    void (*copy)(byte_rows to, byte_rows from, index_t rows, index_t bytes, bool pads);
    void (*transpose)(const transpose_operands*);
    row_fn multiply;
    row_fn untangle;
    short_kernel short_kernels[3];

    index_t vector_bytes() const { return size * lanes; }
};

/// Narrow vectors gain too little from such a kernel to pay for compiling it.
template <class T, class Isa, int Rows, int Columns>
constexpr kernel_set::short_kernel short_kernel_for() {
    if constexpr (Isa::vector_bytes < 32) {
        return {0, 0, nullptr};
    } else {
        return {Rows, Columns, kernel_for<short_rows<T, Rows, Columns>, Isa>()};
    }
}

template <class T, class Isa, int... Radix>
inline constexpr kernel_set::fixed_pass fixed_passes[sizeof...(Radix)] = {
    {Radix, kernel_for<radix_pass<T, Radix>, Isa>()}...};

template <class T, class Isa, int... Radix>
constexpr kernel_set make_kernels(std::integer_sequence<int, Radix...>) {
    return {2 * sizeof(T),
            widest_vector<Isa, T>::lanes,
            fixed_passes<T, Isa, Radix...>,
            kernel_for<prime_pass<T>, Isa>(),
            kernel_for<copy_edge, Isa>(),
            kernel_for<transpose_tile<T>, Isa>(),
            kernel_for<multiply_row<T>, Isa>(),
            kernel_for<untangle_row<T>, Isa>(),
            {short_kernel_for<T, Isa, 8, 8>(), short_kernel_for<T, Isa, 8, 16>(),
             short_kernel_for<T, Isa, 16, 16>()}};
}

template <class T, class Isa>
inline constexpr kernel_set kernels_of = make_kernels<T, Isa>(fixed_radices<Isa>{});

template <class T>
const kernel_set& best_kernels() {
    return *for_active_isa([]<class Isa>(Isa) { return &kernels_of<T, Isa>; });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
