// Views to and from std::span.
#pragma once

#include <tessel/core/view.hpp>

#include <cstddef>
#include <span>

namespace tessel {

/// The elements of a contiguous tensor or view on the host, in row-major order.
template <borrowable X>
std::span<typename view_t<X>::element_type> to_span(X&& x) {
    static_assert(std::same_as<backend_t<X>, cpu>, "a span is for host code; pass x.host()");
    const auto view = x.view();
    if (!view.is_contiguous()) {
        detail::fail("to_span", "the shape ", view.shape(), " with strides ", view.strides(),
                     " is not contiguous; clone it first");
    }
    return {view.data(), static_cast<std::size_t>(view.size())};
}

/// A span of `Backend`'s memory as a view of one axis, which `reshape` can fold.
template <class Backend = cpu, class T, std::size_t Extent>
tensor_view<T, 1, Backend> from_span(std::span<T, Extent> elements) {
    return {elements.data(), dims<1>{elements.size()}};
}

} // namespace tessel
