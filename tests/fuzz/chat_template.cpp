// A libFuzzer target that parses a chat template and renders a conversation with it. Any failure
// but a refusal is a find, and so is text that is not UTF-8.
#include <tessel/text/chat_template.hpp>

#include <cstdlib>

namespace ts = tessel;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    static const std::vector<ts::text::message> messages{
        {"user", " Hi 東京 🙂\n"},
        {"assistant", "<think>a</think>b", R"({"tool_calls": [{"function": {"x": 1.5}}]})"},
        {"user", "And?"}};
    try {
        const auto format = ts::text::chat_template::from_source(
            {reinterpret_cast<const char*>(data), size}, {{"bos_token", "<s>"}});
        const char* const tools = R"({"tools": [{"function": {"name": "f", "a": {"b": [1]}}}]})";
        if (!ts::detail::is_utf8(format.render(messages, {.variables = tools}).text)) std::abort();
    } catch (const ts::io_error&) {
        return 0;
    } catch (const ts::invalid_argument&) {
        return 0;
    }
    return 0;
}
