// Continues a text with a Llama-family model, or measures the model's perplexity on one.

#include "../common/command_line.hpp"
#include "llama.hpp"
#include "resources.hpp"
#include "tokenizer.hpp"

#include <tessel/ops/loss.hpp>

#include <span>

namespace ts = tessel;
using example::llama;
using example::tokenizer;
using example::weight_format;
using ts::index_t;

namespace {

struct settings {
    std::filesystem::path folder;
    weight_format format;
    std::optional<std::string> prompt, perplexity_file, record_file;
    index_t tokens;
    index_t context; // 0 for the default
    ts::sample_options sampling;
    std::uint64_t seed;
};

struct generation_report {
    index_t prompt_tokens = 0, steps = 0;
    double prompt_seconds = 0, step_seconds = 0;
    std::size_t weight_bytes = 0, cache_bytes = 0;
    std::size_t step_bytes = 0; // what the average step reads
    example::memory_use memory;

    void print(const ts::stream& s) const {
        const auto rate = [](index_t count, double seconds) {
            return static_cast<double>(count) / seconds;
        };
        std::fprintf(stderr, "backend %s (%s)\n", ts::default_backend::name,
                     ts::devices()[s.device()].name.c_str());
        std::fprintf(stderr, "prompt: %lld tokens, %.1f tokens a second\n",
                     static_cast<long long>(prompt_tokens), rate(prompt_tokens, prompt_seconds));
        if (steps > 0) {
            const double read = static_cast<double>(step_bytes) * rate(steps, step_seconds);
            const double bandwidth = example::memory_bandwidth(s, step_bytes);
            std::fprintf(stderr,
                         "decode: %lld tokens, %.1f tokens a second, %.0f%% of the memory "
                         "bandwidth of %.1f GB/s\n",
                         static_cast<long long>(steps), rate(steps, step_seconds),
                         100 * read / bandwidth, bandwidth / 1e9);
        }
        std::fprintf(stderr,
                     "peak memory: %.1f MB; %.1f MB while decoding, for %.1f MB of weights and "
                     "%.1f MB of cache\n",
                     memory.peak / 1e6, memory.now / 1e6, static_cast<double>(weight_bytes) / 1e6,
                     static_cast<double>(cache_bytes) / 1e6);
    }
};

/// For comparisons with other programs: the prompt's tokens on one line, and then a line for each
/// new token, with the logits that it was chosen from.
class recorder {
public:
    explicit recorder(const std::optional<std::string>& path) {
        if (!path) return;
        file_.open(*path);
        if (!file_) throw std::runtime_error(*path + " cannot be written");
        file_.precision(9);
    }

    bool is_on() const { return file_.is_open(); }

    void write(const std::vector<int>& tokens, const std::vector<float>& logits = {}) {
        if (!is_on()) return;
        for (const int token : tokens) file_ << token << ' ';
        for (const float logit : logits) file_ << logit << ' ';
        if (!(file_ << '\n' << std::flush))
            throw std::runtime_error("the record cannot be written");
    }

private:
    std::ofstream file_;
};

template <class Cached>
generation_report generate(const ts::stream& s, const llama& model, const tokenizer& words,
                           const settings& given) {
    const example::model_config& config = model.config();
    const std::vector<int> prompt = words.encode(given.prompt.value_or(""));
    if (prompt.empty()) throw std::runtime_error("the prompt has no tokens");
    recorder record(given.record_file);
    record.write(prompt);

    const index_t context =
        std::min(given.context > 0 ? given.context : config.context, config.context);
    auto cache = model.make_cache<Cached>(
        std::min(std::ssize(prompt) + std::min(given.tokens - 1, context), context));
    ts::tensor<float, 2> logits(s, {1, config.vocabulary});
    ts::buffer<int> token(s, 1);
    const auto choose_after = [&](example::token_ids tokens) {
        model.forward(logits, cache, tokens);
        ts::sample(s, token, logits, {given.seed}, cache.length(), given.sampling);
    };
    const auto show_and_go_on = [&] {
        const int chosen = ts::item(s, token);
        if (record.is_on()) record.write({chosen}, ts::download(s, logits));
        if (std::count(config.end_tokens.begin(), config.end_tokens.end(), chosen) > 0)
            return false;
        const std::string text = words.decode(chosen);
        std::fwrite(text.data(), 1, text.size(), stdout);
        std::fflush(stdout);
        return true;
    };

    generation_report report{.prompt_tokens = std::ssize(prompt),
                             .weight_bytes = model.bytes(),
                             .cache_bytes = cache.bytes(),
                             .memory = {}};
    ts::timer clock(s);
    choose_after(ts::upload(s, prompt));
    report.prompt_seconds = clock.seconds();

    example::release_idle_memory(s);
    const ts::graph step = ts::capture(s, [&] { choose_after(token); });
    clock.restart();
    for (; show_and_go_on() && report.steps + 1 < given.tokens; ++report.steps) step.replay();
    report.step_seconds = clock.seconds();
    std::putchar('\n');
    std::fflush(stdout);

    report.memory = example::memory_in_use(s);
    report.step_bytes = model.step_bytes() + cache.bytes() / cache.capacity() *
                                                 (report.prompt_tokens + report.steps / 2);
    return report;
}

/// The text goes through the model in whole windows, each with an empty cache. The second halves
/// have their own figure, which is the one that llama.cpp gives.
template <class Cached>
void print_perplexity(const ts::stream& s, const llama& model, const tokenizer& words,
                      const settings& given) {
    std::vector<int> text =
        words.encode(example::read_text_file(given.perplexity_file.value_or("")));
    const index_t window = std::min(
        {given.context > 0 ? given.context : 512, model.config().context, std::ssize(text)});
    if (window < 3)
        throw std::runtime_error("perplexity needs a text, and a context, of 3 tokens or more");
    auto cache = model.make_cache<Cached>(window);
    ts::tensor<float, 2> logits(s, {window / 2, model.config().vocabulary});
    ts::tensor<float, 0> loss(s, {});
    const auto loss_of = [&](example::token_ids tokens, index_t begin, index_t end) {
        const auto part = ts::slice(logits, 0, 0, end - begin);
        model.forward(part, cache, ts::slice(tokens, 0, begin, end));
        ts::cross_entropy(s, loss, part, ts::slice(tokens, 0, begin + 1, end + 1));
        return double{ts::item(s, loss)} * static_cast<double>(end - begin);
    };

    const index_t windows = std::ssize(text) / window;
    double early = 0;
    double late = 0;
    for (index_t i = 0; i < windows; ++i) {
        const auto part = std::span(text).subspan(i * window, window);
        std::copy_n(words.opening().begin(), std::min(std::ssize(words.opening()), window),
                    part.begin());
        const auto tokens = ts::upload(s, part);
        cache.clear(s);
        early += loss_of(tokens, 0, window / 2);
        late += loss_of(tokens, window / 2, window - 1);
    }
    const index_t count = windows * (window - 1);
    const index_t late_count = count - windows * (window / 2);
    std::printf("perplexity %.4f over %lld tokens; %.4f over the second halves of the windows\n",
                std::exp((early + late) / static_cast<double>(count)),
                static_cast<long long>(count), std::exp(late / static_cast<double>(late_count)));
}

example::model_config read_config(const std::filesystem::path& folder) {
    example::model_config config = example::read_model_config(folder / "config.json");
    if (const auto path = folder / "generation_config.json"; std::filesystem::exists(path)) {
        for (const int token : example::with_json_file(path, example::end_tokens_of))
            config.end_tokens.push_back(token);
    }
    return config;
}

template <class Cached>
void run_model(const settings& given) {
    const example::model_config config = read_config(given.folder);
    const tokenizer words(given.folder / "tokenizer.json");
    const ts::stream s;
    example::release_idle_memory(s);
    generation_report report;
    {
        const llama model(s, config, example::weight_files(given.folder), given.format);
        example::release_idle_memory(s);
        if (given.perplexity_file) print_perplexity<Cached>(s, model, words, given);
        if (!given.prompt) return;
        report = generate<Cached>(s, model, words, given);
    }
    example::release_idle_memory(
        s); // the bandwidth is measured in the room that the model has left
    report.print(s);
}

int run(example::command_line& arguments) {
    const std::vector<std::string> formats{"f32", "bf16", "int8", "int4"};
    const auto format =
        std::find(formats.begin(), formats.end(), arguments.choice("--weights", formats));
    const settings given{.folder = arguments.text("--model").value_or(""),
                         .format = static_cast<weight_format>(format - formats.begin()),
                         .prompt = arguments.text("--prompt"),
                         .perplexity_file = arguments.text("--perplexity"),
                         .record_file = arguments.text("--record"),
                         .tokens = arguments.number<index_t>("--tokens", 128, 1),
                         .context = arguments.number<index_t>("--context", 0, 1),
                         .sampling = {.temperature = arguments.number("--temperature", 0.0F, 0.0F),
                                      .top_k = arguments.number<index_t>("--top-k", 0, 0),
                                      .top_p = arguments.number("--top-p", 1.0F)},
                         .seed = arguments.number<std::uint64_t>("--seed", 0)};
    arguments.finish();
    if (given.folder.empty()) throw example::usage_error("--model is missing");
    if (!given.prompt && !given.perplexity_file) throw example::usage_error("--prompt is missing");
    if (given.sampling.top_p <= 0 || given.sampling.top_p > 1)
        throw example::usage_error("--top-p must be above 0 and at most 1");

    if (given.format == weight_format::f32) {
        run_model<float>(given);
    } else {
        run_model<ts::half>(given);
    }
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(
        argc, argv,
        "generate --model DIR --prompt TEXT [--tokens N] [--weights f32|bf16|int8|int4] "
        "[--temperature T] [--perplexity FILE] [--top-k K] [--top-p P] [--seed N] "
        "[--context N] [--record FILE]",
        run);
}
