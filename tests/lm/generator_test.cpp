// The cache and the generator, against the model that has neither.
#include "lm/tiny_model.hpp"

namespace {

/// The tokens of each sequence, by its number.
using continuations = std::map<index_t, std::vector<int>>;

continuations run_to_end(lm::generator& generator) {
    continuations all;
    while (generator.busy()) {
        for (const lm::generated_token& one : generator.step())
            all[one.sequence].push_back(one.token);
    }
    return all;
}

} // namespace

TEST_CASE("a cache gives the logits of the whole sequence, however that is cut and rewound") {
    const ts::stream s;
    for (const auto& [family, window] : {std::pair{"mistral", 5}, {"qwen3", 6}, {"gpt2", 0}}) {
        INFO(family);
        const tiny_model tiny(family, window);
        const std::vector<int> tokens = random_tokens(20, 7);
        const std::vector<double> want = tiny.logits(tokens);
        lm::cache cache(tiny.load(s), {.sequences = 2});
        const auto check_up_to = [&](index_t end, index_t wanted) {
            const index_t start = cache.length(1);
            INFO("from " << start << " to " << end);
            const auto part = std::span(tokens).subspan(start, end - start);
            check_close(cache.append(1, part, wanted).values<double>(),
                        logit_rows(want, end - wanted, end), logit_rounding);
        };
        check_up_to(2, 1);
        cache.append(1, random_tokens(2, 8));
        CHECK(cache.rewind(1, 2) == 2);
        check_up_to(7, 5);
        check_up_to(8, 1);
        check_up_to(17, 0);
        cache.append(1, random_tokens(1, 9));
        CHECK(cache.rewind(1, 17) == 17);
        check_up_to(20, 2);
        CHECK(cache.rewind(1, 4) == (window > 0 ? 0 : 4));
        check_up_to(9, 3);
        CHECK(cache.length(0) == 0);
    }
}

TEST_CASE("a sliding window of an eighth of the context takes an eighth of the cache") {
    const ts::stream s;
    lm::cache full(tiny_model("mistral").load(s), {.context = 256});
    lm::cache sliding(tiny_model("mistral", 32).load(s), {.context = 256});
    full.reserve(1, 256);
    sliding.reserve(1, 256);
    CHECK(full.bytes() == 2 * 2 * 2 * 256 * 8 * sizeof(float));
    CHECK(sliding.bytes() == full.bytes() / 8);
}

TEST_CASE("a batch gives each sequence what it gets alone, while others end and join") {
    const ts::stream s;
    const auto [family, window] = GENERATE(table<std::string, int>({{"qwen2", 5}, {"gpt2", 0}}));
    const tiny_model tiny(family, window);
    const lm::decoder model = tiny.load(s);
    const std::pair<index_t, index_t> lengths[] = {{3, 2}, {7, 6}, {1, 8}, {4, 1}, {2, 4}};
    const auto options_of = [&](index_t i) {
        return lm::generation_options{.max_tokens = lengths[i].second,
                                      .temperature = i == 2 ? 1.5F : 0,
                                      .seed = 3,
                                      .log_probabilities = true};
    };
    lm::generator generator(model, {.batch = 3});
    continuations texts;
    std::map<index_t, std::vector<double>> logits;
    for (index_t i = 0; i < 5; ++i) {
        texts[i] = random_tokens(lengths[i].first, 10 + static_cast<unsigned>(i));
        CHECK(generator.add(texts[i], options_of(i)) == i);
    }
    std::size_t widest = 0;
    while (generator.busy()) {
        const std::vector<lm::generated_token> drawn = generator.step();
        widest = std::max(widest, drawn.size());
        for (const lm::generated_token& one : drawn) {
            const std::vector<double> row = one.logits.values<double>();
            double total = 0;
            for (const double logit : row) total += std::exp(logit);
            check_close({one.log_probability}, {row[one.token] - std::log(total)}, logit_rounding);
            if (one.sequence != 2)
                CHECK(row[one.token] == *std::max_element(row.begin(), row.end()));
            logits[one.sequence].insert(logits[one.sequence].end(), row.begin(), row.end());
            texts[one.sequence].push_back(one.token);
            const auto [given, wanted] = lengths[one.sequence];
            CHECK((one.finish == lm::finish_reason::max_tokens) ==
                  (std::ssize(texts[one.sequence]) == given + wanted));
        }
    }
    CHECK(widest == 3);
    for (const auto& [i, tokens] : texts) {
        const auto [given, wanted] = lengths[i];
        check_close(logits[i], logit_rows(tiny.logits(tokens), given - 1, given + wanted - 1),
                    logit_rounding);
    }
    lm::generator alone(model, {.batch = 1});
    alone.add({texts[2][0]}, options_of(2));
    CHECK(run_to_end(alone)[0] == std::vector(texts[2].begin() + 1, texts[2].end()));
}

TEST_CASE("a later prompt goes on from the sequence that shares the most with it") {
    const ts::stream s;
    const tiny_model tiny("llama");
    lm::generator generator(tiny.load(s), {.batch = 2});
    std::vector<int> first = random_tokens(6, 20);
    std::vector<int> second = random_tokens(4, 21);
    generator.add(first, {.max_tokens = 2});
    generator.add(second, {.max_tokens = 4});
    const continuations answers = run_to_end(generator);
    const auto check_reuse = [&](const std::vector<int>& prompt, index_t reused) {
        generator.add(prompt, {.max_tokens = 1});
        const lm::generated_token one = generator.step().at(0);
        CHECK(one.reused == reused);
        const index_t size = std::ssize(prompt);
        check_close(one.logits.values<double>(), logit_rows(tiny.logits(prompt), size - 1, size),
                    logit_rounding);
    };
    first.insert(first.end(), {answers.at(0)[0], answers.at(0)[1], 3, 4});
    check_reuse(first, 7);
    check_reuse(second, 3);
    first[2] = (first[2] + 1) % 26;
    check_reuse(first, 2);
}

TEST_CASE("a sequence ends at an end token, at the end of the context, or when it is cancelled") {
    const ts::stream s;
    lm::generator generator(tiny_model("llama").load(s), {.batch = 2, .context = 6});
    const std::vector<int> prompt = random_tokens(3, 22);
    const auto last_of = [&](const lm::generation_options& options) {
        generator.add(prompt, options);
        std::vector<lm::generated_token> all;
        while (generator.busy()) all.push_back(generator.step().at(0));
        return std::tuple(all.size(), all.back().finish, all[0].token);
    };
    const auto [count, finish, first] = last_of({});
    CHECK((count == 4 && finish == lm::finish_reason::context_full));
    CHECK(last_of({.end_tokens = {{first}}}) ==
          std::tuple(1U, lm::finish_reason::end_token, first));

    const index_t running = generator.add(prompt);
    const index_t kept = generator.add(prompt);
    generator.cancel(generator.add(prompt));
    generator.step();
    generator.step();
    generator.cancel(running);
    const continuations rest = run_to_end(generator);
    CHECK((rest.size() == 1 && rest.at(kept).size() == 3));

    check_refused([&] { generator.add(random_tokens(7, 1)); }, {"7 tokens", "context is 6"});
    check_refused([&] { generator.add({}); }, {"no tokens"});
    check_refused([&] { generator.add({26}); }, {"token 26", "vocabulary of 26"});
    check_refused([&] { generator.add({1}, {.stop = {"a"}}); }, {"lm::session"});
    check_refused([&] { generator.cancel(99); }, {"no sequence 99"});
    CHECK(!generator.busy());
}

TEST_CASE("the cache grows under a long text, whose logits stay those of one pass") {
    if (on_gpu) return; // the simulator would take too long
    const ts::stream s;
    const lm::decoder model = tiny_model("qwen2", 40).load(s);
    lm::generator generator(model, {.cache_type = ts::dtype::f16});
    std::vector<int> tokens = random_tokens(2, 23);
    generator.add(tokens, {.max_tokens = 262, .temperature = 2});
    tokens.push_back(generator.step().at(0).token);
    const std::size_t bytes = generator.cache().bytes();
    ts::ndarray logits;
    while (generator.busy()) {
        const lm::generated_token one = generator.step().at(0);
        if (generator.busy()) tokens.push_back(one.token);
        logits = one.logits;
    }
    CHECK(generator.cache().bytes() > bytes);
    check_close(logits.values<double>(), model(as_batch(s, tokens))[{0, -1}].values<double>(),
                {0.02});
}
