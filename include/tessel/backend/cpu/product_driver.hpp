// Walks the blocks of a product. It is compiled once for each input type: the output's type, the
// bias's type and the activation reach it as function pointers.
#pragma once

#include <tessel/backend/cpu/product_blocking.hpp>

#include <algorithm>
#include <cstddef>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Sums are finished in runs of this many columns.
inline constexpr int finish_width = 16;

template <class T>
struct epilogue {
    matrix<std::byte> c; // strides in bytes
    index_t c_size;
    T beta;
    copy_block_fn<T> read_c;

    matrix<const std::byte> bias; // strides in bytes
    index_t bias_size;
    copy_block_fn<T> read_bias;

    bool relu;         // applied in registers
    bool tiles_finish; // nothing else is to be applied, and c holds rows of `T`
    /// Applies the activation to `sums`, and stores them at `to` in c's type and layout.
    void (*finish)(const void* activation, const matrix<std::byte>& to, const block_source& sums);
};

template <class In>
class product_driver {
    using T = compute_t<In>;

public:
    product_driver(const factors<In>& inputs, const epilogue<T>& output)
        : p_(inputs), out_(output), format_(panel_format::of<In>()),
          plan_(choose_blocking(inputs, format_)) {
        const bool ragged = p_.n % format_.lanes != 0;
        copies_a_ = narrow_float<In> || (p_.a.column_stride != 1 && p_.a.row_stride != 1);
        copies_bias_ = out_.bias.data != nullptr &&
                       (ragged || out_.bias_size != size || out_.bias.column_stride != size);
        const auto reserve = [this](index_t elements) {
            return std::exchange(seat_size_, seat_size_ + round_up(elements, cache_line));
        };
        const bool copies_last_panel =
            p_.n % format_.width != 0 && (narrow_float<In> || !p_.b_is_packed);
        const index_t b_columns = copies_last_panel ? format_.width : 0;
        const index_t sum_rows = p_.k > plan_.depth ? plan_.rows : most_tile_rows;
        a_at_ = reserve(copies_a_ ? most_tile_rows * plan_.depth : 0);
        b_at_ = reserve((plan_.reads_b_in_place ? b_columns : plan_.columns) * plan_.depth);
        bias_at_ = reserve(copies_bias_ ? plan_.columns : 0);
        sums_at_ = reserve(ragged || !out_.tiles_finish ? sum_rows * sums_stride() : 0);
    }

    std::size_t scratch_bytes() const { return seat_size_ * plan_.threads * sizeof(T); }

    void run(void* scratch, const void* activation) const {
        const index_t blocks = plan_.row_blocks * plan_.column_blocks;
        parallel_tasks(p_.batches * blocks, plan_.threads, [&](index_t index, int seat) {
            const index_t row = index % plan_.row_blocks * plan_.rows;
            const index_t column = index % blocks / plan_.row_blocks * plan_.columns;
            run_task({index / blocks, row, std::min(plan_.rows, p_.m - row), column,
                      std::min(plan_.columns, p_.n - column),
                      static_cast<T*>(scratch) + seat * seat_size_, activation});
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

    index_t sums_stride() const { return round_up(plan_.columns, finish_width); }

    void run_task(const task& job) const {
        tile<T> t{};
        t.alpha = static_cast<T>(p_.alpha);
        index_t k = 0;
        do {
            t.depth = std::min(plan_.depth, p_.k - k);
            t.bias = k == 0 ? prepare_bias(job) : nullptr;
            t.beta = k == 0 ? out_.beta : 1;
            t.relu = out_.relu && k + t.depth == p_.k;
            copy_panels(job, k, t.depth);
            for (index_t row = 0; row < job.rows;) row += run_strip(job, row, k, t);
            k += plan_.depth;
        } while (k < p_.k);
    }

    const T* prepare_bias(const task& job) const {
        if (out_.bias.data == nullptr) return nullptr;
        const std::byte* const bias = out_.bias.at(0, 0, job.column);
        if (!copies_bias_) return reinterpret_cast<const T*>(bias);
        fill_panel(out_.read_bias, job.scratch + bias_at_, round_up(job.columns, format_.lanes),
                   {bias, 0, out_.bias.column_stride / out_.bias_size, 1, job.columns});
        return job.scratch + bias_at_;
    }

    /// Where the panel at `column` of the task lies in b, from row `k` on.
    block_source panel_of_b(const task& job, index_t column, index_t k, index_t depth) const {
        const index_t first = job.column + column;
        if (p_.b_is_packed) {
            const index_t width = format_.stored_width(p_.n - first);
            return {p_.b.data + first * p_.k + k * width, width, 1, depth, width};
        }
        return {p_.b.at(job.batch, k, first), p_.b.row_stride, p_.b.column_stride, depth,
                std::min(format_.width, p_.n - first)};
    }

    /// The task's panels from this column on are read from copies.
    index_t first_copied_column(const task& job) const {
        if (!plan_.reads_b_in_place) return 0;
        if (p_.b_is_packed && !narrow_float<In>) return job.columns;
        return job.columns - job.columns % format_.width;
    }

    void copy_panels(const task& job, index_t k, index_t depth) const {
        T* panel = job.scratch + b_at_;
        for (index_t j = first_copied_column(job); j < job.columns; j += format_.width) {
            fill_panel(read_input_, panel, format_.stored_width(job.columns - j),
                       panel_of_b(job, j, k, depth));
            panel += format_.width * depth;
        }
    }

    /// Multiplies a strip of a, from the task's `row` on, by the block of b. Gives its height.
    int run_strip(const task& job, index_t row, index_t k, tile<T> t) const {
        const index_t rows_left = job.rows - row;
        const int height =
            tile_height(narrow_float<In> && plan_.reads_b_in_place ? std::min<index_t>(rows_left, 4)
                                                                   : rows_left);
        aim_at_a(t, job, row, height, k);

        matrix<std::byte> c = out_.c;
        c.data = c.at(job.batch, job.row + row, job.column);
        if (out_.tiles_finish && job.columns % format_.lanes == 0) {
            t.c = reinterpret_cast<T*>(c.data);
            t.c_row_stride = c.row_stride / size;
            run_tiles(job, height, k, t);
            return height;
        }
        t.c_row_stride = sums_stride();
        t.c = job.scratch + sums_at_ + (p_.k > plan_.depth ? row * t.c_row_stride : 0);
        if (k == 0 && out_.beta != 0) {
            fill_panel(out_.read_c, t.c, t.c_row_stride,
                       {c.data, c.row_stride / out_.c_size, c.column_stride / out_.c_size, height,
                        job.columns});
        }
        run_tiles(job, height, k, t);
        if (k + t.depth == p_.k) {
            out_.finish(job.activation, c, {t.c, t.c_row_stride, 1, height, job.columns});
        }
        return height;
    }

    void aim_at_a(tile<T>& t, const task& job, index_t row, int height, index_t k) const {
        const In* const a = p_.a.at(job.batch, job.row + row, k);
        if (copies_a_) {
            t.a = job.scratch + a_at_;
            t.a_row_stride = plan_.depth;
            t.a_step = 1;
            read_input_(job.scratch + a_at_, plan_.depth,
                        {a, p_.a.row_stride, p_.a.column_stride, height, t.depth});
        } else {
            t.a = reinterpret_cast<const T*>(a);
            t.a_row_stride = p_.a.row_stride;
            t.a_step = p_.a.column_stride;
            t.fetches_ahead = t.depth <= 128 && t.a_step == 1 && job.rows >= 256;
        }
    }

    void run_tiles(const task& job, int height, index_t k, tile<T> t) const {
        const index_t first_copied = first_copied_column(job);
        const index_t wide = wide_vectors * format_.lanes;
        for (index_t j = 0, width = 0; j < job.columns; j += width) {
            width = format_.stored_width(job.columns - j);
            const index_t last_vector =
                width == format_.width ? vectors_ - 1 : width / format_.lanes - 1;
            tile_fn<T> kernel = nullptr;
            if (j >= first_copied) {
                t.b = job.scratch + b_at_ + (j - first_copied) * t.depth;
                t.b_step = width;
                kernel = copied_tiles_->by_size[height / 2][last_vector];
            } else {
                const block_source panel = panel_of_b(job, j, k, t.depth);
                t.b = panel.data;
                t.b_step = panel.row_stride;
                t.b_panel_stride = format_.width * (p_.b_is_packed ? p_.k : 1);
                kernel = stored_tiles_->by_size[height / 2][last_vector];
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

    factors<In> p_;
    epilogue<T> out_;
    panel_format format_;
    blocking plan_;
    index_t vectors_ = format_.width / format_.lanes;
    const tile_table<T, In>* stored_tiles_ = &tile_table<T, In>::get();
    const tile_table<T, T>* copied_tiles_ = &tile_table<T, T>::get();
    copy_block_fn<T> read_input_ = compiled<copy_block_kernel<T, In>>();
    bool copies_a_;
    bool copies_bias_;
    // Each thread's scratch, in elements.
    index_t seat_size_ = 0;
    index_t a_at_;
    index_t b_at_;
    index_t bias_at_;
    index_t sums_at_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
