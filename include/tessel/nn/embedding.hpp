// The embedding layer.
#pragma once

#include <tessel/nn/layer.hpp>
#include <tessel/ops/embedding.hpp>

namespace tessel::nn {

/// Takes ids [batch, n] to their rows side by side, [batch, n * width]. It comes first in a model,
/// and starts from a standard normal table, as in PyTorch.
template <class T, class Backend = default_backend>
class embedding final : public layer<T, Backend> {
    using input = rows<const T, Backend>;
    using result = forward_result<T, Backend>;

public:
    TESSEL_OUTLINE embedding(const basic_stream<Backend>& s, random_key key, index_t count,
                             index_t width)
        : table_(s, {count, width}) {
        random_normal(s, table_.master(), key);
        table_.refresh();
    }

    result forward(const pass<Backend>&, const input&) const override {
        detail::fail("embedding", "the layer takes integers, so it must be the model's first");
    }

    result look_up(const pass<Backend>& p, const rows<const index_t, Backend>& ids) const override {
        const dims<2> table_shape{table_.shape()[0], table_.shape()[1]};
        const dims<3> per_id{ids.extent(0), ids.extent(1), table_shape[1]};
        const rows<T, Backend> y(p.stream, {per_id[0], per_id[1] * per_id[2]});
        tessel::embedding(p.stream, reshape(y, per_id), ids, reshape(table_.value(), table_shape));
        return {y, [=, s = p.stream, table = table_](const input& dy) {
                    if (table.trainable()) {
                        embedding_backward(s, reshape(table.gradient(), table_shape),
                                           reshape(dy, per_id), ids, gradient::accumulate);
                    }
                    return input{};
                }};
    }

    void describe(inventory<T, Backend>& all, const std::string& prefix) override {
        all.add(prefix + "weight", table_);
    }

private:
    parameter<T, Backend> table_;
};

#if TESSEL_COMPILES(NN)
TESSEL_EXTERN_NN template class embedding<float>;
TESSEL_EXTERN_NN template class embedding<half>;
TESSEL_EXTERN_NN template class embedding<bfloat16>;
#endif

} // namespace tessel::nn
