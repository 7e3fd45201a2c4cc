// Continues a text or chats with a language model, or measures the model's perplexity on a text.

#include "../common/command_line.hpp"
#include "../common/text_file.hpp"
#include "report.hpp"

#include <tessel/lm.hpp>

#include <iostream>

namespace ts = tessel;
namespace lm = ts::lm;
using ts::index_t;

namespace {

struct settings {
    std::string model;
    lm::weight_format format;
    bool is_chat;
    std::optional<std::string> prompt, system, perplexity_file, record_file, save_folder;
    std::optional<index_t> context;
    lm::generation_options generation;
};

/// Streams the answer to one prompt to stdout, and gives it.
std::string answer(const ts::stream& s, const lm::model& llm, lm::session& session,
                   const lm::prompt& prompt, const settings& given, example::recorder& record,
                   example::generation_report& report) {
    const std::vector<int> tokens = llm.encode(prompt);
    session.add(prompt, given.generation);
    record.write(tokens);
    std::string text;
    ts::timer clock(s);
    for (bool is_first = true; session.busy(); is_first = false) {
        const lm::generated_text piece = session.step().at(0);
        (is_first ? report.prompt_seconds : report.step_seconds) += clock.seconds();
        (is_first ? report.prompt_tokens : report.steps) +=
            is_first ? std::ssize(tokens) - piece.reused : 1;
        if (is_first) example::release_idle_memory(s);
        clock.restart();
        if (record.is_on()) record.write({piece.token}, piece.logits.values<float>());
        std::cout << piece.text << std::flush;
        text += piece.text;
        if (piece.finish == lm::finish_reason::context_full) {
            throw std::runtime_error("the cache is full: the context is " +
                                     std::to_string(session.cache().context()) + " tokens");
        }
    }
    std::cout << '\n' << std::flush;
    return text;
}

example::generation_report generate(const ts::stream& s, const lm::model& llm,
                                    const settings& given) {
    example::generation_report report;
    example::recorder record(given.record_file);
    lm::session session(llm, {.batch = 1, .context = given.context});
    std::vector<ts::text::message> chat;
    if (given.system) chat.push_back({"system", *given.system});
    const auto take_turn = [&](const std::string& message) {
        chat.push_back({"user", message});
        chat.push_back({"assistant", answer(s, llm, session, chat, given, record, report)});
    };
    if (!given.is_chat) {
        answer(s, llm, session, given.prompt.value_or(""), given, record, report);
    } else if (given.prompt) {
        take_turn(*given.prompt);
    } else {
        for (std::string line; std::cerr << "> " && std::getline(std::cin, line);) {
            if (line.ends_with('\r')) line.pop_back();
            if (!line.empty()) take_turn(line);
        }
    }

    report.memory = example::memory_in_use(s);
    const std::vector<lm::named_matrix> matrices = llm.network().matrices();
    for (const lm::named_matrix& one : matrices) report.weight_bytes += one.matrix.bytes();
    report.cache_bytes = session.cache().bytes();
    // A step reads one row of the embedding, unless that is the head too, and most of the cache.
    const bool has_own_head = matrices.back().request.use == lm::weight_use::table;
    report.step_bytes = report.weight_bytes - (has_own_head ? matrices[0].matrix.bytes() : 0) +
                        report.cache_bytes * (report.prompt_tokens + report.steps / 2) /
                            std::max<index_t>(report.prompt_tokens + report.steps, 1);
    return report;
}

/// The text goes through the model in whole windows, each with an empty cache. The second halves
/// have their own figure, which is the one that llama.cpp gives.
void print_perplexity(const ts::stream& s, const lm::model& llm, const settings& given) {
    std::vector<int> text = llm.encode(example::read_text_file(given.perplexity_file.value_or("")));
    // Each window starts with the tokens that the tokenizer puts in front of any text.
    std::vector<int> opening = llm.encode("");
    opening.erase(std::mismatch(opening.begin(), opening.end(), text.begin(), text.end()).first,
                  opening.end());
    lm::cache cache(llm.network(), {.context = given.context.value_or(512)});
    const index_t window = std::min(cache.context(), std::ssize(text));
    if (window < 3)
        throw std::runtime_error("perplexity needs a text, and a context, of 3 tokens or more");
    const auto loss_of = [&](std::span<const int> tokens, index_t begin, index_t end) {
        const index_t count = end - begin;
        const ts::ndarray logits = cache.append(0, tokens.subspan(begin, count), count);
        const ts::ndarray labels = ts::asarray(s, tokens.subspan(begin + 1, count));
        return ts::cross_entropy(logits, labels).item<double>() * static_cast<double>(count);
    };

    const index_t windows = std::ssize(text) / window;
    double early = 0;
    double late = 0;
    for (index_t i = 0; i < windows; ++i) {
        const auto part = std::span(text).subspan(i * window, window);
        std::copy_n(opening.begin(), std::min(std::ssize(opening), window), part.begin());
        cache.rewind(0, 0);
        early += loss_of(part, 0, window / 2);
        late += loss_of(part, window / 2, window - 1);
    }
    const index_t count = windows * (window - 1);
    const index_t late_count = count - windows * (window / 2);
    std::printf("perplexity %.4f over %lld tokens; %.4f over the second halves of the windows\n",
                std::exp((early + late) / static_cast<double>(count)),
                static_cast<long long>(count), std::exp(late / static_cast<double>(late_count)));
}

void run_model(const settings& given) {
    const ts::stream s;
    if (given.save_folder) lm::save_quantized(s, given.model, *given.save_folder, given.format);
    if (!given.prompt && !given.perplexity_file && !given.is_chat) return;
    example::generation_report report;
    {
        const lm::model llm(s, given.save_folder.value_or(given.model),
                            {.weights = given.format, .use_generation_config = given.is_chat});
        example::release_idle_memory(s);
        if (given.perplexity_file) print_perplexity(s, llm, given);
        if (!given.prompt && !given.is_chat) return;
        report = generate(s, llm, given);
    }
    // The bandwidth is measured in the room that the model has left.
    example::release_idle_memory(s);
    if (report.prompt_tokens > 0) report.print(s);
}

/// Nothing, if the option is not there.
template <class T>
std::optional<T> optional_number(example::command_line& arguments, const std::string& name,
                                 T least) {
    constexpr T absent = -1;
    const T value = arguments.number<T>(name, absent, least);
    return value == absent ? std::nullopt : std::optional(value);
}

int run(example::command_line& arguments) {
    const std::vector<std::string> formats{"f32", "bf16", "int8", "int4"};
    const auto format =
        std::find(formats.begin(), formats.end(), arguments.choice("--weights", formats));
    const settings given{
        .model = arguments.text("--model").value_or(""),
        .format = static_cast<lm::weight_format>(format - formats.begin()),
        .is_chat = arguments.flag("--chat"),
        .prompt = arguments.text("--prompt"),
        .system = arguments.text("--system"),
        .perplexity_file = arguments.text("--perplexity"),
        .record_file = arguments.text("--record"),
        .save_folder = arguments.text("--save"),
        .context = optional_number<index_t>(arguments, "--context", 1),
        .generation = {.max_tokens = arguments.number<index_t>("--tokens", 128, 1),
                       .temperature = optional_number(arguments, "--temperature", 0.0F),
                       .top_k = optional_number<index_t>(arguments, "--top-k", 0),
                       .top_p = optional_number(arguments, "--top-p", 0.0F),
                       .seed = arguments.number<std::uint64_t>("--seed", 0)}};
    arguments.finish();
    if (given.model.empty()) throw example::usage_error("--model is missing");
    if (!given.prompt && !given.perplexity_file && !given.is_chat && !given.save_folder)
        throw example::usage_error("--prompt is missing");
    if (given.system && !given.is_chat) throw example::usage_error("--system needs --chat");
    if (const float top_p = given.generation.top_p.value_or(1); top_p <= 0 || top_p > 1)
        throw example::usage_error("--top-p must be above 0 and at most 1");
    run_model(given);
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(
        argc, argv,
        "generate --model DIR|FILE.gguf --prompt TEXT [--chat] [--system TEXT] [--tokens N] "
        "[--weights f32|bf16|int8|int4] [--temperature T] [--perplexity FILE] [--top-k K] "
        "[--top-p P] [--seed N] [--context N] [--record FILE] [--save DIR]",
        run);
}
