// The transforms of Winograd's minimal filtering algorithm F(4x4, 3x3), after Lavin and Gray.
//
// A 4x4 tile of the result is A' [(G g G') * (B' d B)] A, where g is the 3x3 kernel, d is the 6x6
// tile of the source, and * multiplies element by element. The gradient of g is, by the transposes,
// G' [(A dy A') * (B' d B)] G. Each struct here is one of those matrices applied to a column, and
// every number in a column is a vector of channels.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

#include <cstdint>

namespace tessel::detail::host::inline TESSEL_BUILD::winograd {

// The polynomials are interpolated at 0, p1, -p1, q1, -q1 and infinity. Points that are nearly each
// other's reciprocals round less than the usual 1 and 2, and their powers are exact in float.
inline constexpr float p1 = 0.625F;
inline constexpr float q1 = 1.5F;
inline constexpr float p2 = p1 * p1; // the digit is the power
inline constexpr float q2 = q1 * q1;

// The reciprocals of the denominators of Lagrange's polynomials.
inline constexpr float scale_0 = 1 / (p2 * q2);
inline constexpr float scale_p = 1 / (2 * p2 * (p2 - q2));
inline constexpr float scale_q = 1 / (2 * q2 * (q2 - p2));

template <class V>
TESSEL_HOST_INLINE void butterfly(V& sum, V& difference, const V& even, const V& odd) {
    sum = even + odd;
    difference = even - odd;
}

/// B'
struct source_transform {
    static constexpr int inputs = 6, outputs = 6;
    static constexpr bool reads_image = true, writes_image = false;

    template <class V>
    TESSEL_HOST_INLINE static void apply(V (&v)[outputs], const V (&d)[inputs]) {
        v[0] = p2 * q2 * d[0] + (d[4] - (p2 + q2) * d[2]);
        butterfly<V>(v[1], v[2], d[4] - q2 * d[2], p1 * (d[3] - q2 * d[1]));
        butterfly<V>(v[3], v[4], d[4] - p2 * d[2], q1 * (d[3] - p2 * d[1]));
        v[5] = p2 * q2 * d[1] + (d[5] - (p2 + q2) * d[3]);
    }
};

/// G
struct filter_transform {
    static constexpr int inputs = 3, outputs = 6;
    static constexpr bool reads_image = false, writes_image = false;

    template <class V>
    TESSEL_HOST_INLINE static void apply(V (&u)[outputs], const V (&g)[inputs]) {
        u[0] = scale_0 * g[0];
        butterfly<V>(u[1], u[2], scale_p * g[0] + scale_p * p2 * g[2], scale_p * p1 * g[1]);
        butterfly<V>(u[3], u[4], scale_q * g[0] + scale_q * q2 * g[2], scale_q * q1 * g[1]);
        u[5] = g[2];
    }
};

/// A'
struct result_transform {
    static constexpr int inputs = 6, outputs = 4;
    static constexpr bool reads_image = false, writes_image = true;

    template <class V>
    TESSEL_HOST_INLINE static void apply(V (&y)[outputs], const V (&m)[inputs]) {
        V even_p, odd_p, even_q, odd_q;
        butterfly(even_p, odd_p, m[1], m[2]);
        butterfly(even_q, odd_q, m[3], m[4]);
        y[0] = m[0] + even_p + even_q;
        y[1] = p1 * odd_p + q1 * odd_q;
        y[2] = p2 * even_p + q2 * even_q;
        y[3] = p2 * p1 * odd_p + (q2 * q1 * odd_q + m[5]);
    }
};

/// A
struct result_gradient_transform {
    static constexpr int inputs = 4, outputs = 6;
    static constexpr bool reads_image = true, writes_image = false;

    template <class V>
    TESSEL_HOST_INLINE static void apply(V (&m)[outputs], const V (&y)[inputs]) {
        m[0] = y[0];
        butterfly<V>(m[1], m[2], y[0] + p2 * y[2], p1 * (y[1] + p2 * y[3]));
        butterfly<V>(m[3], m[4], y[0] + q2 * y[2], q1 * (y[1] + q2 * y[3]));
        m[5] = y[3];
    }
};

/// G'
struct filter_gradient_transform {
    static constexpr int inputs = 6, outputs = 3;
    static constexpr bool reads_image = false, writes_image = false;

    template <class V>
    TESSEL_HOST_INLINE static void apply(V (&g)[outputs], const V (&u)[inputs]) {
        V even_p, odd_p, even_q, odd_q;
        butterfly(even_p, odd_p, u[1], u[2]);
        butterfly(even_q, odd_q, u[3], u[4]);
        g[0] = scale_0 * u[0] + scale_p * even_p + scale_q * even_q;
        g[1] = scale_p * p1 * odd_p + scale_q * q1 * odd_q;
        g[2] = scale_p * p2 * even_p + (scale_q * q2 * even_q + u[5]);
    }
};

/// A square of runs of channels. In an image, it may hang over the edge.
template <class T>
struct square {
    T* data;
    index_t row_stride;
    index_t column_stride;
    index_t corner = 0;       // the offset of its first run
    std::uint64_t inside = 0; // for an image, bit 8 i + j says whether it has row i and column j

    bool has(int i, int j) const { return (inside >> (8 * i + j) & 1) != 0; }
    index_t offset(int i, int j) const { return corner + i * row_stride + j * column_stride; }
};

/// What happens to the result as it is stored.
struct result_epilogue {
    const float* bias = nullptr;
    const float* addend = nullptr; // laid out as the result
    float floor = 0;
};

/// Applies a transform along both axes of a square. `channels` is a multiple of the vector's
/// length.
template <class Transform>
struct transform_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const square<float>& target,
                                       const square<const float>& source, index_t channels,
                                       const result_epilogue& epilogue) {
        using V = vec<Isa, float>;
        constexpr int inputs = Transform::inputs;
        constexpr int outputs = Transform::outputs;
        // Local copies, so that the stores cannot alias them.
        const square<float> to = target;
        const square<const float> from = source;
        const result_epilogue last = epilogue;
        for (index_t c = 0; c < channels; c += lanes<Isa, float>) {
            V halfway[inputs][outputs];
            TESSEL_UNROLL
            for (int i = 0; i < inputs; ++i) {
                V row[inputs];
                TESSEL_UNROLL
                for (int j = 0; j < inputs; ++j) {
                    row[j] = V{};
                    if (!Transform::reads_image || from.has(i, j))
                        load<Isa>(row[j], from.data + (from.offset(i, j) + c));
                }
                Transform::apply(halfway[i], row);
            }
            TESSEL_UNROLL
            for (int j = 0; j < outputs; ++j) {
                V column[inputs];
                V results[outputs];
                TESSEL_UNROLL
                for (int i = 0; i < inputs; ++i) column[i] = halfway[i][j];
                Transform::apply(results, column);
                TESSEL_UNROLL
                for (int i = 0; i < outputs; ++i) {
                    if constexpr (Transform::writes_image) {
                        if (!to.has(i, j)) continue;
                        finish<Isa>(results[i], last, to.offset(i, j), c);
                    }
                    store<Isa>(to.data + (to.offset(i, j) + c), results[i]);
                }
            }
        }
    }

private:
    template <class Isa>
    TESSEL_HOST_INLINE static void finish(vec<Isa, float>& sums, const result_epilogue& last,
                                          index_t offset, index_t channel) {
        vec<Isa, float> other;
        if (last.bias != nullptr) {
            load<Isa>(other, last.bias + channel);
            sums += other;
        }
        if (last.addend != nullptr) {
            load<Isa>(other, last.addend + offset + channel);
            sums += other;
        }
        Isa::clamp_below(sums, vec<Isa, float>{} + last.floor);
    }
};

template <class Transform>
void transform(const square<float>& to, const square<const float>& from, index_t channels,
               const result_epilogue& epilogue = {}) {
    best_kernel<transform_kernel<Transform>>()(to, from, channels, epilogue);
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::winograd
