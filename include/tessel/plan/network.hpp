// The sizes of an `nn` model.
#pragma once

#include <tessel/nn/sequential.hpp>
#include <tessel/plan/model.hpp>
#include <tessel/runtime/device.hpp>

namespace tessel::detail {

struct tape_size {
    double values; // for each row
    double outputs;
    bool fused;
};

/// Measures what a training pass saves for its backward pass. Each layer decides that for itself, a
/// user's own included, so this runs a pass and sees how much memory dropping it frees. Dropout's
/// random counters are restored afterwards.
template <class T, class Backend, class X>
tape_size tape_of(const nn::sequential<T, Backend>& network, const X& sample) {
    const state_list counters = network.contents().counters;
    std::vector<array> places;
    for (const state_entry& counter : counters) places.push_back(counter.get());
    const auto put_back = [&] {
        for (std::size_t i = 0; i < places.size(); ++i) counters[i].set(places[i]);
    };
    const memory_pool pool(network.stream());
    try {
        auto pass = network.forward({.stream = network.stream(), .training = true}, sample);
        const std::size_t used = pool.statistics().used;
        tape_size size{0, static_cast<double>(pass.output.extent(1)),
                       pass.path == network_path::fused};
        pass = {};
        size.values = static_cast<double>(used - pool.statistics().used) /
                      static_cast<double>(sample.extent(0) * sizeof(T));
        put_back();
        return size;
    } catch (...) {
        put_back();
        throw;
    }
}

/// The widths of the rows around a linear layer: its input, its output, and any that bypass it on a
/// residual connection.
struct linear_rows {
    double before; // 0 for the model's own input
    double hidden; // 0 for the model's output
    double bypass;
};

/// Fills in the model's `row_values`. Hidden rows up to `widest_fused` wide are never stored in
/// inference; it is 0 if the layers are not fused.
inline void count_row_values(plan::model& m, const std::vector<linear_rows>& layers, double input,
                             const tape_size& tape, double widest_fused) {
    const auto stored = [&](double width) { return width > widest_fused ? width : 0; };
    double all_hidden = 0;
    double while_expanding = 0;
    for (const auto& [before, hidden, bypass] : layers) {
        const double output = hidden > 0 ? 0 : tape.outputs;
        all_hidden += hidden;
        m.plain.live = std::max(m.plain.live, stored(before) + stored(hidden) + output + bypass);
        m.adapted.live = std::max(m.adapted.live, before + hidden + output + bypass);
        m.quantized.live = std::max({m.quantized.live, m.adapted.live, 2 * hidden + bypass});
        // The gradients after and before the activation, and the input's.
        m.adapted.backward = std::max(m.adapted.backward, 2 * hidden + before + bypass);
        m.quantized.backward =
            std::max(m.quantized.backward, hidden + std::max(hidden, before) + bypass);
        while_expanding = std::max(while_expanding, hidden + before + bypass);
    }
    m.quantized.freed = m.quantized.backward - while_expanding;
    m.plain.backward = tape.fused ? all_hidden : m.adapted.backward;
    m.plain.kept = m.adapted.kept = tape.values;
    m.quantized.kept = std::max(tape.values, 2 * all_hidden + tape.outputs);
    for (plan::row_values* row : {&m.plain, &m.adapted, &m.quantized}) {
        row->live += input;
        row->kept += input;
        row->backward += tape.outputs;
    }
}

} // namespace tessel::detail

namespace tessel::plan {

/// Describes an `nn` model by running `sample`, some rows of input, through it once for training
/// and once for inference. 1024 rows are enough to show whether its layers fuse. No other thread
/// may use the device's pool meanwhile. The job says what trains and what is quantised, so describe
/// a model before freezing it or adding adapters.
template <class T, class Backend, viewable X>
model from_network(const nn::sequential<T, Backend>& network, const X& sample) {
    if (sample.empty()) detail::fail("from_network", "the sample is empty: ", sample.shape());
    const auto all = network.contents();
    model m{.beside_quantized = std::same_as<T, float>  ? precision::f32
                                : std::same_as<T, half> ? precision::f16
                                                        : precision::bf16,
            .usual_recipe = recipe::nn,
            .left_out = {"the targets", "data beyond one batch"}};
    for (const auto& p : all.parameters) {
        if (!p.trainable())
            detail::fail("from_network", p.name, " is frozen; describe the model before that");
        m.parameters += static_cast<double>(p.size());
    }

    const detail::tape_size tape = detail::tape_of(network, sample);
    const auto input_bytes = static_cast<double>(sample.extent(1) * sizeof(value_t<const X>));
    std::vector<detail::linear_rows> layers;
    for (const auto& [name, layer] : all.linears) {
        const auto outputs = static_cast<double>(layer->weight().shape()[0]);
        const auto inputs = static_cast<double>(layer->weight().shape()[1]);
        const bool is_last = layer == all.linears.back().second && outputs == tape.outputs;
        const bool in_branch = std::count(name.begin(), name.end(), '.') > 1;
        layers.push_back({name == "0." ? 0 : inputs, is_last ? 0 : outputs,
                          in_branch ? std::min(inputs, outputs) : 0});
        m.matrices.push_back({inputs, outputs});
        m.in_matrices += inputs * outputs;
        m.width = std::max(m.width, std::min(inputs, outputs));
    }
    const bool fuses = network.forward({network.stream()}, sample).path == network_path::fused;
    detail::count_row_values(m, layers, input_bytes / sizeof(T), tape,
                             fuses ? detail::widest_fused<Backend, T>.inference : 0);
    m.multiplied = m.in_matrices;
    m.crossing_bytes = input_bytes + tape.outputs * sizeof(T);
    m.launches = static_cast<double>(all.linears.size());
    m.exchanges = std::ceil(m.launches / 2);
    return m;
}

} // namespace tessel::plan
