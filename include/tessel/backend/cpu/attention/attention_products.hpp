// The steps of flash attention on one block of bfloat16 keys, with both products on a matrix unit.
//
// The scores and sums keep the layout of `rows_in_lanes`, so the products are
// scores = keys x transpose(queries) and sums += transpose(values) x weights. The queries are
// packed once for each task. The first product is exact but for its float sums. For the second, the
// softmax's weights are rounded to bfloat16, as they are on a GPU.
//
// Any unit can run these through its GEMM microkernel. The products are so shallow that its
// epilogue and its packing would take most of AMX's time, so a `word_unit` goes around both.
#pragma once

#include <tessel/backend/cpu/attention/attention_block.hpp>
#include <tessel/backend/cpu/attention/block_multiplier.hpp>
#include <tessel/backend/cpu/gemm/microkernel.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Rescales the sums of a strip to its new maxima.
struct rescale_sums_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(attention_block& b, int first) {
        for (index_t i = 0; i < b.width; ++i) {
            float* const sums = b.sums + i * block_rows + first;
            TESSEL_INDEPENDENT
            for (int lane = 0; lane < strip_lanes; ++lane) sums[lane] *= b.rescale[first + lane];
        }
    }
};

/// Rounds the weights of a strip to rows of bfloat16.
struct round_weights_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(bfloat16* to, const float* from, int keys) {
        for (int key = 0; key < keys; ++key, to += strip_lanes, from += block_rows) {
            TESSEL_INDEPENDENT
            for (int lane = 0; lane < strip_lanes; ++lane) put(to[lane], from[lane]);
        }
    }
};

/// Rounds them to words of two adjacent keys, and pads them with zeros to `depth` keys.
struct pair_weights_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(float* to, const float* from, int keys, index_t depth) {
        static constexpr float zeros[strip_lanes] = {};
        for (int key = 0; key < depth; key += 2, to += strip_lanes) {
            const float* const low = key < keys ? from + key * block_rows : zeros;
            const float* const high = key + 1 < keys ? low + block_rows : zeros;
            for (int i = 0; i < strip_lanes; i += lanes<Isa, float>)
                pair_into_words<Isa>(to + i, low + i, high + i);
        }
    }
};

/// How to multiply bfloat16. With no `kernel`, it is converted to float.
struct attention_unit {
    const microkernel<float>* kernel = nullptr;
    const word_unit* words = nullptr; // the same unit, if it can be used directly
};

class attention_products {
public:
    /// The weights of a strip, as rows of bfloat16 and then packed.
    static constexpr index_t scratch_floats = index_t{block_keys} * strip_lanes;

    /// `b.staged` holds the queries, as rows of bfloat16 that are `b.width` apart. They are padded
    /// with zeros to whole strips, and `b.width` is a multiple of `strip_lanes`.
    attention_products(const attention_unit& unit, attention_block& b, index_t head_size,
                       float* scratch)
        : kernel_(*unit.kernel), words_(unit.words), scope_(kernel_.enter, kernel_.leave), b_(b),
          head_size_(head_size), scratch_(scratch) {
        for (int first = 0; first < b.rows; first += strip_lanes) {
            pack(b.queries + first * b.width,
                 {b.staged + first * b.width / 2, 1, b.width, head_size, strip_lanes});
        }
    }

    /// Computes the scores of the block of keys whose rows start at `k`.
    void score_keys(const bfloat16* k, index_t stride) const {
        const index_t words = kernel_.format.stored_depth(head_size_);
        kernel_.pack_a(b_.staged, words, {k, stride, 1, b_.keys, head_size_});
        b_.for_each_strip([&](int first, int keys) {
            multiply(b_.scores + first, 0, words, b_.queries + first * b_.width, keys, head_size_);
        });
    }

    void add_values(const bfloat16* v, index_t stride) const {
        const index_t words = kernel_.format.stored_depth(b_.keys);
        kernel_.pack_a(b_.staged, words, {v, 1, stride, head_size_, b_.keys});
        auto* const weights = reinterpret_cast<bfloat16*>(scratch_);
        float* const panels = scratch_ + scratch_floats / 2;
        b_.for_each_strip([&](int first, int keys) {
            best_kernel<rescale_sums_kernel>()(b_, first);
            if (words_ != nullptr) {
                best_kernel<pair_weights_kernel>()(panels, b_.scores + first, keys, in_tiles(keys));
            } else {
                best_kernel<round_weights_kernel>()(weights, b_.scores + first, keys);
                pack(panels, {weights, strip_lanes, 1, keys, strip_lanes});
            }
            multiply(b_.sums + first, 1, words, panels, head_size_, keys);
        });
    }

private:
    static index_t in_tiles(index_t extent) { return round_up(extent, 2 * amx_side); }

    void pack(float* panels, const block_source& source) const {
        const panel_format& format = kernel_.format;
        const auto* const first = static_cast<const bfloat16*>(source.data);
        for (index_t j = 0; j < source.columns; j += format.width) {
            const index_t width = format.stored_width(source.columns - j);
            kernel_.pack_b(panels + j * format.stored_depth(source.rows), width,
                           {first + j * source.column_stride, source.row_stride,
                            source.column_stride, source.rows, width});
        }
    }

    /// c = a panels + beta c for one strip, where a is packed in `b_.staged` with `words` in each
    /// row. It may write more rows, up to a whole tile.
    void multiply(float* c, float beta, index_t words, const float* panels, index_t rows,
                  index_t depth) const {
        if (words_ != nullptr) {
            return words_->multiply({{c, block_rows},
                                     beta != 0,
                                     {b_.staged, words},
                                     {panels, strip_lanes},
                                     in_tiles(rows),
                                     strip_lanes,
                                     in_tiles(depth)},
                                    b_.upcoming);
        }
        const panel_format& format = kernel_.format;
        tile<float> t{};
        t.depth = depth;
        t.alpha = 1;
        t.beta = beta;
        t.repeats = 1;
        for (index_t row = 0; row < rows; row += t.rows) {
            t.rows = kernel_.tiles->height(rows - row);
            t.set_a(b_.staged + row * words, words, 1);
            for (index_t j = 0; j < strip_lanes; j += format.width) {
                t.b = panels + j * format.stored_depth(depth);
                t.b_step = format.stored_width(strip_lanes - j);
                t.set_c(c + row * block_rows + j, block_rows);
                kernel_.tiles->sized(t.rows, format.vectors_in(t.b_step))(t);
            }
        }
    }

    const microkernel<float>& kernel_;
    const word_unit* words_;
    kernel_scope scope_;
    attention_block& b_;
    index_t head_size_;
    float* scratch_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
