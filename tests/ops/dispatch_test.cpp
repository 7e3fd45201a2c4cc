#include "support/operand.hpp"

#include <tessel/ops/embedding.hpp>
#include <tessel/ops/loss.hpp>
#include <tessel/ops/network.hpp>
#include <tessel/ops/reduce.hpp>

#include <algorithm>
#include <numeric>

namespace {

/// Floats in a random layout of any rank: the axes are permuted, padded and sometimes reversed.
class scattered {
public:
    scattered(const ts::stream& s, const ts::any_dims& shape, dice& random) : stream_(s) {
        std::vector<int> order(shape.rank);
        std::iota(order.begin(), order.end(), 0);
        for (int i = 1; i < shape.rank; ++i) std::swap(order[i], order[random.between(0, i)]);
        ts::any_dims strides = shape;
        index_t size = 1;
        for (const int axis : order) {
            const bool reversed = random.one_in(2);
            strides[axis] = reversed ? -size : size;
            first_ += reversed ? (shape[axis] - 1) * size : 0;
            size *= shape[axis] + random.between(0, 1);
        }
        std::vector<float> initial(size);
        for (float& value : initial) value = static_cast<float>(random.uniform(-2, 2));
        memory_ = ts::upload(s, initial);
        view_ = {memory_.data() + first_, ts::spec(ts::dtype::f32, shape, strides)};
    }

    const ts::any_view& view() const { return view_; }

    /// The elements in row-major order.
    std::vector<double> values() const {
        const std::vector<float> all = ts::download(stream_, memory_);
        std::vector<double> result;
        for (index_t i = 0; i < view_.count; ++i) {
            index_t offset = first_;
            index_t rest = i;
            for (int axis = view_.rank - 1; axis >= 0; rest /= view_.extent(axis--))
                offset += rest % view_.extent(axis) * view_.stride(axis);
            result.push_back(all[offset]);
        }
        return result;
    }

private:
    ts::stream stream_;
    ts::buffer<float> memory_;
    index_t first_ = 0;
    ts::any_view view_;
};

ts::any_dims random_shape(int rank, dice& random) {
    ts::any_dims shape;
    while (shape.rank < rank) shape = shape.followed_by(random.between(1, 3));
    return shape;
}

template <class T>
void check_ids_of_type(const ts::stream& s) {
    const auto table = ts::upload(s, std::vector<float>{10, 20, 30}, {3, 1});
    const auto ids = ts::upload(s, std::vector<T>{2, 0, 1, 1, 0, 2}, {2, 3});
    ts::tensor<float, 3> rows(s, {3, 2, 1});
    ts::embedding(s, rows, ts::transpose(ids), table);
    check_close(fetch(s, rows), {30, 20, 10, 10, 20, 30});

    auto best = ts::upload(s, std::vector<T>(4, T(7)));
    ts::argmax(s, ts::slice(best, 0, 0, 4, 2),
               ts::upload(s, std::vector<float>{0, 1, 2, 5, 4, 3}, {2, 3}));
    check_close(fetch(s, best), {2, 7, 0, 7});
}

} // namespace

TEST_CASE("dispatch runs softmax and sum at any rank, in any layout, with negative strides") {
    const ts::stream s;
    dice random(1);
    for (int round = 0; round < 32; ++round) {
        const ts::any_dims shape = random_shape(1 + round % ts::max_rank, random);
        const int axis = static_cast<int>(random.between(0, shape.rank - 1));
        INFO(to_string(shape) << " along " << axis);
        const scattered x(s, shape, random);
        const scattered y(s, shape, random);
        const scattered totals(s, shape.without(axis), random);
        run(s, mode_of(round), [&] {
            ts::dispatch(ts::op::softmax{axis}, s, {y.view()}, {x.view()});
            ts::dispatch(ts::op::sum<>{.axis = axis}, s, {totals.view()}, {x.view()});
        });

        index_t inner = 1;
        for (int i = axis + 1; i < shape.rank; ++i) inner *= shape[i];
        const auto line_of = [&](index_t i) { return i / inner / shape[axis] * inner + i % inner; };
        std::vector<double> want = x.values();
        std::vector<double> sums(totals.view().count);
        std::vector<double> exponentials(sums.size());
        for (index_t i = 0; i < shape.count(); ++i) {
            sums[line_of(i)] += want[i];
            exponentials[line_of(i)] += std::exp(want[i]);
        }
        for (index_t i = 0; i < shape.count(); ++i)
            want[i] = std::exp(want[i]) / exponentials[line_of(i)];
        check_close(y.values(), want, {1e-6});
        check_close(totals.values(), sums, {1e-5});
    }
}

TEST_CASE("dispatch runs dense with each built-in activation, with and without a bias") {
    const ts::stream s;
    dice random(2);
    const std::pair<ts::any_activation, double (*)(double)> activations[] = {
        {ts::identity{}, [](double z) { return z; }},
        {ts::relu{}, [](double z) { return std::max(z, 0.0); }},
        {ts::leaky_relu{0.25}, [](double z) { return z > 0 ? z : z / 4; }},
        {ts::sigmoid{}, [](double z) { return 1 / (1 + std::exp(-z)); }},
        {ts::tanh_activation{}, [](double z) { return std::tanh(z); }},
        {ts::silu{}, [](double z) { return z / (1 + std::exp(-z)); }},
        {ts::gelu{}, [](double z) { return z * std::erfc(-z / std::sqrt(2.0)) / 2; }},
        {ts::gelu_tanh{},
         [](double z) {
             return z / 2 * (1 + std::tanh(0.7978845608028654 * (z + 0.044715 * z * z * z)));
         }},
        {ts::softplus{}, [](double z) { return std::log1p(std::exp(z)); }}};
    for (int round = 0; round < 18; ++round) {
        const auto& [activation, reference] = activations[round / 2];
        const bool biased = round % 2 == 0;
        const ts::any_dims batch = random_shape(round % 4, random);
        const scattered x(s, batch.followed_by(5), random);
        const scattered w(s, {5, 19}, random);
        const scattered bias(s, {19}, random);
        const scattered y(s, batch.followed_by(19), random);
        ts::dispatch(ts::op::dense<>{activation}, s, {y.view()},
                     {x.view(), w.view(), biased ? bias.view() : ts::any_view{}, {}});

        const auto xs = x.values();
        const auto ws = w.values();
        const auto biases = bias.values();
        std::vector<double> want;
        for (index_t i = 0; i < y.view().count; ++i) {
            double z = biased ? biases[i % 19] : 0;
            for (index_t k = 0; k < 5; ++k) z += xs[i / 19 * 5 + k] * ws[k * 19 + i % 19];
            want.push_back(reference(z));
        }
        INFO("round " << round);
        check_close(y.values(), want, {1e-5});
    }
}

TEST_CASE("dispatch chooses the kernel by the operands' element types") {
    const ts::stream s;
    const auto narrow = ts::upload(s, std::vector<ts::bfloat16>{1.0F, 1.0F, 1.0F, 1.0F});
    const auto wide = ts::upload(s, std::vector<double>{0, 1e-12});
    ts::buffer<float> y(s, 4);
    ts::buffer<double> z(s, 2);
    ts::dispatch(ts::op::softmax{}, s, {y}, {narrow});
    ts::dispatch(ts::op::softmax{}, s, {z}, {wide});
    check_close(fetch(s, y), {0.25, 0.25, 0.25, 0.25}, {1e-7});
    check_close(fetch(s, z), {0.5 - 0.25e-12, 0.5 + 0.25e-12}, {1e-15});

    // Float could not hold these, so a cast must not pass through it.
    const auto large = ts::upload(s, std::vector<std::int64_t>{(1 << 24) + 1, -(1 << 30) - 1});
    ts::dispatch(ts::op::cast{}, s, {z}, {{large.data(), ts::spec(ts::dtype::i64, {2})}});
    check_close(fetch(s, z), {(1 << 24) + 1, -(1 << 30) - 1});
}

TEST_CASE("dispatch refuses what a typed call would not compile, and names the cause") {
    const ts::stream s;
    auto y = ts::zeros<float>(s, {2, 2});
    const auto x = ts::zeros<float>(s, {2, 2});
    const auto integers = ts::zeros<int>(s, {2, 2});
    const ts::op::softmax softmax;
    const ts::op::dense<> dense;
    check_refused([&] { ts::dispatch(softmax, s, {y}, {integers}); },
                  {"softmax", "no kernel", "y of float32", "x of int32"});
    check_refused([&] { ts::dispatch(softmax, s, {y}, {x, x}); },
                  {"its inputs {x}", "given 1 and 2"});
    check_refused([&] { ts::dispatch(softmax, s, {x}, {y}); }, {"y is an output", "read-only"});
    check_refused([&] { ts::dispatch(softmax, s, {y}, {ts::any_view{}}); }, {"x is missing"});
    check_refused([&] { ts::dispatch(dense, s, {y}, {x, x, x, {}}); },
                  {"the rank of the bias must be 1"});
    check_refused([&] { ts::dispatch(dense, s, {y}, {x, ts::reshape(x, {2, 2, 1}), {}, {}}); },
                  {"the rank of w must be at most 2"});
    check_refused([&] { ts::dispatch(dense, s, {y}, std::vector<ts::any_view>{x}); },
                  {"{x, w, the bias or {}, the addend or {}}"});
    check_refused([&] { ts::dispatch(dense, s, {y}, {x, ts::flatten(x), {}, {}}); }, {"[in, out]"});
    const ts::op::dense<> packed{.packed_shape = ts::dims<2>{2, 2}};
    check_refused([&] { ts::dispatch(packed, s, {y}, {x, ts::at(x, 0, 0), {}, {}}); },
                  {"packed weights"});

    float outside[4] = {};
    using other_backend = std::conditional_t<on_gpu, ts::cpu, ts::cuda>;
    const ts::any_view misplaced(outside, ts::spec(ts::dtype::f32, {2, 2}), other_backend{});
    check_refused([&] { ts::dispatch(softmax, s, {y}, {misplaced}); },
                  {"x is not on the stream's back end"});

    const ts::any_view reversed(y.data() + 3, ts::spec(ts::dtype::f32, {2, 2}, {-2, -1}));
    check_refused([&] { ts::dispatch(softmax, s, {reversed}, {y}); }, {"overlaps"});
}

TEST_CASE("dispatch lets optional inputs at the end be left out") {
    const ts::stream s;
    const auto x = ts::upload(s, std::vector<float>{1, 2, 3, 4}, {2, 2});
    auto y = ts::zeros<float>(s, {2, 2});
    ts::dispatch(ts::op::dense<>{}, s, {y}, {x, x});
    check_close(fetch(s, y), {7, 10, 15, 22});
}

TEST_CASE("infer gives the outputs' specs, and makes the op's checks") {
    using ts::dtype;
    const auto described = [](const auto& op, std::initializer_list<ts::spec> inputs) {
        std::string text;
        for (const ts::spec& out : ts::infer(op, inputs))
            text += to_string(out.type) + to_string(out.shape());
        return text;
    };
    const ts::spec x(dtype::bf16, {7, 1, 4, 5});
    CHECK(described(ts::op::matmul{}, {x, {dtype::bf16, {3, 5, 2}}}) == "bfloat16[7, 3, 4, 2]");
    CHECK(described(ts::op::dense<>{}, {x, {dtype::bf16, {5, 9}}, {}, {}}) ==
          "bfloat16[7, 1, 4, 9]");
    CHECK(described(ts::op::argmax{0}, {x}) == "int64[1, 4, 5]");
    CHECK(described(ts::op::mean<ts::op::all_axes>(), {x}) == "float32[]");
    CHECK(described(ts::op::embedding{}, {{dtype::i32, {2, 3}}, {dtype::f16, {9, 8}}}) ==
          "float16[2, 3, 8]");
    CHECK(described(ts::op::cross_entropy{}, {x, {dtype::i64, {7, 1, 4}}, {}}) ==
          "float32[]bfloat16[7, 1, 4, 5]");
    CHECK(
        described(ts::op::network<>{}, {x, {dtype::bf16, {5, 3}}, {}, {dtype::bf16, {3, 2}}, {}}) ==
        "bfloat16[7, 1, 4, 2]");

    check_refused([&] { described(ts::op::matmul{}, {x, x}); },
                  {"a's columns must equal b's rows"});
    check_refused([&] { described(ts::op::matmul{}, {x, {dtype::u8, {5, 2}}}); },
                  {"no kernel", "b of uint8"});
    check_refused([&] { described(ts::op::softmax{4}, {x}); }, {"no axis 4"});
    CHECK(ts::op::dense<>{ts::leaky_relu{0.1}} == ts::op::dense<>{ts::leaky_relu{0.1}});
    CHECK(!(ts::op::dense<>{ts::leaky_relu{0.1}} == ts::op::dense<>{ts::leaky_relu{0.2}}));
}

TEST_CASE("indices of every integer type are read and written in any layout") {
    const ts::stream s;
    check_ids_of_type<std::int8_t>(s);
    check_ids_of_type<std::uint8_t>(s);
    check_ids_of_type<std::int16_t>(s);
    check_ids_of_type<std::uint16_t>(s);
    check_ids_of_type<std::int32_t>(s);
    check_ids_of_type<std::uint32_t>(s);
    check_ids_of_type<long long>(s);
    check_ids_of_type<std::uint64_t>(s);

    // The same byte is -56 or 200, by its type's sign.
    const auto table = ts::zeros<float>(s, {256, 1});
    ts::tensor<float, 2> row(s, {1, 1});
    ts::embedding(s, row, ts::upload(s, std::vector<std::uint8_t>{200}), table);
    s.synchronize();
    ts::embedding(s, row, ts::upload(s, std::vector<std::int8_t>{-56}), table);
    check_refused([&] { s.synchronize(); }, {"index -56"});
}
