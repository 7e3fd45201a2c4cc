#include "conv.hpp"

#include <tessel/ndarray.hpp>
#include <tessel/ndarray/convolution.hpp>
#include <tessel/ops/conv_backward.hpp>

namespace bench {
namespace {

namespace ts = tessel;

template <ts::dtype Type>
job tessel_conv(const conv_problem& p) {
    const ts::stream s;
    const auto image = [&](const floats& values, std::int64_t size) {
        const ts::ndarray pixels = ts::asarray(s, values, Type);
        return ts::moveaxis(ts::reshape(pixels, {p.batch, size, size, -1}), -1, 1);
    };
    const ts::ndarray x = image(p.x, p.size);
    const ts::ndarray y = image(p.dy, p.result_size());
    const ts::ndarray w = ts::reshape(ts::asarray(s, p.w, Type), {p.out, -1, p.kernel, p.kernel});
    ts::conv_options options{.stride = p.stride, .padding = p.kernel / 2, .groups = p.groups()};
    const auto pixels_of = [](const ts::ndarray& result) {
        return [result] { return ts::moveaxis(result, 1, -1).values<float>(); };
    };

    if (p.pass == conv_pass::weight_gradient) {
        const ts::ndarray dw = ts::empty_like(w, ts::dtype::f32);
        const ts::op::conv_weight_gradient op{options};
        return {.run = [=] { ts::dispatch(op, s, {dw.elements()}, {y.elements(), x.elements()}); },
                .result = [=] { return dw.values<float>(); }};
    }
    if (p.pass == conv_pass::input_gradient) {
        options.output_padding = (p.size - 1) % p.stride;
        const ts::op::conv_transpose op{options};
        return {.run = [=] { ts::dispatch(op, s, {x.elements()}, {y.elements(), w.elements()}); },
                .result = pixels_of(x)};
    }
    const ts::ndarray packed = ts::pack_conv(w, p.groups()).storage;
    const ts::ndarray b = ts::asarray(s, p.b);
    const ts::op::conv op{options, ts::relu{}, w.shape()};
    return {.run =
                [=] {
                    ts::dispatch(op, s, {y.elements()},
                                 {x.elements(), packed.elements(), b.elements()});
                },
            .result = pixels_of(y)};
}

const registration added([] {
    const std::int64_t training_batch = small_sizes() ? 2 : 128;
    add_conv_cases("cnn", small_cnn, training_batch);
    add_conv_cases("cnn-dx", std::span(small_cnn).last(1), training_batch,
                   conv_pass::input_gradient);
    add_conv_cases("cnn-dw", small_cnn, training_batch, conv_pass::weight_gradient);
    for (const std::int64_t batch : {1, 8}) {
        if (small_sizes()) break;
        add_conv_cases("resnet50", resnet50, batch);
        add_conv_cases("mobilenet", mobilenet_v3, batch);
    }
    conv.add("tessel", tessel_conv<ts::dtype::f32>);
    conv_bfloat16.add("tessel", tessel_conv<ts::dtype::bf16>);
});

} // namespace
} // namespace bench
