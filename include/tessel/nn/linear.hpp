// The linear layer, with its optional low-rank adapter, and the activation layer that fuses with
// it.
#pragma once

#include <tessel/nn/layer.hpp>
#include <tessel/ops/dense_backward.hpp>

#include <cmath>
#include <memory>
#include <optional>
#include <set>

namespace tessel::detail {

/// One of the flat tensors of an [out, in] parameter, as [in, out].
template <class T, class Backend, class View>
auto as_in_out_matrix(const nn::parameter<T, Backend>& w, const View& flat) {
    return transpose(reshape(flat, {w.shape()[0], w.shape()[1]}));
}

/// Such as "2.1", for the layer whose keys start with "2.1.".
inline std::string layer_name(const std::string& prefix) {
    return prefix.substr(0, prefix.size() - 1);
}

/// The linear layers with these names, such as "0" or "2.1", or all if there are no names.
template <class T, class Backend>
auto chosen_linears(const char* op, const nn::inventory<T, Backend>& all,
                    const std::vector<std::string>& names) {
    std::set<std::string> unmatched(names.begin(), names.end());
    decltype(all.linears) chosen;
    for (const auto& named : all.linears) {
        if (names.empty() || unmatched.erase(layer_name(named.first)) > 0) chosen.push_back(named);
    }
    if (!unmatched.empty()) fail(op, "the model has no linear layer \"", *unmatched.begin(), "\"");
    if (chosen.empty()) fail(op, "the model has no linear layer");
    return chosen;
}

} // namespace tessel::detail

namespace tessel::nn {

struct linear_options {
    bool bias = true;
    product_options product = {};
};

/// What a linear layer needs of a weight that is kept in a smaller form, such as `nn::quantize`
/// makes. Behind this interface, its kernels are compiled only in programs that use them.
template <class T, class Backend>
class compressed_weight {
    using input = tensor_view<const T, 2, Backend>;
    using output = tensor_view<T, 2, Backend>;

public:
    virtual ~compressed_weight() = default;

    /// y = x weight' + bias
    virtual void multiply(const basic_stream<Backend>& s, const output& y, const input& x,
                          const std::optional<parameter<T, Backend>>& bias) const = 0;
    /// dx = dy weight
    virtual void pass_back(const basic_stream<Backend>& s, const output& dx, const input& dy,
                           const product_options& options) const = 0;
    virtual parameter<T, Backend> expand() const = 0;
    virtual state_list state(const std::string& name) = 0;
};

/// y = x weight' + bias, with the weight as [out, in] and PyTorch's initialisation.
template <class T, class Backend = default_backend>
class linear final : public layer<T, Backend> {
    using weights = parameter<T, Backend>;
    using input = rows<const T, Backend>;
    using result = forward_result<T, Backend>;

public:
    /// LoRA: the layer acts as if its weight were weight + scale b a.
    struct adapter {
        weights a; ///< [rank, in]
        weights b; ///< [out, rank]
        double scale;

        index_t rank() const { return a.shape()[0]; }
        double alpha() const { return scale * static_cast<double>(rank()); }
    };

    TESSEL_OUTLINE linear(const basic_stream<Backend>& s, random_key key, index_t in, index_t out,
                          const linear_options& options = {})
        : shape_{out, in},
          parts_{weights(s, {out, in}), nullptr, std::nullopt, std::nullopt, options.product} {
        if (in < 1 || out < 1)
            detail::fail("linear", "the widths must be positive, not ", in, " and ", out);
        const double bound = 1 / std::sqrt(static_cast<double>(in));
        weight().fill_uniform(key, bound);
        if (options.bias)
            parts_.bias.emplace(s, std::vector{out})
                .fill_uniform({key.seed, key.sequence + 1}, bound);
    }

    /// Over parameters that it shares: a weight [out, in], and perhaps a bias [out].
    template <std::same_as<weights> Weights>
    linear(const Weights& shared_weight, const std::optional<weights>& shared_bias)
        : parts_{shared_weight, nullptr, shared_bias, std::nullopt, {}} {
        const auto& extents = shared_weight.shape();
        if (extents.size() != 2 ||
            (shared_bias && shared_bias->shape() != std::vector{extents[0]})) {
            detail::fail("linear",
                         "it needs a weight [out, in] and a bias [out], but the weight is ",
                         array_info{dtype_of<T>, extents});
        }
        shape_ = {extents[0], extents[1]};
    }

    /// Over a weight [out, in] that is compressed already, with no bias.
    template <std::derived_from<compressed_weight<T, Backend>> Compressed>
    linear(std::shared_ptr<Compressed> compressed, const dims<2>& out_in)
        : shape_(out_in),
          parts_{std::nullopt, std::move(compressed), std::nullopt, std::nullopt, {}} {}

    /// The weight's: [out, in].
    const dims<2>& shape() const { return shape_; }

    const weights& weight() const {
        if (!parts_.weight) detail::fail("linear", "the layer's weight is quantised");
        return *parts_.weight;
    }

    /// Drops the weight for one that stands for it. An optimizer that has it refuses to go on.
    void compress(std::shared_ptr<compressed_weight<T, Backend>> compressed) {
        weight().set_trainable(false);
        parts_.weight.reset();
        parts_.compressed = std::move(compressed);
        changes_->advance("a layer was quantised");
    }

    /// Turns a compressed weight, if there is one, back into a parameter.
    void decompress() {
        if (!parts_.compressed) return;
        parts_.weight = parts_.compressed->expand();
        parts_.compressed = nullptr;
        changes_->advance("a quantised layer was turned back into floats");
    }

    const std::optional<weights>& bias() const { return parts_.bias; }
    std::optional<adapter>& lora() { return parts_.lora; }
    const std::optional<adapter>& lora() const { return parts_.lora; }

    /// Attaches, replaces or drops the adapter. Unlike a change through `lora()`, this makes the
    /// layer's graphs and the old adapter's optimizer refuse to go on.
    void set_lora(std::optional<adapter> next) {
        if (!parts_.lora && !next) return;
        if (parts_.lora) {
            if (!next || !next->a.is(parts_.lora->a)) parts_.lora->a.set_trainable(false);
            if (!next || !next->b.is(parts_.lora->b)) parts_.lora->b.set_trainable(false);
        }
        changes_->advance(next ? "a layer was given an adapter" : "an adapter was removed");
        parts_.lora = std::move(next);
    }

    TESSEL_OUTLINE result forward(const pass<Backend>& p, const input& x) const override {
        return forward(p, x, identity{});
    }

    /// This layer and then `activation`.
    template <class Activation>
    result forward(const pass<Backend>& p, const input& x, const Activation& activation) const {
        const auto& s = p.stream;
        if (x.extent(1) != shape_[1]) {
            detail::fail("linear", "the layer takes ", shape_[1], " values, but its input is ",
                         x.shape());
        }
        // The backward pass needs the activation's argument, unless the slope follows from its
        // result.
        const bool slope_from_output =
            detail::is_activation<identity>(activation) || detail::is_activation<relu>(activation);
        const rows<T, Backend> y(s, {x.extent(0), shape_[0]});
        rows<T, Backend> z = y;
        rows<T, Backend> low_rank;
        if (parts_.weight && !parts_.lora && (slope_from_output || !p.training)) {
            affine(s, y, x, activation);
        } else {
            if (p.training && !slope_from_output) z = {s, y.shape()};
            if (parts_.weight) {
                affine(s, z, x, identity{});
            } else {
                parts_.compressed->multiply(s, z, x, parts_.bias);
            }
            if (parts_.lora) low_rank = add_adapter(s, z, x);
            if constexpr (!std::same_as<Activation, identity>) map(s, y, activation, z);
        }
        if (!p.training) return {y};
        return {y, [parts = parts_, p, x, z, low_rank, activation](const input& dy) {
                    return parts.backward(p, parts.through(p.stream, activation, dy, z), x,
                                          low_rank);
                }};
    }

    /// Nothing fuses with a compressed weight.
    const linear* as_linear() const override { return parts_.weight ? this : nullptr; }

    void describe(inventory<T, Backend>& all, const std::string& prefix) override {
        all.linears.emplace_back(prefix, this);
        if (parts_.weight) all.add(prefix + "weight", *parts_.weight);
        if (parts_.compressed)
            append_state(all.constants, prefix, parts_.compressed->state("weight"));
        if (parts_.bias) all.add(prefix + "bias", *parts_.bias);
        if (!parts_.lora) return;
        all.add(prefix + "lora_A.weight", parts_.lora->a);
        all.add(prefix + "lora_B.weight", parts_.lora->b, {{"lora_alpha", parts_.lora->alpha()}});
    }

    /// For the library's own use: a graph that is being captured from `s` runs `affine`.
    friend void note_in_graph(const basic_stream<Backend>& s, const linear& affine) {
        queue_of(s).depend_on(affine.changes_);
    }

    /// For the library's own use: the weight, its stand-in and the options, whichever it has.
    friend const auto& parts_of(const linear& affine) { return affine.parts_; }

private:
    /// Handles to the parameters, which a backward pass copies, so that it can outlive the layer.
    struct parts {
        std::optional<weights> weight;
        std::shared_ptr<compressed_weight<T, Backend>> compressed; // if there is no weight
        std::optional<weights> bias;
        std::optional<adapter> lora;
        product_options product;

        /// The gradient before the activation, and on the way the bias's.
        template <class Activation>
        input through(const basic_stream<Backend>& s, const Activation& activation, const input& dy,
                      const input& z) const {
            const bool bias_trains = bias && bias->trainable();
            if constexpr (std::same_as<Activation, identity>) {
                if (bias_trains) dense_bias_gradient(s, bias->gradient(), dy, gradient::accumulate);
                return dy;
            } else {
                const rows<T, Backend> dz(s, dy.shape());
                if (bias_trains) {
                    activation_backward(s, dz, bias->gradient(), dy, z, activation,
                                        gradient::accumulate);
                } else {
                    activation_backward(s, dz, dy, z, activation);
                }
                return dz;
            }
        }

        input backward(const pass<Backend>& p, const input& dz, const input& x,
                       const input& low_rank) const {
            const auto& s = p.stream;
            const auto learn = [&](const weights& w, const input& upstream, const input& from) {
                w.announce_backward();
                if (!w.trainable()) return;
                dense_weight_gradient(s, detail::as_in_out_matrix(w, w.gradient()), upstream, from,
                                      gradient::accumulate, product);
            };
            const auto pass_back = [&](const rows<T, Backend>& to, const input& from,
                                       const weights& w, double alpha, double beta) {
                matmul(s, to, from, transpose(detail::as_in_out_matrix(w, w.value())),
                       {alpha, beta, product.tf32});
            };
            if (weight) learn(*weight, dz, x);
            const rows<T, Backend> dx(s, p.needs_input_gradient ? x.shape() : dims<2>{});
            if (p.needs_input_gradient && weight) pass_back(dx, dz, *weight, 1, 0);
            if (p.needs_input_gradient && compressed) compressed->pass_back(s, dx, dz, product);
            if (lora) {
                const rows<T, Backend> d_low_rank(s, low_rank.shape());
                learn(lora->b, dz, low_rank);
                pass_back(d_low_rank, dz, lora->b, lora->scale, 0);
                learn(lora->a, d_low_rank, x);
                if (p.needs_input_gradient) pass_back(dx, d_low_rank, lora->a, 1, 1);
            }
            return dx;
        }
    };

    template <class Activation>
    void affine(const basic_stream<Backend>& s, const rows<T, Backend>& y, const input& x,
                const Activation& activation) const {
        const auto w = detail::as_in_out_matrix(weight(), weight().value());
        if (parts_.bias) return dense(s, y, x, w, parts_.bias->value(), activation, parts_.product);
        dense(s, y, x, w, activation, parts_.product);
    }

    /// Adds the adapter's share to z, and gives scale x a'.
    rows<T, Backend> add_adapter(const basic_stream<Backend>& s, const rows<T, Backend>& z,
                                 const input& x) const {
        const auto& [a, b, scale] = parts_.lora.value();
        rows<T, Backend> low_rank(s, {x.extent(0), a.shape()[0]});
        matmul(s, low_rank, x, detail::as_in_out_matrix(a, a.value()),
               {.alpha = scale, .tf32 = parts_.product.tf32});
        matmul(s, z, low_rank, detail::as_in_out_matrix(b, b.value()),
               {.beta = 1, .tf32 = parts_.product.tf32});
        return low_rank;
    }

    dims<2> shape_;
    parts parts_;
    std::shared_ptr<detail::revision> changes_ = std::make_shared<detail::revision>();
};

/// Applies a functor that also has a `slope`, such as `relu`.
template <class Activation, class T, class Backend = default_backend>
class activation final : public layer<T, Backend> {
    using input = rows<const T, Backend>;
    using result = forward_result<T, Backend>;

public:
    explicit activation(Activation function = {}) : function_(function) {}

    result forward(const pass<Backend>& p, const input& x) const override {
        const rows<T, Backend> y(p.stream, x.shape());
        map(p.stream, y, function_, x);
        return {y, [s = p.stream, x, function = function_](const input& dy) {
                    const rows<T, Backend> dx(s, x.shape());
                    activation_backward(s, dx, dy, x, function);
                    return input(dx);
                }};
    }

    std::optional<result> fused_after(const linear<T, Backend>& before, const pass<Backend>& p,
                                      const input& x) const override {
        return before.forward(p, x, function_);
    }

private:
    Activation function_;
};

#if TESSEL_COMPILES(NN)
TESSEL_EXTERN_NN template class linear<float>;
TESSEL_EXTERN_NN template class linear<half>;
TESSEL_EXTERN_NN template class linear<bfloat16>;
TESSEL_EXTERN_NN template class activation<any_activation, float>;
TESSEL_EXTERN_NN template class activation<any_activation, half>;
TESSEL_EXTERN_NN template class activation<any_activation, bfloat16>;
#endif

} // namespace tessel::nn
