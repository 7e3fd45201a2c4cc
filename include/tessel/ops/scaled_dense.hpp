// The dense layer for FP8 and int8 factors with scales.
#pragma once

#include <tessel/backend/cpu/gemm/int8.hpp>
#include <tessel/ops/cast.hpp>
#include <tessel/ops/dense.hpp>
#include <tessel/runtime/for_each.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/gemm/gemm_8bit.cuh>
#endif

#include <algorithm>
#include <optional>

namespace tessel {

/// A factor of `dense` whose elements stand for themselves times a scale. Use `scaled`.
template <class View>
struct scaled_view {
    View values;
    double scale = 1;
    std::optional<tensor_view<const float, 1, typename View::backend>> scales;
};

/// With one scale that the host knows.
template <viewable X>
auto scaled(const X& values, double scale) {
    return scaled_view<decltype(detail::read_only(values))>{detail::read_only(values), scale, {}};
}

/// With float scales on the device: one for each row of x or each column of w, or one for all.
template <viewable X, viewable Scales>
auto scaled(const X& values, const Scales& scales) {
    static_assert(std::same_as<value_t<const Scales>, float>, "scales are floats");
    auto result = scaled(values, 1);
    result.scales = flatten(detail::read_only(scales));
    return result;
}

} // namespace tessel

namespace tessel::op {

/// The scales on the device are optional: one for each row of x or column of w, or one for all.
template <class Activation = any_activation>
struct scaled_dense {
    static constexpr const char* name = "dense";
    static constexpr std::array outputs{operand("y").of_ranks(1).in_place()};
    static constexpr std::array inputs{operand("x").of_ranks(1),
                                       operand("w").of_rank(2),
                                       operand("the bias").of_rank(1).optional(),
                                       operand("the addend").in_place().optional(),
                                       operand("x's scales").of_rank(1).optional(),
                                       operand("w's scales").of_rank(1).optional()};
    using types = float_types;
    template <class T, class Byte>
    using with_factors = type_list<signature<T, Byte, Byte, void, T, float, float>,
                                   signature<T, Byte, Byte, T, T, float, float>>;
    template <class T>
    using signatures = type_list<with_factors<T, float8_e4m3>, with_factors<T, std::int8_t>>;

    Activation activation = {};
    double scale = 1; ///< the product of the scales that the host knows
    product_options options = {};

    static spec infer(const spec& x, const spec& w, const spec&, const spec&, const spec&,
                      const spec&) {
        return {dtype::f32, x.shape().with(-1, w.extent(1))};
    }

    static void validate(const spec& y, const spec& x, const spec& w, const spec& bias,
                         const spec& addend, const spec& row_scales, const spec& column_scales) {
        detail::check_dense(y, x, {w.extent(0), w.extent(1)}, bias, addend);
        check_scales(row_scales, y.shape().without(-1).count(), "rows of x");
        check_scales(column_scales, w.extent(1), "columns of w");
    }

    static void check_scales(const spec& scales, index_t count, const char* lines) {
        if (scales.present() && scales.count != 1 && scales.count != count)
            fail(name, "there are ", scales.count, " scales for the ", count, " ", lines);
    }

    scaled_dense<> erased() const { return {activation, scale, options}; }
    bool operator==(const scaled_dense&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// A vector that may be absent, or repeat one value.
template <class T>
struct optional_vector {
    const T* data = nullptr;
    index_t stride = 0;

    TESSEL_INLINE float at(index_t i, float absent) const {
        return data != nullptr ? static_cast<float>(data[i * stride]) : absent;
    }
};

inline optional_vector<float> scales_of(const typed_view<const float>& scales) {
    return {scales.elements(), scales.count == 1 ? 0 : scales.stride(0)};
}

template <class Out, class Addend, class Bias, class Activation>
struct scale_sums {
    row_pointers<Out> y;
    row_pointers<const float> sums;
    float scale;
    optional_vector<float> row_scales, column_scales;
    optional_vector<Bias> bias;
    row_pointers<const Addend> addend; // may be null
    Activation activation;

    TESSEL_FORWARDS_CALL
    TESSEL_INLINE void operator()(index_t i, index_t j) const {
        const float value = sums[i][j] * scale * row_scales.at(i, 1) * column_scales.at(j, 1);
        const float added = addend.data != nullptr ? static_cast<float>(addend[i][j]) : 0;
        put(y[i][j], activation(value + added + bias.at(j, 0)));
    }
};

/// Queues the product on the factors as they are, or returns false if the back end cannot.
template <class Backend, class Problem, class Activation>
bool try_unwidened_product([[maybe_unused]] const basic_stream<Backend>& s,
                           [[maybe_unused]] const Problem& p,
                           [[maybe_unused]] const device_scales& scales,
                           [[maybe_unused]] const Activation& activation) {
    if constexpr (std::same_as<Backend, cuda> ||
                  std::same_as<decltype(p.a.data), const std::int8_t*>) {
        return try_gemm_8bit(queue_of(s), p, scales, activation);
    } else {
        return false;
    }
}

/// sums = x w in a type that holds every FP8 and int8 value, a few columns of w at a time.
template <class Backend, class X, class W>
void widened_product(const basic_stream<Backend>& s, const tensor_view<float, 2, Backend>& sums,
                     const X& x, const W& w) {
    using Wide = std::conditional_t<std::same_as<Backend, cuda>, half, float>;
    constexpr index_t slab_elements = index_t{1} << 22;
    if (x.empty()) return fill(s, sums, 0);
    const auto wide_x = cast<Wide>(s, x);
    const index_t width = round_up(slab_elements / w.extent(0) + 1, 64);
    for (index_t first = 0; first < w.extent(1); first += width) {
        const index_t end = std::min(first + width, w.extent(1));
        const auto slab = slice(w, 1, first, end);
        const bool by_columns = w.stride(0) < w.stride(1);
        const auto wide_w = cast<Wide>(s, by_columns ? transpose(slab) : slab);
        matmul(s, slice(sums, 1, first, end), wide_x,
               by_columns ? transpose(wide_w) : wide_w.view());
    }
}

template <class Activation, class Backend, class Out, class In, class Weight, class Bias>
void run(const op::scaled_dense<Activation>& op, const basic_stream<Backend>& s,
         const typed_view<Out>& y, const typed_view<const In>& x, const typed_view<const Weight>& w,
         const typed_view<const Bias>& bias, const typed_view<const Out>& addend,
         const typed_view<const float>& row_scales, const typed_view<const float>& column_scales) {
    using BiasOrFloat = std::conditional_t<std::is_void_v<Bias>, float, Bias>;
    static_assert((float8<In> && float8<Weight>) ||
                      (std::same_as<In, std::int8_t> && std::same_as<Weight, std::int8_t>),
                  "scaled factors are both FP8 or both int8");
    static_assert(single_or_narrow<Out> && single_or_narrow<BiasOrFloat>,
                  "with scaled factors, y and the bias are each float, half or bfloat16");
    const auto input = as_rows(s, x);
    const auto weights = as_matrix(s, w);
    const auto output = as_rows(s, y);
    const auto added = as_rows(s, addend_for(y, addend));
    const auto a = input.template fixed<2>(Backend{});
    const auto b = weights.template fixed<2>(Backend{});
    const dims<2> shape{output.extent(0), output.extent(1)};
    if constexpr (std::same_as<In, Weight>) {
        gemm_problem<In, Out, Bias> p;
        p.m = shape[0];
        p.n = shape[1];
        p.k = a.extent(1);
        p.a = matrix_of(a);
        p.b = matrix_of(b);
        p.c = matrix_of(output);
        p.alpha = op.scale;
        p.bias = bias_row(bias);
        p.options = op.options;
        set_addend(p, added);
        const device_scales scales{{row_scales.elements(), scales_of(row_scales).stride, 0},
                                   {column_scales.elements(), 0, scales_of(column_scales).stride}};
        if (try_unwidened_product(s, p, scales, op.activation)) return output.commit();
    }
    tensor<float, 2, Backend> sums(s, shape);
    widened_product(s, sums.view(), a, b);
    const row_pointers<float> sum_rows{sums.data(), shape[1]};
    const auto scale_into = [&]<class T, class F>(row_pointers<T> to, const F& activation) {
        for_each(s, shape,
                 scale_sums<T, Out, BiasOrFloat, F>{
                     to,
                     {sum_rows.data, sum_rows.stride},
                     static_cast<float>(op.scale),
                     scales_of(row_scales),
                     scales_of(column_scales),
                     {static_cast<const BiasOrFloat*>(bias.elements()), bias.stride(0)},
                     added.rows(),
                     activation},
                 {.cost = 4, .name = "dense"});
    };
    if constexpr (std::same_as<Backend, cpu> && std::same_as<Activation, any_activation>) {
        // The CPU needs a kernel for each activation, and `map` has those already.
        scale_into(sum_rows, identity{});
        call(op::map<>{op.activation}, s, output, sums);
    } else {
        scale_into(output.rows(), op.activation);
    }
    output.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(QUANTIZED, scaled_dense<>);

namespace tessel::detail::inline TESSEL_BUILD {

/// `bias` is a vector or `no_operand`, and `addend` may be `absent_like`.
template <class Backend, class Y, class X, class W, class Bias, class Addend, class Activation>
void call_scaled_dense(const basic_stream<Backend>& s, Y& y, const scaled_view<X>& x,
                       const scaled_view<W>& w, const Bias& bias, const Addend& addend,
                       const Activation& activation, const product_options& options) {
    check_dense_ranks<Y, X, Bias>();
    const auto on_device = [](const auto& scales) {
        return scales ? typed(*scales) : typed_view<const float>{};
    };
    if constexpr (addend_fits<Y, Addend>) {
        call_activated(op::scaled_dense<Activation>{activation, x.scale * w.scale, options}, s, y,
                       x.values, w.values, bias, addend, on_device(x.scales), on_device(w.scales));
    } else {
        check_addend_type<Y, Addend>();
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y = activation(x w + bias), for `scaled` x [..., in] and w [in, out] that are both FP8 or both
/// int8. y and the bias are each float, half or bfloat16.
///
/// A GPU multiplies int8 and, from sm_89 on, e4m3 as they are, if w is the `transpose` of an
/// [out, in] matrix, and both extents and the addresses of all rows are multiples of 4 for int8,
/// or of 16 for e4m3. Otherwise the factors are widened, which changes no value, and summed in
/// float. FP8 Tensor Cores, such as Hopper's, keep partial sums in fewer bits than float has, and
/// cuBLASLt promotes them to float only periodically, so those results are less accurate than the
/// CPU's.
template <class Backend, writable Y, class X, class W, viewable Bias,
          detail::not_data Activation = identity>
void dense(const basic_stream<Backend>& s, Y&& y, const scaled_view<X>& x, const scaled_view<W>& w,
           const Bias& bias, const Activation& activation = {},
           const product_options& options = {}) {
    detail::call_scaled_dense(s, y, x, w, bias, detail::absent_like<Y>, activation, options);
}

/// y = activation(x w + bias + addend). Pass `{}` for no bias. The addend has y's type, broadcasts
/// to y's shape, and may be y itself. The scales do not multiply it.
template <class Backend, writable Y, class X, class W, detail::optional_bias Bias = detail::no_bias,
          viewable Addend, class Activation = identity>
void dense(const basic_stream<Backend>& s, Y&& y, const scaled_view<X>& x, const scaled_view<W>& w,
           const Bias& bias, const Addend& addend, const Activation& activation = {},
           const product_options& options = {}) {
    detail::call_scaled_dense(s, y, x, w, detail::bias_or(bias, detail::no_operand), addend,
                              activation, options);
}

/// y = activation(x w)
template <class Backend, writable Y, class X, class W, detail::not_data Activation = identity>
void dense(const basic_stream<Backend>& s, Y&& y, const scaled_view<X>& x, const scaled_view<W>& w,
           const Activation& activation = {}, const product_options& options = {}) {
    detail::call_scaled_dense(s, y, x, w, detail::no_operand, detail::absent_like<Y>, activation,
                              options);
}

} // namespace tessel::inline TESSEL_BUILD
