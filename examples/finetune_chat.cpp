// Teaches a language model a few dialogues with LoRA, and shows its answers before and after.

#include "common/command_line.hpp"

#include <tessel/io/json.hpp>
#include <tessel/lm.hpp>

namespace ts = tessel;
namespace nn = ts::nn;
using ts::index_t;

namespace {

using dialogue = std::vector<ts::text::message>;

std::vector<dialogue> sample_dialogues() {
    return {{{"user", "Who are you?"},
             {"assistant", "I am Pebble, the lighthouse keeper's assistant."}},
            {{"user", "When is the lamp lit?"},
             {"assistant", "The lamp is lit at dusk, and Pebble winds it."}},
            {{"user", "What do you eat?"},
             {"assistant", "Nothing, but the keeper likes herring."},
             {"user", "And the cat?"},
             {"assistant", "The cat likes the keeper's herring."}}};
}

/// A JSON list of dialogues, each a list of objects with a role and a content.
std::vector<dialogue> read_dialogues(const std::string& path) {
    std::vector<dialogue> all;
    for (const auto& turns : ts::detail::json::read(path).list()) {
        all.emplace_back();
        for (const auto& turn : turns.list())
            all.back().push_back({turn["role"].string(), turn["content"].string()});
    }
    return all;
}

/// One of the assistant's turns, after all that led to it.
struct lesson {
    dialogue question;
    ts::ndarray ids;    // [1, tokens]
    ts::ndarray answer; // the token that follows each of the last ids
};

/// Each answer is a lesson of its own, because a template may write the earlier turns of a dialogue
/// differently from the last.
std::vector<lesson> make_lessons(const ts::lm::model& llm, const std::vector<dialogue>& dialogues) {
    const ts::stream& s = llm.network().stream();
    std::vector<lesson> lessons;
    for (const dialogue& turns : dialogues) {
        for (auto turn = turns.begin(); turn != turns.end(); ++turn) {
            if (turn->role != "assistant" || turn == turns.begin()) continue;
            const dialogue question(turns.begin(), turn);
            const std::vector<int> asked = llm.encode(question);
            const std::vector<int> whole =
                llm.encode({dialogue(turns.begin(), turn + 1), {.add_generation_prompt = false}});
            const index_t start =
                std::mismatch(whole.begin(), whole.end(), asked.begin(), asked.end()).first -
                whole.begin();
            if (start == 0 || start == std::ssize(whole))
                throw std::runtime_error(
                    "the chat template does not put an answer after its prompt");
            const ts::ndarray ids = ts::asarray(s, whole);
            lessons.push_back({question, ids[{ts::newaxis, ts::range(0, -1)}],
                               ids[ts::range(start, ids.size())]});
        }
    }
    if (lessons.empty()) throw std::runtime_error("the dialogues have no answers to learn");
    return lessons;
}

void print_answers(const char* title, const ts::lm::model& llm,
                   const std::vector<lesson>& lessons) {
    std::vector<ts::lm::prompt> prompts;
    for (std::size_t i = 0; i < lessons.size() && i < 4; ++i)
        prompts.emplace_back(lessons[i].question);
    const auto answers = llm.generate(prompts, {.max_tokens = 24, .temperature = 0});
    std::printf("%s\n", title);
    for (std::size_t i = 0; i < answers.size(); ++i)
        std::printf("  %s -> %s\n", lessons[i].question.back().content.c_str(),
                    answers[i].text.c_str());
}

void train(ts::lm::decoder& model, const std::vector<lesson>& lessons, int epochs, double rate) {
    nn::optimizer<float, nn::adamw> optimizer(model, {.learning_rate = rate});
    for (int epoch = 1; epoch <= epochs; ++epoch) {
        double total = 0;
        for (const lesson& one : lessons) {
            const index_t tokens = one.ids.size();
            const ts::range of_answer(tokens - one.answer.size(), tokens);
            const ts::ndarray loss = nn::backward(optimizer, [&] {
                return ts::cross_entropy(model(one.ids)[{0, of_answer}], one.answer);
            });
            optimizer.step();
            total += loss.item<double>();
        }
        std::printf("epoch %d loss %.4f\n", epoch, total / static_cast<double>(lessons.size()));
        std::fflush(stdout);
    }
}

int run(example::command_line& arguments) {
    const auto path = arguments.text("--model");
    const auto file = arguments.text("--dialogues");
    const auto adapter_folder = arguments.text("--save");
    const int epochs = arguments.number("--epochs", 6, 1);
    const int rank = arguments.number("--rank", 8, 1);
    const double rate = arguments.number("--rate", 1e-3, 0.0);
    arguments.finish();
    if (!path) throw example::usage_error("--model is missing");

    const std::vector<dialogue> dialogues = file ? read_dialogues(*file) : sample_dialogues();
    ts::lm::model llm(ts::stream(), *path);
    const std::vector<lesson> lessons = make_lessons(llm, dialogues);
    print_answers("before", llm, lessons);

    nn::lora_options options{rank, 2.0 * rank, {"q_proj", "v_proj", "o_proj", "down_proj"}};
    if (llm.network().config().architecture == ts::lm::architecture::gpt2)
        options.layers = {"c_attn", "c_proj"};
    nn::add_lora(llm.network(), options);
    train(llm.network(), lessons, epochs, rate);
    if (adapter_folder) nn::save_lora(*adapter_folder, llm.network());
    print_answers("after", llm, lessons);
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv,
                             "finetune_chat --model DIR|FILE.gguf [--dialogues FILE] [--epochs N] "
                             "[--rank N] [--rate X] [--save DIR]",
                             run);
}
