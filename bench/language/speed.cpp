// Times the loading of a model, prompts and decoding, for bench/language/same_file.py.
//
//     bench_language MODEL PROMPT_TOKENS STEPS ROUNDS BATCH...
//
// For each round and batch it prints the batch, and the tokens a second of the prompts and of the
// steps. The prompts are random tokens, as in llama-batched-bench.

#include <tessel/lm/generator.hpp>
#include <tessel/runtime/timer.hpp>

#include <cstdio>
#include <random>
#include <string>

namespace ts = tessel;
using ts::index_t;

namespace {

struct speeds {
    double prompt;
    double decode;
};

speeds time_batch(const ts::lm::decoder& model, index_t batch, index_t length, index_t steps) {
    ts::lm::generator generator(model, {.batch = batch, .context = length + steps + 2});
    ts::lm::generation_options options{.max_tokens = steps + 2};
    options.end_tokens.emplace();
    std::mt19937 random(19); // NOLINT(bugprone-random-generator-seed): runs are to be alike
    for (index_t i = 0; i < batch; ++i) {
        std::vector<int> prompt(length);
        for (int& token : prompt) token = static_cast<int>(random() % model.config().vocabulary);
        generator.add(prompt, options);
    }
    ts::timer clock(model.stream());
    for (index_t started = 0; started < batch;) started += std::ssize(generator.step());
    const double prompt_seconds = clock.seconds();
    generator.step(); // which captures the graph
    clock.restart();
    index_t decoded = 0;
    while (generator.busy()) decoded += std::ssize(generator.step());
    return {static_cast<double>(batch * length) / prompt_seconds,
            static_cast<double>(decoded) / clock.seconds()};
}

} // namespace

int main(int argc, char** argv) try {
    if (argc < 5) throw std::runtime_error("usage: MODEL PROMPT_TOKENS STEPS ROUNDS BATCH...");
    const ts::stream s;
    const ts::timer clock(s);
    const ts::lm::decoder model(s, argv[1], {.weights = ts::lm::weight_format::int4});
    time_batch(model, 1, 1, 0); // A mapped file is read only when it is first used.
    std::printf("started in %.4f s\n", clock.seconds());
    for (int round = 0; round < std::stoi(argv[4]); ++round) {
        for (int i = 5; i < argc; ++i) {
            const speeds found =
                time_batch(model, std::stol(argv[i]), std::stol(argv[2]), std::stol(argv[3]));
            std::printf("batch %s: %.1f %.1f\n", argv[i], found.prompt, found.decode);
        }
    }
    return 0;
} catch (const std::exception& e) {
    std::fprintf(stderr, "%s\n", e.what());
    return 1;
}
