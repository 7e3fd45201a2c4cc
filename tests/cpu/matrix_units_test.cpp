// The kernels for matrix units: those of this processor, and through models of their instructions
// those for AMX and for Arm. No public call reaches a model, so these tests call the back end.

#include "quantized/weights.hpp"
#include "support/matrix_models.hpp"

#include <tessel/backend/cpu/attention/attention.hpp>
#include <tessel/backend/cpu/attention/attention_backward.hpp>
#include <tessel/backend/cpu/gemm/int8.hpp>

namespace {

namespace units = ts::detail::host;
using ts::detail::gemm_problem;
using ts::detail::matrix_of;

template <class Kernel>
using named_kernels = std::vector<std::pair<const char*, const Kernel*>>;
using float_kernel = units::microkernel<float>;

/// The models are slow, and do not depend on the instruction set, so one of the runs has them.
template <class Kernel>
named_kernels<Kernel> in_one_run(const named_kernels<Kernel>& models) {
    const char* const chosen = std::getenv("TESSEL_CPU_ISA");
    const std::string_view name = chosen != nullptr ? chosen : "baseline";
    return name == "baseline" || name == "neon" ? models : named_kernels<Kernel>{};
}

template <class In>
named_kernels<float_kernel> word_kernels() {
    static constexpr auto on_amx =
        units::amx_microkernel<matrix_models::amx, units::plain_words<In>, matrix_models::wide>();
    static constexpr auto on_mmla = units::mmla_microkernel<In, matrix_models::mmla>();
    auto all =
        in_one_run<float_kernel>({{"the model of AMX", &on_amx}, {"the model of Arm", &on_mmla}});
    if (const auto* const own = units::word_microkernel<In>())
        all.emplace_back("this processor", own);
    return all;
}

named_kernels<float_kernel> split_kernels() {
    static constexpr auto on_amx =
        units::amx_microkernel<matrix_models::amx, units::split_words, matrix_models::wide>();
    auto all = in_one_run<float_kernel>({{"the model of AMX", &on_amx}});
    if (const auto* const own = units::split_microkernel<float>())
        all.emplace_back("this processor", own);
    return all;
}

struct product_size {
    index_t m, k, n;
};

/// Sizes about the edges of tiles, and then with one axis longer than a cache block.
std::vector<product_size> product_sizes(dice& d) {
    std::vector<product_size> sizes{{3, 0, 20},      {32, 64, 32},  {40, 70, 1},  {1, 9000, 3},
                                    {10, 4400, 17},  {1600, 5, 17}, {9, 6, 1100}, {70, 1100, 18},
                                    {130, 8300, 16}, {20, 130, 200}};
    while (sizes.size() < 40) {
        sizes.push_back({d.between(1, d.one_in(3) ? 8 : 70), d.between(1, d.one_in(3) ? 270 : 70),
                         d.between(1, d.one_in(3) ? 18 : 90)});
    }
    return sizes;
}

template <class T>
ts::detail::matrix<const T> input_matrix(const operand<T, 2>& x) {
    return matrix_of(ts::tensor_view<const T, 2>(x.view));
}

/// c = relu(alpha a b + beta addend + bias), with each operand in a random layout.
template <class In, class Out>
struct random_product {
    random_product(const ts::stream& s, dice& d, product_size size)
        : a(s, d, {size.m, size.k}, factor_values(d, size.m * size.k)),
          b(s, d, {size.k, size.n}, factor_values(d, size.k * size.n)),
          bias(s, d, {1, size.n}, 1.0), addend(s, d, {size.m, size.n}, 1.0),
          fresh(s, d, {size.m, size.n}), c(d.one_in(3) ? addend : fresh),
          sums(plain_product(a.values, b.values, size.m, size.k, size.n)) {
        p.m = size.m;
        p.k = size.k;
        p.n = size.n;
        p.a = input_matrix(a);
        p.b = input_matrix(b);
        p.c = matrix_of(c.view);
        p.addend = input_matrix(addend);
        p.bias = input_matrix(bias);
        p.alpha = d.one_in(2) ? 1 : -0.5;
        p.beta = d.one_in(3) ? 0 : 0.25;
    }

    static std::vector<double> factor_values(dice& d, index_t count) {
        if (!std::integral<In>) return d.uniform(count, -1, 1);
        std::vector<double> values(count);
        for (double& value : values) value = static_cast<double>(d.between(-128, 127));
        return values;
    }

    void check(double summing) const {
        CAPTURE(p.m, p.k, p.n, p.b_is_packed, to_string(a.view.strides()),
                to_string(b.view.strides()), to_string(c.view.strides()));
        std::vector<double> want(sums.size());
        for (index_t i = 0; i < p.m * p.n; ++i)
            want[i] =
                std::max(p.alpha * sums[i] + p.beta * addend.values[i] + bias.values[i % p.n], 0.0);
        check_close(c.result(), want, {summing, rounding<Out> + 4 * rounding<float>});
    }

    operand<In, 2> a, b;
    operand<float, 2> bias;
    operand<Out, 2> addend, fresh;
    const operand<Out, 2>& c;
    std::vector<double> sums;
    gemm_problem<In, Out, float> p;
};

/// `packer` gives packed weights their layout, and `per_product` is the error of one product.
template <class In, class Out>
void check_float_products(const float_kernel& kernel, const float_kernel& packer,
                          double per_product) {
    const ts::stream s;
    dice d(1400 + sizeof(Out));
    for (const product_size size : product_sizes(d)) {
        random_product<In, Out> product(s, d, size);
        auto& p = product.p;
        ts::buffer<In> packed(s, units::packed_size(packer.packed_format, p.k, p.n));
        if (p.k > 0 && d.one_in(2)) {
            ts::fill(s, packed, not_a_number);
            units::pack_matrix(queue_of(s), packed.data(), p.b, p.k, p.n, packer);
            p.b = {packed.data()};
            p.b_is_packed = true;
        }
        units::gemm(queue_of(s), p, ts::relu{}, kernel);
        const auto k = static_cast<double>(p.k);
        product.check(4 * (k + 2) * rounding<float> + per_product * std::sqrt(k));
    }
}

/// The outer product of `x` and `y`, as one step of a product that is otherwise zero.
template <class In>
std::vector<double> outer_product(const float_kernel& kernel, const std::vector<double>& x,
                                  const std::vector<double>& y) {
    const ts::stream s;
    const index_t m = std::ssize(x);
    const index_t n = std::ssize(y);
    constexpr index_t k = 3;
    std::vector<In> left(m * k, In(0));
    std::vector<In> right(k * n, In(0));
    for (index_t i = 0; i < m; ++i) left[i * k + 1] = ts::convert<In>(x[i]);
    for (index_t j = 0; j < n; ++j) right[n + j] = ts::convert<In>(y[j]);
    const auto a = ts::upload(s, left, {m, k});
    const auto b = ts::upload(s, right, {k, n});
    ts::tensor<float, 2> c(s, {m, n});
    gemm_problem<In, float, float> p;
    p.m = m;
    p.k = k;
    p.n = n;
    p.a = matrix_of(a.view());
    p.b = matrix_of(b.view());
    p.c = matrix_of(c.view());
    units::gemm(queue_of(s), p, ts::identity{}, kernel);
    return fetch(s, c);
}

template <int Bits>
named_kernels<units::quantized_tiles> quantized_kernels() {
    using tiles = units::quantized_tiles;
    static constexpr auto on_amx = tiles::on_amx<Bits, matrix_models::amx, matrix_models::wide>();
    static constexpr auto on_mmla = tiles::on_vectors<Bits, matrix_models::mmla>();
    return in_one_run<tiles>({{"the model of AMX", &on_amx}, {"the model of Arm", &on_mmla}});
}

void check_quantized_product(const units::quantized_tiles& tiles, product_size size,
                             const ts::quantize_options& options) {
    const auto [m, k, n] = size;
    const ts::stream s;
    dice d(1420);
    const auto w = ts::quantize(s, random_matrix(s, d, {k, n}), options);
    const std::vector<double> x_values = rows_of_bytes(d, m, k);
    const auto x = matrix_from(s, x_values, {m, k});
    auto y = random_matrix(s, d, {m, n});
    std::vector<double> want = plain_product(x_values, fetch(s, ts::dequantize(s, w)), m, k, n);
    const std::vector<double> addend = fetch(s, y);
    for (index_t i = 0; i < m * n; ++i) want[i] += addend[i];

    const auto* const weights = reinterpret_cast<const std::byte*>(w.storage().data());
    const ts::detail::quantized_gemm_problem<float, float, float> p{
        weights, w.format().layout(), m, x.data(), k, y.data(), n, nullptr, y.data(), n};
    units::gemm(queue_of(s), p, ts::identity{}, tiles);
    INFO(m << " x " << k << " x " << n << ", " << options.bits << " bits");
    check_close(fetch(s, y), want, {1e-6 * std::sqrt(k + 1.0), 1e-6});
}

/// One head of causal attention, from rows of bfloat16. It gives y, and then dq, dk and dv.
std::array<std::vector<double>, 4> one_head(const units::attention_unit& unit, index_t queries,
                                            index_t keys, index_t size) {
    using T = ts::bfloat16;
    const ts::stream s;
    dice d(1430);
    const auto draw = [&](index_t rows) {
        return ts::cast<T>(s, random_matrix(s, d, {rows, size}));
    };
    const auto q = draw(queries), k = draw(keys), v = draw(keys), dy = draw(queries);
    auto y = draw(queries), dq = draw(queries), dk = draw(keys), dv = draw(keys);
    ts::fill(s, y, not_a_number);
    ts::buffer<float> log_sum_exp(s, queries);
    const auto in = [=](const auto& x) {
        return ts::detail::head_rows<const T>{x.data(), 0, 0, size};
    };
    const auto out = [=](auto& x) { return ts::detail::head_rows<T>{x.data(), 0, 0, size}; };
    ts::detail::index_fault fault;
    const ts::detail::attention_shape shape{
        1, 1, 1, queries, size, keys, nullptr, {fault, "", keys}, 1.5F};
    units::attend(
        queue_of(s),
        ts::detail::attention_problem<T, T>{shape, out(y), in(q), in(k), in(v), log_sum_exp.data()},
        unit);
    units::attend_backward(
        queue_of(s),
        ts::detail::attention_backward_problem<T>{shape, out(dq), out(dk), out(dv), in(dy), in(y),
                                                  in(q), in(k), in(v), log_sum_exp.data()},
        unit.words);
    return {fetch(s, y), fetch(s, dq), fetch(s, dk), fetch(s, dv)};
}

} // namespace

TEST_CASE("each matrix unit multiplies bfloat16 in any shape and layout") {
    for (const auto& [name, kernel] : word_kernels<ts::bfloat16>()) {
        INFO(name);
        check_float_products<ts::bfloat16, float>(*kernel, *kernel, 0);
        check_float_products<ts::bfloat16, ts::bfloat16>(*kernel, *kernel, 0);
    }
}

TEST_CASE("one row times packed bfloat16 weights is right at each width") {
    using T = ts::bfloat16;
    const ts::stream s;
    dice d(1405);
    for (const index_t n : {3, 16, 17, 32, 47, 128, 300}) {
        const index_t k = d.between(1, 200);
        const operand<T, 2> x(s, d, {1, k}, 1.0), w(s, d, {k, n}, 1.0);
        const operand<float, 2> y(s, d, {1, n});
        ts::dense(s, y.view, x.view, ts::pack(s, w.view));
        check_close(y.result(), plain_product(x.values, w.values, 1, k, n),
                    {4 * static_cast<double>(k) * rounding<float>});
    }
}

TEST_CASE("each matrix unit multiplies int8, with scales for rows and columns") {
    const ts::stream s;
    for (const auto& [name, kernel] : word_kernels<std::int8_t>()) {
        INFO(name);
        dice d(1410);
        for (const product_size size : product_sizes(d)) {
            random_product<std::int8_t, float> product(s, d, size);
            const operand<float, 2> of_rows(s, d, {size.m, 1}, 0x1p-7);
            const operand<float, 2> of_columns(s, d, {1, size.n}, 0x1p-7);
            for (index_t i = 0; i < size.m * size.n; ++i)
                product.sums[i] *= of_rows.values[i / size.n] * of_columns.values[i % size.n];
            REQUIRE(units::try_gemm_8bit(queue_of(s), product.p,
                                         {input_matrix(of_rows), input_matrix(of_columns)},
                                         ts::relu{}, kernel));
            // Only the scaled sum of each block along k is rounded, and it is about sqrt(k).
            product.check(8 * std::sqrt(static_cast<double>(size.k) + 1) * rounding<float>);
        }
    }
}

TEST_CASE("floats that are split into two bfloat16 pieces keep 16 bits") {
    // Packed floats keep the layout for multiply-adds on vectors of 64 bytes.
    constexpr float_kernel packer{.format = {16, 64}, .packed_format = {16, 64}};
    for (const auto& [name, model] : split_kernels()) {
        INFO(name);
        float_kernel kernel = *model;
        kernel.packed_format = packer.packed_format;
        check_float_products<float, float>(kernel, packer, 0x1p-16);
    }
}

TEST_CASE("splitting floats keeps infinities, NaN and the largest values") {
    const double largest = std::numeric_limits<float>::max();
    const std::vector<double> values{0,       1,   -0.75, 1 - 0x1p-12, -0x1p-50,
                                     largest, inf, -inf,  not_a_number};
    std::vector<double> want;
    for (const double x : values) {
        for (const double y : values)
            want.push_back(std::abs(x * y) > largest ? x * y * inf : x * y);
    }
    for (const auto& [name, kernel] : split_kernels()) {
        INFO(name);
        check_close(outer_product<float>(*kernel, values, values), want, {0, 0x1p-15});
    }
}

TEST_CASE("split floats whose product overflows give no finite result") {
    for (const auto& [name, kernel] : split_kernels()) {
        INFO(name);
        for (const double result :
             outer_product<float>(*kernel, {1.003e30, 0.997e30}, {1.003e30, -0.997e30}))
            CHECK_FALSE(std::isfinite(result));
    }
}

TEST_CASE("a matrix unit takes subnormal bfloat16 as zero, and keeps infinities and NaN") {
    for (const auto& [name, kernel] : word_kernels<ts::bfloat16>()) {
        INFO(name);
        check_close(outer_product<ts::bfloat16>(*kernel, {0x1p-130, 0x1p-126, -inf, not_a_number},
                                                {0x1p20, 0.5}),
                    {0, 0, 0x1p-106, 0, -inf, -inf, not_a_number, not_a_number});
    }
}

TEST_CASE("each matrix unit multiplies by quantised weights") {
    constexpr product_size sizes[] = {{16, 32, 32}, {41, 200, 70}, {55, 97, 5}, {17, 0, 3}};
    for (const int bits : {4, 8}) {
        for (const auto& [name, tiles] :
             bits == 4 ? quantized_kernels<4>() : quantized_kernels<8>()) {
            INFO(name);
            int round = 0;
            for (const product_size size : sizes)
                check_quantized_product(*tiles, size, {bits, 32 << round++ % 3});
        }
    }
}

TEST_CASE("both passes of attention run on the model of AMX, without its microkernel's tiles") {
    static constexpr auto kernel =
        units::amx_microkernel<matrix_models::amx, units::plain_words<ts::bfloat16>,
                               matrix_models::wide>();
    const auto on_model =
        one_head({&kernel, &units::amx_word_unit<matrix_models::amx>}, 40, 75, 40);
    const auto in_float = one_head({}, 40, 75, 40);
    for (std::size_t i = 0; i < in_float.size(); ++i) {
        const double largest = *std::max_element(in_float[i].begin(), in_float[i].end());
        check_close(on_model[i], in_float[i], {4 * rounding<ts::bfloat16> * largest});
    }
}

TEST_CASE("attention on a matrix unit differs from that in float only by rounding its weights") {
    constexpr index_t sizes[][3] = {
        {25, 25, 1}, {64, 64, 64}, {70, 150, 40}, {33, 97, 256}, {90, 91, 7}};
    for (const auto& [queries, keys, size] : sizes) {
        const std::vector<double> in_float = one_head({}, queries, keys, size)[0];
        for (const auto& [name, kernel] : word_kernels<ts::bfloat16>()) {
            INFO(name << ": " << queries << " x " << keys << " x " << size);
            // The values are at most 1, and each of the two results is rounded.
            check_close(one_head({kernel}, queries, keys, size)[0], in_float,
                        {rounding<ts::bfloat16>, 2 * rounding<ts::bfloat16>});
        }
    }
}
