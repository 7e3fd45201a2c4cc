// Trains a convolutional network on Fashion-MNIST. The loop is in common/step_training.hpp.

#include "common/step_training.hpp"

namespace ts = tessel;
namespace nn = ts::nn;
namespace modules = ts::modules;
using ts::index_t;
using ts::ndarray;

namespace {

struct cnn : nn::module {
    using module::module;

    modules::conv2d conv1{child("conv1"), 1, 32, 3, {.padding = 1}};
    modules::conv2d conv2{child("conv2"), 32, 64, 3, {.padding = 1}};
    modules::linear fc1{child("fc1"), index_t{64} * 7 * 7, 128};
    modules::linear fc2{child("fc2"), 128, 10};

    ndarray operator()(ndarray x) const {
        // ReLU commutes with max pooling, and after it has a quarter of the elements to visit.
        x = ts::relu{}(ts::max_pool(conv1(x), 2));
        x = ts::relu{}(ts::max_pool(conv2(x), 2));
        return fc2(fc1(ts::reshape(x, {x.extent(0), -1}), {.activation = ts::relu{}}));
    }
};

double accuracy(const cnn& model, const example::resident_set& test, index_t batch) {
    const ndarray pixels(model.stream(), test.images);
    const ndarray labels(model.stream(), test.labels);
    double right = 0;
    for (index_t first = 0; first < test.size(); first += batch) {
        const ts::range rows(first, first + batch);
        const ndarray predicted = ts::argmax(model(example::as_images(pixels[rows])), 1);
        right += ts::sum(predicted == labels[rows]).item<double>();
    }
    return right / static_cast<double>(test.size());
}

int run(example::command_line& arguments) {
    const std::string folder = arguments.text("--data").value_or(TESSEL_DEFAULT_DATA);
    const auto limit = arguments.number("--limit", std::numeric_limits<index_t>::max(), index_t{1});
    const auto given = example::read_step_settings(
        arguments, {.steps = 2500, .batch = 128, .learning_rate = 2e-3});

    const ts::stream s;
    const example::resident_set train = example::load_resident(s, folder, "train", limit);
    const example::resident_set test = example::load_resident(s, folder, "t10k", limit);
    nn::batches data(s, train.images, train.labels, given.order);
    cnn model({s, given.model});

    const auto next_loss = [&] {
        const auto [pixels, labels] = data.next<std::uint8_t>(given.batch);
        return ts::cross_entropy(model(example::as_images({s, pixels})), {s, labels});
    };
    const auto record = example::train_steps(model, data.state(), next_loss, given);
    record.print("accuracy", accuracy(model, test, given.batch));
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    const std::string usage =
        std::string("train_cnn [--data DIR] [--limit N] ") + example::step_usage;
    return example::run_main(argc, argv, usage.c_str(), run);
}
