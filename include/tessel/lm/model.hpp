// A language model with its tokenizer and chat template, and generation on text. This is the thin
// part of lm/ that needs text/, so it is always inline.
#pragma once

#include <tessel/lm/prompt.hpp>
#include <tessel/lm/stop_strings.hpp>

#include <exception>
#include <map>

namespace tessel::lm::inline TESSEL_ARRAYS {

struct model_options {
    weight_format weights = weight_format::f32; ///< as in `load_options`
    bool use_generation_config = true; ///< whether generation_config.json gives the defaults
};

/// It is a handle: copies share the weights. Use it from one thread at a time, as its stream.
class model {
public:
    /// From a Hugging Face folder or a GGUF file.
    model(const stream& s, const std::filesystem::path& path, const model_options& options = {})
        : defaults_(defaults_in(checked(path), options)), tokenizer_(path),
          network_(s, path, {options.weights}), template_(template_in(path)) {}

    /// The module, for fine-tuning and for logits.
    decoder& network() { return network_; }
    const decoder& network() const { return network_; }

    const text::tokenizer& tokenizer() const { return tokenizer_; }
    const generation_options& defaults() const { return defaults_; }

    /// It throws if the model has none that is supported. Such a model can still continue a text.
    const text::chat_template& chat_template() const {
        if (const auto* problem = std::get_if<std::exception_ptr>(&template_))
            std::rethrow_exception(*problem);
        return std::get<text::chat_template>(template_);
    }

    /// The tokens that the model reads for a prompt. They are never truncated or padded.
    std::vector<int> encode(const prompt& given) const {
        if (const auto* chat = std::get_if<prompt::chat>(&given.given_))
            return text::encode_chat(tokenizer_, chat_template(), chat->messages, chat->options);
        const auto* plain = std::get_if<prompt::plain>(&given.given_);
        if (plain == nullptr) return std::get<std::vector<int>>(given.given_);
        text::encode_options whole = plain->options;
        whole.literal = plain->literal;
        whole.pad_and_truncate = false;
        return tokenizer_.encode(plain->words, whole);
    }

    /// Completes the prompts as a batch, with a cache that lasts for this call. An `lm::session`
    /// keeps one from call to call.
    std::vector<completion> generate(const std::vector<prompt>& prompts,
                                     const generation_options& options = {},
                                     const text_callback& on_text = {}) const;

private:
    using template_or_error = std::variant<text::chat_template, std::exception_ptr>;

    static const std::filesystem::path& checked(const std::filesystem::path& path) {
        if (path.extension() == ".safetensors" || path.extension() == ".json") {
            detail::fail<io_error>(detail::path_text(path),
                                   "this is one file of a model; give the folder that holds it");
        }
        return path;
    }

    static generation_options defaults_in(const std::filesystem::path& path,
                                          const model_options& options) {
        const std::filesystem::path file = path / "generation_config.json";
        std::error_code counts_as_absent;
        return options.use_generation_config && exists(file, counts_as_absent)
                   ? read_generation_config(file)
                   : generation_options();
    }

    static template_or_error template_in(const std::filesystem::path& path) {
        try {
            return text::chat_template(path);
        } catch (const error&) {
            return std::current_exception();
        }
    }

    generation_options defaults_;
    text::tokenizer tokenizer_;
    decoder network_;
    template_or_error template_;
};

struct generated_text : generated_token {
    std::string text; ///< what the token adds, as whole UTF-8. It may be empty.
};

/// A `generator` for text. Its cache lasts from call to call, so the next turn of a chat reads only
/// what is new, and a changed prompt rewinds to where it differs.
class session {
public:
    explicit session(const model& llm, const generator_options& options = {})
        : model_(llm), generator_(llm.network(), options) {}

    /// Checks and queues a prompt, and gives the sequence's number, which counts from 0.
    index_t add(const prompt& given, const generation_options& options = {}) {
        generation_options settings = detail::with_defaults(options, model_.defaults());
        detail::check_generation_options(settings);
        const std::vector<int> tokens = model_.encode(given);
        text_state state{text::stream_decoder(model_.tokenizer()),
                         detail::stop_filter(std::exchange(settings.stop, {}))};
        // Decoders drop the space before a text's first word, which a continuation must keep.
        constexpr std::size_t lead_in = 8;
        if (!given.is_chat()) {
            for (const int token : std::span(tokens).last(std::min(tokens.size(), lead_in)))
                state.spelling.push(token);
        }
        const index_t number = generator_.add(tokens, settings);
        texts_.emplace(number, std::move(state));
        return number;
    }

    void cancel(index_t sequence) {
        generator_.cancel(sequence);
        texts_.erase(sequence);
    }

    bool busy() const { return generator_.busy(); }
    const lm::cache& cache() const { return generator_.cache(); }

    /// As `generator::step`.
    std::vector<generated_text> step() {
        std::vector<generated_text> pieces;
        for (generated_token& one : generator_.step()) {
            auto& [spelling, stops] = texts_.at(one.sequence);
            std::string words =
                one.finish == finish_reason::end_token ? "" : spelling.push(one.token);
            if (one.finish != finish_reason::none) words += spelling.finish();
            words = stops.push(words);
            if (stops.has_stopped()) one.finish = finish_reason::stop_string;
            if (one.finish != finish_reason::none) {
                words += stops.finish();
                cancel(one.sequence);
            }
            pieces.push_back({std::move(one), std::move(words)});
        }
        return pieces;
    }

    /// Adds the prompts, and steps until they have ended. All are checked before any is read. If it
    /// throws, or `on_text` does, they are all cancelled.
    std::vector<completion> generate(const std::vector<prompt>& prompts,
                                     const generation_options& options = {},
                                     const text_callback& on_text = {}) {
        if (busy()) detail::fail("generate", "the session has sequences that have not ended");
        std::vector<completion> results(prompts.size());
        try {
            index_t first = 0;
            for (const prompt& one : prompts) first = add(one, options) + 1 - std::ssize(prompts);
            while (busy()) {
                for (const generated_text& piece : step()) {
                    const auto index = static_cast<int>(piece.sequence - first);
                    completion& result = results[static_cast<std::size_t>(index)];
                    result.text += piece.text;
                    result.tokens.push_back(piece.token);
                    if (options.log_probabilities)
                        result.log_probabilities.push_back(piece.log_probability);
                    result.finish = piece.finish;
                    result.reused = piece.reused;
                    const bool goes_on = piece.text.empty() || on_text(index, piece.text);
                    if (goes_on || piece.finish != finish_reason::none) continue;
                    result.finish = finish_reason::cancelled;
                    cancel(piece.sequence);
                }
            }
        } catch (...) {
            while (!texts_.empty()) cancel(texts_.rbegin()->first);
            throw;
        }
        return results;
    }

private:
    struct text_state {
        text::stream_decoder spelling;
        detail::stop_filter stops;
    };

    model model_;
    generator generator_;
    std::map<index_t, text_state> texts_; // of the sequences that have not ended
};

inline std::vector<completion> model::generate(const std::vector<prompt>& prompts,
                                               const generation_options& options,
                                               const text_callback& on_text) const {
    const index_t batch = std::clamp<index_t>(std::ssize(prompts), 1, generator_options().batch);
    return session(*this, {.batch = batch}).generate(prompts, options, on_text);
}

} // namespace tessel::lm::inline TESSEL_ARRAYS
