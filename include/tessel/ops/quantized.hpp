// Weights of 8 or 4 bits: the type alone. ops/quantize.hpp has all that is done with it.
#pragma once

#include <tessel/backend/shared/quantized.hpp>
#include <tessel/core/any_view.hpp>
#include <tessel/runtime/tensor.hpp>

#include <bit>
#include <utility>

namespace tessel {

struct quantize_options {
    int bits = 8;   ///< 4 or 8
    int group = 32; ///< how many inputs of a column share a scale: a power of two, 32 to 65536

    bool valid() const {
        return (bits == 4 || bits == 8) && group >= 32 && group <= 65536 &&
               (group & (group - 1)) == 0;
    }

    bool operator==(const quantize_options&) const = default;
};

namespace detail {

inline quantized_layout checked_layout(const dims<2>& shape, const quantize_options& options) {
    const auto [bits, group] = options;
    if (!options.valid()) {
        fail("quantize", "bits must be 4 or 8 and the group a power of two from 32 to 65536, not ",
             bits, " and ", group);
    }
    checked_shape<float>("quantize", shape);
    return {shape[0], shape[1], bits, std::countr_zero(static_cast<unsigned>(group / 32))};
}

inline index_t storage_words(const quantized_layout& layout) {
    return layout.panels() * layout.panel_bytes() / 4;
}

} // namespace detail

namespace op {

/// What the ops on quantised weights know about the operand that is their `storage()`.
struct quantized_format {
    dims<2> shape = {};
    quantize_options options = {};

    detail::quantized_layout layout() const { return detail::checked_layout(shape, options); }

    void validate(const char* op, const spec& storage) const {
        const index_t words = detail::storage_words(layout());
        if (storage.count != words || !storage.is_contiguous())
            detail::fail(op, "quantised weights of ", shape, " are ", words,
                         " contiguous words, not ", storage.shape());
    }

    bool operator==(const quantized_format&) const = default;
};

} // namespace op

/// An [in, out] weight matrix as small integers with a bfloat16 scale for each group, in the back
/// end's own layout.
template <class Backend = default_backend>
class quantized {
public:
    quantized() = default;

    /// Memory that is not initialised. Use `quantize` or `load_quantized`.
    quantized(const basic_stream<Backend>& s, const dims<2>& shape, const quantize_options& options)
        : layout_(detail::checked_layout(shape, options)) {
        storage_ = {s, {detail::storage_words(layout_)}};
    }

    quantized(quantized&& other) noexcept { *this = std::move(other); }

    quantized& operator=(quantized&& other) noexcept {
        storage_ = std::move(other.storage_);
        layout_ = std::exchange(other.layout_, {});
        return *this;
    }

    dims<2> shape() const { return {layout_.inputs, layout_.outputs}; }
    quantize_options options() const { return {layout_.bits, layout_.group()}; }

    op::quantized_format format() const { return {shape(), options()}; }

    /// The memory of codes and scales. Both extents are padded to multiples of 32.
    std::size_t bytes() const { return storage_.size() * sizeof(std::uint32_t); }

    /// The codes and scales in their private order.
    tensor_view<std::uint32_t, 1, Backend> storage() { return storage_.view(); }
    tensor_view<const std::uint32_t, 1, Backend> storage() const { return storage_.view(); }
    const detail::quantized_layout& layout() const { return layout_; }

private:
    buffer<std::uint32_t, Backend> storage_;
    detail::quantized_layout layout_;
};

} // namespace tessel
