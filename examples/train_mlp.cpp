// Trains a 784-256-128-10 network on Fashion-MNIST. The loop is in common/training.hpp.

#include "common/training.hpp"

namespace ts = tessel;
namespace nn = ts::nn;

namespace {

/// A team of one process.
class alone {
public:
    template <class T>
    using optimizer = nn::optimizer<T, nn::adamw>;

    const ts::stream& stream() const { return stream_; }
    static bool leads() { return true; }
    static nn::batch_options order(std::uint64_t seed) { return {.seed = seed}; }

    template <class T>
    static optimizer<T> make_optimizer(const nn::sequential<T>& model) {
        return {model, nn::adamw{}};
    }

    static auto backward(auto&&... arguments) { return nn::backward(arguments...); }
    static void save_checkpoint(auto&&... arguments) { nn::save_checkpoint(arguments...); }
    static void load_checkpoint(auto&&... arguments) { nn::load_checkpoint(arguments...); }
    static void check_same(example::facts) {}
    static int signal_at(ts::index_t /*step*/, int received) { return received; }

private:
    ts::stream stream_;
};

int run(example::command_line& arguments) {
    const example::settings given = example::read_settings(arguments);
    return example::train(alone{}, given);
}

} // namespace

int main(int argc, char** argv) {
    const std::string usage = std::string("train_mlp ") + example::training_usage;
    return example::run_main(argc, argv, usage.c_str(), run);
}
