// The stages of a tokenizer, and the order in which a text passes through them.
#pragma once

#include <tessel/text/tokenizer/added_tokens.hpp>
#include <tessel/text/tokenizer/bpe.hpp>
#include <tessel/text/tokenizer/decoder.hpp>
#include <tessel/text/tokenizer/post_processor.hpp>
#include <tessel/text/tokenizer/unigram.hpp>
#include <tessel/text/tokenizer/wordpiece.hpp>

namespace tessel::detail::tokenizing {

struct pipeline {
    static constexpr std::size_t max_text_bytes = std::size_t{1} << 30;

    vocabulary tokens;
    added_tokens added;
    normalizer normalize;
    pre_tokenizer split;
    std::function<void(const word_list&, usable_tokens, std::vector<int>&)> model;
    post_processor finish;
    decoder join;

    /// Reads the stages that need no vocabulary.
    TESSEL_RARE explicit pipeline(const json& file)
        : normalize(file["normalizer"]), split(file["pre_tokenizer"]), join(file["decoder"]) {
        finish.read(file);
    }

    /// Reads all of a tokenizer.json.
    TESSEL_RARE static std::shared_ptr<const pipeline> read(const json& file) {
        file.allow_only({"version", "truncation", "padding", "added_tokens", "normalizer",
                         "pre_tokenizer", "model", "post_processor", "decoder"});
        if (!file["version"].is_null()) read_choice(file["version"], {"1.0"});
        const auto result = std::make_shared<pipeline>(file);
        result->read_model(file["model"]);
        result->added.read(file["added_tokens"], result->normalize, result->tokens);
        return result;
    }

    /// The tokens of a text, before truncation and without any around them.
    TESSEL_OUTLINE std::vector<int> encode(std::string_view input,
                                           const text::encode_options& options) const {
        check_input(input, options.literal);
        const usable_tokens usable{tokens, options.parse_special_tokens && options.literal.empty()};
        std::vector<int> ids;
        for (const auto& [range, id] : added.split_raw(input, options)) {
            if (id != no_token) {
                ids.push_back(id);
                continue;
            }
            const normalized_text normal =
                normalize(input.substr(range.begin, range.end - range.begin), range.begin == 0);
            for (const segment& part : added.split_normalized(normal.text, options)) {
                if (part.id != no_token) {
                    ids.push_back(part.id);
                } else {
                    model(split(normal, part.range), usable, ids);
                }
            }
        }
        return ids;
    }

    /// It is null for an id that has no token.
    const std::string* spelling_of(int id) const {
        if (id < 0 || id >= std::ssize(tokens.tokens)) return nullptr;
        const auto& spelling = tokens.tokens[static_cast<std::size_t>(id)].spelling;
        return spelling ? &*spelling : nullptr;
    }

    TESSEL_OUTLINE std::string decode(std::span<const int> ids, text::decode_options options,
                                      std::vector<decoding_state>& states, bool is_end) const {
        spelling_list spellings;
        for (const int id : ids) {
            const std::string* const spelling = spelling_of(id);
            if (spelling != nullptr &&
                !(options.skip_special_tokens && added.is_special(*spelling)))
                spellings.push_back(*spelling);
        }
        return join(std::move(spellings), states, is_end);
    }

private:
    /// Old files do not name the type of their model.
    TESSEL_RARE static std::string type_of(const json& fields) {
        if (!fields.is_object()) fields.refuse_type("an object");
        if (!fields["type"].is_null()) return fields["type"].string();
        if (!fields["merges"].is_null()) return "BPE";
        return fields["vocab"].is_list() ? "Unigram" : "WordPiece";
    }

    TESSEL_RARE void read_model(const json& fields) {
        const std::string type = type_of(fields);
        if (type == "Unigram") {
            model = unigram(fields, tokens);
        } else if (type == "WordPiece") {
            tokens.read(fields["vocab"]);
            model = wordpiece(fields, tokens);
        } else if (type == "BPE") {
            tokens.read(fields["vocab"]);
            bpe merger(fields, tokens);
            merger.read_merges(fields["merges"], tokens.spellings);
            model = std::move(merger);
        } else {
            refuse_step(fields);
        }
    }

    static void check_input(std::string_view input, std::span<const byte_range> literal) {
        if (input.size() > max_text_bytes)
            fail("tokenizer", "the text has ", input.size(), " bytes, and the limit is ",
                 max_text_bytes);
        for (std::size_t at = 0; at < input.size();) {
            const std::size_t size = utf8_length(input.substr(at));
            if (size == 0) fail("tokenizer", "the text is not UTF-8 at byte ", at);
            at += size;
        }
        std::size_t done = 0;
        for (const byte_range& range : literal) {
            if (range.begin < done || range.end < range.begin || range.end > input.size()) {
                fail("tokenizer", "the literal ranges must be in order and within the text's ",
                     input.size(), " bytes, but one is from ", range.begin, " to ", range.end);
            }
            done = range.end;
        }
    }
};

} // namespace tessel::detail::tokenizing
