// The gradients of y = activation(z), z = x w + bias. Each d is the loss's gradient with respect to
// what follows it. Parameter gradients are in the compute type: float for 16-bit data.
#pragma once

#include <tessel/ops/dense.hpp>
#include <tessel/ops/detail/parameter_gradient.hpp>
#include <tessel/runtime/map.hpp>

namespace tessel::op {

/// With dbias, it also sums the columns of dz.
template <class Activation = any_activation>
struct activation_backward {
    static constexpr const char* name = "activation_backward";
    static constexpr std::array outputs{operand("dz").in_place(),
                                        operand("dbias").of_rank(1).optional()};
    static constexpr std::array inputs{operand("dy").in_place(), operand("z").in_place()};
    using types = real_types;
    template <class T>
    using signatures = type_list<signature<T, void, T, T>, signature<T, compute_t<T>, T, T>>;

    Activation activation = {};
    gradient mode = gradient::overwrite;

    static std::array<spec, 2> infer(const spec& dy, const spec&) {
        return {dy.with_shape(dy.shape()), spec{}};
    }

    static void validate(const spec& dz, const spec& dbias, const spec& dy, const spec& z) {
        detail::check_same_shape(name, "dz, dy and z", dz, dy, z);
        if (dz.count > 0 && (dy.count == 0 || z.count == 0)) fail(name, "an input has no memory");
        if (dbias.present() && dz.rank == 0) fail(name, "dbias needs a dz with at least one axis");
        if (dbias.present()) detail::check_per_column(name, "dbias", dz.extent(-1), dbias);
    }

    activation_backward<> erased() const { return {activation, mode}; }
    bool operator==(const activation_backward&) const = default;
};

struct dense_input_gradient {
    static constexpr const char* name = "dense_input_gradient";
    static constexpr std::array outputs{operand("dx").of_ranks(1)};
    static constexpr std::array inputs{operand("dz").of_ranks(1), operand("w").of_rank(2)};
    using types = real_types;
    template <class T>
    using signatures = matmul::signatures<T>;

    product_options options = {};

    static spec infer(const spec& dz, const spec& w) {
        return dz.with_shape(dz.shape().with(-1, w.extent(0)));
    }

    static void validate(const spec& dx, const spec& dz, const spec& w) {
        if (dz.extent(-1) == w.extent(1) && dx.shape() == dz.shape().with(-1, w.extent(0))) return;
        fail(name, "dx ", dx.shape(), " and dz ", dz.shape(),
             " do not fit w, which is [in, out] = ", w.shape());
    }

    bool operator==(const dense_input_gradient&) const = default;
};

struct dense_weight_gradient {
    static constexpr const char* name = "dense_weight_gradient";
    static constexpr std::array outputs{operand("dw").of_rank(2)};
    static constexpr std::array inputs{operand("dz").of_ranks(1), operand("x").of_ranks(1)};
    using types = real_types;
    template <class T>
    using signatures = matmul::signatures<T>;

    gradient mode = gradient::overwrite;
    product_options options = {};

    static spec infer(const spec& dz, const spec& x) {
        return {detail::compute_type(x.type), {x.extent(-1), dz.extent(-1)}};
    }

    static void validate(const spec& dw, const spec& dz, const spec& x) {
        if (x.extent(-1) == dw.extent(0) && dz.shape() == x.shape().with(-1, dw.extent(1))) return;
        fail(name, "dz ", dz.shape(), " and x ", x.shape(),
             " do not fit dw, which is [in, out] = ", dw.shape());
    }

    bool operator==(const dense_weight_gradient&) const = default;
};

struct dense_bias_gradient {
    static constexpr const char* name = "dense_bias_gradient";
    static constexpr std::array outputs{operand("dbias").of_rank(1)};
    static constexpr std::array inputs{operand("dz").of_ranks(1)};
    using types = real_types;
    template <class T>
    using signatures = signature<compute_t<T>, T>;

    gradient mode = gradient::overwrite;

    static spec infer(const spec& dz) { return {detail::compute_type(dz.type), {dz.extent(-1)}}; }

    static void validate(const spec& dbias, const spec& dz) {
        detail::check_per_column(name, "dbias", dz.extent(-1), dbias);
    }

    bool operator==(const dense_bias_gradient&) const = default;
};

} // namespace tessel::op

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

    TESSEL_INLINE compute_t<T> read(index_t i, index_t j) const { return from[i][j]; }
    TESSEL_INLINE column_sums<compute_t<T>, 1> operator()(index_t, index_t,
                                                          compute_t<T> value) const {
        return {{value}};
    }
};

template <class T, class Activation>
struct gated_column_element {
    row_pointers<T> dz;
    row_pointers<const T> dy, z;
    times_slope<Activation> gate;

    struct inputs {
        compute_t<T> dy, z;
    };

    TESSEL_INLINE inputs read(index_t i, index_t j) const { return {dy[i][j], z[i][j]}; }
    TESSEL_INLINE column_sums<compute_t<T>, 1> operator()(index_t i, index_t j, inputs in) const {
        const compute_t<T> value = gate(in.dy, in.z);
        put(dz[i][j], value);
        return {{value}};
    }
};

template <class Activation, class Backend, class Dz, class Dy, class Z>
    requires std::same_as<compute_t<Dy>, compute_t<Z>>
void run(const op::activation_backward<Activation>& op, const basic_stream<Backend>& s,
         const typed_view<Dz>& dz, const typed_view<void>&, const typed_view<const Dy>& dy,
         const typed_view<const Z>& z) {
    specialize_activation<Backend>(
        op.activation, [&]<class F>(const F& f) { map_views(s, times_slope<F>{f}, dz, dy, z); });
}

template <class Activation, class Backend, class T>
void run(const op::activation_backward<Activation>& op, const basic_stream<Backend>& s,
         const typed_view<T>& dz, const typed_view<compute_t<T>>& dbias,
         const typed_view<const T>& dy, const typed_view<const T>& z) {
    const auto out = as_rows(s, dz);
    const auto upstream = as_rows(s, dy);
    const auto argument = as_rows(s, z);
    specialize_activation<Backend>(op.activation, [&]<class F>(const F& f) {
        sum_columns(s, out.extent(0),
                    gated_column_element<T, F>{out.rows(), upstream.rows(), argument.rows(), {f}},
                    op.mode, dbias);
    });
    out.commit();
}

template <class Backend, class Out, class In>
    requires product_types<Out, In, In>
void run(const op::dense_input_gradient& op, const basic_stream<Backend>& s,
         const typed_view<Out>& dx, const typed_view<const In>& dz, const typed_view<const In>& w) {
    call_activated(op::dense<identity>{{}, op.options}, s, dx, dz, transposed(w), no_operand,
                   typed_view<Out>{});
}

template <class Backend, class Out, class In>
    requires product_types<Out, In, In>
void run(const op::dense_weight_gradient& op, const basic_stream<Backend>& s,
         const typed_view<Out>& dw, const typed_view<const In>& dz, const typed_view<const In>& x) {
    const auto inputs = as_matrix(s, x);
    const auto upstream = as_matrix(s, dz);
    const op::matmul product{
        {.beta = op.mode == gradient::accumulate ? 1.0 : 0.0, .tf32 = op.options.tf32}};
    // Kernels write rows best, so a dw that is stored [out, in] is computed as its transpose.
    if (dw.stride(0) < dw.stride(1)) {
        call(product, s, transposed(dw), transposed(upstream), inputs);
    } else {
        call(product, s, dw, transposed(inputs), upstream);
    }
}

template <class Backend, class T>
void run(const op::dense_bias_gradient& op, const basic_stream<Backend>& s,
         const typed_view<compute_t<T>>& dbias, const typed_view<const T>& dz) {
    const auto upstream = as_rows(s, dz);
    sum_columns(s, upstream.extent(0), column_element<T>{upstream.rows()}, op.mode, dbias);
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(TRAINING, activation_backward<>);
TESSEL_COMPILED_OP(TRAINING, dense_input_gradient);
TESSEL_COMPILED_OP(TRAINING, dense_weight_gradient);
TESSEL_COMPILED_OP(TRAINING, dense_bias_gradient);

namespace tessel::inline TESSEL_BUILD {

/// dz = dy activation'(z), for any functor with a `slope`. dz may be dy or z. For `relu`, y serves
/// as z.
template <class Backend, writable Dz, viewable Dy, viewable Z, class Activation>
void activation_backward(const basic_stream<Backend>& s, Dz&& dz, const Dy& dy, const Z& z,
                         const Activation& activation) {
    detail::call_activated(op::activation_backward<Activation>{activation}, s, dz,
                           detail::no_operand, dy, z);
}

/// The same and, in the same pass, the bias's gradient.
template <class Backend, writable Dz, writable Dbias, viewable Dy, viewable Z, class Activation>
    requires(!std::same_as<Activation, gradient>)
void activation_backward(const basic_stream<Backend>& s, Dz&& dz, Dbias&& dbias, const Dy& dy,
                         const Z& z, const Activation& activation,
                         gradient mode = gradient::overwrite) {
    detail::call_activated(op::activation_backward<Activation>{activation, mode}, s, dz, dbias, dy,
                           z);
}

/// dx = dz w', for w [in, out].
template <class Backend, writable Dx, viewable Dz, viewable W>
void dense_input_gradient(const basic_stream<Backend>& s, Dx&& dx, const Dz& dz, const W& w,
                          const product_options& options = {}) {
    detail::call(op::dense_input_gradient{options}, s, dx, dz, w);
}

/// dw = x' dz, for dw [in, out], summed over all leading axes.
template <class Backend, writable Dw, viewable Dz, viewable X>
void dense_weight_gradient(const basic_stream<Backend>& s, Dw&& dw, const Dz& dz, const X& x,
                           gradient mode = gradient::overwrite,
                           const product_options& options = {}) {
    detail::call(op::dense_weight_gradient{mode, options}, s, dw, dz, x);
}

/// dbias = dz, summed over all leading axes.
template <class Backend, writable Dbias, viewable Dz>
void dense_bias_gradient(const basic_stream<Backend>& s, Dbias&& dbias, const Dz& dz,
                         gradient mode = gradient::overwrite) {
    detail::call(op::dense_bias_gradient{mode}, s, dbias, dz);
}

TESSEL_EXPLAIN_MISUSE(activation_backward, 1, 4);
TESSEL_EXPLAIN_MISUSE(dense_input_gradient, 1, 3);
TESSEL_EXPLAIN_MISUSE(dense_weight_gradient, 1, 3);
TESSEL_EXPLAIN_MISUSE(dense_bias_gradient, 1, 2);

} // namespace tessel::inline TESSEL_BUILD
