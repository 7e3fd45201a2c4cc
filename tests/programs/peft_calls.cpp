// peft_calls MODEL ADAPTER OUT, for compare_peft.py. It loads the adapter and writes the logits of
// a few tokens. Then it takes a training step, and writes the new logits and the new adapter.
#include <tessel/lm/adapters.hpp>
#include <tessel/modules.hpp>

#include <iostream>

namespace ts = tessel;
namespace nn = ts::nn;

int main(int argc, char** argv) try {
    if (argc != 4) return 2;
    const std::filesystem::path out = argv[3];
    const ts::stream s;
    ts::lm::decoder model(s, argv[1]);
    nn::load_lora(argv[2], model);
    model.eval(); // as the script's model is, since their dropout masks would differ
    const ts::ndarray ids = ts::reshape(ts::arange(s, 7), {1, 7});
    ts::save_ndarray(out / "loaded.npy", model(ids));

    nn::optimizer<float, nn::sgd> optimizer(model, {.learning_rate = 0.1});
    nn::backward(optimizer, [&] { return ts::cross_entropy(model(ids), ids + 1); });
    optimizer.step();
    ts::save_ndarray(out / "trained.npy", model(ids));
    nn::save_lora(out, model);
    return 0;
} catch (const std::exception& problem) {
    std::cerr << problem.what() << '\n';
    return 1;
}
