// Attention with any mask, a bias, a length for each sequence, and dropout. It shares its kernels
// with `causal_attention`, and never stores the score matrix either.
#pragma once

#include <tessel/ops/attention.hpp>
#include <tessel/ops/attention_options.hpp>
#include <tessel/ops/detail/plain_attention.hpp>
#include <tessel/ops/random.hpp>

namespace tessel {

using tensor_attention_options = basic_attention_options<any_view>;

} // namespace tessel

namespace tessel::detail {

inline constexpr op::operand mask_operand = op::operand("the mask").of_ranks(0, 4).optional();
inline constexpr op::operand bias_operand = op::operand("the bias").of_ranks(0, 4).optional();
inline constexpr op::operand lengths_operand = op::operand("the lengths").of_rank(1).optional();

/// A default key would drop the same weights in every step, and nothing would show it.
inline void check_dropout_has_key(const char* name, double dropout_p, const random_key& key,
                                  bool has_device_key) {
    if (dropout_p > 0 && dropout_p < 1 && key == no_key && !has_device_key)
        fail(name, "dropout_p ", dropout_p, " needs a key or a device_key, a new one in each step");
}

/// The inputs of attention, which have their ranks.
struct attention_specs {
    const spec &q, &k, &v, &mask, &bias, &lengths;

    any_dims score_shape() const { return q.shape().with(3, k.extent(2)); }

    /// The rules of attention itself.
    void check_shapes(const char* name, const op::attention_attributes& options) const {
        const auto refuse = [&](const char* rule) {
            fail(name, rule, ", but q is ", q.shape(), ", k is ", k.shape(), " and v is ",
                 v.shape());
        };
        if (k.shape().without(3) != v.shape().without(3))
            refuse("k and v must agree in all but the head size");
        if (k.extent(0) != q.extent(0) || k.extent(3) != q.extent(3))
            refuse("q and k must agree in the batch and the head size");
        if (k.extent(1) == 0 ? q.extent(1) != 0 : q.extent(1) % k.extent(1) != 0)
            refuse("the key heads must divide the query heads");
        if (q.extent(3) == 0) refuse("the head size must be at least 1");
        check_per_score(name, "the mask", mask);
        check_per_score(name, "the bias", bias);
        if (lengths.present() && lengths.count != q.extent(0))
            fail(name, "q ", q.shape(), " needs a length for each sequence, not ", lengths.shape());
        if (!(options.dropout_p >= 0 && options.dropout_p <= 1))
            fail(name, "dropout_p must be in [0, 1], not ", options.dropout_p);
        if (options.scale && !is_finite(*options.scale))
            fail(name, "the scale must be finite, not ", *options.scale);
        if (options.bottom_right && !options.is_causal) fail(name, "bottom_right needs is_causal");
    }

    /// Those rules, and the limits of the kernels.
    void check_for_kernel(const char* name, const op::attention_attributes& options, const spec& y,
                          const spec& log_sum_exp) const {
        check_shapes(name, options);
        check_same_shape(name, "k and v", k, v);
        check_same_shape(name, "y and q", y, q);
        if (q.extent(3) > max_head_size)
            fail(name, "the head size must be at most ", max_head_size, ", but q is ", q.shape());
        if (const any_dims rows = q.shape().without(3);
            log_sum_exp.present() && !log_sum_exp.has_shape(rows))
            fail(name, "the log-sum-exp must be ", rows, ", not ", log_sum_exp.shape());
    }

private:
    void check_per_score(const char* name, const char* role, const spec& x) const {
        if (!x.present()) return;
        const any_dims scores = score_shape();
        bool fits = x.count > 0 || scores.count() == 0;
        for (int axis = -x.rank; axis < 0; ++axis)
            fits = fits && (x.extent(axis) == 1 || x.extent(axis) == scores[axis]);
        if (!fits) {
            fail(name, role, " ", x.shape(),
                 " must broadcast to [batch, heads, queries, keys] = ", scores);
        }
    }
};

} // namespace tessel::detail

namespace tessel::op {

struct attention {
    static constexpr const char* name = "attention";
    static constexpr std::array outputs{operand("y").of_rank(4),
                                        operand("the log-sum-exp").of_rank(3).optional()};
    static constexpr std::array inputs{operand("q").of_rank(4),   operand("k").of_rank(4),
                                       operand("v").of_rank(4),   detail::mask_operand,
                                       detail::bias_operand,      detail::lengths_operand,
                                       detail::device_key_operand};
    using types = real_types;
    template <class T>
    using signatures = signature<T, compute_t<T>, T, T, T, bool, compute_t<T>, index_t, random_key>;

    attention_attributes options = {};

    static std::array<spec, 2> infer(const spec& q, const spec&, const spec&, const spec&,
                                     const spec&, const spec&, const spec&) {
        return {q.with_shape(q.shape()), spec(detail::compute_type(q.type), q.shape().without(3))};
    }

    void validate(const spec& y, const spec& log_sum_exp, const spec& q, const spec& k,
                  const spec& v, const spec& mask, const spec& bias, const spec& lengths,
                  const spec& device_key) const {
        detail::attention_specs{q, k, v, mask, bias, lengths}.check_for_kernel(name, options, y,
                                                                               log_sum_exp);
        detail::check_device_key(name, device_key);
    }

    bool operator==(const attention&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class T>
score_rows<T> per_score(const typed_view<const T>& x, const any_dims& shape) {
    if (x.count == 0) return {};
    const typed_view<const T> repeated = broadcast_to(x, shape);
    return {heads_of(repeated), repeated.stride(3)};
}

/// What the problems of both passes share. `lengths` must be contiguous.
template <class Backend, class Real>
basic_attention_shape<Real>
attention_shape_of(const basic_stream<Backend>& s, const op::attention_attributes& options,
                   const spec& q, const spec& k, const typed_view<const bool>& mask,
                   const typed_view<const Real>& bias, const index_t* lengths,
                   const random_key* device_key) {
    const any_dims scores = q.shape().with(3, k.extent(2));
    const double kept = 1 - options.dropout_p;
    return {.batch = q.extent(0),
            .key_heads = k.extent(1),
            .group = q.extent(1) / k.extent(1),
            .queries = q.extent(2),
            .head_size = q.extent(3),
            .capacity = k.extent(2),
            .length = nullptr,
            .positions = {queue_of(s).fault(), "attention: the length", k.extent(2) + 1},
            .scale = static_cast<Real>(options.scale_for(q.extent(3))),
            .tf32 = options.tf32,
            .causal = !options.is_causal     ? causal_corner::none
                      : options.bottom_right ? causal_corner::bottom_right
                                             : causal_corner::top_left,
            .lengths = lengths,
            .mask = per_score(mask, scores),
            .bias = per_score(bias, scores),
            .dropout = {static_cast<float>(options.dropout_p),
                        static_cast<Real>(kept > 0 ? 1 / kept : 0), options.key, device_key}};
}

template <class Backend, real T>
void run(const op::attention& op, const basic_stream<Backend>& s, const typed_view<T>& y,
         const typed_view<compute_t<T>>& log_sum_exp, const typed_view<const T>& q,
         const typed_view<const T>& k, const typed_view<const T>& v,
         const typed_view<const bool>& mask, const typed_view<const compute_t<T>>& bias,
         const typed_view<const index_t>& lengths, const typed_view<const random_key>& device_key) {
    const auto out = as_heads(s, y);
    const auto sums = as_flat(s, log_sum_exp);
    const auto queries = as_heads(s, q);
    const auto keys = as_heads(s, k);
    const auto values = as_heads(s, v);
    const auto counts = as_flat(s, lengths);
    const attention_problem<T, T> problem{attention_shape_of(s, op.options, q, k, mask, bias,
                                                             counts.elements(),
                                                             device_key.elements()),
                                          heads_of(out),
                                          heads_of(queries),
                                          heads_of(keys),
                                          heads_of(values),
                                          sums.elements()};
    if constexpr (head_element<T>) {
        attend(queue_of(s), problem);
    } else {
        attend_plainly(s, problem);
    }
    out.commit();
    sums.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LANGUAGE, attention);

namespace tessel::detail::inline TESSEL_BUILD {

/// Calls an op whose last inputs are the operands among the options. Their types and back ends are
/// known only at run time.
template <class T, class Op, class Backend, class... Operands>
void call_attention(const basic_stream<Backend>& s, const tensor_attention_options& options,
                    Operands&&... operands) {
    const auto checked = [](const char* role, const any_view& x, auto element) {
        using Element = decltype(element);
        constexpr dtype wanted = dtype_or_opaque<Element>;
        if (x.present() && (x.type != wanted || x.element_size != index_t{sizeof(Element)}))
            fail(Op::name, role, ", not ", x.type);
        if (x.present() && x.on_gpu != std::same_as<Backend, cuda>)
            fail(Op::name, role, " on the stream's back end; move it with ts::copy");
        return typed_view<Element>(x);
    };
    check_dropout_has_key(Op::name, options.dropout_p, options.key, options.device_key.present());
    call(Op{op::attention_attributes::of(options)}, s, operands...,
         checked("the mask must hold bools", options.mask, bool{}),
         checked("the bias must hold floats (doubles for doubles)", options.bias, compute_t<T>{}),
         checked("the lengths must hold int64", options.lengths, index_t{}),
         checked("the device key must be a random_key", options.device_key, random_key{}));
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y = softmax(scale q k^T + bias) v, for y and q [batch, heads, queries, head size], and k and v
/// [batch, key heads, keys, head size]. Head h reads key head h / (heads / key heads). A query that
/// may attend to no key gives zeros. Precision and limits are those of `causal_attention`.
///
/// Among the options, the bias is float, or double beside doubles, and the lengths are int64.
template <class Backend, writable Y, viewable Q, viewable K, viewable V>
void attention(const basic_stream<Backend>& s, Y&& y, const Q& q, const K& k, const V& v,
               const tensor_attention_options& options = {}) {
    detail::call_attention<value_t<Y>, op::attention>(
        s, options, y, detail::typed_view<compute_t<value_t<Y>>>{}, q, k, v);
}

/// The same, and the logarithm of each softmax's denominator, which `attention_backward` needs.
/// That is [batch, heads, queries], of the bias's type.
template <class Backend, writable Y, writable Sums, viewable Q, viewable K, viewable V>
void attention(const basic_stream<Backend>& s, Y&& y, Sums&& log_sum_exp, const Q& q, const K& k,
               const V& v, const tensor_attention_options& options = {}) {
    detail::call_attention<value_t<Y>, op::attention>(s, options, y, log_sum_exp, q, k, v);
}

TESSEL_EXPLAIN_MISUSE(attention, 1, 4);

} // namespace tessel::inline TESSEL_BUILD
