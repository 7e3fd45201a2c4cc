// Small versions of real models, as PyTorch's two exporters write them. tests/data/make_onnx.py has
// made them, with ONNX Runtime's outputs for two sets of shapes and PyTorch's gradients.
#include "onnx/builder.hpp"

#include <tessel/io/array_file.hpp>

namespace {

struct exported {
    std::string name;
    std::map<std::string, int> kernels; ///< how often each must appear in the rewritten graph
    double allowed = 1e-5;

    std::string path(const char* ending) const { return TESSEL_TEST_DATA "/onnx/" + name + ending; }

    onnx::model load(const ts::stream& s, const onnx::options& options = {}) const {
        return {s, path(".onnx"), options};
    }

    ndarray stored(const ts::stream& s, const std::string& key) const {
        return ts::load_ndarray(s, path(".safetensors"), key);
    }

    onnx::named_arrays inputs(const ts::stream& s, const onnx::model& model,
                              const std::string& set = "a") const {
        onnx::named_arrays all;
        for (const auto& input : model.inputs())
            all[input.name] = stored(s, set + "." + input.name);
        return all;
    }

    double error(const ts::stream& s, const onnx::model& model,
                 const std::string& set = "a") const {
        return error_of(model(inputs(s, model, set)).at("y"), stored(s, set + ".y"));
    }
};

const std::map<std::string, int> encoder_kernels{{"attention(", 1},
                                                 {"layer_norm(", 2},
                                                 {"gelu(x w + bias)", 1},
                                                 {"= dense(", 4},
                                                 {"softmax", 0}};
const std::map<std::string, int> residual_kernels{
    {"= conv(", 4}, {"addend", 1}, {"= relu(", 0}, {"= fused(", 0}};

const exported resnet{"resnet", residual_kernels};
const exported encoder{"encoder", encoder_kernels};
const exported all_exports[] = {
    resnet,
    {"resnet-dynamo", residual_kernels},
    {"mobilenet", {{"= conv(", 5}}},
    {"unet", {{"= conv_transpose(", 1}, {"= resize(", 1}, {"= copy(", 1}}},
    encoder,
    {"encoder-dynamo", encoder_kernels},
    {"encoder-quantized", {{"int8_dense(", 6}, {"float64", 0}}, 1e-2},
    {"decoder",
     {{"attention(", 2}, {"rms_norm(", 1}, {"gelu_tanh(x w + bias)", 1}, {"softmax", 0}}},
    {"recurrent", {{"by itself", 0}, {"= scan(", 3}}}};

} // namespace

TEST_CASE("exported models give ONNX Runtime's outputs, through the fused kernels") {
    const ts::stream s;
    for (const exported& one : all_exports) {
        INFO(one.name);
        const onnx::model model = one.load(s);
        for (const char* set : {"a", "b"}) CHECK(one.error(s, model, set) < one.allowed);
        const std::string graph_text = model.explain(one.inputs(s, model));
        INFO(graph_text);
        for (const auto& [kernel, count] : one.kernels) {
            INFO(kernel);
            CHECK(count_of(graph_text, kernel) == count);
        }
    }
}

TEST_CASE("they give the same outputs with no rewrites") {
    const ts::stream s;
    for (const exported& one : all_exports) {
        INFO(one.name);
        CHECK(one.error(s, one.load(s, {.rewrites = {false, false, false, false, false, false}})) <
              one.allowed);
    }
}

TEST_CASE("they give PyTorch's gradients") {
    const ts::stream s;
    for (const exported& one : all_exports) {
        if (one.name == "encoder-quantized") continue;
        INFO(one.name);
        const onnx::model model = one.load(s);
        onnx::named_arrays inputs = one.inputs(s, model);
        const ndarray gradient = ts::grad([&](const ndarray& x) {
            inputs["x"] = x;
            return ts::sum(ts::square(model(inputs).at("y"))) / 2;
        })(one.stored(s, "a.x"));
        CHECK(error_of(gradient, one.stored(s, "a.gradient")) < 1e-4);
    }
}

TEST_CASE("a narrower precision is used only on request, and costs what it should") {
    const ts::stream s;
    for (const exported& one : {resnet, encoder}) {
        INFO(one.name);
        CHECK(one.error(s, one.load(s, {.precision = ts::precision::tf32})) < 2e-3);
        for (const auto& [precision, rounding] :
             {std::pair(ts::precision::bf16, 0x1p-8), {ts::precision::f16, 0x1p-11}}) {
            const double error = one.error(s, one.load(s, {.precision = precision}));
            CHECK(error < 4 * rounding);
            CHECK(error > rounding / 32);
        }
    }
    const auto error_with = [&](int bits) {
        return encoder.error(s, encoder.load(s, {.quantize = ts::quantize_options{bits}}));
    };
    CHECK(error_with(8) < 0.02);
    CHECK(error_with(4) < 0.2);
    CHECK(error_with(4) > 2 * error_with(8));
}

TEST_CASE("a replay reads each call's inputs") {
    const ts::stream s;
    const onnx::model model = encoder.load(s);
    const onnx::named_arrays inputs = encoder.inputs(s, model);
    const ndarray x = ts::clone(inputs.at("x"));
    inputs.at("x").assign(0);
    for (int i = 0; i < 3; ++i) model(inputs);
    inputs.at("x").assign(x);
    CHECK(error_of(model(inputs).at("y"), encoder.stored(s, "a.y")) < 1e-5);
}
