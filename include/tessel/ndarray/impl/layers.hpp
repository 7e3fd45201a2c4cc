// The definitions behind <tessel/ndarray/layers.hpp>. Embedding and dropout are here.
#pragma once

#include <tessel/ndarray/impl/dense.hpp>
#include <tessel/ndarray/impl/row_layers.hpp>
#include <tessel/ops/dropout.hpp>
#include <tessel/ops/embedding.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The inputs are the ids and the table.
struct embedding_op final : operation_of<embedding_op> {
    std::optional<index_t> padding_row;

    const char* name() const override { return "embedding"; }

    std::string attributes() const override {
        return padding_row ? concat("padding ", *padding_row) : "";
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = op::embedding::infer(inputs[0], inputs[1]);
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::embedding{}, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        const ndarray ids = pass.input(0);
        ndarray dy = pass.gradient();
        if (padding_row) dy = tessel::where(expand_dims(ids == *padding_row, -1), 0, dy);
        if (!are_plain(dy, ids)) {
            const spec& table = pass.input_spec(1);
            const ndarray rows = tessel::reshape(widened(dy), {ids.size(), table.extent(1)});
            return pass.add(1, segment_sum(rows, flattened(ids), table.extent(0)));
        }
        const stream& s = dy.stream();
        weight_gradient dtable(pass, 1, s);
        dispatch(op::embedding_backward{dtable.mode()}, s, {dtable.elements()},
                 {operand_on(s, dy), operand_on(s, ids)});
        dtable.commit();
    }
};

/// The inputs are x and, if the key is on the device, its two words.
struct dropout_op final : operation_of<dropout_op> {
    op::dropout kernel;

    explicit dropout_op(const op::dropout& options) : kernel(options) {}

    const char* name() const override { return "dropout"; }

    std::string attributes() const override {
        return concat(formatted("%.17g", kernel.probability), ", key ", kernel.key.seed, " ",
                      kernel.key.sequence);
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape(inputs[0].shape());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(kernel, s, outputs,
                 {inputs[0], inputs.size() > 1 ? as_device_key(name(), inputs[1]) : any_view{}});
    }

    /// Dropout is linear, and its own transpose.
    void backward(backward_pass& pass) const override {
        pass.add(0, pass.input_count() > 1 ? call_on(*this, pass.gradient(), pass.input(1))
                                           : call_on(*this, pass.gradient()));
    }
};

template <class... DeviceKey>
ndarray call_dropout(const op::dropout& kernel, const ndarray& x, const DeviceKey&... key) {
    check_float("dropout", "x", x);
    check_probability(kernel.probability);
    if (kernel.probability == 0) return x;
    const ndarray y = call_on(dropout_op(kernel), x, key...);
    forget_input(y, 0);
    forget_result(y);
    return y;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray embedding(const ndarray& ids, const ndarray& table,
                                      const embedding_options& options) {
    using namespace detail;
    constexpr const char* function = "embedding";
    check_float(function, "the table", table);
    if (!isdtype(ids.type(), "integral") || table.ndim() != 2) {
        fail(function, "the ids must be integers and the table a matrix, but they are ", ids.type(),
             " ", ids.shape(), " and ", table.shape());
    }
    check_size(function, joined(function, {ids.shape(), {table.extent(1)}}), table.type());
    embedding_op op;
    if (const auto row = options.padding_idx) {
        if (*row < -table.extent(0) || *row >= table.extent(0))
            fail(function, "padding_idx ", *row, " is not a row of the table ", table.shape());
        op.padding_row = *row < 0 ? *row + table.extent(0) : *row;
    }
    const ndarray y = call_on(op, ids, table);
    forget_result(y);
    return y;
}

TESSEL_MODULES_ONCE ndarray dropout(const ndarray& x, double probability, random_key key) {
    return detail::call_dropout({probability, key}, x);
}

TESSEL_MODULES_ONCE ndarray dropout(const ndarray& x, double probability, const ndarray& key) {
    if (key.type() != dtype::u64 || key.shape() != any_dims{2})
        detail::fail("dropout", "the key must be uint64 [2], not ", key.type(), " ", key.shape());
    return detail::call_dropout({probability}, x, key);
}

TESSEL_MODULES_ONCE ndarray key_array(const stream& s, const tensor<random_key, 0>& key) {
    if (key.empty()) detail::fail("key_array", "the key has no memory");
    any_view words = key;
    words.spec::operator=(spec(dtype::u64, {2}));
    return {s, words};
}

} // namespace tessel::inline TESSEL_ARRAYS
