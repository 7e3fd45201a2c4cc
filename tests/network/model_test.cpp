#include "support/networks.hpp"

#include <tessel/nn.hpp>

namespace {

namespace nn = ts::nn;

template <class T, class Activation>
nn::sequential<T> stack_of(const ts::stream& s, dice& d, const std::vector<index_t>& widths,
                           const Activation& activation) {
    nn::sequential<T> model(s, d.between(0, 1000));
    for (std::size_t l = 1; l < widths.size(); ++l) {
        if (l > 1) model.activation(activation);
        model.linear(widths[l - 1], widths[l], {.bias = !d.one_in(4)});
    }
    return model;
}

/// The output, the input's gradient if it is asked for, and each trainable parameter's.
struct training_pass {
    std::vector<std::vector<double>> results;
    ts::network_path path{};

    template <class T>
    training_pass(const nn::sequential<T>& model, mode how, const operand<T, 2>& x,
                  const operand<T, 2>& dy, bool wants_dx) {
        const ts::stream& s = model.stream();
        nn::parameter_list<T> trainable = model.parameters();
        std::erase_if(trainable, [](const auto& p) { return !p.trainable(); });
        for (const auto& p : trainable) ts::fill(s, p.gradient(), 0.25F); // which is added to
        nn::rows<const T> y;
        nn::rows<const T> dx;
        run(s, how, [&] {
            const auto pass = model.forward({s, true, wants_dx}, x.view);
            y = pass.output;
            dx = pass.backward(ts::tensor_view<const T, 2>(dy.view));
            path = pass.path;
        });
        results.push_back(fetch(s, y));
        if (wants_dx) results.push_back(fetch(s, dx));
        for (const auto& p : trainable) {
            results.push_back(fetch(s, p.gradient()));
            for (double& value : results.back()) value -= 0.25;
        }
    }
};

/// Makes a model's numbers so plain that no sum depends on its order. Otherwise the two paths could
/// round a value near 0 to different sides of relu's kink.
template <class T>
void use_small_integers(const nn::sequential<T>& model, dice& d) {
    for (const auto& p : model.parameters()) {
        std::vector<float> values(p.size());
        const index_t rarity = std::max<index_t>(p.shape().back() / 4, 1);
        for (float& v : values) v = d.one_in(rarity) ? static_cast<float>(d.between(-1, 1)) : 0;
        ts::copy(model.stream(), p.master(), ts::upload(model.stream(), values));
        p.refresh();
    }
}

template <class T, class Activation>
ts::network_path check_training(dice& d, mode how, index_t rows, const std::vector<index_t>& widths,
                                bool wants_dx, ts::fusion when, const Activation& activation) {
    CAPTURE(rows, widths, wants_dx);
    constexpr bool exact = std::same_as<Activation, ts::relu>;
    const ts::stream s;
    auto model = stack_of<T>(s, d, widths, activation);
    if (exact) use_small_integers(model, d);
    for (const auto& p : model.parameters()) p.set_trainable(!d.one_in(5));
    const auto data = [&](index_t columns) {
        std::vector<double> values = d.uniform(rows * columns, -1, 1);
        for (double& value : values) value = exact ? std::round(value) : value;
        return operand<T, 2>(s, d, {rows, columns}, values);
    };
    const operand<T, 2> x = data(widths.front());
    const operand<T, 2> dy = data(widths.back());
    const training_pass want(model.set_fusion(ts::fusion::never), mode::direct, x, dy, wants_dx);
    const training_pass got(model.set_fusion(when), how, x, dy, wants_dx);
    CHECK(want.path == ts::network_path::layer_by_layer);
    for (std::size_t i = 0; i < want.results.size(); ++i) {
        CAPTURE(i);
        const double roundings = exact ? 0 : 4 * static_cast<double>(widths.size());
        check_close(got.results[i], want.results[i],
                    after_roundings<T>(want.results[i], roundings));
    }
    return got.path;
}

template <class T, class Activation>
void check_random_training(unsigned seed, int rounds, const Activation& activation) {
    dice d(seed);
    for (int round = 0; round < rounds; ++round) {
        const std::vector<index_t> widths = random_widths(d);
        const index_t rows = random_batch(d);
        const auto path = check_training<T>(d, mode_of(round), rows, widths, d.one_in(2),
                                            ts::fusion::whenever_possible, activation);
        CHECK((path == ts::network_path::fused) == (widths.size() > 2 && fuses_on_gpu<T>({})));
    }
}

} // namespace

#ifdef TESSEL_BACKEND_CUDA
TEST_CASE("fused training gives the gradients of the layers one by one", "[product]") {
    check_random_training<ts::half>(531, 20, ts::relu{});
    check_random_training<ts::bfloat16>(532, 8, ts::relu{});
    check_random_training<ts::half>(533, 10, ts::silu{});
    dice d(534);
    const auto check = [&](index_t rows, const std::vector<index_t>& widths) {
        return check_training<ts::half>(d, mode::direct, rows, widths, true,
                                        ts::fusion::when_faster, ts::relu{});
    };
    CHECK(check(2500, {24, 40, 5}) == ts::network_path::fused); // blocks share the rows
    // Going back, these weights take more room than a T4 has.
    CHECK(check(40, {8, 48, 360}) == ts::network_path::fused);
}
#endif

TEST_CASE("a model fuses the runs of layers that allow it, and says so", "[product]") {
    using T = std::conditional_t<on_gpu, ts::half, float>;
    const ts::stream s;
    dice d(541);
    const operand<T, 2> x(s, d, {37, 20}, 1.0);
    const auto path_of = [&](nn::sequential<T>& model) {
        const auto want = model.set_fusion(ts::fusion::never).forward({s}, x.view);
        const auto got = model.set_fusion(ts::fusion::whenever_possible).forward({s}, x.view);
        CHECK(want.path == ts::network_path::layer_by_layer);
        const std::vector<double> values = fetch(s, want.output);
        check_close(fetch(s, got.output), values, after_roundings<T>(values, 8));
        return got.path;
    };
    auto plain = stack_of<T>(s, d, {20, 64, 33, 7}, ts::relu{});
    CHECK(path_of(plain) == path_if_it_fits<T>(s));
    CHECK(path_of(plain.activation(ts::silu{})) == path_if_it_fits<T>(s));
    CHECK(path_of(plain.linear(7, 9).activation(ts::relu{}).linear(9, 4)) == path_if_it_fits<T>(s));
    CHECK(plain(ts::tensor<T, 2>(s, {0, 20})).shape() == ts::dims{0, 4});
    check_refused([&] { plain(ts::zeros<T>(s, {2, 21})); }, {"takes 20 values"});

    auto adapted = stack_of<T>(s, d, {20, 16, 4}, ts::relu{});
    nn::add_lora(adapted, {.layers = {"2"}});
    CHECK(path_of(adapted) == ts::network_path::layer_by_layer);

    nn::sequential<T> branched(s);
    branched.residual([](auto& b) { b.linear(20, 48).activation(ts::relu{}).linear(48, 20); });
    CHECK(path_of(branched) == path_if_it_fits<T>(s));

    auto wide_at_first = stack_of<T>(s, d, {20, 256, 128, 10}, ts::relu{});
    CHECK(path_of(wide_at_first) == path_if_it_fits<T>(s));

    if constexpr (!on_gpu) { // the same code on a GPU, where it would compile four more kernels
        auto sloped = stack_of<T>(s, d, {20, 16, 16}, ts::leaky_relu{0.5});
        CHECK(path_of(sloped.activation(ts::leaky_relu{-1}).linear(16, 3)) ==
              path_if_it_fits<T>(s));
    }
}
