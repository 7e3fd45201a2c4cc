// The loops around the GEMM microkernel, in the style of GotoBLAS and BLIS.
//
// Each task owns one block of C, as planned in blocking.hpp. It steps along k one block at a time,
// packs that block of B if the plan says so, and then multiplies each strip of A by each panel of
// B. A is normally read in place. After the last block along k, the epilogue finishes the strip
// while it is still in L1.
//
// To keep compile times down, the driver is a template on the input type only. The output type, the
// bias type and the activation reach it as function pointers.
#pragma once

#include <tessel/backend/cpu/gemm/blocking.hpp>

#include <algorithm>
#include <cstddef>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// The epilogue processes this many columns at a time, a fixed count so that it vectorises.
inline constexpr int finish_width = 16;

/// Applies an activation to `sums`, and stores them in the type and layout of `to`.
using finish_fn = void (*)(const void* activation, const matrix<std::byte>& to,
                           const block_source& sums);

/// The same matrix with its element type erased, and so with strides in bytes.
template <class Byte, class T>
matrix<Byte> in_bytes(const matrix<T>& m) {
    constexpr index_t size = sizeof(T);
    return {reinterpret_cast<Byte*>(m.data), m.row_stride * size, m.column_stride * size,
            m.batch_stride * size};
}

/// Everything that happens to the sums on their way to C, with the types erased.
template <class T>
struct epilogue {
    matrix<std::byte> c; // strides in bytes
    index_t c_size;
    T beta;
    copy_block_fn<T> read_c;

    matrix<const std::byte> bias; // strides in bytes
    index_t bias_size;
    copy_block_fn<T> read_bias;

    bool relu; // the microkernel applies ReLU in registers
    // True if the microkernel can write straight to C: its rows are contiguous, its type is `T`,
    // and there is no activation but ReLU. Otherwise sums go to scratch and through `finish`.
    bool tiles_finish;
    finish_fn finish;
};

template <class In>
class gemm_driver {
    using T = compute_t<In>;

public:
    gemm_driver(const gemm_operands<In>& inputs, const epilogue<T>& output)
        : format_(panel_format::of<In>()), p_(with_plain_columns(inputs, format_)), out_(output),
          plan_(choose_blocking(p_, format_)) {
        pads_ = !plan_.uses_dot_kernel && p_.n < format_.lanes;
        copies_a_ = narrow_float<In> ||
                    (p_.a.column_stride != 1 && (p_.a.row_stride != 1 || plan_.uses_dot_kernel));
        copies_bias_ = out_.bias.data != nullptr &&
                       (pads_ || out_.bias_size != size || out_.bias.column_stride != size);
        out_.tiles_finish = out_.tiles_finish && !pads_;
        if (plan_.reads_b_in_place && !copies_a_ && !copies_bias_ && out_.tiles_finish) return;

        // Lay out each thread's scratch. Parts that this problem does not need take no space.
        const auto reserve = [this](index_t elements) {
            return std::exchange(thread_size_, thread_size_ + round_up(elements, cache_line));
        };
        const index_t columns = plan_.columns.longest_of(plan_.columns.blocks());
        sums_stride_ = round_up(columns + format_.width, finish_width);
        const index_t sum_rows =
            p_.k > plan_.depth ? ceil_div(p_.m, plan_.rows.blocks()) : most_tile_rows;
        a_at_ = reserve(copies_a_ ? most_tile_rows * most_depth() : 0);
        b_at_ = reserve(most_copied_columns(columns) * most_depth());
        bias_at_ = reserve(copies_bias_ ? sums_stride_ : 0);
        sums_at_ = reserve(out_.tiles_finish ? 0 : sum_rows * sums_stride_);
    }

    std::size_t scratch_bytes() const { return thread_size_ * plan_.threads * sizeof(T); }

    void run(void* scratch, const void* activation) const {
        const index_t tasks = p_.batches * plan_.rows.blocks() * plan_.columns.blocks();
        parallel_tasks(tasks, plan_.threads, [=, this](index_t index, int thread) {
            // Decode the task number as mixed-radix digits, of which the batch is what remains. The
            // blocks of one share are numbered consecutively, as a thread starts on a consecutive
            // run.
            const auto next_digit = [&index](index_t base) {
                return base == 1 ? 0 : std::exchange(index, index / base) % base;
            };
            const axis_partition& rows = plan_.rows;
            const axis_partition& columns = plan_.columns;
            index_t i = next_digit(rows.blocks_per_share);
            index_t j = next_digit(columns.blocks_per_share);
            i += next_digit(rows.shares) * rows.blocks_per_share;
            j += next_digit(columns.shares) * columns.blocks_per_share;
            const index_t row = rows.start(i);
            const index_t column = columns.start(j);
            run_task({index, row, rows.start(i + 1) - row, column, columns.start(j + 1) - column,
                      static_cast<T*>(scratch) + thread * thread_size_, activation});
        });
    }

private:
    static constexpr index_t size = sizeof(T);

    struct task {
        index_t batch;
        index_t row;
        index_t rows;
        index_t column;
        index_t columns;
        T* scratch;
        const void* activation;
    };

    /// The greatest depth of a block. The dot-product kernel needs at least a vector, so its last
    /// block absorbs a remainder shorter than that.
    index_t most_depth() const { return plan_.depth + (plan_.uses_dot_kernel ? format_.lanes : 0); }

    /// How many columns of B the packing buffer must hold, for a block that has `columns`.
    index_t most_copied_columns(index_t columns) const {
        if (plan_.uses_dot_kernel) return plan_.reads_b_in_place ? 0 : columns;
        if (plan_.reads_b_in_place) return narrow_float<In> ? format_.width : 0;
        return sums_stride_;
    }

    void run_task(const task& job) const {
        if (job.rows == 0 || job.columns == 0) return;
        tile<T> t{};
        t.alpha = static_cast<T>(p_.alpha);
        index_t k = 0;
        do {
            t.depth = p_.k - k <= most_depth() ? p_.k - k : plan_.depth;
            // The first block along k applies the bias and beta, later ones add to its sums, and
            // the last applies ReLU.
            t.bias = k == 0 ? prepare_bias(job) : nullptr;
            t.beta = k == 0 ? out_.beta : 1;
            t.relu = out_.relu && k + t.depth == p_.k;
            pack_b(job, k, t.depth);
            for (index_t row = 0; row < job.rows;) row += run_strips(job, row, k, t);
            k += t.depth;
        } while (k < p_.k);
    }

    const T* prepare_bias(const task& job) const {
        if (out_.bias.data == nullptr) return nullptr;
        const std::byte* const bias = out_.bias.at(0, 0, job.column);
        if (!copies_bias_) return reinterpret_cast<const T*>(bias);
        copy_padded(out_.read_bias, job.scratch + bias_at_, format_.in_whole_vectors(job.columns),
                    {bias, 0, out_.bias.column_stride / out_.bias_size, 1, job.columns});
        return job.scratch + bias_at_;
    }

    /// The panel of B that starts at row `k` and at the task's column `column`.
    matrix<const In> panel_of_b(const task& job, index_t column, index_t k) const {
        const index_t first = job.column + column;
        if (!p_.b_is_packed)
            return {p_.b.at(job.batch, k, first), p_.b.row_stride, p_.b.column_stride};
        const index_t width = format_.stored_width(p_.n - first);
        return {p_.b.data + first * p_.k + k * width, width, 1};
    }

    /// The first of the task's columns that is packed into scratch; earlier ones are read in place.
    /// A partial panel of a 16-bit B is always packed, as its microkernels exist only at full
    /// width.
    index_t first_copied_column(const task& job) const {
        if (!plan_.reads_b_in_place) return 0;
        return narrow_float<In> && !plan_.uses_dot_kernel ? job.columns & -format_.width
                                                          : job.columns;
    }

    /// Packs rows [k, k + depth) of the task's block of B into scratch, in the compute type.
    void pack_b(const task& job, index_t k, index_t depth) const {
        const index_t first = first_copied_column(job);
        if (first == job.columns) return;
        T* const copy = job.scratch + b_at_;
        const matrix<const In> b = panel_of_b(job, 0, k);
        if (plan_.uses_dot_kernel) {
            return read_input_(copy, most_depth(),
                               {b.data, b.column_stride, b.row_stride, job.columns, depth});
        }
        if (pads_) {
            return copy_padded(read_input_, copy, format_.lanes,
                               {b.data, b.row_stride, b.column_stride, depth, job.columns});
        }
        // A row-major B is packed in bands of a few rows across all the panels, so that each row is
        // read sequentially. Packing one whole panel at a time would jump from row to row.
        const index_t band = !p_.b_is_packed && b.column_stride == 1 ? 32 : depth;
        for (index_t row = 0; row < depth; row += band) {
            for (index_t j = first; j < job.columns; j += format_.width) {
                const index_t width = format_.stored_width(job.columns - j);
                pack_panel(read_input_, format_, copy + (j - first) * depth + row * width,
                           panel_of_b(job, j, k + row), std::min(band, depth - row),
                           p_.b_is_packed ? width : std::min(width, job.columns - j));
            }
        }
    }

    int most_rows() const {
        if (plan_.uses_dot_kernel) return stored_dots_->most_rows;
        return plan_.reads_b_in_place ? microkernel_table<T, In>::most_rows : most_tile_rows;
    }

    /// Multiplies the next strip of A, which starts at the task's `row`, by the block of B. A
    /// shallow block may take several strips at once. Returns the number of rows done.
    index_t run_strips(const task& job, index_t row, index_t k, tile<T> t) const {
        const index_t rows_left = job.rows - row;
        const int height = tile_height(rows_left, most_rows());
        // A shallow tile has so little arithmetic that the cost of a call shows. One call then
        // computes several tiles, one below another, and their panel of B stays in L1.
        const bool is_shallow = t.depth <= 128 && !plan_.uses_dot_kernel && !copies_a_;
        const bool repeats = is_shallow && out_.tiles_finish && height == most_tile_rows;
        t.repeats = repeats ? std::min<index_t>(full_height_tiles(rows_left), 8) : 1;
        t.prefetches = is_shallow && p_.a.column_stride == 1 && job.rows >= 256;
        prepare_a(t, job, row, height, k);

        matrix<std::byte> c = out_.c;
        c.data = c.at(job.batch, job.row + row, job.column);
        if (out_.tiles_finish) {
            t.c = reinterpret_cast<T*>(c.data);
            t.c_row_stride = c.row_stride / size;
        } else {
            t.c_row_stride = sums_stride_;
            t.c = job.scratch + sums_at_ + (p_.k > plan_.depth ? row * sums_stride_ : 0);
            if (k == 0 && out_.beta != 0) {
                copy_padded(out_.read_c, t.c, sums_stride_,
                            {c.data, c.row_stride / out_.c_size, c.column_stride / out_.c_size,
                             height, job.columns});
            }
        }
        plan_.uses_dot_kernel ? run_dots(job, height, k, t) : run_tiles(job, height, k, t);
        if (!out_.tiles_finish && k + t.depth == p_.k) {
            out_.finish(job.activation, c, {t.c, t.c_row_stride, 1, height, job.columns});
        }
        return height * t.repeats;
    }

    /// Points the tile at its strip of A, after copying it to scratch if its type or layout
    /// requires.
    void prepare_a(tile<T>& t, const task& job, index_t row, int height, index_t k) const {
        const In* const a = p_.a.at(job.batch, job.row + row, k);
        if (copies_a_) {
            t.set_a(job.scratch + a_at_, most_depth(), 1);
            read_input_(job.scratch + a_at_, t.a_row_stride,
                        {a, p_.a.row_stride, p_.a.column_stride, height, t.depth});
        } else {
            t.set_a(reinterpret_cast<const T*>(a), p_.a.row_stride, p_.a.column_stride);
        }
    }

    void run_dots(const task& job, int height, index_t k, tile<T> t) const {
        if (plan_.reads_b_in_place) {
            t.b = panel_of_b(job, 0, k).data;
            t.b_panel_stride = p_.b.column_stride;
            return stored_dots_->by_rows[height - 1](t, job.columns);
        }
        t.b = job.scratch + b_at_;
        t.b_panel_stride = most_depth();
        copied_dots_->by_rows[height - 1](t, job.columns);
    }

    /// Runs the microkernel on each panel of the block of B, from left to right.
    void run_tiles(const task& job, int height, index_t k, tile<T> t) const {
        const index_t first_copied = first_copied_column(job);
        const index_t wide = wide_vectors * format_.lanes;
        for (index_t j = 0, width = 0; j < job.columns; j += width) {
            width = format_.stored_width(job.columns - j);
            t.overlap = pads_ ? 0 : static_cast<int>(std::max<index_t>(j + width - job.columns, 0));
            const index_t last_vector = format_.vectors_in(width) - 1;
            microkernel_fn<T> kernel = nullptr;
            if (j >= first_copied) {
                t.b = job.scratch + b_at_ + (j - first_copied) * t.depth;
                t.b_step = width;
                kernel = copied_tiles_->by_size[height - 1][last_vector];
            } else {
                const matrix<const In> panel = panel_of_b(job, j, k);
                t.b = panel.data;
                t.b_step = panel.row_stride;
                t.b_panel_stride = format_.width * (p_.b_is_packed ? p_.k : 1);
                t.b_overlap = p_.b_is_packed ? 0 : t.overlap;
                kernel = stored_tiles_->by_size[height - 1][last_vector];
                if (height == 1 && j + wide <= first_copied) {
                    kernel = stored_tiles_->wide_row;
                    width = wide;
                }
            }
            kernel(t);
            t.c += width;
            if (t.bias != nullptr) t.bias += width;
        }
    }

    panel_format format_;
    gemm_operands<In> p_;
    epilogue<T> out_;
    blocking plan_;
    // "Stored" kernels read B in its own type, and "copied" ones read the packed copy in scratch.
    const microkernel_table<T, In>* stored_tiles_ = &microkernel_table<T, In>::get();
    const microkernel_table<T, T>* copied_tiles_ = &microkernel_table<T, T>::get();
    const dot_table<T, In>* stored_dots_ = &dot_table<T, In>::get();
    const dot_table<T, T>* copied_dots_ = &dot_table<T, T>::get();
    copy_block_fn<T> read_input_ = best_kernel<copy_block_kernel<T, In>>();
    bool pads_; // C is narrower than a vector, so B and the bias are padded with zeros
    bool copies_a_;
    bool copies_bias_;
    // The size of each thread's scratch and the offsets of its parts, in elements.
    index_t thread_size_ = 0;
    index_t sums_stride_ = 0;
    index_t a_at_ = 0;
    index_t b_at_ = 0;
    index_t bias_at_ = 0;
    index_t sums_at_ = 0;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
