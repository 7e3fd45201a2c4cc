// Runs tokenizers for compare_tokenizers.py. Each line of the standard input is a JSON object that
// loads a tokenizer, encodes a batch or decodes ids. Each line of the output is its result, or null
// if the call was refused.
#include <tessel/text/tokenizer.hpp>

#include <iostream>

namespace ts = tessel;
using ts::detail::json;

namespace {

std::vector<std::string> strings_in(const json& list) {
    std::vector<std::string> strings;
    for (const json& entry : list.list()) strings.push_back(entry.string());
    return strings;
}

std::string listed(const std::vector<std::int64_t>& numbers) {
    std::string text = "[";
    for (const std::int64_t n : numbers)
        text.append(text.size() > 1 ? "," : "").append(std::to_string(n));
    return text + "]";
}

std::string encode(const ts::text::tokenizer& tokenizer, const json& call) {
    const bool adds = call["add"].boolean_or(true), parses = call["parse"].boolean_or(true);
    if (call["texts"].is_null()) {
        const std::vector<int> ids = tokenizer.encode(call["text"].string(), {adds, parses});
        return listed({ids.begin(), ids.end()});
    }
    const std::vector<std::string> texts = strings_in(call["texts"]);
    const ts::text::batch rows =
        call["seconds"].is_null()
            ? tokenizer.encode_batch(texts, {adds, parses})
            : tokenizer.encode_pairs(texts, strings_in(call["seconds"]), {adds, parses});
    return ts::detail::concat("[", listed(rows.ids), ",", listed(rows.type_ids), ",",
                              listed(rows.attention_mask), ",", listed(rows.special_tokens_mask),
                              "]");
}

std::string decode(const ts::text::tokenizer& tokenizer, const json& call) {
    const ts::text::decode_options options{call["skip"].boolean()};
    std::vector<int> ids;
    for (const json& id : call["ids"].list()) ids.push_back(static_cast<int>(id.integer()));
    if (!call["stream"].boolean_or(false))
        return ts::detail::json_quoted(tokenizer.decode(ids, options));
    ts::text::stream_decoder stream(tokenizer, options);
    std::string text;
    for (const int id : ids) {
        const std::string piece = stream.push(id);
        text += ts::detail::is_utf8(piece) ? piece : "(half of a character)";
    }
    return ts::detail::json_quoted(text + stream.finish());
}

} // namespace

int main() try {
    std::optional<ts::text::tokenizer> tokenizer;
    for (std::string line; std::getline(std::cin, line);) {
        const json call = json::parse(line, "the call");
        try {
            if (call["load"].is_string()) {
                tokenizer.emplace(call["load"].string());
            } else if (tokenizer) {
                std::cout << (call["ids"].is_null() ? encode : decode)(*tokenizer, call) << '\n';
            }
        } catch (const ts::invalid_argument&) {
            std::cout << "null\n";
        }
    }
    return 0;
} catch (const std::exception& e) {
    std::cerr << e.what() << '\n';
    return 1;
}
