// Prints the five classes that an ONNX image classifier finds most likely for a picture.
#include "common/command_line.hpp"
#include "common/picture.hpp"

#include <tessel/ndarray/layers.hpp>
#include <tessel/ndarray/resize.hpp>
#include <tessel/onnx.hpp>

namespace ts = tessel;
using ts::index_t;

namespace {

constexpr const char* usage =
    "label_image MODEL PICTURE [--labels FILE] [--normalize imagenet|symmetric|unit]\n"
    "       [--crop FRACTION] [--size PIXELS]";

/// How a classifier wants its one input.
struct image_format {
    bool channels_last = false;
    index_t height;
    index_t width;

    /// `size` is for the axes that the model leaves open.
    image_format(const ts::onnx::model& model, index_t size) : height(size), width(size) {
        if (model.inputs().size() != 1 || model.outputs().empty() ||
            model.inputs()[0].shape.value_or(std::vector<ts::onnx::dimension>(4)).size() != 4)
            throw std::runtime_error("a classifier has one input, which is a batch of images");
        if (const auto& shape = model.inputs()[0].shape) {
            channels_last = (*shape)[3].extent == 3 && (*shape)[1].extent != 3;
            height = (*shape)[channels_last ? 1 : 2].extent.value_or(height);
            width = (*shape)[channels_last ? 2 : 3].extent.value_or(width);
        }
    }
};

/// ImageNet's recipe: it scales the picture until `crop` of it covers the input, and takes the
/// middle. The result is [1, 3, height, width], from 0 to 1.
ts::ndarray fitted(const ts::stream& s, const example::picture& p, const image_format& format,
                   double crop) {
    const double scale =
        std::max(1.0 * format.height / p.height, 1.0 * format.width / p.width) / crop;
    const auto height = std::max(format.height, static_cast<index_t>(p.height * scale + 1e-6));
    const auto width = std::max(format.width, static_cast<index_t>(p.width * scale + 1e-6));
    const ts::ndarray pixels =
        ts::reshape(ts::asarray(s, p.bytes, ts::dtype::f32), {1, p.height, p.width, 3});
    const ts::ndarray scaled = ts::resize(ts::moveaxis(pixels, -1, 1), {height, width},
                                          {.mode = ts::resize_mode::linear, .antialias = true});
    const index_t top = (height - format.height) / 2, left = (width - format.width) / 2;
    return scaled[{ts::ellipsis, ts::range(top, top + format.height),
                   ts::range(left, left + format.width)}] /
           255;
}

ts::ndarray normalized(const ts::ndarray& image, const std::string& rule) {
    if (rule != "imagenet") return rule == "symmetric" ? image * 2 - 1 : image;
    const auto per_channel = [&](const std::vector<float>& numbers) {
        return ts::reshape(ts::asarray(image.stream(), numbers), {3, 1, 1});
    };
    return (image - per_channel({0.485F, 0.456F, 0.406F})) / per_channel({0.229F, 0.224F, 0.225F});
}

std::vector<std::string> lines_of(const std::string& path) {
    std::ifstream file(path);
    if (!file) throw std::runtime_error(path + ": cannot be read");
    std::vector<std::string> lines;
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    return lines;
}

/// Most classifiers give logits, but some end in a softmax of their own.
ts::ndarray probabilities_of(const ts::ndarray& output) {
    const ts::ndarray scores = ts::astype(ts::reshape(output, -1), ts::dtype::f32);
    const bool adds_up =
        ts::amin(scores).item<float>() >= 0 && std::abs(ts::sum(scores).item<float>() - 1) < 1e-2F;
    return adds_up ? scores : ts::softmax(scores);
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, usage, [](auto& arguments) {
        const auto labels_path = arguments.text("--labels");
        const std::string rule = arguments.choice("--normalize", {"imagenet", "symmetric", "unit"});
        const double crop = arguments.number("--crop", 0.875, 0.1);
        const int size = arguments.number("--size", 224, 1);
        const std::string model_path = arguments.positional("MODEL");
        const std::string picture_path = arguments.positional("PICTURE");
        arguments.finish();
        if (crop > 1) throw example::usage_error("--crop is at most 1");
        const auto labels = labels_path ? lines_of(*labels_path) : std::vector<std::string>();

        const ts::stream s;
        const ts::onnx::model model(s, model_path);
        const image_format format(model, size);
        const ts::onnx::value_info& input = model.inputs()[0];
        ts::ndarray image = fitted(s, example::read_picture(picture_path), format, crop);
        image = input.type == ts::dtype::u8 ? ts::clip(ts::round(image * 255), 0, 255)
                                            : normalized(image, rule);
        if (format.channels_last) image = ts::moveaxis(image, 1, -1);
        const auto outputs =
            model({{input.name, ts::astype(image, input.type.value_or(image.type()))}});

        const ts::ndarray probabilities = probabilities_of(outputs.at(model.outputs()[0].name));
        const auto best = ts::topk(probabilities, std::min<index_t>(5, probabilities.size()));
        const std::vector<float> shares = best.values.values<float>();
        for (std::size_t i = 0; const std::size_t label : best.indices.values<std::size_t>()) {
            std::printf("%5.1f%%  class %zu%s%s\n", 100.0 * shares[i++], label,
                        label < labels.size() ? "  " : "",
                        label < labels.size() ? labels[label].c_str() : "");
        }
        return 0;
    });
}
