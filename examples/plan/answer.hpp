// The job on each device, and on the one GPU that is looked at more closely.
#pragma once

#include "question.hpp"

#include <tessel/plan/step.hpp>

namespace example {

inline constexpr index_t gpus_in_a_host = 8;

struct memory_item {
    const char* label;
    const char* key;
    double plan::footprint::* bytes;
};

inline constexpr memory_item memory_items[] = {
    {"weights", "weights", &plan::footprint::weights},
    {"master copy", "master", &plan::footprint::master},
    {"gradients", "gradients", &plan::footprint::gradients},
    {"optimizer state", "optimizer", &plan::footprint::optimizer},
    {"activations", "activations", &plan::footprint::activations},
    {"KV cache", "kv_cache", &plan::footprint::kv_cache},
    {"workspace", "workspace", &plan::footprint::workspace}};

/// The job on as many devices of one kind as it takes.
struct placement {
    gpu hardware;
    plan::job job;
    plan::link link = {};
    std::string obstacle = {}; ///< why it cannot run there, if so
    plan::duration step = {};
    double tokens_per_second = 0;

    const plan::device& device() const { return hardware.device; }
    bool runs() const { return obstacle.empty(); }

    std::string scale() const {
        if (!device().is_gpu) return "a CPU";
        if (job.devices == 1) return "one GPU";
        return job.devices <= gpus_in_a_host ? "one host" : "a cluster";
    }
};

inline plan::link link_between(const gpu& g, index_t devices, std::optional<double> rate) {
    constexpr plan::link network{50e9, 5e-6}; // 400 Gb/s for each GPU
    const plan::link usual = devices > gpus_in_a_host ? network : plan::link{g.peer_rate, 1e-6};
    return {rate.value_or(usual.rate), usual.latency};
}

/// The item that is largest on each device when there are very many.
inline const char* largest_undivided(const question& q) {
    plan::job spread = q.job;
    spread.devices = index_t{1} << 20;
    const plan::footprint each = memory_of(q.model, spread);
    const auto bytes = [&](const memory_item& item) { return each.*item.bytes; };
    return std::ranges::max(memory_items, {}, bytes).label;
}

inline placement place(const question& q, const gpu& hardware, std::optional<index_t> devices) {
    placement p{hardware, q.job};
    const plan::device& d = p.device();
    if (!devices) devices = devices_needed(q.model, q.job, d.memory_bytes, d.workspace_bytes);
    p.job.devices = devices.value_or(1);
    if (p.job.sharding != plan::sharding::layers) // so that none of them idles
        p.job.batch = tessel::detail::round_up(p.job.batch, p.job.devices);
    p.link = link_between(hardware, p.job.devices, q.link_rate);
    if (!d.flops.contains(q.job.weights)) {
        p.obstacle = concat("has no ", q.job.weights);
        return p;
    }
    if (memory_of(q.model, p.job, d.workspace_bytes).total() > d.memory_bytes) {
        p.obstacle = "does not fit";
        if (!devices)
            p.obstacle += concat(", however many there are, because of the ", largest_undivided(q));
    }
    p.step = time_of(q.model, p.job, d, p.link);
    const auto length =
        static_cast<double>(q.job.task == plan::task::inference ? 1 : q.job.context);
    p.tokens_per_second = static_cast<double>(p.job.batch) * length / p.step.seconds();
    return p;
}

/// The finished job on the chosen GPUs.
struct outcome {
    double speed_up = 0; ///< over the CPU, with the host's share counted
    double seconds = 0;
    double host_seconds = 0;     ///< of those
    double exchange_seconds = 0; ///< of a step
    std::optional<double> decode_ceiling, cost, kilowatt_hours;
    std::optional<index_t> break_even, break_even_with_upload;
};

struct answer {
    placement cpu;
    std::vector<placement> gpus;
    placement best;
    placement chosen;      ///< the one that was named, or else the best
    plan::footprint whole; ///< on one device
    plan::footprint each;  ///< on each of the chosen GPUs
    std::optional<outcome> result;

    /// The least that will do.
    std::string scale() const {
        for (const placement* p : {&cpu, &chosen, &best}) {
            if (p->runs()) return p->scale();
        }
        return "none of these devices";
    }
};

inline outcome outcome_of(const question& q, const placement& cpu, const placement& gpus) {
    const plan::model& m = q.model;
    const auto devices = static_cast<double>(gpus.job.devices);
    const double host_share = q.host_share.value_or(0);
    const double cpu_seconds = q.tokens / cpu.tokens_per_second / (1 - host_share);
    outcome o;
    o.speed_up = plan::amdahl(host_share, gpus.tokens_per_second / cpu.tokens_per_second);
    o.seconds = cpu_seconds / o.speed_up;
    o.host_seconds = cpu_seconds * host_share;
    o.exchange_seconds = exchange_seconds(m, gpus.job, gpus.link);
    if (q.job.task == plan::task::inference)
        o.decode_ceiling = decode_ceiling(m, gpus.job, gpus.device());
    const double device_hours = devices * o.seconds / 3600;
    if (q.price_per_hour) o.cost = *q.price_per_hour * device_hours;
    if (const double watts = q.watts.value_or(gpus.hardware.watts); watts > 0)
        o.kilowatt_hours = watts / 1000 * device_hours;
    o.break_even = break_even_batch(m, gpus.job, cpu.device(), gpus.device(), gpus.link);
    o.break_even_with_upload =
        break_even_batch(m, gpus.job, cpu.device(), gpus.device(), gpus.link, 1);
    return o;
}

/// Unless one is named: a measured GPU, or else the smallest of those of which it takes fewest.
/// If none will do, the largest.
inline std::size_t choose(const std::vector<placement>& gpus) {
    const auto rank = [](const placement& p) {
        return std::tuple(!p.runs(), !p.hardware.runs_tessel,
                          p.runs() ? 0 : -p.device().memory_bytes, !p.device().measured,
                          p.job.devices);
    };
    return std::min_element(gpus.begin(), gpus.end(),
                            [&](const auto& a, const auto& b) { return rank(a) < rank(b); }) -
           gpus.begin();
}

inline answer answer_to(const question& q, plan::device cpu, std::vector<gpu> gpus) {
    if (!cpu.flops.contains(plan::precision::tf32) && cpu.flops.contains(plan::precision::f32))
        cpu.flops[plan::precision::tf32] = cpu.flops[plan::precision::f32]; // as `dense` takes it
    const std::size_t named = q.gpu ? find_gpu(gpus, *q.gpu) : 0;
    if (q.gpu && q.memory_bytes) gpus[named].device.memory_bytes = *q.memory_bytes;

    answer a;
    a.cpu = place(q, {cpu}, 1);
    for (const gpu& g : gpus) a.gpus.push_back(place(q, g, q.devices));
    a.best = a.gpus[choose(a.gpus)];
    a.chosen = q.gpu ? a.gpus[named] : a.best;
    const double workspace = a.chosen.device().workspace_bytes;
    a.whole = memory_of(q.model, q.job, workspace);
    a.each = memory_of(q.model, a.chosen.job, workspace);
    if (a.chosen.runs() && a.cpu.tokens_per_second > 0) a.result = outcome_of(q, a.cpu, a.chosen);
    return a;
}

inline const char* source_of(const plan::device& d) {
    return d.measured ? "measured" : "data sheet";
}

inline std::vector<std::string> left_out_of(const question& q) {
    std::vector<std::string> all = q.model.left_out;
    if (q.job.task != plan::task::lora) std::erase(all, "LoRA adapters");
    if (q.job.task != plan::task::inference) std::erase(all, "the KV cache");
    if (q.job.sharding != plan::sharding::layers)
        std::erase(all, "the traffic between split layers");
    if (q.job.task == plan::task::inference) all.emplace_back("the time to read prompts");
    all.emplace_back("the driver's own memory");
    return all;
}

} // namespace example
