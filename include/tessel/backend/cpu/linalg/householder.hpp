// Householder reflections, H = I - tau v v^T, one at a time and in blocks.
//
// Everything is transposed, so that vectors run along memory: each v, and each column that it
// reflects, is a row. In scratch a v is written out in full, with its leading zeros and its 1, and
// rows are padded with zeros to whole cache lines. The kernels thus need no masks.
#pragma once

#include <tessel/backend/cpu/linalg/triangular.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::linalg {

/// Rows of scratch with their padding cleared. They take `padded_stride(length)` each.
template <class T>
block<T> padded_rows(T* memory, index_t rows, index_t length) {
    const block<T> all{memory, rows, round_up(length, per_cache_line<T>), padded_stride<T>(length)};
    clear(all.from(0, length));
    return all.column_range(0, length);
}

/// Reflects padded rows, four at a time.
template <class T>
struct reflect_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(block<T> x, const T* v, T tau) {
        constexpr int n = lanes<Isa, T>;
        for (index_t first = 0; first < x.rows; first += 4) {
            T* rows[4]; // past the end, the last row repeats, and gets the same result again
            vec<Isa, T> sums[4] = {};
            vec<Isa, T> parts[4];
            vec<Isa, T> direction;
            TESSEL_UNROLL
            for (int r = 0; r < 4; ++r) rows[r] = x.row(std::min(first + r, x.rows - 1));
            for (index_t j = 0; j < x.columns; j += n) {
                load<Isa>(direction, v + j);
                TESSEL_UNROLL
                for (int r = 0; r < 4; ++r) {
                    load<Isa>(parts[r], rows[r] + j);
                    sums[r] += parts[r] * direction;
                }
            }
            T weights[4];
            TESSEL_UNROLL
            for (int r = 0; r < 4; ++r) weights[r] = tau * horizontal_sum<T, n>(sums[r]);
            for (index_t j = 0; j < x.columns; j += n) {
                load<Isa>(direction, v + j);
                TESSEL_UNROLL
                for (int r = 0; r < 4; ++r) load<Isa>(parts[r], rows[r] + j);
                TESSEL_UNROLL
                for (int r = 0; r < 4; ++r)
                    store<Isa>(rows[r] + j, parts[r] - weights[r] * direction);
            }
        }
    }
};

/// LAPACK's larfg. It finds the reflection that takes `head` and a padded row, which is zero up to
/// the head's place, to a multiple of that axis. The multiple replaces `head`, and v the row.
template <class T>
struct reflector_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(T* row, index_t length, T* head, T* tau) {
        using limits = std::numeric_limits<T>;
        T alpha = *head;
        T squares = sum_of_squares<Isa>(row, length);
        int exponent = 0;
        if (!(squares >= limits::min() / limits::epsilon() &&
              squares + alpha * alpha <= limits::max())) {
            if (std::all_of(row, row + length, [](T x) { return x == 0; })) return void(*tau = 0);
            exponent = rescale(row, length, alpha);
            squares = sum_of_squares<Isa>(row, length);
        }
        const T beta = -std::copysign(std::sqrt(squares + alpha * alpha), alpha);
        const T scale = 1 / (alpha - beta);
        for (index_t j = 0; j < length; j += lanes<Isa, T>) {
            vec<Isa, T> x;
            load<Isa>(x, row + j);
            store<Isa>(row + j, x * scale);
        }
        *tau = (beta - alpha) / beta;
        *head = exponent == 0 ? beta : std::scalbn(beta, exponent);
    }

private:
    template <class Isa>
    TESSEL_HOST_INLINE static T sum_of_squares(const T* row, index_t length) {
        vec<Isa, T> sums{};
        for (index_t j = 0; j < length; j += lanes<Isa, T>) {
            vec<Isa, T> x;
            load<Isa>(x, row + j);
            sums += x * x;
        }
        return horizontal_sum<T, lanes<Isa, T>>(sums);
    }

    /// Divides by the power of two that brings the greatest magnitude close to 1, and gives it.
    TESSEL_RARE static int rescale(T* row, index_t length, T& head) {
        T greatest = std::abs(head);
        for (index_t j = 0; j < length; ++j) greatest = std::max(greatest, std::abs(row[j]));
        const int exponent = std::isfinite(greatest) && greatest > 0 ? std::ilogb(greatest) : 0;
        for (index_t j = 0; j < length; ++j) row[j] = std::scalbn(row[j], -exponent);
        head = std::scalbn(head, -exponent);
        return exponent;
    }
};

/// The product of consecutive reflections in the compact WY form, Q = I - V T V^T.
template <class T>
class block_reflector {
public:
    static index_t workspace_for(index_t count, index_t length) {
        return (count + length) * round_up(count, per_cache_line<T>);
    }

    /// `vectors` is V^T. Another object over the same memory may have been prepared already.
    block_reflector(const block<const T>& vectors, T* workspace)
        : vectors_(vectors),
          t_{workspace, vectors.rows, vectors.rows, round_up(vectors.rows, per_cache_line<T>)},
          v_{workspace + t_.rows * t_.row_stride, vectors.columns, t_.rows, t_.row_stride} {}

    /// With D the diagonal of the taus, and U the strict upper triangle of V^T V, T solves
    /// (I + D U) T = D.
    void prepare(const worker<T>& self, const T* tau) const {
        const block<T> gram{self.spare(), t_.rows, t_.rows, t_.row_stride};
        self.copy(v_, vectors_.transposed());
        self.multiply(gram, 1, vectors_, v_, 0);
        clear(t_);
        for (index_t i = 0; i < t_.rows; ++i) {
            for (index_t j = i + 1; j < t_.rows; ++j) gram.row(i)[j] *= tau[i];
            t_(i, i) = tau[i];
        }
        solve_in_place(self, gram, {.upper = true, .unit_diagonal = true}, t_);
    }

    /// Multiplies each row, taken as a column, by Q or by its transpose.
    void apply(const worker<T>& self, const block<T>& rows, bool transposed) const {
        const index_t most = worker<T>::spare_elements / 2 / t_.row_stride;
        for (index_t first = 0; first < rows.rows; first += most) {
            const block<T> x = rows.row_range(first, std::min(most, rows.rows - first));
            const block<T> dots{self.spare(), x.rows, t_.rows, t_.row_stride};
            const block<T> weights{dots.row(x.rows), x.rows, t_.rows, t_.row_stride};
            self.multiply(dots, 1, x, v_, 0);
            self.multiply(weights, 1, dots, transposed ? t_ : t_.transposed(), 0);
            self.subtract_product(x, weights, vectors_);
        }
    }

private:
    block<const T> vectors_;
    block<T> t_;
    block<T> v_; // a copy of V whose rows are contiguous
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::linalg
