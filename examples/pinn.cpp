// A physics-informed network, in double. It learns the damped oscillator
//
//     u'' + 2 d u' + w^2 u = 0,   u(0) = 1,   u'(0) = 0
//
// from the equation alone. The loss holds the network's second derivative with respect to time, so
// its gradient is a third derivative.

#include "common/command_line.hpp"
#include "common/picture.hpp"
#include "common/report.hpp"

#include <tessel/ndarray.hpp>
#include <tessel/nn/optimizer.hpp>

namespace ts = tessel;
namespace nn = ts::nn;
using ts::index_t;
using ts::ndarray;

namespace {

using arrays = std::vector<ndarray>;

constexpr double damping = 1.5;
constexpr double frequency = 12;
constexpr index_t width = 32;

ndarray exact_solution(const ndarray& t) {
    const double w = std::sqrt(frequency * frequency - damping * damping);
    return ts::exp(-damping * t) * (ts::cos(w * t) + damping / w * ts::sin(w * t));
}

/// The matrix and the bias of each layer.
arrays first_weights(const ts::stream& s) {
    return {ts::normal(s, {1, width}, {1}, {.deviation = frequency}),
            ts::uniform(s, width, {2}, {.low = -3, .high = 3}),
            ts::normal(s, {width, width}, {3}, {.deviation = 0.1}),
            ts::zeros(s, width),
            ts::zeros(s, {width, 1}),
            ts::zeros(s, 1)};
}

/// u at a column of times. Its form meets both initial conditions, whatever the weights are.
ndarray solution(const arrays& w, const ndarray& t) {
    const ndarray waves = ts::sin(ts::matmul(t, w[0]) + w[1]);
    const ndarray hidden = ts::tanh(ts::matmul(waves, w[2]) + w[3]);
    return 1 + ts::square(ts::tanh(frequency / 2 * t)) * (ts::matmul(hidden, w[4]) + w[5]);
}

/// Each row of f depends only on its own time, so the gradient of the sum is each row's slope.
template <class F>
auto derivative(F f) {
    return ts::grad([f](const ndarray& t) { return ts::sum(f(t)); });
}

ndarray squared_residual(const arrays& w, const ndarray& t) {
    const auto u = [&](const ndarray& times) { return solution(w, times); };
    const ndarray acceleration = derivative(derivative(u))(t) + 2 * damping * derivative(u)(t);
    return ts::mean(ts::square(acceleration / (frequency * frequency) + u(t)));
}

/// Parameters for an optimizer, and arrays over their memory.
struct trainable {
    nn::parameter_list<double> parameters;
    arrays weights;

    explicit trainable(const arrays& initial) {
        for (const ndarray& w : initial) {
            parameters.push_back({{w.stream(), {w.size()}}, std::to_string(weights.size())});
            weights.push_back(
                ts::reshape(ndarray(w.stream(), parameters.back().master()), w.shape()));
            weights.back().assign(w);
        }
    }

    void set_gradients(const arrays& gradients) const {
        for (std::size_t i = 0; const ndarray& g : gradients)
            ndarray(g.stream(), parameters[i++].gradient()).assign(ts::reshape(g, -1));
    }
};

/// The exact solution as a wide grey line, and the network's as a thin red one.
example::picture draw(const ndarray& exact, const ndarray& learned) {
    constexpr int height = 400;
    const ts::stream& s = exact.stream();
    const ndarray levels = ts::reshape(ts::linspace(s, 1.1, -1.1, height), {height, 1, 1});
    ndarray canvas = ts::full(s, 3, 255);
    const auto paint = [&](const ndarray& curve, double thickness, const ts::nested_list& colour) {
        canvas = ts::where(ts::abs(levels - curve) < thickness, ts::asarray(s, colour), canvas);
    };
    paint(ts::zeros_like(exact), 0.004, {0, 0, 0});
    paint(exact, 0.04, {200, 200, 200});
    paint(learned, 0.012, {200, 30, 30});
    return {height, static_cast<int>(exact.size()), canvas.values<std::uint8_t>()};
}

int run(example::command_line& arguments) {
    const int steps = arguments.number("--steps", 3000, 1);
    const auto points = arguments.number<index_t>("--points", 64, 2);
    const std::string path = arguments.text("--picture").value_or("pinn.png");
    arguments.finish();
    example::names_jpeg(path);

    const ts::stream s;
    example::print_backend(s);
    const auto times = [&](index_t count) {
        return ts::expand_dims(ts::linspace(s, 0, 1, count), 1);
    };
    const ndarray t = times(points);
    const trainable network(first_weights(s));
    const arrays& weights = network.weights;
    nn::optimizer optimizer(s, network.parameters, nn::adam{});
    const auto gradients = ts::compile(ts::grad(squared_residual));

    const ts::timer clock(s);
    for (int step = 0; step < steps; ++step) {
        if (step % 500 == 0)
            std::printf("step %d: residual %.3g\n", step,
                        squared_residual(weights, t).item<double>());
        network.set_gradients(gradients(weights, t));
        optimizer.set_learning_rate(0.01 * std::pow(0.01, 1.0 * step / steps));
        optimizer.step();
    }
    std::printf("%d steps in %.2f s, residual %.3g\n", steps, clock.seconds(),
                squared_residual(weights, t).item<double>());

    const ndarray exact = exact_solution(times(800));
    const ndarray learned = solution(weights, times(800));
    std::printf("largest error %.4f\n", ts::amax(ts::abs(learned - exact)).item<double>());
    example::write_picture(path, draw(exact, learned));
    std::printf("wrote %s\n", path.c_str());
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, "pinn [--steps N] [--points N] [--picture FILE]", run);
}
