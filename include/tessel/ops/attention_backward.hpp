// The gradients of attention. They recompute the softmax's weights, so nothing of the size of the
// score matrix is kept between the passes.
#pragma once

#include <tessel/backend/cpu/attention/attention_backward.hpp>
#include <tessel/ops/general_attention.hpp>
#include <tessel/runtime/map.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/attention/attention_backward.cuh>
#endif

namespace tessel::op {

struct attention_backward {
    static constexpr const char* name = "attention_backward";
    static constexpr std::array outputs{operand("dq").of_rank(4), operand("dk").of_rank(4),
                                        operand("dv").of_rank(4)};
    static constexpr std::array inputs{
        operand("dy").of_rank(4),  operand("y").of_rank(4), operand("the log-sum-exp").of_rank(3),
        operand("q").of_rank(4),   operand("k").of_rank(4), operand("v").of_rank(4),
        detail::mask_operand,      detail::bias_operand,    detail::lengths_operand,
        detail::device_key_operand};
    using types = real_types;
    template <class T>
    using signatures =
        signature<T, T, T, T, T, compute_t<T>, T, T, T, bool, compute_t<T>, index_t, random_key>;

    attention_attributes options = {};

    static std::array<spec, 3> infer(const spec&, const spec&, const spec&, const spec& q,
                                     const spec& k, const spec& v, const spec&, const spec&,
                                     const spec&, const spec&) {
        return {q.with_shape(q.shape()), k.with_shape(k.shape()), v.with_shape(v.shape())};
    }

    void validate(const spec& dq, const spec& dk, const spec& dv, const spec& dy, const spec& y,
                  const spec& log_sum_exp, const spec& q, const spec& k, const spec& v,
                  const spec& mask, const spec& bias, const spec& lengths,
                  const spec& device_key) const {
        detail::attention_specs{q, k, v, mask, bias, lengths}.check_for_kernel(name, options, y,
                                                                               log_sum_exp);
        detail::check_same_shape(name, "dq, dy and q", dq, dy, q);
        detail::check_same_shape(name, "dk, dv and k", dk, dv, k);
        detail::check_device_key(name, device_key);
    }

    bool operator==(const attention_backward&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, real T>
void run(const op::attention_backward& op, const basic_stream<Backend>& s, const typed_view<T>& dq,
         const typed_view<T>& dk, const typed_view<T>& dv, const typed_view<const T>& dy,
         const typed_view<const T>& y, const typed_view<const compute_t<T>>& log_sum_exp,
         const typed_view<const T>& q, const typed_view<const T>& k, const typed_view<const T>& v,
         const typed_view<const bool>& mask, const typed_view<const compute_t<T>>& bias,
         const typed_view<const index_t>& lengths, const typed_view<const random_key>& device_key) {
    if (q.count == 0 || k.count == 0) {
        for (const typed_view<T>& gradient : {dq, dk, dv}) call(op::fill::with(T(0)), s, gradient);
        return;
    }
    const staged<T, Backend> out[] = {as_heads(s, dq), as_heads(s, dk), as_heads(s, dv)};
    const staged<const T, Backend> in[] = {as_heads(s, dy), as_heads(s, y), as_heads(s, q),
                                           as_heads(s, k), as_heads(s, v)};
    const auto sums = as_flat(s, log_sum_exp);
    const auto counts = as_flat(s, lengths);
    const attention_backward_problem<T> problem{attention_shape_of(s, op.options, q, k, mask, bias,
                                                                   counts.elements(),
                                                                   device_key.elements()),
                                                heads_of(out[0]),
                                                heads_of(out[1]),
                                                heads_of(out[2]),
                                                heads_of(in[0]),
                                                heads_of(in[1]),
                                                heads_of(in[2]),
                                                heads_of(in[3]),
                                                heads_of(in[4]),
                                                sums.elements()};
    if constexpr (!head_element<T>) {
        attend_backward_plainly(s, problem);
    } else if constexpr (std::same_as<Backend, cpu>) {
        attend_backward(queue_of(s), problem);
    } else if (!try_attend_backward(queue_of(s), problem)) {
        attend_backward_plainly(s, problem);
    }
    for (const auto& gradient : out) gradient.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LANGUAGE, attention_backward);

namespace tessel::inline TESSEL_BUILD {

/// Overwrites dq, dk and dv with the gradients of q, k and v, given dy. y and `log_sum_exp` are
/// what `attention` gave for the same inputs and options, dropout's key included.
template <class Backend, writable Dq, writable Dk, writable Dv, viewable Dy, viewable Y,
          viewable Sums, viewable Q, viewable K, viewable V>
void attention_backward(const basic_stream<Backend>& s, Dq&& dq, Dk&& dk, Dv&& dv, const Dy& dy,
                        const Y& y, const Sums& log_sum_exp, const Q& q, const K& k, const V& v,
                        const tensor_attention_options& options = {}) {
    detail::call_attention<value_t<Dq>, op::attention_backward>(s, options, dq, dk, dv, dy, y,
                                                                log_sum_exp, q, k, v);
}

TESSEL_EXPLAIN_MISUSE(attention_backward, 3, 9);

} // namespace tessel::inline TESSEL_BUILD
