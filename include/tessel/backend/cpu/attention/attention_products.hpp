// The steps of flash attention on one block of bfloat16 keys, with both products on a matrix unit.
//
// The scores and sums keep the layout of `rows_in_lanes`, so the products are
// scores = keys x transpose(queries) and sums += transpose(values) x weights. The queries are
// packed once for each task. The first product is exact but for its float sums. For the second, the
// softmax's weights are rounded to bfloat16, as they are on a GPU.
#pragma once

#include <tessel/backend/cpu/attention/attention_block.hpp>
#include <tessel/backend/cpu/gemm/microkernel.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Rounds the weights of a strip, and rescales its sums so far.
struct round_weights_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(attention_block& b, bfloat16* weights, int first, int keys) {
        for (index_t i = 0; i < b.width; ++i) {
            float* const sums = b.sums + i * block_rows + first;
            TESSEL_INDEPENDENT
            for (int lane = 0; lane < strip_width; ++lane) sums[lane] *= b.rescale[first + lane];
        }
        for (int key = 0; key < keys; ++key, weights += strip_width) {
            const float* const from = b.scores + key * block_rows + first;
            TESSEL_INDEPENDENT
            for (int lane = 0; lane < strip_width; ++lane) put(weights[lane], from[lane]);
        }
    }
};

class attention_products {
public:
    /// The weights of a strip, as rows of bfloat16 and then packed.
    static constexpr index_t scratch_floats = index_t{block_keys} * strip_width;

    /// `b.staged` holds the queries, as rows of bfloat16 that are `b.width` apart. They are padded
    /// with zeros to a multiple of `lane_count` rows.
    attention_products(const microkernel<float>& kernel, attention_block& b, index_t head_size,
                       float* scratch)
        : kernel_(kernel), scope_(kernel.enter, kernel.leave), b_(b), head_size_(head_size),
          scratch_(scratch) {
        std::fill_n(b.scores, block_keys * block_rows, 0.0F); // for the columns of no row
        for (int first = 0; first < b.rows; first += strip_width) {
            pack(b.queries + first * b.width,
                 {b.staged + first * b.width / 2, 1, b.width, head_size, columns(first)});
        }
    }

    /// Computes the scores of the block of keys whose rows start at `k`.
    void score_keys(const bfloat16* k, index_t stride) const {
        const index_t words = kernel_.format.stored_depth(head_size_);
        kernel_.pack_a(b_.staged, words, {k, stride, 1, b_.keys, head_size_});
        b_.for_each_strip([&](int first, int keys) {
            multiply(b_.scores + first, 0, words, b_.queries + first * b_.width,
                     {keys, columns(first), head_size_});
        });
    }

    void add_values(const bfloat16* v, index_t stride) const {
        const index_t words = kernel_.format.stored_depth(b_.keys);
        kernel_.pack_a(b_.staged, words, {v, 1, stride, head_size_, b_.keys});
        auto* const weights = reinterpret_cast<bfloat16*>(scratch_);
        float* const panels = scratch_ + scratch_floats / 2;
        b_.for_each_strip([&](int first, int keys) {
            best_kernel<round_weights_kernel>()(b_, weights, first, keys);
            pack(panels, {weights, strip_width, 1, keys, columns(first)});
            multiply(b_.sums + first, 1, words, panels, {head_size_, columns(first), keys});
        });
    }

private:
    struct extents {
        index_t rows, columns, depth;
    };

    /// The query rows of a strip, in whole vectors.
    index_t columns(int first) const {
        return std::min<index_t>(round_up(b_.rows - first, lane_count), strip_width);
    }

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

    /// c = a panels + beta c, where a is packed in `b_.staged` with `words` in each row.
    void multiply(float* c, float beta, index_t words, const float* panels, extents n) const {
        const panel_format& format = kernel_.format;
        tile<float> t{};
        t.depth = n.depth;
        t.alpha = 1;
        t.beta = beta;
        t.repeats = 1;
        for (index_t row = 0; row < n.rows; row += t.rows) {
            t.rows = kernel_.tiles->height(n.rows - row);
            t.set_a(b_.staged + row * words, words, 1);
            for (index_t j = 0; j < n.columns; j += format.width) {
                t.b = panels + j * format.stored_depth(n.depth);
                t.b_step = format.stored_width(n.columns - j);
                t.set_c(c + row * block_rows + j, block_rows);
                kernel_.tiles->sized(t.rows, format.vectors_in(t.b_step))(t);
            }
        }
    }

    const microkernel<float>& kernel_;
    kernel_scope scope_;
    attention_block& b_;
    index_t head_size_;
    float* scratch_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
