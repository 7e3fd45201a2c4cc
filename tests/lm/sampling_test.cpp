// Sampling with each sequence's own options, stop strings, and generation_config.json.
#include "support/files.hpp"
#include "support/operand.hpp"

#include <tessel/lm/sampling.hpp>
#include <tessel/lm/stop_strings.hpp>
#include <tessel/ndarray.hpp>
#include <tessel/ops/sample.hpp>

#include <numeric>

namespace sampling_tests {
namespace {

using options = ts::lm::generation_options;
using ts::detail::token_sampler;

/// Each token's chance, by the steps of transformers in their order.
std::vector<double> chances(std::vector<double> x, const options& o, const std::vector<int>& seen) {
    const double penalty = o.repetition_penalty.value_or(1);
    for (int i = 0; i < std::ssize(x); ++i) {
        if (std::count(seen.begin(), seen.end(), i) > 0) x[i] *= x[i] < 0 ? penalty : 1 / penalty;
    }
    std::vector<double> sorted = x;
    std::sort(sorted.rbegin(), sorted.rend());
    const double temperature = o.temperature.value_or(0);
    const auto weight = [&](double logit) {
        return logit == sorted[0] ? 1
               : temperature == 0 ? 0
                                  : std::exp((logit - sorted[0]) / temperature);
    };
    if (const index_t k = o.top_k.value_or(0); k > 0 && k < std::ssize(x)) sorted.resize(k);
    double nucleus = 0;
    for (const double logit : sorted) nucleus += o.top_p.value_or(1) * weight(logit);
    double floor = sorted[0];
    for (const double logit : sorted) {
        if (nucleus > 0 && weight(logit) >= o.min_p.value_or(0)) floor = logit;
        nucleus -= weight(logit);
    }
    for (double& one : x) one = one >= floor ? weight(one) : 0;
    const double total = std::accumulate(x.begin(), x.end(), 0.0);
    for (double& one : x) one /= total;
    return x;
}

std::vector<float> random_logits(dice& d, index_t count) {
    std::vector<float> logits(count);
    for (float& x : logits) x = static_cast<float>(d.uniform(-7, 3));
    return logits;
}

} // namespace

TEST_CASE("tokens are drawn as often as the filters and the penalty say") {
    const ts::stream s;
    const std::vector<float> logits{1.0F, -0.5F, 2.0F, -inf, 0.4F, 1.5F, 0.1F, 0.7F};
    const std::vector<int> seen{2, 1, 2};
    constexpr index_t rows = 300;
    const ts::ndarray all = ts::broadcast_to(ts::asarray(s, logits), {rows, 8});
    token_sampler sampler(s, rows, 8);
    // In the last case, a nucleus that was measured after min-p would lose a token.
    for (options o :
         {options{.temperature = 1.5F, .repetition_penalty = 3},
          options{.temperature = 1e9F, .top_k = 2}, options{.temperature = 2, .min_p = 0.5F},
          options{.temperature = 1, .top_k = 6, .top_p = 0.7F, .min_p = 0.3F}}) {
        for (index_t row = 0; row < rows; ++row) {
            o.seed = row;
            sampler.start(row, o, seen);
        }
        sampler.draw(all);
        std::vector<double> counts(8);
        for (const int token : sampler.tokens().values<int>()) ++counts.at(token);
        const std::vector<double> wanted = chances(as_doubles(logits), o, seen);
        for (int token = 0; token < 8; ++token) {
            const double mean = rows * wanted[token];
            CHECK(std::abs(counts[token] - mean) <= 3.5 * std::sqrt(mean * (1 - wanted[token])));
        }
    }
}

TEST_CASE("one graph serves rows with any options, and each draws what it draws alone") {
    const ts::stream s;
    dice d(1);
    constexpr index_t vocabulary = 1100;
    std::vector<options> all{{.repetition_penalty = 2},
                             {.temperature = 0.7F, .top_k = 3, .repetition_penalty = 1.5F},
                             {.temperature = 1, .top_k = 40, .top_p = 0.2F},
                             {.temperature = 2, .top_p = 0.01F},
                             {.temperature = 1, .min_p = 0.97F}};
    const index_t rows = std::ssize(all);
    const std::vector<float> logits = random_logits(d, rows * vocabulary);
    const ts::ndarray x = ts::reshape(ts::asarray(s, logits), {rows, vocabulary});
    token_sampler together(s, rows, vocabulary);
    token_sampler alone(s, 2, vocabulary);
    together.start(0, {.temperature = 1}, {});
    const ts::graph step = ts::capture(s, [&] { together.draw(x); });

    std::vector<std::vector<int>> seen(rows, {5, 1099});
    for (index_t row = 0; row < rows; ++row) {
        all[row].seed = d.between(0, 1000);
        all[row].log_probabilities = row != 3;
        together.start(row, all[row], seen[row]);
    }
    for (int round = 0; round < 3; ++round) {
        step.replay();
        for (index_t row = 0; row < rows; ++row) {
            INFO("row " << row << " in round " << round);
            const auto [token, log_probability] = together.choices(row, 1)[0];
            const auto first = logits.begin() + row * vocabulary;
            const std::vector<double> own(first, first + vocabulary);
            CHECK(chances(own, all[row], seen[row]).at(token) > 0);
            const double wanted = std::log(chances(own, {.temperature = 1}, {})[token]);
            check_close({log_probability}, {row != 3 ? wanted : 0}, {1e-5});

            alone.start(0, all[row], seen[row]);
            alone.swap(0, 1);
            alone.draw(x[ts::range(row, row + 1)], 1);
            CHECK(alone.choices(1, 1)[0].token == token);
            seen[row].push_back(token);
        }
    }
}

TEST_CASE("a sequence gets the tokens that ts::sample gives for its seed and its length") {
    const ts::stream s;
    dice d(2);
    const ts::ndarray x = ts::reshape(ts::asarray(s, random_logits(d, 700)), {1, 700});
    token_sampler sampler(s, 1, 700);
    ts::buffer<int> token(s, 1);
    for (const ts::sample_options o : {ts::sample_options{0}, {1}, {0.8F, 20}, {1.3F, 0, 0.3F}}) {
        const std::vector<int> prompt(d.between(0, 8));
        sampler.start(0,
                      {.temperature = o.temperature, .top_k = o.top_k, .top_p = o.top_p, .seed = 7},
                      prompt);
        sampler.draw(x);
        const ts::ndarray length = ts::full(s, {}, std::ssize(prompt));
        ts::sample(s, token, x.as<float, 2>(), {7}, length.as<index_t, 0>(), o);
        CHECK(sampler.choices(0, 1)[0].token == ts::item(s, token));
    }
}

TEST_CASE("logits without a softmax give what argmax gives") {
    const ts::stream s;
    const std::vector<float> logits{1, not_a_number, 2, -inf, -inf, -inf, 0, 1, inf};
    token_sampler sampler(s, 3, 3);
    for (int row = 0; row < 3; ++row) sampler.start(row, {.temperature = 1, .top_k = 1}, {});
    sampler.draw(ts::reshape(ts::asarray(s, logits), {3, 3}));
    CHECK(sampler.tokens().values<int>() == std::vector{1, 0, 2});
}

TEST_CASE("options out of range are refused by name") {
    token_sampler sampler(ts::stream(), 1, 4);
    const auto refused = [&](const options& o, const char* name) {
        check_refused([&] { sampler.start(0, o, {}); }, {"generate", name});
    };
    refused({.max_tokens = 0}, "max_tokens");
    refused({.temperature = not_a_number}, "temperature");
    refused({.top_k = -1}, "top_k");
    refused({.top_p = 0}, "top_p");
    refused({.min_p = 1.5F}, "min_p");
    refused({.repetition_penalty = 0}, "repetition_penalty");
    refused({.stop = {""}}, "stop string");
    check_refused([&] { sampler.start(0, {}, std::vector{4}); }, {"token 4", "vocabulary of 4"});
}

TEST_CASE("text stops at the same place however it is cut into pieces") {
    dice d(3);
    const auto word = [&](std::size_t length) {
        std::string text;
        while (text.size() < length) text += "ab"[d.between(0, 1)];
        return text;
    };
    for (int round = 0; round < 300; ++round) {
        const std::vector<std::string> stops{word(d.between(2, 5)), word(d.between(3, 5))};
        const std::string text = word(d.between(0, 11));
        std::optional<std::size_t> cut;
        for (std::size_t end = 1; end <= text.size() && !cut; ++end) {
            for (const std::string& stop : stops) {
                if (text.substr(0, end).ends_with(stop))
                    cut = std::min(cut.value_or(end), end - stop.size());
            }
        }
        ts::detail::stop_filter filter(stops);
        std::string shown;
        for (std::size_t at = 0, length = 0; at < text.size(); at += length)
            shown += filter.push(text.substr(at, length = d.between(0, 4)));
        CHECK(filter.has_stopped() == cut.has_value());
        CHECK(shown + filter.finish() == text.substr(0, cut.value_or(text.size())));
    }
    ts::detail::stop_filter filter({"東京"});
    CHECK(filter.push("to 東") == "to ");
    CHECK(filter.push("北") == "東北");
}

TEST_CASE("generation_config.json means what it means to transformers") {
    const scratch_folder folder;
    const auto read = [&](const char* text) {
        return ts::lm::read_generation_config(folder.write("generation_config.json", text));
    };
    const options greedy = read(R"({"temperature": 0.6, "eos_token_id": 2, "num_beams": 1})");
    CHECK(!greedy.temperature);
    CHECK(greedy.end_tokens == std::vector{2});

    const options sampled = read("\xef\xbb\xbf{\r\n"
                                 R"("do_sample": true, "top_p": 0.5,
        "eos_token_id": [2, 7], "stop_strings": "\n", "max_new_tokens": 9, "min_p": null})");
    const options all = ts::detail::with_defaults({.top_p = 1, .stop = {"."}}, sampled);
    CHECK(all.temperature == 1.0F);
    CHECK(all.top_k == 50);
    CHECK(all.top_p == 1.0F);
    CHECK(all.max_tokens == 9);
    CHECK(all.end_tokens == std::vector{2, 7});
    CHECK(all.stop == std::vector<std::string>{".", "\n"});

    check_refused<ts::io_error>([&] { read(R"({"num_beams": 4})"); }, {"num_beams is 4"});
    check_refused<ts::io_error>([&] { read(R"({"bad_words_ids": [[1]]})"); }, {"bad_words_ids"});
    check_refused<ts::io_error>([&] { read(R"({"top_p": 2})"); }, {"generation_config", "top_p"});
}

} // namespace sampling_tests
