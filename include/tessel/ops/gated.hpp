// Gated activations, such as SwiGLU and GeGLU.
#pragma once

#include <tessel/core/activation.hpp>
#include <tessel/runtime/map.hpp>

namespace tessel::detail {

template <class Activation>
struct gate_by {
    Activation activation;

    TESSEL_FORWARDS_CALL
    template <class T>
    TESSEL_INLINE T operator()(T gate, T x) const {
        return activation(gate) * x;
    }
};

} // namespace tessel::detail

namespace tessel::inline TESSEL_BUILD {

/// y = activation(gate) x, in one pass: SwiGLU by default, and GeGLU with `gelu{}`. y may be either
/// input. For one fused projection, pass its two halves as slices.
template <class Backend, writable Y, viewable Gate, viewable X, class Activation = silu>
void gated(const basic_stream<Backend>& s, Y&& y, const Gate& gate, const X& x,
           const Activation& activation = {}) {
    if (y.shape() != gate.shape() || y.shape() != x.shape()) {
        detail::fail("gated", "y ", y.shape(), ", the gate ", gate.shape(), " and x ", x.shape(),
                     " differ in shape");
    }
    detail::map_as(s, "gated", y, detail::gate_by<Activation>{activation}, gate, x);
}

} // namespace tessel::inline TESSEL_BUILD
