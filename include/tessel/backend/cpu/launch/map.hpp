// Elementwise kernels. Only a loop over rows of contiguous blocks is compiled for each functor.
// Strides, broadcasting and the ragged ends of rows are left to map_plan.hpp.
#pragma once

#include <tessel/backend/cpu/launch/map_plan.hpp>
#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/core/values.hpp>

#include <algorithm>
#include <array>
#include <bit>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// `Count` elements to read in their compute type.
template <class Isa, int Count, class T>
struct input_block {
    const T* from;

    TESSEL_HOST_INLINE explicit input_block(const T* source) : from(source) {}
    TESSEL_HOST_INLINE compute_t<T> operator[](int i) const { return from[i]; }
};

// Compilers do not find the instructions that convert halves, so these two go through floats.
template <class Isa, int Count>
struct input_block<Isa, Count, half> {
    float wide[Count];

    TESSEL_HOST_INLINE explicit input_block(const half* source) {
        for (int i = 0; i < Count; i += lanes<Isa, float>) {
            vec<Isa, float> v;
            load<Isa>(v, source + i);
            store<Isa>(wide + i, v);
        }
    }
    TESSEL_HOST_INLINE float operator[](int i) const { return wide[i]; }
};

template <class Isa, int Count, class T>
struct output_block {
    T* to;

    template <class Value>
    TESSEL_HOST_INLINE void set(int i, const Value& value) {
        put(to[i], value);
    }
    TESSEL_HOST_INLINE void finish() {}
};

template <class Isa, int Count>
struct output_block<Isa, Count, half> {
    half* to;
    float wide[Count];

    template <class Value>
    TESSEL_HOST_INLINE void set(int i, const Value& value) {
        if constexpr (std::same_as<compute_t<Value>, float>) {
            wide[i] = value;
        } else {
            wide[i] = round_to_odd(static_cast<double>(value));
        }
    }
    TESSEL_HOST_INLINE void finish() {
        for (int i = 0; i < Count; i += lanes<Isa, float>) {
            vec<Isa, float> v;
            load<Isa>(v, wide + i);
            Isa::narrow(to + i, v);
        }
    }
};

template <class F, class Outputs, class Inputs>
struct map_kernel;

template <class F, class... Out, class... In>
struct map_kernel<F, type_list<Out...>, type_list<In...>> {
    /// The elements in a block, which fill the widest vector. A longer block would need more copies
    /// of a broadcast element.
    static constexpr int block = std::max<int>(
        16, 64 / std::min({std::bit_ceil(sizeof(Out))..., std::bit_ceil(sizeof(In))...}));

    /// The hardware's prefetcher stops at each page. Looking this far ahead made GELU on floats in
    /// L3 a fifth faster on a Xeon.
    static constexpr index_t bytes_ahead = 2048;

    /// GCC at -O2 vectorises only loops whose length it knows.
    template <class Isa, int Count, std::size_t... O>
    TESSEL_HOST_INLINE static void apply(const F& f, std::index_sequence<O...>, Out*... to,
                                         const input_block<Isa, Count, In>&... in) {
        values<output_block<Isa, Count, Out>...> out;
        ((get<O>(out).to = to), ...);
        TESSEL_INDEPENDENT
        for (int i = 0; i < Count; ++i) {
            const auto result = f(in[i]...);
            (get<O>(out).set(i, result_for<O, sizeof...(O)>(result)), ...);
        }
        (get<O>(out).finish(), ...);
    }

    template <class Isa, std::size_t... O, std::size_t... Input>
    TESSEL_HOST_INLINE static void sweep(const F& f, std::index_sequence<O...> outputs,
                                         std::index_sequence<Input...>, const tile_view* operands,
                                         tile_shape shape) {
        const tile_view at[] = {operands[O]..., operands[sizeof...(O) + Input]...};
        for (index_t row = 0; row < shape.rows; ++row) {
            for (index_t i = 0; i < shape.columns; i += block) {
                (prefetch<cache::l1>(at[O].template at<Out>(row, 0) + i, bytes_ahead), ...);
                (prefetch<cache::l1>(at[sizeof...(O) + Input].template at<const In>(row, i),
                                     bytes_ahead),
                 ...);
                apply<Isa, block>(f, outputs, at[O].template at<Out>(row, 0) + i...,
                                  input_block<Isa, block, In>(
                                      at[sizeof...(O) + Input].template at<const In>(row, i))...);
            }
        }
    }

    /// `operands` are the outputs and then the inputs.
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const void* functor, const tile_view* operands,
                                       tile_shape shape) {
        const F f = *static_cast<const F*>(functor); // a local, so that stores cannot alias it
        sweep<Isa>(f, std::index_sequence_for<Out...>{}, std::index_sequence_for<In...>{}, operands,
                   shape);
    }
};

/// outputs = f(inputs) for equally shaped, non-empty `operands`, the outputs first.
template <class F, class... Out, class... In, std::size_t Count>
void map_elements(queue& q, type_list<Out...>, type_list<In...>, const F& f,
                  std::array<any_view, Count> operands) {
    static_assert(Count <= map_plan::most_operands, "map takes at most 16 outputs and inputs");
    constexpr index_t widest = std::max({sizeof(Out)..., sizeof(In)...});
    static_assert(widest <= 64,
                  "map takes elements of at most 64 bytes; use for_each for larger ones");
    simplify_to_rows(operands);
    using elementwise = map_kernel<F, type_list<Out...>, type_list<In...>>;
    const auto kernel = best_kernel<elementwise>();
    const std::array<gather_fn, sizeof...(In)> gathers{gather_for<In>()...};
    q.submit([=] {
        map_plan{operands, sizeof...(Out), gathers.data(), kernel, &f, elementwise::block}
            .run<Count, widest, elementwise::block>();
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
