// The rules of tokenizers, one by one. tests/programs/compare_tokenizers.py tries them in
// combination.
#include "support/files.hpp"
#include "text/sample_tokenizers.hpp"

#include <thread>

namespace sample_tokenizers {
namespace {

/// Merges the leftmost pair of the lowest rank, again and again.
std::vector<std::string>
merged_plainly(const std::string& word,
               const std::vector<std::pair<std::string, std::string>>& merges) {
    std::vector<std::string> parts;
    for (const char letter : word) parts.emplace_back(1, letter);
    for (std::size_t rank = 0; rank < merges.size();) {
        const auto left =
            std::adjacent_find(parts.begin(), parts.end(), [&](const auto& a, const auto& b) {
                return a == merges[rank].first && b == merges[rank].second;
            });
        ++rank;
        if (left == parts.end()) continue;
        *left += left[1];
        parts.erase(left + 1);
        rank = 0;
    }
    return parts;
}

std::vector<std::string> streamed(const tokenizer& source, const ids& tokens) {
    ts::text::stream_decoder stream(source);
    std::vector<std::string> pieces;
    for (const int id : tokens) pieces.push_back(stream.push(id));
    pieces.push_back(stream.finish());
    return pieces;
}

void check_bad_tokenizer(const std::string& file, const char* cause) {
    check_refused<ts::io_error>([&] { tokenizer::from_json(file); }, {"tokenizer.json: ", cause});
}

std::string split_at(const std::string& regex) {
    return concat(
        R"("pre_tokenizer": {"type": "Split", "behavior": "Removed", "invert": true, "pattern": {"Regex": )",
        ts::detail::json_quoted(regex), "}},");
}

} // namespace

TEST_CASE("BPE merges as the plain algorithm does") {
    for (unsigned seed = 0; seed < 12; ++seed) {
        std::mt19937 random(seed);
        std::vector<std::string> tokens{"a", "b", "c"};
        std::vector<std::pair<std::string, std::string>> merges;
        while (merges.size() < 12) {
            const std::string left = tokens[random() % tokens.size()], right = tokens[random() % 3];
            const auto pair = random() % 2 == 0 ? std::pair(left, right) : std::pair(right, left);
            if (std::count(tokens.begin(), tokens.end(), pair.first + pair.second) > 0) continue;
            tokens.push_back(pair.first + pair.second);
            merges.push_back(pair);
        }
        std::shuffle(merges.begin(), merges.end(), random);
        std::string list;
        for (const auto& [left, right] : merges)
            list += concat(list.empty() ? "\"" : ",\"", left, " ", right, "\"");
        const auto bpe = tokenizer::from_json(bpe_file(tokens, list));

        std::string word(random() % 200, ' ');
        for (char& letter : word) letter = "aabc"[random() % 4];
        std::vector<std::string> found;
        for (const int id : bpe.encode(word)) found.push_back(tokens.at(id));
        CHECK(found == merged_plainly(word, merges));
    }
}

TEST_CASE("BPE's unknown characters are dropped, fused, or spelled as bytes") {
    const auto encode = [](const char* options, const char* text) {
        return tokenizer::from_json(bpe_file({"?", "a", "b", "<0xC3>", "<0xA9>"}, "", options))
            .encode(text);
    };
    CHECK(encode("", "a€€€b") == ids{1, 2});
    CHECK(encode(R"("unk_token": "?",)", "a€€€b") == ids{1, 0, 0, 0, 2});
    CHECK(encode(R"("unk_token": "?", "fuse_unk": true,)", "a€€€b") == ids{1, 0, 2});
    CHECK(encode(R"("unk_token": "?", "byte_fallback": true,)", "a€bé") == ids{1, 0, 2, 3, 4});
    check_refused([&] { encode(R"("unk_token": "!",)", "a€"); }, {"no token for \"€\""});
}

TEST_CASE("WordPiece covers a word from the left, or gives it up") {
    const auto bert = tokenizer::from_json(bert_file());
    CHECK(bert.encode("CAFÉS!\u00a0a東b") == ids{2, 7, 8, 9, 4, 10, 5, 3});
    CHECK(bert.encode("cafex cafessss cafesssss", {.add_special_tokens = false}) ==
          ids{0, 7, 8, 8, 8, 8, 0});
    CHECK(bert.decode(ids{2, 7, 8, 9, 4, 3, 99, -1}) == "cafes! a");
    CHECK(bert.decode(ids{2, 4, 3}, {.skip_special_tokens = false}) == "[CLS] a [SEP]");
    CHECK(bert.size() == 11);
    CHECK(bert.id_of("##s") == 8);
    CHECK(bert.token_of(8) == "##s");
    CHECK((!bert.id_of("caf") && !bert.token_of(11) && !bert.token_of(-1)));
    CHECK((bert.is_special(2) && !bert.is_special(4) && !bert.is_special(11)));
}

TEST_CASE("Unigram finds the likeliest tokens, and not the longest") {
    const auto unigram = tokenizer::from_json(unigram_file());
    CHECK(unigram.encode("ab a€€b") == ids{2, 6, 5, 0, 4});
    CHECK(unigram.decode(ids{2, 6, 5, 1}) == "ab a");
}

TEST_CASE("the caller chooses whether special tokens are added and parsed") {
    const tokenizer opening =
        letters(R"("post_processor": {"type": "TemplateProcessing", "pair": [],
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},)");
    CHECK(opening.encode("<s>a b") == ids{0, 0, 1, 3, 2});
    CHECK(opening.encode("<s>a b", {.add_special_tokens = false}) == ids{0, 1, 3, 2});
    CHECK(opening.encode("<s>a", {.parse_special_tokens = false}) == ids{0, 7, 6, 1});

    // The model knows the token too, and the normalizer makes its spelling from other characters.
    const auto unigram = tokenizer::from_json(unigram_file());
    CHECK(unigram.encode("a＜/s＞") == ids{5, 1});
    CHECK(unigram.encode("a＜/s＞", {.parse_special_tokens = false}) == ids{5, 0, 8, 0});
}

TEST_CASE("no special token overlaps a literal range") {
    for (const char* flags : {"", R"("normalized": true,)"}) {
        const tokenizer plain = letters("", flags);
        const auto encode = [&](std::vector<ts::text::byte_range> ranges) {
            return plain.encode("<s><s><s>", {.literal = ranges});
        };
        CHECK(encode({{3, 6}}) == ids{0, 7, 6, 0});
        CHECK(encode({{2, 4}}) == ids{7, 6, 7, 6, 0});
        CHECK(encode({{1, 1}, {8, 9}}) == ids{0, 0, 7, 6});
        check_refused([&] { encode({{3, 6}, {0, 1}}); }, {"in order", "from 0 to 1"});
        check_refused([&] { encode({{3, 10}}); }, {"9 bytes"});
    }
}

TEST_CASE("an added token may take white space along, or stand only as a word") {
    CHECK(letters("").encode("a <s> b") == ids{1, 3, 0, 3, 2});
    CHECK(letters("", R"("rstrip": true,)").encode("a <s> \u3000b") == ids{1, 3, 0, 2});
    CHECK(letters("", R"("lstrip": true,)").encode("a  <s> b") == ids{1, 0, 3, 2});
    const auto word = tokenizer::from_json(
        bpe_file({"a", "b", " "}, "", "",
                 R"("added_tokens": [{"id": 3, "content": "ab", "single_word": true}],)"));
    CHECK(word.encode("ab aba") == ids{3, 2, 0, 1, 0});
}

TEST_CASE("the steps of real tokenizers are followed") {
    CHECK(letters(R"("normalizer": {"type": "NFC"},)").encode("ae\u0301") == ids{1, 8});
    CHECK(letters(split_at("[ab]+")).encode("ab <a") == ids{1, 2, 1});
    CHECK(byte_level().encode("he the\n<|end|>") == ids{257, 258, '\n', 259});
}

TEST_CASE("a stream gives whole characters, as soon as they are complete") {
    const tokenizer bytes = byte_level();
    const std::string text = "東京 🙂 привет";
    std::string whole;
    for (const std::string& piece : streamed(bytes, bytes.encode(text))) {
        CHECK(ts::detail::is_utf8(piece));
        whole += piece;
    }
    CHECK(whole == text);
    using pieces = std::vector<std::string>;
    CHECK(streamed(bytes, {0xc3, 259, 0xa9, 0xe2, 0x82, 'a', 0xf0}) ==
          pieces{"", "", "é", "", "", "\ufffda", "", "\ufffd"});

    const auto llama =
        tokenizer::from_json(bpe_file({"▁a", "<0xC3>", "<0xA9>", "<0x0A>"}, "", "", R"(
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
            {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},)"));
    CHECK(streamed(llama, {0, 0, 1, 2, 3, 1}) == pieces{"a", " a", "", "é", "\n", "", "\ufffd"});

    CHECK(streamed(llama, {2, 1, 2}) == pieces{"\ufffd", "", "é", ""}); // from within a character

    ts::text::stream_decoder reused(llama);
    CHECK(reused.push(0) == "a");
    CHECK(reused.finish().empty());
    CHECK(reused.push(0) == "a");
}

TEST_CASE("batches and pairs are truncated and padded") {
    using numbers = std::vector<std::int64_t>;
    using ts::text::side;
    using ts::text::truncation;
    const auto bert = tokenizer::from_json(bert_file());
    const ts::text::batch rows = bert.encode_batch({"a b", ""});
    CHECK((rows.rows == 2 && rows.length == 4));
    CHECK(rows.ids == numbers{2, 4, 5, 3, 2, 3, 1, 1});
    CHECK(rows.attention_mask == numbers{1, 1, 1, 1, 1, 1, 0, 0});
    CHECK(rows.special_tokens_mask == numbers{1, 0, 0, 1, 1, 1, 1, 1});
    CHECK(
        bert.encode_batch({"a"}, {.pad_to_multiple_of = 5, .padding_side = side::left, .pad_id = 9})
            .ids == numbers{9, 9, 2, 4, 3});
    CHECK(bert.encode_batch({}).ids.empty());

    const auto pair = [&](const ts::text::batch_options& options) {
        return bert.encode_pairs({"a b c"}, {"c b"}, options);
    };
    CHECK(pair({}).type_ids == numbers{0, 0, 0, 0, 0, 1, 1, 1});
    CHECK(pair({.max_length = 6}).ids == numbers{2, 4, 5, 3, 6, 3});
    CHECK(
        pair(
            {.max_length = 7, .truncation = truncation::only_second, .truncation_side = side::left})
            .ids == numbers{2, 4, 5, 6, 3, 5, 3});
    check_refused([&] { pair({.max_length = 6, .truncation = truncation::only_second}); },
                  {"only the second", "3 and 2 tokens into 3"});
    check_refused([&] { pair({.max_length = 2}); }, {"max_length is 2", "3 special"});
    check_refused([&] { pair({.pad_to = -1}); }, {"pad_to", "-1"});
    check_refused([&] { bert.encode_pairs({"a"}, {}); }, {"1 first", "0 second"});
}

TEST_CASE("the file's padding and truncation hold until the caller overrides them") {
    const auto bert = tokenizer::from_json(bert_file(R"(
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 5}, "direction": "Right", "pad_id": 0, "pad_type_id": 0},)"));
    CHECK(bert.encode("a b c") == ids{2, 4, 5, 3, 0});
    CHECK(bert.encode("a b c", {.pad_and_truncate = false}) == ids{2, 4, 5, 6, 3});
    CHECK(bert.encode_batch({"a"}).length == 5);
    CHECK(bert.encode_batch({"a"}, {.pad_to = 0}).length == 3);
}

TEST_CASE("what a tokenizer cannot follow is refused by name") {
    const auto check_stage = [](const std::string& stage, const char* cause) {
        check_bad_tokenizer(bpe_file({"a"}, "", "", stage), cause);
    };
    check_stage(R"("version": "2.0",)", "version must be one of 1.0");
    check_stage(R"("trainer": {},)", "trainer is not supported");
    check_stage(R"("normalizer": {"type": "NFC", "form": 1},)", "normalizer.form is not supported");
    check_stage(R"("pre_tokenizer": {"type": "UnicodeScripts"},)",
                "\"UnicodeScripts\", which is not");
    check_stage(R"("decoder": {"type": "Sequence", "decoders": [{"type": "CTC"}]},)",
                "decoder.decoders[0].type is \"CTC\"");
    check_stage(R"("added_tokens": [{"content": 7, "id": 0}],)", "content must be a string, not 7");
    check_stage(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAEAAAAAAAAA"},)",
                "precompiled_charsmap is truncated");
    check_stage(split_at("[a[b]]"), "a class within a class");
    check_stage(split_at("\\h+"), "has \\h");
    check_stage(split_at("(?m:.)"), "the group (?m");
    check_stage(split_at("a{1,2}+"), "a repeated interval");
    check_stage(split_at("(a"), "missing closing parenthesis");
    check_bad_tokenizer(bpe_file({"a"}, "", R"("dropout": 0.1,)"),
                        "model.dropout is not supported");
    check_bad_tokenizer(bpe_file({"a"}, R"(["a"])"), "merges[0] must be two tokens");
    check_bad_tokenizer(bpe_file({"a"}, R"("a a")"), R"(merges[0] joins "a" and "a")");
    check_bad_tokenizer(R"({"model": {"type": "WordLevel"}})", "\"WordLevel\", which is not");
    check_bad_tokenizer(R"({"model": {"vocab": {"a": 2000000000}, "merges": []}})",
                        "vocab.a must be a whole number from 0 to 4194303");
    check_bad_tokenizer("{}", "model is missing");
    check_refused([] { letters("").encode("ab\xff"); }, {"not UTF-8 at byte 2"});
}

TEST_CASE("a tokenizer loads from a folder or a file, as an editor may have saved it") {
    const scratch_folder folder;
    check_refused<ts::io_error>([&] { return tokenizer(folder.path()); },
                                {"tokenizer.json", "cannot be read"});
    std::string saved = "\xef\xbb\xbf";
    for (const char c : bert_file()) saved += c == '\n' ? "\r\n" : std::string(1, c);
    const std::string path = folder.write("tokenizer.json", saved);
    CHECK(tokenizer(path).encode("a") == ids{2, 4, 3});
    CHECK(tokenizer(folder.path()).encode("a") == ids{2, 4, 3});
    folder.write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
    check_refused<ts::io_error>([&] { return tokenizer(path); }, {"Git LFS pointer"});
}

TEST_CASE("a damaged tokenizer is refused, or works") {
    const std::string files[] = {
        bert_file(), unigram_file(),
        bpe_file({"a", "b", "ab"}, R"("a b")", "", split_at(R"([\w]{,2}|\p{L}\b)"))};
    int refused = 0, working = 0;
    for (unsigned seed = 0; seed < 300; ++seed) {
        std::mt19937 random(seed);
        std::string file = files[seed % 3];
        file[random() % file.size()] = "019a#[\\ "[random() % 8];
        try {
            const auto damaged = tokenizer::from_json(file);
            const std::string text = damaged.decode(damaged.encode("ab CAFÉS</s> 東"));
            CHECK(ts::detail::is_utf8(text));
            ++working;
        } catch (const ts::error&) {
            ++refused;
        }
    }
    CHECK((refused > 0 && working > 0));
}

TEST_CASE("threads share a tokenizer") {
    const tokenizer shared = byte_level();
    const std::string text = "then the 東京 he said";
    std::vector<ids> results(4);
    std::vector<std::thread> threads;
    threads.reserve(results.size());
    for (ids& result : results) threads.emplace_back([&] { result = shared.encode(text); });
    for (std::thread& thread : threads) thread.join();
    CHECK(results == std::vector<ids>(4, shared.encode(text)));
}

} // namespace sample_tokenizers
