// Lloyd's k-means on arrays. It clusters random blobs in the plane, and draws them.

#include "common/command_line.hpp"
#include "common/picture.hpp"
#include "common/report.hpp"

#include <tessel/ndarray.hpp>

namespace ts = tessel;
using ts::index_t;
using ts::ndarray;

namespace {

/// The blobs lie on a sunflower's spiral, so that any number of them are evenly spaced.
ndarray make_blobs(const ts::stream& s, index_t count, index_t blobs) {
    const ndarray i = ts::arange(s, blobs);
    const ndarray middles = ts::stack({ts::cos(2.4 * i), ts::sin(2.4 * i)}, 1) *
                            ts::expand_dims(4 * ts::sqrt(i + 0.5), 1);
    return middles[ts::randint(s, count, {2}, 0, blobs)] + ts::normal(s, {count, 2}, {3});
}

/// [points, centres]
ndarray squared_distances(const ndarray& points, const ndarray& centres) {
    return ts::sum(ts::square(ts::expand_dims(points, 1) - centres), -1);
}

/// Each new centre is the point that is farthest from those so far.
ndarray first_centres(const ndarray& points, index_t count) {
    std::vector<ndarray> centres{points[0]};
    ndarray gaps = ts::sum(ts::square(points - centres[0]), 1);
    while (std::ssize(centres) < count) {
        centres.push_back(points[ts::argmax(gaps)]);
        gaps = ts::minimum(gaps, ts::sum(ts::square(points - centres.back()), 1));
    }
    return ts::stack(centres);
}

/// Moves each centre to the mean of its points. One that has none stays.
ndarray improve(const ndarray& points, const ndarray& centres) {
    const ndarray labels = ts::argmin(squared_distances(points, centres), 1);
    const ndarray means = ts::segment_mean(points, labels, centres.extent(0));
    return ts::where(ts::isnan(means), centres, means);
}

/// The mean of the points that are nearest to each centre.
std::vector<double> plain_means(const std::vector<double>& points, std::vector<double> centres) {
    std::vector<double> totals(centres.size());
    std::vector<double> counts(centres.size());
    for (std::size_t i = 0; i < points.size(); i += 2) {
        const auto distance = [&](std::size_t c) {
            return std::hypot(points[i] - centres[c], points[i + 1] - centres[c + 1]);
        };
        std::size_t nearest = 0;
        for (std::size_t c = 2; c < centres.size(); c += 2) {
            if (distance(c) < distance(nearest)) nearest = c;
        }
        for (const std::size_t axis : {0, 1}) {
            totals[nearest + axis] += points[i + axis];
            ++counts[nearest + axis];
        }
    }
    for (std::size_t c = 0; c < centres.size(); ++c) {
        if (counts[c] > 0) centres[c] = totals[c] / counts[c];
    }
    return centres;
}

/// Each point in the colour of its cluster, and a black cross at each centre.
example::picture draw(const ndarray& points, const ndarray& labels, const ndarray& centres) {
    constexpr int side = 600;
    constexpr int margin = 8;
    const ts::stream& s = points.stream();
    const ndarray canvas = ts::full(s, {side, side, 3}, 255, ts::dtype::u8);
    const ndarray low = ts::amin(points);
    const ndarray scale = (side - 2 * margin) / ts::maximum(ts::amax(points) - low, 1);
    const auto paint = [&](const ndarray& at, const ndarray& right, const ndarray& down,
                           const ndarray& colour) {
        const ndarray pixels =
            ts::astype((at - low) * scale + margin, ts::dtype::i64)[{ts::ellipsis, ts::newaxis}];
        canvas.assign(
            {side - 1 - pixels[{ts::range(), 1}] + down, pixels[{ts::range(), 0}] + right}, colour);
    };
    const ndarray hues = ts::expand_dims(labels * 2.4, 1) + ts::asarray(s, {0.0, 2.1, 4.2});
    paint(points, ts::asarray(s, {0, 0, 1, 1}), ts::asarray(s, {0, 1, 0, 1}),
          ts::expand_dims(140 + 100 * ts::cos(hues), 1));
    const ndarray arm = ts::arange(s, -6, 7);
    paint(centres, ts::concat({arm, arm}), ts::concat({arm, -arm}), ts::zeros(s, 3));
    return {side, side, canvas.values<std::uint8_t>()};
}

int run(example::command_line& arguments) {
    const auto count = arguments.number<index_t>("--points", 20'000, 1);
    const auto clusters = arguments.number<index_t>("--clusters", 8, 1);
    const std::string path = arguments.text("--picture").value_or("kmeans.png");
    arguments.finish();
    if (clusters > count) throw example::usage_error("--clusters is at most --points");
    example::names_jpeg(path);

    const ts::stream s;
    example::print_backend(s);
    const ndarray points = make_blobs(s, count, clusters);
    const auto step = ts::compile(improve); // the [points, centres, 2] differences are never stored

    const ts::timer clock(s);
    ndarray centres = first_centres(points, clusters);
    int steps = 0;
    for (double moved = 1; moved > 1e-9; ++steps) {
        const ndarray before = std::exchange(centres, step(points, centres));
        moved = ts::amax(ts::abs(centres - before)).item<double>();
    }
    const ndarray distances = squared_distances(points, centres);
    std::printf("%d steps in %.1f ms, mean squared distance %.3f\n", steps, clock.seconds() * 1e3,
                ts::mean(ts::amin(distances, 1)).item<double>());

    const std::vector<double> found = centres.values<double>();
    example::check_against_loop("each centre", found, plain_means(points.values<double>(), found),
                                1e-6);
    example::write_picture(path, draw(points, ts::argmin(distances, 1), centres));
    std::printf("wrote %s\n", path.c_str());
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, "kmeans [--points N] [--clusters K] [--picture FILE]",
                             run);
}
