// Convolution, pooling, resizing and the norms over channels, on images with their channels last.

#include "cuda/op_table.hpp"

#include <tessel/ops/avg_pool.hpp>
#include <tessel/ops/channel_norm.hpp>
#include <tessel/ops/conv_backward.hpp>
#include <tessel/ops/max_pool.hpp>
#include <tessel/ops/resize.hpp>
#ifdef BENCH_WITH_CUDNN
#include <tessel/cudnn.hpp>
#endif

namespace bench::ops {
namespace {

/// Random images or filters, which are [outer, channels, side, side] with their channels last.
template <class T>
struct channels_last {
    ts::tensor<T, 4> memory;
    ts::tensor_view<T, 4> view;

    template <class Operands>
    channels_last(Operands& o, index_t outer, index_t channels, index_t side)
        : memory(o.template random<T>(ts::dims{outer, side, side, channels})),
          view(memory.data(), {outer, channels, side, side},
               {side * side * channels, 1, side * channels, channels}, memory.view().owner()) {}
};

/// For the shape batch x side x side x inputs x outputs. A depthwise layer has no fifth extent.
template <class T, index_t Kernel, index_t Stride>
struct layer : operands<T> {
    shape n;
    index_t groups = n.size() == 4 ? n[3] : 1;
    channels_last<T> x{*this, n[0], n[3], n[1]}, y{*this, n[0], n.back(), n[1] / Stride};
    channels_last<T> w{*this, n.back(), n[3] / groups, Kernel};
    channels_last<float> dw{*this, n.back(), n[3] / groups, Kernel};
    ts::conv_options options{
        .stride = Stride, .padding = Kernel / 2, .groups = groups, .tf32 = true};

    explicit layer(shape extents) : n(std::move(extents)) {}
};

/// Shrinking each extent alone would leave a simulator far too much to do.
shapes sized(shape extents) {
    if (small_sizes()) {
        std::fill(extents.begin(), extents.end(), 8);
        extents[0] = 1;
    }
    return {extents};
}

/// `prepare` runs before each call.
template <class T, index_t Kernel, index_t Stride>
void add_layer(const table& t, const shape& extents, void (*prepare)()) {
    using L = layer<T, Kernel, Stride>;
    const auto add = [&](const char* pass, void (*call)(L&)) {
        const std::string name = (extents.size() == 4 ? "depthwise" : "conv") +
                                 std::to_string(Kernel) + 's' + std::to_string(Stride) + pass;
        t.add<L>(name, sized(extents), flops(2.0 * Kernel * Kernel / (Stride * Stride)), [=](L& o) {
            prepare();
            call(o);
        });
    };
    add("_forward", [](L& o) { ts::conv(o.s, o.y.view, o.x.view, o.w.view, o.options); });
    add("_input_gradient",
        [](L& o) { ts::conv_input_gradient(o.s, o.x.view, o.y.view, o.w.view, o.options); });
    add("_weight_gradient",
        [](L& o) { ts::conv_weight_gradient(o.s, o.dw.view, o.y.view, o.x.view, o.options); });
}

/// The layers of ResNet-50 that cuDNN may take. Float may use TF32, as it does in PyTorch.
void add_resnet(const table& t, void (*prepare)()) {
    add_layer<bf16, 7, 2>(t, {64, 224, 224, 3, 64}, prepare);
    add_layer<bf16, 3, 1>(t, {64, 14, 14, 256, 256}, prepare);
    add_layer<bf16, 3, 2>(t, {64, 56, 56, 128, 128}, prepare);
    add_layer<float, 3, 1>(t, {64, 56, 56, 64, 64}, prepare);
}

/// For the shape batch x side x side x channels: images, and the same at half the size.
template <class T>
struct images : operands<T> {
    using operands<T>::s;
    shape n;
    channels_last<T> x{*this, n[0], n[3], n[1]}, dy{*this, n[0], n[3], n[1]};
    channels_last<T> y{*this, n[0], n[3], n[1]}, halved{*this, n[0], n[3], n[1] / 2};
    channels_last<std::uint8_t> winners{*this, n[0], n[3], n[1] / 2};
    ts::buffer<float> weight = this->template random<float>(ts::dims{n[3]});
    ts::buffer<float> mean{s, n[3]}, variance{s, n[3]}, dweight{s, n[3]}, dbias{s, n[3]};
    ts::tensor<float, 2> group_mean{s, {n[0], 8}}, group_variance{s, {n[0], 8}};

    explicit images(shape extents) : n(std::move(extents)) {
        max_pool();
        normalize(mean, variance);
    }

    void max_pool() { ts::max_pool_with_indices(s, halved.view, winners.view, x.view, 2); }

    template <class Statistics>
    void normalize(Statistics& means, Statistics& variances) {
        ts::channel_moments(s, means, variances, x.view);
        ts::channel_norm(s, y.view, x.view, means, variances, weight, weight);
    }
};

void add_images(const table& t) {
    using I = images<bf16>;
    const auto add = [&](const char* name, double bytes_each, void (*call)(I&)) {
        t.add<I>(name, sized({64, 112, 112, 64}), bytes(bytes_each), call);
    };
    add("max_pool", 2.5, [](I& o) { o.max_pool(); });
    add("max_pool_backward", 2.75,
        [](I& o) { ts::max_pool_backward(o.s, o.y.view, o.halved.view, o.winners.view, 2); });
    add("avg_pool", 2.5, [](I& o) { ts::avg_pool(o.s, o.halved.view, o.x.view, 2); });
    add("upsample", 2.5,
        [](I& o) { ts::resize(o.s, o.y.view, o.halved.view, {.mode = ts::resize_mode::linear}); });
    add("upsample_backward", 2.5, [](I& o) {
        ts::resize_backward(o.s, o.halved.view, o.dy.view, {.mode = ts::resize_mode::linear});
    });
    add("batch_norm", 4, [](I& o) { o.normalize(o.mean, o.variance); });
    add("group_norm", 4, [](I& o) { o.normalize(o.group_mean, o.group_variance); });
    add("batch_norm_backward", 6, [](I& o) {
        ts::channel_norm_backward(o.s, o.y.view, o.dweight, o.dbias, o.dy.view, o.x.view, o.mean,
                                  o.variance, o.weight);
    });
}

const registration added([] {
#ifdef BENCH_WITH_CUDNN
    add_resnet(table("ops-cudnn"), [] { ts::use_cudnn(true); });
    const auto without_cudnn = [] { ts::use_cudnn(false); };
#else
    const auto without_cudnn = [] {};
#endif
    const table conv("ops-conv");
    add_resnet(conv, without_cudnn);
    add_layer<bf16, 1, 1>(conv, {64, 56, 56, 64, 256}, without_cudnn);
    add_layer<bf16, 3, 1>(conv, {64, 56, 56, 144}, without_cudnn);
    add_images(table("ops-images"));
});

} // namespace
} // namespace bench::ops
