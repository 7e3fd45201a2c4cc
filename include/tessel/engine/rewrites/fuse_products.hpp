// Moves the additions and the activation that follow a matrix product into its epilogue.
#pragma once

#include <tessel/engine/array_graph.hpp>
#include <tessel/ops/dense.hpp>

#include <optional>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// activation(x w + bias + addend). The inputs come in that order, without those that are absent.
struct dense_op final : operation_of<dense_op> {
    bool has_bias = false;
    bool has_addend = false;
    any_activation activation;
    const char* activation_name = nullptr;

    const char* name() const override { return "dense"; }

    std::string attributes() const override {
        const char* const sum = has_bias && has_addend ? "x w + bias + addend"
                                : has_bias             ? "x w + bias"
                                : has_addend           ? "x w + addend"
                                                       : "x w";
        if (activation_name == nullptr) return sum;
        const double slope = activation.get<leaky_relu>().negative_slope;
        return concat(activation_name, "(", sum, slope != 0 ? formatted(", %.17g)", slope) : ")");
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape(inputs[0].shape().with(-1, inputs[1].extent(-1)));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::dense<>{activation}, s, outputs,
                 {inputs[0], inputs[1], has_bias ? inputs[2] : any_view{},
                  has_addend ? inputs.back() : any_view{}});
    }
};

inline std::optional<any_activation> activation_of(const elementwise_op& op) {
    switch (op.function) {
    case scalar_fn::relu: return relu{};
    case scalar_fn::sigmoid: return sigmoid{};
    case scalar_fn::tanh: return tanh_activation{};
    case scalar_fn::silu: return silu{};
    case scalar_fn::gelu: return gelu{};
    case scalar_fn::gelu_tanh: return gelu_tanh{};
    case scalar_fn::softplus: return softplus{};
    case scalar_fn::leaky_relu:
        if (op.constants[1]) return leaky_relu{op.constants[1]->as<double>()};
        return std::nullopt;
    default: return std::nullopt;
    }
}

inline bool is_plain_product(const array_graph& graph, const array_graph::step& step) {
    if (step.as<matmul_op>() == nullptr) return false;
    const spec& w = graph.values[step.inputs[1]];
    return w.rank == 2 && is_float(w.type);
}

/// Takes `next`, the only reader of `product`'s output, into the epilogue if that has room for it.
inline bool extend_epilogue(const array_graph& graph, dense_op& dense, array_graph::step& product,
                            const array_graph::step& next) {
    const auto* const op = next.as<elementwise_op>();
    const spec& y = graph.values[product.outputs[0]];
    if (op == nullptr || dense.activation_name != nullptr || op->type != y.type ||
        graph.values[next.outputs[0]].shape() != y.shape())
        return false;
    if (const auto activation = activation_of(*op)) {
        dense.activation = *activation;
        dense.activation_name = op->name();
        return true;
    }
    if (op->function != scalar_fn::add || next.inputs.size() != 2) return false;
    const int other = next.inputs[next.inputs[0] == product.outputs[0] ? 1 : 0];
    const spec& term = graph.values[other];
    if (term.type != y.type) return false;
    if (!dense.has_bias && term.has_shape({y.extent(-1)})) {
        dense.has_bias = true;
        product.inputs.insert(product.inputs.begin() + 2, other);
    } else if (!dense.has_addend) {
        dense.has_addend = true;
        product.inputs.push_back(other);
    } else {
        return false;
    }
    return true;
}

/// `matmul` folds the leading axes of x into one, and unfolds them in its result. That reshape
/// would part the product from its epilogue, and `dense` takes x as it is.
inline void absorb_reshapes(array_graph& graph) {
    const auto readers = graph.readers();
    const auto only_reader = [&](const array_graph::step& step) {
        const std::vector<int>& read_by = readers[step.outputs[0]];
        return read_by.size() == 1 && read_by[0] < std::ssize(graph.steps)
                   ? &graph.steps[read_by[0]]
                   : nullptr;
    };
    for (array_graph::step& fold : graph.steps) {
        array_graph::step* const product =
            fold.as<reshape_op>() != nullptr ? only_reader(fold) : nullptr;
        if (product == nullptr || !is_plain_product(graph, *product) ||
            product->inputs[0] != fold.outputs[0])
            continue;
        array_graph::step* const unfold = only_reader(*product);
        const spec& x = graph.values[fold.inputs[0]];
        const spec& w = graph.values[product->inputs[1]];
        if (unfold == nullptr || unfold->as<reshape_op>() == nullptr || x.rank == 0 ||
            x.extent(-1) != w.extent(0) ||
            !graph.values[unfold->outputs[0]].has_shape(x.shape().with(-1, w.extent(1))))
            continue;
        unfold->op = dense_op().clone();
        unfold->inputs = {fold.inputs[0], product->inputs[1]};
        fold.op = product->op = nullptr;
    }
    graph.compact();
}

inline array_graph fuse_products(array_graph graph) {
    absorb_reshapes(graph);
    const auto readers = graph.readers();
    for (int first = 0; first < std::ssize(graph.steps); ++first) {
        const auto* const begun = graph.steps[first].as<dense_op>();
        if (begun == nullptr && !is_plain_product(graph, graph.steps[first])) continue;
        // The product moves down to the last step that it takes in, where all its inputs exist.
        dense_op dense = begun != nullptr ? *begun : dense_op();
        for (int at = first;;) {
            array_graph::step& product = graph.steps[at];
            const std::vector<int>& read_by = readers[product.outputs[0]];
            if (read_by.size() != 1 || read_by[0] == std::ssize(graph.steps)) break;
            at = read_by[0];
            array_graph::step& next = graph.steps[at];
            if (!extend_epilogue(graph, dense, product, next)) break;
            next.op = dense.clone();
            next.inputs = product.inputs;
            product.op = nullptr;
        }
    }
    graph.compact();
    return graph;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
