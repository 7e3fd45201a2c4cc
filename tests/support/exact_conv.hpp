// Convolutions of images and weights that hold only -1, 0 and 1. Their sums are small integers,
// which every type holds exactly, so any order of summation and any rounding must give equal
// results.
#pragma once

#include "support/operand.hpp"

#include <tessel/ops/conv_backward.hpp>

/// A square kernel on square images. The channels are those of one group.
struct square_layer {
    index_t in, out, size;
    index_t kernel = 3, stride = 1, dilation = 1, groups = 1, batch = 1;

    index_t padding() const { return dilation * (kernel - 1) / 2; }
    index_t out_size() const {
        return (size + 2 * padding() - dilation * (kernel - 1) - 1) / stride + 1;
    }
    double flops() const {
        return 2 * static_cast<double>(batch * out_size() * out_size() * groups * out * in *
                                       kernel * kernel);
    }
    ts::conv_options options() const {
        return {.stride = stride, .padding = padding(), .dilation = dilation, .groups = groups};
    }
};

/// A tensor of [outer, channels, side, side] with its channels last, and its values in the order
/// of its memory.
template <class T>
struct ternary_tensor {
    std::vector<double> values;
    ts::buffer<T> memory;
    ts::tensor_view<T, 4> view;

    ternary_tensor(const ts::stream& s, dice& d, index_t outer, index_t channels, index_t side)
        : values(outer * channels * side * side) {
        std::vector<T> elements;
        for (double& value : values) {
            value = static_cast<double>(d.between(-1, 1));
            elements.push_back(ts::convert<T>(value));
        }
        memory = ts::upload(s, elements);
        view = {memory.data(),
                {outer, channels, side, side},
                {channels * side * side, 1, channels * side, channels},
                memory.view().owner()};
    }
};

/// The operands of all three passes. The results start with values too.
template <class T>
struct exact_conv {
    ts::stream s;
    square_layer l;
    dice d{16};
    ternary_tensor<T> x{s, d, l.batch, l.groups * l.in, l.size};
    ternary_tensor<T> dx{s, d, l.batch, l.groups * l.in, l.size};
    ternary_tensor<T> y{s, d, l.batch, l.groups * l.out, l.out_size()};
    ternary_tensor<T> dy{s, d, l.batch, l.groups * l.out, l.out_size()};
    ternary_tensor<T> w{s, d, l.groups * l.out, l.in, l.kernel};
    ternary_tensor<float> dw{s, d, l.groups * l.out, l.in, l.kernel};
    ternary_tensor<float> bias{s, d, 1, l.groups * l.out, 1};

    void forward() const { ts::conv(s, y.view, x.view, w.view, l.options()); }
    void input_gradient() const {
        ts::conv_input_gradient(s, dx.view, dy.view, w.view, l.options());
    }
    void weight_gradient() const {
        ts::conv_weight_gradient(s, dw.view, dy.view, x.view, l.options(),
                                 ts::gradient::accumulate);
    }

    /// y = activation(conv(x, w) + bias + y)
    void residual(ts::any_activation activation) const {
        ts::conv(s, y.view, x.view, w.view, l.options(), {bias.memory, y.view, activation});
    }

    /// The round chooses the activation, and whether the calls are captured.
    void check(int round) const {
        const mode how = mode_of(round);
        INFO(l.in << " to " << l.out << " channels in " << l.groups << " groups, size " << l.size);
        std::vector<double> sums(y.values.size());
        std::vector<double> want_dx(dx.values.size());
        std::vector<double> want_dw = dw.values;
        add_products(sums.data(), want_dx.data(), want_dw.data());
        run(s, how, [&] {
            forward();
            input_gradient();
            weight_gradient();
        });
        check_close(fetch(s, y.memory), sums, exactly);
        check_close(fetch(s, dx.memory), want_dx, exactly);
        check_close(fetch(s, dw.memory), want_dw, exactly);

        // cuDNN can fuse the first of these, cuBLASLt the second, and neither the third.
        const ts::any_activation activations[] = {ts::relu{}, ts::identity{}, ts::leaky_relu{0.5}};
        const ts::any_activation activation = activations[round % 3];
        run(s, how, [&] { residual(activation); });
        for (std::size_t i = 0; i < sums.size(); ++i)
            sums[i] = activation(2 * sums[i] + bias.values[i % bias.values.size()]);
        check_close(fetch(s, y.memory), sums, exactly);
    }

    void add_products(double* sums, double* want_dx, double* want_dw) const {
        const index_t side = l.out_size();
        const index_t taps = l.kernel * l.kernel;
        const double* const xs = x.values.data();
        const double* const ws = w.values.data();
        for (index_t at = 0; at < std::ssize(y.values); ++at) {
            const index_t k = at % (l.groups * l.out);
            const index_t pixel = at / (l.groups * l.out);
            const double slope = dy.values[at];
            for (index_t tap = 0; tap < taps; ++tap) {
                const index_t row =
                    pixel / side % side * l.stride + tap / l.kernel * l.dilation - l.padding();
                const index_t column =
                    pixel % side * l.stride + tap % l.kernel * l.dilation - l.padding();
                if (row < 0 || row >= l.size || column < 0 || column >= l.size) continue;
                const index_t source = (pixel / side / side * l.size + row) * l.size + column;
                const index_t from = (source * l.groups + k / l.out) * l.in;
                const index_t weight = (k * taps + tap) * l.in;
                for (index_t c = 0; c < l.in; ++c) {
                    sums[at] += xs[from + c] * ws[weight + c];
                    want_dx[from + c] += slope * ws[weight + c];
                    want_dw[weight + c] += slope * xs[from + c];
                }
            }
        }
    }
};

/// Checks layers that reach each kernel and each tile on a simulator's four multiprocessors.
template <class T>
void check_gpu_methods() {
    const square_layer layers[] = {
        {.in = 24, .out = 32, .size = 9, .batch = 2},  // several tiles of rows
        {.in = 40, .out = 56, .size = 7, .stride = 2}, // the middle tile, and phases
        {.in = 120, .out = 104, .size = 3},            // the wide tile, a split depth
        {.in = 8, .out = 136, .size = 4, .kernel = 2}, // several tiles of columns
        {.in = 1, .out = 32, .size = 24},              // padded channels, split pixels
        {.in = 5, .out = 7, .size = 8, .stride = 2, .dilation = 2, .groups = 3}, // phases with no
                                                                                 // tap
        {.in = 16, .out = 24, .size = 5, .kernel = 1},                           // one GEMM
        {.in = 8, .out = 16, .size = 5, .kernel = 1, .stride = 2, .groups = 2},
        {.in = 1, .out = 1, .size = 24, .groups = 8}, // depthwise, in chunks
        {.in = 1, .out = 1, .size = 9, .kernel = 5, .stride = 2, .groups = 16},
        {.in = 1, .out = 2, .size = 6, .groups = 3}, // small groups
        {.in = 3, .out = 2, .size = 6, .stride = 3, .groups = 2}};
    const ts::stream s;
    int round = 0;
    for (const square_layer& layer : layers) exact_conv<T>{s, layer}.check(round++);
}

#ifdef TESSEL_BACKEND_CUDA
#include "support/trace.hpp"

/// The passes of a layer whose tiles are all full.
template <class T>
void check_implicit_gemm_trace() {
    const exact_conv<T> c{{}, {.in = 128, .out = 128, .size = 16, .kernel = 2, .dilation = 2}};
    for (const auto pass : {&exact_conv<T>::forward, &exact_conv<T>::input_gradient,
                            &exact_conv<T>::weight_gradient}) {
        const trace seen(c.s, [&] { (c.*pass)(); });
        INFO(seen.text());
        CHECK(seen.total("tensor_core_flops") == c.l.flops());
        CHECK(seen.count("library") + seen.waits() + seen.count("alloc") == 0);
        CHECK(seen.total("shared_conflicts") + seen.total("local_bytes") == 0);
    }
}
#endif
