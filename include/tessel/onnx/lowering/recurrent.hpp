// RNN, GRU and LSTM. One product projects the inputs of all the time steps. Each step is then a
// product with the state and an elementwise chain, which the engine fuses into two kernels.
#pragma once

#include <tessel/engine/rewrites/dense_layers.hpp>
#include <tessel/engine/scan_op.hpp>
#include <tessel/onnx/lowering/common.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

struct gate_activation {
    std::string name;
    double alpha = 0;
    double beta = 0;
    double limit = 0; ///< of its argument, unless it is 0

    ndarray operator()(const ndarray& given) const {
        const ndarray x = limit > 0 ? clip(given, -limit, limit) : given;
        if (name == "Sigmoid") return sigmoid{}(x);
        if (name == "Tanh") return tanh(x);
        if (name == "Relu") return relu{}(x);
        if (name == "Affine") return x * alpha + beta;
        if (name == "LeakyRelu") return leaky_relu{alpha}(x);
        if (name == "ThresholdedRelu") return where(x >= alpha, x, 0);
        if (name == "ScaledTanh") return tanh(x * beta) * alpha;
        if (name == "HardSigmoid") return clip(x * alpha + beta, 0, 1);
        if (name == "Elu") return where(x >= 0, x, expm1(x) * alpha);
        return name == "Softsign" ? x / (abs(x) + 1) : softplus{}(x);
    }
};

/// Those of all the directions. Each takes from the lists of parameters only what it has.
inline std::vector<gate_activation>
activations_of(const call& n, const std::vector<std::string>& usual, index_t directions) {
    std::vector<std::string> names = n.texts("activations");
    for (index_t d = 0; d < directions && !n.has("activations"); ++d)
        names.insert(names.end(), usual.begin(), usual.end());
    n.expect(std::ssize(names) >= directions * std::ssize(usual), "it needs ", usual.size(),
             " activations for each direction");
    const std::vector<float> alphas = n.numbers("activation_alpha"),
                             betas = n.numbers("activation_beta");
    auto alpha = alphas.begin(), beta = betas.begin();
    std::vector<gate_activation> all;
    for (const std::string& name : names) {
        const bool is_hard = name == "HardSigmoid";
        const bool has_beta = is_hard || name == "Affine" || name == "ScaledTanh";
        const bool has_alpha =
            has_beta || name == "LeakyRelu" || name == "ThresholdedRelu" || name == "Elu";
        gate_activation f{name,
                          is_hard               ? 0.2
                          : name == "LeakyRelu" ? 0.01
                                                : 1,
                          is_hard ? 0.5 : 0, n.number("clip")};
        if (has_alpha && alpha != alphas.end()) f.alpha = *alpha++;
        if (has_beta && beta != betas.end()) f.beta = *beta++;
        all.push_back(f);
    }
    return all;
}

/// One direction of a recurrent layer.
struct cell {
    const call& n;
    index_t hidden;
    const gate_activation* f;

    /// The state's weights, as [hidden, gates * hidden]. A GRU that resets before its product has
    /// those of its last gate apart.
    arrays weights;
    ndarray extra;                           ///< a GRU's bias of the state, or an LSTM's peepholes
    std::vector<dims<2>> packed_shapes = {}; ///< of the weights, if they have been packed

    /// `count` gates, from the last axis.
    ndarray gate(const ndarray& x, index_t first, index_t count = 1) const {
        return part_along(x, x.ndim() - 1, first * hidden, count * hidden);
    }

    /// h weights[k] + addend.
    ndarray product(const ndarray& h, int k, const ndarray& addend) const {
        if (packed_shapes.empty()) return matmul(h, weights[k]) + addend;
        detail::dense_op layer;
        layer.has_addend = true;
        detail::prepared_dense_op op(layer, h.type(), packed_shapes[k][1]);
        op.kernel.packed_shape = packed_shapes[k];
        return detail::call_on(op, h, weights[k], addend);
    }

    void pack() {
        for (ndarray& w : weights) {
            packed_shapes.emplace_back(w.extent(0), w.extent(1));
            w = detail::packed_weights(w);
        }
    }
};

/// Gives the next state from a step's projected input, which includes the biases.
using cell_step = arrays (*)(const cell&, const ndarray& x, const arrays& state);

inline arrays rnn_step(const cell& c, const ndarray& x, const arrays& state) {
    return {c.f[0](c.product(state[0], 0, x))};
}

/// With `linear_before_reset`, the projected input lacks the state's bias.
inline arrays gru_step(const cell& c, const ndarray& x, const arrays& state) {
    const ndarray& h = state[0];
    const bool resets_last = c.weights.size() == 1;
    const ndarray sums = c.product(h, 0, resets_last ? c.extra : c.gate(x, 0, 2));
    const auto opening = [&](index_t k) {
        return c.f[0](resets_last ? c.gate(x, k) + c.gate(sums, k) : c.gate(sums, k));
    };
    const ndarray update = opening(0), reset = opening(1);
    const ndarray candidate = resets_last ? reset * c.gate(sums, 2) + c.gate(x, 2)
                                          : c.product(reset * h, 1, c.gate(x, 2));
    return {(1 - update) * c.f[1](candidate) + update * h};
}

/// ONNX orders the gates as input, output, forget and cell.
inline arrays lstm_step(const cell& c, const ndarray& x, const arrays& state) {
    const ndarray sums = c.product(state[0], 0, x);
    const arrays gates{c.gate(sums, 0), c.gate(sums, 1), c.gate(sums, 2), c.gate(sums, 3)};
    const auto opening = [&](index_t k, const ndarray& memory) {
        return c.f[0](c.n.has(7) ? gates[k] + c.gate(c.extra, k) * memory : gates[k]);
    };
    const ndarray input = opening(0, state[1]);
    const ndarray kept = c.n.flag("input_forget") ? 1 - input : opening(2, state[1]);
    const ndarray memory = kept * state[1] + input * c.f[1](gates[3]);
    gate_activation last = c.f[2];
    last.limit = 0;
    return {opening(1, memory) * last(memory), memory};
}

struct recurrence {
    cell_step step;
    index_t gates;
    int states;
    std::vector<std::string> activations;
};

/// Gives the outputs of all the steps, and then the last state. A sequence that has ended keeps its
/// state, and gives zeros. A plan gets the loop as one step, and a gradient gets it unrolled.
inline arrays run_direction(cell c, cell_step step, const ndarray& projected, const arrays& initial,
                            bool backwards) {
    const call& n = c.n;
    const index_t length = projected.extent(0);
    arrays inputs{projected};
    if (n.has(4)) inputs.push_back(positions(n.queue(), length, 0, 3) < along_axis(n[4], 1, 3));
    const int sequences = static_cast<int>(inputs.size());
    if (n.is_traced()) c.pack();
    for (const arrays& more : {initial, c.weights, arrays{c.extra}})
        inputs.insert(inputs.end(), more.begin(), more.end());

    const auto body = [&](const arrays& given) {
        const auto state = given.begin() + sequences, fixed = state + std::ssize(initial);
        c.weights.assign(fixed, given.end() - 1);
        c.extra = given.back();
        arrays next = step(c, given[0], {state, fixed});
        const ndarray y = n.has(4) ? where(given[1], next[0], 0) : next[0];
        for (index_t k = 0; k < std::ssize(next) && n.has(4); ++k)
            next[k] = where(given[1], next[k], state[k]);
        next.insert(next.begin(), y);
        return next;
    };
    if (n.is_traced())
        return detail::call_for_all_outputs(detail::scan_op(body, inputs, sequences, backwards),
                                            detail::addresses_of(inputs));

    arrays outputs(length), last, given = inputs;
    for (index_t i = 0; i < length; ++i) {
        const index_t t = backwards ? length - 1 - i : i;
        for (int k = 0; k < sequences; ++k) given[k] = at(inputs[k], 0, t);
        last = body(given);
        outputs[t] = last[0];
        std::copy(last.begin() + 1, last.end(), given.begin() + sequences);
    }
    last[0] = stack(outputs);
    return last;
}

inline results lower_recurrence(const call& n, const recurrence& kind) {
    // With `layout`, the batch comes first in the input and in the states.
    const auto swapped = [&](const ndarray& x) { return n.flag("layout") ? moveaxis(x, 0, 1) : x; };
    const ndarray x = swapped(n.of_rank(0, 3));
    const index_t directions = n.text("direction") == "bidirectional" ? 2 : 1;
    const index_t hidden = n.count("hidden_size", n.of_rank(2, 3).extent(2));
    const index_t width = kind.gates * hidden;
    n.expect(n.shape(1) == any_dims{directions, width, x.extent(2)} &&
                 n.shape(2) == any_dims{directions, width, hidden},
             "the weights ", n.shape(1), " and ", n.shape(2), " do not fit the input ", x.shape());
    n.expect(x.extent(0) > 0, "the input ", x.shape(), " has no steps");
    for (int i = 0; i < n.input_count(); ++i)
        n.expect(i == 4 || !n.has(i) || (n.type(i) == x.type() && detail::is_float(x.type())),
                 "its inputs must be floats of one type");
    const std::vector<gate_activation> f = activations_of(n, kind.activations, directions);

    std::vector<arrays> parts(1 + kind.states);
    for (index_t d = 0; d < directions; ++d) {
        const ndarray biases = n.has(3) ? at(n[3], 0, d) : zeros(n.queue(), 2 * width, x.type());
        const ndarray state_bias = part_along(biases, 0, width, width);
        const ndarray weights = matrix_transpose(at(n[2], 0, d));
        cell c{n,
               hidden,
               &f[d * kind.activations.size()],
               {weights},
               n.has(7) ? at(n[7], 0, d) : state_bias};
        ndarray bias = part_along(biases, 0, 0, width);
        if (!n.flag("linear_before_reset")) {
            bias = bias + state_bias;
            if (kind.step == gru_step) c.weights = {c.gate(weights, 0, 2), c.gate(weights, 2)};
        }
        const ndarray projected = matmul(x, matrix_transpose(at(n[1], 0, d))) + bias;
        arrays state;
        for (int k = 0; k < kind.states; ++k)
            state.push_back(n.has(5 + k) ? at(swapped(n[5 + k]), 0, d)
                                         : zeros(n.queue(), {x.extent(1), hidden}, x.type()));
        for (const ndarray& h : state)
            n.expect(h.shape() == any_dims{x.extent(1), hidden}, "a state cannot be ", h.shape());
        const arrays made = run_direction(c, kind.step, projected, state,
                                          d == 1 || n.text("direction") == "reverse");
        for (std::size_t k = 0; k < parts.size(); ++k) parts[k].push_back(made[k]);
    }
    // The directions lie side by side in memory, which is how the next layer reads them.
    const ndarray y = stack(parts[0], 2);
    arrays all{n.flag("layout") ? moveaxis(y, 1, 0) : moveaxis(y, 2, 1)};
    for (int k = 1; k <= kind.states; ++k) all.push_back(swapped(stack(parts[k])));
    return all;
}

#define TESSEL_RECURRENT_ATTRIBUTES                                                                \
    "activations:[Relu|Tanh|Sigmoid|Affine|LeakyRelu|ThresholdedRelu|ScaledTanh|HardSigmoid|Elu|"  \
    "Softsign|Softplus] activation_alpha:fs activation_beta:fs clip:f "                            \
    "direction:forward|reverse|bidirectional hidden_size:i layout:i "

inline definitions recurrent_definitions() {
    static constexpr definition rows[] = {
        {"RNN", "x w r bias? sequence_lens? initial_h?", TESSEL_RECURRENT_ATTRIBUTES,
         TESSEL_LOWERS_TO(lower_recurrence(n, {rnn_step, 1, 1, {"Tanh"}}))},
        {"GRU", "x w r bias? sequence_lens? initial_h?",
         TESSEL_RECURRENT_ATTRIBUTES "linear_before_reset:i",
         TESSEL_LOWERS_TO(lower_recurrence(n, {gru_step, 3, 1, {"Sigmoid", "Tanh"}}))},
        {"LSTM", "x w r bias? sequence_lens? initial_h? initial_c? peepholes?",
         TESSEL_RECURRENT_ATTRIBUTES "input_forget:i",
         TESSEL_LOWERS_TO(lower_recurrence(n, {lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}))}};
    return rows;
}

#undef TESSEL_RECURRENT_ATTRIBUTES

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family recurrent_operators() {
    static const impl::family all{.rows = impl::recurrent_definitions()};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
