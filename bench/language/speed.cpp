// Times the loading of a model, prompts and decoding, for bench/language/same_file.py.
//
//     bench_language [--weights=f32|bf16|int8|int4] MODEL PROMPT_TOKENS STEPS ROUNDS BATCH...
//
// For each round and batch it prints the batch, and the tokens a second of the prompts and of the
// steps. The prompts are random tokens, as in llama-batched-bench.

#include <tessel/lm/generator.hpp>
#include <tessel/modules.hpp>
#include <tessel/runtime/timer.hpp>

#include <cstdio>
#include <map>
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
    using enum ts::lm::weight_format;
    const std::map<std::string, ts::lm::weight_format> formats{{"--weights=f32", f32},
                                                               {"--weights=bf16", bf16},
                                                               {"--weights=int8", int8},
                                                               {"--weights=int4", int4}};
    std::vector<std::string> words(argv + 1, argv + argc);
    if (words.empty() || !words[0].starts_with("--")) words.insert(words.begin(), "--weights=int4");
    if (words.size() < 5 || !formats.contains(words[0]))
        throw std::runtime_error(
            "usage: [--weights=FORMAT] MODEL PROMPT_TOKENS STEPS ROUNDS BATCH...");

    const ts::stream s;
    const ts::timer clock(s);
    const ts::lm::decoder model(s, words[1], {.weights = formats.at(words[0])});
    time_batch(model, 1, 1, 0); // A mapped file is read only when it is first used.
    std::printf("started in %.4f s\n", clock.seconds());
    for (int round = 0; round < std::stoi(words[4]); ++round) {
        for (std::size_t i = 5; i < words.size(); ++i) {
            const speeds found =
                time_batch(model, std::stol(words[i]), std::stol(words[2]), std::stol(words[3]));
            std::printf("batch %s: %.1f %.1f\n", words[i].c_str(), found.prompt, found.decode);
        }
    }
    return 0;
} catch (const std::exception& e) {
    std::fprintf(stderr, "%s\n", e.what());
    return 1;
}
