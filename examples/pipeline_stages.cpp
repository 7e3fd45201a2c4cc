// Trains train_mlp's network with each layer on the next device. Each batch is cut into
// micro-batches, so that a stage works on the next one while the following stage has the last.
//
// One thread queues everything. `clone` carries rows to the next device once they are ready, and
// nothing waits on the host. With fewer devices than stages, the stages take turns among them.

#include "common/command_line.hpp"
#include "common/report.hpp"
#include "common/resident.hpp"

#include <numeric>

namespace ts = tessel;
namespace nn = ts::nn;
using ts::index_t;

namespace {

using rows = nn::rows<const float>;
using labels_view = ts::tensor_view<const std::uint8_t, 1>;

constexpr nn::sgd rule{.learning_rate = 0.05, .momentum = 0.9};

struct stage {
    nn::sequential<> layers;
    nn::optimizer<float, nn::sgd> optimizer;

    explicit stage(nn::sequential<> own) : layers(std::move(own)), optimizer(layers, rule) {}

    const ts::stream& stream() const { return layers.stream(); }
    rows fetch(const rows& from) const { return nn::rows<float>(ts::clone(stream(), from).view()); }
};

/// What a micro-batch leaves behind on its way forward.
struct trail {
    std::vector<nn::forward_result<float>> passes;
    rows slope; // of the loss, on the last stage
};

class pipeline {
public:
    pipeline(index_t pixels, int devices) {
        for (int i = 0; i < example::classifier_depth; ++i)
            stages_.emplace_back(
                example::make_classifier<float>(ts::stream(i % devices), pixels, 0, i, i + 1));
    }

    const std::vector<stage>& stages() const { return stages_; }

    /// Trains on one batch, and writes each micro-batch's share of the loss to `losses`.
    void step(const rows& x, const labels_view& labels, const ts::tensor_view<float, 1>& losses) {
        const index_t parts = losses.size();
        std::vector<trail> trails;
        for (index_t part = 0; part < parts; ++part) {
            const index_t first = x.extent(0) * part / parts;
            const index_t end = x.extent(0) * (part + 1) / parts;
            const double weight = static_cast<double>(end - first) / x.extent(0);
            trails.push_back(forward(ts::slice(x, 0, first, end), ts::slice(labels, 0, first, end),
                                     weight, ts::at(losses, 0, part)));
        }
        for (const trail& t : trails) backward(t);
        for (stage& s : stages_) s.optimizer.step();
    }

private:
    trail forward(rows x, const labels_view& labels, double weight,
                  const ts::tensor_view<float, 0>& loss) const {
        trail t;
        for (const stage& s : stages_) {
            const nn::pass<> pass{s.stream(), true, /*needs_input_gradient=*/!t.passes.empty()};
            x = t.passes.emplace_back(s.layers.forward(pass, s.fetch(x))).output;
        }
        const ts::stream& last = stages_.back().stream();
        const nn::rows<float> slope(last, x.shape());
        ts::cross_entropy(last, loss, slope, x, ts::clone(last, labels), {.weight = weight});
        t.slope = slope;
        return t;
    }

    void backward(const trail& t) const {
        rows slope = t.passes.back().backward(t.slope);
        for (auto i = std::ssize(stages_) - 2; i >= 0; --i)
            slope = t.passes[i].backward(stages_[i].fetch(slope));
    }

    std::vector<stage> stages_;
};

void print_route(const std::vector<stage>& stages) {
    for (std::size_t i = 0; i < stages.size(); ++i) {
        const ts::stream& s = stages[i].stream();
        std::printf("stage %zu on device %d", i, s.device());
        if (i > 0) {
            const bool direct = ts::copies_directly(stages[i - 1].stream(), s);
            std::printf(", fed %s", direct ? "directly" : "through the host");
        }
        std::puts("");
    }
}

int run(example::command_line& arguments) {
    const int parts = arguments.number("--micro-batches", 4, 1);
    const index_t batch = arguments.number("--batch", std::max(512, parts), parts);
    const index_t steps = arguments.number("--steps", 50, 1);
    const std::string folder = arguments.text("--data").value_or(TESSEL_DEFAULT_DATA);
    arguments.finish();

    const ts::stream s;
    example::print_backend(s);
    const example::resident_set train = example::load_resident(s, folder, "train", batch * steps);
    const index_t pixels = train.images.extent(1);

    pipeline staged(pixels, static_cast<int>(ts::devices().size()));
    print_route(staged.stages());
    const ts::stream last = staged.stages().back().stream();
    ts::tensor<float, 2> losses(last, {steps, parts});
    nn::batches data(s, train.images, train.labels);
    const ts::timer clock(last);
    for (index_t step = 0; step < steps; ++step) {
        const auto [x, labels] = data.next(batch, example::unit_range{});
        staged.step(x.view(), labels, ts::at(losses, 0, step));
    }
    const double seconds = clock.seconds();
    const std::vector<float> shares = ts::download(last, losses);

    // The same network on one device, without micro-batches.
    stage whole(example::make_classifier<float>(s, pixels, 0));
    data = nn::batches(s, train.images, train.labels);
    double worst = 0;
    for (index_t step = 0; step < steps; ++step) {
        const auto [x, labels] = data.next(batch, example::unit_range{});
        const auto want =
            nn::backward(whole.layers, whole.optimizer, x, nn::cross_entropy{}, labels);
        whole.optimizer.step();
        const float* const own = shares.data() + step * parts;
        const double loss = std::accumulate(own, own + parts, 0.0);
        if (step == 0 || step + 1 == steps)
            std::printf("step %d loss %.4f\n", static_cast<int>(step + 1), loss);
        worst = ts::maximum(worst, std::abs(loss - ts::item(s, want)));
    }
    std::printf("%.0f rows a second; the losses differ from one device's by at most %.2g\n",
                static_cast<double>(batch * steps) / seconds, worst);
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(
        argc, argv, "pipeline_stages [--micro-batches N] [--batch N] [--steps N] [--data DIR]",
        run);
}
