// What the command line asks.
#pragma once

#include "gpus.hpp"
#include "model_config.hpp"

#include <tessel/plan/job.hpp>

namespace example {

using tessel::index_t;
using tessel::detail::concat;

inline const std::vector<std::string> task_names{"inference", "training", "lora"};
inline const std::vector<std::string> recipe_names{"lean", "master", "nn"};
inline const std::vector<std::string> sharding_names{"batch", "optimizer", "weights", "layers"};

template <class Enum>
const std::string& name_in(const std::vector<std::string>& names, Enum value) {
    return names.at(static_cast<std::size_t>(value));
}

struct question {
    plan::model model;
    plan::job job; ///< on one device
    std::optional<index_t> devices;
    std::optional<std::string> gpu;
    std::optional<double> memory_bytes, link_rate, host_share, price_per_hour, watts;
    double tokens = 0; ///< of the finished job
};

/// The option's value as `read` gives it, if there is one.
template <class Read>
auto option(command_line& arguments, const std::string& name, const Read& read) {
    const auto typed = arguments.text(name);
    return typed ? std::optional(read(name, *typed)) : std::nullopt;
}

/// The enumerator at the place of the name that was typed, in any letter case.
template <class Enum>
Enum read_choice(const std::vector<std::string>& names, const std::string& name,
                 const std::string& typed) {
    const auto found = std::find(names.begin(), names.end(), in_lower_case(typed));
    if (found != names.end()) return static_cast<Enum>(found - names.begin());
    std::string all;
    for (const std::string& known : names) all += (all.empty() ? "" : ", ") + known;
    throw usage_error(name + " takes one of " + all + ", not \"" + typed + '"');
}

template <class Enum>
Enum choice(command_line& arguments, const std::string& name, const std::vector<std::string>& names,
            Enum fallback) {
    const auto typed = arguments.text(name);
    return typed ? read_choice<Enum>(names, name, *typed) : fallback;
}

inline plan::precision read_precision(const std::string& name, const std::string& typed) {
    static const std::map<std::string, std::string> other_names{
        {"float64", "f64"}, {"fp64", "f64"}, {"float32", "f32"},  {"fp32", "f32"},
        {"float16", "f16"}, {"fp16", "f16"}, {"bfloat16", "bf16"}};
    std::vector<std::string> names;
    names.reserve(plan::precisions.size());
    for (const plan::precision p : plan::precisions) names.push_back(to_string(p));
    const auto other = other_names.find(in_lower_case(typed));
    return read_choice<plan::precision>(names, name,
                                        other != other_names.end() ? other->second : typed);
}

inline double read_parameters(const std::string& name, const std::string& typed) {
    const double count = read_count(name, typed);
    if (count >= 1000) return count;
    throw usage_error(name + " \"" + typed +
                      "\" is ambiguous; it takes a count with its unit, such as 70B or 135M");
}

inline double read_watts(const std::string& name, const std::string& typed) {
    return quantity(name, typed, "a power such as 350 or 350W").in({{"", 1}, {"w", 1}}, 1e6);
}

/// Reads the model, and chooses a context that it has.
inline void read_model(command_line& arguments, question& q) {
    constexpr index_t usual_context = 2048;
    const auto count = option(arguments, "--params", read_parameters);
    const auto context = option(arguments, "--context", read_length);
    const auto config = arguments.text("--config");
    if (!config) {
        if (!count) throw usage_error("--params or --config is missing");
        q.model = plan::from_parameters(*count);
        q.job.context = context.value_or(usual_context);
        return;
    }
    std::filesystem::path path = *config;
    if (std::filesystem::is_directory(path)) path /= "config.json";
    const model_config c = read_model_config(path);
    q.model = plan::from_decoder({c.vocabulary, c.width, c.hidden_width, c.layers, c.heads,
                                  c.key_heads, c.head_size, c.tied_embedding, c.sliding_window});
    q.job.context = context.value_or(std::min(usual_context, c.context));
    // A model's name rounds its size, as "1B" does 1.24 billion.
    if (count && std::abs(std::log(*count / q.model.parameters)) > std::log(1.3)) {
        throw usage_error(concat("--params is ", *count, ", but ", path.string(), " describes ",
                                 q.model.parameters, " parameters; give one of the two"));
    }
}

inline question read_question(command_line& arguments) {
    question q;
    read_model(arguments, q);
    plan::job& job = q.job;
    job.task = choice(arguments, "--task", task_names, plan::task::inference);
    const bool trains = job.task != plan::task::inference;
    job.weights = option(arguments, "--dtype", read_precision).value_or(job.weights);
    job.recipe = choice(arguments, "--recipe", recipe_names, plan::recipe::master);
    job.sharding = choice(arguments, "--shard", sharding_names,
                          trains ? plan::sharding::weights : plan::sharding::layers);
    job.requests = option(arguments, "--requests", read_length).value_or(0);
    job.batch =
        option(arguments, "--batch", read_length).value_or(std::max<index_t>(job.requests, 1));
    job.lora_rank = option(arguments, "--rank", read_length).value_or(job.lora_rank);
    if (trains && job.requests > 0) throw usage_error("--requests is for inference; use --batch");

    q.devices = option(arguments, "--devices", read_length);
    q.gpu = arguments.text("--gpu");
    q.memory_bytes = option(arguments, "--memory", [](const auto& name, const auto& typed) {
        return read_bytes(name, typed);
    });
    q.link_rate = option(arguments, "--link", [](const auto& name, const auto& typed) {
        return read_bytes(name, typed, "/s");
    });
    q.host_share = option(arguments, "--host-share", read_share);
    if (q.host_share == 1.0) throw usage_error("--host-share of 1 leaves nothing for a GPU");
    q.price_per_hour = option(arguments, "--price-per-hour", read_price);
    q.watts = option(arguments, "--watts", read_watts);
    q.tokens = option(arguments, "--tokens", read_count).value_or(trains ? 1e9 : 1e6);
    return q;
}

} // namespace example
