// Derivatives of any function that is made of array functions, to any order.
//
// An argument that is differentiated is an `ndarray` or a `std::vector<ndarray>` of floats.
// The function sees it as read-only, and its gradient has its form, shape and type.
#pragma once

#include <tessel/ndarray/array.hpp>

#include <functional>
#include <tuple>

namespace tessel::detail::inline TESSEL_ARRAYS {

using arrays = std::vector<ndarray>;

/// One recorded call of a function, which can then be swept backwards.
class tape {
public:
    explicit tape(const char* function) : function_(function) {}

    /// Replaces an argument with one that is tracked.
    void watch(ndarray& argument);
    void watch(arrays& argument) {
        for (ndarray& x : argument) watch(x);
    }

    /// Ends the recording. The result keeps its graph only if an outer recording needs it.
    void finish(ndarray& result) { finish(std::span(&result, 1)); }
    void finish(std::span<ndarray> results);

    /// The gradients of the watched arrays, given those of the results.
    arrays pull_back(const arrays& cotangents) const;

    /// The same for one scalar result. It frees each node once it has passed it.
    arrays gradients() &&;

    /// The derivatives of the results along tangents of the watched arrays.
    arrays push_forward(const arrays& tangents) const;

private:
    const char* function_;
    recording_scope scope_;
    arrays leaves_;
    std::vector<array_value> results_;
};

inline arrays as_list(const ndarray& x) { return {x}; }
inline const arrays& as_list(const arrays& list) { return list; }

/// Takes arrays from the front of a flat list, in the form of `like`.
inline ndarray take_like(const ndarray& /*like*/, arrays::iterator& next) { return *next++; }

inline arrays take_like(const arrays& like, arrays::iterator& next) {
    const auto first = std::exchange(next, next + std::ssize(like));
    return {first, next};
}

/// A flat list in the form of one argument, or as a tuple in the forms of several.
template <class... Forms>
auto unflatten(arrays flat, const Forms&... forms) {
    auto next = flat.begin();
    if constexpr (sizeof...(Forms) == 1) {
        return take_like(forms..., next);
    } else {
        return std::tuple<Forms...>{take_like(forms, next)...};
    }
}

/// The type in which a differentiated argument or result is kept.
template <class T>
using form_of = std::conditional_t<std::is_convertible_v<T, ndarray>, ndarray, arrays>;

template <class T>
concept differentiable = std::is_convertible_v<T, form_of<T>>;

/// Such an argument is copied, to be replaced. Any other is passed on as it is.
template <bool IsDifferentiated, class T>
using argument_of = std::conditional_t<IsDifferentiated, form_of<T>, T&&>;

template <int... Chosen, class F, std::size_t... Index, class... Arguments>
auto differentiate(const char* function, F& f, std::index_sequence<Index...>,
                   Arguments&&... given) {
    static_assert(((Chosen >= 0 && Chosen < int{sizeof...(Arguments)}) && ...),
                  "grad<N> needs a call with more than N arguments");
    constexpr unsigned long long chosen = ((1ULL << Chosen) | ...);
    static_assert(((1ULL << Chosen) + ...) == chosen, "grad names one argument twice");
    static_assert((((chosen >> Index & 1) == 0 || differentiable<Arguments>) && ...),
                  "a gradient is taken for an ndarray or a vector of them; use ts::asarray");
    std::tuple<argument_of<(chosen >> Index & 1) != 0, Arguments>...> arguments(
        std::forward<Arguments>(given)...);
    tape recorded(function);
    (recorded.watch(std::get<Chosen>(arguments)), ...);
    ndarray value = f(std::get<Index>(arguments)...);
    recorded.finish(value);
    return std::pair(value,
                     unflatten(std::move(recorded).gradients(), std::get<Chosen>(arguments)...));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

/// Turns a function whose result has one element into one that gives a pair: that result, and its
/// gradient for the first argument. `value_and_grad<0, 2>(f)` gives a tuple of two gradients.
template <int First = 0, int... Others, class F>
auto value_and_grad(F f) {
    return [f = std::move(f)]<class... Arguments>(Arguments&&... arguments) {
        return detail::differentiate<First, Others...>("value_and_grad", f,
                                                       std::index_sequence_for<Arguments...>{},
                                                       std::forward<Arguments>(arguments)...);
    };
}

/// The same without the value.
template <int First = 0, int... Others, class F>
auto grad(F f) {
    return [f = std::move(f)]<class... Arguments>(Arguments&&... arguments) {
        return detail::differentiate<First, Others...>("grad", f,
                                                       std::index_sequence_for<Arguments...>{},
                                                       std::forward<Arguments>(arguments)...)
            .second;
    };
}

/// Gives `f(primals...)`, which is an array or a vector of them, and its pullback. That takes a
/// cotangent of the result's form, and gives the gradient of each primal. Call it any number of
/// times.
template <class F, class... Primals>
auto vjp(F&& f, const Primals&... primals) {
    const auto recorded = std::make_shared<detail::tape>("vjp");
    const auto record = [&](detail::form_of<Primals>... watched) {
        (recorded->watch(watched), ...);
        using result = detail::form_of<decltype(f(watched...))>;
        result value = f(watched...);
        recorded->finish(value);
        return std::pair(value, [recorded, watched...](const result& cotangent) {
            return detail::unflatten(recorded->pull_back(detail::as_list(cotangent)), watched...);
        });
    };
    return record(primals...);
}

/// Gives `f(primal)` and its derivative in the direction `tangent`. For several arguments, pass
/// vectors of arrays. It differentiates the pullback, so it costs about two gradients.
template <class F, class Primal>
auto jvp(F&& f, const Primal& primal, const detail::form_of<Primal>& tangent) {
    detail::tape recorded("jvp");
    detail::form_of<Primal> watched = primal;
    recorded.watch(watched);
    detail::form_of<decltype(f(watched))> value = f(watched);
    recorded.finish(value);
    return std::pair(value,
                     detail::unflatten(recorded.push_forward(detail::as_list(tangent)), value));
}

/// The same elements, as a constant for every derivative.
ndarray stop_gradient(const ndarray& x);

/// A kernel of your own as an array function, which `grad` and `compile` can use.
struct custom_function {
    using arrays = std::vector<ndarray>;

    const char* name = "custom_function"; ///< a literal, for messages and profiles

    /// Gives the result's type and shape. Without it they are the first input's.
    std::function<spec(const arrays& inputs)> infer = nullptr;

    /// Fills `result`, on its stream. No input has a negative stride, so `as` can view them all.
    std::function<void(const ndarray& result, const arrays& inputs)> forward = nullptr;

    /// Gives the gradient of each input, or `{}` for one that has none. Higher derivatives, `jvp`
    /// and `compile` need it to be made of array functions and other custom functions.
    std::function<arrays(const ndarray& gradient, const ndarray& result, const arrays& inputs)>
        backward = nullptr;

    ndarray operator()(const arrays& inputs) const;

    template <std::derived_from<ndarray>... Arrays>
    ndarray operator()(const Arrays&... inputs) const {
        return (*this)(arrays{inputs...});
    }
};

} // namespace tessel::inline TESSEL_ARRAYS
