// Solves a sparse linear system, and draws the solution beside the fall of the residual.
//
// By default the system is Poisson's equation on the unit square, with a source and a sink inside
// and zero on the border. With --matrix it is A x = A 1 for a Matrix Market file, so that the error
// is known, and the picture shows where the entries of A lie.

#include "common/command_line.hpp"
#include "common/picture.hpp"
#include "common/report.hpp"

#include <tessel/io/zlib.hpp>
#include <tessel/sparse.hpp>

namespace ts = tessel;
using ts::index_t;
using ts::ndarray;
using ts::sparse::csr_matrix;

namespace {

/// Five-point differences on the inner points of a grid, as triplets for each pair of neighbours.
csr_matrix negative_laplacian(const ts::stream& s, index_t side) {
    const ndarray all = ts::arange(s, side * side);
    const ndarray west = all[all % side < side - 1];
    const ndarray north = all[ts::range(0, side * (side - 1))];
    const ndarray rows = ts::concat({all, west, west + 1, north, north + side});
    const ndarray columns = ts::concat({all, west + 1, west, north + side, north});
    const double scale = std::pow(static_cast<double>(side + 1), 2);
    return ts::sparse::from_triplets({side * side, side * side}, rows, columns,
                                     ts::where(rows == columns, 4, -1) * scale);
}

ndarray source_and_sink(const ts::stream& s, index_t side) {
    const ndarray x = (ts::arange(s, side) + 1) / (side + 1);
    const auto bump = [&](double across, double down) {
        return ts::exp(-200 * (ts::square(x - across) + ts::square(ts::expand_dims(x, 1) - down)));
    };
    return ts::reshape(bump(0.3, 0.35) - bump(0.7, 0.6), -1);
}

/// Red where the field is positive and blue where it is negative, in bands like contour lines.
ndarray draw_field(const ndarray& u, index_t side, int panel) {
    const ts::stream& s = u.stream();
    const ndarray nearest = ts::floor_divide(ts::arange(s, panel) * side, panel);
    const ndarray field =
        ts::expand_dims(ts::take(u, ts::expand_dims(nearest, 1) * side + nearest), 2);
    const ndarray depth = ts::round(12 * ts::sqrt(ts::abs(field) / ts::amax(ts::abs(u)))) / 12;
    const ndarray ink =
        ts::where(field > 0, ts::asarray(s, {60, 225, 225}), ts::asarray(s, {225, 160, 50}));
    return 255 - depth * ink;
}

ndarray draw_pattern(const csr_matrix& a, int panel) {
    const ts::stream& s = a.stream();
    const ndarray rows = ts::repeat(ts::arange(s, a.rows()), ts::diff(a.offsets()));
    const index_t cells = std::min<index_t>(a.rows(), panel);
    const auto cell_of = [&](const ndarray& index) {
        return ts::floor_divide(ts::astype(index, ts::dtype::i64) * cells, a.rows());
    };
    const ndarray used =
        ts::scatter(ts::zeros(s, cells * cells), cell_of(rows) * cells + cell_of(a.indices()), -1);
    return draw_field(used, cells, panel);
}

struct sample {
    index_t iterations;
    double residual;
};

/// The logarithm of the residual against the iterations, with a grey line at each power of ten.
ndarray draw_convergence(const ts::stream& s, const std::vector<sample>& history, int panel) {
    double top = 0.5;
    double bottom = -0.5;
    std::vector<double> curve; // at the edges of the columns of pixels
    for (std::size_t k = 0; std::ssize(curve) <= panel;) {
        const double at =
            static_cast<double>(std::ssize(curve) * history.back().iterations) / panel;
        while (k + 2 < history.size() && static_cast<double>(history[k + 1].iterations) < at) ++k;
        const sample& from = history[k];
        const sample& to = history[std::min(k + 1, history.size() - 1)];
        const auto level = [](const sample& one) {
            return std::log10(std::max(1e-30, one.residual));
        };
        const auto span =
            static_cast<double>(std::max<index_t>(to.iterations - from.iterations, 1));
        curve.push_back(
            std::lerp(level(from), level(to), (at - static_cast<double>(from.iterations)) / span));
        top = std::max(top, curve.back() + 0.5);
        bottom = std::min(bottom, curve.back() - 0.5);
    }
    const double pixel = (top - bottom) / panel;
    const ndarray levels = ts::reshape(ts::linspace(s, top, bottom, panel), {panel, 1, 1});
    const ndarray edges = ts::expand_dims(ts::asarray(s, curve), 1);
    const ndarray left = edges[ts::range(0, panel)];
    const ndarray right = edges[ts::range(1, panel + 1)];
    const ndarray on_curve =
        ts::abs(levels - (left + right) / 2) < ts::abs(left - right) / 2 + 1.5 * pixel;
    const ndarray paper = ts::where(ts::abs(levels - ts::round(levels)) < pixel / 2, 205.0, 250.0);
    return ts::where(on_curve, ts::asarray(s, {30, 110, 235}), paper);
}

int run(example::command_line& arguments) {
    const auto side = arguments.number<index_t>("--grid", 256, 1);
    const std::optional<std::string> file = arguments.text("--matrix");
    const std::string method = arguments.choice("--solver", {"cg", "bicgstab", "gmres"});
    const double tolerance = arguments.number("--tolerance", 1e-8, 0.0);
    const bool with_jacobi = arguments.choice("--preconditioner", {"jacobi", "none"}) == "jacobi";
    const std::string path = arguments.text("--picture").value_or("poisson.png");
    const int panel = arguments.number("--height", 512, 8);
    arguments.finish();
    example::names_jpeg(path);
    if (std::max<index_t>(side, panel) > 20'000)
        throw example::usage_error("--grid and --height are at most 20000");

    const ts::stream s;
    example::print_backend(s);
    const csr_matrix a = file ? ts::sparse::read_matrix_market(s, *file, {.codec = ts::zlib()})
                              : negative_laplacian(s, side);
    if (a.rows() != a.columns() || a.entries() == 0)
        throw std::runtime_error("the matrix must be square and have entries, but it is " +
                                 to_string(a.shape()));
    const ndarray b = file ? ts::matmul(a, ts::ones(s, a.rows())) : source_and_sink(s, side);
    std::printf("%td unknowns, %td entries\n", std::ptrdiff_t(a.rows()),
                std::ptrdiff_t(a.entries()));

    std::vector<sample> history{{0, 1}};
    ts::sparse::solver_options options{.tolerance = tolerance};
    options.progress = [&](index_t iterations, double residual) {
        history.push_back({iterations, residual});
    };
    if (with_jacobi) options.preconditioner = ts::sparse::jacobi(a);
    const auto solve = method == "cg"      ? ts::sparse::cg
                       : method == "gmres" ? ts::sparse::gmres
                                           : ts::sparse::bicgstab;

    const ts::timer clock(s);
    const auto [x, iterations, residual, converged] = solve(a, b, options);
    std::printf("%s %s after %td iterations in %.3f s, residual %.2g\n", method.c_str(),
                converged ? "converged" : "did not converge", std::ptrdiff_t(iterations),
                clock.seconds(), residual);
    if (file) std::printf("largest error %.2g\n", ts::amax(ts::abs(x - 1)).item<double>());

    const ndarray both = ts::concat({file ? draw_pattern(a, panel) : draw_field(x, side, panel),
                                     draw_convergence(s, history, panel)},
                                    1);
    example::write_picture(path, {panel, 2 * panel, both.values<std::uint8_t>()});
    std::printf("wrote %s\n", path.c_str());
    if (!converged && method == "cg")
        std::puts("cg needs a symmetric definite matrix; try --solver gmres");
    return converged ? 0 : 1;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(
        argc, argv,
        "poisson [--grid N | --matrix FILE.mtx] [--solver cg|bicgstab|gmres] [--tolerance X]\n"
        "               [--preconditioner jacobi|none] [--picture FILE] [--height PIXELS]",
        run);
}
