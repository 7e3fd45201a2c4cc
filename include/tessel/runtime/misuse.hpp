// Compile errors that name the mistake. Without these, a compiler would list every overload that
// it tried, or fail deep inside a kernel.
#pragma once

#include <tessel/core/element.hpp>
#include <tessel/core/view.hpp>

#include <concepts>
#include <iterator>
#include <type_traits>
#include <utility>

namespace tessel::detail {

/// A container of elements side by side, such as a vector, array or span.
template <class Range>
concept host_range = !viewable<Range> && requires(Range& range) {
    std::data(range);
    std::size(range);
};

enum class misuse { none, const_output, container, scalar };

/// What is wrong with `X` in a place that takes a tensor.
template <class X, bool IsOutput>
inline constexpr misuse misuse_of =
    IsOutput && viewable<X> && !writable<X>                   ? misuse::const_output
    : host_range<std::remove_reference_t<X>>                  ? misuse::container
    : std::is_arithmetic_v<compute_t<std::remove_cvref_t<X>>> ? misuse::scalar
                                                              : misuse::none;

/// Keeps a parameter that takes more than tensors from taking those mistakes too.
template <class X>
concept not_host_data = misuse_of<X, false> == misuse::none;

/// The first mistake in the arguments after the stream, of which the first `Tensors` must be
/// neither containers nor numbers, and the first `Outputs` must be writable.
template <int Outputs, int Tensors, class... Args>
constexpr misuse first_misuse() {
    misuse found = misuse::none;
    [[maybe_unused]] int position = 0;
    ((found = found != misuse::none || position >= Tensors ? found
              : position < Outputs                         ? misuse_of<Args, true>
                                                           : misuse_of<Args, false>,
      ++position),
     ...);
    return found;
}

/// Whether a kernel may call `F` with `Args`. The host cannot inspect a `__device__` lambda.
template <class F, class... Args>
concept callable_in_kernel =
#ifdef __CUDACC_EXTENDED_LAMBDA__
    __nv_is_extended_device_lambda_closure_type(F) ||
#endif
    requires(const F& f) { f(std::declval<Args>()...); };

template <class F, class... Args>
concept returns_nothing =
#ifdef __CUDACC_EXTENDED_LAMBDA__
    !__nv_is_extended_device_lambda_closure_type(F) &&
#endif
    requires(const F& f) {
        { f(std::declval<Args>()...) } -> std::same_as<void>;
    };

template <class F, std::size_t... Axis>
constexpr bool takes_indices(std::index_sequence<Axis...>) {
    return callable_in_kernel<F, decltype(static_cast<index_t>(Axis))...>;
}

template <misuse Mistake>
void explain() {
    static_assert(Mistake != misuse::const_output,
                  "the output is const: pass a tensor or view whose elements may be written");
    static_assert(Mistake != misuse::container,
                  "a container is not a tensor: put its elements on the device with ts::upload(s, "
                  "v), or view them on the CPU with ts::host_view(v)");
    static_assert(Mistake != misuse::scalar,
                  "a number is not a tensor: capture it in the functor, or put it in a tensor with "
                  "ts::fill");
}

template <bool Allowed>
struct tensor_in_kernel {
    static_assert(Allowed,
                  "a tensor owns its memory, so it cannot be copied or indexed: let a kernel "
                  "capture `auto v = x.view()` by value, and copy elements with ts::clone");
};

/// All the places that meet this mistake share one class, so that it is reported only once.
template <class Culprit>
TESSEL_HD constexpr void explain_captured_tensor() {
    [[maybe_unused]] const tensor_in_kernel<sizeof(Culprit) == 0> explanation{};
}

} // namespace tessel::detail

/// Adds an overload of the op `name` that matches only the calls that `first_misuse` objects to.
/// Its first parameter keeps it out of calls that name a type, such as `cast<float>(s, x)`.
#define TESSEL_EXPLAIN_MISUSE(name, outputs, tensors)                                              \
    template <int = 0, class Backend, class... Args>                                               \
        requires(detail::first_misuse<outputs, tensors, Args...>() != detail::misuse::none)        \
    void(name)(const basic_stream<Backend>&, Args&&...) {                                          \
        detail::explain<detail::first_misuse<outputs, tensors, Args...>()>();                      \
    }                                                                                              \
    static_assert(true)
