// Tiny tokenizers, as the text of their files.
#pragma once

#include "support/checks.hpp"

#include <tessel/text/tokenizer.hpp>

namespace sample_tokenizers {

using ids = std::vector<int>;
using ts::detail::concat;
using ts::text::tokenizer;

/// Gives each token its position as its id.
inline std::string vocab_of(const std::vector<std::string>& tokens) {
    std::string members;
    for (std::size_t i = 0; i < tokens.size(); ++i)
        members += concat(i == 0 ? "" : ", ", ts::detail::json_quoted(tokens[i]), ": ", i);
    return concat(R"("vocab": {)", members, "}");
}

/// `options` and `stages` are further members of the model and of the file, each with its comma.
inline std::string bpe_file(const std::vector<std::string>& tokens, const std::string& merges,
                            const std::string& options = "", const std::string& stages = "") {
    return concat("{", stages, R"("model": {"type": "BPE", )", options, vocab_of(tokens),
                  R"(, "merges": [)", merges, "]}}");
}

/// Knows the letters of "<s>" and "ab ", and joins the former into the special token.
inline tokenizer letters(const std::string& stages, const std::string& flags = "") {
    return tokenizer::from_json(
        bpe_file({"<s>", "a", "b", " ", "<", "s", ">", "<s", "é"}, R"("< s", "<s >")", "",
                 concat(stages, R"("added_tokens": [{"id": 0, "content": "<s>", )", flags,
                        R"("special": true}],)")));
}

/// Its first 256 ids are the bytes. Then come "Ġt", "he", "Ġthe" and "<|end|>".
inline std::vector<std::string> byte_level_tokens() {
    std::vector<std::string> tokens(256);
    int spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
        const bool is_visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        ts::detail::tokenizing::append_character(tokens[byte], is_visible ? byte : spare++);
    }
    tokens.insert(tokens.end(), {"Ġt", "he", "Ġthe", "<|end|>"});
    return tokens;
}

inline tokenizer byte_level() {
    return tokenizer::from_json(
        bpe_file(byte_level_tokens(), R"("Ġ t", "h e", ["Ġt", "he"])", "", R"(
        "added_tokens": [{"id": 259, "content": "<|end|>", "special": true}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "decoder": {"type": "ByteLevel"},)"));
}

inline std::string bert_file(const std::string& stages = "") {
    return concat(
        "{", stages, R"(
        "added_tokens": [{"id": 1, "content": "[PAD]", "special": true},
                         {"id": 2, "content": "[CLS]", "special": true},
                         {"id": 3, "content": "[SEP]", "special": true}],
        "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                       "strip_accents": null, "lowercase": true},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
        "model": {"unk_token": "[UNK]", "continuing_subword_prefix": "##",
                  "max_input_chars_per_word": 8, )",
        vocab_of({"[UNK]", "[PAD]", "[CLS]", "[SEP]", "a", "b", "c", "cafe", "##s", "!", "東"}),
        "}}");
}

inline std::string unigram_file() {
    return R"({
        "added_tokens": [{"id": 1, "content": "</s>", "special": true}],
        "normalizer": {"type": "NFKC"},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true},
        "decoder": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true},
        "model": {"unk_id": 0, "vocab": [["<unk>", 0], ["</s>", 0], ["▁", -1], ["a", -3], ["b", -3],
                                         ["▁a", -2], ["ab", -2.5], ["▁ab", -9], ["s", -4]]}})";
}

} // namespace sample_tokenizers
