// The definition of the transform, and random inputs for it.
#pragma once

#include "support/checks.hpp"

#include <tessel/fft.hpp>

#include <numbers>
#include <random>

namespace fft = ts::fft;
using ts::complex128;
using ts::dtype;
using ts::ndarray;
using ts::range;

inline bool is_single(dtype type) { return type == dtype::f32 || type == dtype::c64; }
inline bool is_complex(dtype type) { return type == dtype::c64 || type == dtype::c128; }
inline double epsilon_of(dtype type) { return is_single(type) ? 0x1p-23 : 0x1p-52; }

inline ndarray noise(const ts::stream& s, const ts::array_shape& shape, dtype type,
                     unsigned seed = 1) {
    const auto part = [&](std::uint64_t sequence) {
        return ts::uniform(s, shape, {seed, sequence},
                           {-1, 1, is_single(type) ? dtype::f32 : dtype::f64});
    };
    return is_complex(type) ? ts::make_complex(part(0), part(1)) : part(0);
}

/// An array on the host.
struct numbers {
    ts::any_dims shape;
    std::vector<complex128> values;

    numbers(const ndarray& x) : shape(x.shape()), values(x.values<complex128>()) {}
    explicit numbers(const ts::any_dims& extents) : shape(extents), values(extents.count(), 0.0) {}
};

/// The first `bins` sums of a transform of `n` points along an axis, which is cut or padded. With
/// `is_half`, the points are the first half of a Hermitian line, and the sums are real.
inline numbers summed(const numbers& x, int axis, index_t n, index_t bins, int sign, double scale,
                      bool is_half = false) {
    std::vector<long double> cosines(n), sines(n);
    for (index_t k = 0; k < n; ++k) {
        cosines[k] = std::cos(2 * std::numbers::pi_v<long double> * k / n);
        sines[k] = sign * std::sin(2 * std::numbers::pi_v<long double> * k / n);
    }
    numbers y(x.shape.with(axis, bins));
    index_t inner = 1;
    for (int later = axis + 1; later < x.shape.rank; ++later) inner *= x.shape[later];
    const index_t points = std::min(x.shape[axis], is_half ? n / 2 + 1 : n);
    const long double *const c = cosines.data(), *const s = sines.data();
    for (index_t i = 0; i < std::ssize(y.values); ++i) {
        const index_t k = i / inner % bins,
                      first = i / inner / bins * x.shape[axis] * inner + i % inner;
        const auto* const line = reinterpret_cast<const double*>(x.values.data() + first);
        long double re = 0, im = 0;
        for (index_t j = 0, root = 0; j < points; ++j, root = (root + k) % n) {
            const double copies = is_half && j > 0 && 2 * j < n ? 2 : 1;
            const double a = copies * line[2 * j * inner], b = copies * line[2 * j * inner + 1];
            re += a * c[root] - b * s[root];
            im += a * s[root] + b * c[root];
        }
        y.values[i] = {static_cast<double>(re * scale),
                       is_half ? 0 : static_cast<double>(im * scale)};
    }
    return y;
}

/// The norm of the difference, as a fraction of the norm of `want`.
inline double distance(const numbers& got, const numbers& want) {
    REQUIRE(to_string(got.shape) == to_string(want.shape));
    const auto* const a = reinterpret_cast<const double*>(got.values.data());
    const auto* const b = reinterpret_cast<const double*>(want.values.data());
    double error = 0, size = 0;
    for (std::size_t i = 0, count = 2 * want.values.size(); i < count; ++i) {
        error += (a[i] - b[i]) * (a[i] - b[i]);
        size += b[i] * b[i];
    }
    return error == 0 ? 0 : std::sqrt(error / size);
}

/// A good transform's error is below one epsilon, or two by Bluestein's method. A few points can
/// have a larger one by chance.
inline void check_near(const ndarray& got, const numbers& want, double epsilons = 4) {
    CHECK(distance(got, want) / epsilon_of(got.type()) <= epsilons);
}

class chance {
public:
    explicit chance(unsigned seed) : engine_(seed) {}

    index_t from(index_t low, index_t high) {
        return low + static_cast<index_t>(engine_() % static_cast<unsigned>(high - low + 1));
    }
    bool coin() { return from(0, 1) == 1; }

    /// The same elements as `x`, which lie in another order, or backwards, or with gaps.
    ndarray scattered(const ndarray& x) {
        const int axis = static_cast<int>(from(0, x.ndim() - 1));
        switch (from(0, 4)) {
        case 0: return ts::moveaxis(ts::clone(ts::moveaxis(x, axis, -1)), -1, axis);
        case 1: return ts::flip(ts::clone(ts::flip(x, axis)), axis);
        case 2: return ts::unstack(ts::stack({x, x}, axis + 1), axis + 1)[1];
        default: return x;
        }
    }

private:
    std::mt19937 engine_;
};
