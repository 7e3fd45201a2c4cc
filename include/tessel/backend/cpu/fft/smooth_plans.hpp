// Complex transforms of columns, and of the rows that `row_plan` does not take, whose length has
// only small prime factors. The passes need a column for each SIMD lane, and these plans are the
// three ways to find them.
#pragma once

#include <tessel/backend/cpu/fft/column_passes.hpp>
#include <tessel/backend/cpu/fft/plan.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// Lines that are the columns of a matrix already. It may work in place.
class columns_plan final : public plan {
public:
    columns_plan(const kernel_set& set, index_t length)
        : plan(set), passes_(set, length, /*columns=*/128, /*lines=*/length < 1024 ? 2 : 8) {
        takes_columns = true;
        group = passes_.tile_columns();
        table_bytes = passes_.table_bytes();
        shared_bytes = passes_.scratch_bytes();
    }

    void run(const line_batch& b) const override {
        const lookahead ahead{b.ahead.read * passes_.rows_ahead(),
                              b.ahead.write * passes_.rows_ahead()};
        for (index_t first = 0; first < b.count; first += group) {
            const index_t at = first * kernels.size;
            passes_.run(b.to.from(0, at), b.from.from(0, at), std::min(group, b.count - first),
                        b.inverse, b.scale, b.scratch, ahead);
        }
    }

private:
    column_passes passes_;
};

/// Short rows, which are transposed to columns and back.
class transposing_plan final : public plan {
public:
    transposing_plan(const kernel_set& set, index_t length, bool has_many)
        : plan(set),
          passes_(set, length, has_many ? std::max(set.lanes, 512 / length) : 1, /*lines=*/1) {
        group = passes_.tile_columns();
        table_bytes = passes_.table_bytes();
        shared_bytes = passes_.scratch_bytes();
    }

    void run(const line_batch& b) const override {
        for (index_t first = 0; first < b.count; first += group) {
            const index_t count = std::min(group, b.count - first), length = passes_.length();
            const byte_rows points = passes_.input_buffer(b.scratch, count);
            const byte_rows results = passes_.output_buffer(b.scratch, count);
            if ((count & (kernels.lanes - 1)) != 0)
                std::memset(points.data, 0, static_cast<std::size_t>(length * points.stride));
            transpose_operands in{points, b.from.from(first), count, length};
            transpose_operands out{b.to.from(first), results, length, count};
            in.ahead.read = b.ahead.read;
            out.ahead.write = b.ahead.write;
            kernels.transpose(&in);
            passes_.run_tile(results, points, count, b.inverse, b.scale, b.scratch);
            kernels.transpose(&out);
        }
    }

private:
    column_passes passes_;
};

/// Bailey's four steps, which take one row as a matrix: transform its columns, turn element (i, j)
/// by i j / length of a circle, transpose, and transform the columns again. The first three are
/// done tile by tile, from the source to the target, and the last in place. So a row of any length
/// goes through memory only twice.
class four_step_plan final : public plan {
public:
    TESSEL_OUTLINE four_step_plan(const kernel_set& set, index_t rows, index_t columns)
        : plan(set), first_(set, rows, columns, tile_lines(set, rows * columns)),
          second_(set, columns, rows, tile_lines(set, rows * columns)),
          padded_rows_(round_up(rows, set.lanes)) {
        // A table of all the angles saves four operations on each vector, while it stays in L1.
        const index_t vectors = ceil_div(columns, set.lanes);
        const bool is_factored = rows * columns * set.size > tile_bytes / 2;
        const index_t stored_vectors = is_factored ? 1 : vectors;
        const unit_roots roots(rows * columns);
        angles_ = table(stored_vectors * padded_rows_ * 2 * set.lanes, set.size);
        for (index_t i = 0; i < stored_vectors * padded_rows_; ++i) {
            for (index_t lane = 0; lane < set.lanes; ++lane) {
                const exact_root z =
                    roots(i % padded_rows_ * (i / padded_rows_ * set.lanes + lane));
                angles_.set(2 * i * set.lanes + lane, {z.cosine, z.cosine});
                angles_.set((2 * i + 1) * set.lanes + lane, {z.sine, z.sine});
            }
        }
        if (is_factored) {
            offsets_ = table(vectors * padded_rows_, set.size);
            for (index_t i = 0; i < vectors * padded_rows_; ++i)
                offsets_.set(i, roots(i % padded_rows_ * (i / padded_rows_ * set.lanes)));
        }
        table_bytes =
            first_.table_bytes() + second_.table_bytes() + angles_.bytes() + offsets_.bytes();
        bytes_per_thread = std::max(first_.scratch_bytes(), second_.scratch_bytes());
        first_tiles_ = ceil_div(columns, first_.tile_columns());
        second_tiles_ = ceil_div(rows, second_.tile_columns());
    }

    void run(const line_batch& b) const override {
        const index_t rows = first_.length(), columns = second_.length();
        // A row that fits in L2 is fetched while an earlier one is transformed. Of a longer one,
        // each step fetches the next rows of its tile, as a whole tile would not stay in the
        // cache's few sets that a column maps to.
        lookahead first_ahead{b.ahead.read, 0}, second_ahead{b.ahead.write, 0};
        if (rows * columns * kernels.size >= far_bytes) {
            first_ahead = {first_.rows_ahead() * columns * kernels.size, index_t{4} * cache_line};
            second_ahead.read = second_ahead.write = second_.rows_ahead() * rows * kernels.size;
        }
        for (index_t line = 0; line < b.count; ++line) {
            const byte_rows from{b.from[line], columns * kernels.size};
            const byte_rows to{b.to[line], rows * kernels.size};
            share_tasks(first_tiles_, b.threads, [&](index_t tile, int thread) {
                const index_t first = tile * first_.tile_columns();
                first_steps(to, from, first, std::min(first_.tile_columns(), columns - first),
                            b.inverse, scratch_of(thread, b.scratch, bytes_per_thread),
                            first_ahead);
            });
            share_tasks(second_tiles_, b.threads, [&](index_t tile, int thread) {
                const index_t first = tile * second_.tile_columns();
                const byte_rows part = to.from(0, first * kernels.size);
                second_.run(part, part, std::min(second_.tile_columns(), rows - first), b.inverse,
                            b.scale, scratch_of(thread, b.scratch, bytes_per_thread), second_ahead);
            });
        }
    }

private:
    /// From this size on, a row's two copies and its tables outgrow L2, or threads share it.
    static constexpr index_t far_bytes = 512 << 10;

    static index_t tile_lines(const kernel_set& set, index_t length) {
        return length * set.size < far_bytes ? 1 : length * set.size < 8 * far_bytes ? 2 : 8;
    }

    void first_steps(const byte_rows& to, const byte_rows& from, index_t first, index_t count,
                     bool inverse, std::byte* scratch, lookahead ahead) const {
        const index_t rest = count & (kernels.lanes - 1), whole = count - rest;
        if (whole > 0) {
            const byte_rows results = first_.output_buffer(scratch, whole);
            first_.run_tile(results, from.from(0, first * kernels.size), whole, inverse, 1, scratch,
                            {ahead.read, 0});
            turn_and_transpose(to, results, first, whole, inverse, ahead.write);
        }
        if (rest > 0) {
            const byte_rows edge = from.from(0, (first + whole) * kernels.size);
            turn_and_transpose(to, first_.run_edge(edge, rest, inverse, 1, scratch), first + whole,
                               rest, inverse, 0);
        }
    }

    void turn_and_transpose(const byte_rows& to, const byte_rows& tile, index_t first,
                            index_t count, bool inverse, index_t ahead) const {
        const bool is_factored = offsets_.bytes() > 0;
        const transpose_operands operands{
            to.from(first),
            tile,
            first_.length(),
            count,
            angles_.at(is_factored ? 0 : 2 * first * padded_rows_),
            is_factored ? offsets_.at(first / kernels.lanes * padded_rows_) : nullptr,
            inverse,
            {0, ahead}};
        kernels.transpose(&operands);
    }

    column_passes first_;
    column_passes second_;
    index_t padded_rows_;
    index_t first_tiles_ = 0;
    index_t second_tiles_ = 0;
    table angles_; // see `transpose_operands`
    table offsets_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
