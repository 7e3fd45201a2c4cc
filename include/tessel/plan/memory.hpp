// The memory that a job takes at its peak.
#pragma once

#include <tessel/plan/job.hpp>

namespace tessel::plan {

/// Bytes on each device.
struct footprint {
    double weights = 0;
    double master = 0; ///< float copies of 16-bit weights
    double gradients = 0;
    double optimizer = 0;
    double activations = 0;
    double kv_cache = 0;
    double workspace = 0;

    /// The memory that depends on neither the batch nor the context.
    double state() const { return weights + master + gradients + optimizer; }
    double total() const { return state() + activations + kv_cache + workspace; }
};

} // namespace tessel::plan

namespace tessel::detail {

/// How many rows pass through the model at once. A prompt is processed in chunks, as in `generate`.
inline double rows_at_once(const plan::model& m, const device_share& share) {
    constexpr double prompt_piece = 512;
    const double all = share.batch * share.context;
    if (share.trains || !m.takes_tokens) return all;
    return std::clamp(prompt_piece, share.batch, all);
}

inline double activation_bytes(const plan::model& m, const plan::job& j,
                               const device_share& share) {
    const double rows = rows_at_once(m, share);
    const double size = bytes_of(share.values);
    if (!share.trains && !m.takes_tokens) return rows * share.row.live * size;
    if (!share.trains)
        return (rows * share.row.live + share.batch * m.logits) * std::max(size, 4.0);
    // Each adapter saves a row of `lora_rank` values. The 1 is for the gradient of such a row,
    // which only one adapter holds at a time.
    double adapters = 1;
    for (const auto& w : m.matrices) adapters += w.count;
    const double low_rank =
        j.task == plan::task::lora ? adapters * static_cast<double>(j.lora_rank) : 0;
    return rows * (share.row.kept + low_rank + share.row.backward) * size;
}

/// Temporary copies: a GEMM's input converted to the weights' type, quantised weights expanded for
/// the backward pass, and sharded weights that have been gathered.
inline double staging_bytes(const plan::model& m, const plan::job& j, const device_share& share) {
    // Bytes for each int8 input, with its block's scale and sum.
    constexpr double rounded_input = 1.25;
    constexpr double slab = 1 << 20; // how many weights are dequantised at a time
    double deepest = 0;
    double largest = 0;
    for (const auto& w : m.matrices) {
        deepest = std::max(deepest, w.inputs);
        largest = std::max(largest, w.inputs * w.outputs);
    }
    const double inputs = rows_at_once(m, share) * deepest;
    const double size = bytes_of(share.values);
    const bool gathers = share.weight_parts > share.layer_parts;
    const double gathered = gathers ? largest * bytes_of(j.weights) : 0;
    if (is_quantized(j.weights)) {
        const double expanded = std::min(slab, largest) - rows_at_once(m, share) * share.row.freed;
        if (share.trains) return gathered + std::max(expanded, 0.0) * size;
        // With int4, a language model also scales the result of each norm into a float copy.
        const bool balances = m.takes_tokens && j.weights == plan::precision::int4;
        const double balanced = balances ? rows_at_once(m, share) * m.width : 0;
        return gathered + std::max(inputs * rounded_input, balanced * (4 + rounded_input));
    }
    return gathered + (!share.trains && m.takes_tokens && size < 4 ? inputs * size : 0);
}

} // namespace tessel::detail

namespace tessel::plan {

/// `product_workspace` is the device's `workspace_bytes`. See also the model's `left_out`.
inline footprint memory_of(const model& m, const job& j, double product_workspace = 0) {
    const detail::device_share share(m, j);
    const double size = bytes_of(share.values);
    const double wide = std::max(size, 4.0);
    const bool quantized = is_quantized(j.weights);
    const double floats =
        m.parameters + share.adapters - (quantized ? m.in_matrices + m.in_tables : 0);
    const double codes = m.in_matrices * bytes_of(j.weights) + m.in_tables * bytes_of(share.tables);
    const double masters = share.recipe == recipe::nn       ? floats
                           : share.recipe == recipe::master ? share.trainable
                                                            : 0;
    const double state_parts = j.sharding == sharding::batch ? 1 : static_cast<double>(j.devices);
    const double master_parts = share.recipe == recipe::nn ? share.weight_parts : state_parts;
    // The kernels for quantised weights read them where they are.
    const double scratch = quantized && !share.trains ? 0 : product_workspace;
    const double cached_tokens = share.trains ? 0 : share.requests * share.window;
    return {.weights = (floats * size + (quantized ? codes : 0)) / share.weight_parts,
            .master = size < wide ? masters * wide / master_parts : 0,
            .gradients =
                share.trainable * (share.recipe == recipe::nn ? wide : size) / share.weight_parts,
            .optimizer = share.trainable * j.moments * wide / state_parts,
            .activations = detail::activation_bytes(m, j, share),
            .kv_cache = cached_tokens * m.cached * bytes_of(share.cache) / share.layer_parts,
            .workspace = scratch + detail::staging_bytes(m, j, share)};
}

/// The fewest devices with `memory_bytes` each that hold the job, sharded as it says. The result is
/// empty if the memory that is not divided among devices is already too large.
inline std::optional<index_t> devices_needed(const model& m, job j, double memory_bytes,
                                             double product_workspace = 0) {
    return detail::first_count_where([&](index_t count) {
        j.devices = count;
        return memory_of(m, j, product_workspace).total() <= memory_bytes;
    });
}

} // namespace tessel::plan
