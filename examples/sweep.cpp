// Searches for a learning rate, with all visible devices as a pool: each takes the next trial as
// soon as it is free. A trial that fails is reported, and the others go on.

#include "common/classifier.hpp"
#include "common/command_line.hpp"
#include "common/dataset.hpp"
#include "common/report.hpp"

#include <atomic>
#include <chrono>
#include <sstream>
#include <thread>

namespace ts = tessel;
namespace nn = ts::nn;
using ts::index_t;

namespace {

using clock_type = std::chrono::steady_clock;

double seconds_since(clock_type::time_point start) {
    return std::chrono::duration<double>(clock_type::now() - start).count();
}

struct trial {
    double rate;
    std::optional<double> accuracy = std::nullopt; // none if it has failed
};

class worker {
public:
    worker(int device, const example::dataset& train, const example::dataset& test)
        : stream_(device), train_(upload(train)), test_(upload(test)) {}

    void work(std::vector<trial>& trials, std::atomic<std::size_t>& next, index_t steps) {
        for (std::size_t i = next++; i < trials.size(); i = next++) {
            const auto start = clock_type::now();
            try {
                trials[i].accuracy = accuracy_at(trials[i].rate, steps);
                std::printf("rate %g on device %d: accuracy %.4f\n", trials[i].rate,
                            stream_.device(), *trials[i].accuracy);
            } catch (const std::exception& e) {
                std::printf("rate %g on device %d: failed: %s\n", trials[i].rate, stream_.device(),
                            e.what());
            }
            std::fflush(stdout);
            busy_seconds_ += seconds_since(start);
            ++trials_;
        }
    }

    void report(double seconds) const {
        std::printf("device %d: %d trials, busy %.0f%% of %.2f s\n", stream_.device(), trials_,
                    100 * busy_seconds_ / seconds, seconds);
    }

private:
    example::resident_set upload(const example::dataset& files) const {
        return {ts::upload(stream_, files.images()), ts::upload(stream_, files.labels())};
    }

    double accuracy_at(double rate, index_t steps) const {
        const auto model = example::make_classifier<float>(stream_, train_.images.extent(1), 0);
        nn::optimizer optimizer(model, nn::sgd{.learning_rate = rate, .momentum = 0.9});
        nn::batches data(stream_, train_.images, train_.labels);
        ts::tensor<float, 0> loss;
        const ts::graph step = ts::capture(stream_, [&] {
            const auto [images, labels] = data.next(example::batch_size, example::unit_range{});
            loss = nn::backward(model, optimizer, images, nn::cross_entropy{}, labels);
            optimizer.step();
        });
        for (index_t done = 1; done <= steps; ++done) {
            step.replay();
            // A trial that has diverged gives its device back early.
            if ((done % 64 == 0 || done == steps) && !std::isfinite(ts::item(stream_, loss)))
                throw std::runtime_error("the loss has diverged by step " + std::to_string(done));
        }
        return example::accuracy(model, test_);
    }

    ts::stream stream_;
    example::resident_set train_, test_;
    double busy_seconds_ = 0;
    int trials_ = 0;
};

std::vector<trial> trials_of(const std::string& rates) {
    std::vector<trial> trials;
    std::istringstream list(rates + ",");
    for (std::string word; std::getline(list, word, ',');) {
        char* end = nullptr;
        trials.push_back({std::strtod(word.c_str(), &end)});
        if (word.empty() || *end != '\0')
            throw example::usage_error("--rates takes numbers with commas, not \"" + rates + "\"");
    }
    return trials;
}

int run(example::command_line& arguments) {
    std::vector<trial> trials =
        trials_of(arguments.text("--rates").value_or("0.001,0.003,0.01,0.03,0.1,0.3,1"));
    const index_t steps = arguments.number("--steps", 469, 1);
    const auto limit = arguments.number("--limit", std::numeric_limits<index_t>::max(), index_t{1});
    const std::string folder = arguments.text("--data").value_or(TESSEL_DEFAULT_DATA);
    arguments.finish();

    example::print_backend(ts::stream());
    const example::dataset train(folder, "train", limit);
    const example::dataset test(folder, "t10k", limit);
    std::vector<worker> pool;
    for (const ts::device_info& device : ts::devices())
        pool.emplace_back(device.index, train, test);

    const auto start = clock_type::now();
    std::atomic<std::size_t> next = 0;
    {
        std::vector<std::jthread> threads;
        threads.reserve(pool.size());
        for (worker& w : pool) threads.emplace_back([&] { w.work(trials, next, steps); });
    }
    const double seconds = seconds_since(start);
    for (const worker& w : pool) w.report(seconds);

    const trial& best =
        *std::max_element(trials.begin(), trials.end(),
                          [](const trial& a, const trial& b) { return a.accuracy < b.accuracy; });
    if (!best.accuracy) throw std::runtime_error("every trial has failed");
    std::printf("best rate %g accuracy %.4f\n", best.rate, *best.accuracy);
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv,
                             "sweep [--rates R,R,...] [--steps N] [--limit N] [--data DIR]", run);
}
