#pragma once

#include "harness/registry.hpp"

#include <map>
#include <string>
#include <vector>

namespace bench {

/// Seconds a run, one value for each round, by the benchmark's name.
using timings = std::map<std::string, std::vector<double>>;

/// Prints, in Markdown, tessel's speed as a multiple of each peer's. Prints nothing if no case of
/// the group was timed.
void print_table(const std::string& name, const group_entry& group, const timings& times);

} // namespace bench
