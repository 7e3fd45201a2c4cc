// The training loop of train_cnn, train_gpt and train_vae: AdamW, with each step one graph.
#pragma once

#include "training.hpp"

#include <tessel/modules.hpp>

#include <fstream>

namespace example {

using ts::ndarray;

inline constexpr const char* step_usage =
    "[--steps N] [--batch N] [--learning-rate X] [--precision f32|bf16] [--seed N] [--no-shuffle] "
    "[--save FILE] "
    "[--checkpoint FILE] [--curve FILE.svg]";

/// An example's defaults. The learning rate falls along a cosine over these steps, whatever
/// `--steps` says, so that a run can be stopped and then taken further.
struct recipe {
    index_t steps;
    index_t batch;
    double learning_rate;
};

struct step_settings {
    index_t steps, batch;
    nn::model_options model;
    nn::batch_options order;
    nn::adamw rule;
    nn::schedule schedule;
    std::optional<std::string> save, checkpoint, curve;
};

/// Takes all the arguments that are left.
inline step_settings read_step_settings(command_line& arguments, const recipe& usual) {
    const auto seed = arguments.number<std::uint64_t>("--seed", 0);
    const bool is_float = arguments.choice("--precision", {"f32", "bf16"}) == "f32";
    step_settings given{
        arguments.number("--steps", usual.steps, index_t{0}),
        arguments.number("--batch", usual.batch, index_t{1}),
        {.type = is_float ? ts::dtype::f32 : ts::dtype::bf16, .seed = seed},
        {.seed = seed, .shuffle = !arguments.flag("--no-shuffle")},
        {.learning_rate = arguments.number("--learning-rate", usual.learning_rate, 0.0)},
        {.total_steps = usual.steps, .final_share = 0.05},
        output_path(arguments, "--save"),
        output_path(arguments, "--checkpoint"),
        output_path(arguments, "--curve")};
    arguments.finish();
    refuse_same_file(given.save, given.checkpoint);
    return given;
}

/// The process's resident set, or 0 where the system does not tell.
inline double resident_mib() {
    double size = 0;
    double resident = 0;
    std::ifstream("/proc/self/statm") >> size >> resident;
    return resident * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

/// Rows of bytes as images [n, 1, 28, 28] in [0, 1].
inline ndarray as_images(const ndarray& pixels) {
    return ts::reshape(ts::astype(pixels, ts::dtype::f32) / 255, {pixels.extent(0), 1, 28, 28});
}

struct step_record {
    std::vector<float> losses;   ///< of all the steps, also those before a checkpoint
    std::vector<double> seconds; ///< of this process's steps
    double memory_mib = 0;       ///< the rise in the resident set

    /// The mean over the last ten steps.
    double recent_loss() const {
        if (losses.empty()) return std::numeric_limits<double>::quiet_NaN();
        const index_t count = std::min<index_t>(10, std::ssize(losses));
        return std::accumulate(losses.end() - count, losses.end(), 0.0) /
               static_cast<double>(count);
    }

    /// Prints an example's last lines. The median leaves out five steps of warming up.
    void print(const char* score_name, double score) const {
        std::vector<double> times(seconds.begin() + (seconds.size() > 5 ? 5 : 0), seconds.end());
        std::sort(times.begin(), times.end());
        std::printf("memory %.1f MiB\n%s %.4f\nstep %.3f ms\n", memory_mib, score_name, score,
                    times.empty() ? 0 : 1000 * times[times.size() / 2]);
    }
};

template <class T>
step_record train_steps_in(nn::module& model, const ts::state_list& data,
                           const std::function<ndarray()>& next_loss, const step_settings& given) {
    constexpr index_t steps_per_report = 250;
    const ts::stream& s = model.stream();
    const double memory_before = resident_mib();
    nn::optimizer<T, nn::adamw> optimizer(model, given.rule, {.schedule = given.schedule});

    step_record record;
    const auto history = [&] {
        const ts::tensor_view<float, 1, ts::cpu> losses(record.losses.data(),
                                                        {std::ssize(record.losses)});
        return ts::state_of(ts::basic_stream<ts::cpu>(), "losses", losses);
    };
    if (given.checkpoint && std::filesystem::exists(*given.checkpoint)) {
        const ts::array_file file(*given.checkpoint);
        record.losses.resize(file.contains("losses") ? file.info("losses").size() : 0);
        nn::load_checkpoint(*given.checkpoint, model, optimizer, data, history());
    }

    ndarray loss;
    const ts::graph step = ts::capture(s, [&] {
        loss = nn::backward(optimizer, next_loss);
        optimizer.step();
    });
    while (std::ssize(record.losses) < given.steps) {
        const index_t first = std::ssize(record.losses);
        const index_t end = std::min(first + steps_per_report, given.steps);
        for (progress_bar bar("training"); std::ssize(record.losses) < end;) {
            bar.show(std::ssize(record.losses), given.steps);
            const ts::timer clock(s);
            step.replay();
            record.seconds.push_back(clock.seconds());
            record.losses.push_back(loss.item<float>());
        }
        record.memory_mib = resident_mib() - memory_before;
        std::printf("after %ld steps the loss is %.4f\n", static_cast<long>(end),
                    record.recent_loss());
        std::fflush(stdout);
        if (given.checkpoint)
            nn::save_checkpoint(*given.checkpoint, model, optimizer, data, history());
    }
    return record;
}

/// Trains as the settings say, from the checkpoint if there is one, and writes the files that they
/// name. `next_loss` takes a batch, and `data` is the state that taking one changes.
inline step_record train_steps(nn::module& model, const ts::state_list& data,
                               const std::function<ndarray()>& next_loss,
                               const step_settings& given) {
    print_backend(model.stream());
    const step_record record = given.model.type == ts::dtype::f32
                                   ? train_steps_in<float>(model, data, next_loss, given)
                                   : train_steps_in<ts::bfloat16>(model, data, next_loss, given);
    if (given.save) model.save(*given.save);
    if (given.curve && !record.losses.empty()) write_loss_curve(*given.curve, record.losses, 1);
    return record;
}

} // namespace example
