// Training a run of linear layers, with one activation between them, in three fused passes:
// forward, back along the chain, and over the rows for all the parameters' gradients.
#pragma once

#include <tessel/nn/linear.hpp>
#include <tessel/ops/network.hpp>

#include <optional>
#include <span>
#include <vector>

namespace tessel::detail {

template <class T, class Backend>
using linear_run = std::span<const nn::linear<T, Backend>* const>;

/// One of a linear layer's flat tensors, as [in, out].
template <class E, class T, class Backend>
tensor_view<E, 2, Backend> as_in_by_out(const tensor_view<E, 1, Backend>& flat,
                                        const nn::parameter<T, Backend>& weight) {
    const auto& shape = weight.shape();
    return derive(flat, 0, dims{shape[1], shape[0]}, dims{index_t{1}, shape[1]});
}

/// What a fused forward pass keeps, and the backward pass over it.
template <class Activation, class T, class Backend>
class fused_tape {
    using input = nn::rows<const T, Backend>;
    using values = nn::rows<T, Backend>;
    using weights = nn::parameter<T, Backend>;

public:
    fused_tape(const nn::pass<Backend>& p, linear_run<T, Backend> run, const input& x,
               const Activation& activation, fusion when)
        : pass_(p), x_(x), activation_(activation), when_(when) {
        for (const auto* layer : run) {
            step& added = steps_.emplace_back(step{layer->weight(), layer->bias(), {}, {}});
            if (steps_.size() == run.size()) break;
            added.result = padded_rows(layer->weight().shape()[0]);
            added.argument = slope_from_output ? added.result : padded_rows(added.result.extent(1));
        }
    }

    /// Where the forward pass is to put each layer's values.
    std::vector<layer_values<T>> destinations() const {
        std::vector<layer_values<T>> all;
        for (const step& s : steps_)
            all.push_back(
                {slope_from_output ? matrix<T>{} : matrix_of(s.argument), matrix_of(s.result)});
        return all;
    }

    input operator()(const input& dy) const {
        steps_.back().weight.announce_backward(); // all the run's gradients come at its end
        const op_scope scope(pass_.stream, "network_backward", dy.view(), x_.view());
        std::vector<values> dz; // of each hidden layer
        for (const step& s : steps_) {
            scope.use(s.result.owner());
            scope.use(s.argument.owner());
            if (!s.result.empty()) dz.push_back(padded_rows(s.result.extent(1)));
        }
        const values dx(pass_.stream, pass_.needs_input_gradient ? x_.shape() : dims<2>{});
        if (!try_chain(scope, dx, dz, dy)) chain_layer_by_layer(dx, dz, dy);
        learn(scope, dz, dy);
        return dx;
    }

private:
    static constexpr bool slope_from_output = std::same_as<Activation, relu>;

    struct step {
        weights weight;
        std::optional<weights> bias;
        values argument; // empty for the last layer
        values result;

        auto factor() const { return as_in_by_out(weight.value(), weight); }
    };

    values padded_rows(index_t width) const {
        const values all(pass_.stream, {x_.extent(0), round_up(width, kept_row_multiple)});
        return derive(all.view(), 0, dims{x_.extent(0), width}, all.strides());
    }

    bool try_chain(const op_scope<Backend>& scope, const values& dx, const std::vector<values>& dz,
                   const input& dy) const {
        dense_layers<T, Backend> back;
        std::vector<layer_values<T>> kept;
        for (std::size_t l = dz.size(); l > 0; --l) {
            back.emplace_back(transpose(steps_[l].factor()));
            kept.push_back({matrix_of(steps_[l - 1].argument), matrix_of(dz[l - 1])});
        }
        if (!dx.empty()) {
            back.emplace_back(transpose(steps_[0].factor()));
            kept.emplace_back();
        }
        use_layers(scope, "network_backward", back);
        return try_network_chain(scope.queue(), pass_of(dx.empty() ? dz[0] : dx, dy, back, when_),
                                 times_slope<Activation>{activation_}, kept);
    }

    /// Transposed, and beside the values that go with them, the weights may no longer fit.
    void chain_layer_by_layer(const values& dx, const std::vector<values>& dz,
                              input upstream) const {
        const auto& s = pass_.stream;
        for (std::size_t l = dz.size(); l > 0; upstream = dz[--l]) {
            matmul(s, dz[l - 1], upstream, transpose(steps_[l].factor()));
            activation_backward(s, dz[l - 1], dz[l - 1], steps_[l - 1].argument, activation_);
        }
        if (!dx.empty()) matmul(s, dx, upstream, transpose(steps_[0].factor()));
    }

    void learn(const op_scope<Backend>& scope, const std::vector<values>& dz,
               const input& dy) const {
        const auto gradient_of = [&](const weights& w, index_t row_stride, index_t column_stride) {
            if (!w.trainable()) return matrix<float>{};
            scope.use_in_kernel("network_backward", w.gradient().owner());
            return matrix<float>{w.gradient().data(), row_stride, column_stride};
        };
        std::vector<layer_gradients<T>> layers;
        for (std::size_t l = 0; l < steps_.size(); ++l) {
            const step& s = steps_[l];
            const index_t inputs = s.weight.shape()[1];
            layers.push_back(
                {inputs, s.weight.shape()[0], matrix_of(l > 0 ? input(steps_[l - 1].result) : x_),
                 matrix_of(l < dz.size() ? input(dz[l]) : dy), gradient_of(s.weight, 1, inputs),
                 s.bias ? gradient_of(*s.bias, 0, 1) : matrix<float>{}});
        }
        add_network_gradients(scope.queue(), x_.extent(0),
                              std::span<const layer_gradients<T>>(layers));
    }

    nn::pass<Backend> pass_;
    input x_;
    Activation activation_;
    fusion when_;
    std::vector<step> steps_;
};

} // namespace tessel::detail
