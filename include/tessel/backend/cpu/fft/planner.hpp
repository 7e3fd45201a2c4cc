// Chooses a plan by counting the vector operations of each candidate. Nothing is timed, so planning
// is quick, and a transform gives the same bits in every run on one instruction set.
#pragma once

#include <tessel/backend/cpu/fft/bluestein_plan.hpp>
#include <tessel/backend/cpu/fft/real_plans.hpp>
#include <tessel/backend/cpu/fft/register_plan.hpp>
#include <tessel/backend/cpu/fft/row_plan.hpp>
#include <tessel/backend/cpu/fft/smooth_plans.hpp>

#include <bit>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// How the lines lie, and whether there are enough of them to fill a vector's lanes.
enum class arrangement { few_rows, many_rows, columns };

class planner {
public:
    planner(const kernel_set& kernels, arrangement lines) : kernels_(kernels), lines_(lines) {}

    TESSEL_RARE plan_ptr complex_plan(index_t length) const {
        constexpr index_t longest_column = 8192; // whose buffers still fit in L2
        if (lines_ == arrangement::columns && length <= longest_column &&
            column_cost(length) < impossible)
            return plan_ptr(new columns_plan(kernels_, length));

        const choice direct = best_for(length);
        choice padded;
        if (length > 16 && has_slow_factor(length)) {
            for (const index_t odd : {1, 3, 5, 7, 9, 15, 25, 35, 45, 75, 125}) {
                const auto least = static_cast<std::uint64_t>(ceil_div(2 * length - 1, odd));
                const choice c = best_for(odd * static_cast<index_t>(std::bit_ceil(least)));
                if (c.cost < padded.cost) padded = c;
            }
        }
        const double products = 16 * static_cast<double>(ceil_div(padded.length, kernels_.lanes));
        if (direct.cost <= 2 * padded.cost + products) return make(direct);
        return plan_ptr(new bluestein_plan(length, padded.length, make(padded)));
    }

    /// The lines must be rows.
    TESSEL_RARE plan_ptr real_plan(index_t length) const {
        if (length % 2 != 0) return plan_ptr(new odd_real_plan(length, complex_plan(length)));
        return plan_ptr(new even_real_plan(length, complex_plan(length / 2)));
    }

private:
    static constexpr double impossible = 1e30;
    static constexpr double call_cost = 60;

    struct choice {
        index_t length = 0;
        index_t rows = 0;         // of the four-step method's matrix, or 0 to transpose whole lines
        double cost = impossible; // of one line
        const kernel_set* row_kernels = nullptr; // for a `row_plan` or a `register_plan`
        bool is_in_registers = false;
    };

    static bool has_slow_factor(index_t length) {
        for (const index_t prime : {2, 3, 5, 7}) {
            while (length % prime == 0) length /= prime;
        }
        return length > 1;
    }

    /// The cost of one vector of columns.
    TESSEL_RARE double column_cost(index_t length) const {
        // A pass over a tile that has outgrown a cache waits for the next one.
        const index_t bytes = length * cache_line;
        const double traffic = bytes <= tile_bytes ? 1 : bytes <= 512 << 10 ? 4 : 16;
        double each = 0;
        for (index_t rest = length; rest > 1;) {
            const int radix = next_radix(kernels_, rest);
            if (radix == 0) return impossible;
            rest /= radix;
            const bool is_prime_pass = radix > 10 && radix != 16;
            const double butterfly =
                is_prime_pass ? 8 + 0.7 * radix : (radix % 2 == 0 ? 1.5 : 1.8) * std::log2(radix);
            each += traffic + butterfly + (rest > 1 ? 4 : 0);
        }
        return each * static_cast<double>(length);
    }

    /// The cost of all the columns of a matrix. A last, partial vector is copied in and out.
    double matrix_cost(index_t length, index_t columns) const {
        const double edge = 2 * call_cost + 4 * static_cast<double>(length);
        return 2 * call_cost + (columns % kernels_.lanes != 0 ? edge : 0) +
               column_cost(length) * static_cast<double>(ceil_div(columns, kernels_.lanes));
    }

    double transpose_cost(index_t rows, index_t columns) const {
        const index_t lanes = kernels_.lanes;
        return call_cost +
               6 * static_cast<double>(round_up(rows, lanes) * ceil_div(columns, lanes));
    }

    /// A `row_plan` with the widest vectors that the length allows. Its tables are half as large
    /// again as the row, which is too much for the longest ones.
    choice along_row(index_t length) const {
        constexpr index_t longest_row_bytes = 32 << 20;
        if (has_slow_factor(length) || length > longest_row_bytes / kernels_.size) return {};
        for (const kernel_set* set = &kernels_; set != nullptr; set = set->narrower) {
            if (row_plan::first_pass(*set, length) == nullptr) continue;
            // Narrower vectors are mostly the baseline's, which has no multiply-add.
            const double each =
                (set == &kernels_ ? 2.2 : 2.6) * std::log2(static_cast<double>(length));
            const double calls = lines_ == arrangement::few_rows ? 2 * call_cost : call_cost;
            return {length, 0,
                    calls + each * static_cast<double>(length) / static_cast<double>(set->lanes),
                    set};
        }
        return {};
    }

    /// A `register_plan` with the widest vectors, or with those of half their width.
    choice in_registers(index_t length) const {
        for (const kernel_set* set : {&kernels_, kernels_.narrower}) {
            if (set == nullptr || register_plan::find(*set, length) == nullptr) continue;
            const auto points = static_cast<double>(length);
            return {length, 0, 2 * std::log2(points) * points / static_cast<double>(set->lanes),
                    set, true};
        }
        return {};
    }

    TESSEL_RARE choice best_for(index_t length) const {
        if (const choice whole = in_registers(length); whole.is_in_registers) return whole;
        const double passes = column_cost(length);
        if (passes >= impossible) return {};
        const choice along = along_row(length);
        if (along.row_kernels == &kernels_) return along;
        const index_t sharing = lines_ == arrangement::few_rows ? 1 : kernels_.lanes;
        choice best{length, 0,
                    (call_cost + passes + 2 * transpose_cost(length, 1)) /
                        static_cast<double>(sharing)};
        if (length * cache_line > tile_bytes) best.cost = impossible;
        if (along.cost < best.cost) best = along;
        for (index_t low = 2; low * low <= length; ++low) {
            if (length % low != 0) continue;
            for (const index_t rows : {length / low, low}) {
                const index_t columns = length / rows;
                // The last term breaks ties in favour of a square, whose tiles are the smallest.
                const double cost = matrix_cost(rows, columns) + transpose_cost(rows, columns) +
                                    matrix_cost(columns, rows) +
                                    static_cast<double>(std::max(rows, columns));
                if (cost <= best.cost) best = {length, rows, cost};
            }
        }
        return best;
    }

    plan_ptr make(const choice& c) const {
        if (c.is_in_registers)
            return plan_ptr(new register_plan(kernels_, *c.row_kernels, c.length));
        if (c.row_kernels != nullptr)
            return plan_ptr(new row_plan(kernels_, *c.row_kernels, c.length));
        if (c.rows > 0) return plan_ptr(new four_step_plan(kernels_, c.rows, c.length / c.rows));
        return plan_ptr(new transposing_plan(kernels_, c.length, lines_ != arrangement::few_rows));
    }

    const kernel_set& kernels_;
    arrangement lines_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
