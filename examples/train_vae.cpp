// Trains a variational autoencoder on Fashion-MNIST, and writes a grid of the images that it draws.
// The loop is in common/step_training.hpp.

#include "common/picture.hpp"
#include "common/step_training.hpp"

namespace ts = tessel;
namespace nn = ts::nn;
namespace modules = ts::modules;
using ts::index_t;
using ts::ndarray;

namespace {

constexpr index_t side = 28;
constexpr index_t hidden = 400;
constexpr index_t latent = 16;

struct vae : nn::module {
    using module::module;

    modules::linear encoder{child("encoder"), side * side, hidden};
    modules::linear to_mean{child("to_mean"), hidden, latent};
    modules::linear to_log_variance{child("to_log_variance"), hidden, latent};
    modules::linear decoder{child("decoder"), latent, hidden};
    modules::linear to_pixels{child("to_pixels"), hidden, side * side};
    modules::noise noise{child("noise")};

    /// The logits of the pixels.
    ndarray decode(const ndarray& z) const {
        return to_pixels(decoder(z, {.activation = ts::relu{}}));
    }

    /// The negative evidence lower bound of an image, averaged over the rows of `x`.
    ndarray operator()(const ndarray& x) const {
        const ndarray h = encoder(x, {.activation = ts::relu{}});
        const ndarray mean = ts::astype(to_mean(h), ts::dtype::f32);
        const ndarray log_variance = ts::astype(to_log_variance(h), ts::dtype::f32);
        const ndarray z = mean + ts::exp(log_variance / 2) * noise.normal(mean.shape());
        const ndarray divergence = (mean * mean + ts::expm1(log_variance) - log_variance) / 2;
        return side * side * ts::bce_with_logits(decode(z), x) + latent * ts::mean(divergence);
    }
};

example::picture draw_grid(const vae& model) {
    constexpr index_t across = 8;
    const ndarray images =
        ts::sigmoid{}(model.decode(model.noise.normal({across * across, latent})));
    const ndarray grid = ts::moveaxis(ts::reshape(images, {across, across, side, side}), 1, 2);
    const ndarray colours = ts::repeat(ts::round(255 * grid), example::picture::channels);
    return {across * side, across * side, colours.values<std::uint8_t>()};
}

int run(example::command_line& arguments) {
    const std::string folder = arguments.text("--data").value_or(TESSEL_DEFAULT_DATA);
    const auto limit = arguments.number("--limit", std::numeric_limits<index_t>::max(), index_t{1});
    const std::string path = example::output_path(arguments, "--samples").value_or("samples.png");
    const auto given = example::read_step_settings(
        arguments, {.steps = 4000, .batch = 128, .learning_rate = 2e-3});
    example::names_jpeg(path); // which refuses a bad name before the training

    const ts::stream s;
    const example::resident_set train = example::load_resident(s, folder, "train", limit);
    nn::batches data(s, train.images, train.labels, given.order);
    vae model({s, given.model});

    const auto next_loss = [&] {
        const ndarray pixels(s, data.next<std::uint8_t>(given.batch).inputs);
        return model(ts::reshape(example::as_images(pixels), {given.batch, -1}));
    };
    const auto record = example::train_steps(model, data.state(), next_loss, given);
    example::write_picture(path, draw_grid(model));
    std::printf("the samples are in %s\n", path.c_str());
    record.print("loss", record.recent_loss());
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    const std::string usage =
        std::string("train_vae [--data DIR] [--limit N] [--samples FILE.png] ") +
        example::step_usage;
    return example::run_main(argc, argv, usage.c_str(), run);
}
