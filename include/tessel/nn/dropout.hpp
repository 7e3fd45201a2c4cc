// The dropout layer.
#pragma once

#include <tessel/nn/layer.hpp>
#include <tessel/ops/dropout.hpp>

namespace tessel::detail {

struct take_and_advance {
    TESSEL_INLINE values<index_t, index_t> operator()(index_t count) const {
        return {count, count + 1};
    }
};

} // namespace tessel::detail

namespace tessel::nn {

/// Does nothing unless training. It counts its passes on the device, so each replay of a graph
/// draws a new mask.
template <class T, class Backend = default_backend>
class dropout final : public layer<T, Backend> {
    using input = rows<const T, Backend>;

public:
    dropout(const basic_stream<Backend>& s, random_key key, double probability = 0.5)
        : stream_(s), key_(key), probability_(probability), passes_(s, {1, 1}) {
        detail::check_probability(probability);
        zero(s, passes_);
    }

    forward_result<T, Backend> forward(const pass<Backend>& p, const input& x) const override {
        if (!p.training) return {x};
        const rows<index_t, Backend> this_pass(p.stream, {1, 1});
        map(p.stream, outputs(this_pass, passes_), detail::take_and_advance{}, passes_);
        const auto mask = [s = p.stream, this_pass, key = key_,
                           probability = probability_](const input& from) {
            const rows<T, Backend> to(s, from.shape());
            tessel::dropout(s, to, from, probability, key, reshape(this_pass, dims<0>{}));
            return input(to);
        };
        return {mask(x), mask};
    }

    void describe(inventory<T, Backend>& all, const std::string& prefix) override {
        all.counters.push_back(state_of(stream_, prefix + "passes", reshape(passes_, dims<0>{})));
        all.counters.push_back(state_of(prefix + "seed", key_.seed));
    }

private:
    basic_stream<Backend> stream_;
    random_key key_;
    double probability_;
    rows<index_t, Backend> passes_;
};

} // namespace tessel::nn
