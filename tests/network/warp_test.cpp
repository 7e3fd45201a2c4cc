#include "support/networks.hpp"

#ifdef TESSEL_CUDA_KERNELS
#include "support/trace.hpp"

#include <tessel/ops/warp_network.cuh>

namespace {

/// Each thread takes `turns` rows, which is the point of loading the weights once.
template <int Inputs, int Outputs, class Network>
__global__ void evaluate_rows(Network net, float* y, const float* x, int turns) {
    extern __shared__ uint4 memory[];
    const auto evaluate = net.load(memory);
    const int thread = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    for (int row = thread * turns; row < (thread + 1) * turns; ++row) {
        float in[Inputs];
        float out[Outputs];
        for (int j = 0; j < Inputs; ++j) in[j] = x[row * Inputs + j];
        evaluate(out, in);
        for (int j = 0; j < Outputs; ++j) y[row * Outputs + j] = out[j];
    }
}

/// Gives a function that launches the kernel again.
template <int Inputs, int Outputs, int Width, class Output>
auto check_warp_network(const ts::stream& s, const random_network<ts::half>& layers, dice& d,
                        const Output& output) {
    using network = ts::warp_network<ts::half, Inputs, Outputs, ts::relu, Output, Width>;
    constexpr index_t rows = 2 * 64 * 3;
    const std::vector<double> values = d.uniform(rows * Inputs, -1, 1);
    const std::vector<ts::half> rounded(values.begin(), values.end());
    const auto x = std::make_shared<ts::buffer<float>>(
        ts::upload(s, std::vector<float>(rounded.begin(), rounded.end())));
    const auto y = std::make_shared<ts::buffer<float>>(s, rows * Outputs);
    ts::fill(s, *y, not_a_number);
    const auto launch = [=, net = network(s, layers.layers)] {
        ts::launch(s, {2, {16, 4}, net.shared_bytes(64)}, evaluate_rows<Inputs, Outputs, network>,
                   net, *y, *x, 3);
    };
    launch();
    const std::vector<double> want = layers(as_doubles(rounded), ts::relu{}, output);
    check_close(fetch(s, *y), want, after_roundings<ts::half>(want, 4));
    return launch;
}

} // namespace

TEST_CASE("a kernel of your own evaluates a network, a warp at a time", "[product]") {
    const ts::stream s;
    dice d(551);
    check_warp_network<3, 4, 64>(s, {s, d, {3, 64, 50, 9, 4}}, d, ts::identity{});
    check_warp_network<3, 4, 64>(s, {s, d, {3, 4}}, d, ts::identity{});
    check_warp_network<39, 21, 128>(s, {s, d, {39, 128, 72, 21}}, d, ts::sigmoid{});

    using network = ts::warp_network<ts::half, 3, 4, ts::relu>;
    const auto make = [&](const std::vector<index_t>& widths) {
        return network(s, random_network<ts::half>(s, d, widths).layers);
    };
    check_refused([&] { make({5, 4}); }, {"warp_network", "given 3 values"});
    check_refused([&] { make({3, 8, 5}); }, {"give 5 values, not 4"});
    check_refused([&] { make({3, 65, 4}); }, {"up to 64 wide"});
    check_refused([&] { make({3, 4}).shared_bytes(48); }, {"whole warps, not 48"});
}

TEST_CASE("a warp's network needs no local memory, and has no bank conflicts", "[.trace]") {
    const ts::stream s;
    dice d(552);
    const random_network<ts::half> narrow(s, d, {3, 64, 64, 4});
    const random_network<ts::half> wide(s, d, {39, 128, 21});
    for (const trace& seen :
         {trace(s, check_warp_network<3, 4, 64>(s, narrow, d, ts::identity{})),
          trace(s, check_warp_network<39, 21, 128>(s, wide, d, ts::sigmoid{}))}) {
        INFO(seen.text());
        CHECK(seen.counter("local_bytes") == 0);
        CHECK(seen.counter("shared_conflicts") == 0);
    }
}
#endif
