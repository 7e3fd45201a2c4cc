// Ranks the lines of a file by how close their meaning is to a query's, with a sentence encoder in
// ONNX such as Xenova/all-MiniLM-L6-v2.
#include "common/command_line.hpp"

#include <tessel/onnx.hpp>
#include <tessel/text/tokenizer.hpp>

#include <fstream>

namespace ts = tessel;
using ts::index_t;

namespace {

constexpr const char* usage =
    "embed --model FOLDER --lines FILE --query TEXT [--top N] [--max-tokens N]\n"
    "  FOLDER has tokenizer.json, and model.onnx or onnx/model.onnx";

class sentence_encoder {
public:
    sentence_encoder(const ts::stream& s, const std::filesystem::path& folder, index_t max_tokens)
        : stream_(s), tokenizer_(folder), max_tokens_(max_tokens),
          model_(s, folder / (exists(folder / "model.onnx") ? "model.onnx" : "onnx/model.onnx")) {}

    /// A unit vector for each text: the direction of the mean of its tokens' vectors.
    ts::ndarray operator()(const std::vector<std::string>& texts) const {
        const ts::text::batch batch =
            tokenizer_.encode_batch(texts, {.max_length = max_tokens_, .pad_to = 0});
        const auto matrix = [&](const std::vector<std::int64_t>& values) {
            return ts::reshape(ts::asarray(stream_, values), {batch.rows, batch.length});
        };
        const ts::ndarray mask = matrix(batch.attention_mask);
        std::map<std::string, ts::ndarray> inputs{{"input_ids", matrix(batch.ids)},
                                                  {"attention_mask", mask}};
        for (const ts::onnx::value_info& input : model_.inputs()) {
            if (input.name == "token_type_ids") inputs.emplace(input.name, matrix(batch.type_ids));
        }
        const ts::ndarray vectors = model_(inputs).at(model_.outputs().at(0).name);
        const ts::ndarray sums =
            ts::sum(vectors * ts::expand_dims(ts::astype(mask, vectors.type()), -1), 1);
        return sums / ts::expand_dims(ts::sqrt(ts::sum(ts::square(sums), -1)), -1);
    }

private:
    ts::stream stream_;
    ts::text::tokenizer tokenizer_;
    index_t max_tokens_;
    ts::onnx::model model_;
};

/// Without the empty ones, and without what Windows editors add.
std::vector<std::string> read_lines(const std::string& path) {
    std::ifstream file(path);
    if (!file) throw std::runtime_error(path + ": cannot be read");
    std::vector<std::string> lines;
    for (std::string line; std::getline(file, line);) {
        if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
        if (line.ends_with('\r')) line.pop_back();
        if (!line.empty()) lines.push_back(line);
    }
    if (lines.empty()) throw std::runtime_error(path + ": there are no lines");
    return lines;
}

/// The cosine of the angle between the query and each line.
ts::ndarray similarities(const sentence_encoder& encode, const std::string& query,
                         const std::vector<std::string>& lines) {
    constexpr index_t batch_size = 32;
    const ts::ndarray target = encode({query});
    std::vector<ts::ndarray> parts;
    for (auto first = lines.begin(); first != lines.end();) {
        const auto last = first + std::min<index_t>(batch_size, lines.end() - first);
        parts.push_back(ts::sum(encode(std::vector(first, last)) * target, -1));
        first = last;
    }
    return ts::concat(parts);
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, usage, [](example::command_line& arguments) {
        const auto folder = arguments.text("--model");
        const auto lines_path = arguments.text("--lines");
        const auto query = arguments.text("--query");
        const index_t top = arguments.number("--top", std::numeric_limits<int>::max(), 1);
        const index_t max_tokens = arguments.number("--max-tokens", 256, 2);
        arguments.finish();
        if (!folder || !lines_path || !query)
            throw example::usage_error("--model, --lines and --query are needed");

        const std::vector<std::string> lines = read_lines(*lines_path);
        const sentence_encoder encoder(ts::stream(), *folder, max_tokens);
        const ts::ndarray scores = similarities(encoder, *query, lines);
        const auto best = ts::topk(scores, std::min(top, scores.size()));
        const std::vector<float> cosines = best.values.values<float>();
        for (std::size_t i = 0; const std::size_t line : best.indices.values<std::size_t>())
            std::printf("%7.4f  %s\n", cosines[i++], lines[line].c_str());
        return 0;
    });
}
