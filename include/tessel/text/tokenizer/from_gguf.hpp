// The tokenizer in a GGUF file's metadata.
//
// The file has the tokens, but only a name for the steps around them. Each name stands for the
// steps in the tokenizer.json of the models that use it, so both forms of a model give the same
// ids.
#pragma once

#include <tessel/io/gguf.hpp>
#include <tessel/text/tokenizer/pipeline.hpp>

namespace tessel::detail::tokenizing {

class gguf_tokenizer_reader {
public:
    TESSEL_RARE static std::shared_ptr<const pipeline> read(const gguf_file& file) {
        const gguf_tokenizer_reader reader(file);
        const gguf_value& model = reader.at("model");
        if (model.string() == "gpt2") return reader.read_byte_level();
        if (model.string() == "llama") return reader.read_sentencepiece();
        model.refuse(excerpt(model.string()), " is not supported; gpt2 and llama are");
    }

private:
    enum token_type { unknown = 2, control = 3, user_defined = 4 };

    explicit gguf_tokenizer_reader(const gguf_file& file) : file_(file) {}

    TESSEL_RARE const gguf_value& at(const char* key) const {
        return file_.at(concat("tokenizer.ggml.", key));
    }
    TESSEL_RARE const gguf_value* find(const char* key) const {
        return file_.find(concat("tokenizer.ggml.", key));
    }

    bool flag(const char* key, bool fallback) const {
        return find(key) != nullptr ? at(key).boolean() : fallback;
    }

    TESSEL_RARE int token_id(const char* key) const {
        const std::int64_t id = at(key).integer();
        if (id < 0 || id >= std::ssize(at("tokens").strings()))
            at(key).refuse("there is no token ", id);
        return static_cast<int>(id);
    }

    TESSEL_RARE void check_one_for_each_token(const char* key, std::size_t count) const {
        const std::size_t tokens = at("tokens").strings().size();
        if (count != tokens) at(key).refuse("it has ", count, " entries for ", tokens, " tokens");
    }

    TESSEL_RARE json parsed(std::string_view text) const { return json::parse(text, file_.path()); }

    /// A pipeline with the `stages` of a tokenizer.json, and all the tokens, but no model yet.
    TESSEL_RARE std::shared_ptr<pipeline> start(std::string_view stages,
                                                bool opens_by_default) const {
        for (const char* key : {"precompiled_charsmap", "added_tokens"}) {
            if (find(key) != nullptr) at(key).refuse("it is not supported");
        }
        if (flag("remove_extra_whitespaces", false))
            at("remove_extra_whitespaces").refuse("it is not supported");

        auto result = std::make_shared<pipeline>(parsed(stages));
        const std::vector<std::string>& tokens = at("tokens").strings();
        if (tokens.size() > max_token_id) at("tokens").refuse("there are more than ", max_token_id);
        const auto types = find("token_type") != nullptr ? at("token_type").integers()
                                                         : std::vector<std::int64_t>(tokens.size());
        check_one_for_each_token("token_type", types.size());
        for (std::size_t i = 0; i < tokens.size(); ++i) {
            const auto id = static_cast<int>(i);
            if (!is_utf8(tokens[i])) at("tokens").refuse("token ", id, " is not UTF-8");
            result->tokens.add(tokens[i], id);
            const bool is_special = types[i] == unknown || types[i] == control;
            if (is_special || types[i] == user_defined)
                result->added.add({.id = id, .is_special = is_special}, tokens[i], tokens[i],
                                  result->tokens);
        }

        using piece = post_processor::piece;
        const auto enclosed = [&](int text, int type_id, std::vector<piece> pieces) {
            if (flag("add_bos_token", opens_by_default))
                pieces.push_back({token_id("bos_token_id"), type_id});
            pieces.push_back({text, type_id});
            if (flag("add_eos_token", false)) pieces.push_back({token_id("eos_token_id"), type_id});
            return pieces;
        };
        result->finish.single = enclosed(piece::first, 0, {});
        result->finish.pair = enclosed(piece::second, 1, result->finish.single);
        return result;
    }

    /// The pattern of Llama 3 and Qwen 2, which differ in how many digits a word may have.
    TESSEL_RARE static std::string split_step(const char* digits) {
        const std::string regex =
            concat(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)", digits,
                   R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
        return concat(R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )",
                      json_quoted(regex), "}},");
    }

    TESSEL_RARE std::shared_ptr<const pipeline> read_byte_level() const {
        const std::string name = find("pre") != nullptr ? at("pre").string() : "default";
        const bool is_llama = name == "llama-bpe" || name == "llama3" || name == "llama-v3";
        const bool is_qwen = name == "qwen2" || name == "deepseek-r1-qwen";
        std::string first_step;
        if (is_llama || is_qwen) {
            first_step = split_step(is_llama ? R"(\p{N}{1,3})" : R"(\p{N})");
        } else if (name == "smollm") {
            first_step = R"({"type": "Digits", "individual_digits": true},)";
        } else if (name != "gpt-2" && name != "default") {
            at("pre").refuse(excerpt(name),
                             " is not supported; gpt-2, llama-bpe, qwen2 and smollm are");
        }
        const auto result =
            start(concat(R"({"decoder": {"type": "ByteLevel"}, "normalizer": )",
                         is_qwen ? R"({"type": "NFC"})" : "null",
                         R"(, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [)",
                         first_step, R"({"type": "ByteLevel", "add_prefix_space": )",
                         flag("add_space_prefix", false) ? "true" : "false", R"(, "use_regex": )",
                         is_llama || is_qwen ? "false" : "true", "}]}}"),
                  is_llama);

        bpe model(parsed(is_llama ? R"({"ignore_merges": true})" : "{}"), result->tokens);
        int rank = 0;
        for (const std::string_view merge : at("merges").strings()) {
            const std::size_t space = merge.find(' ', 1);
            if (space == std::string_view::npos ||
                !model.add_merge(result->tokens.spellings, merge.substr(0, space),
                                 merge.substr(space + 1), rank++))
                at("merges").refuse(excerpt(merge), " is not two tokens that make a third");
        }
        result->model = std::move(model);
        return result;
    }

    TESSEL_RARE std::shared_ptr<const pipeline> read_sentencepiece() const {
        const bool has_prefix = flag("add_space_prefix", true);
        const auto result = start(
            concat(R"({"normalizer": {"type": "Sequence", "normalizers": [)",
                   has_prefix ? R"({"type": "Prepend", "prepend": " "},)" : "",
                   R"({"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}]},)"
                   R"("decoder": {"type": "Sequence", "decoders": [)"
                   R"({"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},)"
                   R"({"type": "ByteFallback"}, {"type": "Fuse"},)"
                   R"({"type": "Strip", "content": " ", "stop": 0, "start": )",
                   has_prefix ? 1 : 0, "}]}}"),
            true);

        const std::vector<std::string>& tokens = at("tokens").strings();
        const std::string unknown_name =
            find("unknown_token_id") != nullptr
                ? tokens[static_cast<std::size_t>(token_id("unknown_token_id"))]
                : "<unk>";
        bpe model(parsed(concat(R"({"byte_fallback": true, "fuse_unk": true, "unk_token": )",
                                json_quoted(unknown_name), "}")),
                  result->tokens);
        add_merges_by_score(model, result->tokens.spellings);
        result->model = std::move(model);
        return result;
    }

    /// SentencePiece lists no merges. Any two tokens that spell a third merge, the best score
    /// first.
    TESSEL_RARE void add_merges_by_score(bpe& model, const trie& spellings) const {
        constexpr std::size_t longest_merged = 1024; // trying every cut takes quadratic time
        const std::vector<std::string>& tokens = at("tokens").strings();
        const std::vector<double>& scores = at("scores").numbers();
        check_one_for_each_token("scores", scores.size());
        std::vector<double> sorted = scores;
        for (const double score : scores) {
            if (std::isnan(score)) at("scores").refuse("one is NaN");
        }
        std::sort(sorted.begin(), sorted.end());
        for (std::size_t id = 0; id < tokens.size(); ++id) {
            const std::string_view token = tokens[id];
            if (token.size() > longest_merged)
                at("tokens").refuse("token ", id, " has more than ", longest_merged, " bytes");
            const auto rank = static_cast<int>(
                sorted.end() - std::upper_bound(sorted.begin(), sorted.end(), scores[id]));
            for (std::size_t cut = 1; cut < token.size(); ++cut)
                model.add_merge(spellings, token.substr(0, cut), token.substr(cut), rank);
        }
    }

    const gguf_file& file_;
};

} // namespace tessel::detail::tokenizing
