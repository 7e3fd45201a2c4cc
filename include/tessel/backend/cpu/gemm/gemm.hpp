// GEMM with a fused epilogue. The driver is compiled once for each input type. This file adds the
// only part that depends on the activation and the output's type: the epilogue kernel, which the
// driver calls through a pointer on each strip of sums while that is still in L1.
#pragma once

#include <tessel/backend/cpu/gemm/driver.hpp>
#include <tessel/backend/cpu/launch/map.hpp>
#include <tessel/core/any_activation.hpp>

#include <cstddef>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Applies the activation to a strip of sums that is still in L1, and stores it.
template <class T, class Out, class Activation>
struct finish_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const void* functor, const matrix<std::byte>& c,
                                       const block_source& sums) {
        using elementwise = map_kernel<Activation, type_list<Out>, type_list<T>>;
        constexpr index_t size = sizeof(Out);
        const Activation activation = *static_cast<const Activation*>(functor);
        for (index_t i = 0; i < sums.rows; ++i) {
            for (index_t j = 0; j < sums.columns; j += finish_width) {
                const T* from = static_cast<const T*>(sums.data) + i * sums.row_stride + j;
                const index_t count = std::min<index_t>(finish_width, sums.columns - j);
                T padded[finish_width];
                if (count < finish_width) {
                    for (int lane = 0; lane < finish_width; ++lane) {
                        padded[lane] = from[lane < count ? lane : 0];
                    }
                    from = padded;
                }
                Out results[finish_width];
                const bool direct = count == finish_width && c.column_stride == size;
                elementwise::template apply<Isa, finish_width>(
                    activation, std::index_sequence<0>{},
                    direct ? reinterpret_cast<Out*>(c.at(0, i, j)) : results,
                    input_block<Isa, finish_width, T>(from));
                for (index_t lane = 0; !direct && lane < count; ++lane) {
                    *reinterpret_cast<Out*>(c.at(0, i, j + lane)) = results[lane];
                }
            }
        }
    }
};

/// What is left of an activation after the microkernel, which applies ReLU in its registers.
template <class Activation>
using after_tile_t = std::conditional_t<std::same_as<Activation, relu>, identity, Activation>;

template <class Activation>
after_tile_t<Activation> after_tile(const Activation& activation) {
    if constexpr (std::same_as<Activation, relu>) {
        return {};
    } else {
        return activation;
    }
}

/// Reads the functor out of an `any_activation`.
template <class T, class Out, class Activation>
struct held_finish_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const void* functor, const matrix<std::byte>& c,
                                       const block_source& sums) {
        const auto activation = static_cast<const any_activation*>(functor)->get<Activation>();
        finish_kernel<T, Out, Activation>::template run<Isa>(&activation, c, sums);
    }
};

/// The epilogue kernel, which takes a pointer to `after_tile(activation)`.
template <class T, class Out, class Activation>
finish_fn finish_for(const Activation& activation) {
    if constexpr (std::same_as<Activation, any_activation>) {
        return activation.visit([]<class F>(const F&) -> finish_fn {
            return best_kernel<held_finish_kernel<T, Out, after_tile_t<F>>>();
        });
    } else {
        return best_kernel<finish_kernel<T, Out, after_tile_t<Activation>>>();
    }
}

/// Whether the microkernel can store its sums of type `T` in `c` as they are.
template <class T, class Activation, class Out>
bool stores_directly(const matrix<Out>& c, const Activation& activation) {
    return (is_activation<identity>(activation) || is_activation<relu>(activation)) &&
           std::same_as<Out, T> && c.column_stride == 1;
}

/// Computes a product whose result is not empty.
template <class In, class Out, class Bias, class Activation>
void gemm(queue& q, const gemm_problem<In, Out, Bias>& p, const Activation& activation) {
    using T = compute_t<In>;
    using B = std::conditional_t<std::is_void_v<Bias>, T, Bias>;
    const matrix<const B> bias{static_cast<const B*>(p.bias.data), 0, p.bias.column_stride, 0};
    const gemm_driver<In> driver(p, {.c = in_bytes<std::byte>(p.c),
                                     .c_size = sizeof(Out),
                                     .beta = static_cast<T>(p.beta),
                                     .read_c = best_kernel<copy_block_kernel<T, Out>>(),
                                     .bias = in_bytes<const std::byte>(bias),
                                     .bias_size = sizeof(B),
                                     .read_bias = best_kernel<copy_block_kernel<T, B>>(),
                                     .relu = is_activation<relu>(activation),
                                     .tiles_finish = stores_directly<T>(p.c, activation),
                                     .finish = finish_for<T, Out>(activation)});

    const auto scratch = driver.scratch_bytes() > 0 ? q.allocate(driver.scratch_bytes()) : nullptr;
    void* const memory = scratch ? scratch->data : nullptr;
    const auto rest = after_tile(activation);
    q.submit([=] { driver.run(memory, &rest); });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
