// The dense layer for FP8 and int8 factors with scales.
#pragma once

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

/// With one scale that the host knows, so that a GPU needs no second pass for it.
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

template <class View>
optional_vector<float> checked_scales(const scaled_view<View>& factor, index_t count,
                                      const char* lines, const region& output) {
    if (!factor.scales) return {};
    const auto& scales = *factor.scales;
    if (scales.size() != 1 && scales.size() != count)
        fail("dense", "there are ", scales.size(), " scales for the ", count, " ", lines);
    check_output("dense", output, {scales}, in_place::refused);
    return {scales.data(), scales.size() == 1 ? 0 : scales.stride(0)};
}

template <class Out, class Bias, class Activation>
struct scale_sums {
    row_pointers<Out> y;
    row_pointers<const float> sums;
    float scale;
    optional_vector<float> row_scales, column_scales;
    optional_vector<Bias> bias;
    Activation activation;

    TESSEL_FORWARDS_CALL
    TESSEL_INLINE void operator()(index_t i, index_t j) const {
        const float value = sums[i][j] * scale * row_scales.at(i, 1) * column_scales.at(j, 1);
        put(y[i][j], activation(value + bias.at(j, 0)));
    }
};

/// y = activation(scale x w + bias) in one call of the vendor's library, if it has such a call.
template <class Bias, class Backend, class Y, class X, class W, class Activation>
bool try_bytes([[maybe_unused]] queue_t<Backend>& q, const Y& y, const X& x, const W& w,
               [[maybe_unused]] double scale, [[maybe_unused]] const matrix<const Bias>& bias,
               const Activation& activation, [[maybe_unused]] const product_options& options) {
    using In = typename X::value_type;
    if constexpr (std::same_as<Backend, cuda> && std::same_as<In, typename W::value_type>) {
        gemm_problem<In, typename Y::value_type, Bias> p;
        p.m = y.extent(0);
        p.n = y.extent(1);
        p.k = x.extent(1);
        p.a = matrix_of(x);
        p.b = matrix_of(w);
        p.c = matrix_of(y);
        p.alpha = scale;
        p.bias = bias;
        p.options = options;
        return try_gemm_8bit(q, p, activation);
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

/// `bias` is one view, or none.
template <class Backend, class Y, class X, class W, class Activation, class... BiasView>
void scaled_dense(const basic_stream<Backend>& s, const Y& y, const scaled_view<X>& x,
                  const scaled_view<W>& w, const Activation& activation,
                  const product_options& options, const BiasView&... bias) {
    using In = typename X::value_type;
    using Weight = typename W::value_type;
    using Out = typename Y::value_type;
    using Bias = std::tuple_element_t<0, std::tuple<typename BiasView::value_type..., void>>;
    using Addend = std::conditional_t<std::is_void_v<Bias>, float, Bias>;
    require_kernels<Backend, Activation>();
    static_assert((float8<In> && float8<Weight>) ||
                      (std::same_as<In, std::int8_t> && std::same_as<Weight, std::int8_t>),
                  "scaled factors are both FP8 or both int8");
    static_assert(single_or_narrow<Out> && single_or_narrow<Addend>,
                  "with scaled factors, y and the bias are each float, half or bfloat16");
    check_dense(y, x.values, w.values.shape(), w.values, bias...);
    const dims<2> shape = fold_leading<2>(y.shape());
    const auto row_scales = checked_scales(x, shape[0], "rows of x", y);
    const auto column_scales = checked_scales(w, shape[1], "columns of w", y);
    if (y.empty()) return;

    const op_scope scope(s, "dense", y, x.values, w.values, bias...);
    if (x.scales) scope.use_in_kernel("dense", x.scales->owner());
    if (w.scales) scope.use_in_kernel("dense", w.scales->owner());
    const auto input = as_rows(s, x.values);
    const auto output = as_rows(s, y);
    const double scale = x.scale * w.scale;
    matrix<const Bias> addend;
    ((addend = {bias.data(), 0, bias.stride(0), 0}), ...);
    if (x.scales || w.scales ||
        !try_bytes<Bias, Backend>(scope.queue(), output.view(), input.view(), w.values, scale,
                                  addend, activation, options)) {
        tensor<float, 2, Backend> sums(s, shape);
        if (!try_bytes<void, Backend>(scope.queue(), sums.view(), input.view(), w.values, 1, {},
                                      identity{}, options)) {
            widened_product(s, sums.view(), input.view(), w.values);
        }
        for_each(s, shape,
                 scale_sums<Out, Addend, Activation>{
                     output.rows(),
                     {sums.data(), shape[1]},
                     static_cast<float>(scale),
                     row_scales,
                     column_scales,
                     {static_cast<const Addend*>(addend.data), addend.column_stride},
                     activation},
                 {.cost = 4, .name = "dense"});
    }
    output.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y = activation(x w + bias), for `scaled` x [..., in] and w [in, out] that are both FP8 or both
/// int8, summed in float. y and the bias are each float, half or bfloat16.
///
/// A GPU multiplies int8 and, from sm_89 on, e4m3 as they are, if w is the `transpose` of an
/// [out, in] matrix, both extents are multiples of 16, and all rows start on 16 bytes. Otherwise
/// the factors are widened, which changes no value.
template <class Backend, writable Y, class X, class W, viewable Bias, class Activation = identity>
void dense(const basic_stream<Backend>& s, Y&& y, const scaled_view<X>& x, const scaled_view<W>& w,
           const Bias& bias, const Activation& activation = {},
           const product_options& options = {}) {
    detail::scaled_dense(s, y.view(), x, w, activation, options, detail::read_only(bias));
}

/// y = activation(x w)
template <class Backend, writable Y, class X, class W, class Activation = identity>
    requires(!viewable<Activation>)
void dense(const basic_stream<Backend>& s, Y&& y, const scaled_view<X>& x, const scaled_view<W>& w,
           const Activation& activation = {}, const product_options& options = {}) {
    detail::scaled_dense(s, y.view(), x, w, activation, options);
}

} // namespace tessel::inline TESSEL_BUILD
