// The definitions behind <tessel/nn/modules/linear.hpp>.
#pragma once

#include <tessel/nn/impl/layer_parts.hpp>
#include <tessel/nn/modules/linear.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A compressed weight as an array function. Each direction is the other's gradient.
template <class T>
struct compressed_product {
    std::shared_ptr<nn::compressed_weight<T, default_backend>> weight;
    dims<2> shape; // [out, in]
    product_options options;

    /// x weight' + bias for x [rows, in] or, if `is_reversed`, x weight for x [rows, out].
    ndarray operator()(const ndarray& x, bool is_reversed,
                       const std::optional<nn::parameter<T>>& bias = std::nullopt) const {
        custom_function product{.name = "quantized_dense"};
        product.infer = [width = shape[is_reversed ? 1 : 0]](const arrays& in) {
            return spec(dtype_of<T>, {in[0].extent(0), width});
        };
        product.forward = [self = *this, is_reversed, bias](const ndarray& y, const arrays& in) {
            const auto to = y.as<T, 2>();
            const auto from = in[0].as<const T, 2>();
            if (is_reversed) return self.weight->pass_back(y.stream(), to, from, self.options);
            self.weight->multiply(y.stream(), to, from, bias);
        };
        product.backward = [self = *this, is_reversed](const ndarray& dy, const ndarray&,
                                                       const arrays&) {
            return arrays{self(dy, !is_reversed)};
        };
        return product(x);
    }
};

/// x weight' + bias for a layer whose weight is compressed.
template <class T>
ndarray through_compressed(const nn::linear<T>& layer, const ndarray& x) {
    const auto& parts = parts_of(layer);
    const compressed_product<T> product{parts.compressed, layer.shape(), parts.product};
    const ndarray rows = reshape(x, {x.size() / layer.shape()[1], layer.shape()[1]});
    const ndarray bias = parts.bias ? nn::any_parameter(*parts.bias).value() : ndarray();
    const bool bias_learns = bias.has_value() && is_tracked(value_of(bias));
    any_dims shape = x.shape();
    shape[shape.rank - 1] = layer.shape()[0];
    return reshape(bias_learns ? product(rows, false) + bias : product(rows, false, parts.bias),
                   shape);
}

template <class T>
ndarray through_linear(const nn::linear<T>& layer, const ndarray& x, modules::epilogue then) {
    if (x.ndim() < 1 || x.extent(-1) != layer.shape()[1])
        fail("linear", "the layer takes ", layer.shape()[1], " values, but x is ", x.shape());
    note_in_graph(x.stream(), layer);
    const auto& parts = parts_of(layer);
    const auto times = [&](const ndarray& rows, const nn::any_parameter& w, dense_options options) {
        options.transposed = true;
        options.tf32 = parts.product.tf32;
        return dense(rows, w.value(), options);
    };
    if (parts.lora) {
        const auto& [a, b, scale] = *parts.lora;
        then.addend = times(times(x, a, {}) * scale, b, {.addend = then.addend});
    }
    if (parts.weight)
        return times(x, *parts.weight, {master_of(parts.bias), then.addend, then.activation});
    ndarray y = through_compressed(layer, x);
    if (then.addend.has_value()) y = std::move(y) + as_type(then.addend, x.type());
    return then.activation.holds<identity>() ? y : activate(then.activation, std::move(y));
}

inline ndarray initial_table(nn::module& owner, index_t count, index_t width,
                             std::optional<index_t> padding) {
    const array_shape shape{positive_size("embedding", "num_embeddings", count),
                            positive_size("embedding", "embedding_dim", width)};
    if (padding && (*padding < -count || *padding >= count))
        fail("embedding", "padding_idx is ", *padding, ", but the table has ", count, " rows");
    ndarray table =
        normal(owner.stream(), shape, owner.next_key(), {.type = compute_type(owner.type())});
    if (padding) table[*padding] = 0;
    return table;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::modules::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE linear::linear(const nn::scope& where, index_t in_features,
                                   index_t out_features, const nn::linear_options& options)
    : module(where) {
    detail::visit_real(type(), [&]<class T>(T) {
        layer_ = std::make_shared<nn::linear<T>>(stream(), next_key(), in_features, out_features,
                                                 options);
    });
    enlist();
}

TESSEL_MODULES_ONCE linear::linear(const nn::scope& where, const nn::any_parameter& shared_weight,
                                   const std::optional<nn::any_parameter>& shared_bias)
    : module(where) {
    if (shared_weight.stream() != stream())
        detail::fail("linear", "the shared weight is on another stream than the model");
    detail::visit_real(type(), [&]<class T>(T) {
        layer_ = std::make_shared<nn::linear<T>>(shared_weight.as<T>(),
                                                 shared_bias ? std::optional(shared_bias->as<T>())
                                                             : std::nullopt);
    });
    enlist();
}

TESSEL_MODULES_ONCE linear::linear(const nn::scope& where, std::shared_ptr<nn::linear<float>> ready)
    : module(where) {
    if (!ready) detail::fail("linear", "the ready layer is null");
    if (type() != dtype::f32)
        detail::fail("linear", "the ready layer computes in float32, but the model in ", type());
    layer_ = std::move(ready);
    enlist();
}

TESSEL_MODULES_ONCE void linear::enlist() {
    const auto add = [this]<class T>(const detail::shared_linear<T>& layer) {
        set_description(detail::concat("linear(", layer->shape()[1], ", ", layer->shape()[0], ")"));
        add_part([layer](detail::module_contents& all, const std::string& prefix) {
            nn::inventory<T> own;
            layer->describe(own, prefix);
            all.append(own);
        });
    };
    std::visit(add, layer_);
}

TESSEL_MODULES_ONCE ndarray linear::operator()(const ndarray& x, const epilogue& then) const {
    const ndarray input = detail::as_input("linear", x, type());
    return std::visit(
        [&](const auto& layer) { return detail::through_linear(*layer, input, then); }, layer_);
}

TESSEL_MODULES_ONCE nn::any_parameter linear::weight() const {
    refuse_if_moved_from();
    return std::visit([](const auto& layer) { return nn::any_parameter(layer->weight()); }, layer_);
}

TESSEL_MODULES_ONCE std::optional<nn::any_parameter> linear::bias() const {
    refuse_if_moved_from();
    return std::visit([](const auto& layer) -> detail::optional_parameter { return layer->bias(); },
                      layer_);
}

TESSEL_MODULES_ONCE embedding::embedding(const nn::scope& where, index_t num_embeddings,
                                         index_t embedding_dim, const embedding_options& options)
    : module(where),
      weight_(add_parameter("weight", detail::initial_table(*this, num_embeddings, embedding_dim,
                                                            options.padding_idx))),
      options_(options) {
    if (options.padding_idx.value_or(0) < 0) *options_.padding_idx += num_embeddings;
    set_description(detail::concat("embedding(", num_embeddings, ", ", embedding_dim, ")"));
}

TESSEL_MODULES_ONCE ndarray embedding::operator()(const ndarray& ids) const {
    return tessel::embedding(ids, weight_.value(), options_);
}

} // namespace tessel::modules::inline TESSEL_ARRAYS
