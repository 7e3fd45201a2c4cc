// The answer for programs, in bytes and seconds. What is not known is null.
#pragma once

#include "answer.hpp"

#include <nlohmann/json.hpp>

namespace example {

using json = nlohmann::ordered_json;

template <class T>
json or_null(const std::optional<T>& value) {
    return value ? json(*value) : json();
}

inline json json_of(const plan::footprint& f) {
    json all;
    for (const auto& [label, key, bytes] : memory_items) all[key] = f.*bytes;
    all["total"] = f.total();
    return all;
}

inline json json_of(const placement& p) {
    json all;
    all["name"] = p.device().name;
    all["source"] = source_of(p.device());
    all["memory_bytes"] = p.device().memory_bytes;
    all["fits"] = p.runs();
    if (!p.runs()) {
        all["obstacle"] = p.obstacle;
        return all;
    }
    all["needed"] = p.job.devices;
    all["scale"] = p.scale();
    all["batch"] = p.job.batch;
    all["tokens_per_second"] = p.tokens_per_second;
    all["bound"] = to_string(p.step.bound_by());
    json& step = all["step_seconds"];
    step["compute"] = p.step.compute;
    step["memory"] = p.step.memory;
    step["transfer"] = p.step.transfer;
    step["launch"] = p.step.launch;
    return all;
}

inline json json_of(const outcome& o) {
    json all;
    all["seconds"] = o.seconds;
    all["host_seconds"] = o.host_seconds;
    all["speed_up"] = o.speed_up;
    all["all_reduce_seconds"] = o.exchange_seconds;
    all["decode_ceiling"] = or_null(o.decode_ceiling);
    all["break_even_batch"] = or_null(o.break_even);
    all["break_even_batch_with_upload"] = or_null(o.break_even_with_upload);
    all["cost"] = or_null(o.cost);
    all["kilowatt_hours"] = or_null(o.kilowatt_hours);
    return all;
}

inline void print_json(const question& q, const answer& a) {
    json all;
    all["parameters"] = q.model.parameters;
    all["task"] = name_in(task_names, q.job.task);
    all["dtype"] = to_string(q.job.weights);
    all["recipe"] = name_in(recipe_names, q.job.recipe.value_or(q.model.usual_recipe));
    all["sharding"] = name_in(sharding_names, q.job.sharding);
    all["batch"] = q.job.batch;
    all["context"] = q.job.context;
    all["tokens"] = q.tokens;
    all["memory"] = json_of(a.whole);
    all["memory_of_each"] = json_of(a.each);
    all["left_out"] = left_out_of(q);
    if (q.memory_bytes) {
        all["given_memory"]["bytes"] = *q.memory_bytes;
        all["given_memory"]["needed"] = or_null(
            devices_needed(q.model, q.job, *q.memory_bytes, a.chosen.device().workspace_bytes));
    }
    all["scale"] = a.scale();
    all["cpu"] = json_of(a.cpu);
    for (const placement& p : a.gpus) all["gpus"].push_back(json_of(p));
    all["chosen"] = json_of(a.chosen);
    all["job"] = a.result ? json_of(*a.result) : json();
    all["amdahl_limit"] = plan::amdahl(q.host_share.value_or(0)); // infinity is written as null
    std::puts(all.dump(1, ' ', false, json::error_handler_t::replace).c_str());
}

} // namespace example
