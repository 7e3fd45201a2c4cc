// The loops around the GEMM microkernel, in the style of GotoBLAS and BLIS.
//
// Each task owns one block of C, as planned in blocking.hpp. It steps along k one block at a time,
// packs that block of B if the plan says so, and then multiplies each strip of A by each panel of
// B. A is read in place if the microkernel can do that. After the last block along k, the epilogue
// finishes the strip while it is still in L1.
//
// To keep compile times down, the driver is a template only on the type of the results, float or
// double. The microkernel, the other types and the activation reach it as function pointers.
#pragma once

#include <tessel/backend/cpu/gemm/blocking.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T>
class gemm_driver {
public:
    TESSEL_OUTLINE gemm_driver(const microkernel<T>& kernel, const gemm_factors& factors,
                               const epilogue<T>& output, int most_threads = max_threads)
        : kernel_(&kernel), format_(kernel.format), p_(factors), out_(output) {
        normalize(p_, out_, format_.lanes);
        plan_ = choose_blocking(p_, kernel, most_threads);
        tiles_ = plan_.reads_b_in_place && !plan_.uses_dot_kernel ? in_place_tiles(p_, kernel)
                                                                  : kernel.tiles;
        dots_ = plan_.reads_b_in_place ? kernel.dots.plain : kernel.dots.copied;
        pads_ = !plan_.uses_dot_kernel && p_.n < format_.lanes;
        copies_a_ = !can_read_a_in_place();
        if (!tiles_can_finish()) out_.needs = finishing::more;
        lay_out_scratch();
    }

    std::size_t scratch_bytes() const { return thread_size_ * plan_.threads * sizeof(T); }

    TESSEL_OUTLINE void run(void* scratch, const void* activation) const {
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

    bool spans_panels() const { return tiles_->spans_panels && !plan_.uses_dot_kernel; }
    bool is_transposed() const { return tiles_ == kernel_->transposed_tiles; }

    /// Whether the kernels that read B in place convert it. They exist only at full width.
    bool converts_b() const { return tiles_ != kernel_->tiles && !is_transposed(); }

    bool can_read_a_in_place() const {
        const any_matrix& a = p_.a;
        if (!kernel_->reads_a_in_place || is_transposed()) return false;
        if (tiles_->spans_panels) return a.column_stride == 1 && !plan_.uses_dot_kernel;
        if (format_.group == 1)
            return a.column_stride == 1 || (a.row_stride == 1 && !plan_.uses_dot_kernel);
        const bool has_whole_words = ((p_.k | a.row_stride | a.batch_stride) % format_.group == 0);
        return a.column_stride == 1 && has_whole_words &&
               reinterpret_cast<std::uintptr_t>(a.data) % size == 0;
    }

    bool tiles_can_finish() const {
        if (pads_) return false;
        if (out_.needs == finishing::nothing) return out_.c.column_stride == size;
        return kernel_->stores_bfloat16 && !plan_.uses_dot_kernel &&
               out_.c.column_stride == sizeof(bfloat16);
    }

    /// Whether a strip has sums in scratch at any time, which may be its addend.
    bool keeps_sums() const {
        if (out_.needs == finishing::rounding_to_bfloat16)
            return out_.beta != 0 || p_.k > plan_.depth;
        return out_.needs == finishing::more;
    }

    /// A shallow tile has so little arithmetic that the cost of a call shows.
    bool is_shallow() const {
        return format_.in_words(plan_.depth) <= 128 && !plan_.uses_dot_kernel;
    }

    bool must_copy(const epilogue_input<T>& input) const {
        return input.data != nullptr && (pads_ || !input.is_plain());
    }

    /// Places the parts of each thread's scratch. Those that this problem does not need take no
    /// space.
    void lay_out_scratch() {
        const auto reserve = [this](index_t elements) {
            return std::exchange(thread_size_, thread_size_ + round_up(elements, cache_line));
        };
        const index_t columns = plan_.columns.longest_of(plan_.columns.blocks());
        const index_t tallest =
            plan_.uses_dot_kernel ? dots_->most_rows : kernel_->tiles->most_rows;
        const index_t sum_rows =
            p_.k > plan_.depth ? plan_.rows.longest_of(plan_.rows.blocks()) : tallest;
        sums_stride_ = round_up(columns + format_.width, finish_width);
        // The extra vector keeps the lines in different cache sets, and holds int8's initial sum.
        line_stride_ = format_.stored_depth(most_depth()) + format_.lanes;
        // Several strips of A are copied at once if they are short, or are transposed in squares.
        if (p_.a.column_stride != 1 || is_shallow())
            a_rows_ = std::lcm<index_t>(tallest, finish_width);

        a_at_ =
            reserve(copies_a_ || spans_panels() ? std::max(a_rows_, tallest) * line_stride_ : 0);
        if (plan_.uses_dot_kernel) {
            b_at_ = reserve(
                plan_.reads_b_in_place ? 0 : format_.in_whole_vectors(columns) * line_stride_);
        } else {
            const index_t in_place_edge = converts_b() ? format_.width : 0;
            b_at_ = reserve((plan_.reads_b_in_place ? in_place_edge : sums_stride_) *
                            format_.stored_depth(plan_.depth));
        }
        bias_at_ = reserve(must_copy(out_.bias) ? sums_stride_ : 0);
        scales_at_ = reserve(must_copy(out_.column_scales) ? sums_stride_ : 0);
        sums_at_ = reserve(out_.needs == finishing::nothing ? 0 : sum_rows * sums_stride_);
    }

    /// The greatest depth of a block. The dot-product kernel needs at least a vector, so its last
    /// block absorbs a remainder shorter than that.
    index_t most_depth() const { return plan_.depth + (plan_.uses_dot_kernel ? format_.lanes : 0); }

    void run_task(const task& job) const {
        if (job.rows == 0 || job.columns == 0) return;
        const bool uses_tiles = !plan_.uses_dot_kernel;
        const kernel_scope scope(uses_tiles ? kernel_->enter : nullptr,
                                 uses_tiles ? kernel_->leave : nullptr);
        tile<T> t{};
        t.alpha = out_.alpha;
        t.column_scales = prepare_row(out_.column_scales, job, scales_at_);
        t.row_scale_stride = out_.row_scales.column_stride;
        index_t k = 0;
        do {
            t.depth = p_.k - k <= most_depth() ? p_.k - k : plan_.depth;
            // The first block along k applies the bias and the addend, later ones add to its sums,
            // and the last applies ReLU.
            t.bias = k == 0 ? prepare_row(out_.bias, job, bias_at_) : nullptr;
            t.beta = k == 0 ? out_.beta : 1;
            t.relu = out_.relu && k + t.depth == p_.k;
            pack_b(job, k, t.depth);
            for (index_t row = 0; row < job.rows;) row += run_rows(job, row, k, t);
            k += t.depth;
        } while (k < p_.k);
    }

    /// The task's part of the bias or the columns' scales, in scratch at `offset` if need be.
    const T* prepare_row(const epilogue_input<T>& input, const task& job, index_t offset) const {
        if (input.data == nullptr) return nullptr;
        if (!must_copy(input)) return static_cast<const T*>(input.at(0, 0, job.column));
        copy_padded(input.read, job.scratch + offset, format_.in_whole_vectors(job.columns),
                    input.block(0, 0, job.column, 1, job.columns));
        return job.scratch + offset;
    }

    /// The panel of B that starts at row `k` and at the task's column `column`. If B is packed as
    /// words, the row stride counts words.
    any_matrix panel_of_b(const task& job, index_t column, index_t k) const {
        const index_t first = job.column + column;
        any_matrix panel = p_.b;
        if (!p_.b_is_packed) {
            panel.data = p_.b.at(job.batch, k, first);
            return panel;
        }
        const panel_format& packed = kernel_->packed_format;
        const index_t start = first & -packed.width; // packed panels may be wider than the kernel's
        panel.row_stride = packed.stored_width(p_.n - start);
        panel.column_stride = 1;
        panel.data = panel.at(0, k, start * packed.padded(p_.k) + first - start);
        return panel;
    }

    /// The first of the task's columns that is packed into scratch; earlier ones are read in place.
    index_t first_copied_column(const task& job) const {
        if (!plan_.reads_b_in_place) return 0;
        return converts_b() ? job.columns & -format_.width : job.columns;
    }

    /// Packs rows [k, k + depth) of the task's block of B into scratch.
    void pack_b(const task& job, index_t k, index_t depth) const {
        const index_t first = first_copied_column(job);
        if (first == job.columns) return;
        T* const copy = job.scratch + b_at_;
        const any_matrix b = panel_of_b(job, 0, k);
        if (plan_.uses_dot_kernel) {
            return kernel_->dots.pack_lines(copy, line_stride_,
                                            b.transposed().block(0, 0, 0, job.columns, depth));
        }
        const index_t stored_depth = format_.stored_depth(depth);
        if (pads_) {
            std::fill_n(copy, stored_depth * format_.lanes, T{});
            return kernel_->pack_b(copy, format_.lanes, b.block(0, 0, 0, depth, job.columns));
        }
        // A row-major B is packed in bands of a few rows across all the panels, so that each row is
        // read sequentially. Packing one whole panel at a time would jump from row to row.
        const index_t band = !p_.b_is_packed && b.column_stride == 1 ? format_.padded(32) : depth;
        for (index_t row = 0; row < depth; row += band) {
            for (index_t j = first; j < job.columns; j += format_.width) {
                const index_t width = format_.stored_width(job.columns - j);
                pack_panel(kernel_->pack_b, format_,
                           copy + (j - first) * stored_depth + format_.in_words(row) * width,
                           panel_of_b(job, j, k), row, std::min(band, depth - row),
                           p_.b_is_packed ? width : std::min(width, job.columns - j));
            }
        }
    }

    int strip_height(index_t rows_left) const {
        return plan_.uses_dot_kernel ? strip_rows(rows_left, dots_->most_rows, 1)
                                     : tiles_->height(rows_left);
    }

    /// Multiplies the next rows of A, from the task's `row` on, by the block of B. It first copies
    /// them to scratch if their type or layout requires. Returns the number of rows done.
    index_t run_rows(const task& job, index_t row, index_t k, tile<T>& t) const {
        const any_matrix& a = p_.a;
        index_t rows = job.rows - row;
        if (copies_a_ || spans_panels())
            rows = copies_a_ && a_rows_ > 0 ? std::min(rows, a_rows_) : strip_height(rows);
        // AMX loads 16 rows at once, which it may do only from a copy if there are fewer.
        if (copies_a_ || (spans_panels() && rows < tiles_->row_unit)) {
            const auto pack = plan_.uses_dot_kernel ? kernel_->dots.pack_lines
                              : is_transposed()     ? kernel_->pack_transposed_a
                                                    : kernel_->pack_a;
            pack(job.scratch + a_at_, line_stride_,
                 a.block(job.batch, job.row + row, k, rows, t.depth));
            t.set_a(job.scratch + a_at_, line_stride_, 1);
        } else {
            t.set_a(static_cast<const T*>(a.at(job.batch, job.row + row, k)),
                    format_.in_words(a.row_stride), a.column_stride);
            t.a_row_bytes = a.row_stride * a.element_size;
        }
        const T* const first = t.a;
        for (index_t done = 0; done < rows; done += t.rows * t.repeats) {
            t.a = first + done * t.a_row_stride;
            size_strips(job, rows - done, t);
            run_strips(job, row + done, k, t);
        }
        return rows;
    }

    /// One call computes several shallow tiles, one below another, and their panel of B stays in
    /// L1.
    void size_strips(const task& job, index_t rows_left, tile<T>& t) const {
        t.rows = strip_height(rows_left);
        const bool repeats =
            is_shallow() && tiles_->can_repeat && t.rows == tiles_->most_rows && !keeps_sums();
        t.repeats = repeats ? std::min<index_t>(tiles_->full_height_tiles(rows_left), 8) : 1;
        t.prefetches = is_shallow() && t.a_step == 1 && job.rows >= 256;
    }

    /// Computes the tile's rows of C, which start at the task's `row`, across the block of B.
    void run_strips(const task& job, index_t row, index_t k, tile<T> t) const {
        matrix<std::byte> c = out_.c;
        c.data = c.at(job.batch, job.row + row, job.column);
        if (out_.needs == finishing::nothing) {
            t.set_c(reinterpret_cast<T*>(c.data), c.row_stride / size);
        } else {
            t.set_c(job.scratch + sums_at_ + (p_.k > plan_.depth ? row * sums_stride_ : 0),
                    sums_stride_);
        }
        const bool is_last = k + t.depth == p_.k;
        if (is_last && out_.needs == finishing::rounding_to_bfloat16) {
            t.rounded = reinterpret_cast<bfloat16*>(c.data);
            t.rounded_row_stride = c.row_stride / index_t{sizeof(bfloat16)};
        }
        if (k == 0 && out_.beta != 0) prepare_addend(job, row, t);
        if (out_.row_scales.data != nullptr)
            t.row_scales = static_cast<const T*>(out_.row_scales.at(0, 0, job.row + row));
        if (plan_.uses_dot_kernel) {
            run_dots(job, k, t);
        } else if (spans_panels()) {
            run_panels(job, row, k, t);
        } else {
            run_tiles(job, k, t);
        }
        if (is_last && out_.needs == finishing::more) {
            out_.finish(job.activation, c, {t.c, t.c_row_stride, 1, t.rows, job.columns});
        }
    }

    /// Points the tile at the addend, or converts the addend into the tile's C, which it reads by
    /// default.
    void prepare_addend(const task& job, index_t row, tile<T>& t) const {
        const block_source addend = out_.addend.block(job.batch, job.row + row, job.column,
                                                      t.rows * t.repeats, job.columns);
        if (pads_) {
            copy_padded(out_.addend.read, t.c, t.c_row_stride, addend);
        } else if (must_copy(out_.addend)) {
            out_.addend.read(t.c, t.c_row_stride, addend);
        } else {
            t.addend = static_cast<const T*>(addend.data);
            t.addend_row_stride = addend.row_stride;
        }
    }

    void run_dots(const task& job, index_t k, tile<T> t) const {
        if (plan_.reads_b_in_place) {
            t.b = panel_of_b(job, 0, k).data;
            t.b_panel_stride = p_.b.column_stride;
        } else {
            t.b = job.scratch + b_at_;
            t.b_panel_stride = line_stride_ * format_.group;
        }
        dots_->by_rows[t.rows - 1](t, job.columns);
    }

    /// Runs the microkernel on each panel of the block of B, from left to right.
    void run_tiles(const task& job, index_t k, tile<T> t) const {
        const index_t first_copied = first_copied_column(job);
        const index_t wide = wide_vectors * format_.lanes;
        for (index_t j = 0, width = 0; j < job.columns; j += width) {
            width = format_.stored_width(job.columns - j);
            t.overlap = pads_ ? 0 : static_cast<int>(std::max<index_t>(j + width - job.columns, 0));
            tile_fn<T> kernel = nullptr;
            if (j >= first_copied) {
                t.b = job.scratch + b_at_ + (j - first_copied) * format_.stored_depth(t.depth);
                t.b_step = width;
                t.b_overlap = 0;
                kernel = kernel_->tiles->sized(t.rows, format_.vectors_in(width));
            } else {
                const any_matrix panel = panel_of_b(job, j, k);
                t.b = panel.data;
                t.b_step = panel.row_stride;
                t.b_panel_stride =
                    format_.width * (p_.b_is_packed ? format_.stored_depth(p_.k) : 1);
                t.b_overlap = p_.b_is_packed ? 0 : t.overlap;
                kernel = tiles_->sized(t.rows, format_.vectors_in(width));
                if (t.rows == 1 && j + wide <= first_copied && tiles_->wide_row != nullptr) {
                    kernel = tiles_->wide_row;
                    width = wide;
                }
            }
            kernel(t);
            t.move_right(width);
        }
    }

    /// The same for kernels that take all the full panels in one call.
    void run_panels(const task& job, index_t row, index_t k, tile<T> t) const {
        const index_t uncached_bytes = 512 << 10; // a larger A or C is not expected in L2
        const bool has_next_strip = row + t.rows < job.rows && p_.a.column_stride == 1 &&
                                    p_.m * p_.k * p_.a.element_size > uncached_bytes;
        t.next_a = has_next_strip ? p_.a.at(job.batch, job.row + row + t.rows, k) : nullptr;
        t.next_a_row_bytes = p_.a.row_stride * p_.a.element_size;
        t.prefetches =
            p_.m * std::abs(out_.c.row_stride) > uncached_bytes && out_.needs != finishing::more;
        if (plan_.prefetches_b) prefetch_next_panels(job, row, t);
        const index_t stored_depth = format_.stored_depth(t.depth);
        for (index_t j = 0, width = 0; j < job.columns; j += t.panels * width) {
            width = format_.stored_width(job.columns - j);
            t.panels = std::max<index_t>((job.columns - j) / format_.width, 1);
            t.overlap = pads_ ? 0 : static_cast<int>(std::max<index_t>(j + width - job.columns, 0));
            t.b_step = width;
            if (plan_.reads_b_in_place) {
                t.b = panel_of_b(job, j, k).data;
                t.b_panel_stride =
                    is_transposed() ? p_.b.column_stride : width * format_.stored_depth(p_.k);
            } else {
                t.b = job.scratch + b_at_ + j * stored_depth;
                t.b_panel_stride = width * stored_depth;
            }
            tiles_->sized(t.rows, format_.vectors_in(width))(t);
            t.move_right(t.panels * width);
            t.next_a = nullptr;
            t.ahead_lines = 0;
        }
    }

    /// Has the strip at the task's `row` prefetch its share of the next block of B, which follows
    /// this one in memory. A strip that is the only one need only stay a panel ahead.
    void prefetch_next_panels(const task& job, index_t row, tile<T>& t) const {
        const index_t column_bytes =
            (p_.b_is_packed ? kernel_->packed_format.padded(p_.k) : p_.b.column_stride) *
            p_.b.element_size;
        const index_t strips = ceil_div(job.rows, tiles_->most_rows);
        const index_t lines_per_step =
            format_.width * format_.depth_unit * p_.b.element_size / cache_line;
        t.ahead = panel_of_b(job, 0, 0).data;
        t.ahead_lines = ceil_div(lines_per_step, strips * amx_prefetch_streams);
        t.ahead_offset = strips == 1 && plan_.reads_b_in_place
                             ? format_.width * column_bytes
                             : job.columns * column_bytes *
                                   (lines_per_step + row / tiles_->most_rows * t.ahead_lines *
                                                         amx_prefetch_streams) /
                                   lines_per_step;
    }

    const microkernel<T>* kernel_;
    panel_format format_;
    gemm_factors p_;
    epilogue<T> out_;
    blocking plan_;
    const tile_table<T>* tiles_; // for the columns of B that are read in place, if there are any
    const dot_table<T>* dots_;
    bool pads_; // C is narrower than a vector, so B and the bias are padded with zeros
    bool copies_a_;
    index_t a_rows_ = 0; // how many rows of A are copied at once, or 0 for one strip
    // The size of each thread's scratch, and the strides and offsets of its parts, in elements.
    index_t thread_size_ = 0;
    index_t line_stride_ = 0; // between copied rows of A, or columns of B for the dot products
    index_t sums_stride_ = 0;
    index_t a_at_ = 0;
    index_t b_at_ = 0;
    index_t bias_at_ = 0;
    index_t scales_at_ = 0;
    index_t sums_at_ = 0;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
