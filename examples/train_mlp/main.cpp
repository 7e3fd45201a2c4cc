// Trains a 784-256-128-10 network on Fashion-MNIST: AdamW, batches of 128, each step one graph.

#include "../common/classifier.hpp"
#include "../common/command_line.hpp"
#include "../common/dataset.hpp"
#include "../common/report.hpp"
#include "progress.hpp"

#include <csignal>

namespace ts = tessel;
namespace nn = ts::nn;
using example::batch_size;
using ts::index_t;

namespace {

struct settings {
    index_t epochs;
    std::uint64_t seed;
    std::optional<std::string> save, checkpoint, curve;
};

struct recorded_step {
    ts::graph graph;
    ts::tensor<float, 0> loss; // of its latest replay
};

volatile std::sig_atomic_t stop_signal = 0;

template <class T>
class training_run {
public:
    training_run(const ts::stream& s, const example::resident_set& train, const settings& given)
        : stream_(s), given_(given), samples_(train.size()),
          model_(example::make_classifier<T>(s, train.images.extent(1), given.seed)),
          optimizer_(model_, nn::adamw{}),
          data_(s, train.images, train.labels, {.seed = given.seed}),
          full_step_(record_step(batch_size)),
          last_step_(record_step(rows_in(steps_per_epoch() - 1))) {
        const bool resumes = given.checkpoint && std::filesystem::exists(*given.checkpoint);
        if (resumes) {
            const ts::safetensors_file file(*given.checkpoint);
            if (file.contains("losses")) step_ = file.info("losses").size();
        }
        losses_ = {s, std::max(step_, given.epochs * steps_per_epoch())};
        if (resumes) resume(*given.checkpoint);
    }

    /// Trains to the end, or until a signal. Gives whether it reached the end.
    bool train(const example::resident_set& test) {
        for (index_t epoch = step_ / steps_per_epoch(); epoch < given_.epochs; ++epoch) {
            const ts::timer clock(stream_);
            const bool finished = finish_epoch(epoch);
            const double seconds = clock.seconds();
            if (given_.checkpoint)
                checkpoint(
                    [&](auto&&... parts) { nn::save_checkpoint(*given_.checkpoint, parts...); });
            if (!finished) return false;
            std::printf("epoch %d loss %.4f accuracy %.4f seconds %.3f\n",
                        static_cast<int>(epoch + 1), mean_loss(epoch),
                        example::accuracy(model_, test), seconds);
            std::fflush(stdout);
        }
        if (given_.save) model_.save(*given_.save);
        if (given_.curve)
            example::write_loss_curve(*given_.curve, ts::download(stream_, losses_),
                                      steps_per_epoch());
        return true;
    }

private:
    index_t steps_per_epoch() const { return (samples_ + batch_size - 1) / batch_size; }
    index_t rows_in(index_t step) const {
        return std::min(batch_size, samples_ - step * batch_size);
    }

    recorded_step record_step(index_t rows) {
        ts::tensor<float, 0> loss;
        const ts::graph graph = ts::capture(stream_, [&] {
            const auto [images, labels] = data_.template next<T>(rows, example::unit_range{});
            loss = nn::backward(model_, optimizer_, images, nn::cross_entropy{}, labels);
            optimizer_.step();
        });
        return {graph, std::move(loss)};
    }

    bool finish_epoch(index_t epoch) {
        example::progress_bar bar(epoch + 1);
        for (index_t step = step_ % steps_per_epoch(); step < steps_per_epoch(); ++step, ++step_) {
            if (stop_signal != 0) return false;
            bar.show(step, steps_per_epoch());
            const recorded_step& next = rows_in(step) == batch_size ? full_step_ : last_step_;
            next.graph.replay();
            ts::copy(stream_, ts::at(losses_, 0, step_), next.loss);
        }
        return true;
    }

    double mean_loss(index_t epoch) const {
        const index_t first = epoch * steps_per_epoch();
        const auto losses =
            ts::download(stream_, ts::slice(losses_, 0, first, first + steps_per_epoch()));
        double total = 0;
        for (index_t step = 0; step < steps_per_epoch(); ++step)
            total += static_cast<double>(rows_in(step)) * losses[step];
        return total / static_cast<double>(samples_);
    }

    template <class Use>
    void checkpoint(const Use& use) {
        use(model_, optimizer_, data_,
            ts::state_of(stream_, "losses", ts::slice(losses_, 0, 0, step_)),
            ts::state_of("samples", samples_), ts::state_of("seed", given_.seed));
    }

    void resume(const std::string& path) {
        const auto asked = std::pair(samples_, given_.seed);
        checkpoint([&](auto&&... parts) { nn::load_checkpoint(path, parts...); });
        if (asked != std::pair(samples_, given_.seed)) {
            throw std::runtime_error(path + " is from a run on " + std::to_string(samples_) +
                                     " images with --seed " + std::to_string(given_.seed));
        }
        if (step_ > given_.epochs * steps_per_epoch()) {
            throw std::runtime_error(path + " is already past epoch " +
                                     std::to_string(given_.epochs));
        }
        std::fprintf(stderr, "resuming from %s after step %s\n", path.c_str(),
                     std::to_string(step_).c_str());
    }

    ts::stream stream_;
    settings given_;
    index_t samples_;
    nn::sequential<T> model_;
    nn::optimizer<T, nn::adamw> optimizer_;
    nn::batches<std::uint8_t, std::uint8_t, 1> data_;
    recorded_step full_step_;
    recorded_step last_step_;
    ts::buffer<float> losses_;
    index_t step_ = 0;
};

example::resident_set load(const ts::stream& s, const std::string& folder, const char* part,
                           index_t limit) {
    const example::dataset files(folder, part, limit);
    return {ts::upload(s, files.images()), ts::upload(s, files.labels())};
}

/// A file that cannot be written should be found before the training, not after it.
std::optional<std::string> output_path(example::command_line& arguments,
                                       const std::string& option) {
    auto path = arguments.text(option);
    if (path) const ts::atomic_file trial(*path);
    return path;
}

int run(example::command_line& arguments) {
    const settings given{arguments.number("--epochs", 5, 1),
                         arguments.number<std::uint64_t>("--seed", 0),
                         output_path(arguments, "--save"), output_path(arguments, "--checkpoint"),
                         output_path(arguments, "--curve")};
    const std::string type = arguments.choice("--dtype", {"f32", "f16", "bf16"});
    const std::string folder = arguments.text("--data").value_or(TESSEL_DEFAULT_DATA);
    const auto limit = arguments.number("--limit", std::numeric_limits<index_t>::max(), index_t{1});
    arguments.finish();
    if (given.save && given.checkpoint &&
        std::filesystem::weakly_canonical(std::filesystem::absolute(*given.save)) ==
            std::filesystem::weakly_canonical(std::filesystem::absolute(*given.checkpoint))) {
        throw example::usage_error("--save would overwrite the checkpoint");
    }
    if (given.checkpoint) {
        for (const int kind : {SIGINT, SIGTERM})
            std::signal(kind, [](int received) { stop_signal = received; });
    }

    const ts::stream s;
    example::print_backend(s);
    const example::resident_set train = load(s, folder, "train", limit);
    const example::resident_set test = load(s, folder, "t10k", limit);
    const bool finished = type == "f32"   ? training_run<float>(s, train, given).train(test)
                          : type == "f16" ? training_run<ts::half>(s, train, given).train(test)
                                          : training_run<ts::bfloat16>(s, train, given).train(test);
    if (finished) return 0;
    std::fputs("stopped; the checkpoint is written, and the same command resumes\n", stderr);
    return 128 + stop_signal;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(
        argc, argv,
        "train_mlp [--data DIR] [--epochs N] [--seed N] [--dtype f32|f16|bf16] [--limit N] "
        "[--save FILE] [--checkpoint FILE] [--curve FILE.svg]",
        run);
}
