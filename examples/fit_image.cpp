// A small network learns a picture: from a pixel's coordinates to its colour. On a GPU it trains in
// half precision through the fused kernels, with each step one graph.

#include "common/command_line.hpp"
#include "common/picture.hpp"
#include "common/report.hpp"

#include <tessel/nn.hpp>

namespace ts = tessel;
namespace nn = ts::nn;
using ts::index_t;

namespace {

using real = std::conditional_t<std::same_as<ts::default_backend, ts::cuda>, ts::half, float>;

using places = ts::tensor_view<const float, 2>; // a pixel's row and column

/// Triangle waves of many lengths and directions, sampled at a pixel. From bare coordinates, a
/// network learns little but a blur.
class encoding {
public:
    static constexpr index_t features = 64;

    encoding(const ts::stream& s, int side) : stream_(s) {
        constexpr double golden_angle = 2.399963229728653;
        const double longest = 2.0 * std::max(side, 4);
        const double shortest = std::max(6.0, longest / 200);
        std::vector<float> waves(3 * features);
        for (index_t k = 0; k < features; ++k) {
            const double pair = std::floor(static_cast<double>(k) / 2); // a quarter turn apart
            const double length = longest * std::pow(shortest / longest, 2 * pair / features);
            waves[k] = static_cast<float>(std::sin(pair * golden_angle) / length);
            waves[features + k] = static_cast<float>(std::cos(pair * golden_angle) / length);
            waves[2 * features + k] = k % 2 == 0 ? 256 : 256.25F; // keeps the turns positive
        }
        waves_ = ts::upload(s, waves, {3, features});
    }

    ts::tensor<real, 2> operator()(const places& at) const {
        ts::tensor<real, 2> encoded(stream_, {at.extent(0), features});
        const auto wave = [&](int row) { return ts::slice(waves_, 0, row, row + 1); };
        ts::map(stream_, encoded, triangle{}, ts::slice(at, 1, 0, 1), ts::slice(at, 1, 1, 2),
                wave(0), wave(1), wave(2));
        return encoded;
    }

    struct triangle {
        TESSEL_HD float operator()(float i, float j, float down, float across, float start) const {
            const float turns = start + i * down + j * across;
            return 4 * ts::abs(turns - static_cast<float>(static_cast<int>(turns)) - 0.5F) - 1;
        }
    };

private:
    ts::stream stream_;
    ts::tensor<float, 2> waves_; // turns for a step down, for a step across, and at the corner
};

ts::tensor<float, 2> all_places(const ts::stream& s, index_t height, index_t width) {
    ts::tensor<float, 2> all(s, {height * width, 2});
    const auto to = all.view();
    ts::for_each(s, {height, width}, [=] TESSEL_HD(index_t i, index_t j) {
        to(i * width + j, 0) = static_cast<float>(i);
        to(i * width + j, 1) = static_cast<float>(j);
    });
    return all;
}

struct centred {
    TESSEL_HD float operator()(float byte) const { return byte / 255 - 0.5F; }
};

/// Its result is truncated and saturated on the way into a byte.
struct as_byte {
    TESSEL_HD float operator()(float colour) const { return (colour + 0.5F) * 255 + 0.5F; }
};

double psnr(const example::picture& a, const example::picture& b) {
    double squares = 0;
    for (std::size_t i = 0; i < a.bytes.size(); ++i)
        squares += std::pow(a.bytes[i] - b.bytes[i], 2);
    return 10 * std::log10(255.0 * 255.0 * static_cast<double>(a.bytes.size()) / squares);
}

int run(example::command_line& arguments) {
    const auto steps = arguments.number<index_t>("--steps", 2000, 1);
    const auto batch = arguments.number<index_t>("--batch", 4096, 1);
    const auto width = arguments.number<index_t>("--width", 64, 1);
    const int hidden_layers = arguments.number("--layers", 3, 1);
    const std::string in_path = arguments.positional("IN");
    const std::string out_path = arguments.positional("OUT");
    arguments.finish();
    example::names_jpeg(out_path);

    const example::picture source = example::read_picture(in_path);
    const ts::stream s;
    example::print_backend(s);
    const encoding encode(s, std::max(source.height, source.width));
    const auto pixels = all_places(s, source.height, source.width);
    auto bytes = ts::upload(s, source.bytes, {pixels.extent(0), 3});
    ts::tensor<float, 2> colours(s, bytes.shape());
    ts::map(s, colours, centred{}, bytes);

    nn::sequential<real> model(s);
    for (int l = 0; l < hidden_layers; ++l)
        model.linear(l == 0 ? encoding::features : width, width).activation(ts::relu{});
    model.linear(width, 3);
    nn::optimizer optimizer(model, nn::adam{.learning_rate = 0.01},
                            {.schedule = {.warmup_steps = steps / 20, .total_steps = steps}});
    nn::batches data(s, pixels, colours);
    const index_t samples = std::min(batch, data.size());
    const ts::graph step = ts::capture(s, [&] {
        const auto [at, colour] = data.next(samples);
        nn::backward(model, optimizer, encode(at), nn::mse{}, colour);
        optimizer.step();
    });
    const ts::timer training(s);
    for (index_t i = 0; i < steps; ++i) step.replay();
    std::printf("training  %.3g samples a second\n",
                static_cast<double>(steps * samples) / training.seconds());

    constexpr index_t piece = 1 << 18;
    const auto draw = [&](index_t first) {
        const index_t end = std::min(first + piece, data.size());
        const auto drawn = model.forward({s}, encode(ts::slice(pixels, 0, first, end)));
        ts::map(s, ts::slice(bytes, 0, first, end), as_byte{}, drawn.output);
        return drawn.path;
    };
    const ts::network_path path = draw(0); // which also gets the memory ready
    const ts::timer drawing(s);
    for (index_t first = 0; first < data.size(); first += piece) draw(first);
    std::printf("inference %.3g samples a second, %s\n",
                static_cast<double>(data.size()) / drawing.seconds(), to_string(path));

    const example::picture learnt{source.height, source.width, ts::download(s, bytes)};
    example::write_picture(out_path, learnt);
    std::printf("PSNR %.2f dB\n", psnr(source, learnt));
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(
        argc, argv, "fit_image IN OUT [--steps N] [--batch N] [--width N] [--layers N]", run);
}
