// Tensors of random numbers. Element i, in row-major order, is the key's number i.
//
// Each op takes its key from the host or from the device. Only a key on the device, such as
// `random_generator::next` gives, can change between the replays of a graph.
#pragma once

#include <tessel/core/random.hpp>
#include <tessel/ops/random_generator.hpp>
#include <tessel/runtime/element_group.hpp>
#include <tessel/runtime/for_each.hpp>
#include <tessel/runtime/rows.hpp>

namespace tessel::detail {

/// An op's optional input, which replaces its `key` member.
inline constexpr op::operand device_key_operand = op::operand("the key").of_rank(0).optional();

inline void check_device_key(const char* op, const spec& key) {
    if (key.present() && key.count == 0) fail(op, "the key has no memory");
}

} // namespace tessel::detail

namespace tessel::op {

struct random_bits {
    static constexpr const char* name = "random_bits";
    static constexpr std::array outputs{operand("the output")};
    static constexpr std::array inputs{detail::device_key_operand};
    using types = type_list<std::uint32_t>;
    template <class T>
    using signatures = signature<T, random_key>;

    random_key key = {};

    static void validate(const spec&, const spec& device_key) {
        detail::check_device_key(name, device_key);
    }

    bool operator==(const random_bits&) const = default;
};

/// Use the aliases below. `Bits` is how many random bits each number has.
template <int Bits>
struct basic_random_uniform {
    static constexpr const char* name = Bits == 53 ? "random_uniform53" : "random_uniform";
    static constexpr std::array outputs{operand("the output")};
    static constexpr std::array inputs{detail::device_key_operand};
    using types = std::conditional_t<Bits == 53, type_list<double>, real_types>;
    template <class T>
    using signatures = signature<T, random_key>;

    random_key key = {};
    double low = 0;
    double high = 1;

    void validate(const spec& out, const spec& device_key) const {
        detail::check_device_key(name, device_key);
        const double width = out.type == dtype::f64 ? high - low : static_cast<float>(high - low);
        if (!(low < high) || !is_finite(width))
            fail(name, "[", low, ", ", high, ") is not a finite, non-empty range");
    }

    bool operator==(const basic_random_uniform&) const = default;
};

template <int Bits>
struct basic_random_normal {
    static constexpr const char* name = Bits == 53 ? "random_normal53" : "random_normal";
    static constexpr std::array outputs{operand("the output")};
    static constexpr std::array inputs{detail::device_key_operand};
    using types = std::conditional_t<Bits == 53, type_list<double>, real_types>;
    template <class T>
    using signatures = signature<T, random_key>;

    random_key key = {};
    double mean = 0;
    double deviation = 1;

    void validate(const spec&, const spec& device_key) const {
        detail::check_device_key(name, device_key);
        if (!(deviation >= 0)) fail(name, "the deviation ", deviation, " is not 0 or more");
    }

    bool operator==(const basic_random_normal&) const = default;
};

using random_uniform = basic_random_uniform<24>;
using random_uniform53 = basic_random_uniform<53>;
using random_normal = basic_random_normal<24>;
using random_normal53 = basic_random_normal<53>;

struct random_permutation {
    static constexpr const char* name = "random_permutation";
    static constexpr std::array outputs{operand("the output").of_rank(1)};
    static constexpr std::array inputs{detail::device_key_operand};
    using types = type_list<any_integer>;
    template <class T>
    using signatures = signature<T, random_key>;

    random_key key = {};

    static void validate(const spec& out, const spec& device_key) {
        detail::check_device_key(name, device_key);
        detail::check_holds_index(name, out, out.count - 1);
    }

    bool operator==(const random_permutation&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// Stands for the key on the device where there is none.
using no_device_key = typed_view<random_key>;

struct key_source {
    random_key from_host;
    const random_key* on_device; // replaces `from_host`, unless null

    TESSEL_INLINE random_key get() const { return on_device != nullptr ? *on_device : from_host; }
};

/// The numbers that one call of Philox gives.
template <class T, int Count>
struct drawn_group {
    static constexpr int size = Count;
    T value[Count];
};

struct draw_bits {
    TESSEL_INLINE drawn_group<std::uint32_t, 4> operator()(const random_words& w) const {
        return {{w.word[0], w.word[1], w.word[2], w.word[3]}};
    }
};

template <class T, int Bits>
struct draw_uniform {
    T low, width;
    T bottom, top; // the range's ends among the output type's values; rounding must not pass them

    TESSEL_INLINE drawn_group<T, Bits == 53 ? 2 : 4> operator()(const random_words& w) const {
        if constexpr (Bits == 53) {
            return {{scaled(unit_interval53(w.word[0], w.word[1])),
                     scaled(unit_interval53(w.word[2], w.word[3]))}};
        } else {
            return {{scaled(unit_interval(w.word[0])), scaled(unit_interval(w.word[1])),
                     scaled(unit_interval(w.word[2])), scaled(unit_interval(w.word[3]))}};
        }
    }

    TESSEL_INLINE T scaled(T unit) const { return clamp(low + width * unit, bottom, top); }
};

template <class T, int Bits>
struct draw_normal {
    T mean, deviation;

    TESSEL_INLINE drawn_group<T, Bits == 53 ? 2 : 4> operator()(const random_words& w) const {
        if constexpr (Bits == 53) {
            const normal_pair<double> a = to_normal53(w);
            return {{scaled(a.first), scaled(a.second)}};
        } else {
            const normal_pair<float> a = to_normal(w.word[0], w.word[1]);
            const normal_pair<float> b = to_normal(w.word[2], w.word[3]);
            return {{scaled(a.first), scaled(a.second), scaled(b.first), scaled(b.second)}};
        }
    }

    TESSEL_INLINE T scaled(T standard) const { return mean + deviation * standard; }
};

template <class Draw>
inline constexpr int group_size = std::invoke_result_t<Draw, random_words>::size;

/// Writes the elements of each group, or with `Ragged` those of the last that exist.
template <bool Ragged, class T, class Draw>
struct random_groups {
    T* out;
    index_t count;
    key_source key;
    Draw draw;

    TESSEL_INLINE void operator()(index_t index) const {
        constexpr int size = group_size<Draw>;
        const index_t group = Ragged ? count / size : index;
        const auto drawn = draw(words_of(key.get(), group));
        T* const to = out + size * group;
#ifdef __CUDA_ARCH__
        element_group<std::remove_cvref_t<decltype(drawn.value[0])>, size> values;
        memcpy(values.values, drawn.value, sizeof values);
        values.store(to, Ragged ? count % size : size);
#else // The compiler vectorises across groups only if there is no loop within one.
        put(to[0], drawn.value[0]);
        if (!Ragged || count % size > 1) put(to[1], drawn.value[1]);
        if constexpr (size == 4) {
            if (!Ragged || count % size > 2) put(to[2], drawn.value[2]);
            if (!Ragged) put(to[3], drawn.value[3]);
        }
#endif
    }
};

template <class F>
struct single_call {
    F f;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t) const {
        team.once([this] { f(0); });
    }
};

/// Launches `f(0)`. Unlike `for_each`, it has no loop for the compiler to spend time vectorising.
template <class Backend, class F>
void run_once(const basic_stream<Backend>& s, const F& f) {
    for_each_row(queue_of(s), 1, 1, single_call<F>{f});
}

template <class Backend, class T, class Draw>
void fill_random(const basic_stream<Backend>& s, const typed_view<T>& out, key_source key,
                 Draw draw) {
    const auto flat = as_flat(s, out);
    const index_t count = out.count;
    for_each(s, count / group_size<Draw>,
             random_groups<false, T, Draw>{flat.elements(), count, key, draw}, {.cost = 16});
    if (count % group_size<Draw> != 0)
        run_once(s, random_groups<true, T, Draw>{flat.elements(), count, key, draw});
    flat.commit();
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

struct permutation_element {
    integer_vector out;
    index_t count;
    key_source key;

    TESSEL_INLINE void operator()(index_t i) const { out.set(i, key.get().permuted(i, count)); }
};

template <class Backend>
void run(const op::random_bits& op, const basic_stream<Backend>& s,
         const typed_view<std::uint32_t>& out, const typed_view<const random_key>& device_key) {
    fill_random(s, out, {op.key, device_key.elements()}, draw_bits{});
}

template <int Bits, class Backend, class E>
void run(const op::basic_random_uniform<Bits>& op, const basic_stream<Backend>& s,
         const typed_view<E>& out, const typed_view<const random_key>& device_key) {
    using T = compute_t<E>;
    fill_random(s, out, {op.key, device_key.elements()},
                draw_uniform<T, Bits>{static_cast<T>(op.low), static_cast<T>(op.high - op.low),
                                      -just_below<E>(std::nextafter(-op.low, HUGE_VAL)),
                                      just_below<E>(op.high)});
}

template <int Bits, class Backend, class E>
void run(const op::basic_random_normal<Bits>& op, const basic_stream<Backend>& s,
         const typed_view<E>& out, const typed_view<const random_key>& device_key) {
    using T = compute_t<E>;
    fill_random(s, out, {op.key, device_key.elements()},
                draw_normal<T, Bits>{static_cast<T>(op.mean), static_cast<T>(op.deviation)});
}

template <class Backend>
void run(const op::random_permutation& op, const basic_stream<Backend>& s,
         const typed_view<any_integer>& out, const typed_view<const random_key>& device_key) {
    for_each(s, out.count, permutation_element{out, out.count, {op.key, device_key.elements()}},
             {.cost = 200});
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(ELEMENTWISE, random_bits);
TESSEL_COMPILED_OP(ELEMENTWISE, random_uniform);
TESSEL_COMPILED_OP(ELEMENTWISE, random_uniform53);
TESSEL_COMPILED_OP(ELEMENTWISE, random_normal);
TESSEL_COMPILED_OP(ELEMENTWISE, random_normal53);
TESSEL_COMPILED_OP(ELEMENTWISE, random_permutation);

namespace tessel::inline TESSEL_BUILD {

template <class Backend, writable Out>
void random_bits(const basic_stream<Backend>& s, Out&& out, random_key key) {
    static_assert(std::same_as<value_t<Out>, std::uint32_t>, "random_bits writes std::uint32_t");
    detail::call(op::random_bits{key}, s, out, detail::no_device_key{});
}

template <class Backend, writable Out, viewable Key>
void random_bits(const basic_stream<Backend>& s, Out&& out, const Key& key) {
    static_assert(std::same_as<value_t<Out>, std::uint32_t>, "random_bits writes std::uint32_t");
    detail::call(op::random_bits{}, s, out, key);
}

/// In [low, high), on a grid of 2^24 steps.
template <class Backend, writable Out>
void random_uniform(const basic_stream<Backend>& s, Out&& out, random_key key, double low = 0,
                    double high = 1) {
    static_assert(real<value_t<Out>>, "random_uniform writes a floating-point type");
    detail::call(op::random_uniform{key, low, high}, s, out, detail::no_device_key{});
}

template <class Backend, writable Out, viewable Key>
void random_uniform(const basic_stream<Backend>& s, Out&& out, const Key& key, double low = 0,
                    double high = 1) {
    static_assert(real<value_t<Out>>, "random_uniform writes a floating-point type");
    detail::call(op::random_uniform{.low = low, .high = high}, s, out, key);
}

template <class Backend, writable Out>
void random_normal(const basic_stream<Backend>& s, Out&& out, random_key key, double mean = 0,
                   double deviation = 1) {
    static_assert(real<value_t<Out>>, "random_normal writes a floating-point type");
    detail::call(op::random_normal{key, mean, deviation}, s, out, detail::no_device_key{});
}

template <class Backend, writable Out, viewable Key>
void random_normal(const basic_stream<Backend>& s, Out&& out, const Key& key, double mean = 0,
                   double deviation = 1) {
    static_assert(real<value_t<Out>>, "random_normal writes a floating-point type");
    detail::call(op::random_normal{.mean = mean, .deviation = deviation}, s, out, key);
}

/// In [low, high), on a grid of 2^53 steps. Element i is the key's `uniform53(i)`, scaled.
template <class Backend, writable Out>
void random_uniform53(const basic_stream<Backend>& s, Out&& out, random_key key, double low = 0,
                      double high = 1) {
    static_assert(std::same_as<value_t<Out>, double>, "random_uniform53 writes double");
    detail::call(op::random_uniform53{key, low, high}, s, out, detail::no_device_key{});
}

template <class Backend, writable Out, viewable Key>
void random_uniform53(const basic_stream<Backend>& s, Out&& out, const Key& key, double low = 0,
                      double high = 1) {
    static_assert(std::same_as<value_t<Out>, double>, "random_uniform53 writes double");
    detail::call(op::random_uniform53{.low = low, .high = high}, s, out, key);
}

/// Element i is the key's `normal53(i)`, scaled.
template <class Backend, writable Out>
void random_normal53(const basic_stream<Backend>& s, Out&& out, random_key key, double mean = 0,
                     double deviation = 1) {
    static_assert(std::same_as<value_t<Out>, double>, "random_normal53 writes double");
    detail::call(op::random_normal53{key, mean, deviation}, s, out, detail::no_device_key{});
}

template <class Backend, writable Out, viewable Key>
void random_normal53(const basic_stream<Backend>& s, Out&& out, const Key& key, double mean = 0,
                     double deviation = 1) {
    static_assert(std::same_as<value_t<Out>, double>, "random_normal53 writes double");
    detail::call(op::random_normal53{.mean = mean, .deviation = deviation}, s, out, key);
}

/// The numbers below the length of `out`, in a random order.
template <class Backend, writable Out>
void random_permutation(const basic_stream<Backend>& s, Out&& out, random_key key) {
    static_assert(rank_v<Out> == 1, "a permutation is a vector of integers");
    detail::call(op::random_permutation{key}, s, detail::integers(s, out), detail::no_device_key{});
}

template <class Backend, writable Out, viewable Key>
void random_permutation(const basic_stream<Backend>& s, Out&& out, const Key& key) {
    static_assert(rank_v<Out> == 1, "a permutation is a vector of integers");
    detail::call(op::random_permutation{}, s, detail::integers(s, out), key);
}

TESSEL_EXPLAIN_MISUSE(random_bits, 1, 1);
TESSEL_EXPLAIN_MISUSE(random_uniform, 1, 1);
TESSEL_EXPLAIN_MISUSE(random_uniform53, 1, 1);
TESSEL_EXPLAIN_MISUSE(random_normal, 1, 1);
TESSEL_EXPLAIN_MISUSE(random_normal53, 1, 1);
TESSEL_EXPLAIN_MISUSE(random_permutation, 1, 1);

} // namespace tessel::inline TESSEL_BUILD
