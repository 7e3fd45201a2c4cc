// The sizes of an `nn` model.
#pragma once

#include <tessel/nn/sequential.hpp>
#include <tessel/plan/model.hpp>
#include <tessel/runtime/device.hpp>

namespace tessel::detail {

struct tape_size {
    double bytes;
    double outputs;
    bool fused;
};

/// What a pass keeps is up to each layer, a user's own included, so the pool is asked. Dropout's
/// place in its sequence is put back.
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
        tape_size size{static_cast<double>(pool.statistics().used),
                       static_cast<double>(pass.output.extent(1)),
                       pass.path == network_path::fused};
        pass = {};
        size.bytes -= static_cast<double>(pool.statistics().used);
        put_back();
        return size;
    } catch (...) {
        put_back();
        throw;
    }
}

} // namespace tessel::detail

namespace tessel::plan {

/// `sample` is a few rows of input, which go through the model once; 128 rows of any width fill the
/// pool's blocks exactly. No other thread may use the device's pool meanwhile. The job says what
/// trains and what is quantised, so describe a model before freezing it or adding adapters.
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
    const double input = input_bytes / sizeof(T);
    double passed_back = 0;
    for (const auto& [name, layer] : all.linears) {
        const auto outputs = static_cast<double>(layer->weight().shape()[0]);
        const auto inputs = static_cast<double>(layer->weight().shape()[1]);
        const bool is_first = name == "0.";
        const bool is_last = layer == all.linears.back().second && outputs == tape.outputs;
        const bool in_branch = std::count(name.begin(), name.end(), '.') > 1;
        const double bypass = in_branch ? std::min(inputs, outputs) : 0;
        const double before = is_first ? 0 : inputs;
        m.matrices.push_back({inputs, outputs});
        m.in_matrices += inputs * outputs;
        m.live = std::max(m.live, before + outputs + bypass);
        // A layer holds the gradients after and before its activation, and its input's. A fused
        // run holds those of all its layers.
        const double own = is_last ? 0 : outputs;
        passed_back =
            tape.fused ? passed_back + own : std::max(passed_back, 2 * own + before + bypass);
        m.width = std::max(m.width, std::min(inputs, outputs));
    }
    m.multiplied = m.in_matrices;
    m.live += input;
    m.kept = input + tape.bytes / static_cast<double>(sample.extent(0) * sizeof(T));
    m.backward = tape.outputs + passed_back;
    m.crossing_bytes = input_bytes + tape.outputs * sizeof(T);
    m.launches = static_cast<double>(all.linears.size());
    m.exchanges = std::ceil(m.launches / 2);
    return m;
}

} // namespace tessel::plan
