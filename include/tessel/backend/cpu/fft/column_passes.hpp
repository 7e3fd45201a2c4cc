// The transform of the columns of a matrix, which every plan is built on. It takes a tile of a few
// vectors' width at a time. The first pass reads the tile where it lies, the last one writes it
// where it belongs, and those between alternate between two buffers that stay in the cache.
#pragma once

#include <tessel/backend/cpu/fft/kernels.hpp>
#include <tessel/backend/cpu/fft/tables.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// The radix of the next pass for `length` points, or 0 if its prime factors are all too large.
TESSEL_OUTLINE inline int next_radix(const kernel_set& kernels, index_t length) {
    for (const auto& fixed : kernels.fixed) {
        const bool leaves_two = fixed.radix == 16 && length == 32; // 8 and 4 are faster
        if (length % fixed.radix == 0 && !leaves_two) return fixed.radix;
    }
    for (int prime = 11; prime <= largest_radix; prime += 2) {
        if (length % prime == 0) return prime;
    }
    return length == 1 ? 1 : 0;
}

/// The size of a tile whose two buffers leave room in L1 for what streams through it.
inline constexpr index_t tile_bytes = 16 << 10;

class column_passes {
public:
    /// A tile is at most `columns` wide. Its rows are at least `lines` cache lines long, as far as
    /// L2 allows, which pays for a matrix that comes from further away.
    TESSEL_OUTLINE column_passes(const kernel_set& kernels, index_t length, index_t columns,
                                 index_t lines)
        : kernels_(kernels), length_(length), twiddles_(twiddle_count(), kernels.size) {
        const index_t vector = kernels.vector_bytes();
        const index_t least = std::clamp<index_t>(16384 / length, 1, lines) * cache_line;
        const index_t widest = std::max(tile_bytes / length / cache_line * cache_line, least);
        width_ = std::min(widest, round_up(columns * kernels.size, vector));

        const unit_roots roots(length);
        index_t filled = 0;
        for (index_t rest = length; rest > 1 || passes_.empty();) {
            const int radix = next_radix(kernels, rest);
            const index_t repeats = length / rest;
            rest /= radix;
            pass next{{radix, rest, repeats, twiddles_.at(filled), nullptr}, kernels.prime};
            for (index_t j = 1; j < rest; ++j) {
                for (index_t r = 1; r < radix; ++r) twiddles_.set(filled++, roots(j * r * repeats));
            }
            for (const auto& fixed : kernels.fixed) {
                if (fixed.radix == radix) next.run = fixed.run;
            }
            if (next.run == kernels.prime) {
                next.shape.weights = twiddles_.at(filled);
                for (index_t i = 0, pairs = radix / 2; i < weight_count(radix); ++i) {
                    const index_t result = i / prime_block / pairs * prime_block + i % prime_block;
                    const index_t point = 1 + i / prime_block % pairs;
                    twiddles_.set(filled++, roots(result * point * (length / radix)));
                }
            }
            passes_.push_back(next);
        }
    }

    index_t length() const { return length_; }
    index_t tile_columns() const { return width_ / kernels_.size; }
    /// How many rows of a tile to prefetch ahead.
    index_t rows_ahead() const { return ceil_div(8 * index_t{cache_line}, width_); }

    index_t table_bytes() const { return twiddles_.bytes(); }
    index_t scratch_bytes() const { return 2 * buffer_bytes(); }

    /// The buffers from which `run_tile` can read, and to which it can write, for a caller that
    /// rearranges the tile itself.
    byte_rows input_buffer(std::byte* scratch, index_t columns) const {
        return buffer(scratch, passes_.size() - 1, columns);
    }
    byte_rows output_buffer(std::byte* scratch, index_t columns) const {
        return buffer(scratch, 0, columns);
    }

    /// Transforms one tile, whose rows must have room for whole vectors. It may work in place.
    TESSEL_OUTLINE void run_tile(const byte_rows& to, const byte_rows& from, index_t columns,
                                 bool inverse, double scale, std::byte* scratch,
                                 lookahead ahead = {}) const {
        pass_operands operands{from, from, padded_bytes(columns), 1, inverse, {ahead.read, 0}};
        std::size_t left = passes_.size();
        for (const pass& p : passes_) {
            operands.from = operands.to;
            operands.to = --left == 0 ? to : buffer(scratch, left - 1, columns);
            if (left == 0) {
                operands.scale = scale;
                operands.ahead.write = ahead.write;
            }
            p.run(&p.shape, &operands);
            operands.ahead.read = 0;
        }
    }

    /// The same for a tile that may end within a vector. That part goes through the buffers.
    void run(const byte_rows& to, const byte_rows& from, index_t columns, bool inverse,
             double scale, std::byte* scratch, lookahead ahead) const {
        const index_t rest = columns & (kernels_.lanes - 1), whole = columns - rest;
        if (whole > 0) run_tile(to, from, whole, inverse, scale, scratch, ahead);
        if (rest == 0) return;
        const byte_rows results =
            run_edge(from.from(0, whole * kernels_.size), rest, inverse, scale, scratch);
        kernels_.copy(to.from(0, whole * kernels_.size), results, length_, rest * kernels_.size,
                      false);
    }

    /// Transforms less than a vector of columns, and gives the buffer that holds the results.
    TESSEL_OUTLINE byte_rows run_edge(const byte_rows& from, index_t columns, bool inverse,
                                      double scale, std::byte* scratch) const {
        const byte_rows padded = input_buffer(scratch, columns);
        const byte_rows results = output_buffer(scratch, columns);
        kernels_.copy(padded, from, length_, columns * kernels_.size, true);
        run_tile(results, padded, columns, inverse, scale, scratch);
        return results;
    }

private:
    struct pass {
        pass_shape shape;
        kernel_set::pass_fn run;
    };

    static index_t weight_count(int radix) {
        return round_up(radix / 2 + 1, prime_block) * (radix / 2);
    }

    /// An upper bound.
    index_t twiddle_count() const {
        index_t count = 0;
        for (index_t rest = length_; rest > 1;) {
            const int radix = next_radix(kernels_, rest);
            count += rest + weight_count(radix);
            rest /= radix;
        }
        return count;
    }

    index_t padded_bytes(index_t columns) const {
        return ((columns + kernels_.lanes - 1) & -kernels_.lanes) * kernels_.size;
    }

    index_t buffer_bytes() const { return round_up(length_ * width_, cache_line); }

    byte_rows buffer(std::byte* scratch, std::size_t number, index_t columns) const {
        return {scratch + (number % 2 == 0 ? 0 : buffer_bytes()), padded_bytes(columns)};
    }

    const kernel_set& kernels_;
    index_t length_;
    index_t width_ = 0; // of a tile, in bytes
    table twiddles_;
    std::vector<pass> passes_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
