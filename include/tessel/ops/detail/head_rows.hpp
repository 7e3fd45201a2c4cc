// Arguments of the shape [batch, heads, tokens, head size], which RoPE, the cache and attention
// take.
#pragma once

#include <tessel/backend/shared/attention.hpp>
#include <tessel/runtime/rows.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// `source` with contiguous heads, which may be a copy. Its other axes keep their strides.
template <class View>
class staged_heads : public folded<4, View> {
    static_assert(real<value_t<View>> && !std::same_as<value_t<View>, double>,
                  "heads hold float, half or bfloat16");

public:
    staged_heads(const basic_stream<typename View::backend>& s, const View& source)
        : folded<4, View>(s, source, last_axis::contiguous) {}

    head_rows<typename View::element_type> heads() const {
        const auto& x = this->view();
        return {x.data(), x.stride(0), x.stride(1), x.stride(2)};
    }
};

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
