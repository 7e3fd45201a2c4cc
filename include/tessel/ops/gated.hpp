// Gated activations, such as SwiGLU and GeGLU.
#pragma once

#include <tessel/core/activation.hpp>
#include <tessel/runtime/map.hpp>

namespace tessel::op {

template <class Activation = any_activation>
struct gated {
    static constexpr const char* name = "gated";
    static constexpr std::array outputs{operand("y").in_place()};
    static constexpr std::array inputs{operand("the gate").in_place(), operand("x").in_place()};
    using types = float_types;
    template <class T>
    using signatures = signature<T, T, T>;

    Activation activation = silu{};

    static spec infer(const spec&, const spec& x) { return x.with_shape(x.shape()); }

    static void validate(const spec& y, const spec& gate, const spec& x) {
        if (y.shape() != gate.shape() || y.shape() != x.shape())
            fail(name, "y ", y.shape(), ", the gate ", gate.shape(), " and x ", x.shape(),
                 " differ in shape");
        if (y.count > 0 && (gate.count == 0 || x.count == 0)) fail(name, "an input has no memory");
    }

    gated<> erased() const { return {activation}; }
    bool operator==(const gated&) const = default;
};

template <class Activation = any_activation>
struct gated_backward {
    static constexpr const char* name = "gated_backward";
    static constexpr std::array outputs{operand("dgate").in_place(), operand("dx").in_place()};
    static constexpr std::array inputs{operand("dy").in_place(), operand("the gate").in_place(),
                                       operand("x").in_place()};
    using types = float_types;
    template <class T>
    using signatures = signature<T, T, T, T, T>;

    Activation activation = silu{};

    static std::array<spec, 2> infer(const spec& dy, const spec&, const spec&) {
        return {dy.with_shape(dy.shape()), dy.with_shape(dy.shape())};
    }

    static void validate(const spec& dgate, const spec& dx, const spec& dy, const spec& gate,
                         const spec& x) {
        detail::check_same_shape(name, "dgate, dx, dy, the gate and x", dgate, dx, dy, gate, x);
        if (dx.count > 0 && (dy.count == 0 || gate.count == 0 || x.count == 0))
            fail(name, "an input has no memory");
    }

    gated_backward<> erased() const { return {activation}; }
    bool operator==(const gated_backward&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Activation>
struct gate_by {
    Activation activation;

    TESSEL_FORWARDS_CALL
    template <class T>
    TESSEL_INLINE T operator()(T gate, T x) const {
        return activation(gate) * x;
    }
};

template <class Activation, class Backend, class Y, class Gate, class X>
    requires std::same_as<compute_t<Gate>, compute_t<X>>
void run(const op::gated<Activation>& op, const basic_stream<Backend>& s, const typed_view<Y>& y,
         const typed_view<const Gate>& gate, const typed_view<const X>& x) {
    specialize_activation<Backend>(
        op.activation, [&]<class F>(const F& f) { map_views(s, gate_by<F>{f}, y, gate, x); });
}

template <class Activation>
struct gate_gradients {
    Activation activation;

    TESSEL_FORWARDS_CALL
    template <class T>
    TESSEL_INLINE values<T, T> operator()(T dy, T gate, T x) const {
        return {dy * x * activation.slope(gate), dy * activation(gate)};
    }
};

template <class Activation, class Backend, real T>
void run(const op::gated_backward<Activation>& op, const basic_stream<Backend>& s,
         const typed_view<T>& dgate, const typed_view<T>& dx, const typed_view<const T>& dy,
         const typed_view<const T>& gate, const typed_view<const T>& x) {
    const auto launch = [&]<class F>(const F& f) {
        map_elements(queue_of(s), type_list<T, T>{}, type_list<T, T, T>{}, gate_gradients<F>{f},
                     std::array<any_view, 5>{dgate, dx, dy, gate, x});
    };
    // Only the gates that models use are worth a vectorised kernel each.
    if constexpr (std::same_as<Backend, cpu> && std::same_as<Activation, any_activation>) {
        if (is_activation<silu>(op.activation)) return launch(silu{});
        if (is_activation<gelu>(op.activation)) return launch(gelu{});
        if (is_activation<gelu_tanh>(op.activation)) return launch(gelu_tanh{});
    }
    launch(op.activation);
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LANGUAGE, gated<>);
TESSEL_COMPILED_OP(LANGUAGE, gated_backward<>);

namespace tessel::inline TESSEL_BUILD {

/// y = activation(gate) x, in one pass: SwiGLU by default, and GeGLU with `gelu{}`. y may be either
/// input. For one fused projection, pass its two halves as slices.
template <class Backend, writable Y, viewable Gate, viewable X, class Activation = silu>
void gated(const basic_stream<Backend>& s, Y&& y, const Gate& gate, const X& x,
           const Activation& activation = {}) {
    detail::call_activated(op::gated<Activation>{activation}, s, y, gate, x);
}

/// Both gradients of `gated`, in one pass. Each may overwrite one of the inputs.
template <class Backend, writable Dgate, writable Dx, viewable Dy, viewable Gate, viewable X,
          class Activation = silu>
void gated_backward(const basic_stream<Backend>& s, Dgate&& dgate, Dx&& dx, const Dy& dy,
                    const Gate& gate, const X& x, const Activation& activation = {}) {
    detail::call_activated(op::gated_backward<Activation>{activation}, s, dgate, dx, dy, gate, x);
}

TESSEL_EXPLAIN_MISUSE(gated, 1, 3);
TESSEL_EXPLAIN_MISUSE(gated_backward, 2, 5);

} // namespace tessel::inline TESSEL_BUILD
