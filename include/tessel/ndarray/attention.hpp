// Attention, rotary position embedding and gated activations on arrays.
#pragma once

#include <tessel/core/any_activation.hpp>
#include <tessel/ndarray/array.hpp>
#include <tessel/ops/attention_options.hpp>

namespace tessel::inline TESSEL_ARRAYS {

using array_attention_options = basic_attention_options<ndarray>;

/// softmax(scale q k^T + bias) v, which is PyTorch's `scaled_dot_product_attention`. q is
/// [batch, heads, queries, size], k is [batch, key heads, keys, size], and v is like k but may have
/// another last extent. Head h reads key head h / (heads / key heads). A query that may attend to
/// no key gives zeros.
///
/// The heads of each token of the result are adjacent in memory, so merging them copies nothing.
ndarray attention(const ndarray& q, const ndarray& k, const ndarray& v,
                  const array_attention_options& options = {});

/// The same on the result of one fused projection, [batch, tokens, 3 * width], which holds each
/// token's queries, keys and values in that order. It gives [batch, tokens, width]. Its gradient is
/// written as one array, which saves joining three.
ndarray self_attention(const ndarray& qkv, index_t heads,
                       const array_attention_options& options = {});

/// Floats [tokens, head size]: the cosines, and then the sines, of each of the integer `positions`
/// [tokens] times each of `frequencies` [head size / 2]. See `rope_frequencies`.
ndarray rope_table(const ndarray& positions, const ndarray& frequencies);

/// Turns each pair (x[i], x[i + head size / 2]) of x [batch, heads, tokens, head size] by its angle
/// in `table`.
ndarray rope(const ndarray& x, const ndarray& table);

/// activation(gate) x, for arrays of one shape: SwiGLU by default, and GeGLU with `gelu{}`.
ndarray gated(const ndarray& gate, const ndarray& x, const any_activation& activation = silu{});

} // namespace tessel::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/ndarray/impl/attention.hpp>
#include <tessel/ndarray/impl/rope_and_gates.hpp>
#endif
