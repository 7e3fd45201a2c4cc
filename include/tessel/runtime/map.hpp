// Elementwise kernels.
#pragma once

#include <tessel/backend/cpu/launch/map.hpp>
#include <tessel/core/overlap.hpp>
#include <tessel/core/reshape.hpp>
#include <tessel/runtime/op_scope.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/launch/map.cuh>
#endif

#include <array>

namespace tessel::detail::inline TESSEL_BUILD {

template <class... Views>
struct output_list : values<Views...> {};

template <class Backend, class... Out, std::size_t... O, class F, class... In>
void checked_map(const basic_stream<Backend>& s, const char* op, const values<Out...>& out,
                 std::index_sequence<O...>, const F& f, const In&... in) {
    require_kernels<Backend, F>();
    const auto& shape = get<0>(out).shape();
    const auto check_shape = [&](const auto& other) {
        if (other != shape) fail(op, "the outputs differ in shape: ", shape, " and ", other);
    };
    (check_shape(get<O>(out).shape()), ...);
    const std::array<region, sizeof...(Out) + sizeof...(In)> operands{
        get<O>(out)..., broadcast_for(op, in, shape)...};
    const std::span<const region> all = operands;
    for (std::size_t i = 0; i < sizeof...(Out); ++i) {
        check_output(op, all[i], all.first(i), in_place::refused);
        check_output(op, all[i], all.subspan(sizeof...(Out)), in_place::allowed);
    }
    if (has_nothing_to_write(op, get<0>(out))) return;
    const op_scope scope(s, op, get<O>(out)..., in...);
    map_elements(scope.queue(), type_list<typename Out::value_type...>{},
                 type_list<typename In::value_type...>{}, f, operands);
}

/// `map` under another op's name.
template <class Backend, writable Out, class F, viewable... In>
void map_as(const basic_stream<Backend>& s, const char* op, Out&& out, const F& f,
            const In&... in) {
    checked_map(s, op, values<view_t<Out>>(out.view()), std::index_sequence<0>{}, f,
                read_only(in)...);
}

template <class T>
struct constant {
    T value;

    TESSEL_INLINE T operator()() const { return value; }
};

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// out = f(in...), element by element, in one pass. The inputs broadcast to the output's shape,
/// and one may be the output itself. `f` gets 16-bit floats as float, and its result is converted
/// to the output's type. It must have no side effects, as an element may be evaluated twice.
template <class Backend, writable Out, class F, viewable... In>
void map(const basic_stream<Backend>& s, Out&& out, const F& f, const In&... in) {
    detail::map_as(s, "map", out, f, in...);
}

/// Several outputs of one shape, for a functor that returns `values`.
template <writable... Out>
detail::output_list<view_t<Out>...> outputs(Out&&... out) {
    return {{out.view()...}};
}

/// `map(s, outputs(a, b), f, in...)`
template <class Backend, class... Out, class F, viewable... In>
void map(const basic_stream<Backend>& s, const detail::output_list<Out...>& out, const F& f,
         const In&... in) {
    detail::checked_map(s, "map", out, std::index_sequence_for<Out...>{}, f,
                        detail::read_only(in)...);
}

/// Sets every element to `value`.
template <class Backend, writable X>
void fill(const basic_stream<Backend>& s, X&& x, const value_t<X>& value) {
    detail::map_as(s, "fill", x, detail::constant<value_t<X>>{value});
}

} // namespace tessel::inline TESSEL_BUILD
