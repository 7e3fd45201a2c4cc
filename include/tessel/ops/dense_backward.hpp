// The gradients of y = activation(z), z = x w + bias. Each d is the loss's gradient with respect to
// what follows it. Parameter gradients are in the compute type: float for 16-bit data.
#pragma once

#include <tessel/ops/dense.hpp>
#include <tessel/ops/detail/parameter_gradient.hpp>
#include <tessel/runtime/map.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

template <class Activation>
struct times_slope {
    Activation activation;

    TESSEL_FORWARDS_CALL
    template <class T>
    TESSEL_INLINE T operator()(T dy, T z) const {
        const T slope = activation.slope(z);
        return select(slope == 0, T(0), dy * slope); // a shut gate stops inf and NaN, as in PyTorch
    }
};

template <class T>
struct column_element {
    row_pointers<const T> from;

    TESSEL_INLINE column_sums<compute_t<T>, 1> operator()(index_t i, index_t j) const {
        return {{from[i][j]}};
    }
};

template <class T, class Activation>
struct gated_column_element {
    row_pointers<T> dz;
    row_pointers<const T> dy, z;
    times_slope<Activation> gate;

    TESSEL_INLINE column_sums<compute_t<T>, 1> operator()(index_t i, index_t j) const {
        const compute_t<T> value = gate(compute_t<T>(dy[i][j]), compute_t<T>(z[i][j]));
        put(dz[i][j], value);
        return {{value}};
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// dz = dy activation'(z), for any functor with a `slope`. dz may be dy or z. For `relu`, y serves
/// as z.
template <class Backend, writable Dz, viewable Dy, viewable Z, class Activation>
void activation_backward(const basic_stream<Backend>& s, Dz&& dz, const Dy& dy, const Z& z,
                         const Activation& activation) {
    detail::check_same_shape("activation_backward", "dz, dy and z", dz, dy, z);
    detail::map_as(s, "activation_backward", dz, detail::times_slope<Activation>{activation}, dy,
                   z);
}

/// The same and, in the same pass, the bias's gradient.
template <class Backend, writable Dz, writable Dbias, viewable Dy, viewable Z, class Activation>
    requires(!std::same_as<Activation, gradient>)
void activation_backward(const basic_stream<Backend>& s, Dz&& dz, Dbias&& dbias, const Dy& dy,
                         const Z& z, const Activation& activation,
                         gradient mode = gradient::overwrite) {
    using namespace detail;
    constexpr const char* op = "activation_backward";
    require_kernels<Backend, Activation>();
    check_same_shape(op, "dz, dy and z", dz, dy, z);
    check_per_column(op, "dbias", dz.extent(-1), dbias.view());
    check_output(op, dz.view(), {dy.view(), z.view()}, in_place::allowed);
    check_output(op, dbias.view(), {dz.view(), dy.view(), z.view()}, in_place::refused);
    const op_scope scope(s, op, dz.view(), dbias.view(), dy.view(), z.view());
    const auto out = as_rows(s, dz.view());
    const auto upstream = as_rows(s, read_only(dy));
    const auto argument = as_rows(s, read_only(z));
    sum_columns(s, out.view().extent(0),
                gated_column_element<value_t<Dz>, Activation>{
                    out.rows(), upstream.rows(), argument.rows(), {activation}},
                mode, dbias.view());
    out.commit(s);
}

/// dx = dz w', for w [in, out].
template <class Backend, writable Dx, viewable Dz, viewable W>
void dense_input_gradient(const basic_stream<Backend>& s, Dx&& dx, const Dz& dz, const W& w,
                          const product_options& options = {}) {
    auto expected = dz.shape();
    expected[rank_v<const Dz> - 1] = w.extent(0);
    if (dz.extent(-1) != w.extent(1) || dx.shape() != expected) {
        detail::fail("dense_input_gradient", "dx ", dx.shape(), " and dz ", dz.shape(),
                     " do not fit w, which is [in, out] = ", w.shape());
    }
    const detail::op_scope scope(s, "dense_input_gradient", dx.view(), dz.view(), w.view());
    dense(s, dx, dz, transpose(w), identity{}, options);
}

/// dw = x' dz, for dw [in, out], summed over all leading axes.
template <class Backend, writable Dw, viewable Dz, viewable X>
void dense_weight_gradient(const basic_stream<Backend>& s, Dw&& dw, const Dz& dz, const X& x,
                           gradient mode = gradient::overwrite,
                           const product_options& options = {}) {
    using namespace detail;
    auto expected = x.shape();
    expected[rank_v<const X> - 1] = dw.extent(1);
    if (x.extent(-1) != dw.extent(0) || dz.shape() != expected) {
        fail("dense_weight_gradient", "dz ", dz.shape(), " and x ", x.shape(),
             " do not fit dw, which is [in, out] = ", dw.shape());
    }
    const op_scope scope(s, "dense_weight_gradient", dw.view(), dz.view(), x.view());
    const auto inputs = as_matrix(s, read_only(x));
    const auto upstream = as_matrix(s, read_only(dz));
    const matmul_options how{.beta = mode == gradient::accumulate ? 1.0 : 0.0,
                             .tf32 = options.tf32};
    // Kernels write rows best, so a dw that is stored [out, in] is computed as its transpose.
    if (dw.view().stride(0) < dw.view().stride(1)) {
        matmul(s, transpose(dw), transpose(upstream.view()), inputs.view(), how);
    } else {
        matmul(s, dw, transpose(inputs.view()), upstream.view(), how);
    }
}

/// dbias = dz, summed over all leading axes.
template <class Backend, writable Dbias, viewable Dz>
void dense_bias_gradient(const basic_stream<Backend>& s, Dbias&& dbias, const Dz& dz,
                         gradient mode = gradient::overwrite) {
    using namespace detail;
    constexpr const char* op = "dense_bias_gradient";
    require_kernels<Backend>();
    check_per_column(op, "dbias", dz.extent(-1), dbias.view());
    check_output(op, dbias.view(), {dz.view()}, in_place::refused);
    const op_scope scope(s, op, dbias.view(), dz.view());
    const auto upstream = as_rows(s, read_only(dz));
    sum_columns(s, upstream.view().extent(0), column_element<value_t<const Dz>>{upstream.rows()},
                mode, dbias.view());
}

} // namespace tessel::inline TESSEL_BUILD
