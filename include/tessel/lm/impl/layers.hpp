// The layers of a language model, as modules over matrices that are ready: packed, quantised or
// mapped from a file. Nothing here draws random matrices or keeps float copies of them.
#pragma once

#include <tessel/lm/weight_source.hpp>
#include <tessel/ndarray/impl/common.hpp>
#include <tessel/nn/impl/pass_context.hpp>
#include <tessel/nn/modules/linear.hpp>
#include <tessel/nn/modules/norms.hpp>
#include <tessel/nn/modules/random.hpp>

#include <algorithm>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// A module that knows its whole name, by which its members ask for their tensors.
class group : public nn::module {
public:
    explicit group(const nn::module& root) : module(root) {}
    group(group& parent, const std::string& name)
        : module(parent.child(name)), prefix_(parent.path(name) + ".") {}

    std::string path(const std::string& member) const { return prefix_ + member; }

private:
    std::string prefix_;
};

inline ndarray expanded(const stream& s, const lm::weight& matrix) {
    ndarray floats = tessel::empty(s, {matrix.shape()[0], matrix.shape()[1]}, dtype::f32);
    matrix.expand(s, floats.elements());
    return floats;
}

/// x matrix' for x [rows, in] or, if `is_reversed`, x matrix for x [rows, out], as an array
/// function. Each direction is the other's gradient.
inline ndarray times_matrix(const ndarray& x, const lm::weight& matrix, bool is_reversed) {
    const auto kernel = [matrix, is_reversed](const stream& s, any_views y, any_views inputs) {
        if (is_reversed) return matrix.pass_back(s, y[0], inputs[0]);
        matrix.multiply(s, y[0], inputs[0]);
    };
    const auto rule = [matrix, is_reversed](backward_pass& pass) {
        pass.add(0, times_matrix(pass.take_gradient(), matrix, !is_reversed));
    };
    return call_kernel("lm::linear", dtype::f32, {x.extent(0), matrix.shape()[is_reversed ? 1 : 0]},
                       kernel, rule, x);
}

/// One layer's rows of a stack of matrices, as `nn::linear` sees them. A `projection` multiplies by
/// the whole stack, so these products serve only once another of its layers has been unfrozen.
class stacked_rows final : public nn::compressed_weight<float, default_backend> {
public:
    stacked_rows(const stream& s, lm::weight stack, index_t first, index_t rows)
        : stream_(s), stack_(std::move(stack)), first_(first), rows_(rows) {}

    void multiply(const stream& s, const tensor_view<float, 2>& y,
                  const tensor_view<const float, 2>& x,
                  const std::optional<nn::parameter<float>>& bias) const override {
        const ndarray own = slice_along(times_matrix({s, x}, stack_, false), 1, first_, rows_);
        ndarray(s, y).assign(bias ? own + ndarray(s, bias->value()) : own);
    }

    void pass_back(const stream& s, const tensor_view<float, 2>& dx,
                   const tensor_view<const float, 2>& dy, const product_options&) const override {
        const ndarray whole = tessel::zeros(s, {dy.extent(0), stack_.shape()[0]}, dtype::f32);
        slice_along(whole, 1, first_, rows_).assign(ndarray(s, dy));
        stack_.pass_back(s, dx, whole.elements());
    }

    nn::parameter<float> expand() const override {
        nn::parameter<float> floats(stream_, {rows_, stack_.shape()[1]});
        nn::any_parameter(floats).assign(slice_along(expanded(stream_, stack_), 0, first_, rows_));
        return floats;
    }

    /// A frozen matrix is in the model's own files, so a checkpoint does without it.
    state_list state(const std::string&) override { return {}; }

private:
    stream stream_;
    lm::weight stack_;
    index_t first_, rows_;
};

/// PEFT's `lora_dropout`, on the input of one layer's adapter. It lapses with that adapter.
class adapter_dropout {
public:
    void start(const nn::linear<float>& layer, const nn::scope& where, double probability) {
        dropout_.emplace(where, probability);
        factor_ = layer.lora().value().a.master().owner()->weak_from_this();
    }

    /// Null unless the layer still has the adapter that it was started for.
    const modules::dropout* of(const nn::linear<float>& layer) const {
        const auto& adapter = layer.lora();
        const bool applies =
            dropout_ && adapter && factor_.lock().get() == adapter->a.master().owner();
        return applies ? &*dropout_ : nullptr;
    }

private:
    std::optional<modules::dropout> dropout_;
    std::weak_ptr<allocation> factor_;
};

/// A linear layer under its own name, for adapters and files. Its bias is a buffer and not a
/// parameter, because it is a slice of the bias of the whole stack.
class stacked_linear : public modules::linear {
public:
    stacked_linear(const nn::scope& where, const std::shared_ptr<nn::linear<float>>& ready,
                   ndarray bias_slice)
        : linear(where, ready), layer(ready), own_bias(std::move(bias_slice)) {
        add_part([ready, held = dropout](module_contents& all, const std::string& prefix) {
            if (const modules::dropout* in_use = held->of(*ready))
                append_state(all.counters, prefix + "lora_dropout.", in_use->contents().counters);
        });
        if (!own_bias.has_value()) return;
        add_part([b = own_bias](module_contents& all, const std::string& prefix) {
            all.constants.push_back(state_of(b.stream(), prefix + "bias", b.as<float, 1>()));
        });
    }

    bool is_frozen() const { return parts_of(*layer).compressed != nullptr; }

    /// A new model is in training mode, so dropout also needs a training pass. Otherwise a loaded
    /// adapter would give random logits, and random keys to a cache.
    bool drops_inputs() const { return current_pass.pass && training() && dropout->of(*layer); }

    /// What the layer's adapter reads.
    ndarray adapter_input(const ndarray& x) const {
        return drops_inputs() ? (*dropout->of(*layer))(x) : x;
    }

    /// The layer's result, without the rest of its stack.
    ndarray alone(const ndarray& x) const {
        const ndarray y = (*this)(x, {.addend = own_bias});
        // That gave the adapter all of x. An adapter is linear, so the difference can be added.
        return drops_inputs() ? y + adapter_term(adapter_input(x) - x) : y;
    }

    /// What the layer's adapter adds to its result.
    ndarray adapter_term(const ndarray& x) const {
        const auto& adapter = layer->lora();
        if (!adapter)
            return tessel::zeros(stream(), x.shape().with(-1, layer->shape()[0]), dtype::f32);
        const auto times = [](const ndarray& rows, const nn::any_parameter& factor) {
            return tessel::dense(rows, factor.value(), {.transposed = true});
        };
        return times(times(x, adapter->a) * adapter->scale, adapter->b);
    }

    std::shared_ptr<nn::linear<float>> layer;
    ndarray own_bias;
    std::shared_ptr<adapter_dropout> dropout = std::make_shared<adapter_dropout>();
};

/// Linear layers that read the same input, such as those for queries, keys and values. It gives
/// their results side by side, from one product.
class projection {
public:
    using layer_list = std::vector<lm::matrix_request::part>;

    /// `layers` have their names within `owner`. With `tied`, no matrix is read.
    projection(group& owner, lm::weight_source& source, const layer_list& layers, index_t inputs,
               lm::weight_use use, bool has_bias,
               const std::optional<lm::weight>& tied = std::nullopt)
        : request_(request_for(owner, layers, inputs, use)),
          stack_(tied ? *tied : source.matrix(owner.stream(), request_)) {
        const stream& s = owner.stream();
        if (has_bias) {
            arrays biases;
            for (const auto& [name, rows] : layers)
                biases.push_back(source.floats(s, owner.path(name) + ".bias", {rows}));
            bias_ = tessel::concat(biases);
        }
        index_t first = 0;
        for (const auto& [name, rows] : layers) {
            const auto own = std::make_shared<stacked_rows>(s, stack_, first, rows);
            layers_.emplace_back(owner.child(name),
                                 std::make_shared<nn::linear<float>>(own, dims<2>{rows, inputs}),
                                 has_bias ? slice_along(bias_, 0, first, rows) : ndarray());
            first += rows;
        }
    }

    /// For x [rows, in]. The addend has the shape of the result.
    ndarray operator()(const ndarray& x, modules::epilogue then = {}) const {
        bool has_adapter = false;
        for (const stacked_linear& one : layers_) {
            note_in_graph(x.stream(), *one.layer);
            has_adapter = has_adapter || one.layer->lora();
        }
        if (!is_frozen()) return finish(join([&](const auto& one) { return one.alone(x); }), then);
        if (has_adapter) {
            const ndarray terms =
                join([&](const auto& one) { return one.adapter_term(one.adapter_input(x)); });
            then.addend = then.addend.has_value() ? then.addend + terms : terms;
        }
        if (is_recorded(x) || (then.addend.has_value() && is_recorded(then.addend))) {
            ndarray y = times_matrix(x, stack_, false);
            return finish(bias_.has_value() ? std::move(y) + bias_ : y, then);
        }
        const auto elements = [](const ndarray& a) {
            return a.has_value() ? a.elements() : any_view{};
        };
        ndarray y = tessel::empty(x.stream(), {x.extent(0), stack_.shape()[0]}, dtype::f32);
        stack_.multiply(x.stream(), y.elements(), x.elements(), elements(bias_),
                        elements(then.addend), then.activation);
        return y;
    }

    bool is_frozen() const {
        return std::all_of(layers_.begin(), layers_.end(),
                           [](const auto& one) { return one.is_frozen(); });
    }

    lm::named_matrix matrix() const { return {request_, stack_}; }
    const std::vector<stacked_linear>& layers() const { return layers_; }

private:
    static lm::matrix_request request_for(const group& owner, layer_list layers, index_t inputs,
                                          lm::weight_use use) {
        for (auto& one : layers) one.name = owner.path(one.name) + ".weight";
        return {std::move(layers), inputs, use};
    }

    template <class Each>
    ndarray join(const Each& each) const {
        arrays results;
        for (const stacked_linear& one : layers_) results.push_back(each(one));
        return results.size() == 1 ? results[0] : tessel::concat(results, 1);
    }

    static ndarray finish(ndarray y, const modules::epilogue& then) {
        if (then.addend.has_value()) y = std::move(y) + then.addend;
        return then.activation.holds<identity>() ? y : then.activation(y);
    }

    lm::matrix_request request_;
    lm::weight stack_;
    ndarray bias_;
    std::vector<stacked_linear> layers_;
};

/// The embedding of tokens.
class token_table : public group {
public:
    token_table(group& owner, const std::string& name, lm::weight_source& source)
        : group(owner, name), request_{{{path("weight"), source.config().vocabulary}},
                                       source.config().width,
                                       lm::weight_use::table},
          table_(source.matrix(stream(), request_)) {
        set_description(concat("embedding(", table_.shape()[0], ", ", table_.shape()[1], ")"));
    }

    /// Takes ids [rows] to [rows, width].
    ndarray operator()(const ndarray& ids) const {
        queue_of(stream()).depend_on(changes_);
        if (floats_) return tessel::embedding(ids, floats_->value());
        const auto kernel = [table = table_](const tessel::stream& s, any_views y,
                                             any_views inputs) {
            table.look_up(s, y[0], inputs[0]);
        };
        return call_kernel(
            "lm::embedding", dtype::f32, {ids.size(), table_.shape()[1]}, kernel,
            [](backward_pass&) {}, ids);
    }

    nn::any_parameter unfreeze() {
        if (floats_) return *floats_;
        changes_->advance("the embedding was unfrozen");
        return floats_.emplace(add_parameter("weight", expanded(stream(), table_)));
    }

    bool is_frozen() const { return !floats_; }
    const std::optional<nn::any_parameter>& floats() const { return floats_; }
    lm::named_matrix matrix() const { return {request_, table_}; }

private:
    lm::matrix_request request_;
    lm::weight table_;
    std::optional<nn::any_parameter> floats_;
    std::shared_ptr<revision> changes_ = std::make_shared<revision>();
};

using norm_function = std::function<ndarray(const ndarray&)>;

/// GPT-2 has layer norms, and the other families RMS norms. The function keeps its module alive.
inline norm_function read_norm(group& owner, const std::string& name, lm::weight_source& source,
                               index_t width) {
    const auto filled = [&](const auto& norm) -> norm_function {
        for (const nn::any_named_parameter& p : norm.parameters())
            p.assign(source.floats(owner.stream(), owner.path(name) + "." + p.name, {width}));
        return norm;
    };
    const double eps = source.config().norm_epsilon;
    if (source.config().architecture == lm::architecture::gpt2)
        return filled(modules::layer_norm(owner.child(name), width, {.eps = eps}));
    return filled(modules::rms_norm(owner.child(name), width, {.eps = eps}));
}

} // namespace tessel::detail::language::inline TESSEL_ARRAYS
