// Implicit QL and QR iteration, for the smallest problems of divide and conquer. A sweep is a chain
// of dependent square roots and divisions, so it is scalar, and in double for floats too.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

namespace tessel::detail::host::inline TESSEL_BUILD::spectral {

inline constexpr int largest_leaf = 12;

/// A plane rotation that takes (x, y) to (length, 0).
struct rotation {
    double length = 0, cosine = 1, sine = 0;

    rotation(double x, double y) : length(std::sqrt(x * x + y * y)) {
        if (length < 1e-140) [[unlikely]] {
            *this = of_tiny(x, y);
        } else {
            cosine = x / length;
            sine = y / length;
        }
    }

    template <class T>
    void apply(T& x, T& y) const {
        const T first = x;
        x = static_cast<T>(cosine * first + sine * y);
        y = static_cast<T>(cosine * y - sine * first);
    }

private:
    rotation() = default;

    /// For numbers whose squares may underflow.
    TESSEL_RARE static rotation of_tiny(double x, double y) {
        if (x == 0 && y == 0) return {};
        rotation scaled(x * 0x1p700, y * 0x1p700);
        scaled.length *= 0x1p-700;
        return scaled;
    }
};

/// The vectors of a leaf, one in each row. Each begins with its first and last elements, which a
/// merge always needs. All its elements follow if they are wanted.
class leaf_vectors {
public:
    static constexpr int first = 0;
    static constexpr int last = 1;
    static constexpr int elements = 2;

    leaf_vectors(int count, bool whole) : width_(elements + (whole ? count + count % 2 : 0)) {
        for (int i = 0; i < count; ++i) {
            for (int j = 0; j < width_; ++j) rows_[i][j] = j == elements + i;
            rows_[i][first] = i == 0;
            rows_[i][last] = i == count - 1;
        }
    }

    const double* operator[](int i) const { return rows_[i]; }

    void negate(int i) {
        for (int j = 0; j < width_; ++j) rows_[i][j] = -rows_[i][j];
    }

    void rotate(const rotation& by, int x, int y) {
        using pair = vec<baseline, double>;
        for (int j = 0; j < width_; j += 2) {
            pair xs;
            pair ys;
            load<baseline>(xs, rows_[x] + j);
            load<baseline>(ys, rows_[y] + j);
            store<baseline>(rows_[x] + j, by.cosine * xs + by.sine * ys);
            store<baseline>(rows_[y] + j, by.cosine * ys - by.sine * xs);
        }
    }

private:
    int width_;
    double rows_[largest_leaf + 1][elements + largest_leaf + 2];
};

/// The matrix has a norm near 1 or more, so elements below this do not matter.
inline constexpr double negligible_element = 1e-100;

/// For each value. Wilkinson's shift always converges, as a rule in two sweeps.
inline constexpr int most_sweeps = 60;

/// The eigenvalue of [[a, b], [b, c]] that is nearer to a.
inline double wilkinson_shift(double a, double b, double c) {
    const double ratio = (c - a) / (2 * b);
    return a - b / (ratio + std::copysign(std::sqrt(ratio * ratio + 1), ratio));
}

/// Turns the diagonal d of a tridiagonal matrix into its eigenvalues, in any order. e holds the
/// off-diagonal, and has room for n elements.
TESSEL_OUTLINE inline void diagonalize_tridiagonal(int n, double* d, double* e, double epsilon,
                                                   leaf_vectors& vectors) {
    for (int top = 0; top < n; ++top) {
        for (int sweep = 0; sweep < most_sweeps; ++sweep) {
            int end = top;
            while (end + 1 < n &&
                   std::abs(e[end]) > epsilon / 2 * (std::abs(d[end]) + std::abs(d[end + 1])) +
                                          negligible_element) {
                ++end;
            }
            if (end == top) break;
            double lead = d[end] - wilkinson_shift(d[top], e[top], d[top + 1]);
            double cosine = 1;
            double sine = 1;
            double moved = 0;
            for (int i = end - 1; i >= top; --i) {
                const double kept = cosine * e[i];
                const rotation by(lead, sine * e[i]);
                e[i + 1] = by.length;
                cosine = by.cosine;
                sine = by.sine;
                const double below = d[i + 1] - moved;
                const double mixed = (d[i] - below) * sine + 2 * cosine * kept;
                moved = sine * mixed;
                d[i + 1] = below + moved;
                lead = cosine * mixed - kept;
                vectors.rotate(by, i + 1, i);
            }
            d[top] -= moved;
            e[top] = lead;
            e[end] = 0;
        }
    }
}

/// One step of Golub and Kahan's iteration, on the rows from `top` to `bottom`.
inline void sweep_bidiagonal(int top, int bottom, double* d, double* e, leaf_vectors& left,
                             leaf_vectors& right) {
    const double above = bottom - 1 > top ? e[bottom - 2] : 0;
    const double shift = wilkinson_shift(d[bottom] * d[bottom] + e[bottom - 1] * e[bottom - 1],
                                         d[bottom - 1] * e[bottom - 1],
                                         d[bottom - 1] * d[bottom - 1] + above * above);
    double lead = d[top] * d[top] - shift;
    double bulge = d[top] * e[top];
    for (int i = top; i < bottom; ++i) {
        const rotation columns(lead, bulge);
        if (i > top) e[i - 1] = columns.length;
        columns.apply(d[i], e[i]);
        right.rotate(columns, i, i + 1);

        const rotation rows(d[i], columns.sine * d[i + 1]);
        d[i] = rows.length;
        d[i + 1] *= columns.cosine;
        rows.apply(e[i], d[i + 1]);
        left.rotate(rows, i, i + 1);
        if (i + 1 == bottom) break;
        lead = e[i];
        bulge = rows.sine * e[i + 1];
        e[i + 1] *= rows.cosine;
    }
}

/// Turns the diagonal d of an upper bidiagonal matrix into its singular values, in any order.
/// Unless e[n - 1] is 0, it lies in an extra column, and the last right vector becomes the null
/// vector.
TESSEL_OUTLINE inline void diagonalize_bidiagonal(int n, double* d, double* e, double epsilon,
                                                  leaf_vectors& left, leaf_vectors& right) {
    double norm = 0;
    for (int i = 0; i < n; ++i) norm = std::max({norm, std::abs(d[i]), std::abs(e[i])});
    const double negligible = epsilon / 2 * norm + negligible_element;
    // Moves an element along its row or column, by rotations with the diagonal, until it is gone.
    const auto chase = [&](double& element, int line, int from, int step, leaf_vectors& vectors) {
        double loose = std::exchange(element, 0);
        for (int i = from; i >= 0 && i < n && loose != 0; i += step) {
            const rotation by(d[i], std::exchange(loose, 0));
            d[i] = by.length;
            vectors.rotate(by, i, line);
            if (i + step >= 0) by.apply(e[std::min(i, i + step)], loose);
        }
    };
    chase(e[n - 1], n, n - 1, -1, right);
    for (int bottom = n - 1; bottom > 0; --bottom) {
        for (int sweep = 0; sweep < most_sweeps; ++sweep) {
            int top = bottom;
            while (top > 0 && std::abs(e[top - 1]) > negligible) {
                if (std::abs(d[top - 1]) <= negligible) { // a sweep could not pass it
                    d[top - 1] = 0;
                    chase(e[top - 1], top - 1, top, 1, left);
                    break;
                }
                --top;
            }
            if (top > 0) e[top - 1] = 0;
            if (top == bottom) break;
            sweep_bidiagonal(top, bottom, d, e, left, right);
        }
    }
    for (int i = 0; i < n; ++i) {
        if (d[i] < 0) left.negate(i);
        d[i] = std::abs(d[i]);
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::spectral
