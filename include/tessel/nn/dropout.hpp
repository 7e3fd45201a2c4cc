// The dropout layer.
#pragma once

#include <tessel/nn/layer.hpp>
#include <tessel/ops/dropout.hpp>

namespace tessel::detail {

struct take_and_advance {
    TESSEL_INLINE values<random_key, random_key> operator()(random_key key) const {
        return {key, random_key{key.seed, key.sequence + 1}};
    }
};

} // namespace tessel::detail

namespace tessel::nn {

/// Does nothing unless training. Its key advances on the device, so each replay of a graph
/// draws a new mask.
template <class T, class Backend = default_backend>
class dropout final : public layer<T, Backend> {
    using input = rows<const T, Backend>;

public:
    dropout(const basic_stream<Backend>& s, random_key key, double probability = 0.5);

    forward_result<T, Backend> forward(const pass<Backend>& p, const input& x) const override;

    void describe(inventory<T, Backend>& all, const std::string& prefix) override {
        using detail::member_of;
        all.counters.push_back(
            state_of(stream_, prefix + "seed", member_of(key_, &random_key::seed)));
        all.counters.push_back(
            state_of(stream_, prefix + "sequence", member_of(key_, &random_key::sequence)));
    }

private:
    basic_stream<Backend> stream_;
    double probability_;
    rows<random_key, Backend> key_;
};

template <class T, class Backend>
dropout<T, Backend>::dropout(const basic_stream<Backend>& s, random_key key, double probability)
    : stream_(s), probability_(probability), key_(s, {1, 1}) {
    detail::check_probability(probability);
    fill(s, key_, key);
}

template <class T, class Backend>
forward_result<T, Backend> dropout<T, Backend>::forward(const pass<Backend>& p,
                                                        const input& x) const {
    if (!p.training) return {x};
    const rows<random_key, Backend> this_pass(p.stream, {1, 1});
    map(p.stream, outputs(this_pass, key_), detail::take_and_advance{}, key_);
    const auto mask = [s = p.stream, this_pass, probability = probability_](const input& from) {
        const rows<T, Backend> to(s, from.shape());
        tessel::dropout(s, to, from, probability, reshape(this_pass, dims<0>{}));
        return input(to);
    };
    return {mask(x), mask};
}

#if TESSEL_COMPILES(NN)
TESSEL_EXTERN_NN template class dropout<float>;
TESSEL_EXTERN_NN template class dropout<half>;
TESSEL_EXTERN_NN template class dropout<bfloat16>;
#endif

} // namespace tessel::nn
