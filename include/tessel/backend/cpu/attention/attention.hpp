// The forward pass of flash attention on the CPU.
//
// A task takes some query rows through the keys and values, one block at a time, with an online
// softmax (see attention_block.hpp), so the full matrix of scores is never stored. With many rows,
// as in a prompt, each task takes a tile of rows and all the keys that they see. With few rows, as
// in decoding, that would leave threads idle. The keys are then split among tasks, and the partial
// results are merged afterwards (split-KV, or flash decoding).
//
// Each block is converted to float first, so only the conversions are compiled for each element
// type. The exception is a prompt in bfloat16, which takes a matrix unit if the processor has one
// (see attention_products.hpp). docs/performance.md times a whole model; the constants here
// were not measured singly.
#pragma once

#include <tessel/backend/cpu/attention/attention_products.hpp>
#include <tessel/backend/cpu/attention/score_masks.hpp>
#include <tessel/backend/cpu/gemm/kernel_choice.hpp>
#include <tessel/backend/cpu/system/queue.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Ends the online softmax of a tile in the layout of `rows_in_lanes`. The sums become the results,
/// and each maximum becomes its row's log-sum-exp.
struct finish_tile {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(attention_block& b) {
        float factors[block_rows];
        for (int row = 0; row < block_rows; ++row) {
            factors[row] = normalizer(b.row_sum[row]);
            b.row_max[row] = log_sum_exp_of(b.row_max[row], b.row_sum[row]);
        }
        for (index_t i = 0; i < b.width; ++i) {
            float* const sums = b.sums + i * block_rows;
            TESSEL_INDEPENDENT
            for (int row = 0; row < block_rows; ++row) sums[row] *= factors[row];
        }
    }
};

/// Merges one row's partial results from all splits of the keys into the first split's. Each is
/// rescaled from its own maximum to the overall maximum. The sums become the results, and the
/// maximum becomes the log-sum-exp.
struct merge_splits {
    /// A partial result is `width` weighted sums of values, then a footer with the row's maximum
    /// score and its sum of exponentials. The footer is padded so that the next row stays aligned.
    static constexpr index_t footer = lane_count;

    template <class Isa>
    TESSEL_HOST_INLINE static void run(float* first, index_t stride, index_t splits,
                                       index_t width) {
        float row_max = initial_row_max;
        for (index_t i = 0; i < splits; ++i) row_max = std::max(row_max, first[i * stride + width]);
        float row_sum = 0;
        for (index_t i = 0; i < splits; ++i) {
            const float* const part = first + i * stride;
            const float share = weight_of(part[width] - row_max);
            const float kept = i > 0 ? 1 : 0;
            row_sum += share * part[width + 1];
            each_in_lanes(index_t{0}, width,
                          [=](index_t j) { first[j] = kept * first[j] + share * part[j]; });
        }
        const float factor = normalizer(row_sum);
        each_in_lanes(index_t{0}, width, [=](index_t j) { first[j] *= factor; });
        first[width] = log_sum_exp_of(row_max, row_sum);
    }
};

template <class Q, class K>
class attention_plan {
public:
    static constexpr bool is_bfloat16 = std::same_as<Q, bfloat16> && std::same_as<K, bfloat16>;

    attention_plan(const attention_problem<Q, K>& problem, const attention_unit& unit)
        : p_(problem), unit_(unit),
          width_(round_up(p_.head_size, unit.kernel && !is_split() ? strip_lanes : lane_count)),
          slots_(thread_pool::threads()) {}

    index_t scratch_floats() const {
        return slots_ * thread_floats() +
               (is_split() ? p_.pairs() * most_splits * split_floats() : 0);
    }

    void run(float* scratch) const {
        if (is_split()) return run_splits(scratch);
        parallel_tasks(p_.pairs() * tiles(), slots_, [&](index_t task, int thread) {
            run_tile(scratch + thread * thread_floats(), task);
        });
    }

private:
    using key_run = row_run<const K>;

    /// [begin, end) out of a sequence's `keys`.
    struct key_range {
        index_t begin, end, keys;
    };

    // The splits do not depend on the number of threads, so neither does the result.
    static constexpr index_t most_splits = 16;
    // Up to this many rows, most lanes of a `block_rows` tile would be empty, so split the keys.
    static constexpr index_t most_split_rows = 24;

    bool is_split() const { return p_.rows() <= most_split_rows; }
    index_t block_floats() const {
        return (2 * block_rows + block_keys) * width_ +
               (unit_.kernel != nullptr ? attention_products::scratch_floats : 0);
    }
    index_t thread_floats() const { return block_floats() + score_masks::scratch_floats(p_); }
    index_t split_floats() const { return p_.rows() * (width_ + merge_splits::footer); }

    index_t tiles() const { return ceil_div(p_.rows(), block_rows); }

    /// Under the causal mask later rows see more keys, so their tiles take longer. They are
    /// scheduled first, so that the short tasks can balance the load at the end.
    query_tile tile_of(index_t task) const {
        return query_tile::at(p_, task / tiles(), (tiles() - 1 - task % tiles()) * block_rows,
                              block_rows);
    }

    void start(attention_block& b, float* scratch, int rows, index_t rows_held) const {
        b.staged = scratch;
        b.queries = b.staged + block_keys * width_;
        b.sums = b.queries + rows_held * width_;
        b.width = width_;
        b.rows = rows;
        std::fill_n(b.sums, rows_held * width_, 0.0F);
        std::fill_n(b.row_max, block_rows, initial_row_max);
        std::fill_n(b.row_sum, block_rows, 0.0F);
        std::fill_n(b.rescale, block_rows, 0.0F);
        std::fill_n(b.visible, block_rows, 0);
    }

    /// Converts a block of keys or values to float in `b.staged`, and pads it with rows of zeros.
    void stage(attention_block& b, key_run from, key_run next) const {
        best_kernel<widen_rows<K>>()({b.staged, width_}, width_, from, b.keys, p_.head_size, next);
        std::fill(b.staged + b.keys * width_, b.staged + round_up(b.keys, lane_count) * width_,
                  0.0F);
    }

    /// Makes a block of keys ready for `rows_in_lanes`. Its product reads a few keys at a time,
    /// each from end to end, so floats that need no padding need no copy. That saved 7% on AMD's
    /// Zen 5.
    void take_keys(attention_block& b, key_run keys, key_run next) const {
        if constexpr (std::same_as<K, float>) {
            if (p_.head_size == width_ && b.keys % strip_product::row_unit == 0) {
                b.key_rows = keys.first;
                b.key_stride = keys.stride;
                return;
            }
        }
        stage(b, keys, next);
        b.key_rows = b.staged;
        b.key_stride = width_;
    }

    /// Runs the online softmax over the keys of `range`. For each block, `score(k, v)` computes the
    /// scores, and `add(v, next_k)` adds the weighted values.
    template <class Layout, class Score, class Add>
    void for_each_block(attention_block& b, const query_tile& tile, key_range range,
                        const Score& score, const Add& add) const {
        const key_run k = keys_of(p_, p_.k, tile.pair);
        const key_run v = keys_of(p_, p_.v, tile.pair);
        score_masks masks(tile,
                          std::same_as<Layout, rows_in_lanes> ? block_rows : score_masks::row_major,
                          b.staged + block_floats());
        index_t visible[block_rows];
        tile.for_each_row([&](index_t row, index_t token, index_t) {
            visible[row] = p_.visible_to(token, range.keys);
        });
        const index_t end = std::min(range.end, visible[b.rows - 1]);
        for (index_t key = range.begin; key < end; key += block_keys) {
            b.keys = static_cast<int>(std::min<index_t>(block_keys, end - key));
            for (int row = 0; row < b.rows; ++row)
                b.visible[row] =
                    static_cast<int>(std::clamp<index_t>(visible[row] - key, 0, b.keys));
            score(k + key, v + key);
            b.scale = masks.add_bias(b.scores, key, b.keys);
            best_kernel<typename Layout::weigh_keys>()(b);
            masks.draw(key, b.keys);
            masks.drop(b.scores);
            add(v + key, k + std::min(key + block_keys, range.keys - 1));
        }
    }

    /// The products are in float.
    template <class Layout>
    void sweep(attention_block& b, const query_tile& tile, key_range range) const {
        const auto score = [&](key_run k, key_run v) {
            std::same_as<Layout, rows_in_lanes> ? take_keys(b, k, v) : stage(b, k, v);
            best_kernel<typename Layout::score_keys>()(b);
        };
        for_each_block<Layout>(b, tile, range, score, [&](key_run v, key_run next_k) {
            stage(b, v, next_k);
            best_kernel<typename Layout::add_values>()(b);
        });
    }

    /// The products are on the matrix unit.
    void sweep_on_unit(attention_block& b, const query_tile& tile, key_range range) const {
        std::fill_n(b.staged, block_rows * width_ / 2, 0.0F);
        tile.for_each_head([&](int row, index_t tokens) {
            const row_run<float> to{b.staged + row * width_ / 2, p_.group * width_ / 2};
            const row_run<const Q> from = tile.run_of(p_.q, row);
            for (index_t i = 0; i < tokens; ++i)
                std::memcpy(to[i], from[i], p_.head_size * sizeof(Q));
        });
        const attention_products products(unit_, b, p_.head_size, b.sums + block_rows * width_);
        for_each_block<rows_in_lanes>(
            b, tile, range, [&](key_run k, key_run) { products.score_keys(k.first, k.stride); },
            [&](key_run v, key_run) { products.add_values(v.first, v.stride); });
    }

    /// Stores rows of results that are `stride` apart, and their log-sum-exps.
    void write(const query_tile& tile, float* results, index_t stride,
               row_run<float> log_sum_exps) const {
        tile.store(p_.y, results, stride);
        if (p_.log_sum_exp == nullptr) return;
        tile.for_each_row([&](index_t row, index_t, index_t number) {
            p_.log_sum_exp[number] = *log_sum_exps[row];
        });
    }

    /// The prompt's path: one tile of rows, which is transposed on the way in and out.
    void run_tile(float* scratch, index_t task) const {
        const query_tile tile = tile_of(task);
        const index_t keys = p_.keys(tile.pair);
        if (keys < 0) return;
        attention_block b;
        start(b, scratch, tile.rows, block_rows);
        // A thread most often takes the next task too, and so the next head.
        tile.prefetch(b.upcoming, p_.y);
        if (task + 1 < p_.pairs() * tiles()) tile_of(task + 1).prefetch(b.upcoming, p_.q);
        for (const auto* x : {&p_.k, &p_.v}) tile.prefetch_keys(b.upcoming, *x, tile.pair + 1);
        if (unit_.kernel == nullptr) {
            tile.load(b.staged, block_rows, width_, p_.q);
            transpose_floats(b.queries, block_rows, b.staged, block_rows, width_);
            sweep<rows_in_lanes>(b, tile, {0, keys, keys});
        } else if constexpr (is_bfloat16) {
            sweep_on_unit(b, tile, {0, keys, keys});
        }
        b.upcoming.fetch();
        best_kernel<finish_tile>()(b);
        transpose_floats(b.staged, width_, b.sums, width_, block_rows);
        write(tile, b.staged, width_, {b.row_max, 1});
    }

    /// The decoding path: all rows against each split of the keys, and then the merge.
    void run_splits(float* scratch) const {
        const index_t most_keys = std::max<index_t>(p_.length ? p_.keys(0) : p_.capacity, 1);
        const index_t length = round_up(ceil_div(most_keys, most_splits), block_keys);
        const index_t splits = ceil_div(most_keys, length);
        const index_t row_floats = width_ + merge_splits::footer;
        const auto rows = static_cast<int>(p_.rows());
        float* const results = scratch + slots_ * thread_floats();
        parallel_tasks(p_.pairs() * splits, slots_, [&](index_t task, int thread) {
            const query_tile tile{p_, task / splits, 0, rows};
            const index_t begin = task % splits * length;
            attention_block b;
            start(b, scratch + thread * thread_floats(), rows, rows);
            tile.load(b.queries, rows, width_, p_.q);
            sweep<elements_in_lanes>(b, tile, {begin, begin + length, p_.keys(tile.pair)});
            for (int row = 0; row < rows; ++row) {
                float* const to = results + task * split_floats() + row * row_floats;
                std::copy_n(b.sums + row * width_, width_, to);
                to[width_] = b.row_max[row];
                to[width_ + 1] = b.row_sum[row];
            }
        });
        const auto merge = [&](index_t begin, index_t end) {
            for (index_t pair = begin; pair < end; ++pair) {
                if (p_.keys(pair) < 0) continue;
                const row_run<float> sums{results + pair * splits * split_floats(), row_floats};
                for (int row = 0; row < rows; ++row)
                    best_kernel<merge_splits>()(sums[row], split_floats(), splits, width_);
                write({p_, pair, 0, rows}, sums[0], row_floats, {sums[0] + width_, row_floats});
            }
        };
        parallel_ranges(p_.pairs(), ceil_div(4 * task_elements, splits * split_floats()), merge);
    }

    attention_problem<Q, K> p_;
    attention_unit unit_;
    index_t width_;
    int slots_;
};

template <class Q, class K>
void attend(queue& q, const attention_problem<Q, K>& problem, const attention_unit& unit) {
    const attention_plan plan(problem, unit);
    const auto scratch = q.allocate(plan.scratch_floats() * sizeof(float));
    q.submit([plan, memory = static_cast<float*>(scratch->data)] { plan.run(memory); });
}

template <class Q, class K>
void attend(queue& q, const attention_problem<Q, K>& problem) {
    if constexpr (attention_plan<Q, K>::is_bfloat16) {
        attend(q, problem, {word_microkernel<K>(), word_unit_for<K>()});
    } else {
        attend(q, problem, {});
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
