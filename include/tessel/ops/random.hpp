// Tensors of random numbers. Element i, in row-major order, is the key's number i.
#pragma once

#include <tessel/core/random.hpp>
#include <tessel/runtime/for_each.hpp>
#include <tessel/runtime/rows.hpp>

#include <utility>

namespace tessel::detail::inline TESSEL_BUILD {

template <class T>
struct four {
    T value[4];
};

struct draw_bits {
    TESSEL_INLINE four<std::uint32_t> operator()(const random_words& w) const {
        return {{w.word[0], w.word[1], w.word[2], w.word[3]}};
    }
};

template <class T>
struct draw_uniform {
    T low, width;
    T bottom, top; // the range's ends among the output type's values; rounding must not pass them

    TESSEL_INLINE four<T> operator()(const random_words& w) const {
        const auto scaled = [this](std::uint32_t bits) {
            const T value = low + width * unit_interval(bits);
            return clamp(value, bottom, top);
        };
        return {{scaled(w.word[0]), scaled(w.word[1]), scaled(w.word[2]), scaled(w.word[3])}};
    }
};

template <class T>
struct draw_normal {
    T mean, deviation;

    TESSEL_INLINE four<T> operator()(const random_words& w) const {
        const normal_pair a = to_normal(w.word[0], w.word[1]);
        const normal_pair b = to_normal(w.word[2], w.word[3]);
        return {{mean + deviation * a.first, mean + deviation * a.second,
                 mean + deviation * b.first, mean + deviation * b.second}};
    }
};

/// Writes the four elements of each group, or with `Ragged` those of the last that exist.
template <bool Ragged, class T, class Draw>
struct random_groups {
    T* out;
    index_t count;
    random_key key;
    Draw draw;

    TESSEL_INLINE void operator()(index_t index) const {
        const index_t group = Ragged ? count / 4 : index;
        const auto drawn = draw(words_of(key, group));
        T* const to = out + 4 * group;
        put(to[0], drawn.value[0]);
        if (!Ragged || count % 4 > 1) put(to[1], drawn.value[1]);
        if (!Ragged || count % 4 > 2) put(to[2], drawn.value[2]);
        if (!Ragged) put(to[3], drawn.value[3]);
    }
};

template <class Backend, class Out, class Draw>
void fill_random(const basic_stream<Backend>& s, const char* op, const Out& out, random_key key,
                 Draw draw) {
    using T = value_t<Out>;
    check_output(op, out, {}, in_place::allowed);
    const op_scope scope(s, op, out);
    const auto flat = as_flat(s, out);
    const index_t count = out.size();
    for_each(s, count / 4, random_groups<false, T, Draw>{flat.view().data(), count, key, draw},
             {.cost = 16});
    for_each(s, count % 4 != 0, random_groups<true, T, Draw>{flat.view().data(), count, key, draw});
    flat.commit(s);
}

/// The largest `T` below `bound`.
template <class T>
compute_t<T> just_below(double bound) {
    T value = static_cast<T>(bound);
    if (static_cast<double>(value) < bound) return value;
    if constexpr (narrow_float<T>) {
        return T::from_bits(value > 0 ? value.bits - 1 : (value.bits | 0x8000) + 1);
    } else {
        return std::nextafter(value, -infinity<T>);
    }
}

template <class T>
struct permutation_element {
    tensor_view<T, 1, cpu> out; // the back end plays no part inside a kernel
    random_key key;

    TESSEL_INLINE void operator()(index_t i) const {
        out(i) = static_cast<T>(key.permuted(i, out.extent(0)));
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

template <class Backend, writable Out>
void random_bits(const basic_stream<Backend>& s, Out&& out, random_key key) {
    static_assert(std::same_as<value_t<Out>, std::uint32_t>, "random_bits writes std::uint32_t");
    detail::fill_random(s, "random_bits", out.view(), key, detail::draw_bits{});
}

/// In [low, high), on a grid of 2^24 steps.
template <class Backend, writable Out>
void random_uniform(const basic_stream<Backend>& s, Out&& out, random_key key, double low = 0,
                    double high = 1) {
    using T = compute_t<value_t<Out>>;
    static_assert(real<value_t<Out>>, "random_uniform writes a floating-point type");
    if (!(low < high) || !is_finite(static_cast<T>(high - low))) {
        detail::fail("random_uniform", "[", low, ", ", high, ") is not a finite, non-empty range");
    }
    detail::fill_random(
        s, "random_uniform", out.view(), key,
        detail::draw_uniform<T>{static_cast<T>(low), static_cast<T>(high - low),
                                -detail::just_below<value_t<Out>>(std::nextafter(-low, HUGE_VAL)),
                                detail::just_below<value_t<Out>>(high)});
}

template <class Backend, writable Out>
void random_normal(const basic_stream<Backend>& s, Out&& out, random_key key, double mean = 0,
                   double deviation = 1) {
    using T = compute_t<value_t<Out>>;
    static_assert(real<value_t<Out>>, "random_normal writes a floating-point type");
    if (!(deviation >= 0))
        detail::fail("random_normal", "the deviation ", deviation, " is not 0 or more");
    detail::fill_random(s, "random_normal", out.view(), key,
                        detail::draw_normal<T>{static_cast<T>(mean), static_cast<T>(deviation)});
}

/// The numbers below the length of `out`, in a random order.
template <class Backend, writable Out>
void random_permutation(const basic_stream<Backend>& s, Out&& out, random_key key) {
    using T = value_t<Out>;
    static_assert(std::integral<T> && rank_v<Out> == 1, "a permutation is a vector of integers");
    const auto to = out.view();
    if (std::cmp_greater(to.size() - 1, +detail::highest<T>)) {
        detail::fail("random_permutation", "the output's type cannot hold the index ",
                     to.size() - 1);
    }
    detail::check_output("random_permutation", to, {}, detail::in_place::allowed);
    const detail::op_scope scope(s, "random_permutation", to);
    for_each(s, to.size(),
             detail::permutation_element<T>{{to.data(), to.shape(), to.strides(), nullptr}, key},
             {.cost = 200});
}

} // namespace tessel::inline TESSEL_BUILD
