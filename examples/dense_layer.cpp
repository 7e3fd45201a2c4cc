// One dense layer, Y = relu(XW + b), as the textbook kernel and as tessel's. `sample.cpp` is the
// shortest form of the same.

#include "common/command_line.hpp"
#include "common/report.hpp"

namespace ts = tessel;
using ts::index_t;

namespace {

using matrix = ts::tensor_view<const float, 2>;

/// One thread for each output.
void textbook_dense(const ts::stream& s, ts::tensor_view<float, 2> y, matrix x, matrix w,
                    ts::tensor_view<const float, 1> b) {
    const auto one_output = [=] TESSEL_HD(index_t row, index_t column) {
        float sum = b(column);
        for (index_t k = 0; k < x.extent(1); ++k) sum += x(row, k) * w(k, column);
        y(row, column) = sum < 0 ? 0 : sum;
    };
    ts::for_each(s, y.shape(), one_output, {.cost = x.extent(1)});
}

void run_sample(const ts::stream& s) {
    const auto x = ts::upload(s, std::vector<float>(64 * 784, 0.5F), {64, 784});
    const auto w = ts::upload(s, std::vector<float>(784 * 128, 0.25F), {784, 128});
    const auto b = ts::upload(s, std::vector<float>(128, -96.0F));
    ts::tensor<float, 2> y(s, {64, 128});
    ts::dense(s, y, x, w, b, ts::relu{});
    ts::map(s, y, [] TESSEL_HD(float v) { return v * v; }, y);
    std::printf("relu(784 x 0.5 x 0.25 - 96) squared is %g\n", ts::download(s, y)[0]);
}

template <class Layer>
double seconds_each(const ts::stream& s, int repeats, const Layer& layer) {
    layer();
    const ts::timer clock(s);
    for (int i = 0; i < repeats; ++i) layer();
    return clock.seconds() / repeats;
}

int run(example::command_line& arguments) {
    const int repeats = arguments.number("--repeats", 20, 1);
    arguments.finish();
    const ts::stream s;
    example::print_backend(s);
    run_sample(s);

    ts::tensor<float, 2> x(s, {64, 784});
    ts::tensor<float, 2> w(s, {784, 128});
    ts::buffer<float> b(s, 128);
    ts::random_normal(s, x, {1});
    ts::random_normal(s, w, {2}, 0, 1.0 / 28);
    ts::random_normal(s, b, {3});
    const auto prepared = ts::pack(s, w);

    ts::tensor<float, 2> plain(s, {64, 128});
    ts::tensor<float, 2> tuned(s, {64, 128});
    const double slow = seconds_each(s, repeats, [&] { textbook_dense(s, plain, x, w, b); });
    const double fast =
        seconds_each(s, repeats, [&] { ts::dense(s, tuned, x, prepared, b, ts::relu{}); });
    example::check_against_loop("dense", ts::download(s, tuned), ts::download(s, plain), 1e-4);
    std::printf("textbook %.1f us, dense %.1f us: %.1f times as fast\n", slow * 1e6, fast * 1e6,
                slow / fast);
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, "dense_layer [--repeats N]", run);
}
