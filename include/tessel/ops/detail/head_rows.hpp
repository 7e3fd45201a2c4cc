// Arguments of the shape [batch, heads, tokens, head size], which RoPE, the cache and attention
// take.
#pragma once

#include <tessel/backend/shared/attention.hpp>
#include <tessel/runtime/rows.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// Heads hold float, half or bfloat16.
template <class T>
concept head_element = real<T> && !std::same_as<T, double>;

/// `source` with contiguous heads, which may be a copy. Its other axes keep their strides.
template <class Backend, class T>
staged<T, Backend> as_heads(const basic_stream<Backend>& s, const typed_view<T>& source) {
    return {s, source, source.shape(), with_contiguous_rows};
}

template <class T>
head_rows<T> heads_of(const typed_view<T>& x) {
    return {x.elements(), x.stride(0), x.stride(1), x.stride(2)};
}

/// Where a row kernel over [batch, heads, tokens] is.
struct head_position {
    index_t batch, head, token;

    TESSEL_INLINE head_position(index_t row, index_t heads, index_t tokens)
        : batch(row / heads / tokens), head(row % heads), token(row / heads % tokens) {}

    template <class T>
    TESSEL_INLINE T* in(const head_rows<T>& x) const {
        return x.at(batch, head, token);
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD
