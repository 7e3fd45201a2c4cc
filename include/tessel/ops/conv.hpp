// Convolution and transposed convolution, in one, two and three dimensions.
#pragma once

#include <tessel/backend/cpu/conv/conv.hpp>
#include <tessel/ops/detail/conv_geometry.hpp>
#include <tessel/runtime/pixels.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/conv/conv.cuh>
#endif

namespace tessel::op {

/// Use the aliases below.
template <bool Transposed>
struct basic_conv {
    static constexpr const char* name = Transposed ? "conv_transpose" : "conv";
    static constexpr std::array outputs{operand("y").in_place()};
    static constexpr std::array inputs{operand("x"), operand("w"), operand("the bias").optional(),
                                       operand("the addend").in_place().optional()};
    using types = real_types;
    template <class T>
    using signatures = signature<T, T, T, compute_t<T>, T>;

    conv_options options = {};
    any_activation activation = {};
    /// If this is given, w is what `pack_conv` has made of weights of this shape.
    std::optional<any_dims> packed_shape = std::nullopt;

    detail::conv_geometry geometry(const spec& x, const spec& w) const {
        if (Transposed && packed_shape) fail(name, "its weights cannot be packed");
        return {name, options, x.shape(), packed_shape.value_or(w.shape()), Transposed};
    }

    spec infer(const spec& x, const spec& w, const spec&, const spec&) const {
        return {x.type, geometry(x, w).result_shape()};
    }

    void validate(const spec& y, const spec& x, const spec& w, const spec& bias,
                  const spec& addend) const {
        const any_dims expected = geometry(x, w).result_shape();
        if (!y.has_shape(expected)) {
            fail(name, "x ", x.shape(), " and w ", packed_shape.value_or(w.shape()), " give ",
                 expected, ", but y is ", y.shape());
        }
        detail::check_conv_epilogue(name, expected, bias, addend);
    }

    bool operator==(const basic_conv&) const = default;
};

using conv = basic_conv<false>;
using conv_transpose = basic_conv<true>;

/// Rearranges w into `storage`, whose size depends on the back end and the processor.
struct pack_conv {
    static constexpr const char* name = "pack_conv";
    static constexpr std::array outputs{operand("the storage").of_rank(1)};
    static constexpr std::array inputs{operand("w")};
    using types = real_types;
    template <class T>
    using signatures = signature<T, T>;

    index_t groups = 1;

    void validate(const spec&, const spec& w) const {
        detail::filter_shape(name, w.shape(), groups);
    }

    bool operator==(const pack_conv&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// Weights as [out, in, taps], with any strides.
template <class Backend, class T>
staged<T, Backend> as_filter(const basic_stream<Backend>& s, const typed_view<T>& w,
                             bool is_read = std::is_const_v<T>) {
    const any_dims shape{w.extent(0), w.extent(1), w.count / w.extent(0) / w.extent(1)};
    return {s, w, shape, with_any_strides, is_read};
}

template <class T>
conv_filter<T> filter_of(const typed_view<T>& w) {
    return {w.elements(), w.stride(0), w.stride(1), w.stride(2)};
}

/// Whether there are kernels that read weights of this type in GEMM's panels.
template <class T, class Backend>
concept has_panels = std::same_as<Backend, cpu> && !std::same_as<T, double>;

template <class T, class Backend>
bool is_packed_in_panels(const conv_shape& shape) {
    return has_panels<T, Backend> && host::packs_in_panels<T>(shape);
}

template <class T, class Backend>
index_t packed_filter_size(const conv_shape& shape) {
    if constexpr (has_panels<T, Backend>) {
        if (is_packed_in_panels<T, Backend>(shape))
            return shape.groups * host::packed_group_size<T>(shape);
    }
    return host::filter_size(shape);
}

/// Packed weights that are not in panels, as [out, in, taps]. The CPU's kernels for those want the
/// outputs adjacent, and a GPU's the inputs.
template <class Backend, class T>
typed_view<T> reordered_filter(typed_view<T> storage, const conv_shape& shape) {
    const index_t outs = shape.groups * shape.out_channels;
    const index_t ins = shape.in_channels;
    const any_dims strides = std::same_as<Backend, cpu> ? any_dims{1, outs, ins * outs}
                                                        : any_dims{shape.taps() * ins, 1, ins};
    storage.spec::operator=(spec(storage.type, {outs, ins, shape.taps()}, strides));
    return storage;
}

template <class T, class Backend>
void check_packed_filter(const char* op, const spec& storage, const conv_shape& shape) {
    const index_t needed = packed_filter_size<T, Backend>(shape);
    if (storage.count != needed || !storage.is_contiguous())
        fail(op, "these packed weights are ", needed, " contiguous elements, not ",
             storage.shape());
}

template <class Backend, class T>
void run(const op::pack_conv& op, const basic_stream<Backend>& s, const typed_view<T>& storage,
         const typed_view<const T>& w) {
    const conv_shape shape = filter_shape(op::pack_conv::name, w.shape(), op.groups);
    check_packed_filter<T, Backend>(op::pack_conv::name, storage, shape);
    const auto weights = as_filter(s, w);
    if constexpr (has_panels<T, Backend>) {
        if (is_packed_in_panels<T, Backend>(shape)) {
            return host::pack_filter(queue_of(s), storage.elements(), shape,
                                     host::view_of(shape, filter_of(weights)));
        }
    }
    copy_view<T>(s, op::pack_conv::name, reordered_filter<Backend>(storage, shape), weights);
}

template <bool Transposed, class Backend, class T>
void run(const op::basic_conv<Transposed>& op, const basic_stream<Backend>& s,
         const typed_view<T>& y, const typed_view<const T>& x, const typed_view<const T>& w,
         const typed_view<const compute_t<T>>& bias, const typed_view<const T>& addend) {
    conv_problem<T> p;
    p.conv_shape::operator=(op.geometry(x, w));
    if (op.packed_shape) check_packed_filter<T, Backend>(op::conv::name, w, p);
    const auto source = as_pixels(s, x);
    const auto result = as_pixels(s, y);
    const auto weights = as_filter(s, op.packed_shape ? reordered_filter<Backend>(w, p) : w);
    const auto biases = as_flat(s, bias);
    const auto added = as_pixels(s, addend.present() ? broadcast_to(addend, y.shape()) : addend);
    p.source = source.elements();
    p.result = result.elements();
    p.w = filter_of(weights);
    p.w_is_packed = op.packed_shape && is_packed_in_panels<T, Backend>(p);
    p.bias = biases.elements();
    p.addend = added.elements();
    p.activation = op.activation;
    p.options.tf32 = op.options.tf32;
    p.allows_winograd = op.options.winograd;
    if constexpr (Transposed) {
        convolve_transposed(queue_of(s), p);
    } else {
        convolve(queue_of(s), p);
    }
    result.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(CONVOLUTION, conv);
TESSEL_COMPILED_OP(CONVOLUTION, conv_transpose);
TESSEL_COMPILED_OP(CONVOLUTION, pack_conv);

namespace tessel::detail::inline TESSEL_BUILD {

/// The epilogue's operands have run-time types, so they are checked here as `dispatch` would.
template <bool Transposed, class Backend, class Y, class X, class W>
void call_conv(const basic_stream<Backend>& s, Y& y, const X& x, const W& w,
               const conv_options& options, const basic_conv_epilogue<any_view>& epilogue) {
    using Op = op::basic_conv<Transposed>;
    using T = value_t<Y>;
    constexpr bool types_fit =
        real<T> && std::same_as<T, value_t<const X>> && std::same_as<T, value_t<const W>>;
    static_assert(types_fit, "a convolution's images and weights have one floating-point type: "
                             "convert them with ts::cast");
    if constexpr (types_fit) {
        const Op op{options, epilogue.activation};
        const any_view out[] = {y};
        const any_view in[] = {x, w, epilogue.bias, epilogue.addend};
        operands_of(op).check_access(out, in, std::same_as<Backend, cuda>);
        if (!has_signature<Op>(typename Op::template signatures<T>{}, out, in))
            operands_of(op).refuse_types(out, in);
        call_with<T, T, T, compute_t<T>, T>(op, s, out, in);
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// PyTorch's `conv1d`, `conv2d` and `conv3d`, for x of [batch, in, spatial...] and w of
/// [out, in / groups, kernel...]. Images with channels-last strides need no copy.
///
/// 16-bit inputs are summed in float and rounded once, and their bias is float. The addend has y's
/// type, and may be y itself. y must not overlap an input in any other way.
template <class Backend, writable Y, viewable X, viewable W>
void conv(const basic_stream<Backend>& s, Y&& y, const X& x, const W& w,
          const conv_options& options = {}, const basic_conv_epilogue<any_view>& epilogue = {}) {
    detail::call_conv<false>(s, y, x, w, options, epilogue);
}

/// PyTorch's `conv_transpose1d` and the others, for w of [in, out / groups, kernel...].
template <class Backend, writable Y, viewable X, viewable W>
void conv_transpose(const basic_stream<Backend>& s, Y&& y, const X& x, const W& w,
                    const conv_options& options = {},
                    const basic_conv_epilogue<any_view>& epilogue = {}) {
    detail::call_conv<true>(s, y, x, w, options, epilogue);
}

TESSEL_EXPLAIN_MISUSE(conv, 1, 3);
TESSEL_EXPLAIN_MISUSE(conv_transpose, 1, 3);

} // namespace tessel::inline TESSEL_BUILD
