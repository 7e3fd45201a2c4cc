// onnx_conformance [PREFIX]: runs the node tests of the ONNX project (onnx/backend/test/data/node)
// from the folder TESSEL_ONNX_CASES. Each case is a folder with a model and sets of inputs and
// outputs. It fails unless the cases that do not pass are those listed below.
#include <tessel/onnx.hpp>
#include <tessel/onnx/reader.hpp>
#include <tessel/onnx/weight_store.hpp>

#include <cstdio>
#include <cstdlib>
#include <set>

namespace {

namespace ts = tessel;
namespace fs = std::filesystem;

constexpr const char* aligns_whole_pixels = "the last pixel lies on the corner, as in PyTorch and "
                                            "ONNX Runtime, and not a fraction before it";

/// The starts of the names of the cases that may fail, each with its reason.
constexpr std::pair<std::string_view, const char*> excuses[] = {
    {"test_dft_inverse", "it expects a rounding error of 1.9e-7 where the result is exactly 0"},
    {"test_not_", "it uses opset 1"},
    {"test_resize_downsample_scales_cubic_align_corners", aligns_whole_pixels},
    {"test_resize_downsample_scales_linear_align_corners", aligns_whole_pixels}};

ts::ndarray read_tensor(const ts::stream& s, const fs::path& path) {
    ts::detail::protobuf_source source(std::make_shared<const ts::detail::input_file>(path));
    const auto stored =
        ts::onnx::impl::reader(source).read_tensor(ts::detail::protobuf_message(source));
    return ts::onnx::impl::weight_store(s, source, std::nullopt).read(stored)->elements(s);
}

/// The tolerances are those of ONNX's own runner.
void compare(const std::string& name, const ts::ndarray& got, const ts::ndarray& want) {
    using ts::detail::fail;
    if (got.type() != want.type() || got.shape() != want.shape())
        fail(name, got.type(), " ", got.shape(), " is not ", want.type(), " ", want.shape());
    if (!ts::isdtype(want.type(), "real floating")) {
        if (got.values<std::int64_t>() != want.values<std::int64_t>())
            fail(name, "the integers differ");
        return;
    }
    const double relative = want.type() == ts::dtype::bf16 ? 0x1p-6 : 1e-3;
    const std::vector<double> a = got.values<double>(), b = want.values<double>();
    for (std::size_t i = 0; i < a.size(); ++i) {
        const bool is_close = std::isfinite(b[i])
                                  ? std::abs(a[i] - b[i]) <= 1e-7 + relative * std::abs(b[i])
                                  : a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
        if (!is_close) fail(name, "element ", i, " is ", a[i], ", not ", b[i]);
    }
}

void run_case(const ts::stream& s, const fs::path& folder) {
    using ts::detail::concat;
    const ts::onnx::model model(s, folder / "model.onnx");
    int sets = 0;
    for (; exists(folder / concat("test_data_set_", sets)); ++sets) {
        const fs::path data = folder / concat("test_data_set_", sets);
        ts::onnx::named_arrays inputs;
        for (int k = 0; const auto& input : model.inputs())
            inputs[input.name] = read_tensor(s, data / concat("input_", k++, ".pb"));
        const ts::onnx::named_arrays outputs = model(inputs);
        for (int k = 0; const auto& output : model.outputs())
            compare(output.name, outputs.at(output.name),
                    read_tensor(s, data / concat("output_", k++, ".pb")));
    }
    if (sets == 0) throw std::runtime_error("it has no data");
}

} // namespace

int main(int argc, char** argv) {
    const char* const root = std::getenv("TESSEL_ONNX_CASES");
    if (root == nullptr) {
        std::puts("skipped: TESSEL_ONNX_CASES names no folder of ONNX's node tests");
        return 77;
    }
    std::set<fs::path> cases;
    for (const fs::path& folder : fs::directory_iterator(root)) {
        if (is_directory(folder) && folder.filename().string().starts_with(argc > 1 ? argv[1] : ""))
            cases.insert(folder);
    }
    const ts::stream s;
    std::size_t passed = 0, unexpected = 0;
    for (const fs::path& folder : cases) {
        const std::string name = folder.filename().string();
        try {
            run_case(s, folder);
            ++passed;
        } catch (const std::exception& problem) {
            const auto* const excuse =
                std::find_if(std::begin(excuses), std::end(excuses),
                             [&](const auto& one) { return name.starts_with(one.first); });
            const bool is_known = excuse != std::end(excuses);
            unexpected += is_known ? 0 : 1;
            std::printf("%s %s: %s\n", is_known ? "known" : "FAILED", name.c_str(),
                        is_known ? excuse->second : problem.what());
        }
    }
    std::printf("%zu of %zu cases pass\n", passed, cases.size());
    return unexpected == 0 && passed > 0 ? 0 : 1;
}
