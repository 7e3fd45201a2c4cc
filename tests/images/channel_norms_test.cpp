#include "images/images.hpp"

#include <tessel/ops/channel_norm.hpp>

namespace {

/// A norm and its gradients by plain loops. With 0 groups, it is batch norm.
struct norm_reference {
    numbers y, dx, dweight, dbias;

    norm_reference(const arrays& inputs, const ndarray& gradient, index_t groups)
        : y(gradient.size()), dx(y), dweight(gradient.extent(1)), dbias(dweight) {
        const numbers x = inputs[0].values<double>();
        const numbers weight = inputs[1].values<double>();
        const numbers bias = inputs[2].values<double>();
        const numbers dy = gradient.values<double>();
        const index_t channels = gradient.extent(1);
        const index_t plane = gradient.size() / gradient.extent(0) / channels;
        const auto channel_of = [&](index_t i) { return i / plane % channels; };
        std::vector<sizes> sets(groups == 0 ? channels : gradient.extent(0) * groups);
        for (index_t i = 0; i < gradient.size(); ++i)
            sets[groups == 0 ? channel_of(i) : i / plane / (channels / groups)].push_back(i);
        for (const sizes& set : sets) {
            const auto mean_of = [&](const std::function<double(index_t)>& term) {
                double sum = 0;
                for (const index_t i : set) sum += term(i);
                return sum / static_cast<double>(set.size());
            };
            const double mean = mean_of([&](index_t i) { return x[i]; });
            const double deviation =
                std::sqrt(mean_of([&](index_t i) { return (x[i] - mean) * (x[i] - mean); }) + eps);
            const auto z = [&](index_t i) { return (x[i] - mean) / deviation; };
            const auto dz = [&](index_t i) { return dy[i] * weight[channel_of(i)]; };
            const double along_mean = mean_of(dz);
            const double along_z = mean_of([&](index_t i) { return dz(i) * z(i); });
            for (const index_t i : set) {
                y[i] = z(i) * weight[channel_of(i)] + bias[channel_of(i)];
                dx[i] = (dz(i) - along_mean - z(i) * along_z) / deviation;
                dweight[channel_of(i)] += dy[i] * z(i);
                dbias[channel_of(i)] += dy[i];
            }
        }
    }

    /// Large enough that a set of two close numbers does not magnify rounding errors.
    static constexpr double eps = 0.05;
};

void check_norm(image_draw& draw, mode how, const sizes& shape, index_t groups) {
    const ts::stream s;
    const arrays inputs{draw.array(s, shape), draw.array(s, shape[1]), draw.array(s, shape[1])};
    const ndarray dy = draw.array(s, shape);
    const auto norm = [&](const arrays& a) {
        constexpr double eps = norm_reference::eps;
        if (groups == 0) return ts::batch_norm(a[0], {}, {}, a[1], a[2], {true, 0.1, eps});
        if (groups == shape[1]) return ts::instance_norm(a[0], a[1], a[2], {eps});
        return ts::group_norm(a[0], groups, a[1], a[2], {eps});
    };
    ndarray y;
    arrays gradients;
    run(s, how, [&] {
        auto [value, pullback] = ts::vjp(norm, inputs);
        y = value;
        gradients = pullback(dy);
    });
    CAPTURE(shape, groups, draw.type());
    const norm_reference want(inputs, dy, groups);
    CHECK(y.type() == draw.type());
    check_values(y, want.y, draw.allowed());
    check_values(gradients[0], want.dx, draw.allowed());
    tolerance of_sums = draw.allowed();
    of_sums.absolute *= std::sqrt(double(dy.size()) / double(shape[1]));
    check_values(gradients[1], want.dweight, of_sums);
    check_values(gradients[2], want.dbias, of_sums);
}

} // namespace

TEST_CASE("batch, group and instance norm match a reference on random shapes", "[images]") {
    for (int round = 0; round < 24; ++round) {
        image_draw draw(round);
        sizes shape = draw.shape(draw.between(0, 3));
        const index_t groups = std::array{index_t{0}, shape[1], draw.between(1, 3)}[round % 3];
        if (round % 3 == 2) shape[1] *= groups;
        check_norm(draw, mode_of(round), shape, groups);
    }
}

TEST_CASE("the norms' trees weigh their short last chunks rightly", "[images]") {
    image_draw draw(6); // of doubles
    check_norm(draw, mode::direct, {3, 2, 367}, 0);
    check_norm(draw, mode::direct, {2, 70, 33}, 2);
}

TEST_CASE("batch norm keeps running statistics, and evaluates with them", "[images]") {
    const ts::stream s;
    const ndarray x = float_line(s, {1, 2, 6});
    const ndarray mean = ts::ones(s, 1, ts::dtype::f32);
    const ndarray variance = ts::ones(s, 1, ts::dtype::f32);
    ts::grad([&](const ndarray& a) {
        return ts::sum(
            ts::batch_norm(a, mean, variance, {}, {}, {.training = true, .momentum = 0.5}));
    })(x);
    check_values(mean, {2}, {1e-6});
    check_values(variance, {4}, {1e-6});
    check_values(ts::batch_norm(x, mean, variance, {}, {}, {.eps = 0}), {-0.5, 0, 2}, {1e-6});
    check_values(ts::batch_norm(x, mean, variance, {}, mean, {.eps = 0}), {1.5, 2, 4}, {1e-6});

    const ts::batch_norm_result batch = ts::batch_norm_with_statistics(x);
    check_values(batch.mean, {3}, {1e-6});
    check_values(batch.variance, {14.0 / 3}, {1e-6});

    const auto of_no_samples = [&](const ndarray& weight) {
        const ndarray none = ts::zeros(s, {0, 1, 3});
        return ts::sum(ts::batch_norm(none, mean, variance, weight, {}, {.training = true})) +
               ts::sum(ts::group_norm(none, 1, weight));
    };
    check_values(ts::grad(of_no_samples)(ts::ones(s, 1)), {0});
    check_values(mean, {2}, {1e-6});
}

TEST_CASE("the norms over channels neither cancel nor overflow", "[images]") {
    const ts::stream s;
    check_values(ts::instance_norm(float_line(s, {30000, 30001, 30002})), {-1.2247, 0, 1.2247},
                 {1e-4});
    check_values(ts::instance_norm(float_line(s, numbers(1100, 30000.1))), numbers(1100, 0));
    check_values(ts::group_norm(ts::astype(float_line(s, {300, -400}), ts::dtype::f16), 1),
                 {1, -1});
}

TEST_CASE("the norms over channels have second derivatives, and compile", "[images]") {
    const ts::stream s;
    const auto all_norms = [](const arrays& a) {
        const ndarray trained = ts::batch_norm(a[0], {}, {}, a[1], a[2], {.training = true});
        const ndarray evaluated = ts::batch_norm(a[0], a[1], ts::exp(a[2]), a[1] * a[2]);
        return trained + evaluated + ts::group_norm(a[0], 2, {}, a[1]);
    };
    const ndarray weight = normal_image(s, 4);
    const arrays at{normal_image(s, {2, 4, 3}), weight, ts::flip(weight) / 2};
    check_differences(all_norms, at);
    const auto slope =
        ts::grad([&](const ndarray& x) { return ts::sum(ts::sin(all_norms({x, at[1], at[2]}))); });
    check_values(ts::compile(slope)(at[0]), slope(at[0]).values<double>(), {1e-12});
}

TEST_CASE("the norms over channels work on tensors, in place and accumulating", "[images]") {
    const ts::stream s;
    auto x = ts::upload(s, std::vector<float>{1, 10, 5, 30}, {2, 2});
    const auto weight = ts::upload(s, std::vector<float>{2, 3});
    ts::tensor<float, 1> mean(s, 2);
    ts::tensor<float, 1> variance(s, 2);
    ts::channel_moments(s, mean, variance, x);
    check_close(fetch(s, variance), {4, 100});

    ts::tensor<float, 2> dx(s, {2, 2});
    auto dweight = ts::clone(s, weight);
    auto dbias = ts::clone(s, weight);
    ts::channel_norm_backward(s, dx, dweight, dbias, x, x, mean, variance, weight,
                              {.epsilon = 0, .training = false, .mode = ts::gradient::accumulate});
    check_close(fetch(s, dx), {1, 3, 5, 9}, {1e-5});
    check_close(fetch(s, dweight), {6, 23}, {1e-5});
    check_close(fetch(s, dbias), {8, 43});

    ts::channel_norm(s, x, x, mean, variance, weight, weight, 0);
    check_close(fetch(s, x), {0, 0, 4, 6}, {1e-5});
    check_refused([&] { ts::channel_moments(s, mean, variance, ts::reshape(x, {1, 4})); },
                  {"channel_moments", "[2]", "[1, 4]"});
}

TEST_CASE("the norms over channels refuse bad arguments", "[images]") {
    const ts::stream s;
    const ndarray x = ts::zeros(s, {1, 4, 1});
    const ndarray ones = ts::ones(s, 4);
    check_refused([&] { ts::group_norm(x, 3); }, {"group_norm", "[1, 4, 1]", "is 3"});
    check_refused([&] { ts::instance_norm(ones); }, {"instance_norm", "[4]"});
    check_refused([&] { ts::instance_norm(x, ts::ones(s, 3)); }, {"weight", "[4]", "[3]"});
    check_refused([&] { ts::instance_norm(x, {}, {}, {.eps = -1}); }, {"epsilon"});
    check_refused([&] { ts::batch_norm(x, ones, {}); }, {"batch_norm", "running_var", "missing"});
    check_refused([&] { ts::batch_norm(x, ones, ones, {}, {}, {.training = true}); },
                  {"more than one", "[1, 4, 1]"});
    const auto train = ts::compile([&](const ndarray& batch) {
        return ts::batch_norm(batch, ones, ones, {}, {}, {.training = true});
    });
    check_refused([&] { train(ts::zeros(s, {2, 4})); }, {"batch_norm", "compiled", "eval()"});
}
