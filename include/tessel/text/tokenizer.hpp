// Text to token ids and back, as Hugging Face's `tokenizers` library does it.
#pragma once

#include <tessel/text/options.hpp>
#include <tessel/text/tokenizer/from_gguf.hpp>
#include <tessel/text/tokenizer/pipeline.hpp>

#include <filesystem>

namespace tessel::text {

/// A BPE, WordPiece or Unigram tokenizer. It never changes, so copies are cheap and threads may
/// share one. Text is UTF-8; anything else is an `invalid_argument`.
class tokenizer {
public:
    /// Reads a tokenizer.json, a folder that holds one, or the tokenizer in a GGUF file. What is
    /// not supported is an `io_error` that names it.
    explicit tokenizer(const std::filesystem::path& path) : stages_(read(path)) {}

    /// Reads the contents of a tokenizer.json.
    static tokenizer from_json(std::string_view contents) {
        return tokenizer(pipeline::read(detail::json::parse(contents, "tokenizer.json")));
    }

    // There is no move, so that no tokenizer is ever empty.
    tokenizer(const tokenizer&) = default;
    tokenizer& operator=(const tokenizer&) = default;

    TESSEL_OUTLINE std::vector<int> encode(std::string_view text,
                                           const encode_options& options = {}) const {
        sequences row{stages_->encode(text, options), {}};
        batch_options shape{.add_special_tokens = options.add_special_tokens};
        if (options.pad_and_truncate) shape = stages_->finish.completed(shape);
        const batch result = stages_->finish({&row, 1}, shape, /*has_masks=*/false);
        return {result.ids.begin(), result.ids.end()};
    }

    /// Gives a row for each text. All rows are padded to one length.
    batch encode_batch(const std::vector<std::string>& texts,
                       const batch_options& options = {}) const {
        return encode_rows(texts, nullptr, options);
    }

    /// Gives a row for each pair, such as a question and a passage.
    batch encode_pairs(const std::vector<std::string>& firsts,
                       const std::vector<std::string>& seconds,
                       const batch_options& options = {}) const {
        if (firsts.size() != seconds.size())
            detail::fail("encode_pairs", "there are ", firsts.size(), " first texts, but ",
                         seconds.size(), " second ones");
        return encode_rows(firsts, &seconds, options);
    }

    /// Ids that have no token are left out, and bytes that are not UTF-8 become U+FFFD.
    std::string decode(std::span<const int> ids, decode_options options = {}) const {
        std::vector<detail::tokenizing::decoding_state> states;
        return stages_->decode(ids, options, states, /*is_end=*/true);
    }

    /// The id of a token as the vocabulary spells it, such as `##ing` or `<|im_end|>`.
    std::optional<int> id_of(std::string_view token) const {
        int id = stages_->added.find(token);
        if (id < 0) id = stages_->tokens.spellings.find(token);
        return id < 0 ? std::nullopt : std::optional(id);
    }

    /// The spelling lives as long as the tokenizer or a copy of it.
    std::optional<std::string_view> token_of(int id) const {
        const std::string* const spelling = stages_->spelling_of(id);
        return spelling == nullptr ? std::nullopt : std::optional<std::string_view>(*spelling);
    }

    bool is_special(int id) const {
        return id >= 0 && id < size() &&
               stages_->tokens.tokens[static_cast<std::size_t>(id)].is_special;
    }

    /// One more than the highest id, added tokens included.
    index_t size() const { return std::ssize(stages_->tokens.tokens); }

private:
    friend class stream_decoder;
    using pipeline = detail::tokenizing::pipeline;
    using sequences = detail::tokenizing::sequences;

    explicit tokenizer(std::shared_ptr<const pipeline> stages) : stages_(std::move(stages)) {}

    TESSEL_RARE static std::shared_ptr<const pipeline> read(const std::filesystem::path& path) {
        if (gguf_file::recognizes(path) || path.extension() == ".gguf")
            return detail::tokenizing::gguf_tokenizer_reader::read(gguf_file(path));
        std::error_code problem;
        return pipeline::read(
            detail::json::read(is_directory(path, problem) ? path / "tokenizer.json" : path));
    }

    TESSEL_OUTLINE batch encode_rows(const std::vector<std::string>& firsts,
                                     const std::vector<std::string>* seconds,
                                     const batch_options& options) const {
        const encode_options each{.parse_special_tokens = options.parse_special_tokens};
        std::vector<sequences> rows(firsts.size());
        for (std::size_t i = 0; i < rows.size(); ++i) {
            rows[i].first = stages_->encode(firsts[i], each);
            rows[i].is_pair = seconds != nullptr;
            if (seconds != nullptr) rows[i].second = stages_->encode((*seconds)[i], each);
        }
        batch_options shape = stages_->finish.completed(options);
        if (!shape.pad_id) shape.pad_id = id_of("[PAD]");
        if (!shape.pad_id) shape.pad_id = id_of("<pad>");
        return stages_->finish(rows, shape, /*has_masks=*/true);
    }

    std::shared_ptr<const pipeline> stages_;
};

/// Decodes tokens as a model makes them. Each piece that it gives is whole UTF-8.
///
/// Some tokenizers treat the first token differently. To continue a prompt, push the prompt's ids
/// first and drop their text.
class stream_decoder {
public:
    explicit stream_decoder(const tokenizer& source, decode_options options = {})
        : source_(source), options_(options) {}

    /// The text that this token completes, which may be empty.
    std::string push(int id) {
        return source_.stages_->decode({&id, 1}, options_, states_, /*is_end=*/false);
    }

    /// The text that was held back. The decoder is then ready for a new stream.
    std::string finish() {
        std::string rest = source_.stages_->decode({}, options_, states_, /*is_end=*/true);
        states_.clear();
        return rest;
    }

private:
    tokenizer source_;
    decode_options options_;
    std::vector<detail::tokenizing::decoding_state> states_;
};

} // namespace tessel::text
