// Stable sorts of a vector of numbers.
#pragma once

#include <tessel/backend/cpu/algorithms/sort.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/algorithms/sort.cuh>
#endif

#include <concepts>

namespace tessel {

// The orders are types, so that a program compiles only the sort that it uses.
struct ascending {};
struct descending {};

template <class Order>
concept sort_order = std::same_as<Order, ascending> || std::same_as<Order, descending>;

template <class T>
concept sort_key = real<T> || (std::integral<T> && !std::same_as<T, bool> && sizeof(T) <= 8);

} // namespace tessel

namespace tessel::detail::inline TESSEL_BUILD {

template <class Out, class In>
void check_sorted_pair(const char* op, const char* what, const Out& out, const In& in) {
    static_assert(Out::rank == 1 && In::rank == 1, "a sort takes vectors");
    static_assert(std::same_as<value_t<Out>, value_t<In>>, "a sort keeps the element type");
    if (out.shape() != in.shape())
        fail(op, "the ", what, " are ", in.shape(), " but their output is ", out.shape());
    check_output(op, out, {in}, in_place::allowed);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// `out` may be x. As in PyTorch, -0 equals 0, and NaN is greater than any number: it comes last in
/// ascending order and first in descending. A NaN's sign and payload may be lost.
template <class Backend, writable Out, viewable X, sort_order Order = ascending>
void sort(const basic_stream<Backend>& s, Out&& out, const X& x, Order = {}) {
    using Key = value_t<Out>;
    static_assert(sort_key<Key>, "the keys of a sort are integers or floats");
    detail::require_kernels<Backend>();
    detail::check_sorted_pair("sort", "keys", out.view(), x.view());
    if (x.empty()) return;
    const detail::op_scope scope(s, "sort", out.view(), x.view());
    const auto from = detail::as_flat(s, detail::read_only(x));
    const auto to = detail::as_flat(s, out.view());
    sort_elements<std::same_as<Order, descending>>(
        scope.queue(), detail::sort_arrays<Key, detail::no_value>{to.view().data()},
        detail::sort_arrays<const Key, const detail::no_value>{from.view().data()}, x.size());
    to.commit(s);
}

/// Sorts the keys as `sort` does, and moves each value, of any type, with its key. Equal keys keep
/// their order in both directions. Either output may be its input.
template <class Backend, writable KeysOut, writable ValuesOut, viewable Keys, viewable Values,
          sort_order Order = ascending>
void sort_by_key(const basic_stream<Backend>& s, KeysOut&& keys_out, ValuesOut&& values_out,
                 const Keys& keys, const Values& values, Order = {}) {
    using Key = value_t<KeysOut>;
    using Value = value_t<ValuesOut>;
    static_assert(sort_key<Key>, "the keys of a sort are integers or floats");
    constexpr const char* op = "sort_by_key";
    detail::require_kernels<Backend>();
    if (keys.size() != values.size()) {
        detail::fail(op, "the keys are ", keys.shape(), " but the values are ", values.shape());
    }
    detail::check_sorted_pair(op, "keys", keys_out.view(), keys.view());
    detail::check_sorted_pair(op, "values", values_out.view(), values.view());
    detail::check_output(op, keys_out.view(), {values_out.view(), values.view()},
                         detail::in_place::refused);
    detail::check_output(op, values_out.view(), {keys.view()}, detail::in_place::refused);
    if (keys.empty()) return;
    const detail::op_scope scope(s, op, keys_out.view(), values_out.view(), keys.view(),
                                 values.view());
    const auto from_keys = detail::as_flat(s, detail::read_only(keys));
    const auto from_values = detail::as_flat(s, detail::read_only(values));
    const auto to_keys = detail::as_flat(s, keys_out.view());
    const auto to_values = detail::as_flat(s, values_out.view());
    sort_elements<std::same_as<Order, descending>>(
        scope.queue(),
        detail::sort_arrays<Key, Value>{to_keys.view().data(), to_values.view().data()},
        detail::sort_arrays<const Key, const Value>{from_keys.view().data(),
                                                    from_values.view().data()},
        keys.size());
    to_keys.commit(s);
    to_values.commit(s);
}

} // namespace tessel::inline TESSEL_BUILD
