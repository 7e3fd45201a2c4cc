// Conversion between element types.
#pragma once

#include <tessel/core/activation.hpp>
#include <tessel/runtime/map.hpp>
#include <tessel/runtime/tensor.hpp>

namespace tessel::inline TESSEL_BUILD {

/// Converts each element as `convert` does: floats round to nearest even, and a float that an
/// integer type cannot hold saturates.
template <class Backend, writable Out, viewable In>
void cast(const basic_stream<Backend>& s, Out&& out, const In& in) {
    if (out.shape() != in.shape()) {
        detail::fail("cast", "the output is ", out.shape(), " but the input is ", in.shape());
    }
    detail::map_as(s, "cast", out, identity{}, in);
}

/// The same, into a new tensor of `To`.
template <class To, class Backend, viewable In>
tensor<To, rank_v<const In>, Backend> cast(const basic_stream<Backend>& s, const In& in) {
    tensor<To, rank_v<const In>, Backend> out(s, in.shape());
    cast(s, out, in);
    return out;
}

} // namespace tessel::inline TESSEL_BUILD
