// Plain C++ models of the matrix instructions, written from the vendors' descriptions of them. With
// these, the kernels for AMX and for Arm's extensions run on any processor.
#pragma once

#include <tessel/backend/cpu/simd/amx.hpp>
#include <tessel/backend/cpu/simd/mmla.hpp>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace matrix_models {

namespace host = tessel::detail::host;
using tessel::bfloat16;
using tessel::index_t;

inline float flushed(float x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; }

/// Adds the dot product of `count` inputs at `a` and `b`. The instructions for bfloat16 take
/// subnormal inputs and results as zero.
template <class A, class B, class Sum>
void add_products(Sum& sum, const void* a, const void* b, int count) {
    for (int i = 0; i < count; ++i) {
        A x;
        B y;
        std::memcpy(&x, static_cast<const A*>(a) + i, sizeof x);
        std::memcpy(&y, static_cast<const B*>(b) + i, sizeof y);
        if constexpr (std::integral<Sum>) {
            sum += x * y;
        } else {
            sum = flushed(sum + flushed(x) * flushed(y));
        }
    }
}

/// Stands in for `host::amx`. It stops the program where the processor would fault.
class amx {
public:
    static void configure(const host::amx_shapes& shapes) { shapes_ = shapes; }
    static void release() { shapes_.reset(); }

    template <int To>
    static void zero() {
        require(shapes_.has_value());
        std::memset(tiles_[To], 0, sizeof tiles_[To]);
    }

    template <int To>
    static void load(const void* from, index_t stride) {
        zero<To>();
        for (int row = 0; row < rows(To); ++row)
            std::memcpy(tiles_[To][row], static_cast<const char*>(from) + row * stride, bytes(To));
    }

    template <int To>
    static void stream(const void* from, index_t stride) {
        load<To>(from, stride);
    }

    template <int From>
    static void store(void* to, index_t stride) {
        require(shapes_.has_value());
        for (int row = 0; row < rows(From); ++row)
            std::memcpy(static_cast<char*>(to) + row * stride, tiles_[From][row], bytes(From));
    }

    template <class Element, int Sums, int A, int B>
    static void multiply() {
        multiply_tiles<Element>(Sums, A, B);
    }

private:
    static int rows(int tile) { return shapes_->rows[tile]; }
    static int bytes(int tile) { return shapes_->row_bytes[tile]; }

    static void require(bool is_legal) {
        if (is_legal) return;
        std::fputs("an AMX instruction was used with the wrong tile configuration\n", stderr);
        std::abort();
    }

    template <class Element>
    __attribute__((noinline)) static void multiply_tiles(int c, int a, int b) {
        using Left = std::conditional_t<std::integral<Element>, std::int8_t, Element>;
        require(shapes_ && rows(c) == rows(a) && bytes(c) == bytes(b) && bytes(a) == 4 * rows(b));
        for (int i = 0; i < rows(c); ++i) {
            for (int j = 0; j < bytes(c) / 4; ++j) {
                host::word_sum_t<Element> sum = 0;
                std::memcpy(&sum, &tiles_[c][i][j], sizeof sum);
                for (int k = 0; k < rows(b); ++k) {
                    add_products<Left, Element>(sum, &tiles_[a][i][k], &tiles_[b][k][j],
                                                host::inputs_per_word<Element>);
                }
                std::memcpy(&tiles_[c][i][j], &sum, sizeof sum);
            }
        }
    }

    static inline thread_local std::optional<host::amx_shapes> shapes_;
    static inline thread_local std::int32_t tiles_[8][16][16];
};

/// Vectors as wide as the rows of AMX's tiles, which the compiler makes from whatever it has.
struct wide : host::baseline {
    static constexpr int vector_bytes = 64;
    static constexpr int registers = 16; // for short tiles, which are quick to compile

    template <class Kernel, class... Args>
    __attribute__((noinline)) static void entry(Args... args) {
        Kernel::template run<wide>(args...);
    }

    using baseline::widen;
    static void widen(host::vector_of<float, 16>::type& to, const tessel::half* from) {
        for (int i = 0; i < 16; ++i) to[i] = from[i];
    }

    static void store_rounded(bfloat16* to, const host::vector_of<float, 16>::type& from) {
        for (int i = 0; i < 16; ++i) to[i] = flushed(from[i]);
    }
};

/// Stands in for `host::neon_mmla`.
struct mmla : host::baseline {
    using words = host::word_vec<baseline>;
    static constexpr int registers = 32;

    template <class Kernel, class... Args>
    __attribute__((noinline)) static void entry(Args... args) {
        Kernel::template run<mmla>(args...);
    }

    static void multiply(host::vec<baseline, float>& sums, const words& a, const words& b) {
        multiply_squares<bfloat16>(&sums, &a, &b);
    }

    static void multiply(words& sums, const words& a, const words& b) {
        multiply_squares<std::int8_t>(&sums, &a, &b);
    }

private:
    template <class In>
    __attribute__((noinline)) static void multiply_squares(void* sums, const void* a,
                                                           const void* b) {
        constexpr int depth = 8 / sizeof(In);
        host::word_sum_t<In> square[2][2];
        std::memcpy(square, sums, sizeof square);
        for (int i = 0; i < 2; ++i) {
            for (int j = 0; j < 2; ++j) {
                add_products<In, In>(square[i][j], static_cast<const In*>(a) + i * depth,
                                     static_cast<const In*>(b) + j * depth, depth);
            }
        }
        std::memcpy(sums, square, sizeof square);
    }
};

} // namespace matrix_models
