// The options of general attention, which tensors and arrays share.
#pragma once

#include <tessel/core/random.hpp>

#include <cmath>
#include <optional>

namespace tessel::detail {

inline constexpr random_key no_key{~std::uint64_t{0}, ~std::uint64_t{0}};

} // namespace tessel::detail

namespace tessel {

/// `Operand` is `any_view` for tensors, and `ndarray` for arrays. Any of the rules may be combined.
template <class Operand>
struct basic_attention_options {
    /// Bools that broadcast to [batch, heads, queries, keys]. A query attends where they are true.
    Operand mask = {};
    /// Broadcasts in the same way, and is added to the scaled scores. -inf masks a key.
    Operand bias = {};
    /// Integers [batch]: how many of its keys each sequence has. The others are never read.
    Operand lengths = {};
    /// The probability that a weight of the softmax is dropped.
    double dropout_p = 0;
    /// Query i attends to the keys up to i.
    bool is_causal = false;
    /// With `is_causal`, the queries are the last of the keys' tokens, as they are with a cache:
    /// query i attends to the keys up to i + keys - queries.
    bool bottom_right = false;
    /// Multiplies the scores. By default 1 / sqrt(head size).
    std::optional<double> scale = std::nullopt;
    /// Lets a GPU reduce float operands to TF32 (10 bits of fraction), which is faster.
    bool tf32 = false;
    /// Decides which weights are dropped. Dropout needs this or `device_key`.
    random_key key = detail::no_key;
    /// Replaces `key` with one on the device, so that a graph's replays can drop other weights.
    Operand device_key = {};
};

} // namespace tessel

namespace tessel::op {

/// The options that are not operands.
struct attention_attributes {
    double dropout_p = 0;
    bool is_causal = false;
    bool bottom_right = false;
    std::optional<double> scale = std::nullopt;
    bool tf32 = false;
    random_key key = {};

    template <class Operand>
    static attention_attributes of(const basic_attention_options<Operand>& o) {
        return {o.dropout_p, o.is_causal, o.bottom_right, o.scale, o.tf32, o.key};
    }

    double scale_for(index_t head_size) const {
        return scale.value_or(1 / std::sqrt(static_cast<double>(head_size)));
    }

    bool operator==(const attention_attributes&) const = default;
};

} // namespace tessel::op
