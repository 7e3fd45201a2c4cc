// Attention on arrays: its two operations, and the checks and conversions before them.
#pragma once

#include <tessel/ndarray/attention.hpp>
#include <tessel/ndarray/impl/attention_formula.hpp>
#include <tessel/ops/attention_backward.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// What the operations of both passes know. Attention's inputs are q, k and v, and then those of
/// the mask, the bias, the lengths and the device key that it has.
struct attention_form {
    op::attention_attributes options;
    /// Whether q, k and v are one input, [3, batch, heads, tokens, size], with one gradient.
    bool is_packed = false;
    bool has_mask = false;
    bool has_bias = false;
    bool has_lengths = false;
    bool has_device_key = false;

    int head_inputs() const { return is_packed ? 1 : 3; }
    int bias_input() const { return head_inputs() + (has_mask ? 1 : 0); }

    std::string attributes() const {
        const auto word = [](bool is_set, const char* text) { return is_set ? text : ""; };
        return concat(
            options.scale ? formatted("scale %.17g", *options.scale) : "default scale",
            word(options.is_causal, ", causal"),
            word(options.bottom_right, " from the bottom right"), word(options.tf32, ", tf32"),
            word(is_packed, ", packed"), word(has_mask, ", mask"), word(has_bias, ", bias"),
            word(has_lengths, ", lengths"),
            options.dropout_p > 0 ? concat(formatted(", dropout %.17g", options.dropout_p),
                                           ", key ", options.key.seed, " ", options.key.sequence)
                                  : "");
    }

    /// q, k and v, or their gradients.
    std::array<any_view, 3> heads(any_views given) const {
        if (!is_packed) return {given[0], given[1], given[2]};
        any_view q = given[0];
        std::copy_n(q.axes + 1, --q.rank, q.axes);
        q.count /= 3;
        std::array all{q, q, q};
        if (q.count == 0 || q.data == nullptr) return all; // a trace has no elements
        for (int i = 0; i < 3; ++i) all[i].data += i * given[0].stride(0) * q.element_size;
        return all;
    }

    /// The options, with their operands from the inputs.
    template <class Operand>
    basic_attention_options<Operand> with_operands(std::span<const Operand> inputs) const {
        auto next = inputs.begin() + head_inputs();
        const auto take = [&](bool is_there) { return is_there ? *next++ : Operand{}; };
        return {take(has_mask),    take(has_bias),       take(has_lengths), options.dropout_p,
                options.is_causal, options.bottom_right, options.scale,     options.tf32,
                options.key,       take(has_device_key)};
    }

    tensor_attention_options for_kernel(any_views inputs) const {
        tensor_attention_options given = with_operands(inputs);
        if (has_device_key) given.device_key = as_device_key("attention", given.device_key);
        return given;
    }

    ndarray formula(std::span<const ndarray> inputs) const {
        const arrays x = is_packed ? unstack(inputs[0]) : arrays(inputs.begin(), inputs.end());
        return attention_formula(x[0], x[1], x[2], with_operands(inputs));
    }
};

/// [..., batch, heads, tokens, size], in which all that belongs to a token is adjacent in memory.
inline spec token_major(const spec& x) {
    spec layout = x.with_shape(x.shape());
    index_t step = 1;
    for (const int from_back : {1, 3, 5, 2, 4}) {
        if (from_back > x.rank) continue;
        layout.axes[x.rank - from_back].stride = step;
        step *= std::max<index_t>(x.extent(-from_back), 1);
    }
    return layout;
}

/// The inputs are dy, y, the log-sum-exp, and then attention's own.
struct attention_backward_op final : operation_of<attention_backward_op> {
    static constexpr int first_own = 3;

    attention_form form;

    explicit attention_backward_op(const attention_form& forward) : form(forward) {}

    const char* name() const override { return "attention_backward"; }
    std::string attributes() const override { return form.attributes(); }
    int output_count() const override { return form.head_inputs(); }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        for (int i = 0; i < output_count(); ++i) {
            const spec& x = inputs[first_own + i];
            outputs[i] = x.is_contiguous() ? x.with_shape(x.shape()) : token_major(x);
        }
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        const auto [q, k, v] = form.heads(inputs.subspan(first_own));
        const tensor_attention_options given = form.for_kernel(inputs.subspan(first_own));
        dispatch(op::attention_backward{form.options}, s, form.heads(outputs),
                 {inputs[0], inputs[1], inputs[2], q, k, v, given.mask, given.bias, given.lengths,
                  given.device_key});
    }

    /// The formula recomputes y and the log-sum-exp, so those inputs get no gradient.
    void backward(backward_pass& pass) const override {
        tape outer("grad");
        arrays inputs;
        for (int i = 0; i < pass.input_count(); ++i) {
            inputs.push_back(pass.input(i));
            if (pass.needs(i)) outer.watch(inputs.back());
        }
        tape inner("grad");
        arrays cotangents;
        for (int i = 0; i < output_count(); ++i) {
            inner.watch(inputs[first_own + i]);
            cotangents.push_back(pass.gradient(i));
        }
        ndarray y = form.formula(std::span(inputs).subspan(first_own));
        inner.finish(y);
        arrays results = inner.pull_back({inputs[0]});
        outer.finish(results);
        arrays gradients = outer.pull_back(cotangents);
        for (int i = 0, next = 0; i < pass.input_count(); ++i) {
            if (pass.needs(i)) pass.add(i, std::move(gradients[next++]));
        }
    }
};

/// The outputs are y and the log-sum-exp, which has no gradient.
struct attention_op final : operation_of<attention_op> {
    attention_form form;

    explicit attention_op(const attention_form& given) : form(given) {}

    const char* name() const override { return "attention"; }
    std::string attributes() const override { return form.attributes(); }
    int output_count() const override { return 2; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        const any_view q = form.heads(inputs)[0];
        outputs[0] = token_major(q);
        outputs[1] = spec(compute_type(q.type), q.shape().without(3));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        const auto [q, k, v] = form.heads(inputs);
        const tensor_attention_options given = form.for_kernel(inputs);
        dispatch(op::attention{form.options}, s, outputs,
                 {q, k, v, given.mask, given.bias, given.lengths, given.device_key});
    }

    void backward(backward_pass& pass) const override {
        if (form.has_bias && pass.needs(form.bias_input()))
            return differentiate_formula(pass, [&](const arrays& x) { return form.formula(x); });
        arrays inputs{pass.gradient(), stop_gradient(pass.output(0)),
                      stop_gradient(pass.output(1))};
        for (int i = 0; i < pass.input_count(); ++i) inputs.push_back(pass.input(i));
        arrays gradients = call_for_all_outputs(attention_backward_op(form), addresses_of(inputs));
        for (int i = 0; i < form.head_inputs(); ++i) pass.add(i, std::move(gradients[i]));
    }
};

/// One call's checked options, in the types that the kernels take.
class attention_call {
public:
    attention_call(const char* function, dtype type, const spec& q, const spec& k, const spec& v,
                   const array_attention_options& options)
        : form_{.options = op::attention_attributes::of(options),
                .has_mask = options.mask.has_value(),
                .has_bias = options.bias.has_value(),
                .has_lengths = options.lengths.has_value(),
                .has_device_key = options.device_key.has_value()} {
        const auto spec_of = [](const ndarray& x) {
            return x.has_value() ? spec(x.type(), x.shape()) : spec();
        };
        const spec given[] = {
            q, k, v, spec_of(options.mask), spec_of(options.bias), spec_of(options.lengths)};
        const operand_table operands{function, {}, op::attention::inputs, {}};
        operands.check_ranks({}, without_memory(given));
        attention_specs{q, k, v, given[3], given[4], given[5]}.check_shapes(function,
                                                                            form_.options);
        check_dropout_has_key(function, options.dropout_p, options.key, form_.has_device_key);

        if (form_.has_mask) {
            if (options.mask.type() != dtype::boolean) {
                fail(function, "the mask must hold bools, not ", options.mask.type(),
                     "; give numbers to add as the bias");
            }
            operands_.push_back(options.mask);
        }
        if (form_.has_bias) {
            check_float(function, "the bias", options.bias);
            operands_.push_back(as_type(options.bias, compute_type(type)));
        }
        if (form_.has_lengths) operands_.push_back(as_indices(function, options.lengths));
        if (form_.has_device_key) {
            const ndarray& key = options.device_key;
            if (key.type() != dtype::u64 || key.shape() != any_dims{2})
                fail(function, "the key must be uint64 [2], not ", key.type(), " ", key.shape());
            operands_.push_back(key);
        }
    }

    /// `inputs` are q, k and v of one head size, or their packed form.
    ndarray operator()(arrays inputs) {
        form_.is_packed = inputs.size() == 1;
        const bool is_too_wide = inputs[0].extent(-1) > max_head_size;
        inputs.insert(inputs.end(), operands_.begin(), operands_.end());
        if (is_too_wide) return form_.formula(inputs);
        return call_for_all_outputs(attention_op(form_), addresses_of(inputs))[0];
    }

    void fix_scale(index_t head_size) { form_.options.scale = form_.options.scale_for(head_size); }

private:
    attention_form form_;
    arrays operands_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray attention(const ndarray& q, const ndarray& k, const ndarray& v,
                                      const array_attention_options& options) {
    using namespace detail;
    check_float("attention", "q", q);
    check_float("attention", "k", k);
    check_float("attention", "v", v);
    const dtype type = tessel::result_type(q, k, v);
    attention_call call("attention", type, value_of(q).view, value_of(k).view, value_of(v).view,
                        options);
    if (q.size() == 0 || v.size() == 0)
        return zeros(q.stream(), q.shape().with(3, v.extent(3)), type);
    arrays heads{as_type(q, type), as_type(k, type), as_type(v, type)};
    if (q.extent(3) == v.extent(3)) return call(std::move(heads));
    // The kernels have one head size. Zeros change neither the scores nor the other columns of y.
    call.fix_scale(q.extent(3));
    const index_t size = (std::max)(q.extent(3), v.extent(3));
    for (ndarray& x : heads) {
        if (x.extent(3) < size) x = pad(x, {{0, 0}, {0, 0}, {0, 0}, {0, size - x.extent(3)}});
    }
    return slice_along(call(std::move(heads)), 3, 0, v.extent(3));
}

TESSEL_MODULES_ONCE ndarray self_attention(const ndarray& qkv, index_t heads,
                                           const array_attention_options& options) {
    using namespace detail;
    constexpr const char* function = "self_attention";
    check_float(function, "qkv", qkv);
    if (qkv.ndim() != 3 || heads < 1 || qkv.extent(2) % 3 != 0 || qkv.extent(2) / 3 % heads != 0) {
        fail(function, "qkv must be [batch, tokens, 3 * width], with a width that the ", heads,
             " heads divide, but is ", qkv.shape());
    }
    const index_t batch = qkv.extent(0);
    const index_t tokens = qkv.extent(1);
    const index_t width = qkv.extent(2) / 3;
    const spec part(qkv.type(), {batch, heads, tokens, width / heads});
    attention_call call(function, qkv.type(), part, part, part, options);
    if (qkv.size() == 0) return zeros(qkv.stream(), {batch, tokens, width}, qkv.type());
    const ndarray parts = tessel::reshape(qkv, {batch, tokens, 3, heads, width / heads});
    const ndarray y = call({permuted(parts, {2, 0, 3, 1, 4})});
    return tessel::reshape(permuted(y, {0, 2, 1, 3}), {batch, tokens, width});
}

} // namespace tessel::inline TESSEL_ARRAYS
