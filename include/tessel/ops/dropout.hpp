// Dropout. The mask is a function of the key, so it is never stored.
#pragma once

#include <tessel/ops/detail/parameter_gradient.hpp>
#include <tessel/ops/random.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// Handles the four elements of each group, or with `Ragged` those of the last that exist.
template <bool Ragged, class E>
struct dropout_groups {
    E* y;
    const E* x;
    index_t count;
    float probability;
    compute_t<E> scale;
    random_key key;
    const random_key* device_key; // replaces `key`, unless null

    TESSEL_INLINE void operator()(index_t index) const {
        const index_t group = Ragged ? count / 4 : index;
        const random_words drawn = words_of(device_key != nullptr ? *device_key : key, group);
        const auto apply = [&](int k) {
            if (Ragged && k >= count % 4) return;
            const bool kept = unit_interval(drawn.word[k]) >= probability;
            put(y[4 * group + k], x[4 * group + k] * select(kept, scale, 0));
        };
        apply(0), apply(1), apply(2), apply(3);
    }
};

inline void check_probability(double probability) {
    if (!(probability >= 0 && probability <= 1))
        fail("dropout", "the probability ", probability, " is not in [0, 1]");
}

template <class Backend>
using key_view = tensor_view<const random_key, 0, Backend>;

template <class Backend, class Y, class X>
void checked_dropout(const basic_stream<Backend>& s, const Y& y, const X& x, double probability,
                     random_key key, const key_view<Backend>& device_key) {
    using E = value_t<Y>;
    check_same_shape("dropout", "y and x", y, x);
    check_probability(probability);
    check_output("dropout", y, {x}, in_place::allowed);
    const op_scope scope(s, "dropout", y, x, device_key);
    const auto to = as_flat(s, y);
    const auto from = as_flat(s, x);
    const auto scale = static_cast<compute_t<E>>(probability < 1 ? 1 / (1 - probability) : 0);
    const auto launch = [&]<bool Ragged>(index_t groups, std::bool_constant<Ragged>) {
        for_each(s, groups,
                 dropout_groups<Ragged, E>{to.view().data(), from.view().data(), x.size(),
                                           static_cast<float>(probability), scale, key,
                                           device_key.data()},
                 {.cost = 16});
    };
    launch(x.size() / 4, std::false_type{});
    launch(x.size() % 4 != 0 ? 1 : 0, std::true_type{});
    to.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// Zeroes element i if `key.uniform(i) < probability`, and scales the rest to keep the mean. y may
/// be x. The backward pass is the same call on the gradient.
template <class Backend, writable Y, viewable X>
void dropout(const basic_stream<Backend>& s, Y&& y, const X& x, double probability,
             random_key key) {
    detail::checked_dropout(s, y.view(), detail::read_only(x), probability, key, {});
}

/// The same with a key on the device, so that a graph's replays can draw new masks.
template <class Backend, writable Y, viewable X, viewable Key>
void dropout(const basic_stream<Backend>& s, Y&& y, const X& x, double probability,
             const Key& key) {
    if (key.empty()) detail::fail("dropout", "the key has no memory");
    detail::checked_dropout(s, y.view(), detail::read_only(x), probability, {},
                            detail::read_only(key));
}

} // namespace tessel::inline TESSEL_BUILD
