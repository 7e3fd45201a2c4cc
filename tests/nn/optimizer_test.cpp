#include "support/models.hpp"

#include <tessel/io/array_file.hpp>
#include <tessel/io/zlib.hpp>

#include <map>

namespace {

struct times_scale {
    TESSEL_HD float operator()(float gradient, float scale) const { return gradient * scale; }
};

template <class Rule>
void check_optimizer_case(const char* name, const Rule& rule,
                          std::optional<nn::loss_scaling> scaling = {}) {
    const ts::stream s;
    const reference_case c(s, name);
    for (const mode how : both_modes) {
        nn::parameter_list<float> parameters;
        for (const char* which : {"w", "b"}) {
            parameters.push_back({{s, c.read(which).shape}, which});
            parameters.back().state("").set(c.read(which));
        }
        nn::optimizer optimizer(s, parameters, rule, {.max_norm = 1, .scaling = scaling});
        const ts::graph step = ts::capture(s, [&] { optimizer.step(); });
        std::map<std::string, std::vector<double>> seen;
        const auto note = [&](const std::string& output, const auto& x) {
            for (const double value : fetch(s, x)) seen[output].push_back(value);
        };
        for (int i = 0; i < 5; ++i) {
            for (const auto& p : parameters) {
                const auto all = c.input<float, 1>("grad_" + p.name);
                ts::map(s, p.gradient(), times_scale{},
                        ts::slice(all, 0, i * p.size(), (i + 1) * p.size()),
                        optimizer.loss_scale());
            }
            how == mode::direct ? optimizer.step() : step.replay();
            for (const auto& p : parameters) note(p.name + "_after", p.master());
            note("norm", optimizer.gradient_norm());
            if (scaling) note("scale_after", optimizer.loss_scale());
        }
        for (const auto& [output, values] : seen) c.check(output, values);
        int moments = 0;
        for (const ts::state_entry& entry : optimizer.state()) {
            for (const auto& p : parameters) {
                const std::string prefix = "optimizer." + p.name + ".";
                if (!entry.name.starts_with(prefix)) continue;
                c.check(p.name + "_" + entry.name.substr(prefix.size()), numbers_in({entry}));
                ++moments;
            }
        }
        CHECK(moments == 2 * std::ssize(Rule::moments));
    }
}

} // namespace

TEST_CASE("optimizers, clipping and loss scaling follow PyTorch's") {
    check_optimizer_case("sgd_momentum",
                         nn::sgd{.learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.01});
    check_optimizer_case("adam", nn::adam{.learning_rate = 0.01});
    check_optimizer_case("adam_l2", nn::adam{.learning_rate = 0.01, .weight_decay = 0.1});
    check_optimizer_case("adamw", nn::adamw{.learning_rate = 0.01, .weight_decay = 0.1});
    check_optimizer_case("adamw_loss_scaled", nn::adamw{.learning_rate = 0.01, .weight_decay = 0.1},
                         nn::loss_scaling{.initial = 1024, .growth_interval = 2});
}

TEST_CASE("training goes on from PyTorch's weights with PyTorch's losses") {
    const ts::stream s;
    const auto first_rows = [&](const char* file, auto rank) {
        const ts::array all =
            ts::array_file(std::string(TESSEL_DEFAULT_DATA "/") + file, ts::zlib()).read();
        return ts::upload(s, ts::slice(all.as<std::uint8_t, rank()>(), 0, 0, 1280));
    };
    const auto images = first_rows("train-images-idx3-ubyte.gz", std::integral_constant<int, 3>{});
    const auto labels = first_rows("train-labels-idx1-ubyte.gz", std::integral_constant<int, 1>{});
    auto pixels = ts::cast<float>(s, ts::reshape(images, {1280, 784}));
    ts::map(s, pixels, times_scale{}, pixels, ts::upload(s, std::vector{1.0F / 255}));

    const auto model = reference_network<float>(s);
    nn::optimizer optimizer(model, nn::adamw{});
    nn::batches data(s, pixels, labels, {.shuffle = false});
    std::vector<double> losses;
    for (int step = 0; step < 10; ++step) {
        const auto [x, y] = data.next(128);
        losses.push_back(ts::item(s, nn::backward(model, optimizer, x, nn::cross_entropy{}, y)));
        optimizer.step();
    }
    const ts::array_file expected(data_path("fashion-mlp-expected.safetensors"));
    check_close(losses, expected.read("continued_loss").values<double>(), {1e-4});
}

TEST_CASE("the schedule and a new learning rate reach a graph's replays") {
    const ts::stream s;
    const nn::parameter<float> p(s, {1});
    nn::optimizer optimizer(
        s, nn::parameter_list<float>{{p, "p"}}, nn::sgd{.learning_rate = 2},
        {.schedule = {.warmup_steps = 2, .total_steps = 6, .final_share = 0.5}});
    const ts::graph step = ts::capture(s, [&] {
        p.fill(0);
        ts::fill(s, p.gradient(), -1);
        optimizer.step();
    });
    std::vector<double> rates;
    for (int i = 0; i < 8; ++i) {
        if (i == 7) optimizer.set_learning_rate(10);
        step.replay();
        rates.push_back(ts::item(s, p.master()));
    }
    check_close(rates, {1, 2, 2, 1.8535534, 1.5, 1.1464466, 1, 5}, {1e-6});
    CHECK(ts::item(s, optimizer.steps()) == 8);
}

TEST_CASE("Adam leaves half weights with no gradient alone") {
    const ts::stream s;
    const nn::parameter<ts::half> p(s, {5000});
    p.fill_uniform({4}, 1);
    const std::vector<double> before = fetch(s, p.value());
    nn::optimizer optimizer(s, nn::parameter_list<ts::half>{{p, "p"}},
                            nn::adamw{.weight_decay = 0});
    optimizer.step();
    CHECK(ts::item(s, optimizer.steps()) == 1);
    check_close(fetch(s, p.value()), before);
}

TEST_CASE(
    "a replayed step gives the bits of a called one: data, masks, rate and scale all advance") {
    small_job<ts::half> called;
    small_job<ts::half> replayed;
    const ts::graph step = ts::capture(replayed.s, [&] { replayed.step(); });
    for (int i = 0; i < 7; ++i) {
        called.step();
        step.replay();
    }
    check_close(replayed.numbers(), called.numbers());
    CHECK(replayed.data.position() == 56);
    CHECK(ts::item(replayed.s, replayed.optimizer.loss_scale()) == 256);
}

TEST_CASE("an optimizer refuses bad settings, and parameters frozen behind its back") {
    const ts::stream s;
    nn::sequential<float> model(s);
    check_refused([&] { nn::optimizer(model, nn::sgd{}); }, {"no parameter"});
    model.linear(2, 2);
    check_refused([&] { nn::optimizer(model, nn::sgd{.learning_rate = -1}); },
                  {"learning rate", "-1"});
    check_refused([&] { nn::optimizer(model, nn::adamw{.beta2 = 1}); }, {"beta2"});
    check_refused([&] { nn::optimizer(model, nn::sgd{}, {.schedule = {9, 5}}); }, {"warm up"});
    nn::optimizer optimizer(model, nn::sgd{});
    nn::add_lora(model);
    check_refused([&] { optimizer.step(); }, {"0.weight", "frozen"});
    nn::optimizer of_adapters(model, nn::sgd{});
    model.parameters()[1].set_trainable(true);
    check_refused([&] { of_adapters.step(); }, {"0.bias", "unfrozen"});
    nn::merge_lora(model);
    check_refused([&] { of_adapters.step(); }, {"lora_A", "frozen"});
}

TEST_CASE("training survives one huge gradient, and a long run of overflows") {
    const ts::stream s;
    const nn::parameter<float> p(s, {1});
    const auto step_with = [&](auto& optimizer, float gradient) {
        ts::fill(s, p.gradient(), gradient);
        optimizer.step();
    };
    p.fill(1);
    nn::optimizer plain(s, nn::parameter_list<float>{{p, "p"}}, nn::adamw{.weight_decay = 0});
    for (const float gradient : {1e20F, 1.0F, 1.0F}) step_with(plain, gradient);
    check_close(fetch(s, p.master()), {0.99781}, {1e-5}); // PyTorch's

    nn::optimizer scaled(s, nn::parameter_list<float>{{p, "p"}}, nn::adamw{},
                         {.scaling = nn::loss_scaling{}});
    for (int i = 0; i < 200; ++i) step_with(scaled, inf);
    step_with(scaled, 1);
    CHECK(ts::item(s, scaled.steps()) == 1);
}

TEST_CASE("a parameter that two layers share counts once in the norm, and is updated once") {
    const ts::stream s;
    const nn::parameter<float> tied(s, {40});
    tied.fill_uniform({5}, 1);
    nn::optimizer optimizer(s, nn::parameter_list<float>{{tied, "embedding"}, {tied, "head"}},
                            nn::sgd{.learning_rate = 0.5, .weight_decay = 0.1}, {.max_norm = 1});
    ts::random_uniform(s, tied.gradient(), {6}, -1, 1);
    const std::vector<double> gradient = fetch(s, tied.gradient());
    const double norm =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
    std::vector<double> want = fetch(s, tied.master());
    for (index_t i = 0; i < tied.size(); ++i) want[i] -= 0.5 * (gradient[i] / norm + 0.1 * want[i]);

    optimizer.step();
    check_close(fetch(s, optimizer.gradient_norm()), {norm}, {0, 1e-5});
    check_close(fetch(s, tied.master()), want, {1e-6});
    for (const ts::state_entry& entry : optimizer.state())
        CHECK_FALSE(entry.name.starts_with("optimizer.head"));
}

TEST_CASE("a step that overflows keeps the weights, and zeroes every gradient") {
    const ts::stream s;
    // The first is longer than the 1,024 elements that one team updates.
    const nn::parameter_list<float> parameters{{{s, {1100}}, "w"}, {{s, {3}}, "b"}};
    nn::optimizer optimizer(s, parameters, nn::sgd{}, {.scaling = nn::loss_scaling{}});
    for (const mode how : both_modes) {
        std::vector<std::vector<double>> weights;
        for (const auto& p : parameters) {
            p.fill_uniform({7}, 1);
            weights.push_back(fetch(s, p.master()));
            ts::random_uniform(s, p.gradient(), {8}, -1, 1);
        }
        ts::fill(s, ts::slice(parameters[0].gradient(), 0, 1050, 1051),
                 how == mode::direct ? inf : not_a_number);
        run(s, how, [&] { optimizer.step(); });
        for (std::size_t i = 0; i < parameters.size(); ++i) {
            INFO(parameters[i].name);
            check_close(fetch(s, parameters[i].master()), weights[i]);
            check_close(fetch(s, parameters[i].gradient()), std::vector<double>(weights[i].size()));
        }
    }
    CHECK(ts::item(s, optimizer.steps()) == 0);
}

TEST_CASE("backward takes an optimizer of some of the model's parameters, but not of none") {
    const ts::stream s;
    dice d(1321);
    const auto x = random_rows(s, d, 3, 4);
    nn::sequential<float> model(s);
    const auto p = model.linear(4, 4).linear(4, 4).parameters();
    nn::optimizer of_head(s, nn::parameter_list<float>{p[2], p[3]}, nn::sgd{.learning_rate = 1});
    const std::vector<double> body = fetch(s, p[0].master());
    const std::vector<double> head = fetch(s, p[2].master());
    nn::backward(model, of_head, x, nn::mse{}, x);
    of_head.step();
    CHECK(fetch(s, p[0].master()) == body);
    CHECK(fetch(s, p[2].master()) != head);

    model = nn::sequential<float>(s);
    const auto fresh = model.linear(4, 4).linear(4, 4).parameters();
    check_refused([&] { nn::backward(model, of_head, x, nn::mse{}, x); }, {"none of the model's"});
    check_close(fetch(s, fresh[1].gradient()), {0, 0, 0, 0});
}

TEST_CASE("a moved-from optimizer is refused until it is assigned to") {
    small_job<ts::half> job;
    small_job<ts::half> want;
    auto moved = std::move(job.optimizer);
    const std::function<void()> uses[] = {[&] { job.optimizer.step(); },
                                          [&] { job.optimizer.zero_gradients(); },
                                          [&] { job.optimizer.set_learning_rate(1); },
                                          [&] { job.optimizer.steps(); },
                                          [&] { job.optimizer.state(); },
                                          [&] {
                                              const auto x = ts::zeros<float>(job.s, {1, 6});
                                              nn::backward(job.model, job.optimizer, x, nn::mse{},
                                                           x);
                                          }};
    for (const auto& use : uses) check_refused(use, {"moved from"});
    job.optimizer = std::move(moved);
    job.step();
    want.step();
    check_close(job.numbers(), want.numbers());
}

TEST_CASE("training on one stream is refused while the thread captures another") {
    small_job<ts::half> job;
    const auto batch = job.data.next<ts::half>(8);
    const std::vector<double> before = job.numbers();
    const ts::stream other;
    const std::function<void()> calls[] = {
        [&] { job.data.next<ts::half>(8); },
        [&] { nn::backward(job.model, job.optimizer, batch.inputs, nn::mse{}, batch.targets); },
        [&] { job.optimizer.step(); }, [&] { job.optimizer.zero_gradients(); },
        [&] { job.optimizer.set_learning_rate(1); }};
    for (const auto& call : calls) {
        check_refused<ts::capture_error>([&] { run(other, mode::captured, call); },
                                         {"another stream"});
    }
    check_close(job.numbers(), before);
}

TEST_CASE("a step refuses gradients that carry another optimizer's loss scale") {
    const ts::stream s;
    dice d(1322);
    const auto x = random_rows(s, d, 3, 4);
    nn::sequential<float> model(s);
    const auto p = model.linear(4, 4).linear(4, 4).parameters();
    const auto backward = [&](const auto& o) { nn::backward(model, o, x, nn::mse{}, x); };
    const nn::optimizer_options plain;
    const nn::optimizer_options scaled{.scaling = nn::loss_scaling{}};
    for (const auto& of_body : {plain, scaled}) {
        for (const auto& of_head : {plain, scaled}) {
            nn::optimizer body(s, nn::parameter_list<float>{p[0], p[1]}, nn::sgd{}, of_body);
            nn::optimizer head(s, nn::parameter_list<float>{p[2], p[3]}, nn::sgd{}, of_head);
            backward(head);
            head.step();
            if (of_body.scaling || of_head.scaling) {
                check_refused([&] { body.step(); }, {"0.weight", "loss scale", "groups"});
                backward(body); // which adds to the gradients with the other scale
                check_refused([&] { body.step(); }, {"0.weight"});
                body.zero_gradients();
                backward(body);
            }
            body.step();
            CHECK(ts::item(s, body.steps()) == 1);
        }
    }

    // Optimizers of the same parameters can take turns.
    nn::optimizer first(model, nn::sgd{}, scaled);
    nn::optimizer second(model, nn::sgd{}, scaled);
    for (auto* optimizer : {&first, &second, &first}) {
        backward(*optimizer);
        optimizer->step();
    }
    CHECK(ts::item(s, first.steps()) == 2);
}

TEST_CASE("a captured step refuses to replay once a parameter that it left out is unfrozen") {
    const ts::stream s;
    nn::sequential<float> model(s);
    const auto bias = model.linear(2, 2).parameters()[1];
    bias.set_trainable(false);
    nn::optimizer optimizer(model, nn::sgd{});
    const ts::graph step = ts::capture(s, [&] { optimizer.step(); });
    bias.set_trainable(true);
    check_refused<ts::capture_error>([&] { step.replay(); }, {"unfrozen"});
}

TEST_CASE("the gradient norm is right where its square does not fit a float") {
    const ts::stream s;
    for (const float size : {1e30F, 1e-30F}) {
        nn::sequential<float> model(s);
        model.linear(50, 50, {.bias = false});
        nn::optimizer optimizer(model, nn::sgd{}, {.max_norm = 1});
        ts::fill(s, model.parameters()[0].gradient(), size);
        optimizer.step();
        check_close(fetch(s, optimizer.gradient_norm()), {50.0 * size}, {0, 1e-5});
    }
}

TEST_CASE("parameters and optimizers keep the precision of double") {
    const ts::stream s;
    const std::vector<double> start{0.1, -2.0 / 3, 1e-3};
    const auto after_steps = [&](const auto& rule) {
        const nn::parameter_list<double> parameters{{{s, {3}}, "w"}};
        const nn::parameter<double>& w = parameters[0];
        ts::copy(s, w.master(), ts::host_view(start));
        nn::optimizer optimizer(s, parameters, rule, {.max_norm = 0.5});
        for (int step = 0; step < 4; ++step) {
            ts::copy(s, w.gradient(), w.value()); // the gradient of half the sum of squares
            optimizer.step();
        }
        CHECK(optimizer.state().back().info.type == ts::dtype::f64);
        return ts::download(s, w.value());
    };

    // The algorithms as PyTorch's manual gives them.
    const auto reference = [&](bool is_adam) {
        std::vector<double> w = start;
        std::vector<double> mean(3);
        std::vector<double> square(3);
        for (int step = 1; step <= 4; ++step) {
            const double clip = std::min(1.0, 0.5 / (std::hypot(w[0], w[1], w[2]) + 1e-6));
            for (int i = 0; i < 3; ++i) {
                const double g = w[i] * clip;
                mean[i] = 0.9 * mean[i] + (is_adam ? 0.1 : 1) * g;
                square[i] = 0.999 * square[i] + 0.001 * g * g;
                const double root = std::sqrt(square[i] / (1 - std::pow(0.999, step))) + 1e-8;
                const double adam = 0.01 * w[i] + mean[i] / (1 - std::pow(0.9, step)) / root;
                w[i] -= 0.03 * (is_adam ? adam : mean[i]);
            }
        }
        return w;
    };
    check_close(after_steps(nn::adamw{.learning_rate = 0.03}), reference(true), {1e-14, 1e-14});
    check_close(after_steps(nn::sgd{.learning_rate = 0.03, .momentum = 0.9}), reference(false),
                {1e-14, 1e-14});
}
