// A tuple that device code can use.
#pragma once

#include <tessel/core/config.hpp>

#include <cstddef>
#include <utility>

namespace tessel {
namespace detail {

template <std::size_t Index, class T>
struct slot {
    T value;
};

template <class Indices, class... T>
struct slot_set;

template <std::size_t... Index, class... T>
struct slot_set<std::index_sequence<Index...>, T...> : slot<Index, T>... {
    slot_set() = default;

    TESSEL_INLINE explicit slot_set(const T&... items)
        requires(sizeof...(T) > 0)
        : slot<Index, T>{items}... {}
};

template <std::size_t Index, class T>
TESSEL_INLINE T& get(slot<Index, T>& from) {
    return from.value;
}

template <std::size_t Index, class T>
TESSEL_INLINE const T& get(const slot<Index, T>& from) {
    return from.value;
}

template <class... T>
struct type_list {};

} // namespace detail

/// Several results of one call: `return ts::values{sum, difference};`. Read them with `get<I>`.
template <class... T>
struct values : detail::slot_set<std::index_sequence_for<T...>, T...> {
    values() = default;

    TESSEL_INLINE values(const T&... items)
        requires(sizeof...(T) > 0)
        : detail::slot_set<std::index_sequence_for<T...>, T...>(items...) {}
};

using detail::get;

namespace detail {

/// The result that belongs to output `Index` of `Count`. A lone result needs no wrapper.
template <std::size_t Index, std::size_t Count, class Result>
TESSEL_INLINE const auto& result_for(const Result& result) {
    if constexpr (Count == 1) {
        return result;
    } else {
        return get<Index>(result);
    }
}

} // namespace detail
} // namespace tessel
