// RNN, GRU and LSTM. One product projects the inputs of all the time steps. Each step is then a
// product with the state and an elementwise chain, which the engine fuses into two kernels.
#pragma once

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
inline std::vector<gate_activation> activations_of(const call& n, const std::vector<std::string>& usual,
                                                   index_t directions) {
    std::vector<std::string> names = n.texts("activations");
    for (index_t d = 0; d < directions && !n.has("activations"); ++d) names.insert(names.end(), usual.begin(), usual.end());
    n.require(std::ssize(names) >= directions * std::ssize(usual), "it needs ", usual.size(), " activations for each direction");
    const std::vector<float> alphas = n.numbers("activation_alpha"), betas = n.numbers("activation_beta");
    auto alpha = alphas.begin(), beta = betas.begin();
    std::vector<gate_activation> all;
    for (const std::string& name : names) {
        const bool is_hard = name == "HardSigmoid";
        const bool has_beta = is_hard || name == "Affine" || name == "ScaledTanh";
        const bool has_alpha = has_beta || name == "LeakyRelu" || name == "ThresholdedRelu" || name == "Elu";
        gate_activation f{name, is_hard ? 0.2 : name == "LeakyRelu" ? 0.01 : 1, is_hard ? 0.5 : 0, n.number("clip")};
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
    ndarray weights;   ///< of the state, as [hidden, gates * hidden]
    ndarray bias;      ///< of the state
    ndarray peepholes; ///< of an LSTM, if it has any

    /// `count` gates, from the last axis.
    ndarray gate(const ndarray& x, index_t first, index_t count = 1) const {
        return part_along(x, x.ndim() - 1, first * hidden, count * hidden);
    }
};

/// Gives the next state from a step's projected input, which includes the biases.
using cell_step = arrays (*)(const cell&, const ndarray& x, const arrays& state);

inline arrays rnn_step(const cell& c, const ndarray& x, const arrays& state) {
    return {c.f[0](matmul(state[0], c.weights) + x)};
}

/// With `linear_before_reset`, the projected input lacks the state's bias.
inline arrays gru_step(const cell& c, const ndarray& x, const arrays& state) {
    const ndarray& h = state[0];
    const bool resets_last = c.n.flag("linear_before_reset");
    const ndarray sums = resets_last ? matmul(h, c.weights) + c.bias : matmul(h, c.gate(c.weights, 0, 2));
    const ndarray update = c.f[0](c.gate(x, 0) + c.gate(sums, 0));
    const ndarray reset = c.f[0](c.gate(x, 1) + c.gate(sums, 1));
    const ndarray recalled = resets_last ? reset * c.gate(sums, 2) : matmul(reset * h, c.gate(c.weights, 2));
    return {(1 - update) * c.f[1](recalled + c.gate(x, 2)) + update * h};
}

/// ONNX orders the gates as input, output, forget and cell.
inline arrays lstm_step(const cell& c, const ndarray& x, const arrays& state) {
    const ndarray sums = matmul(state[0], c.weights) + x;
    const auto opening = [&](index_t k, const ndarray& memory) {
        return c.f[0](c.peepholes.has_value() ? c.gate(sums, k) + c.gate(c.peepholes, k) * memory : c.gate(sums, k));
    };
    const ndarray input = opening(0, state[1]);
    const ndarray kept = c.n.flag("input_forget") ? 1 - input : opening(2, state[1]);
    const ndarray memory = kept * state[1] + input * c.f[1](c.gate(sums, 3));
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
/// state, and gives zeros.
inline arrays run_direction(const cell& c, cell_step step, const ndarray& projected, arrays state, bool backwards) {
    const index_t steps = projected.extent(0);
    arrays outputs(steps);
    for (index_t i = 0; i < steps; ++i) {
        const index_t t = backwards ? steps - 1 - i : i;
        arrays next = step(c, at(projected, 0, t), state);
        outputs[t] = next[0];
        if (c.n.has(4)) {
            const ndarray goes_on = expand_dims(c.n[4] > t, 1);
            outputs[t] = where(goes_on, next[0], 0);
            for (std::size_t k = 0; k < next.size(); ++k) next[k] = where(goes_on, next[k], state[k]);
        }
        state = std::move(next);
    }
    state.insert(state.begin(), stack(outputs));
    return state;
}

inline results lower_recurrence(const call& n, const recurrence& kind) {
    // With `layout`, the batch comes first in the input and in the states.
    const auto swapped = [&](const ndarray& x) { return n.flag("layout") ? moveaxis(x, 0, 1) : x; };
    const ndarray x = swapped(n.of_rank(0, 3));
    const index_t directions = n.text("direction") == "bidirectional" ? 2 : 1;
    const index_t hidden = n.count("hidden_size", n.of_rank(2, 3).extent(2));
    const index_t width = kind.gates * hidden;
    n.require(n.shape(1) == any_dims{directions, width, x.extent(2)} && n.shape(2) == any_dims{directions, width, hidden},
              "the weights ", n.shape(1), " and ", n.shape(2), " do not fit the input ", x.shape());
    const std::vector<gate_activation> f = activations_of(n, kind.activations, directions);

    std::vector<arrays> parts(1 + kind.states);
    for (index_t d = 0; d < directions; ++d) {
        const ndarray biases = n.has(3) ? at(n[3], 0, d) : zeros(n.queue(), 2 * width, x.type());
        const cell c{n, hidden, &f[d * kind.activations.size()], matrix_transpose(at(n[2], 0, d)),
                     part_along(biases, 0, width, width), n.has(7) ? at(n[7], 0, d) : ndarray()};
        ndarray bias = part_along(biases, 0, 0, width);
        if (!n.flag("linear_before_reset")) bias = bias + c.bias;
        const ndarray projected = matmul(x, matrix_transpose(at(n[1], 0, d))) + bias;
        arrays state;
        for (int k = 0; k < kind.states; ++k)
            state.push_back(n.has(5 + k) ? at(swapped(n[5 + k]), 0, d) : zeros(n.queue(), {x.extent(1), hidden}, x.type()));
        const arrays made = run_direction(c, kind.step, projected, state, d == 1 || n.text("direction") == "reverse");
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
        {"GRU", "x w r bias? sequence_lens? initial_h?", TESSEL_RECURRENT_ATTRIBUTES "linear_before_reset:i",
         TESSEL_LOWERS_TO(lower_recurrence(n, {gru_step, 3, 1, {"Sigmoid", "Tanh"}}))},
        {"LSTM", "x w r bias? sequence_lens? initial_h? initial_c? peepholes?", TESSEL_RECURRENT_ATTRIBUTES "input_forget:i",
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
