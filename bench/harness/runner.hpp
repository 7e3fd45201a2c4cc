#pragma once

#include "harness/registry.hpp"

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace benchmark {
class State;
}

namespace bench {

/// Times jobs, holding the problem and the jobs of one case at a time.
class runner {
public:
    /// With `steady`, each job starts on an idle machine and is warmed up.
    explicit runner(bool steady) : steady_(steady) {}

    void measure(benchmark::State& state, const std::string& name, const case_entry& entry,
                 const detail::make_job& make);

    /// Why benchmarks failed, by name.
    const std::map<std::string, std::string>& failures() const { return failures_; }

private:
    struct open_case {
        const case_entry* entry;
        std::shared_ptr<void> problem;
        std::map<std::string, job> jobs = {};
        const job* last_run = nullptr;
        std::string reference_name = {};
        std::vector<float> reference = {};
    };

    const job& prepare(const std::string& name, const case_entry& entry,
                       const detail::make_job& make);
    void check(const std::string& name, const job& candidate);

    bool steady_;
    std::optional<open_case> case_;
    std::map<std::string, std::string> failures_;
};

} // namespace bench
