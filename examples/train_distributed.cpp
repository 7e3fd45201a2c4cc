// train_mlp on the processes that mpirun or srun starts, each with a share of every batch.

#include "common/training.hpp"

#include <tessel/dist.hpp>
#include <tessel/dist/mpi.hpp>

namespace ts = tessel;
namespace nn = ts::nn;
namespace dist = ts::dist;

namespace {

struct job {
    dist::communicator ranks;
    dist::parallel_options parallel;

    template <class T>
    using optimizer = dist::optimizer<T, nn::adamw>;

    const ts::stream& stream() const { return ranks.stream(); }
    bool leads() const { return ranks.rank() == 0; }

    nn::batch_options order(std::uint64_t seed) const {
        return {.seed = seed, .part = ranks.rank(), .parts = ranks.size()};
    }

    template <class T>
    optimizer<T> make_optimizer(const nn::sequential<T>& model) const {
        return {ranks, model, nn::adamw{}, {}, parallel};
    }

    static auto backward(auto&&... arguments) { return dist::backward(arguments...); }
    void save_checkpoint(auto&&... arguments) const { dist::save_checkpoint(ranks, arguments...); }
    void load_checkpoint(auto&&... arguments) const { dist::load_checkpoint(ranks, arguments...); }

    void check_same(example::facts facts) const {
        std::string lines;
        for (const auto& [name, value] : facts)
            lines += name + (" " + std::to_string(value)) + "\n";
        dist::check_same(ranks, "the run", lines);
    }

    /// Ranks get a signal at different steps, and must stop at the same one. Asking the others
    /// waits for the device, so it is done only now and then.
    int signal_at(ts::index_t step, int received) const {
        if (step % 32 != 0) return 0;
        auto signal = ts::upload(stream(), std::array{received});
        dist::all_reduce(ranks, signal, signal, dist::reduction::max);
        return ts::item(stream(), signal);
    }
};

int run(example::command_line& arguments) {
    const bool shard = arguments.flag("--shard");
    const double timeout = arguments.number("--timeout", dist::default_timeout_seconds, 1e-3);
    const example::settings given = example::read_settings(arguments);
    const job team{dist::join({.timeout_seconds = timeout}), {.shard = shard}};
    if (team.leads()) std::printf("ranks %d\n", team.ranks.size());
    return example::train(team, given);
}

} // namespace

int main(int argc, char** argv) {
    const std::string usage =
        std::string("train_distributed [--shard] [--timeout SECONDS] ") + example::training_usage;
    return example::run_main(argc, argv, usage.c_str(), run);
}
