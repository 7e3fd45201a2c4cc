// Tokenizers from the metadata of GGUF files.
#include "support/files.hpp"
#include "text/sample_tokenizers.hpp"

#include <map>

namespace sample_tokenizers {
namespace {

template <class T>
std::string encoded(const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
        return encoded<std::uint64_t>(value.size()) + value;
    } else {
        return {reinterpret_cast<const char*>(&value), sizeof value};
    }
}

template <class T>
constexpr std::uint32_t gguf_type =
    std::is_same_v<T, int> ? 5 : (std::is_same_v<T, float> ? 6 : (std::is_same_v<T, bool> ? 7 : 8));

template <class T>
std::string scalar(const T& value) {
    return encoded(gguf_type<T>) + encoded(value);
}

template <class T>
std::string list(const std::vector<T>& values) {
    std::string bytes =
        encoded<std::uint32_t>(9) + encoded(gguf_type<T>) + encoded<std::uint64_t>(values.size());
    for (const T& value : values) bytes += encoded(value);
    return bytes;
}

/// The values of the keys that start with "tokenizer.ggml.".
using metadata = std::map<std::string, std::string>;

tokenizer from_gguf(const metadata& keys, metadata changes = {}) {
    changes.insert(keys.begin(), keys.end());
    std::string bytes = "GGUF" + encoded<std::uint32_t>(3) + encoded<std::uint64_t>(0) +
                        encoded<std::uint64_t>(changes.size());
    for (const auto& [key, value] : changes)
        bytes += encoded("tokenizer.ggml." + key).append(value);
    const scratch_folder folder;
    return tokenizer(folder.write("model.gguf", bytes));
}

} // namespace

TEST_CASE("a byte-level tokenizer in GGUF splits text as its name says") {
    std::vector<std::string> tokens = byte_level_tokens();
    tokens.insert(tokens.end(), {"12", "1212"});
    std::vector<int> types(tokens.size(), 1);
    types[259] = 3;
    const metadata keys{{"model", scalar<std::string>("gpt2")},
                        {"tokens", list(tokens)},
                        {"token_type", list(types)},
                        {"merges", list<std::string>({"Ġ t", "h e", "Ġt he", "1 2", "12 12"})},
                        {"bos_token_id", scalar(259)}};
    const auto named = [&](const std::string& name) {
        return from_gguf(keys, {{"pre", scalar(name)}});
    };
    CHECK(named("gpt-2").encode("1212 the<|end|>") == ids{261, 258, 259});
    CHECK(named("smollm").encode("12 the") == ids{'1', '2', 258});
    CHECK(named("qwen2").encode("12e\u0301") == ids{'1', '2', 0xc3, 0xa9});
    CHECK(named("llama-bpe").encode("1212") == ids{259, 260, '1', '2'});
    CHECK(named("gpt-2").decode(ids{257, 258, 259}) == "he the");

    check_refused<ts::io_error>([&] { named("tekken"); }, {"tokenizer.ggml.pre", "\"tekken\""});
    const auto check_change = [&](const char* key, const std::string& value, const char* cause) {
        check_refused<ts::io_error>(
            [&] { from_gguf(keys, {{key, value}, {"add_bos_token", scalar(true)}}); },
            {"model.gguf", key, cause});
    };
    check_change("model", scalar<std::string>("t5"), "\"t5\" is not supported");
    check_change("token_type", list<int>({1}), "1 entries for 262 tokens");
    check_change("merges", list<std::string>({"a b"}), "\"a b\" is not two tokens");
    check_change("bos_token_id", scalar(262), "no token 262");
}

TEST_CASE("a SentencePiece tokenizer in GGUF merges by score") {
    const metadata keys{
        {"model", scalar<std::string>("llama")},
        {"tokens", list<std::string>({"<unk>", "<s>", "<0x0A>", "▁", "a", "b", "▁a", "ab", "aa"})},
        {"scores", list<float>({0, 0, 0, -9, -9, -9, -3, -1, -2})},
        {"token_type", list<int>({2, 3, 6, 1, 1, 1, 1, 1, 1})},
        {"bos_token_id", scalar(1)}};
    const tokenizer llama = from_gguf(keys);
    const ids tokens{1, 3, 7, 6, 2, 8, 4, 0};
    CHECK(llama.encode("ab a\naaa€€") == tokens);
    CHECK(llama.decode(tokens) == "ab a\naaa");
    CHECK(from_gguf(keys, {{"add_bos_token", scalar(false)}, {"add_space_prefix", scalar(false)}})
              .encode("a a") == ids{4, 6});
}

} // namespace sample_tokenizers
