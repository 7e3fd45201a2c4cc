// Generation on text: lm::model and lm::session.
#include "lm/tiny_model.hpp"

#include <tessel/lm/model.hpp>

namespace {

/// A model whose 26 tokens are letters, but for the end of a turn and the three bytes of a euro.
struct lettered_model {
    lettered_model() {
        std::string vocabulary = R"("<0xE2>": 0, "<0x82>": 1, "<0xAC>": 2, "<end>": 3)";
        for (char letter = 'e'; letter <= 'z'; ++letter)
            vocabulary += std::string(", \"") + letter + "\": " + std::to_string(letter - 'a');
        folder.write(
            "tokenizer.json",
            R"({"added_tokens": [{"id": 3, "content": "<end>", "special": true, "single_word": false,
                         "lstrip": false, "rstrip": false, "normalized": false}],
                         "decoder": {"type": "ByteFallback"},
                         "model": {"type": "BPE", "byte_fallback": true, "merges": [], "vocab": {)" +
                vocabulary + "}}}");
        folder.write(
            "chat_template.jinja",
            "{% for m in messages %}{{ m.role[:1] | replace('a', 'z') }}{{ m.content }}<end>"
            "{% endfor %}{% if add_generation_prompt %}z{% endif %}");
        tiny_model("llama").write(folder);
    }

    scratch_folder folder;
};

} // namespace

TEST_CASE("generate streams whole UTF-8 for each prompt, and a callback can cancel") {
    const ts::stream s;
    const lettered_model files;
    const lm::model llm(s, files.folder.path());
    const lm::generation_options options{
        .max_tokens = 40, .temperature = 50, .log_probabilities = true};
    std::string streamed[3];
    const auto results = llm.generate({"the", std::vector{4, 5, 0, 1}, "fox"}, options,
                                      [&](int index, std::string_view piece) {
                                          CHECK(ts::detail::is_utf8(piece));
                                          streamed[index] += piece;
                                          return index != 2;
                                      });
    for (int i = 0; i < 3; ++i) CHECK(results[i].text == streamed[i]);
    CHECK(results[0].text == llm.tokenizer().decode(results[0].tokens));
    CHECK(results[0].log_probabilities.size() == 40);
    CHECK(results[0].finish == lm::finish_reason::max_tokens);
    CHECK(results[0].tokens == llm.generate({"the"}, options)[0].tokens);
    CHECK((results[2].finish == lm::finish_reason::cancelled && results[2].tokens.size() < 40));
}

TEST_CASE("generation_config.json gives the defaults, and stop strings end the text") {
    const ts::stream s;
    const lettered_model files;
    files.folder.write(
        "generation_config.json",
        R"({"do_sample": true, "temperature": 50, "max_new_tokens": 12, "eos_token_id": 99})");
    const lm::model llm(s, files.folder.path());
    const lm::model plain(s, files.folder.path(), {.use_generation_config = false});
    const lm::completion drawn = llm.generate({"the"})[0];
    CHECK(drawn.tokens == plain.generate({"the"}, {.max_tokens = 12, .temperature = 50})[0].tokens);
    CHECK(drawn.tokens != plain.generate({"the"}, {.max_tokens = 12})[0].tokens);

    const std::string stop =
        drawn.text.substr(drawn.text.find_last_of("efghijklmnopqrstuvwxyz"), 1);
    const lm::completion stopped = llm.generate({"the"}, {.stop = {stop}})[0];
    CHECK(stopped.text == drawn.text.substr(0, drawn.text.find(stop)));
    CHECK(stopped.finish == lm::finish_reason::stop_string);
    const lm::completion ended = llm.generate({"the"}, {.end_tokens = {{drawn.tokens[0]}}})[0];
    CHECK((ended.text.empty() && ended.finish == lm::finish_reason::end_token));
}

TEST_CASE("a top_k of -1 is no limit, and one file of a folder is not a model") {
    const ts::stream s;
    const lettered_model files;
    files.folder.write("generation_config.json", R"({"do_sample": true, "top_k": -1})");
    CHECK(lm::model(s, files.folder.path()).defaults().top_k == 0);
    CHECK_THROWS_WITH(lm::model(s, files.folder.path() / "config.json"), Catch::Contains("folder"));
}

TEST_CASE("a session reuses a chat's earlier turns, and survives a refused prompt") {
    const ts::stream s;
    const lettered_model files;
    const lm::model llm(s, files.folder.path());
    lm::session session(llm, {.context = 40});
    std::vector<ts::text::message> chat{{"user", "hello"}};
    CHECK(llm.encode(chat) == std::vector{20, 7, 4, 11, 11, 14, 3, 25});
    CHECK(session.generate({chat}, {.max_tokens = 2})[0].reused == 0);

    int calls = 0;
    const auto count = [&](int, std::string_view) { ++calls; };
    check_refused([&] { session.generate({chat, std::string(41, 'e')}, {}, count); },
                  {"41 tokens", "40"});
    CHECK((calls == 0 && !session.busy()));

    chat.push_back({"assistant", "yes"});
    chat.push_back({"user", "why"});
    const lm::completion next = session.generate({chat}, {.max_tokens = 3})[0];
    CHECK(next.reused >= 8);
    CHECK(next.tokens == llm.generate({chat}, {.max_tokens = 3})[0].tokens);
}

TEST_CASE("a model does not need its files again, nor a prompt the ranges that it was given") {
    const ts::stream s;
    const lettered_model files;
    const lm::model llm(s, files.folder.path());
    std::filesystem::remove(files.folder / "chat_template.jinja");
    const std::vector<ts::text::message> chat{{"user", "hi"}};
    CHECK(llm.encode(chat) == std::vector{20, 7, 8, 3, 25});
    const lm::model without(s, files.folder.path());
    check_refused<ts::io_error>([&] { without.encode(chat); }, {"template"});

    std::vector<ts::text::byte_range> ranges{{0, 5}};
    const lm::prompt quoted("<end>", {.literal = ranges});
    ranges[0] = {5, 5};
    CHECK(llm.encode("<end>") == std::vector{3});
    CHECK(llm.encode(quoted) == std::vector{4, 13});
}
