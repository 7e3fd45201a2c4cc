// llama.cpp's kernels for Q4_0 and Q8_0: all layers in one graph on a standing pool of threads,
// with the weights as they are stored and as ggml repacks them for the processor.

#include "quantized.hpp"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>

#include <cstdio>

namespace bench {
namespace {

class ggml_layers {
public:
    ggml_layers(const quantized_problem& p, bool repack) {
        ggml_cpu_init();
        const ggml_type type = p.bits == 4 ? GGML_TYPE_Q4_0 : GGML_TYPE_Q8_0;
        std::vector<char> codes(ggml_row_size(type, p.k) * p.n);
        ggml_quantize_chunk(type, p.w.data(), codes.data(), 0, p.n, p.k, nullptr);

        ggml_tensor* const x = ggml_new_tensor_2d(values_.get(), GGML_TYPE_F32, p.k, p.m);
        graph_ = ggml_new_graph(values_.get());
        for (std::int64_t i = 0; i < p.layers; ++i) {
            y_ = ggml_mul_mat(values_.get(), ggml_new_tensor_2d(weights_.get(), type, p.k, p.n), x);
            ggml_build_forward_expand(graph_, y_);
        }
        value_memory_ = allocate(values_.get(), ggml_backend_cpu_buffer_type());
        weight_memory_ = allocate(weights_.get(), ggml_backend_cpu_buffer_type());
        if (repack) try_repacking();
        ggml_backend_tensor_set(x, p.x.data(), 0, ggml_nbytes(x));
        for_each_weight(
            [&](ggml_tensor* w) { ggml_backend_tensor_set(w, codes.data(), 0, codes.size()); });

        ggml_threadpool_params parameters = ggml_threadpool_params_default(threads());
        pool_ = {ggml_threadpool_new(&parameters), ggml_threadpool_free};
        plan_ = ggml_graph_plan(graph_, threads(), pool_.get());
        scratch_.resize(plan_.work_size);
        plan_.work_data = scratch_.data();
    }

    void run() { ggml_graph_compute(graph_, &plan_); }

    std::vector<float> result() const {
        const auto* const first = static_cast<const float*>(y_->data);
        return {first, first + ggml_nelements(y_)};
    }

private:
    using memory = std::shared_ptr<ggml_backend_buffer>;

    static std::shared_ptr<ggml_context> context() {
        return {ggml_init({.mem_size = 1 << 20, .mem_buffer = nullptr, .no_alloc = true}),
                ggml_free};
    }

    static memory allocate(ggml_context* tensors, ggml_backend_buffer_type_t type) {
        return {ggml_backend_alloc_ctx_tensors_from_buft(tensors, type), ggml_backend_buffer_free};
    }

    template <class F>
    void for_each_weight(const F& f) {
        for (auto* w = ggml_get_first_tensor(weights_.get()); w != nullptr;
             w = ggml_get_next_tensor(weights_.get(), w)) {
            f(w);
        }
    }

    void move_weights(ggml_backend_buffer_type_t type) {
        for_each_weight([](ggml_tensor* w) {
            w->buffer = nullptr;
            w->data = w->extra = nullptr;
        });
        weight_memory_ = allocate(weights_.get(), type);
    }

    /// Takes the first special layout that has a kernel for the product, as llama.cpp does.
    void try_repacking() {
        auto* const device = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
        const auto layouts =
            reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
                ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
        for (auto* type = layouts(device); *type != nullptr; ++type) {
            move_weights(*type);
            if (ggml_backend_dev_supports_op(device, y_)) return;
        }
        move_weights(ggml_backend_cpu_buffer_type());
    }

    std::shared_ptr<ggml_context> values_ = context(), weights_ = context();
    memory value_memory_, weight_memory_;
    std::shared_ptr<ggml_threadpool> pool_;
    std::vector<std::uint8_t> scratch_;
    ggml_cgraph* graph_ = nullptr;
    ggml_tensor* y_ = nullptr;
    ggml_cplan plan_{};
};

const registration added([] {
    if (ggml_cpu_has_avx2() == 0 && ggml_cpu_has_neon() == 0) {
        std::fputs("ggml is left out: this build of it has no vector kernels\n", stderr);
        return;
    }
    ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    for (const bool repack : {false, true}) {
        quantized.add(repack ? "ggml:repacked" : "ggml:stored", [=](const quantized_problem& p) {
            const auto layers = std::make_shared<ggml_layers>(p, repack);
            return job{.run = [=] { layers->run(); }, .result = [=] { return layers->result(); }};
        });
    }
});

} // namespace
} // namespace bench
