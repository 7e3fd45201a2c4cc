// Convolution on multiply-adds, by the tiles of direct_tiles.hpp, which gather no patches.
//
// A small filter stays in L2, and a task multiplies a few pixels by all of it, and may prefetch
// the next ones. A large filter is read once for many pixels: a task takes one panel, and
// prefetches each part of it while it multiplies by the part before.
#pragma once

#include <tessel/backend/cpu/conv/direct_tiles.hpp>
#include <tessel/backend/cpu/conv/patch_table.hpp>
#include <tessel/backend/cpu/gemm/shared_kernels.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// How many steps the lookahead of a column of tiles takes. `width` is in whole vectors.
inline index_t lookahead_steps(index_t rows, index_t width, index_t depth) {
    const panel_format format = panel_format::of<float>();
    const int tall = direct_tile_rows(format.vectors_in(width), format.vectors_in(format.width));
    return ceil_div(rows, tall) * ceil_div(depth, steps_per_round);
}

/// One of `parts` ranges that cover `pixels`, and whose lengths differ by at most one.
inline pixel_range even_range(index_t pixels, index_t parts, index_t part) {
    const index_t longer = pixels % parts;
    return {pixels / parts * part + std::min(part, longer),
            pixels / parts + (part < longer ? 1 : 0)};
}

template <class T>
class direct_convolution {
public:
    /// `filter` is the weights, packed as floats. The result must be evenly spaced.
    direct_convolution(const conv_pass<T>& p, const float* filter)
        : p_(p), filter_(filter), format_(panel_format::of<float>()),
          threads_(threads_for(work_of(p))),
          joins_panels_(for_active_isa([]<class Isa>(Isa) { return joins_panels<Isa>; })),
          panels_(panel_count()), splits_filter_(should_split_filter()),
          shares_(splits_filter_ ? panels_ : 1),
          prefetches_images_(!splits_filter_ && should_prefetch(p, sizeof(T), threads_)),
          part_depth_(even_part(patch_length(p), 1024, steps_per_round)), blocks_(block_count()),
          table_(p, ceil_div(pixels(), blocks_), layout_), held_at_(layout_.add<index_t>(1)),
          sums_at_(
              layout_.add<float>(is_float ? 0 : ceil_div(pixels(), blocks_) * p.out_channels)) {}

    index_t scratch_bytes() const { return threads_ * layout_.bytes(); }

    void run(void* scratch) const {
        for (int thread = 0; thread < threads_; ++thread)
            *part_at<index_t>(scratch, thread * layout_.bytes() + held_at_) = -1;
        parallel_tasks(blocks_ * p_.groups * shares_, threads_, [&](index_t task, int thread) {
            run_task(task / shares_, task % shares_,
                     part_at<void>(scratch, thread * layout_.bytes()));
        });
    }

private:
    static constexpr bool is_float = std::same_as<T, float>;
    static constexpr index_t size = sizeof(float);

    index_t pixels() const { return p_.batch * p_.out_pixels(); }

    /// A last panel that is joined, or is less than a vector wide, counts with the one before it.
    index_t panel_count() const {
        const index_t spare = joins_panels_ ? format_.lanes : format_.lanes - 1;
        return std::max<index_t>(ceil_div(p_.out_channels - spare, format_.width), 1);
    }

    /// The width of the tiles that start at this channel, in whole vectors.
    index_t tile_width(index_t column) const {
        const index_t left = format_.in_whole_vectors(p_.out_channels - column);
        return joins_panels_ && left == format_.width + format_.lanes
                   ? left
                   : std::min(left, format_.width);
    }

    bool should_split_filter() const {
        return is_float && (patch_length(p_) * p_.out_channels * size > l2_cache_bytes() / 2 ||
                            p_.out_channels > 2 * pixels());
    }

    /// There are several tasks for each thread, so that a slow core holds up no other, and each
    /// thread gets as many pixels.
    index_t block_count() const {
        constexpr index_t fewest_pixels = 42; // unless that would leave a thread with less to do
        // Long blocks spread the cost of a task, but one that is prefetched should fit in L1.
        const index_t block_bytes = (prefetches_images_ ? 32 : 96) << 10;
        const index_t pixel_bytes = tap_rows(p_) * p_.axes[2].stride * p_.in_channels * size;
        const index_t cached = splits_filter_
                                   ? l2_cache_bytes() / 2 / pixel_bytes
                                   : block_bytes / (pixel_bytes + p_.out_channels * size);
        const index_t tasks = shares_ * p_.groups; // for each block
        const index_t wanted = std::max(ceil_div(pixels(), std::max<index_t>(cached, 1)),
                                        ceil_div(threads_ > 1 ? 4 * threads_ : 1, tasks));
        const index_t blocks = std::clamp<index_t>(pixels() / fewest_pixels, 1, wanted);
        if (tasks > 1) return blocks;
        return std::min(round_up(blocks, threads_),
                        ceil_div(pixels(), index_t{2} * most_tile_rows));
    }

    /// `part` numbers a block of pixels in one group.
    void run_task(index_t part, index_t share, void* scratch) const {
        const pixel_range block = even_range(pixels(), blocks_, part / p_.groups);
        const index_t group = part % p_.groups;
        // A thread's next task often has the same pixels.
        const index_t held = std::exchange(*part_at<index_t>(scratch, held_at_), part);
        if (held < 0) table_.initialize(scratch);
        if (held != part) table_.prepare(scratch, p_.source, block, group);

        const index_t begin = share * format_.width;
        const index_t end = share + 1 == shares_ ? p_.out_channels : begin + format_.width;
        const index_t first = block.first * p_.result_strides[3] + group * p_.out_channels;
        direct_column t{};
        t.a = table_.elements(scratch, p_.source, block, group);
        t.starts = table_.starts(scratch);
        t.offsets = table_.offsets(scratch);
        t.run = p_.in_channels;
        t.rows = block.count;
        t.bias = p_.bias != nullptr ? p_.bias + group * p_.out_channels : nullptr;
        place_sums(t, first, scratch);
        if (group == 0 && prefetches_images_)
            t.next = {p_, p_.source, p_.result, block,
                      panels_ *
                          lookahead_steps(t.rows, format_.stored_width(end), patch_length(p_))};
        for (index_t column = begin; column < end; column += tile_width(column))
            t.next = run_panel(t, filter_ + group * packed_group_size<float>(p_), column);
        if (finishing_for<float, T>(p_.activation) == finishing::nothing) return;

        // Adjacent pixels are finished as one row, which has only one partial vector.
        const index_t rows = end - begin == p_.result_strides[3] ? 1 : t.rows;
        finish_for<float, T>(p_.activation)(
            &p_.activation,
            in_bytes(matrix<T>{p_.result + first + begin, p_.result_strides[3], 1, 0}),
            {t.c + begin, t.c_row_stride, 1, rows, t.rows / rows * (end - begin)});
    }

    /// Floats are summed in the result, from its element `first` on, and other types in scratch.
    void place_sums(direct_column& t, index_t first, void* scratch) const {
        if constexpr (is_float) {
            t.set_c(p_.result + first, p_.result_strides[3]);
            t.addend = p_.addend != nullptr ? p_.addend + first : nullptr;
        } else {
            t.set_c(part_at<float>(scratch, sums_at_), p_.out_channels);
            if (p_.addend == nullptr) {
                t.addend = nullptr;
                return;
            }
            best_kernel<copy_block_kernel<float, T>>()(
                t.c, t.c_row_stride,
                {p_.addend + first, p_.result_strides[3], 1, t.rows, p_.out_channels});
        }
    }

    /// Gives the lookahead as the tiles leave it.
    image_lookahead run_panel(direct_column t, const float* filter, index_t column) const {
        const index_t length = patch_length(p_);
        const index_t width = tile_width(column);
        const index_t stored = std::min(width, format_.width);
        t.overlap = std::max<index_t>(column + width - p_.out_channels, 0);
        t.c += column;
        if (t.addend != nullptr) t.addend += column;
        if (t.bias != nullptr) t.bias += column;
        for (index_t k = 0; k < length; k += t.depth, t.offsets += t.depth) {
            t.depth = std::min(part_depth_, length - k);
            t.b = filter + column * length + k * stored;
            if (width > stored)
                t.joined_b = filter + (column + stored) * length + k * format_.lanes;
            t.relu = k + t.depth == length && is_activation<relu>(p_.activation);
            if (splits_filter_) {
                const index_t bytes = t.depth * stored * size;
                t.next.x = {t.b, bytes, 2 * bytes, lookahead_steps(t.rows, width, t.depth)};
            }
            direct_column_kernel_for(format_.vectors_in(width))(t);
            // The first part has applied the bias and the addend, and the others add to its sums.
            t.bias = nullptr;
            t.addend = t.c;
        }
        return t.next;
    }

    conv_pass<T> p_;
    const float* filter_;
    panel_format format_;
    int threads_;
    bool joins_panels_;
    index_t panels_;
    bool splits_filter_;
    index_t shares_; // of the panels
    bool prefetches_images_;
    index_t part_depth_;    // of a panel
    index_t blocks_;        // of pixels
    scratch_layout layout_; // of each thread
    patch_table<T> table_;
    index_t held_at_; // the part that the tables describe
    index_t sums_at_;
};

/// The gradient of the weights for short patches, as in a first layer. With the two tables swapped,
/// a tile's rows are elements of the patch, it sums over the pixels, and its panel is cut from dy.
template <class T>
class direct_gradient {
public:
    explicit direct_gradient(const filter_gradient_problem<T>& p)
        : p_(p), format_(panel_format::of<float>()), threads_(threads_for(work_of(p))),
          grid_(p, 4096 / format_.stored_width(p.out_channels)),
          shares_(gradient_shares(p, grid_.count())),
          table_(p, grid_.first().pixels(p).count, layout_),
          panel_at_(
              layout_.add<float>(grid_.first().lines * grid_.first().columns * format_.width)) {}

    index_t scratch_bytes() const {
        return threads_ * layout_.bytes() + shares_ * filter_size(p_) * index_t{sizeof(float)};
    }

    void run(void* scratch) const {
        auto* const sums = part_at<float>(scratch, threads_ * layout_.bytes());
        parallel_tasks(shares_ * p_.groups, threads_, [&](index_t task, int thread) {
            void* const own = part_at<void>(scratch, thread * layout_.bytes());
            table_.initialize(own);
            const index_t share = task / p_.groups;
            const index_t first = grid_.count() * share / shares_;
            for (index_t i = first; i < grid_.count() * (share + 1) / shares_; ++i)
                add_block(sums + task * patch_length(p_) * p_.out_channels, i > first,
                          grid_[i].pixels(p_), task % p_.groups, own);
        });
        store_gradient(p_, in_patch_order(p_, sums, 1, p_.out_channels), shares_);
    }

private:
    void add_block(float* sums, bool accumulates, const pixel_range& block, index_t group,
                   void* scratch) const {
        const index_t outs = p_.out_channels;
        auto* const panel = part_at<float>(scratch, panel_at_);
        table_.prepare(scratch, p_.x, block, group);
        direct_column t{};
        t.a = table_.elements(scratch, p_.x, block, group);
        t.starts = table_.offsets(scratch);
        t.offsets = table_.starts(scratch);
        t.run = 1;
        t.rows = patch_length(p_);
        t.depth = block.count;
        t.b = panel;
        if (p_.groups == 1)
            t.next = {p_, p_.x, p_.dy, block,
                      ceil_div(outs, format_.width) *
                          lookahead_steps(t.rows, format_.stored_width(outs), t.depth)};
        for (index_t column = 0; column < outs; column += format_.width) {
            const index_t width = format_.stored_width(outs - column);
            const matrix<const T> dy{p_.dy + (block.first * p_.groups + group) * outs + column,
                                     p_.groups * outs, 1, 0};
            pack_panel(best_kernel<copy_block_kernel<float, T>>(), format_, panel, erased(dy), 0,
                       t.depth, std::min(width, outs - column));
            t.overlap = std::max<index_t>(column + width - outs, 0);
            t.set_c(sums + column, outs);
            if (!accumulates) t.addend = nullptr;
            direct_column_kernel_for(format_.vectors_in(width))(t);
        }
    }

    filter_gradient_problem<T> p_;
    panel_format format_;
    int threads_;
    block_grid grid_;
    index_t shares_;
    scratch_layout layout_; // of each thread
    patch_table<T> table_;
    index_t panel_at_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
