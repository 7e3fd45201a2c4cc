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

namespace tessel::detail {

inline void check_sorted_pair(const char* op, const char* what, const spec& out, const spec& in) {
    if (out.shape() != in.shape())
        fail(op, "the ", what, " are ", in.shape(), " but their output is ", out.shape());
}

} // namespace tessel::detail

namespace tessel::op {

template <sort_order Order = ascending>
struct sort {
    static constexpr const char* name = "sort";
    static constexpr std::array outputs{operand("the output").of_rank(1).in_place()};
    static constexpr std::array inputs{operand("the keys").of_rank(1).in_place()};
    using types = type_list<float, double, std::int64_t, std::int32_t>;
    template <class T>
    using signatures = signature<T, T>;

    static spec infer(const spec& keys) { return keys.with_shape(keys.shape()); }

    static void validate(const spec& out, const spec& keys) {
        detail::check_sorted_pair(name, "keys", out, keys);
    }

    bool operator==(const sort&) const = default;
};

template <sort_order Order = ascending>
struct sort_by_key {
    static constexpr const char* name = "sort_by_key";
    static constexpr std::array outputs{operand("the keys' output").of_rank(1).in_place(1),
                                        operand("the values' output").of_rank(1).in_place(2)};
    static constexpr std::array inputs{operand("the keys").of_rank(1).in_place(1),
                                       operand("the values").of_rank(1).in_place(2)};
    using types = type_list<float, std::int32_t>;
    template <class Key, class... Value>
    using with_values = type_list<signature<Key, Value, Key, Value>...>;
    template <class T>
    using signatures = with_values<T, float, std::int32_t, std::int64_t>;

    static std::array<spec, 2> infer(const spec& keys, const spec& values) {
        return {keys.with_shape(keys.shape()), values.with_shape(values.shape())};
    }

    static void validate(const spec& keys_out, const spec& values_out, const spec& keys,
                         const spec& values) {
        if (keys.count != values.count)
            fail(name, "the keys are ", keys.shape(), " but the values are ", values.shape());
        detail::check_sorted_pair(name, "keys", keys_out, keys);
        detail::check_sorted_pair(name, "values", values_out, values);
    }

    bool operator==(const sort_by_key&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Order, class Backend, class Key>
void run(const op::sort<Order>&, const basic_stream<Backend>& s, const typed_view<Key>& out,
         const typed_view<const Key>& keys) {
    const auto from = as_flat(s, keys);
    const auto to = as_flat(s, out);
    sort_elements<std::same_as<Order, descending>>(
        queue_of(s), sort_arrays<Key, no_value>{to.elements()},
        sort_arrays<const Key, const no_value>{from.elements()}, keys.count);
    to.commit();
}

template <class Order, class Backend, class Key, class T>
void run(const op::sort_by_key<Order>&, const basic_stream<Backend>& s,
         const typed_view<Key>& keys_out, const typed_view<T>& values_out,
         const typed_view<const Key>& keys, const typed_view<const T>& values) {
    // Values are only moved, so numbers of one size share their kernels.
    using Value = std::conditional_t<has_dtype<T>, unsigned_of_size<sizeof(T)>, T>;
    const auto from_keys = as_flat(s, keys);
    const auto from_values = as_flat(s, typed_view<const Value>(values));
    const auto to_keys = as_flat(s, keys_out);
    const auto to_values = as_flat(s, typed_view<Value>(values_out));
    sort_elements<std::same_as<Order, descending>>(
        queue_of(s), sort_arrays<Key, Value>{to_keys.elements(), to_values.elements()},
        sort_arrays<const Key, const Value>{from_keys.elements(), from_values.elements()},
        keys.count);
    to_keys.commit();
    to_values.commit();
}

template <class Out, class In>
constexpr void check_sorted_types() {
    static_assert(rank_v<Out> == 1 && rank_v<const In> == 1, "a sort takes vectors");
    static_assert(std::same_as<value_t<Out>, value_t<const In>>, "a sort keeps the element type");
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(ALGORITHMS, sort<>);
TESSEL_COMPILED_OP(ALGORITHMS, sort<tessel::descending>);
TESSEL_COMPILED_OP(ALGORITHMS, sort_by_key<>);
TESSEL_COMPILED_OP(ALGORITHMS, sort_by_key<tessel::descending>);

namespace tessel::inline TESSEL_BUILD {

/// `out` may be x. As in PyTorch, -0 equals 0, and NaN is greater than any number: it comes last in
/// ascending order and first in descending. A NaN's sign and payload may be lost.
template <class Backend, writable Out, viewable X, sort_order Order = ascending>
void sort(const basic_stream<Backend>& s, Out&& out, const X& x, Order = {}) {
    static_assert(sort_key<value_t<Out>>, "the keys of a sort are integers or floats");
    detail::check_sorted_types<Out, X>();
    detail::call(op::sort<Order>{}, s, out, x);
}

/// Sorts the keys as `sort` does, and moves each value, of any type, with its key. Equal keys keep
/// their order in both directions. Either output may be its input.
template <class Backend, writable KeysOut, writable ValuesOut, viewable Keys, viewable Values,
          sort_order Order = ascending>
void sort_by_key(const basic_stream<Backend>& s, KeysOut&& keys_out, ValuesOut&& values_out,
                 const Keys& keys, const Values& values, Order = {}) {
    static_assert(sort_key<value_t<KeysOut>>, "the keys of a sort are integers or floats");
    detail::check_sorted_types<KeysOut, Keys>();
    detail::check_sorted_types<ValuesOut, Values>();
    detail::call(op::sort_by_key<Order>{}, s, keys_out, values_out, keys, values);
}

TESSEL_EXPLAIN_MISUSE(sort, 1, 2);
TESSEL_EXPLAIN_MISUSE(sort_by_key, 2, 4);

} // namespace tessel::inline TESSEL_BUILD
