// The layers and losses on arrays. Each is compared with its definition, which is written in the
// basic array functions and computed in double, and with finite differences.

#include "ndarray/arrays.hpp"

#include <tessel/ndarray/layers.hpp>
#include <tessel/ndarray/losses.hpp>
#include <tessel/ops/random_generator.hpp>

#include <random>

namespace {

using array_formula = std::function<ndarray(const arrays&)>;

struct function_case {
    std::string name;
    std::vector<ts::any_dims> shapes; ///< of the inputs that have a gradient
    array_formula function;
    array_formula definition;
};

/// Inputs in [-1, 1) that every type holds exactly.
arrays function_inputs(const ts::stream& s, const std::vector<ts::any_dims>& shapes,
                       std::uint64_t seed) {
    arrays all;
    for (const ts::any_dims& shape : shapes) {
        const ndarray x = ts::uniform(s, shape, {seed, all.size()}, {.low = -1});
        all.push_back((ts::floor(x * 64) + 0.5) / 64);
    }
    return all;
}

arrays all_as(ts::dtype type, arrays all) {
    for (ndarray& x : all) x = ts::astype(x, type);
    return all;
}

/// `share` is relative to the largest element of `want`.
void check_near(const ndarray& got, const ndarray& want, double share) {
    REQUIRE(got.shape() == want.shape());
    const std::vector<double> values = want.values<double>();
    double largest = 0;
    for (const double value : values) largest = std::max(largest, std::abs(value));
    check_values(got, values, {share * largest, 0});
}

void check_function(const function_case& one, int round) {
    INFO(one.name << " in round " << round << " of " << to_string(one.shapes[0]));
    const ts::stream s;
    const arrays x = function_inputs(s, one.shapes, 2 * round);
    const arrays direction = function_inputs(s, one.shapes, 2 * round + 1);
    const ndarray y = one.definition(x);
    const ndarray shares = function_inputs(s, {y.shape()}, 99)[0] + 0.25;
    const auto loss_of = [&](const array_formula& f) {
        return [&shares, &f](const arrays& t) { return ts::sum(shares * f(t)); };
    };
    const auto along_direction = [&](const arrays& gradients) {
        return ts::vecdot(ts::concat(gradients, std::nullopt), ts::concat(direction, std::nullopt));
    };
    const arrays slopes = ts::grad(loss_of(one.definition))(x);
    const auto check_slopes = [&](const arrays& got, double share) {
        for (std::size_t i = 0; i < x.size(); ++i) check_near(got[i], slopes[i], share);
    };

    // A gradient is rounded a few times on its way, so 16-bit types get four units.
    const bool is_half = round % 2 == 0;
    for (const auto& [type, share] :
         {std::pair{ts::dtype::f64, 1e-12}, std::pair{ts::dtype::f32, 1e-5},
          is_half ? std::pair{ts::dtype::f16, 0x1p-8} : std::pair{ts::dtype::bf16, 0x1p-5}}) {
        INFO(to_string(type));
        check_near(one.function(all_as(type, x)), y, share);
        check_slopes(ts::grad(loss_of(one.function))(all_as(type, x)), share);
    }
    if (round > 0) return;

    INFO("finite differences, compiled, and to second order");
    const auto loss_at = [&](double distance) {
        arrays moved = x;
        for (std::size_t i = 0; i < x.size(); ++i) moved[i] = x[i] + distance * direction[i];
        return loss_of(one.function)(moved);
    };
    check_near(along_direction(ts::grad(loss_of(one.function))(x)),
               (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, 1e-6);
    check_near(ts::compile(one.function)(x), y, 1e-12);
    check_slopes(ts::compile(ts::grad(loss_of(one.function)))(x), 1e-12);
    const auto curvature = [&](const array_formula& f) {
        const auto loss = [&](const arrays& t) { return ts::sum(ts::square(f(t) + shares)); };
        const auto slope = [&](const arrays& t) { return along_direction(ts::grad(loss)(t)); };
        return along_direction(ts::grad(slope)(x));
    };
    check_near(curvature(one.function), curvature(one.definition), 1e-10);
}

/// Checks the cases that `make` gives for seeded random sizes and options.
template <class Make>
void check_rounds(int rounds, const Make& make) {
    std::mt19937 random(16); // NOLINT(bugprone-random-generator-seed): the cases must repeat
    const auto pick = [&](int low, int high) {
        return low + static_cast<int>(random() % static_cast<unsigned>(high - low + 1));
    };
    for (int round = 0; round < rounds; ++round) {
        for (const function_case& one : make(pick, round)) check_function(one, round);
    }
}

ndarray defined_log_softmax(const ndarray& x, int axis) {
    return x - ts::log(ts::sum(ts::exp(x), axis, {.keepdims = true}));
}

ndarray defined_reduction(const ndarray& terms, ts::loss_reduction reduction) {
    if (reduction == ts::loss_reduction::none) return terms;
    return reduction == ts::loss_reduction::sum ? ts::sum(terms) : ts::mean(terms);
}

} // namespace

TEST_CASE("dense on arrays follows its definition") {
    check_rounds(3, [](const auto& pick, int) {
        std::vector<function_case> cases;
        for (const ts::any_activation f : {ts::any_activation{}, ts::any_activation{ts::relu{}},
                                           ts::any_activation{ts::gelu{}}}) {
            const index_t rows = pick(1, 20), in = pick(1, 40), out = pick(1, 40);
            const bool transposed = pick(0, 1) == 1;
            cases.push_back({"dense",
                             {{2, rows, in},
                              transposed ? ts::any_dims{out, in} : ts::any_dims{in, out},
                              {out},
                              {pick(1, 2), rows, out}},
                             [=](const arrays& a) {
                                 return ts::dense(a[0], a[1], {a[2], a[3], f, transposed});
                             },
                             [=](const arrays& a) {
                                 const ndarray w = transposed ? ts::matrix_transpose(a[1]) : a[1];
                                 return f(ts::matmul(a[0], w) + a[2] + a[3]);
                             }});
        }
        cases.push_back({"dense of a reversed vector",
                         {{7}, {7, 3}},
                         [](const arrays& a) { return ts::dense(ts::flip(a[0]), a[1]); },
                         [](const arrays& a) { return ts::matmul(ts::flip(a[0]), a[1]); }});
        return cases;
    });
}

TEST_CASE("the norms and the softmax on arrays follow their definitions") {
    check_rounds(2, [](const auto& pick, int) {
        const ts::any_dims shape{pick(2, 5), pick(2, 6), pick(3, 40)};
        const int axis = pick(-3, 1);
        const auto over_rms = [](const ndarray& x, const ts::axis_list& axes, double eps) {
            return x / ts::sqrt(ts::mean(x * x, axes, {.keepdims = true}) + eps);
        };
        const auto centred = [](const ndarray& x, const ts::axis_list& axes) {
            return x - ts::mean(x, axes, {.keepdims = true});
        };
        return std::vector<function_case>{
            {"layer_norm",
             {shape, {shape[2]}, {shape[2]}},
             [](const arrays& a) { return ts::layer_norm(a[0], a[1], a[2]); },
             [=](const arrays& a) { return over_rms(centred(a[0], 2), 2, 1e-5) * a[1] + a[2]; }},
            {"layer_norm of two axes",
             {shape, {shape[1], 1}},
             [](const arrays& a) { return ts::layer_norm(a[0], {}, a[1], {0.1, 2}); },
             [=](const arrays& a) { return over_rms(centred(a[0], {1, 2}), {1, 2}, 0.1) + a[1]; }},
            {"rms_norm",
             {shape, {shape[2]}},
             [](const arrays& a) { return ts::rms_norm(a[0], a[1], {.eps = 0.01}); },
             [=](const arrays& a) { return over_rms(a[0], 2, 0.01) * a[1]; }},
            {"softmax",
             {shape},
             [=](const arrays& a) { return ts::softmax(a[0], axis); },
             [=](const arrays& a) { return ts::exp(defined_log_softmax(a[0], axis)); }},
            {"log_softmax",
             {shape},
             [=](const arrays& a) { return ts::log_softmax(a[0], axis); },
             [=](const arrays& a) { return defined_log_softmax(a[0], axis); }}};
    });
}

TEST_CASE("a dense layer computes the norm or activation before it again") {
    const auto mlp = [](const arrays& a) {
        const ndarray hidden = ts::dense(ts::rms_norm(a[0]), a[1], {.activation = ts::silu{}});
        return ts::dense(hidden, a[1], {.transposed = true});
    };
    const auto defined = [](const arrays& a) {
        const ndarray rms = ts::sqrt(ts::mean(a[0] * a[0], 1, {.keepdims = true}) + 0x1p-23);
        return ts::matmul(ts::silu{}(ts::matmul(a[0] / rms, a[1])), ts::matrix_transpose(a[1]));
    };
    check_function({"an MLP", {{5, 8}, {8, 12}}, mlp, defined}, 0);

    const ts::stream s;
    const ts::memory_pool<> pool(s);
    const arrays x = function_inputs(s, {{64, 8}, {8, 8}}, 0);
    const std::size_t before = pool.statistics().used;
    const auto kept = ts::vjp(mlp, x);
    // What is left is the activation's argument, the result and the norm's weight.
    CHECK(pool.statistics().used - before < 3 * x[0].size() * sizeof(double));
}

TEST_CASE("embedding and dropout on arrays follow their definitions") {
    check_rounds(2, [](const auto& pick, int) {
        const ts::stream s;
        const ts::any_dims shape{5, pick(1, 20)};
        const ndarray ids = ts::asarray(s, {{4, 0, 4}, {1, 4, 1}}, ts::dtype::u8);
        const ts::random_key key{3, 7};
        std::vector<double> factors(shape.count());
        for (index_t i = 0; i < shape.count(); ++i) factors[i] = key.uniform(i) < 0.2F ? 0 : 1.25;
        const ndarray mask = ts::reshape(ts::asarray(s, factors), shape);
        const ndarray words = ts::asarray(s, {3, 7}, ts::dtype::u64);
        const auto masked = [=](const arrays& a) { return a[0] * mask; };
        return std::vector<function_case>{
            {"embedding",
             {shape},
             [=](const arrays& a) { return ts::embedding(ids, a[0]); },
             [=](const arrays& a) { return ts::take(a[0], ids, 0); }},
            {"dropout",
             {shape},
             [=](const arrays& a) { return ts::dropout(a[0], 0.2, key); },
             masked},
            {"dropout with a key on the device",
             {shape},
             [=](const arrays& a) { return ts::dropout(a[0], 0.2, words); },
             masked}};
    });
}

TEST_CASE("the losses over classes follow their definitions") {
    check_rounds(3, [](const auto& pick, int round) {
        const ts::stream s;
        const index_t classes = pick(3, 30);
        const ndarray labels = ts::asarray(s, {{2, -100, 0}, {1, 2, 2}});
        const ndarray one_hot =
            ts::astype(ts::expand_dims(labels, 1) == ts::expand_dims(ts::arange(s, classes), 1),
                       ts::dtype::f64);
        const ndarray counts = ts::sum(one_hot, 1);
        std::vector<function_case> cases;
        for (const bool is_weighted : {false, true}) {
            const ndarray weight = 1 + ts::arange(s, classes) * (is_weighted ? 0.5 : 0.0);
            const ts::class_loss_options options{
                .axis = 1,
                .weight = is_weighted ? weight : ndarray(),
                .reduction = static_cast<ts::loss_reduction>(is_weighted ? round : 0),
                .label_smoothing = round == 1 ? 0 : 0.25};
            const auto terms = [=](const ndarray& log_p, const ndarray& p) {
                const double spread = options.label_smoothing;
                const ndarray target = p * (1 - spread) + spread / static_cast<double>(classes);
                return -ts::sum(target * log_p * ts::expand_dims(weight, 1), 1);
            };
            const auto of_labels = [=](const ndarray& log_p) {
                const ndarray kept = terms(log_p, one_hot) * counts;
                if (options.reduction != ts::loss_reduction::mean)
                    return defined_reduction(kept, options.reduction);
                return ts::sum(kept) / ts::sum(one_hot * ts::expand_dims(weight, 1));
            };
            const ts::any_dims shape{2, classes, 3};
            cases.push_back(
                {"cross_entropy",
                 {shape},
                 [=](const arrays& a) { return ts::cross_entropy(a[0], labels, options); },
                 [=](const arrays& a) { return of_labels(defined_log_softmax(a[0], 1)); }});
            if (!is_weighted) continue;
            cases.push_back({"nll_loss",
                             {shape},
                             [=](const arrays& a) { return ts::nll_loss(a[0], labels, options); },
                             [=](const arrays& a) { return of_labels(a[0]); }});
            cases.push_back(
                {"cross_entropy of probabilities",
                 {shape, shape},
                 [=](const arrays& a) { return ts::cross_entropy(a[0], a[1], options); },
                 [=](const arrays& a) {
                     return defined_reduction(terms(defined_log_softmax(a[0], 1), a[1]),
                                              options.reduction);
                 }});
        }
        return cases;
    });
}

TEST_CASE("the pointwise losses follow their definitions") {
    check_rounds(3, [](const auto& pick, int round) {
        const ts::stream s;
        const ts::any_dims shape{pick(1, 6), pick(2, 30)};
        const auto how = static_cast<ts::loss_reduction>(round);
        const ndarray p = ts::round(ts::uniform(s, shape, {5}) * 4) / 4;
        const auto of_terms = [how](const auto& terms) -> array_formula {
            return
                [=](const arrays& a) { return defined_reduction(terms(a.front(), a.back()), how); };
        };
        return std::vector<function_case>{
            {"mse",
             {shape},
             [=](const arrays& a) { return ts::mse(a[0], p, how); },
             of_terms([=](const ndarray& x, const ndarray&) { return (x - p) * (x - p); })},
            {"mse of two variables",
             {shape, shape},
             [=](const arrays& a) { return ts::mse(a[0], a[1], how); },
             of_terms([](const ndarray& x, const ndarray& y) { return (x - y) * (x - y); })},
            {"l1_loss",
             {shape},
             [=](const arrays& a) { return ts::l1_loss(a[0], p, how); },
             of_terms([=](const ndarray& x, const ndarray&) { return ts::maximum(x - p, p - x); })},
            {"huber_loss",
             {shape},
             [=](const arrays& a) { return ts::huber_loss(a[0], p, {0.5, how}); },
             of_terms([=](const ndarray& x, const ndarray&) {
                 const ndarray limited = ts::clip(x - p, -0.5, 0.5);
                 return limited * (x - p - limited / 2);
             })},
            {"bce_with_logits",
             {shape},
             [=](const arrays& a) { return ts::bce_with_logits(a[0], p, how); },
             of_terms([=](const ndarray& x, const ndarray&) {
                 const ndarray q = 1 / (1 + ts::exp(-x));
                 return -p * ts::log(q) - (1 - p) * ts::log(1 - q);
             })},
            {"kl_div",
             {shape},
             [=](const arrays& a) { return ts::kl_div(a[0], p, how); },
             of_terms([=](const ndarray& x, const ndarray&) {
                 return ts::log(ts::pow(p, p)) - p * x;
             })}};
    });
}

TEST_CASE("the losses give PyTorch's values") {
    const ts::stream s;
    const ndarray logits = ts::asarray(s, {{1, -2, 0.5}, {0, 3, -1}, {2, 2, -4}});
    const ndarray p = ts::asarray(s, {{0.25, 0.75, 0}, {0, 1, 0}, {0.5, 0.25, 0.25}});
    const ndarray labels = ts::asarray(s, {2, -100, 0});
    const ndarray weight = ts::asarray(s, {1.0, 2.0, 4.0});
    const ts::class_loss_options smoothed{.weight = weight, .label_smoothing = 0.1};
    // `want` is the loss, and the dot product of its gradient with the logits, from PyTorch 2.16.
    const auto compare = [&](const std::function<ndarray(const ndarray&)>& loss,
                             const std::vector<double>& want) {
        const auto [value, gradient] = ts::value_and_grad(loss)(logits);
        check_values(ts::stack({value, ts::sum(gradient * logits)}), want, {1e-10, 0});
    };
    compare(
        [&](const ndarray& x) { return ts::cross_entropy(x, labels, {.label_smoothing = 0.1}); },
        {0.982824679132, 0.242983422099});
    compare([&](const ndarray& x) { return ts::cross_entropy(x, labels, smoothed); },
            {1.11758507069, 0.362140743981});
    compare([&](const ndarray& x) { return ts::cross_entropy(x, p, smoothed); },
            {4.53612036918, 3.40564136297});
    compare([&](const ndarray& x) { return ts::nll_loss(x, labels, {.weight = weight}); },
            {-0.8, -0.8});
    compare([&](const ndarray& x) { return ts::mse(x, p); }, {4.08333333333, 8.22222222222});
    compare([&](const ndarray& x) { return ts::l1_loss(x, p); }, {1.61111111111, 1.72222222222});
    compare([&](const ndarray& x) { return ts::huber_loss(x, p, {.delta = 1.5}); },
            {1.51736111111, 2.38888888889});
    compare([&](const ndarray& x) { return ts::bce_with_logits(x, p); },
            {0.943474316933, 0.510434092372});
    compare([&](const ndarray& x) { return ts::kl_div(x, p, ts::loss_reduction::sum); },
            {-3.85205591546, -2.25});
}

TEST_CASE("layers on arrays hold at the edges") {
    const ts::stream s;
    const auto floats = [&](const ts::nested_list& x) { return ts::asarray(s, x, ts::dtype::f32); };

    check_values(ts::dense(floats({1, 0}), floats({{1, 2}, {3, 4}}),
                           {.bias = floats({10, 20}), .transposed = true}),
                 {11, 23});
    check_values(ts::layer_norm(floats({30000, 30001, 30002})), {-1.2247, 0, 1.2247}, {1e-4, 0});
    check_values(ts::softmax(floats({-inf, 1000, 1001})), {0, 0.2689, 0.7311}, {1e-4, 0});
    check_values(ts::cross_entropy(floats({{-inf, 5}}), ts::asarray(s, {1}),
                                   {.reduction = ts::loss_reduction::sum}),
                 {0});

    // A float bias is added before the sum is rounded: as bfloat16, 257 would be 256.
    const ndarray one = ts::ones(s, {1, 1}, ts::dtype::bf16);
    check_values(ts::dense(one, one, {.bias = floats({257})}), {258});

    const auto of_no_rows = [&](const ndarray& w) {
        return ts::sum(ts::layer_norm(ts::dense(ts::zeros(s, {0, 2}), w, {.bias = w[0]}), w[1]));
    };
    check_values(ts::grad(of_no_rows)(ts::ones(s, {2, 2})), {0, 0, 0, 0});

    const auto padded = [&](const ndarray& table) {
        return ts::sum(ts::embedding(ts::asarray(s, {2, 0, 0}), table, {.padding_idx = -1}));
    };
    const auto [total, slopes] = ts::value_and_grad(padded)(ts::ones(s, {3, 1}));
    check_values(total, {3});
    check_values(slopes, {2, 0, 0});

    // The scale applies before the gradient is rounded, or e^-20 would be 0 as a half.
    const auto scaled = [&](const ndarray& x) {
        return 65536 * ts::cross_entropy(x, ts::asarray(s, {0}));
    };
    const ndarray confident = ts::asarray(s, {{20, 0}}, ts::dtype::f16);
    check_values(ts::grad(scaled)(confident)[{0, 1}], {65536 * std::exp(-20)}, {0, 1e-3});
}

TEST_CASE("each replay of a captured dropout draws a new mask") {
    const ts::stream s;
    ts::random_generator keys(s, {4});
    const ndarray x = ts::ones(s, {64});
    ndarray y;
    auto step = ts::capture(s, [&] { y = ts::dropout(x, 0.5, ts::key_array(s, keys.next())); });
    for (const std::uint64_t sequence : {0, 1}) {
        step.replay();
        check_values(y, ts::dropout(x, 0.5, ts::random_key{4, sequence}).values<double>());
    }
}

TEST_CASE("layers and losses on arrays refuse bad input") {
    const ts::stream s;
    const ndarray classes_second = ts::zeros(s, {2, 5, 3});
    check_refused([&] { ts::cross_entropy(classes_second, ts::zeros(s, {2, 3}, ts::dtype::i64)); },
                  {"cross_entropy", "[2, 5]", "{.axis = 1}"});
    const ndarray x = ts::ones(s, {2, 3});
    const ndarray ids = ts::asarray(s, {0, 1});
    check_refused([&] { ts::dense(x, x); }, {"dense", "[in, out]", "[2, 3]"});
    check_refused([&] { ts::dense(ids, x); }, {"dense", "floats", "int64"});
    check_refused([&] { ts::dense(x, x, {.bias = x[0], .transposed = true}); }, {"bias", "[2]"});
    check_refused([&] { ts::dense(x, x, {.addend = x, .transposed = true}); },
                  {"addend", "[2, 2]"});
    check_refused([&] { ts::layer_norm(x, x); }, {"layer_norm", "[2, 3]", "[3]"});
    check_refused([&] { ts::rms_norm(x, {}, {.axes = 3}); }, {"rms_norm", "3 axes"});
    check_refused([&] { ts::layer_norm(x, {}, {}, {.eps = -1}); }, {"layer_norm", "epsilon"});
    check_refused([&] { ts::softmax(x, 2); }, {"softmax", "axis"});
    check_refused([&] { ts::embedding(x, x); }, {"embedding", "integers"});
    check_refused([&] { ts::embedding(ids, x, {.padding_idx = 2}); }, {"padding_idx", "[2, 3]"});
    check_refused([&] { ts::dropout(x, 1.5, ts::random_key{}); }, {"dropout", "1.5"});
    check_refused([&] { ts::dropout(x, 0.5, ids); }, {"dropout", "uint64"});
    check_refused([&] { ts::cross_entropy(x, ids, {.axis = 0}); }, {"cross_entropy", "[3]", "[2]"});
    check_refused([&] { ts::nll_loss(x, ids, {.weight = x}); }, {"nll_loss", "3 classes"});
    check_refused([&] { ts::mse(x, x[0]); }, {"mse", "[2, 3]", "[3]"});
    check_refused([&] { ts::huber_loss(x, x, {.delta = 0}); }, {"huber_loss", "delta"});
    for (const auto reduction : {ts::loss_reduction::mean, ts::loss_reduction::sum}) {
        check_refused(
            [&] { ts::cross_entropy(x, ids - 1, {.reduction = reduction}).item<float>(); }, {"-1"});
    }
}
