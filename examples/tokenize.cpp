// Prints a line of token ids for each string in a JSON list.
#include "common/command_line.hpp"

#include <tessel/io/json.hpp>
#include <tessel/text/tokenizer.hpp>

#include <chrono>

namespace ts = tessel;

namespace {

constexpr const char* usage =
    "tokenize --model FOLDER|FILE --texts FILE [--no-special-tokens] [--literal] [--time]\n"
    "  --no-special-tokens  adds none around the texts\n"
    "  --literal            treats the spelling of a special token as ordinary text\n"
    "  --time               prints the best of three times of encoding, in place of the ids";

std::vector<std::string> read_texts(const std::string& path) {
    std::vector<std::string> texts;
    for (const auto& entry : ts::detail::json::read(path).list()) texts.push_back(entry.string());
    return texts;
}

void print_ids(const std::vector<int>& ids) {
    for (std::size_t i = 0; i < ids.size(); ++i) std::printf(i == 0 ? "%d" : " %d", ids[i]);
    std::printf("\n");
}

void print_time(const ts::text::tokenizer& tokenizer, const std::vector<std::string>& texts,
                const ts::text::encode_options& options) {
    auto best = std::chrono::duration<double>::max();
    std::size_t count = 0;
    for (int run = 0; run < 3; ++run) {
        const auto start = std::chrono::steady_clock::now();
        count = 0;
        for (const std::string& text : texts) count += tokenizer.encode(text, options).size();
        best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
    }
    std::printf("%zu tokens in %.6f seconds\n", count, best.count());
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, usage, [](auto& arguments) {
        const auto model = arguments.text("--model");
        const auto texts_path = arguments.text("--texts");
        const ts::text::encode_options options{
            .add_special_tokens = !arguments.flag("--no-special-tokens"),
            .parse_special_tokens = !arguments.flag("--literal")};
        const bool is_timed = arguments.flag("--time");
        arguments.finish();
        if (!model || !texts_path) throw example::usage_error("--model and --texts are needed");

        const ts::text::tokenizer tokenizer(*model);
        const std::vector<std::string> texts = read_texts(*texts_path);
        if (is_timed) {
            print_time(tokenizer, texts, options);
        } else {
            for (const std::string& text : texts) print_ids(tokenizer.encode(text, options));
        }
        return 0;
    });
}
