// Trains a small GPT on the bytes of a file, and prints a sample of what it has learnt. The loop is
// in common/step_training.hpp.

#include "common/step_training.hpp"

#include <fstream>
#include <iterator>

namespace ts = tessel;
namespace nn = ts::nn;
namespace modules = ts::modules;
using ts::index_t;
using ts::ndarray;

namespace {

constexpr index_t vocabulary = 256;
constexpr index_t context = 128;
constexpr index_t width = 128;

struct gpt : nn::module {
    using module::module;

    modules::embedding tokens{child("tokens"), vocabulary, width};
    modules::embedding positions{child("positions"), context, width};
    modules::list<modules::transformer_encoder_layer> blocks{
        child("blocks"), /*count=*/4, width, /*heads=*/4,
        modules::transformer_options{.dim_feedforward = 4 * width,
                                     .dropout = 0,
                                     .activation = ts::gelu{},
                                     .norm_first = true}};
    modules::layer_norm norm{child("norm"), width};
    modules::linear head{child("head"), width, vocabulary};

    /// The logits of the byte after each of `ids`, which is [batch, length].
    ndarray operator()(const ndarray& ids) const {
        ndarray x = tokens(ids) + positions.weight().value()[ts::range(0, ids.extent(1))];
        for (const auto& block : blocks) x = block(x, {.is_causal = true});
        return head(norm(x));
    }
};

std::vector<std::uint8_t> read_text(const std::string& path) {
    if (!std::filesystem::is_regular_file(path)) throw std::runtime_error(path + " is not a file");
    std::ifstream file(path, std::ios::binary);
    std::vector<std::uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    if (std::ssize(bytes) <= context)
        throw std::runtime_error(path + " must have more than 128 bytes that can be read");
    return bytes;
}

/// Continues `bytes`. Bytes that a terminal would not show as text are printed as '?'.
void print_sample(const gpt& model, std::vector<std::uint8_t> bytes, index_t length) {
    constexpr double temperature = 0.7;
    const ts::stream& s = model.stream();
    for (std::uint64_t i = 0; std::cmp_less(i, length); ++i) {
        const ndarray recent = ts::asarray(s, bytes)[{ts::newaxis, ts::range(-context, {})}];
        // The largest logit after adding Gumbel noise is a draw from the softmax.
        const ndarray noise = -ts::log(-ts::log(ts::uniform(s, vocabulary, {0, i})));
        const ndarray logits = model(recent)[{0, -1}];
        bytes.push_back(ts::argmax(logits / temperature + noise).item<std::uint8_t>());
    }
    std::fputs("sample: ", stdout);
    for (const int byte : bytes) std::putchar(byte == '\n' || std::isprint(byte) != 0 ? byte : '?');
    std::putchar('\n');
}

int run(example::command_line& arguments) {
    const auto path = arguments.text("--text");
    const auto sample_length = arguments.number("--sample", index_t{200}, index_t{0});
    const auto given =
        example::read_step_settings(arguments, {.steps = 1000, .batch = 16, .learning_rate = 2e-3});
    if (!path) throw example::usage_error("--text is missing");

    const ts::stream s;
    const std::vector<std::uint8_t> bytes = read_text(*path);
    const auto text = ts::upload(s, bytes);
    // A sample starts at every byte, so the rows of these views overlap.
    const auto windows = [&](index_t first) {
        return ts::tensor_view<const std::uint8_t, 2>(text.data() + first,
                                                      {text.size() - context, context}, {1, 1});
    };
    nn::batches data(s, windows(0), windows(1), given.order);
    gpt model({s, given.model});

    const auto next_loss = [&] {
        const auto [ids, following] = data.next<std::uint8_t>(given.batch);
        return ts::cross_entropy(model({s, ids}), {s, following});
    };
    const auto record = example::train_steps(model, data.state(), next_loss, given);
    print_sample(model, {bytes.begin(), bytes.begin() + 16}, sample_length);
    record.print("loss", record.recent_loss());
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    const std::string usage =
        std::string("train_gpt --text FILE [--sample N] ") + example::step_usage;
    return example::run_main(argc, argv, usage.c_str(), run);
}
