// The kernels for one element type and one instruction set, as a table of pointers. All the code
// above them counts in bytes, and so is compiled only once.
#pragma once

#include <tessel/backend/cpu/fft/register_kernel.hpp>
#include <tessel/backend/cpu/fft/row_kernels.hpp>
#include <tessel/backend/cpu/fft/row_passes.hpp>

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

    struct scattering_kernel {
        int radix; ///< 0 if the vectors are too wide for it
        void (*run)(const row_pass_operands*, const std::uint32_t* places, double scale);
    };

    struct combining_kernel {
        using pass = void (*)(const row_pass_operands*, const std::byte* cosines,
                              const std::byte* sines);
        int radix;
        pass run;
        pass run_last;
    };

    struct register_kernel {
        index_t length; ///< 0 if the instruction set has none of this size
        void (*run)(byte_rows to, byte_rows from, index_t rows, const register_operands*);
    };

    index_t size; ///< the bytes of a complex number
    index_t lanes;
    std::span<const fixed_pass> fixed;
    pass_fn prime;
    void (*copy)(byte_rows to, byte_rows from, index_t rows, index_t bytes, bool pads);
    void (*transpose)(const transpose_operands*);
    row_fn multiply;
    row_fn untangle;
    /// The passes along a row. Both lists are in the order in which a plan tries them.
    scattering_kernel scattering[3];
    std::span<const combining_kernel> combining;
    register_kernel in_registers[3];
    /// The kernels for vectors of half the width, or null. They serve rows that cannot fill these.
    const kernel_set* narrower;

    index_t vector_bytes() const { return size * lanes; }
};

template <class T, class Isa, int Radix>
constexpr kernel_set::scattering_kernel scattering_kernel_for() {
    if constexpr (Radix % lanes<Isa, T> != 0) {
        return {0, nullptr};
    } else {
        return {Radix, kernel_for<scattering_pass<T, Radix>, Isa>()};
    }
}

template <class T, class Isa, int Vectors>
constexpr kernel_set::register_kernel register_kernel_for() {
    constexpr int side = widest_vector<Isa, T>::lanes;
    if constexpr (Vectors % side != 0 || side == 1) {
        return {0, nullptr};
    } else {
        return {Vectors * side, kernel_for<transform_in_registers<T, Vectors>, Isa>()};
    }
}

template <class T, class Isa, int... Radix>
inline constexpr kernel_set::combining_kernel combining_kernels[sizeof...(Radix)] = {
    {Radix, kernel_for<combining_pass<T, Radix, false>, Isa>(),
     kernel_for<combining_pass<T, Radix, true>, Isa>()}...};

template <class T, class Isa, int... Radix>
inline constexpr kernel_set::fixed_pass fixed_passes[sizeof...(Radix)] = {
    {Radix, kernel_for<radix_pass<T, Radix>, Isa>()}...};

template <class T, class Isa, int... Radix>
constexpr kernel_set make_kernels(std::integer_sequence<int, Radix...>,
                                  const kernel_set* narrower) {
    return {2 * sizeof(T),
            widest_vector<Isa, T>::lanes,
            fixed_passes<T, Isa, Radix...>,
            kernel_for<prime_pass<T>, Isa>(),
            kernel_for<copy_edge, Isa>(),
            kernel_for<transpose_tile<T>, Isa>(),
            kernel_for<multiply_row<T>, Isa>(),
            kernel_for<untangle_row<T>, Isa>(),
            {scattering_kernel_for<T, Isa, 8>(), scattering_kernel_for<T, Isa, 4>(),
             scattering_kernel_for<T, Isa, 16>()},
            combining_kernels<T, Isa, 7, 5, 3, 8, 4, 2>,
            {register_kernel_for<T, Isa, 4>(), register_kernel_for<T, Isa, 8>(),
             register_kernel_for<T, Isa, 16>()},
            narrower};
}

template <class T, class Isa>
inline constexpr kernel_set kernels_of = make_kernels<T, Isa>(fixed_radices<Isa>{}, nullptr);

#ifdef __x86_64__
template <class T>
inline constexpr kernel_set kernels_of<T, avx2> =
    make_kernels<T, avx2>(fixed_radices<avx2>{}, &kernels_of<T, baseline>);

template <class T>
inline constexpr kernel_set kernels_of<T, avx512> =
    make_kernels<T, avx512>(fixed_radices<avx512>{}, &kernels_of<T, avx2>);
#endif

template <class T>
const kernel_set& best_kernels() {
    return *for_active_isa([]<class Isa>(Isa) { return &kernels_of<T, Isa>; });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
