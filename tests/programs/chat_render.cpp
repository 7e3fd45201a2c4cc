// Renders the cases that chat_templates.py writes, and prints a line of JSON for each: the text, or
// a list that holds the error.
#include <tessel/io/json.hpp>
#include <tessel/text/chat_template.hpp>

#include <iostream>

namespace ts = tessel;
using ts::detail::json;
using ts::detail::json_quoted;

int main(int argc, char** argv) try {
    if (argc != 2) return 2;
    for (const json& one : json::read(argv[1]).list()) {
        std::vector<ts::text::message> messages;
        for (const json& message : one["messages"].list())
            messages.push_back({message["role"].string(), message["content"].string(),
                                message["fields"].string()});
        try {
            const auto format = ts::text::chat_template::from_source(
                one["source"].text(), {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
            const ts::text::chat_options options{one["add_generation_prompt"].boolean(),
                                                 one["variables"].string()};
            std::cout << json_quoted(format.render(messages, options).text) << '\n';
        } catch (const ts::error& problem) {
            std::cout << '[' << json_quoted(problem.what()) << "]\n";
        }
    }
    return 0;
} catch (const std::exception& problem) {
    std::cerr << problem.what() << '\n';
    return 1;
}
