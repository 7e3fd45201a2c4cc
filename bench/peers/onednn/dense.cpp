// oneDNN's two primitives for the job, each with fused bias and relu, and with the weights
// reordered once into the layout that it chooses.

#include "dense.hpp"

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <unordered_map>

namespace bench {
namespace {

using dnnl::memory;
using tag = memory::format_tag;

memory::desc describe(const memory::dims& dims, tag layout) {
    return {dims, memory::data_type::f32, layout};
}

dnnl::primitive_attr fused_relu() {
    dnnl::post_ops operations;
    operations.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(operations);
    return attributes;
}

job make_job(const dense_problem& p, const dnnl::primitive_desc& plan,
             const memory::desc& given_weights) {
    const dnnl::engine engine = plan.get_engine();
    const auto wrap = [&](const memory::desc& layout, const floats& values) {
        return memory(layout, engine, const_cast<float*>(values.data()));
    };

    const auto stream = share(dnnl::stream(engine));
    memory given = wrap(given_weights, p.w);
    memory weights(plan.weights_desc(0), engine);
    dnnl::reorder(given, weights).execute(*stream, given, weights);
    stream->wait();

    const auto y = share(floats(p.m * p.n));
    const std::unordered_map<int, memory> arguments{
        {DNNL_ARG_SRC, wrap(plan.src_desc(0), p.x)},
        {DNNL_ARG_WEIGHTS, weights},
        {DNNL_ARG_BIAS, wrap(plan.weights_desc(1), p.b)},
        {DNNL_ARG_DST, wrap(plan.dst_desc(0), *y)}};
    const dnnl::primitive primitive(plan);
    return {.run = [=] { primitive.execute(*stream, arguments); },
            .wait = [=] { stream->wait(); },
            .result = [=] { return std::vector<float>(y->begin(), y->end()); }};
}

job matmul(const dense_problem& p) {
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const dnnl::matmul::primitive_desc plan(
        engine, describe({p.m, p.k}, tag::ab), describe({p.k, p.n}, tag::any),
        describe({1, p.n}, tag::ab), describe({p.m, p.n}, tag::ab), fused_relu());
    return make_job(p, plan, describe({p.k, p.n}, tag::ab));
}

job inner_product(const dense_problem& p) {
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const dnnl::inner_product_forward::primitive_desc plan(
        engine, dnnl::prop_kind::forward_inference, describe({p.m, p.k}, tag::ab),
        describe({p.n, p.k}, tag::any), describe({p.n}, tag::a), describe({p.m, p.n}, tag::ab),
        fused_relu());
    return make_job(p, plan, describe({p.n, p.k}, tag::ba));
}

const registration added([] {
    omp_set_num_threads(threads());
    dense.add("oneDNN:matmul", matmul);
    dense.add("oneDNN:inner-product", inner_product);
});

} // namespace
} // namespace bench
