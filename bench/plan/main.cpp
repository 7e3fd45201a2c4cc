// The planner's estimates beside what the library does: the time of dense and of decoding, and the
// peak memory of decoding.

#include "../../examples/common/command_line.hpp"
#include "../dense.hpp"
#include "random_llama.hpp"

#include <tessel/plan/probe.hpp>
#include <tessel/plan/step.hpp>

namespace bench {
namespace {

namespace plan = ts::plan;
using lm::weight_format;
using plan::precision;

constexpr double time_tolerance = 0.3;
constexpr double memory_tolerance = 0.05;

constexpr std::pair<weight_format, precision> formats[] = {{weight_format::f32, precision::f32},
                                                           {weight_format::bf16, precision::bf16},
                                                           {weight_format::int8, precision::int8},
                                                           {weight_format::int4, precision::int4}};

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

class score {
public:
    void add(const std::string& name, const std::string& note, double predicted, double measured,
             const char* unit, double tolerance) {
        const double error = predicted / measured - 1;
        const bool holds = std::abs(error) <= tolerance;
        std::printf("%-32s %-8s predicted %10.2f, measured %10.2f %s %+6.1f%%%s\n", name.c_str(),
                    note.c_str(), predicted, measured, unit, 100 * error, holds ? "" : "  MISSED");
        std::fflush(stdout);
        ++(holds ? held_ : missed_);
    }

    int finish() const {
        std::printf("%d of %d estimates are within their bounds\n", held_, held_ + missed_);
        return missed_ > 0 ? 1 : 0;
    }

private:
    int held_ = 0;
    int missed_ = 0;
};

struct timed_case {
    std::string name;
    std::function<plan::duration(const plan::device&)> predict;
    std::function<double()> measure;
};

/// A probe and the cases take turns, so that both meet the machine in the same mood.
void compare(const ts::stream& s, const std::vector<timed_case>& cases, int rounds, score& result) {
    std::vector<std::vector<double>> predicted(cases.size());
    std::vector<std::vector<double>> measured(cases.size());
    std::vector<plan::duration> sums(cases.size());
    for (int round = 0; round < rounds; ++round) {
        const plan::device device = plan::probe(s, {.seconds = 0.5});
        for (std::size_t i = 0; i < cases.size(); ++i) {
            const plan::duration estimate = cases[i].predict(device);
            sums[i] += estimate;
            predicted[i].push_back(estimate.seconds());
            measured[i].push_back(cases[i].measure());
        }
    }
    for (std::size_t i = 0; i < cases.size(); ++i) {
        result.add(cases[i].name, to_string(sums[i].bound_by()), 1e6 * median(predicted[i]),
                   1e6 * median(measured[i]), "us", time_tolerance);
    }
}

timed_case dense_case(const ts::stream& s, index_t m, index_t k, index_t n) {
    const auto random = [&](index_t rows, index_t columns) {
        auto values = share(ts::tensor<float, 2>(s, {rows, columns}));
        ts::random_uniform(s, *values, {1}, -1, 1);
        return values;
    };
    const auto call = [s, y = random(m, n), x = random(m, k), b = random(1, n),
                       w = share(ts::pack(s, *random(k, n)))] {
        ts::dense(s, *y, *x, *w, ts::at(*b, 0, 0), ts::relu{});
    };
    return {ts::detail::concat("dense/", m, "x", k, "x", n),
            [=](const plan::device& d) { return time_of(plan::dense_work(m, k, n), d); },
            [=] {
                for (index_t calls = 2;; calls *= 2) {
                    const ts::timer clock(s);
                    for (index_t i = 0; i < calls; ++i) call();
                    if (const double seconds = clock.seconds(); seconds > 0.015)
                        return seconds / static_cast<double>(calls);
                }
            }};
}

void time_dense(const ts::stream& s, int rounds, score& result) {
    std::vector<timed_case> cases;
    for (const dense_shapes& shapes : {usual_shapes, further_shapes}) {
        for (const auto& [m, k, n] : shapes) cases.push_back(dense_case(s, m, k, n));
    }
    compare(s, cases, rounds, result);
}

/// Reads a prompt. Gives a function that adds a token, for up to `capacity` tokens in all.
std::function<void()> start_decoding(const lm::decoder& model, index_t prompt, index_t capacity) {
    const auto generator = std::make_shared<lm::generator>(
        model, lm::generator_options{.batch = 1, .context = capacity});
    generator->add(std::vector<int>(prompt));
    generator->step();
    return [generator] { generator->step(); };
}

std::string name_of(const char* group, const plan::model& sizes, const plan::job& job) {
    return ts::detail::concat(group, "/", std::lround(sizes.parameters / 1e6), "M/", job.weights,
                              "/", job.context);
}

void time_decoding(const ts::stream& s, const plan::decoder_shape& shape, int rounds,
                   score& result) {
    constexpr int steps = 7;
    const plan::model sizes = plan::from_decoder(shape);
    std::vector<timed_case> cases;
    for (const auto& [format, weights] : formats) {
        const auto model = random_decoder(s, shape, format);
        for (const index_t context : {128, 1024}) {
            const plan::job job{.weights = weights, .context = context};
            const index_t added = steps * rounds;
            const index_t prompt = std::max<index_t>(context - added / 2, 1);
            const auto step = start_decoding(model, prompt, prompt + added);
            cases.push_back({name_of("decoding", sizes, job),
                             [=](const plan::device& d) { return time_of(sizes, job, d); },
                             [s, step] {
                                 std::vector<double> times;
                                 for (int i = 0; i < steps; ++i) {
                                     const ts::timer clock(s);
                                     step();
                                     times.push_back(clock.seconds());
                                 }
                                 return median(times);
                             }});
        }
    }
    compare(s, cases, rounds, result);
}

/// The peak from the end of loading, through a prompt that all but fills the context.
void weigh_decoding(const ts::stream& s, const plan::decoder_shape& shape, index_t context,
                    score& result) {
    const ts::memory_pool pool(s);
    const plan::model sizes = plan::from_decoder(shape);
    for (const auto& [format, weights] : formats) {
        const std::size_t before = pool.statistics().used;
        const lm::decoder model = random_decoder(s, shape, format);
        pool.reset_peak();
        start_decoding(model, context - 1, context)();
        const plan::job job{.weights = weights, .context = context};
        result.add(name_of("memory", sizes, job), "",
                   memory_of(sizes, job, plan::product_workspace(s, weights)).total() / 1e6,
                   static_cast<double>(pool.statistics().peak - before) / 1e6, "MB",
                   memory_tolerance);
    }
}

int run(example::command_line& arguments) {
    const std::string only = arguments.choice("--only", {"all", "dense", "decoding", "memory"});
    const int rounds = arguments.number("--rounds", 7, 1);
    const bool small = arguments.flag("--small");
    arguments.finish();
    const auto wants = [&](const char* part) { return only == "all" || only == part; };
    // The first is SmolLM2-135M's shape: deep and narrow. The second is shallow and wide.
    const plan::decoder_shape deep{49152, 576, 1536, 30, 9, 3, 64, true};
    const plan::decoder_shape wide{16000, 2048, 5632, 3, 16, 4, 128, false};

    const ts::stream s;
    score result;
    if (wants("dense")) time_dense(s, rounds, result);
    if (wants("decoding")) {
        for (const auto& shape : {deep, wide}) time_decoding(s, shape, rounds, result);
    }
    if (wants("memory")) {
        weigh_decoding(s, {16000, 512, 1024, 2, 8, 2, 64, false}, 40, result);
        weigh_decoding(s, {24000, 384, 768, 4, 6, 6, 64, true}, 600, result);
        if (!small) weigh_decoding(s, deep, 2048, result);
        if (!small) weigh_decoding(s, wide, 300, result);
    }
    return result.finish();
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    return example::run_main(
        argc, argv, "bench_plan [--only dense|decoding|memory] [--rounds N] [--small]", bench::run);
}
