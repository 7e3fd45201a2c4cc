// Describes an ONNX model, or runs it on arrays from a file.
#include "common/command_line.hpp"

#include <tessel/io/zlib.hpp>
#include <tessel/onnx.hpp>

#include <chrono>

namespace ts = tessel;
using ts::onnx::named_arrays;

namespace {

constexpr const char* usage =
    "run_onnx MODEL [--inputs FILE] [--outputs FILE] [--gradients FILE] [--repeat N]\n"
    "       [--precision f32|tf32|bf16|f16] [--weight-bits 8|4] [--profile] [--explain]";

ts::onnx::options options_from(example::command_line& arguments) {
    using enum ts::precision;
    ts::onnx::options options;
    const std::string name = arguments.choice("--precision", {"f32", "tf32", "bf16", "f16"});
    for (const ts::precision p : {f32, tf32, bf16, f16}) {
        if (to_string(p) == name) options.precision = p;
    }
    if (const int bits = arguments.number("--weight-bits", 0, 1)) options.quantize = {bits};
    return options;
}

void describe(const ts::onnx::model& model) {
    for (const auto& input : model.inputs()) std::printf("input  %s\n", to_string(input).c_str());
    for (const auto& output : model.outputs())
        std::printf("output %s\n", to_string(output).c_str());
    const named_arrays weights = model.weights();
    long long count = 0;
    for (const auto& named : weights) count += named.second.size();
    std::printf("%lld float weights in %zu arrays\n", count, weights.size());
}

/// Those of half the sum of the squares of the first output, for each input that holds floats.
named_arrays gradients_of(const ts::onnx::model& model, const named_arrays& inputs) {
    std::vector<std::string> names;
    std::vector<ts::ndarray> floats;
    for (const auto& [name, x] : inputs) {
        if (!ts::isdtype(x.type(), "real floating")) continue;
        names.push_back(name);
        floats.push_back(x);
    }
    const std::vector<ts::ndarray> found = ts::grad([&](const std::vector<ts::ndarray>& watched) {
        named_arrays given = inputs;
        for (std::size_t i = 0; i < names.size(); ++i) given[names[i]] = watched[i];
        const ts::ndarray y = model(given).at(model.outputs().at(0).name);
        return ts::sum(ts::square(ts::astype(y, ts::dtype::f64))) / 2;
    })(floats);
    named_arrays named;
    for (std::size_t i = 0; i < names.size(); ++i) named[names[i]] = found[i];
    return named;
}

template <class Work>
double milliseconds_of(const ts::stream& s, const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    s.synchronize();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, usage, [](auto& arguments) {
        const auto inputs_path = arguments.text("--inputs");
        const auto outputs_path = arguments.text("--outputs");
        const auto gradients_path = arguments.text("--gradients");
        const ts::onnx::options options = options_from(arguments);
        std::vector<double> times(arguments.number("--repeat", 0, 1));
        const bool profiles = arguments.flag("--profile");
        const bool explains = arguments.flag("--explain");
        const std::string path = arguments.positional("MODEL");
        arguments.finish();

        const ts::stream s;
        std::optional<ts::onnx::model> model;
        const double load = milliseconds_of(s, [&] { model.emplace(s, path, options); });
        if (!inputs_path && !outputs_path && !gradients_path && times.empty() && !profiles &&
            !explains) {
            describe(*model);
            return 0;
        }

        const named_arrays inputs =
            inputs_path ? ts::load_ndarrays(s, *inputs_path, ts::zlib()) : named_arrays();
        named_arrays outputs;
        const double first = milliseconds_of(s, [&] { outputs = (*model)(inputs); });
        for (const auto& output : model->outputs()) {
            const ts::ndarray& y = outputs.at(output.name);
            std::printf("%s: %s %s\n", output.name.c_str(), to_string(y.type()).c_str(),
                        to_string(y.shape()).c_str());
        }
        if (outputs_path) ts::save_ndarrays(*outputs_path, outputs);
        outputs.clear();
        for (double& time : times) time = milliseconds_of(s, [&] { (*model)(inputs); });
        if (!times.empty()) {
            std::sort(times.begin(), times.end());
            std::printf("load %.3f ms\nfirst run %.3f ms\nmedian %.3f ms\n", load, first,
                        times[times.size() / 2]);
        }
        if (explains) std::fputs(model->explain(inputs).c_str(), stdout);
        if (profiles) std::fputs(model->profile(inputs).c_str(), stdout);
        if (gradients_path) ts::save_ndarrays(*gradients_path, gradients_of(*model, inputs));
        return 0;
    });
}
