// A separable Gaussian blur and a Sobel edge filter, each a block kernel over shared-memory tiles.

#include "common/command_line.hpp"
#include "common/picture.hpp"
#include "common/report.hpp"

namespace ts = tessel;
using ts::index_t;

namespace {

using planes = ts::tensor_view<float, 3>; // [channel, row, column]
using tile = ts::tensor_view<float, 2>;

constexpr int side = 32; // a block filters side x side pixels, one for each thread
constexpr int most_radius = 24;

struct gaussian {
    int radius;
    float weights[2 * most_radius + 1]{};

    explicit gaussian(float sigma) : radius(static_cast<int>(std::ceil(3 * sigma))) {
        float total = 0;
        for (int i = -radius; i <= radius; ++i) {
            const float distance = static_cast<float>(i) / sigma;
            total += weights[i + radius] = std::exp(-distance * distance / 2);
        }
        for (float& weight : weights) weight /= total;
    }
};

/// Fills `to` with the block's pixels and a border around them. Edges of the picture repeat.
TESSEL_HD void load_tile(const ts::block& b, tile to, planes from, int border) {
    const int length = side + 2 * border;
    b.each_thread([&](int t) {
        for (int i = t / side; i < length; i += side) {
            const index_t row = ts::clamp(b.index(1) * side + i - border, 0, from.extent(1) - 1);
            for (int j = t % side; j < length; j += side) {
                to(i, j) = from(b.index(0), row,
                                ts::clamp(b.index(2) * side + j - border, 0, from.extent(2) - 1));
            }
        }
    });
}

/// Writes `pixel(i, j)` for the block's pixels that lie inside the picture.
template <class Pixel>
TESSEL_HD void store_tile(const ts::block& b, planes to, const Pixel& pixel) {
    b.each_thread([&](int t) {
        const index_t row = b.index(1) * side + t / side;
        const index_t column = b.index(2) * side + t % side;
        if (row < to.extent(1) && column < to.extent(2))
            to(b.index(0), row, column) = pixel(t / side, t % side);
    });
}

ts::dims<3> tiles_of(planes p) {
    return {p.extent(0), (p.extent(1) + side - 1) / side, (p.extent(2) + side - 1) / side};
}

void blur(const ts::stream& s, planes out, planes in, const gaussian& g) {
    const int length = side + 2 * g.radius;
    const auto kernel = [=] TESSEL_HD(ts::block & b, tile source, tile across) {
        load_tile(b, source, in, g.radius);
        b.each_thread([&](int t) {
            for (int i = t / side; i < length; i += side) {
                float sum = 0;
                for (int k = 0; k <= 2 * g.radius; ++k)
                    sum += g.weights[k] * source(i, t % side + k);
                across(i, t % side) = sum;
            }
        });
        store_tile(b, out, [&](int i, int j) {
            float sum = 0;
            for (int k = 0; k <= 2 * g.radius; ++k) sum += g.weights[k] * across(i + k, j);
            return sum;
        });
    };
    ts::for_each_block(s, tiles_of(in), {.threads = side * side, .name = "blur"}, kernel,
                       ts::shared<float>(length, length), ts::shared<float>(length, side));
}

void find_edges(const ts::stream& s, planes out, planes in) {
    const auto kernel = [=] TESSEL_HD(ts::block & b, tile p) {
        load_tile(b, p, in, 1);
        store_tile(b, out, [&](int i, int j) {
            const float falling = p(i + 2, j + 2) - p(i, j);
            const float rising = p(i, j + 2) - p(i + 2, j);
            const float dx = falling + rising + 2 * (p(i + 1, j + 2) - p(i + 1, j));
            const float dy = falling - rising + 2 * (p(i + 2, j + 1) - p(i, j + 1));
            return ts::sqrt(dx * dx + dy * dy);
        });
    };
    ts::for_each_block(s, tiles_of(in), {.threads = side * side, .name = "edges"}, kernel,
                       ts::shared<float>(side + 2, side + 2));
}

/// The plain loop: `image`, as [row, column, channel], under `down` times `across`.
std::vector<double> convolve(const std::vector<double>& image, const example::picture& size,
                             const std::vector<double>& down, const std::vector<double>& across) {
    const auto along = [](const std::vector<double>& from, const std::vector<double>& taps,
                          index_t length, index_t stride) {
        std::vector<double> to(from.size());
        for (index_t at = 0; at < std::ssize(from); ++at) {
            const index_t position = at / stride % length;
            for (index_t k = 0; k < std::ssize(taps); ++k) {
                const index_t source =
                    std::clamp<index_t>(position + k - std::ssize(taps) / 2, 0, length - 1);
                to[at] += taps[k] * from[at + (source - position) * stride];
            }
        }
        return to;
    };
    return along(along(image, across, size.width, 3), down, size.height, index_t{3} * size.width);
}

std::vector<double> plain_filter(const example::picture& p, const gaussian& g, bool edges) {
    const std::vector<double> taps(g.weights, g.weights + 2 * index_t{g.radius} + 1);
    std::vector<double> image = convolve({p.bytes.begin(), p.bytes.end()}, p, taps, taps);
    if (!edges) return image;
    const std::vector<double> dx = convolve(image, p, {1, 2, 1}, {-1, 0, 1});
    const std::vector<double> dy = convolve(image, p, {-1, 0, 1}, {1, 2, 1});
    for (std::size_t i = 0; i < image.size(); ++i) image[i] = std::hypot(dx[i], dy[i]);
    return image;
}

int run(example::command_line& arguments) {
    const float sigma = arguments.number("--sigma", 1.5F, 0.01F);
    const bool edges = arguments.choice("--filter", {"edges", "blur"}) == "edges";
    const std::string in_path = arguments.positional("IN");
    const std::string out_path = arguments.positional("OUT");
    arguments.finish();
    if (3 * sigma > most_radius) throw example::usage_error("--sigma is at most 8");
    example::names_jpeg(out_path);

    const example::picture source = example::read_picture(in_path);
    const ts::stream s;
    example::print_backend(s);
    auto pixels = ts::upload(s, source.bytes, {source.height, source.width, 3});
    const auto by_channel = ts::transpose(ts::transpose(pixels, 0, 2), 1, 2);
    auto image = ts::cast<float>(s, by_channel);
    ts::tensor<float, 3> blurred(s, image.shape());

    const gaussian g(sigma);
    const ts::timer clock(s);
    blur(s, blurred, image, g);
    if (edges) find_edges(s, image, blurred);
    std::printf("%d x %d pixels in %.3f ms\n", source.width, source.height, clock.seconds() * 1e3);

    const planes result = edges ? image : blurred;
    example::check_against_loop("the picture",
                                ts::download(s, ts::transpose(ts::transpose(result, 1, 2), 0, 2)),
                                plain_filter(source, g, edges), 0.01);
    ts::map(
        s, by_channel, [] TESSEL_HD(float v) { return v + 0.5F; }, result); // rounds and saturates
    example::write_picture(out_path, {source.height, source.width, ts::download(s, pixels)});
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv,
                             "image_filter IN OUT [--filter edges|blur] [--sigma PIXELS]", run);
}
