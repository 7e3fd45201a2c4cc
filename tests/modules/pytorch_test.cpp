// Each kind of module against PyTorch's results, which tests/programs/modules.py records. That
// script also runs these cases on new random ones, in the folder TESSEL_MODULE_CASES.
#include "modules/models.hpp"
#include "modules/resnet.hpp"

#include <cstdlib>
#include <map>
#include <sstream>

namespace {

/// Such as "linear in=3 out=4".
struct layer_recipe {
    std::string kind;
    std::map<std::string, index_t> numbers;

    explicit layer_recipe(const std::string& text) {
        std::istringstream words(text);
        words >> kind;
        for (std::string word; words >> word;)
            numbers[word.substr(0, word.find('='))] = std::stol(word.substr(word.find('=') + 1));
    }

    index_t operator[](const char* name) const { return numbers.at(name); }
    bool has(const char* name) const { return numbers.at(name) != 0; }
};

using layer_call = std::function<arrays(const arrays&)>;

template <class Layer>
layer_call unary_call(const Layer& layer) {
    return [layer](const arrays& x) { return arrays{layer(x[0])}; };
}

template <int Axes>
layer_call convolution_call(const nn::scope& at, const layer_recipe& r) {
    const modules::conv_options options{.stride = r["stride"],
                                        .padding = r["padding"],
                                        .output_padding = r["output_padding"],
                                        .dilation = r["dilation"],
                                        .groups = r["groups"],
                                        .bias = r.has("bias")};
    using plain = modules::basic_convolution<Axes, false>;
    using transposed = modules::basic_convolution<Axes, true>;
    return r.has("transposed") ? unary_call(transposed(at, r["in"], r["out"], r["kernel"], options))
                               : unary_call(plain(at, r["in"], r["out"], r["kernel"], options));
}

/// Its inputs are x, the lengths, and the first state.
layer_call recurrent_call(const nn::scope& at, const layer_recipe& r) {
    const modules::recurrent_options options{r["layers"], r.has("bias"), 0, r.has("bidirectional")};
    if (r.kind == "gru") {
        return [layer = modules::gru(at, r["in"], r["out"], options)](const arrays& x) {
            const auto y = layer(x[0], {.hidden = x[2], .lengths = x[1]});
            return arrays{y.output, y.hidden};
        };
    }
    return [layer = modules::lstm(at, r["in"], r["out"], options)](const arrays& x) {
        const auto y = x.size() > 1 ? layer(x[0], {x[2], x[3], x[1]}) : layer(x[0]);
        return arrays{y.output, y.hidden, y.cell};
    };
}

/// The last input is the lengths of the keys.
layer_call attention_call(const nn::scope& at, const layer_recipe& r) {
    if (r.kind == "attention") {
        const modules::multihead_attention layer(at, r["width"], r["heads"],
                                                 {0, r.has("bias"), r["kdim"], r["vdim"]});
        return
            [layer](const arrays& x) { return arrays{layer(x[0], x[1], x[2], {.lengths = x[3]})}; };
    }
    const modules::transformer_options options{
        r["hidden"], 0, ts::gelu{}, 1e-5, r.has("norm_first"), r.has("bias")};
    const bool is_causal = r.has("causal");
    if (r.kind == "encoder") {
        const modules::transformer_encoder_layer layer(at, r["width"], r["heads"], options);
        return [=](const arrays& x) {
            return arrays{layer(x[0], {.lengths = x[1], .is_causal = is_causal})};
        };
    }
    const modules::transformer_decoder_layer layer(at, r["width"], r["heads"], options);
    return [=](const arrays& x) {
        return arrays{layer(x[0], x[1], {.is_causal = is_causal}, {.lengths = x[2]})};
    };
}

layer_call make_layer(const nn::scope& at, const layer_recipe& r) {
    const std::string& kind = r.kind;
    if (kind == "linear")
        return unary_call(modules::linear(at, r["in"], r["out"], {r.has("bias")}));
    if (kind == "embedding")
        return unary_call(modules::embedding(at, r["in"], r["out"], {r["padding"]}));
    if (kind == "conv1d") return convolution_call<1>(at, r);
    if (kind == "conv2d") return convolution_call<2>(at, r);
    if (kind == "conv3d") return convolution_call<3>(at, r);
    if (kind == "lstm" || kind == "gru") return recurrent_call(at, r);
    if (!kind.ends_with("_norm")) return attention_call(at, r);
    const index_t width = r["width"];
    const bool affine = r.has("affine");
    if (kind == "layer_norm")
        return unary_call(modules::layer_norm(at, {2, width}, {1e-3, affine, r.has("bias")}));
    if (kind == "rms_norm") return unary_call(modules::rms_norm(at, width, {1e-3, affine}));
    if (kind == "group_norm") return unary_call(modules::group_norm(at, 2, width, {1e-3, affine}));
    if (kind == "instance_norm")
        return unary_call(modules::instance_norm(at, width, {1e-3, affine}));
    modules::batch_norm layer(at, width, {1e-3, 0.3, affine, r.has("tracks")});
    layer.train(r.has("training"));
    return unary_call(layer);
}

std::filesystem::path recorded_cases() {
    const char* const folder = std::getenv("TESSEL_MODULE_CASES");
    return folder != nullptr ? folder : TESSEL_TEST_DATA;
}

ndarray recorded_array(const ts::stream& s, const ts::array_file& file, const std::string& key) {
    const ts::array stored = file.read(key);
    return ts::reshape(ts::asarray(s, stored.values<double>(), stored.type), stored.shape);
}

/// Within a share of the largest value, or of 1.
void check_recorded(const ts::array_file& file, const std::string& key,
                    const std::vector<double>& got, double share) {
    INFO(key);
    const std::vector<double> want = file.read(key).values<double>();
    double largest = 1;
    for (const double value : want) largest = std::max(largest, std::abs(value));
    check_close(got, want, {share * largest, 0});
}

void check_recorded_layers(ts::dtype type, double share) {
    const ts::stream s;
    const ts::array_file expected(recorded_cases() / "modules-expected.safetensors");
    const auto read_all = [&](const std::string& prefix) {
        arrays all;
        while (expected.contains(prefix + std::to_string(all.size())))
            all.push_back(recorded_array(s, expected, prefix + std::to_string(all.size())));
        return all;
    };
    nn::module all({s, {.type = type}});
    std::map<std::string, layer_call> layers;
    for (const auto& [name, recipe] : expected.metadata())
        layers[name] = make_layer(all.child(name), layer_recipe(recipe));
    REQUIRE(layers.size() >= 15);
    all.load(recorded_cases() / "modules.safetensors");
    if (type == ts::dtype::f32 && recorded_cases() != TESSEL_TEST_DATA)
        all.save(recorded_cases() / "saved.safetensors");

    // The inputs are parameters of another model, so that they get gradients too.
    nn::module both({s, {.type = type}});
    both.add_module("layers", all);
    for (const auto& layer : layers) {
        const std::string& name = layer.first;
        INFO(expected.metadata().at(name));
        arrays inputs = read_all(name + ".input");
        const arrays directions = read_all(name + ".direction");
        std::optional<nn::any_parameter> first;
        if (inputs[0].type() == ts::dtype::f32) first = both.add_parameter(name, inputs[0]);
        nn::backward(both, [&] {
            if (first) inputs[0] = first->value();
            const arrays outputs = layer.second(inputs);
            ndarray loss = ts::zeros(s, {}, ts::dtype::f32);
            for (std::size_t i = 0; i < outputs.size(); ++i) {
                check_recorded(expected, name + ".output" + std::to_string(i),
                               outputs[i].values<double>(), share);
                loss = loss + ts::sum(outputs[i] * directions.at(i));
            }
            return loss;
        });
        if (first)
            check_recorded(expected, name + ".slope", first->gradient().values<double>(), share);
    }
    for (const auto& p : all.parameters())
        check_recorded(expected, p.name + ".gradient", p.gradient().values<double>(), share);
    for (const ts::state_entry& buffer : all.contents().constants)
        check_recorded(expected, buffer.name, buffer.get().values<double>(), share);
}

} // namespace

TEST_CASE("modules take PyTorch's weights, and give its values and gradients", "[pytorch]") {
    check_recorded_layers(ts::dtype::f32, 2e-5);
    check_recorded_layers(ts::dtype::f16, 32 * rounding<ts::half>);
    if (on_gpu) return; // the other types differ only in kernels that have their own tests
    check_recorded_layers(ts::dtype::bf16, 32 * rounding<ts::bfloat16>);
    check_recorded_layers(ts::dtype::f64, 1e-6); // the results are recorded as floats
}

TEST_CASE("ResNet-18 gives timm's logits", "[.resnet]") {
    const ts::stream s;
    const ts::array_file expected(recorded_cases() / "expected.safetensors");
    resnet::resnet18 model(s);
    model.load(recorded_cases() / "resnet18.safetensors");
    model.eval();
    CHECK(model.parameter_count() == 11'689'512);
    check_recorded(expected, "logits",
                   model(recorded_array(s, expected, "images")).values<double>(), 1e-5);
}
