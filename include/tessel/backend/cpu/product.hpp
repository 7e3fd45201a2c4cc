// Matrix products with a fused epilogue.
#pragma once

#include <tessel/backend/cpu/map.hpp>
#include <tessel/backend/cpu/product_driver.hpp>
#include <tessel/core/activation.hpp>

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

template <class Byte, class T>
matrix<Byte> in_bytes(const matrix<T>& m) {
    constexpr index_t size = sizeof(T);
    return {reinterpret_cast<Byte*>(m.data), m.row_stride * size, m.column_stride * size,
            m.batch_stride * size};
}

/// Computes a product whose result is not empty.
template <class In, class Out, class Bias, class Activation>
void multiply(queue& q, const product<In, Out, Bias>& p, const Activation& activation) {
    using T = compute_t<In>;
    constexpr bool is_relu = std::same_as<Activation, relu>;
    using remaining = std::conditional_t<is_relu, identity, Activation>;
    using B = std::conditional_t<std::is_void_v<Bias>, T, Bias>;
    const matrix<const B> bias{static_cast<const B*>(p.bias.data), 0, p.bias.column_stride, 0};
    const product_driver<In> driver(p,
                                    {.c = in_bytes<std::byte>(p.c),
                                     .c_size = sizeof(Out),
                                     .beta = static_cast<T>(p.beta),
                                     .read_c = compiled<copy_block_kernel<T, Out>>(),
                                     .bias = in_bytes<const std::byte>(bias),
                                     .bias_size = sizeof(B),
                                     .read_bias = compiled<copy_block_kernel<T, B>>(),
                                     .relu = is_relu,
                                     .tiles_finish = std::same_as<remaining, identity> &&
                                                     std::same_as<Out, T> && p.c.column_stride == 1,
                                     .finish = compiled<finish_kernel<T, Out, remaining>>()});
    const auto scratch = driver.scratch_bytes() > 0 ? q.allocate(driver.scratch_bytes()) : nullptr;
    void* const memory = scratch ? scratch->data : nullptr;
    const remaining rest = [&] {
        if constexpr (is_relu) {
            return identity{};
        } else {
            return activation;
        }
    }();
    q.submit([=] { driver.run(memory, &rest); });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
