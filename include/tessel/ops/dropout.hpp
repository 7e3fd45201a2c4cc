// Dropout. The mask is a function of the key, so it is never stored.
#pragma once

#include <tessel/ops/detail/parameter_gradient.hpp>
#include <tessel/ops/random.hpp>

namespace tessel::detail {

inline void check_probability(double probability) {
    if (!(probability >= 0 && probability <= 1))
        fail("dropout", "the probability ", probability, " is not in [0, 1]");
}

} // namespace tessel::detail

namespace tessel::op {

struct dropout {
    static constexpr const char* name = "dropout";
    static constexpr std::array outputs{operand("y").in_place()};
    static constexpr std::array inputs{operand("x").in_place(), detail::device_key_operand};
    using types = real_types;
    template <class T>
    using signatures = signature<T, T, random_key>;

    double probability = 0.5;
    random_key key = {}; ///< counts only if there is no key on the device

    static spec infer(const spec& x, const spec&) { return x.with_shape(x.shape()); }

    void validate(const spec& y, const spec& x, const spec& device_key) const {
        detail::check_device_key(name, device_key);
        detail::check_same_shape(name, "y and x", y, x);
        detail::check_probability(probability);
    }

    bool operator==(const dropout&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// Handles the four elements of each group, or with `Ragged` those of the last that exist.
template <bool Ragged, class E>
struct dropout_groups {
    E* y;
    const E* x;
    index_t count;
    float probability;
    compute_t<E> scale;
    key_source key;

    TESSEL_INLINE void operator()(index_t index) const {
        const index_t group = Ragged ? count / 4 : index;
        const random_words drawn = words_of(key.get(), group);
        const auto factor = [&](int k) {
            return select(unit_interval(drawn.word[k]) >= probability, scale, 0);
        };
#ifdef __CUDA_ARCH__
        const index_t size = Ragged ? count % 4 : 4;
        auto own = element_group<compute_t<E>, 4>::load(x + 4 * group, size);
        for (int k = 0; k < 4; ++k) own.values[k] *= factor(k);
        own.store(y + 4 * group, size);
#else // The compiler vectorises across groups only if there is no loop within one.
        const auto apply = [&](int k) {
            if (!Ragged || k < count % 4) put(y[4 * group + k], x[4 * group + k] * factor(k));
        };
        apply(0), apply(1), apply(2), apply(3);
#endif
    }
};

template <class Backend, class E>
void run(const op::dropout& op, const basic_stream<Backend>& s, const typed_view<E>& y,
         const typed_view<const E>& x, const typed_view<const random_key>& device_key) {
    const auto to = as_flat(s, y);
    const auto from = as_flat(s, x);
    const auto scale = static_cast<compute_t<E>>(op.probability < 1 ? 1 / (1 - op.probability) : 0);
    const key_source key{op.key, device_key.elements()};
    const auto groups = [&]<bool Ragged>(std::bool_constant<Ragged>) {
        return dropout_groups<Ragged, E>{to.elements(), from.elements(),
                                         x.count,       static_cast<float>(op.probability),
                                         scale,         key};
    };
    for_each(s, x.count / 4, groups(std::false_type{}), {.cost = 16});
    if (x.count % 4 != 0) run_once(s, groups(std::true_type{}));
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(TRAINING, dropout);

namespace tessel::inline TESSEL_BUILD {

/// Zeroes element i if `key.uniform(i) < probability`, and scales the rest to keep the mean. y may
/// be x. The backward pass is the same call on the gradient.
template <class Backend, writable Y, viewable X>
void dropout(const basic_stream<Backend>& s, Y&& y, const X& x, double probability,
             random_key key) {
    detail::call(op::dropout{probability, key}, s, y, x, detail::no_device_key{});
}

/// The same with a key on the device, such as a `random_generator`'s, so that a graph's replays can
/// draw new masks.
template <class Backend, writable Y, viewable X, viewable Key>
void dropout(const basic_stream<Backend>& s, Y&& y, const X& x, double probability,
             const Key& key) {
    detail::call(op::dropout{probability}, s, y, x, key);
}

TESSEL_EXPLAIN_MISUSE(dropout, 1, 2);

} // namespace tessel::inline TESSEL_BUILD
