// One job, from host memory to host memory, arranged in three ways.

#include "common/command_line.hpp"
#include "common/report.hpp"

#include <tessel/runtime/pipeline.hpp>

#include <chrono>

namespace ts = tessel;
using ts::index_t;

namespace {

constexpr int passes = 4;

struct one_pass {
    TESSEL_HD float operator()(float v) const { return ts::tanh(1.5F * v) + 0.1F; }
};

using output = ts::tensor_view<float, 1, ts::cpu>;
using input = ts::tensor_view<const float, 1, ts::cpu>;

void all_passes(const ts::stream& s, ts::tensor_view<float, 1> to,
                ts::tensor_view<const float, 1> from) {
    for (int pass = 0; pass < passes; ++pass) ts::map(s, to, one_pass{}, pass == 0 ? from : to);
}

void with_round_trips(const ts::stream& s, output out, input in) {
    for (int pass = 0; pass < passes; ++pass) {
        auto x = ts::upload(s, pass == 0 ? in : out);
        ts::map(s, x, one_pass{}, x);
        ts::copy(s, out, x);
    }
}

void with_resident_data(const ts::stream& s, output out, input in) {
    auto x = ts::upload(s, in);
    all_passes(s, x, x);
    ts::copy(s, out, x);
}

void pipelined(const ts::stream& s, output out, input in) {
    ts::pipeline(s, out, in, [&](auto to, auto from, index_t) { all_passes(s, to, from); });
}

int run(example::command_line& arguments) {
    const auto count = arguments.number<index_t>("--elements", 1 << 24, 1);
    arguments.finish();
    const ts::stream s;
    example::print_backend(s);

    std::vector<float> in(count);
    for (index_t i = 0; i < count; ++i) in[i] = ts::random_key{1}.uniform(i) - 0.5F;
    std::vector<float> want = in;
    for (float& v : want) {
        for (int pass = 0; pass < passes; ++pass) v = std::tanh(1.5F * v) + 0.1F;
    }

    const auto time = [&](const char* name, void (*job)(const ts::stream&, output, input)) {
        std::vector<float> out(count);
        job(s, ts::host_view(out), ts::host_view(in)); // fills the pools
        std::fill(out.begin(), out.end(), 0.0F);
        const auto start = std::chrono::steady_clock::now();
        job(s, ts::host_view(out), ts::host_view(in));
        const std::chrono::duration<double, std::milli> elapsed =
            std::chrono::steady_clock::now() - start;
        std::printf("%-24s %9.2f ms; ", name, elapsed.count());
        example::check_against_loop("it", out, want, 1e-5);
    };
    time("a round trip for each op", with_round_trips);
    time("resident data", with_resident_data);
    time("pipelined", pipelined);
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, "transfer_cost [--elements N]", run);
}
