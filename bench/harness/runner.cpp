#include "harness/runner.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <stdexcept>
#include <thread>

namespace bench {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

// Idle OpenMP, MKL and OpenBLAS threads spin for up to 200 ms, taking a core from whoever runs
// next. Telling them not to would slow the peers, so wait until the process stops using the CPU.
void let_threads_settle() {
    const auto deadline = clock::now() + 2s;
    std::clock_t before = 0;
    do {
        before = std::clock();
        std::this_thread::sleep_for(20ms);
    } while (std::clock() - before > CLOCKS_PER_SEC / 1000 && clock::now() < deadline);
}

// Wakes the job's threads and brings its data back into the caches.
void warm_up(const job& cold) {
    const auto end = clock::now() + 20ms;
    do {
        cold.run();
        cold.wait();
    } while (clock::now() < end);
}

bool agree(const std::vector<float>& a, const std::vector<float>& b, double tolerance) {
    float scale = 0;
    for (const float value : a) scale = std::max(scale, std::abs(value));
    return std::ranges::equal(
        a, b, [&](float x, float y) { return std::abs(x - y) <= tolerance * scale; });
}

} // namespace

void runner::measure(benchmark::State& state, const std::string& name, const case_entry& entry,
                     const detail::make_job& make) {
    try {
        if (!failures_.contains(name)) {
            const job& timed = prepare(name, entry, make);
            while (state.KeepRunningBatch(state.max_iterations)) {
                for (auto left = state.max_iterations; left > 0; --left) timed.run();
                timed.wait();
            }
            return;
        }
    } catch (const std::exception& error) {
        failures_.emplace(name, error.what());
    }
    state.SkipWithError(failures_.at(name).c_str());
}

const job& runner::prepare(const std::string& name, const case_entry& entry,
                           const detail::make_job& make) {
    if (!case_ || case_->entry != &entry) {
        case_.reset();
        case_ = open_case{&entry, entry.make()};
    }
    if (!case_->jobs.contains(name)) {
        check(name, case_->jobs.emplace(name, make(case_->problem.get())).first->second);
    }

    const job& next = case_->jobs.at(name);
    if (steady_ && std::exchange(case_->last_run, &next) != &next) {
        let_threads_settle();
        warm_up(next);
    }
    return next;
}

void runner::check(const std::string& name, const job& candidate) {
    if (!candidate.result) return;
    candidate.run();
    candidate.wait();
    if (case_->reference_name.empty()) {
        case_->reference = candidate.result();
        case_->reference_name = name;
    } else if (!agree(case_->reference, candidate.result(), case_->entry->tolerance)) {
        throw std::runtime_error("its result differs from that of " + case_->reference_name);
    }
}

} // namespace bench
