// The training run of train_mlp and train_distributed: AdamW, with each step one graph.
//
// What differs between one process and several is in a `Team`; train_mlp.cpp has the simplest.
#pragma once

#include "command_line.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "resident.hpp"

#include <csignal>
#include <tuple>

namespace example {

namespace ts = tessel;
namespace nn = ts::nn;
using ts::index_t;

inline constexpr const char* training_usage =
    "[--data DIR] [--epochs N] [--batch N] [--seed N] [--dtype f32|f16|bf16] [--limit N] "
    "[--save FILE] [--checkpoint FILE] [--curve FILE.svg]";

struct settings {
    index_t epochs, batch, limit;
    std::uint64_t seed;
    std::string type, folder;
    std::optional<std::string> save, checkpoint, curve;
};

/// A file that cannot be written should be found before the training, not after it.
inline std::optional<std::string> output_path(command_line& arguments, const std::string& option) {
    auto path = arguments.text(option);
    if (path) const ts::atomic_file trial(*path);
    return path;
}

inline void refuse_same_file(const std::optional<std::string>& save,
                             const std::optional<std::string>& checkpoint) {
    const auto place = [](const std::string& path) {
        return std::filesystem::weakly_canonical(std::filesystem::absolute(path));
    };
    if (save && checkpoint && place(*save) == place(*checkpoint))
        throw usage_error("--save would overwrite the checkpoint");
}

/// Takes all the arguments that are left.
inline settings read_settings(command_line& arguments) {
    settings given{arguments.number("--epochs", 5, 1),
                   arguments.number("--batch", batch_size, index_t{1}),
                   arguments.number("--limit", std::numeric_limits<index_t>::max(), index_t{1}),
                   arguments.number<std::uint64_t>("--seed", 0),
                   arguments.choice("--dtype", {"f32", "f16", "bf16"}),
                   arguments.text("--data").value_or(TESSEL_DEFAULT_DATA),
                   output_path(arguments, "--save"),
                   output_path(arguments, "--checkpoint"),
                   output_path(arguments, "--curve")};
    arguments.finish();
    refuse_same_file(given.save, given.checkpoint);
    return given;
}

/// Named numbers that all processes of a run must have in common.
using facts = std::initializer_list<std::pair<const char*, index_t>>;

struct recorded_step {
    ts::graph graph;
    ts::tensor<float, 0> loss; // of its latest replay
};

inline volatile std::sig_atomic_t stop_signal = 0;

template <class T, class Team>
class training_run {
public:
    training_run(const Team& team, const resident_set& train, const settings& given)
        : team_(team), stream_(team.stream()), given_(given), samples_(train.size()),
          model_(make_classifier<T>(stream_, train.images.extent(1), given.seed)),
          optimizer_(team.make_optimizer(model_)),
          data_(stream_, train.images, train.labels, team.order(given.seed)),
          full_step_(record_step(rows_in(0))),
          last_step_(record_step(rows_in(steps_per_epoch() - 1))) {
        const bool resumes = given.checkpoint && std::filesystem::exists(*given.checkpoint);
        if (resumes) {
            const ts::array_file file(*given.checkpoint);
            if (file.contains("losses")) step_ = file.info("losses").size();
        }
        team.check_same({{"images", samples_},
                         {"--epochs", given.epochs},
                         {"--batch", given.batch},
                         {"--seed", static_cast<index_t>(given.seed)},
                         {"--checkpoint", given.checkpoint.has_value()},
                         {"a checkpoint at step", step_}});
        losses_ = {stream_, std::max(step_, given.epochs * steps_per_epoch())};
        if (resumes) resume(*given.checkpoint);
    }

    /// Trains to the end, or until a signal. Gives that signal, or 0.
    int run(const resident_set& test) {
        for (index_t epoch = step_ / steps_per_epoch(); epoch < given_.epochs; ++epoch) {
            const ts::timer clock(stream_);
            const int signal = finish_epoch(epoch);
            const double seconds = clock.seconds();
            if (given_.checkpoint)
                checkpoint(
                    [&](auto&&... parts) { team_.save_checkpoint(*given_.checkpoint, parts...); });
            if (signal != 0) return signal;
            if (!team_.leads()) continue;
            std::printf("epoch %d loss %.4f accuracy %.4f seconds %.3f\n",
                        static_cast<int>(epoch + 1), mean_loss(epoch), accuracy(model_, test),
                        seconds);
            std::fflush(stdout);
        }
        if (!team_.leads()) return 0;
        if (given_.save) model_.save(*given_.save);
        if (given_.curve)
            write_loss_curve(*given_.curve, ts::download(stream_, losses_), steps_per_epoch());
        return 0;
    }

private:
    index_t steps_per_epoch() const { return (samples_ - 1) / given_.batch + 1; }
    index_t rows_in(index_t step) const {
        return std::min(given_.batch, samples_ - step * given_.batch);
    }

    recorded_step record_step(index_t rows) {
        ts::tensor<float, 0> loss;
        const ts::graph graph = ts::capture(stream_, [&] {
            const auto [images, labels] = data_.template next<T>(rows, unit_range{});
            loss = team_.backward(model_, optimizer_, images, nn::cross_entropy{}, labels);
            optimizer_.step();
        });
        return {graph, std::move(loss)};
    }

    int finish_epoch(index_t epoch) {
        progress_bar bar(epoch + 1, team_.leads());
        for (index_t step = step_ % steps_per_epoch(); step < steps_per_epoch(); ++step, ++step_) {
            if (const int signal = given_.checkpoint ? team_.signal_at(step_, stop_signal) : 0)
                return signal;
            bar.show(step, steps_per_epoch());
            const recorded_step& next = rows_in(step) == given_.batch ? full_step_ : last_step_;
            next.graph.replay();
            ts::copy(stream_, ts::at(losses_, 0, step_), next.loss);
        }
        return 0;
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
            ts::state_of("samples", samples_), ts::state_of("batch", given_.batch),
            ts::state_of("seed", given_.seed));
    }

    void resume(const std::string& path) {
        const auto asked = std::tuple(samples_, given_.batch, given_.seed);
        checkpoint([&](auto&&... parts) { team_.load_checkpoint(path, parts...); });
        if (asked != std::tuple(samples_, given_.batch, given_.seed)) {
            throw std::runtime_error(path + " is from a run on " + std::to_string(samples_) +
                                     " images with --batch " + std::to_string(given_.batch) +
                                     " --seed " + std::to_string(given_.seed));
        }
        if (step_ > given_.epochs * steps_per_epoch()) {
            throw std::runtime_error(path + " is already past epoch " +
                                     std::to_string(given_.epochs));
        }
        if (!team_.leads()) return;
        std::fprintf(stderr, "resuming from %s after step %s\n", path.c_str(),
                     std::to_string(step_).c_str());
    }

    const Team& team_;
    ts::stream stream_;
    settings given_;
    index_t samples_;
    nn::sequential<T> model_;
    typename Team::template optimizer<T> optimizer_;
    nn::batches<std::uint8_t, std::uint8_t, 1> data_;
    recorded_step full_step_;
    recorded_step last_step_;
    ts::buffer<float> losses_;
    index_t step_ = 0;
};

/// Trains as the settings say, and gives the exit status.
template <class Team>
int train(const Team& team, const settings& given) {
    if (given.checkpoint) {
        for (const int kind : {SIGINT, SIGTERM})
            std::signal(kind, [](int received) { stop_signal = received; });
    }
    const ts::stream& s = team.stream();
    if (team.leads()) print_backend(s);
    const resident_set samples = load_resident(s, given.folder, "train", given.limit);
    const resident_set test = load_resident(s, given.folder, "t10k", given.limit);
    const auto in = [&]<class T>(T) {
        return training_run<T, Team>(team, samples, given).run(test);
    };
    const int signal = given.type == "f32"   ? in(float{})
                       : given.type == "f16" ? in(ts::half{})
                                             : in(ts::bfloat16{});
    if (signal == 0) return 0;
    if (team.leads())
        std::fputs("stopped; the checkpoint is written, and the same command resumes\n", stderr);
    return 128 + signal;
}

} // namespace example
