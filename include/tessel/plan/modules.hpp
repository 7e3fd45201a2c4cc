// The sizes of a module. Include <tessel/modules.hpp> too.
#pragma once

#include <tessel/core/push_macros.inc>

#include <tessel/ndarray/manipulation.hpp>
#include <tessel/nn/training.hpp>
#include <tessel/plan/model.hpp>
#include <tessel/runtime/device.hpp>
#include <tessel/runtime/profile.hpp>

#include <string_view>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Gives a function that puts back what a training pass changes: buffers, random keys and
/// gradients.
inline std::function<void()> snapshot_of(const nn::module& network) {
    const module_contents all = network.contents();
    std::vector<std::pair<state_entry, array>> entries;
    for (const state_list* list : {&all.constants, &all.counters}) {
        for (const state_entry& entry : *list) entries.emplace_back(entry, entry.get());
    }
    std::vector<std::pair<ndarray, ndarray>> gradients;
    for (const auto& p : network.parameters())
        gradients.emplace_back(p.gradient(), tessel::clone(p.gradient()));
    return [entries, gradients] {
        for (const auto& [entry, saved] : entries) entry.set(saved);
        for (const auto& [gradient, saved] : gradients) gradient.assign(saved);
    };
}

/// The multiply-adds of a node whose second input is its weights, or 0 for any other.
inline double multiply_adds(const node& reader) {
    const std::string_view name = reader.op->name();
    if (name != "dense" && name != "conv" && name != "conv_transpose") return 0;
    const spec& w = reader.inputs[1].view;
    const spec& x = reader.inputs[0].view;
    const spec& y = reader.outputs[0].view;
    const index_t depth = name == "dense" ? x.extent(x.rank - 1) : w.count / w.extent(0);
    return static_cast<double>(depth * (name == "conv_transpose" ? x.count : y.count));
}

/// What one call of a loss takes. Memory is in bytes.
struct pass_sizes {
    double live = 0;
    double kept = 0;
    double training_peak = 0;
    double multiply_adds = 0;
    double launches = 0;
};

inline pass_sizes measure_passes(const nn::module& network, const loss_function& loss) {
    const memory_pool pool(network.stream());
    pass_sizes sizes;
    {
        const profile counted(network.stream()); // this call also warms up the caches
        loss();
        sizes.launches = static_cast<double>(counted.entries().size());
    }
    const auto before = static_cast<double>(pool.statistics().used);
    const auto take_peak = [&] {
        const double rise = static_cast<double>(pool.statistics().peak) - before;
        pool.reset_peak();
        return rise;
    };
    pool.reset_peak();
    loss();
    sizes.live = take_peak();

    std::uint64_t last_reader = 0;
    const auto count_products = [&](const node& reader, index_t) {
        if (std::exchange(last_reader, reader.serial) != reader.serial)
            sizes.multiply_adds += multiply_adds(reader);
    };
    const auto measured_loss = [&] {
        ndarray value = loss();
        sizes.kept = static_cast<double>(pool.statistics().used) - before;
        return value;
    };
    const auto parameters = network.parameters();
    run_training_pass({parameters.begin(), parameters.end()}, measured_loss,
                      {.listener = count_products});
    sizes.training_peak = take_peak();
    return sizes;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::plan::inline TESSEL_ARRAYS {

/// Describes a module by calling `loss()`, which takes `rows` samples through it, for inference and
/// for training. A job's batch then counts such samples. The model is left as it was, and no other
/// thread may use the device's pool meanwhile. Describe it before freezing it or adding adapters.
inline model from_module(const nn::module& network, const detail::loss_function& loss,
                         index_t rows) {
    if (rows < 1) detail::fail("from_module", "the sample cannot have ", rows, " rows");
    const dtype type = network.type();
    if (type == dtype::f64) detail::fail("from_module", "there are no estimates for doubles");
    model m{.parameters = static_cast<double>(network.parameter_count()),
            .beside_quantized = type == dtype::f32   ? precision::f32
                                : type == dtype::f16 ? precision::f16
                                                     : precision::bf16,
            .usual_recipe = recipe::nn,
            .left_out = {"the batch itself", "buffers", "attention's time", "transfers"}};
    const detail::module_contents all = network.contents();
    for (const auto& p : all.parameters) {
        if (!p.trainable())
            detail::fail("from_module", p.name, " is frozen; describe the model before that");
    }
    for (const auto& named : all.linears) {
        const auto shape =
            std::visit([](const auto* layer) { return layer->shape(); }, named.second);
        m.matrices.push_back({static_cast<double>(shape[1]), static_cast<double>(shape[0])});
        m.in_matrices += static_cast<double>(shape[0] * shape[1]);
    }

    const auto put_back = detail::snapshot_of(network);
    detail::pass_sizes sizes;
    try {
        sizes = detail::measure_passes(network, loss);
    } catch (...) {
        put_back();
        throw;
    }
    put_back();
    const double per_value = static_cast<double>(rows) * static_cast<double>(size_of(type));
    m.plain = {.live = sizes.live / per_value,
               .kept = sizes.kept / per_value,
               .backward = (sizes.training_peak - sizes.kept) / per_value};
    m.adapted = m.quantized = m.plain;
    m.multiplied = sizes.multiply_adds / static_cast<double>(rows);
    m.reused = std::max(m.multiplied - m.parameters, 0.0);
    m.launches = sizes.launches;
    return m;
}

} // namespace tessel::plan::inline TESSEL_ARRAYS

#include <tessel/core/pop_macros.inc>
