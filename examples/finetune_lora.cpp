// Adapts a trained network to images that are upside down, with LoRA and by full fine-tuning.

#include "common/classifier.hpp"
#include "common/command_line.hpp"
#include "common/dataset.hpp"
#include "common/report.hpp"

namespace ts = tessel;
namespace nn = ts::nn;
using ts::index_t;

namespace {

example::resident_set upside_down(const ts::stream& s, const example::dataset& original) {
    const auto upright = ts::upload(s, original.images());
    example::resident_set turned{{s, upright.shape()}, ts::upload(s, original.labels())};
    const auto to = turned.images.view();
    const auto from = upright.view();
    ts::for_each(s, upright.shape(), [=] TESSEL_HD(index_t i, index_t j) {
        to(i, j) = from(i, from.extent(1) - 1 - j);
    });
    return turned;
}

void fine_tune(nn::sequential<float>& model, const example::resident_set& train, int epochs,
               double rate) {
    nn::optimizer optimizer(model, nn::adamw{.learning_rate = rate});
    nn::batches data(model.stream(), train.images, train.labels);
    for (index_t seen = 0; seen < epochs * data.size(); seen += example::batch_size) {
        const auto [images, labels] = data.next(example::batch_size, example::unit_range{});
        nn::backward(model, optimizer, images, nn::cross_entropy{}, labels);
        optimizer.step();
    }
}

int run(example::command_line& arguments) {
    const std::string weights = arguments.text("--model").value_or(TESSEL_DEFAULT_MODEL);
    const std::string folder = arguments.text("--data").value_or(TESSEL_DEFAULT_DATA);
    const auto limit = arguments.number("--limit", std::numeric_limits<index_t>::max(), index_t{1});
    const int epochs = arguments.number("--epochs", 2, 1);
    const int rank = arguments.number("--rank", 8, 1);
    const auto adapter_folder = arguments.text("--save");
    arguments.finish();

    const ts::stream s;
    example::print_backend(s);
    const auto train = upside_down(s, {folder, "train", limit});
    const auto test = upside_down(s, {folder, "t10k", limit});
    const ts::memory_pool pool(s);
    const std::size_t data_bytes = pool.statistics().used;

    for (const bool with_lora : {true, false}) {
        auto model = example::make_classifier<float>(s, train.images.extent(1), 0);
        model.load(weights);
        if (with_lora) {
            std::printf("untuned accuracy %.4f\n", example::accuracy(model, test));
            nn::add_lora(model, {.rank = rank, .alpha = 2.0 * rank});
        }
        index_t trained = 0;
        for (const auto& p : model.parameters()) trained += p.trainable() ? p.size() : 0;

        pool.reset_peak();
        fine_tune(model, train, epochs, with_lora ? 3e-3 : 1e-3);
        const auto peak = static_cast<double>(pool.statistics().peak - data_bytes);
        if (with_lora && adapter_folder) nn::save_lora(*adapter_folder, model);
        if (with_lora) nn::merge_lora(model);
        std::printf("%-7s accuracy %.4f peak memory %.2f MB beside the data, %d weights trained\n",
                    with_lora ? "LoRA" : "full", example::accuracy(model, test), peak * 1e-6,
                    static_cast<int>(trained));
    }
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv,
                             "finetune_lora [--model FILE] [--data DIR] [--epochs N] [--rank N] "
                             "[--limit N] [--save DIR]",
                             run);
}
