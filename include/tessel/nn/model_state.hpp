// A model's weights on their way to and from files. `Contents` is an `nn::inventory`, or its like.
#pragma once

#include <tessel/nn/checkpoint.hpp>

#include <set>
#include <string>

namespace tessel::detail {

/// The model's own values of the tensors that its adapters' folder has replaced, by their names.
using replaced_tensors = std::map<std::string, array>;

/// What a model's keys start with in a checkpoint.
inline constexpr const char* model_prefix = "model.";

/// Loading from a checkpoint also clears the gradients, which belong to the run that it ends.
template <class Contents>
TESSEL_OUTLINE state_list weight_entries(const Contents& all, bool in_checkpoint) {
    const std::string prefix = in_checkpoint ? model_prefix : "";
    state_list entries;
    append_state(entries, prefix, all.constants);
    for (const auto& p : all.parameters) {
        state_entry& entry = entries.emplace_back(p.state(prefix + p.name));
        entry.settings = p.settings;
        if (in_checkpoint) entry.after_load = [p] { p.zero_gradient(); };
    }
    return entries;
}

template <class Contents>
state_list checkpoint_entries(const Contents& all) {
    state_list entries = weight_entries(all, true);
    append_state(entries, model_prefix, all.counters);
    return entries;
}

/// Sets the weights from a `state_dict` or from a checkpoint.
template <class Contents>
void load_model(const array_file& file, const Contents& all) {
    if (!is_checkpoint(file)) return load_state(file, weight_entries(all, false));
    check_state(file, checkpoint_entries(all), model_prefix);
    load_entries(file, weight_entries(all, true));
}

template <class Contents>
load_report load_what_fits(const array_file& file, const Contents& all) {
    const bool in_checkpoint = is_checkpoint(file);
    state_list entries = weight_entries(all, in_checkpoint);
    load_report report = keep_fitting(file, entries, in_checkpoint ? model_prefix : "");
    std::set<std::string> counters; // which `load_model` also passes over
    for (const state_entry& e : all.counters) counters.insert(model_prefix + e.name);
    std::erase_if(report.unused, [&](const std::string& key) { return counters.contains(key); });
    load_entries(file, std::move(entries));
    return report;
}

} // namespace tessel::detail
