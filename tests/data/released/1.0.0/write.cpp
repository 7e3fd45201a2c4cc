// Writes the files of this folder into the current one. Build it against the headers of release
// 1.0.0 and no other: once for the CPU, and once for CUDA, which writes only its tuner's file.

#include "job.hpp"

#include <tessel/io/product_tuner.hpp>
#include <tessel/io/quantized.hpp>
#include <tessel/io/zlib.hpp>
#include <tessel/nn/quantize.hpp>
#include <tessel/plan/profile.hpp>

namespace {

namespace ts = tessel;
namespace nn = ts::nn;
using namespace release_1_0_0;

void write_tuner(const ts::stream& s, const char* path) {
    const ts::product_tuner tuner(s);
    ts::tensor<float, 2> y(s, {8, 16});
    const auto x = sines(s, 8, 24);
    const auto w = sines(s, 24, 16);
    ts::dense(s, y, x, w, ts::relu{});
    ts::matmul(s, y, x, w, {.beta = 1});
    tuner.save(path);
}

#ifndef TESSEL_BACKEND_CUDA

template <class Rule>
void write_checkpoints(const ts::stream& s, const std::string& name, const Rule& rule) {
    job<Rule> j(s, rule, 1);
    j.epoch = 7;
    const auto save = [&](const char* suffix) {
        nn::save_checkpoint(name + suffix, j.model, j.optimizer, j.data,
                            ts::state_of("epoch", j.epoch));
    };
    j.train(3);
    save("-step3.safetensors");
    j.train(2);
    save("-step5.safetensors");
}

void write_models(const ts::stream& s) {
    auto model = make_model(s, 1);
    model.save("model.safetensors");
    auto plain = ts::clone(s, model(ids(s)));

    nn::add_lora(model, {.rank = 2, .alpha = 6, .layers = {"1", "6"}});
    nn::optimizer optimizer(model, nn::sgd{.learning_rate = 0.1});
    for (int i = 0; i < 3; ++i) {
        nn::backward(model, optimizer, ids(s), nn::mse{}, sines(s, 10, 2));
        optimizer.step();
    }
    nn::save_lora("lora", model);
    auto adapted = ts::clone(s, model(ids(s)));
    ts::save_state("model-outputs.safetensors",
                   {ts::state_of(s, "plain", plain), ts::state_of(s, "lora", adapted)});
}

void write_quantized(const ts::stream& s) {
    for (const int bits : {4, 8}) {
        for (const int group : {32, 64}) {
            auto w = ts::quantize(s, sines(s, 77, 5), {bits, group});
            auto values = ts::dequantize(s, w);
            ts::state_list entries = ts::state_of(s, "w", w);
            entries.push_back(ts::state_of(s, "values", values));
            ts::save_state("int" + std::to_string(bits) + "-group" + std::to_string(group) +
                               ".safetensors",
                           entries);
        }
    }
    nn::sequential<float> model(s, 1);
    model.linear(40, 3);
    nn::quantize(model, {.bits = 4});
    model.save("int4-model.safetensors");
    ts::save_array("int4-model-output.npy", ts::to_array(s, model(sines(s, 2, 40))));
}

void write_arrays(const ts::stream& s) {
    auto f32 = ts::upload(s, std::vector<float>{-1.5, 0, 0.25, 1, 3, 448}, {2, 3});
    auto f16 = ts::cast<ts::half>(s, f32);
    auto bf16 = ts::cast<ts::bfloat16>(s, f32);
    auto e4m3 = ts::cast<ts::float8_e4m3>(s, f32);
    auto e5m2 = ts::cast<ts::float8_e5m2>(s, f32);
    ts::state_list all{ts::state_of(s, "f32", f32), ts::state_of(s, "f16", f16)};
    ts::save_state("arrays.npz", all, {{"note", "released"}}, {.codec = ts::zlib()});
    all.insert(all.end(), {ts::state_of(s, "bf16", bf16), ts::state_of(s, "e4m3", e4m3),
                           ts::state_of(s, "e5m2", e5m2)});
    std::filesystem::create_directories("shards");
    ts::save_state("shards/arrays.safetensors.index.json", all, {{"note", "released"}},
                   {.shard_bytes = 36});
}

void write_profile() {
    const ts::plan::device processor{.name = "A processor",
                                     .measured = true,
                                     .memory_bytes = 24e9,
                                     .workspace_bytes = 65536,
                                     .lanes = 8,
                                     .sum_seconds = 1e-9 / 3,
                                     .flops = {{ts::plan::precision::f32, 8.7e10}},
                                     .bandwidths = {{32768, 2e11}, {4e8, 1.5e10}},
                                     .launch_seconds = 2e-7};
    ts::plan::device card{.name = "A \"card\"",
                          .is_gpu = true,
                          .memory_bytes = 8e10,
                          .bandwidths = {{8e10, 3.35e12}},
                          .pinned_rate = 2.5e10,
                          .pageable_rate = 1e10,
                          .launch_seconds = 5e-6};
    double flops = 1e13;
    for (const ts::plan::precision p : ts::plan::precisions) card.flops[p] = flops *= 2;
    ts::plan::save_profile("profile.json", {processor, card});
}

#endif

} // namespace

int main() {
    const ts::stream s;
#ifdef TESSEL_BACKEND_CUDA
    write_tuner(s, "tuner-cuda.txt");
#else
    write_tuner(s, "tuner-cpu.txt");
    write_checkpoints(s, "adamw", nn::adamw{.learning_rate = 0.01});
    write_checkpoints(s, "sgd", nn::sgd{.learning_rate = 0.05, .momentum = 0.9});
    write_models(s);
    write_quantized(s);
    write_arrays(s);
    write_profile();
#endif
}
