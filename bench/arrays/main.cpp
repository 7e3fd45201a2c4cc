// Times one array program, eager and compiled. array_programs.py makes the inputs, and has each
// program again for the peers.
//
//     bench_arrays PROGRAM FOLDER SECONDS
//
// It reads FOLDER/0.npy and so on, writes FOLDER/eager.npy and FOLDER/compiled.npy, and prints the
// seconds of a call of each.

#include <tessel/ndarray.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

namespace {

namespace ts = tessel;
using ts::ndarray;
using ts::range;
using input = const ndarray&;

/// Abramowitz and Stegun's 26.2.17, as NumPy has no erf.
ndarray normal_cdf(input d) {
    const ndarray k = 1 / (1 + 0.2316419 * ts::abs(d));
    const ndarray tail =
        0.3989422804 * ts::exp(-0.5 * d * d) * k *
        (0.31938153 +
         k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))));
    return ts::where(d > 0, 1 - tail, tail);
}

ndarray black_scholes(input price, input strike, input years) {
    const ndarray spread = 0.3 * ts::sqrt(years);
    const ndarray d = (ts::log(price / strike) + 0.065 * years) / spread;
    return price * normal_cdf(d) - strike * ts::exp(-0.02 * years) * normal_cdf(d - spread);
}

ndarray distances(input p) { return ts::sum(ts::square(ts::expand_dims(p, 1) - p), -1); }

ndarray standardise(input x) { return (x - ts::mean(x, 0)) / ts::stddev(x, 0); }

ndarray jacobi(input u) {
    const range inner(1, -1);
    const range before(0, -2);
    const range after(2, {});
    return 0.25 * (u[{before, inner}] + u[{after, inner}] + u[{inner, before}] + u[{inner, after}]);
}

ndarray softmax(input x) {
    const ndarray e = ts::exp(x - ts::amax(x, -1, {.keepdims = true}));
    return e / ts::sum(e, -1, {.keepdims = true});
}

ndarray logistic_gradient(input x, input w, input y) {
    return ts::matmul(1 / (1 + ts::exp(-ts::matmul(x, w))) - y, x) / x.extent(0);
}

ndarray layer_norm(input x, input gain, input bias) {
    const ndarray centred = x - ts::mean(x, -1, {.keepdims = true});
    return centred / ts::sqrt(ts::mean(centred * centred, -1, {.keepdims = true}) + 1e-5) * gain +
           bias;
}

ndarray gelu(input x) {
    return 0.5 * x * (1 + ts::tanh(0.7978845608 * (x + 0.044715 * x * x * x)));
}

ndarray haversine(input north, input east) {
    const ndarray a = ts::square(ts::sin((north - 0.7) / 2)) +
                      0.7648 * ts::cos(north) * ts::square(ts::sin((east - 0.2) / 2));
    return 12742 * ts::asin(ts::sqrt(a));
}

ndarray gravity(input p) {
    const ndarray apart = p - ts::expand_dims(p, 1);
    const ndarray squared = ts::sum(apart * apart, -1, {.keepdims = true}) + 0.01;
    return ts::sum(apart / (squared * ts::sqrt(squared)), 1);
}

ndarray kernel_density(input at, input samples) {
    return ts::mean(ts::exp(-50 * ts::square(ts::expand_dims(at, 1) - samples)), 1);
}

ndarray grey(input image) {
    const auto channel = [&](int c) -> ndarray { return image[{ts::ellipsis, c}]; };
    return 0.299 * channel(0) + 0.587 * channel(1) + 0.114 * channel(2);
}

ndarray pendulums(input angle, input speed) {
    return angle + 0.01 * (speed - 0.01 * (9.81 * ts::sin(angle) + 0.1 * speed));
}

ndarray add(input a, input b) { return a + b; }

/// The median of several batches of calls, each of which ends with a wait.
template <class Call>
double seconds_per_call(const ts::stream& s, double seconds, const Call& call) {
    const auto time_batch = [&](long calls) {
        const auto start = std::chrono::steady_clock::now();
        for (long i = 0; i < calls; ++i) call();
        s.synchronize();
        const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        return taken.count() / static_cast<double>(calls);
    };
    time_batch(3);
    const long calls = 1 + static_cast<long>(seconds / 5 / time_batch(2));
    double times[5];
    for (double& time : times) time = time_batch(calls);
    std::ranges::sort(times);
    return times[2];
}

template <class... Arrays>
void measure(ndarray (*function)(Arrays...), const std::filesystem::path& folder, double seconds) {
    const ts::stream s;
    std::array<ndarray, sizeof...(Arrays)> inputs;
    for (int i = 0; ndarray& x : inputs)
        x = ts::load_ndarray(s, folder / (std::to_string(i++) + ".npy"));
    const auto report = [&](const char* file, const auto& f) {
        ts::save_ndarray(folder / file, std::apply(f, inputs));
        std::printf("%g\n", seconds_per_call(s, seconds, [&] { std::apply(f, inputs); }));
    };
    report("eager.npy", function);
    report("compiled.npy", ts::compile(function));
}

} // namespace

int main(int argc, char** argv) try {
    if (argc != 4) throw ts::invalid_argument("usage: bench_arrays PROGRAM FOLDER SECONDS");
    bool is_known = false;
    const auto offer = [&](std::string_view name, auto function) {
        if (name != argv[1]) return;
        is_known = true;
        measure(function, argv[2], std::stod(argv[3]));
    };
    offer("add", add);
    offer("black_scholes", black_scholes);
    offer("distances", distances);
    offer("gelu", gelu);
    offer("gravity", gravity);
    offer("grey", grey);
    offer("haversine", haversine);
    offer("jacobi", jacobi);
    offer("kernel_density", kernel_density);
    offer("layer_norm", layer_norm);
    offer("logistic_gradient", logistic_gradient);
    offer("pendulums", pendulums);
    offer("softmax", softmax);
    offer("standardise", standardise);
    if (!is_known) throw ts::invalid_argument(std::string("there is no program ") + argv[1]);
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
