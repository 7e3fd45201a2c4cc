// Arrays to and from other libraries through DLPack, without a copy. The rules are those for
// tensors in <tessel/io/dlpack.hpp>, except that any type, rank and strides will do.
#pragma once

#include <tessel/io/dlpack.hpp>
#include <tessel/ndarray/array.hpp>

namespace tessel::inline TESSEL_ARRAYS {

/// Takes over the tensor, also if it then refuses it.
template <class Managed>
ndarray from_dlpack(const stream& s, Managed* managed) {
    return {s, detail::dlpack::borrow(s, managed, {}).elements};
}

/// Lends the array, until the consumer calls the deleter.
template <class Managed>
[[nodiscard]] Managed* to_dlpack(const ndarray& x) {
    return detail::dlpack::lend<Managed>(x.stream(), x.elements());
}

} // namespace tessel::inline TESSEL_ARRAYS
