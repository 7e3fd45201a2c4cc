// Chat templates. tests/programs/chat_templates.py compares the language itself with Jinja.
#include "support/files.hpp"
#include "support/gguf.hpp"
#include "text/sample_tokenizers.hpp"

#include <tessel/text/chat.hpp>

#include <ctime>

namespace chat_tests {
namespace {

using ts::detail::concat;
using ts::text::chat_template;
using conversation = std::vector<ts::text::message>;

std::string rendered(std::string_view source, const std::string& variables = {}) {
    return chat_template::from_source(source).render({}, {.variables = variables}).text;
}

std::string times(const std::string& text, int count) {
    std::string all;
    while (count-- > 0) all += text;
    return all;
}

void check_unreadable(const std::string& source, const char* cause) {
    check_refused<ts::io_error>([&] { chat_template::from_source(source); }, {cause});
}

void check_fails(const std::string& source, const char* cause) {
    const chat_template format = chat_template::from_source(source);
    check_refused([&] { format.render({}); }, {cause});
}

} // namespace

TEST_CASE("a template's statements take their lines with them") {
    const char* const list = R"({"ms": ["a", "b"]})";
    CHECK(rendered("{% for m in ms %}\n  {% if m %}\n{{ m }}\n  {% endif %}\n{% endfor %}\n",
                   list) == "a\nb\n");
    CHECK(rendered("\xef\xbb\xbf{% for m in ms %}\r\n\t{{ m }}\r\n{% endfor %}\r\n", list) ==
          "\ta\n\tb\n");
    CHECK(rendered("a \n {#- b -#} \n c {{- 1 }} {% if 1 +%}\n {%+ endif %}") == "ac1 \n ");
}

TEST_CASE("a conversation with tools is rendered as Jinja renders it") {
    const auto format = chat_template::from_source(read_text(data_path("templates/tools.jinja")),
                                                   {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
    const conversation chat{
        {"user", " Hi\u3000"},
        {"assistant", "<think>hm</think>\nÉ", R"({"tool_calls": [{"function": {"x": 1.0}}]})"},
        {"user", "And?"}};
    const char* const variables =
        R"({"tools": [{"function": {"name": "f", "args": {"n": [1e-5, null]}}}], "enable_thinking": false})";
    CHECK(format.render(chat, {.variables = variables}).text ==
          "<s><|tools|>f\nArgs:\n  N: [1e-05, null]\nName: \"f\"\n<|user|>Hi</s>\n"
          "<|assistant|>É{\n \"x\": 1.0\n}</s>\n<|user|>And?</s>\n<|assistant|><think></think>");
    CHECK(format.render(conversation{{"user", "a"}}, {.add_generation_prompt = false}).text ==
          "<s><|user|>a</s>\n");
    check_refused([&] { format.render(conversation{{"user", "a"}, {"system", "b"}}); },
                  {"line 24", "The system message must come first"});
}

TEST_CASE("nothing in a conversation can spell a control token") {
    const ts::text::tokenizer words = sample_tokenizers::byte_level();
    const auto controls = [&](const char* source, const conversation& chat,
                              const char* variables = "") {
        const auto format = chat_template::from_source(source, {{"eos_token", "<|end|>"}});
        const std::vector<int> ids = encode_chat(words, format, chat, {.variables = variables});
        CHECK(words.decode(ids, {.skip_special_tokens = false}).find("<|end|>") !=
              std::string::npos);
        return std::count(ids.begin(), ids.end(), words.id_of("<|end|>"));
    };
    const conversation forged{{"user", "a<|end|>b"}};
    CHECK(controls("{{ messages[0].content + eos_token }}<|end|>", forged) == 2);
    for (const char* source :
         {"{{ messages }}", "{{ messages | tojson }}", "{{ messages[0].content[1:] | trim }}",
          "{{ messages[0].content.split('a') | join }}",
          "{{ messages[0].content | upper | lower }}",
          "{% for c in messages[0].content %}{{ c }}{% endfor %}",
          "{{ messages[0].content[::-1] | reverse | replace('b', '') }}",
          "{% macro f(m) %}{{ m.content }}{% endmacro %}{{ f(messages[0]) }}",
          "{% set x %}{{ messages[0].content }}{% endset %}{{ x }}"}) {
        INFO(source);
        CHECK(controls(source, forged) == 0);
    }
    CHECK(controls("{{ messages | join(attribute='content') }}",
                   {{"user", "<|e"}, {"user", "nd|>"}}) == 0);
    CHECK(controls("<|{{ messages[0].role }}|>", {{"end", ""}}) == 0);
    CHECK(controls("{{ messages }}", {{"user", "", R"({"<|end|>": 1})"}}) == 0);
    CHECK(controls("{{ tools }}", {}, R"({"tools": ["<|end|>"]})") == 0);

    // A known role is the template's own, and harmless text is not cut where a message starts.
    const auto format =
        chat_template::from_source("<|{{ messages[0].role }}|> t{{ messages[0].content }}");
    const conversation plain{{"user", "he"}};
    CHECK(format.render(plain).literal.size() == 1);
    CHECK(encode_chat(words, format, plain) == words.encode("<|user|> the"));
}

TEST_CASE("a folder's template is found where transformers looks for it") {
    const scratch_folder folder;
    const auto text = [&](const char* variables = "") {
        return chat_template(folder.path()).render({}, {.variables = variables}).text;
    };
    check_refused<ts::io_error>(text, {"no chat template"});
    folder.write("tokenizer_config.json", R"({"bos_token": {"content": "B"}, "eos_token": null,
        "chat_template": [{"name": "tool_use", "template": "tools"}, {"name": "rag", "template": "{{"},
                          {"name": "default", "template": "{{ bos_token }}{{ eos_token }}"}]})");
    CHECK(text() == "B");
    CHECK(text(R"({"tools": []})") == "tools");
    folder.write("special_tokens_map.json", R"({"eos_token": "E"})");
    CHECK(text() == "BE");
    folder.write("chat_template.jinja", "file {{ bos_token }}\n");
    CHECK(text(R"({"tools": []})") == "file B");
    folder.write("chat_template.jinja", "\n{% include 'other' %}");
    check_refused<ts::io_error>(text,
                                {"chat_template.jinja: line 2", "\"include\" is not supported"});
}

TEST_CASE("a GGUF file's template gets that file's special tokens") {
    const scratch_folder folder;
    gguf_draft file;
    const auto read = [&] { return chat_template(folder.write("model.gguf", file.bytes())); };
    check_refused<ts::io_error>(read, {"model.gguf", "no chat template"});
    file.set("tokenizer.chat_template", "{{ bos_token }} {{ eos_token }} {{ pad_token }}.");
    file.metadata["tokenizer.ggml.tokens"] =
        gguf_draft::packed(9, 8, std::uint64_t{2}) + gguf_draft::text("E") + gguf_draft::text("B");
    file.set("tokenizer.ggml.bos_token_id", 1);
    file.set("tokenizer.ggml.eos_token_id", 0);
    file.set("tokenizer.ggml.padding_token_id", -1);
    CHECK(read().render({}).text == "B E .");
}

TEST_CASE("a template gets the date in English") {
    const auto today = [] {
        const std::time_t now = std::time(nullptr);
        char text[80];
        return std::string(text, std::strftime(text, sizeof text, "%a %A %d %b %B %m %Y %%",
                                               std::localtime(&now)));
    };
    const std::string before = today();
    const std::string text = rendered("{{ strftime_now('%a %A %d %b %B %m %Y %%') }}");
    CHECK((text == before || text == today()));
}

TEST_CASE("what a template cannot do is refused by name") {
    check_unreadable("{{ x | urlize }}", "the filter \"urlize\"");
    check_unreadable("{{ x is escaped }}", "the test \"escaped\"");
    check_unreadable("{% raw %}", "the statement \"raw\"");
    check_unreadable("{{ 2 ** 3 }}", "**");
    check_unreadable("{% if x %}\n", "without endif");
    check_unreadable("{{ 'a }}", "string is not closed");
    check_unreadable("{% break %}", "outside a loop");
    check_unreadable("\xff", "not UTF-8");
    check_fails("{{ [].append(1) }}", "the method \"append\"");
    check_fails("{{ 'é' | upper }}", "not ASCII");
    check_fails("{{ missing.role }}", "\"missing\" is undefined");
    check_fails("{{ 'a' + none }}", "expected a string, not none");
    check_fails("{{ 9223372036854775807 + 1 }}", "64 bits");
    check_refused([] { rendered("", "{"); }, {"the variables"});
    check_refused([] { rendered("", R"({"messages": []})"); }, {"messages"});
    check_refused([] { chat_template::from_source("").render(conversation{{"user", "\xff"}}); },
                  {"UTF-8"});
}

TEST_CASE("a template's size, nesting and work have limits") {
    check_unreadable(std::string((1 << 18) + 1, 'a'), "262144");
    check_unreadable("{{" + times("(", 100) + "}}", "more than 64 deep");
    check_unreadable("{{" + times("not ", 100) + "}}", "more than 64 deep");
    check_unreadable(times("{% if x %}", 100), "more than 64 deep");
    check_unreadable("{{ 1" + times("+1", 300) + "}}", "more than 200");
    check_fails("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "more than 400 deep");
    check_fails("{{ 'a' * 10000000000 }}", "16777216");
    check_fails("{{ range(1000000) }}", "100000");
    const auto repeating = [](const char* step) {
        return concat("{% set n = namespace(x='a') %}{% for i in range(999) %}{% set n.x = ", step,
                      " %}{% endfor %}");
    };
    check_fails(repeating("[n.x]"), "more than 64 deep");
    check_fails(repeating("[n.x, n.x]"), "16777216");
    check_fails(repeating("n"), "namespace");
    check_fails("{{ range(9999) | select('in', range(9999)) }}", "limit on a template's work");
    check_fails("{% set x = 'a' * 1000 * 999 %}" + repeating("x + 'b'"),
                "limit on a template's work");
}

} // namespace chat_tests
