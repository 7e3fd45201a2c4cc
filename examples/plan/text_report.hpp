// The answer for people.
#pragma once

#include "answer.hpp"

namespace example {

/// Three digits or more, with commas between thousands: 0.0336, 8.44, 140, 1,120.
inline std::string figure(double x) {
    if (x < 999.5) return tessel::detail::formatted(x == 0 || x >= 1e-4 ? "%.3g" : "%.1e", x);
    if (x >= 1e15) return tessel::detail::formatted("%.3g", x);
    std::string digits = std::to_string(std::llround(x));
    for (std::size_t at = digits.size(); at > 3;) digits.insert(at -= 3, ",");
    return digits;
}

/// In the largest of the rising `units` of which it is at least one.
inline std::string in_units(double x, std::initializer_list<std::pair<double, const char*>> units) {
    const auto* unit = units.begin();
    while (unit + 1 != units.end() && x >= unit[1].first) ++unit;
    return figure(x / unit->first) + unit->second;
}

inline std::string count_text(double x) {
    return in_units(x, {{1, ""}, {1e3, "K"}, {1e6, "M"}, {1e9, "B"}, {1e12, "T"}});
}

inline std::string time_text(double seconds) {
    return in_units(
        seconds,
        {{1e-6, " us"}, {1e-3, " ms"}, {1, " s"}, {60, " min"}, {3600, " h"}, {86400, " days"}});
}

template <class... Parts>
void say(const Parts&... parts) {
    std::puts(concat(parts...).c_str());
}

inline void print_device(const plan::device& d) {
    say(d.name, " (", source_of(d), "), with ", figure(d.memory_bytes / 1e9), " GB");
    for (const auto& [p, rate] : d.flops)
        say("  products in ", p, ": ", figure(rate / 1e9), " GFLOP/s");
    for (const auto& [bytes, rate] : d.bandwidths)
        say("  reading ", figure(bytes / 1e6), " MB: ", figure(rate / 1e9), " GB/s");
    if (d.is_gpu) {
        say("  transfers: ", figure(d.pinned_rate / 1e9), " GB/s pinned, ",
            figure(d.pageable_rate / 1e9), " GB/s pageable");
    }
    say("  a launch: ", time_text(d.launch_seconds));
}

inline std::string recipe_text(const plan::job& job) {
    if (!is_quantized(job.weights) && bytes_of(job.weights) >= 4)
        return concat("weights, gradients and two moments in ", job.weights);
    constexpr std::array texts{"16-bit weights and gradients, and float moments",
                               "16-bit weights and gradients, float moments and master weights",
                               "16-bit weights; float gradients, moments and master weights"};
    return texts.at(static_cast<std::size_t>(job.recipe.value_or(plan::recipe::master)));
}

inline void print_recipes(const question& q) {
    if (q.job.task == plan::task::inference && q.job.recipe != plan::recipe::nn) return;
    say("\nRecipes for what trains, and the GB of weights, gradients and state with each:");
    plan::job other = q.job;
    for (const auto recipe : {plan::recipe::lean, plan::recipe::master, plan::recipe::nn}) {
        other.recipe = recipe;
        std::printf("  %-5s %-7s %9s  %s\n", recipe == q.job.recipe ? "used:" : "",
                    name_in(recipe_names, recipe).c_str(),
                    figure(memory_of(q.model, other).state() / 1e9).c_str(),
                    recipe_text(other).c_str());
    }
}

inline void print_memory(const question& q, const answer& a) {
    const bool is_shared = a.chosen.job.devices > 1;
    const auto row = [&](const char* label, const std::string& whole, const std::string& each) {
        std::printf("%-18s %13s", label, whole.c_str());
        if (is_shared) std::printf(" %13s", each.c_str());
        std::putchar('\n');
    };
    row("\nMemory in GB      ", "on one device", concat("each of ", a.chosen.job.devices));
    for (const auto& [label, key, bytes] : memory_items) {
        row(concat("  ", label).c_str(), figure(a.whole.*bytes / 1e9), figure(a.each.*bytes / 1e9));
    }
    row("  total", figure(a.whole.total() / 1e9), figure(a.each.total() / 1e9));
    std::string left_out;
    for (const std::string& item : left_out_of(q))
        left_out += (left_out.empty() ? "" : ", ") + item;
    say("Left out: ", left_out, ".");
    if (q.model.matrices.empty()) say("A bare count has no shapes; --config gives them.");
    if (!q.memory_bytes) return;
    const auto needed =
        devices_needed(q.model, q.job, *q.memory_bytes, a.chosen.device().workspace_bytes);
    say("Devices of ", figure(*q.memory_bytes / 1e9),
        " GB needed: ", needed ? concat(*needed) : "no number will do", ".");
}

inline void print_placements(const question& q, const answer& a) {
    int width = static_cast<int>(a.cpu.device().name.size());
    for (const placement& p : a.gpus)
        width = std::max(width, static_cast<int>(p.device().name.size()));
    std::printf("\n%-*s %-10s %6s %7s  %-9s %11s  %s\n", width, "Device", "figures", "GB", "needed",
                "that is", "tokens/s", "bound by");
    const auto row = [&](const placement& p) {
        const plan::device& d = p.device();
        std::printf("%-*s %-10s %6s ", width, d.name.c_str(), source_of(d),
                    figure(d.memory_bytes / 1e9).c_str());
        if (!p.runs()) return say(" ", p.obstacle);
        std::printf("%7s  %-9s %11s  ", concat(p.job.devices).c_str(), p.scale().c_str(),
                    figure(p.tokens_per_second).c_str());
        say(p.step.bound_by(), p.hardware.runs_tessel ? "" : " (tessel does not run on it)");
    };
    row(a.cpu);
    for (const placement& p : a.gpus) row(p);
    say("Several devices divide the ", name_in(sharding_names, q.job.sharding),
        ". A data sheet's rates are peaks, which no job reaches;\na launch is assumed to take ",
        time_text(assumed_launch_seconds), " there.");
}

inline void print_outcome(const question& q, const answer& a, const outcome& o) {
    const placement& p = a.chosen;
    const auto from = [](std::optional<index_t> batch) {
        return batch ? concat("from a batch of ", *batch) : "at no batch size";
    };
    say("  A step with a batch of ", p.job.batch, " takes ", time_text(p.step.seconds()),
        ", bound by ", p.step.bound_by(), ":\n    compute ", time_text(p.step.compute), ", memory ",
        time_text(p.step.memory), ", transfer ", time_text(p.step.transfer), ", launch ",
        time_text(p.step.launch), ".");
    if (o.exchange_seconds > 0) {
        say("  Its all-reduces take ", time_text(o.exchange_seconds), " over a link of ",
            figure(p.link.rate / 1e9), " GB/s.");
    }
    if (o.decode_ceiling)
        say("  Memory bandwidth caps decoding at ", figure(*o.decode_ceiling), " tokens a second.");
    say("  With transfers counted it beats this CPU ", from(o.break_even),
        ";\n    if the weights are uploaded for a single step, ", from(o.break_even_with_upload),
        ".");
    say("  The job is ", figure(o.speed_up), " times as fast as on this CPU",
        a.cpu.runs() ? "." : ", if that had the memory.");
    say("  ", count_text(q.tokens), " tokens take ", time_text(o.seconds), ".");
    if (o.host_seconds > 0)
        say("  For ", time_text(o.host_seconds), " of that, the GPUs wait for this CPU.");
    if (o.kilowatt_hours)
        say("  Energy: ", figure(*o.kilowatt_hours), " kWh, at the GPUs' full power.");
    if (o.cost) {
        say("  Cost: ", figure(*o.cost), ", at ", q.price_per_hour.value_or(0),
            " an hour for each GPU.");
    }
}

inline void print_text(const question& q, const answer& a) {
    const plan::job& job = q.job;
    say(count_text(q.model.parameters), " parameters in ", job.weights, ": ",
        name_in(task_names, job.task),
        job.task == plan::task::lora ? concat(" of rank ", job.lora_rank) : "", ", a batch of ",
        job.batch, ", a context of ", job.context,
        job.requests > job.batch ? concat(", ", job.requests, " requests") : "");
    print_memory(q, a);
    print_recipes(q);
    print_placements(q, a);

    const placement& p = a.chosen;
    say("\nIt fits ", a.scale(), ".");
    if (p.runs()) {
        say("On ", p.job.devices, " x ", p.device().name, " (", source_of(p.device()),
            "), which is ", p.scale(), ":");
    } else {
        say(p.device().name, ": ", p.obstacle, ".");
        if (a.best.runs()) say("It runs on ", a.best.job.devices, " x ", a.best.device().name, ".");
    }
    if (a.result) print_outcome(q, a, *a.result);
    if (q.host_share > 0.0) {
        say("With ", figure(100 * q.host_share.value_or(0)),
            "% of its time on the host, the job is capped at ",
            figure(plan::amdahl(q.host_share.value_or(0))), " times, on any GPU.");
    }
}

} // namespace example
