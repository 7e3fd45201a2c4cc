// The time of a job's step: an update in training, and in inference a batch, or one more token for
// each of its sequences.
#pragma once

#include <tessel/plan/memory.hpp>
#include <tessel/plan/roofline.hpp>

namespace tessel::plan {

/// One device's share of a step.
struct step_work {
    work products;
    work attention;
    work update;
};

/// Decoding is taken at its slowest, with a full cache.
inline step_work work_of(const model& m, const job& j) {
    const detail::device_share share(m, j);
    const footprint held = memory_of(m, j);
    const bool decodes = m.takes_tokens && !share.trains;
    const double rows = share.batch * (decodes ? 1 : share.context);
    // A pass for the forward direction, one for the inputs' gradients, and one for the weights'.
    const double passes = j.task == task::training ? 3 : j.task == task::lora ? 2 : 1;
    const double mine = 1 / share.layer_parts;

    const double weights = m.in_matrices * bytes_of(j.weights) +
                           (m.multiplied - m.reused - m.in_matrices) * bytes_of(share.tables);
    // Each value is written once and read once.
    const double values = 2 * rows * share.row.kept * bytes_of(share.values);
    const double cache = decodes ? rows * share.window * m.cached * bytes_of(share.cache) : 0;
    // In training, the tokens that come before a whole window attend to half of one on average.
    const double keys = share.window * (decodes ? 1 : 1 - share.window / share.context / 2);
    const double state = held.gradients + held.optimizer +
                         (j.task == task::training ? held.weights + held.master : 0);
    const double touched = (weights + cache) * mine + (share.trains ? state + held.activations : 0);

    return {.products = {.precision = j.weights,
                         .flops = 2 * rows * (passes * m.multiplied + 3 * share.adapters) * mine,
                         .bytes = passes * (weights * mine + values),
                         .working_set = touched,
                         .transferred = rows * m.crossing_bytes,
                         .launches = passes * m.launches},
            .attention = {.precision = share.cache,
                          .flops = (share.trains ? 3 : 1) * 4 * rows * keys * m.attended * mine,
                          .bytes = cache * mine,
                          .working_set = touched,
                          .launches = 0},
            .update = {
                .bytes = 2 * state, .working_set = touched, .launches = share.trains ? 2.0 : 0.0}};
}

/// The time that a step spends in collectives: all-reducing rows or gradients, and gathering
/// weights.
inline double exchange_seconds(const model& m, const job& j, const link& between) {
    const detail::device_share share(m, j);
    const auto all_reduce = [&](double bytes) {
        return bytes > 0 ? all_reduce_seconds(bytes, j.devices, between) : 0;
    };
    const double passes = share.trains ? 2 : 1;
    if (j.sharding == sharding::layers) {
        const double rows = share.batch * (m.takes_tokens && !share.trains ? 1 : share.context);
        return passes * m.exchanges * all_reduce(rows * m.width * bytes_of(share.values));
    }
    const footprint held = memory_of(m, j);
    if (j.sharding != sharding::weights) return all_reduce(held.gradients);
    // An all-gather or a reduce-scatter costs half as much as an all-reduce.
    return (passes * all_reduce(held.weights * share.weight_parts) +
            all_reduce(held.gradients * share.weight_parts)) /
           2;
}

/// Several devices need the link `between` them. What they exchange counts as transfer, and is
/// taken not to overlap their kernels.
inline duration time_of(const model& m, const job& j, const device& d, const link& between = {}) {
    const step_work step = work_of(m, j);
    duration total{.transfer = exchange_seconds(m, j, between)};
    for (const work& part : {step.products, step.attention, step.update}) total += time_of(part, d);
    return total;
}

/// An upper bound on decoded tokens a second, from the time to read the weights and KV caches once.
inline double decode_ceiling(const model& m, job j, const device& d) {
    if (!(d.memory_bandwidth() > 0)) detail::fail("plan", "the device has no memory bandwidth");
    j.task = task::inference;
    const step_work step = work_of(m, j);
    const double bytes = step.products.bytes + step.attention.bytes;
    return static_cast<double>(j.batch) * d.bandwidth_for(bytes) / bytes;
}

/// The least batch for which a step is faster on `gpu`, including its rows' transfers, than on
/// `cpu`. The weights' upload counts too, spread over `steps`. It does not check that the batch
/// fits.
inline std::optional<index_t>
break_even_batch(const model& m, job j, const device& cpu, const device& gpu,
                 const link& between = {}, double steps = std::numeric_limits<double>::infinity()) {
    if (!(steps >= 1)) detail::fail("break_even_batch", "a job cannot have ", steps, " steps");
    const footprint held = memory_of(m, j);
    const work upload{.transferred = (held.weights + held.master) / steps, .launches = 0};
    return detail::first_count_where([&](index_t batch) {
        j.batch = batch;
        job alone = j;
        alone.devices = 1;
        return time_of(m, j, gpu, between).seconds() + time_of(upload, gpu).seconds() <
               time_of(m, alone, cpu).seconds();
    });
}

} // namespace tessel::plan
