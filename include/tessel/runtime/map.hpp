// Elementwise kernels.
#pragma once

#include <tessel/backend/cpu/launch/map.hpp>
#include <tessel/core/operators.hpp>
#include <tessel/core/reshape.hpp>
#include <tessel/runtime/dispatch.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/launch/map.cuh>
#endif

#include <array>
#include <cstdint>
#include <cstring>

namespace tessel::detail {

/// The first `outputs` of `operands` must have one shape, to which the others broadcast.
TESSEL_OUTLINE inline void check_map(const char* op, std::span<const spec* const> operands,
                                     std::size_t outputs) {
    const any_dims shape = operands[0]->shape();
    for (const spec* other : operands.first(outputs)) {
        if (other->shape() != shape)
            fail(op, "the outputs differ in shape: ", shape, " and ", other->shape());
    }
    for (const spec* input : operands.subspan(outputs)) check_broadcast(op, *input, shape);
}

} // namespace tessel::detail

namespace tessel::op {

/// outputs = function(inputs...), element by element. The inputs broadcast to the outputs' shape.
/// `dispatch` takes it with `any_activation` and one input, and with `plus` and two.
template <class F = any_activation, std::size_t Inputs = 1, std::size_t Outputs = 1>
struct map {
    static constexpr const char* name = "map";
    static constexpr auto outputs = several<Outputs>(operand("the output").in_place());
    static constexpr auto inputs = several<Inputs>(operand("an input").in_place());
    using types = real_types;
    template <class T>
    using signatures =
        std::conditional_t<Inputs == 1, type_list<signature<T, T>, signature<T, compute_t<T>>>,
                           signature<T, T, T>>;

    F function = {};

    template <class... Operands>
    void validate(const Operands&... operands) const {
        const spec* const all[] = {&operands...};
        detail::check_map(name, all, Outputs);
    }

    bool operator==(const map&) const = default;
};

/// Sets every element to one value.
struct fill {
    static constexpr const char* name = "fill";
    static constexpr std::array outputs{operand("x")};
    using types = all_types;
    template <class T>
    using signatures = signature<T>;

    dtype type = dtype::f32;
    std::uint64_t bits = 0; ///< the value's bytes, from the lowest address on

    template <detail::has_dtype T>
    static fill with(const T& value) {
        fill op{dtype_of<T>};
        std::memcpy(&op.bits, &value, sizeof value);
        return op;
    }

    void validate(const spec& x) const {
        if (x.type != type) fail(name, "the value is ", type, " but the elements are ", x.type);
    }

    bool operator==(const fill&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class... Views>
struct output_list : values<Views...> {};

/// out = f(in...) for checked operands of one shape.
template <class Backend, class F, class Out, class... In>
void map_views(const basic_stream<Backend>& s, const F& f, const typed_view<Out>& out,
               const typed_view<const In>&... in) {
    map_elements(queue_of(s), type_list<Out>{}, type_list<In...>{}, f,
                 std::array<any_view, 1 + sizeof...(In)>{out, in...});
}

/// Splits the operands' types into those of the outputs and those of the inputs, which are const.
template <class Outputs, class Inputs, class... T>
struct split_types {
    using outputs = Outputs;
    using inputs = Inputs;
};

template <class... Out, class... In, class First, class... Rest>
struct split_types<type_list<Out...>, type_list<In...>, First, Rest...>
    : std::conditional_t<
          std::is_const_v<First>,
          split_types<type_list<Out...>, type_list<In..., std::remove_const_t<First>>, Rest...>,
          split_types<type_list<Out..., First>, type_list<In...>, Rest...>> {};

template <class F, std::size_t Inputs, std::size_t Outputs, class Backend, class... T>
void run(const op::map<F, Inputs, Outputs>& op, const basic_stream<Backend>& s,
         const typed_view<T>&... operands) {
    using types = split_types<type_list<>, type_list<>, T...>;
    std::array<any_view, sizeof...(T)> all{operands...};
    const any_dims shape = all[0].shape();
    for (std::size_t i = Outputs; i < all.size(); ++i) broadcast_in_place(all[i], shape);
    specialize_activation<Backend>(op.function, [&](const auto& f) {
        map_elements(queue_of(s), typename types::outputs{}, typename types::inputs{}, f, all);
    });
}

template <class T>
struct constant {
    T value;

    TESSEL_INLINE T operator()() const { return value; }
};

/// Types of one size share a kernel, which writes their bits.
template <class Backend, class T>
void run(const op::fill& op, const basic_stream<Backend>& s, const typed_view<T>& x) {
    constant<unsigned_of_size<sizeof(T)>> word{};
    std::memcpy(&word.value, &op.bits, sizeof(T));
    map_views(s, word, typed_view<decltype(word.value)>(x));
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(ELEMENTWISE, map<>);
TESSEL_COMPILED_OP(ELEMENTWISE, map<tessel::plus, 2>);
TESSEL_COMPILED_OP(ELEMENTWISE, fill);

namespace tessel::detail::inline TESSEL_BUILD {

/// `operands` are the outputs, and then the inputs, whose element types are `In`.
template <std::size_t Outputs, class... In, class Backend, class F, class... Operands>
void call_map(const basic_stream<Backend>& s, const F& f, Operands&&... operands) {
    constexpr bool is_callable = callable_in_kernel<F, compute_t<In>...>;
    constexpr bool has_result = !returns_nothing<F, compute_t<In>...>;
    static_assert(is_callable,
                  "map's functor must be callable, as a const object, with one element of "
                  "each input: give it one parameter for each tensor that follows it");
    static_assert(has_result, "map's functor must return the output's element; to write through "
                              "views instead, use ts::for_each");
    if constexpr (built_in_activation<F> &&
                  compiled_with<op::map<>, Backend, value_t<Operands>...>) {
        call(op::map<>{f}, s, operands...);
    } else if constexpr (is_callable && has_result && std::is_copy_constructible_v<F>) {
        if constexpr (compiles_kernels<Backend>) require_kernels<Backend, F>();
        call(op::map<F, sizeof...(In), Outputs>{f}, s, operands...);
    } else if constexpr (is_callable && has_result) {
        explain_captured_tensor<F>();
    }
}

template <class Backend, class... Out, std::size_t... O, class F, class... In>
void map_several(const basic_stream<Backend>& s, const values<Out...>& out,
                 std::index_sequence<O...>, const F& f, const In&... in) {
    call_map<sizeof...(Out), value_t<const In>...>(s, f, get<O>(out)..., in...);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// out = f(in...), element by element, in one pass. The inputs broadcast to the output's shape,
/// and one may be the output itself. `f` gets 16-bit floats as float, and its result is converted
/// to the output's type. It must have no side effects, as an element may be evaluated twice.
template <class Backend, writable Out, class F, viewable... In>
void map(const basic_stream<Backend>& s, Out&& out, const F& f, const In&... in) {
    detail::call_map<1, value_t<const In>...>(s, f, out, in...);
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
    detail::map_several(s, out, std::index_sequence_for<Out...>{}, f, in...);
}

TESSEL_EXPLAIN_MISUSE(map, 1, 17);

/// Sets every element to `value`.
template <class Backend, writable X>
void fill(const basic_stream<Backend>& s, X&& x, const value_t<X>& value) {
    if constexpr (detail::has_dtype<value_t<X>>) {
        detail::call(op::fill::with(value), s, x);
    } else {
        map(s, x, detail::constant<value_t<X>>{value});
    }
}

TESSEL_EXPLAIN_MISUSE(fill, 1, 1);

} // namespace tessel::inline TESSEL_BUILD
