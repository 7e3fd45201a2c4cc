// The definitions behind <tessel/nn/modules/recurrent.hpp>.
//
// The inputs' share of the gates is one product for all the steps. Each step then multiplies only
// the hidden state. The gates lie side by side in PyTorch's order.
#pragma once

#include <tessel/nn/impl/layer_parts.hpp>
#include <tessel/nn/modules/recurrent.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

struct recurrent_state {
    ndarray hidden;
    ndarray cell = {}; // in full precision, as it sums over all the steps
};

inline ndarray gate_of(const ndarray& all, index_t number, index_t width) {
    return slice_along(all, 1, number * width, width);
}

/// Bools [batch, steps, 1]: whether a step lies within its sequence. No array without lengths.
inline ndarray live_steps(const ndarray& lengths, index_t steps) {
    if (!lengths.has_value()) return {};
    return expand_dims(
        arange(lengths.stream(), steps) < expand_dims(as_type(lengths, dtype::i64), 1), 2);
}

/// The gates are the input, forget, cell and output gates.
inline recurrent_state lstm_step(const ndarray& gates, const ndarray& cell) {
    const index_t width = cell.extent(1);
    const ndarray opened = sigmoid{}(gates); // one kernel, at the price of an unused quarter
    const ndarray next = gate_of(opened, 1, width) * cell +
                         gate_of(opened, 0, width) * tanh(gate_of(gates, 2, width));
    return {as_type(gate_of(opened, 3, width) * tanh(next), gates.type()), next};
}

/// The gates are the reset, update and new gates.
inline recurrent_state gru_step(const ndarray& from_input, const ndarray& from_hidden,
                                const ndarray& hidden) {
    const index_t width = hidden.extent(1);
    const ndarray opened =
        sigmoid{}(gate_of(from_input, 0, 2 * width) + gate_of(from_hidden, 0, 2 * width));
    const ndarray candidate = tanh(gate_of(from_input, 2, width) +
                                   gate_of(opened, 0, width) * gate_of(from_hidden, 2, width));
    return {candidate + gate_of(opened, 1, width) * (hidden - candidate)};
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::modules::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE recurrent::recurrent(const nn::scope& where, bool is_lstm, index_t input_size,
                                         index_t hidden_size, const recurrent_options& options)
    : module(where), is_lstm_(is_lstm),
      width_(detail::positive_size(kind(), "hidden_size", hidden_size)),
      directions_(options.bidirectional ? 2 : 1), dropout_(child("dropout"), options.dropout) {
    detail::positive_size(kind(), "input_size", input_size);
    const index_t layers = detail::positive_size(kind(), "num_layers", options.num_layers);
    const index_t gates = (is_lstm ? 4 : 3) * width_;
    for (index_t number = 0; number < layers * directions_; ++number) {
        const index_t layer = number / directions_;
        const auto add = [&](const char* name, const array_shape& shape) {
            const char* const direction = number % directions_ == 1 ? "_reverse" : "";
            return detail::add_uniform(*this, detail::concat(name, "_l", layer, direction), shape,
                                       detail::bound_for(width_));
        };
        const index_t inputs = layer == 0 ? input_size : directions_ * width_;
        scans_.push_back({add("weight_ih", {gates, inputs}), add("weight_hh", {gates, width_})});
        if (!options.bias) continue;
        scans_.back().input_bias = add("bias_ih", gates);
        scans_.back().hidden_bias = add("bias_hh", gates);
    }
    set_description(detail::concat(kind(), "(", input_size, ", ", hidden_size, ")"));
}

TESSEL_MODULES_ONCE void recurrent::check_inputs(const ndarray& x,
                                                 const recurrent_inputs& start) const {
    refuse_if_moved_from();
    const index_t inputs = scans_[0].input.shape()[1];
    if (x.ndim() != 3 || x.extent(1) < 1 || x.extent(2) != inputs)
        detail::fail(kind(), "it takes [batch, steps > 0, ", inputs, "], not ", x.shape());
    if (!is_lstm_ && start.cell.has_value()) detail::fail(kind(), "only an LSTM has a cell state");
    const any_dims wanted{std::ssize(scans_), x.extent(0), width_};
    for (const ndarray& state : {start.hidden, start.cell}) {
        if (state.has_value() && state.shape() != wanted)
            detail::fail(kind(), "the state must be ", wanted, ", not ", state.shape());
    }
    const ndarray& lengths = start.lengths;
    if (lengths.has_value() &&
        (!isdtype(lengths.type(), "integral") || lengths.shape() != any_dims{x.extent(0)})) {
        detail::fail(kind(), "the lengths must be ", x.extent(0), " integers, not ", lengths.type(),
                     " ", lengths.shape());
    }
}

TESSEL_MODULES_ONCE recurrent_result recurrent::scan(index_t number, const ndarray& x,
                                                     const recurrent_inputs& start) const {
    const weights& own = scans_[number];
    const auto initial = [&](const ndarray& given, dtype held) {
        return given.has_value() ? detail::as_type(given[number], held)
                                 : zeros(x.stream(), {x.extent(0), width_}, held);
    };
    detail::recurrent_state state{initial(start.hidden, type())};
    if (is_lstm_) state.cell = initial(start.cell, detail::compute_type(type()));
    const index_t steps = x.extent(1);
    const ndarray live = detail::live_steps(start.lengths, steps);
    // A NaN in the padding would otherwise reach the gradient of the weights.
    const ndarray inputs = live.has_value() ? where(live, x, 0) : x;
    const std::vector<ndarray> from_input =
        unstack(dense(inputs, own.input.value(),
                      {.bias = detail::master_of(own.input_bias), .transposed = true}),
                1);
    const ndarray w = own.hidden.value();
    const ndarray bias = detail::master_of(own.hidden_bias);

    std::vector<ndarray> outputs(steps);
    for (index_t i = 0; i < steps; ++i) {
        const index_t t = number % directions_ == 1 ? steps - 1 - i : i;
        const ndarray gates = dense(
            state.hidden, w,
            {.bias = bias, .addend = is_lstm_ ? from_input[t] : ndarray(), .transposed = true});
        detail::recurrent_state next = is_lstm_
                                           ? detail::lstm_step(gates, state.cell)
                                           : detail::gru_step(from_input[t], gates, state.hidden);
        outputs[t] = next.hidden;
        if (live.has_value()) {
            const ndarray is_live = live[{range(), t}];
            outputs[t] = where(is_live, next.hidden, 0);
            next.hidden = where(is_live, next.hidden, state.hidden);
            if (is_lstm_) next.cell = where(is_live, next.cell, state.cell);
        }
        state = std::move(next);
    }
    return {stack(outputs, 1), state.hidden, state.cell};
}

TESSEL_MODULES_ONCE recurrent_result recurrent::operator()(const ndarray& x,
                                                           const recurrent_inputs& start) const {
    check_inputs(x, start);
    ndarray y = detail::as_input(kind(), x, type());
    std::vector<ndarray> hidden;
    std::vector<ndarray> cells;
    for (index_t first = 0; first < std::ssize(scans_); first += directions_) {
        if (first > 0) y = dropout_(y);
        std::vector<ndarray> halves;
        for (index_t number = first; number < first + directions_; ++number) {
            const recurrent_result one = scan(number, y, start);
            halves.push_back(one.output);
            hidden.push_back(one.hidden);
            cells.push_back(one.cell);
        }
        y = directions_ == 1 ? halves[0] : concat(halves, 2);
    }
    return {y, stack(hidden), is_lstm_ ? stack(cells) : ndarray()};
}

} // namespace tessel::modules::inline TESSEL_ARRAYS
