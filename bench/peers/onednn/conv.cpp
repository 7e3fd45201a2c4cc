// oneDNN's convolutions. It chooses the algorithm and the weights' layout, and the images are
// either channels-last or in the layout that it chooses. Only the convolution itself is timed.

#include "conv.hpp"

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <unordered_map>

namespace bench {
namespace {

using dnnl::memory;
using tag = memory::format_tag;
using type = memory::data_type;

/// A primitive and its arguments.
class conv_call {
public:
    conv_call(const conv_problem& p, type element, tag layout) {
        const memory::dims x_dims{p.batch, p.in, p.size, p.size};
        const memory::dims y_dims{p.batch, p.out, p.result_size(), p.result_size()};
        const memory::dims w_dims = p.is_depthwise ? memory::dims{p.in, 1, 1, p.kernel, p.kernel}
                                                   : memory::dims{p.out, p.in, p.kernel, p.kernel};
        const memory x = given(p.x, x_dims, tag::nhwc);
        const memory y = given(p.dy, y_dims, tag::nhwc);
        const memory w = given(p.w, w_dims, p.is_depthwise ? tag::goihw : tag::oihw);
        const memory b = given(p.b, {p.out}, tag::a);

        const memory::desc x_layout(x_dims, element, layout);
        const memory::desc y_layout(y_dims, element, layout);
        const memory::desc w_layout(w_dims, element, tag::any);
        const memory::dims stride(2, p.stride);
        const memory::dims padding(2, p.kernel / 2);
        constexpr auto algorithm = dnnl::algorithm::convolution_auto;
        if (p.pass == conv_pass::forward) {
            dnnl::post_ops operations;
            operations.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
            dnnl::primitive_attr fused;
            fused.set_post_ops(operations);
            prepare(
                dnnl::convolution_forward::primitive_desc(
                    engine_, dnnl::prop_kind::forward_inference, algorithm, x_layout, w_layout,
                    b.get_desc(), y_layout, stride, padding, padding, fused),
                {{DNNL_ARG_DST, y}, {DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, w}, {DNNL_ARG_BIAS, b}});
            return;
        }
        const dnnl::convolution_forward::primitive_desc forward(
            engine_, dnnl::prop_kind::forward_training, algorithm, x_layout, w_layout, y_layout,
            stride, padding, padding);
        if (p.pass == conv_pass::input_gradient) {
            prepare(dnnl::convolution_backward_data::primitive_desc(engine_, algorithm, x_layout,
                                                                    w_layout, y_layout, stride,
                                                                    padding, padding, forward),
                    {{DNNL_ARG_DIFF_SRC, x}, {DNNL_ARG_DIFF_DST, y}, {DNNL_ARG_WEIGHTS, w}});
        } else {
            prepare(dnnl::convolution_backward_weights::primitive_desc(
                        engine_, algorithm, x_layout, {w_dims, type::f32, tag::any}, y_layout,
                        stride, padding, padding, forward),
                    {{DNNL_ARG_DIFF_WEIGHTS, w}, {DNNL_ARG_DIFF_DST, y}, {DNNL_ARG_SRC, x}});
        }
    }

    void run() { primitive_.execute(stream_, arguments_); }
    void wait() { stream_.wait(); }

    std::vector<float> result() {
        const memory plain = reordered(arguments_.at(output_), output_layout_);
        const auto* const first = static_cast<const float*>(plain.get_data_handle());
        return {first, first + output_layout_.get_size() / sizeof(float)};
    }

private:
    memory given(const floats& values, const memory::dims& dims, tag layout) const {
        return {{dims, type::f32, layout}, engine_, const_cast<float*>(values.data())};
    }

    memory reordered(memory from, const memory::desc& layout) {
        memory to(layout, engine_);
        dnnl::reorder(from, to).execute(stream_, from, to);
        stream_.wait();
        return to;
    }

    /// The first operand is the output.
    void prepare(const dnnl::primitive_desc& plan,
                 const std::vector<std::pair<int, memory>>& operands) {
        primitive_ = dnnl::primitive(plan);
        output_ = operands[0].first;
        output_layout_ = operands[0].second.get_desc();
        for (const auto& [role, values] : operands)
            arguments_[role] = reordered(values, plan.query_md(dnnl::query::exec_arg_md, role));
    }

    dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream_{engine_};
    dnnl::primitive primitive_;
    std::unordered_map<int, memory> arguments_;
    int output_ = 0;
    memory::desc output_layout_;
};

template <type Element, tag Layout>
job onednn_conv(const conv_problem& p) {
    const auto call = std::make_shared<conv_call>(p, Element, Layout);
    return {.run = [call] { call->run(); },
            .wait = [call] { call->wait(); },
            .result = [call] { return call->result(); }};
}

const registration added([] {
    omp_set_num_threads(threads());
    conv.add("oneDNN:channels-last", onednn_conv<type::f32, tag::nhwc>);
    conv.add("oneDNN:any-layout", onednn_conv<type::f32, tag::any>);
    // Its convolutions in bfloat16 need AVX-512.
    if (__builtin_cpu_supports("avx512bw") != 0)
        conv_bfloat16.add("oneDNN", onednn_conv<type::bf16, tag::nhwc>);
});

} // namespace
} // namespace bench
