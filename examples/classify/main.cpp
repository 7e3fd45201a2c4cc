// Classifies the Fashion-MNIST test images with a network that PyTorch trained.

#include "../common/command_line.hpp"
#include "../common/dataset.hpp"
#include "../common/report.hpp"
#include "linear_names.hpp"

#include <chrono>

namespace ts = tessel;
using ts::index_t;

namespace {

struct settings {
    std::string model;
    bool gelu;
    float mean, deviation;
    index_t batch;
};

struct normalise {
    float mean, deviation;

    TESSEL_HD float operator()(std::uint8_t pixel) const {
        return (static_cast<float>(pixel) / 255 - mean) / deviation;
    }
};

/// Computes in `T`, and gives `Out`.
template <class T, class Out>
struct linear_layer {
    ts::packed<T> weight;
    ts::buffer<Out> bias;
    ts::tensor<Out, 2> output;

    linear_layer(const ts::stream& s, const ts::array_file& file, const std::string& name,
                 index_t batch) {
        const auto stored = ts::to_tensor<T, 2>(s, file.read(name + "weight")); // [out, in]
        weight = ts::pack(s, ts::transpose(stored));
        bias = file.contains(name + "bias") ? ts::to_tensor<Out, 1>(s, file.read(name + "bias"))
                                            : ts::zeros<Out>(s, {stored.extent(0)});
        output = {s, {batch, stored.extent(0)}};
    }

    template <class Activation>
    ts::tensor_view<Out, 2> operator()(const ts::stream& s, ts::tensor_view<T, 2> x,
                                       Activation activation) {
        const auto y = ts::slice(output, 0, 0, x.extent(0));
        ts::dense(s, y, x, weight, bias, activation);
        return y;
    }
};

template <class T>
void classify(const settings& given, const example::dataset& test) {
    const ts::stream s;
    const auto images = test.images();
    const index_t batch = std::min(given.batch, test.size());

    const ts::array_file file(given.model);
    const auto names = example::linear_names(file, images.extent(1));
    std::vector<linear_layer<T, T>> hidden;
    for (std::size_t i = 0; i + 1 < names.size(); ++i)
        hidden.emplace_back(s, file, names[i], batch);
    linear_layer<T, float> last(s, file, names.back(), batch);

    ts::tensor<T, 2> input(s, {batch, images.extent(1)});
    ts::buffer<int> classes(s, test.size());
    const auto classify_rows = [&](index_t first, index_t end) {
        auto x = ts::slice(input, 0, 0, end - first);
        ts::map(s, x, normalise{given.mean, given.deviation},
                ts::upload(s, ts::slice(images, 0, first, end)));
        for (auto& layer : hidden)
            x = given.gelu ? layer(s, x, ts::gelu{}) : layer(s, x, ts::relu{});
        ts::argmax(s, ts::slice(classes, 0, first, end), last(s, x, ts::identity{}));
    };

    classify_rows(0, batch); // starts threads and makes plans before the clock runs
    s.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (index_t first = 0; first < test.size(); first += batch) {
        classify_rows(first, std::min(first + batch, test.size()));
    }
    const std::vector<int> predicted = ts::download(s, classes);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

    const auto labels = test.labels();
    double right = 0;
    for (index_t i = 0; i < test.size(); ++i) right += predicted[i] == labels(i) ? 1 : 0;
    const auto count = static_cast<double>(test.size());
    example::print_backend(s);
    std::printf("accuracy %.4f\n", right / count);
    std::printf("%.0f images a second, transfers included\n", count / elapsed.count());
}

int run(example::command_line& arguments) {
    const auto model = arguments.text("--model");
    const settings given{model.value_or(""),
                         arguments.choice("--activation", {"relu", "gelu"}) == "gelu",
                         arguments.number("--mean", 0.0F), arguments.number("--std", 1.0F, 1e-30F),
                         arguments.number<index_t>("--batch", 1000, 1)};
    const std::string type = arguments.choice("--dtype", {"f32", "f16", "bf16"});
    const std::string data = arguments.text("--data").value_or(TESSEL_DEFAULT_DATA);
    const auto limit = arguments.number("--limit", std::numeric_limits<index_t>::max(), index_t{1});
    arguments.finish();
    if (!model) throw example::usage_error("--model is missing");

    const example::dataset test(data, "t10k", limit);
    if (type == "f32") classify<float>(given, test);
    if (type == "f16") classify<ts::half>(given, test);
    if (type == "bf16") classify<ts::bfloat16>(given, test);
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv,
                             "classify --model FILE [--data DIR] [--dtype f32|f16|bf16] "
                             "[--activation relu|gelu] [--mean M --std S] [--limit N] [--batch N]",
                             run);
}
