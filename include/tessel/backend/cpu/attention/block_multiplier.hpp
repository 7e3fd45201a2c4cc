// The products of attention's backward pass, on float vectors or on AMX.
//
// The caller keeps every matrix in float, and prepares each factor before it multiplies. For float
// vectors that does nothing. For AMX it rounds to bfloat16 and pairs the elements into words (see
// simd/word_dot.hpp). The order of a sum's terms is free, so within each span of 32 along k, word i
// holds elements i and i + 16. Pairing then takes no shuffle, for either factor.
#pragma once

#include <tessel/backend/cpu/attention/query_tile.hpp>
#include <tessel/backend/cpu/attention/strip_product.hpp>
#include <tessel/backend/cpu/simd/amx.hpp>

#include <array>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// A prepared factor. Its element or word (i, j) is at i * stride + j * step.
struct block_factor {
    const float* data;
    index_t stride;
    index_t step = 1;
};

/// c = a b, or c += a b. Each extent is a multiple of `block_multiplier::unit`, and the columns of
/// `strip_lanes`.
struct block_product {
    row_run<float> c;
    bool accumulates;
    block_factor a, b;
    index_t rows, columns, depth;
};

/// A matrix unit that multiplies words.
struct word_unit {
    void (*multiply)(const block_product&, prefetch_list&);
    void (*enter)();
    void (*leave)();
};

/// The sums stay in four tile registers, and move straight between those and c.
template <class Amx>
void multiply_on_amx(const block_product& p, prefetch_list& upcoming) {
    const auto bytes = [](index_t floats) { return floats * index_t{sizeof(float)}; };
    const index_t c_bytes = bytes(p.c.stride);
    for (index_t i = 0; i < p.rows; i += 2 * amx_side) {
        for (index_t j = 0; j < p.columns; j += 2 * amx_side) {
            upcoming.fetch(amx_side);
            const auto each_tile = [&](const auto& visit) {
                visit(std::integral_constant<int, 0>{}, p.c[i] + j);
                visit(std::integral_constant<int, 1>{}, p.c[i] + j + amx_side);
                visit(std::integral_constant<int, 2>{}, p.c[i + amx_side] + j);
                visit(std::integral_constant<int, 3>{}, p.c[i + amx_side] + j + amx_side);
            };
            each_tile([&]<int Tile>(std::integral_constant<int, Tile>, const float* c) {
                p.accumulates ? Amx::template load<Tile>(c, c_bytes) : Amx::template zero<Tile>();
            });
            for (index_t word = 0; word < p.depth / 2; word += amx_side) {
                const float* const a = p.a.data + i * p.a.stride + word;
                const float* const b = p.b.data + word * p.b.stride + j;
                Amx::template load<4>(a, bytes(p.a.stride));
                Amx::template load<6>(b, bytes(p.b.stride));
                Amx::template multiply<bfloat16, 0, 4, 6>();
                Amx::template load<7>(b + amx_side, bytes(p.b.stride));
                Amx::template multiply<bfloat16, 1, 4, 7>();
                Amx::template load<5>(a + amx_side * p.a.stride, bytes(p.a.stride));
                Amx::template multiply<bfloat16, 2, 5, 6>();
                Amx::template multiply<bfloat16, 3, 5, 7>();
            }
            each_tile([&]<int Tile>(std::integral_constant<int, Tile>, float* c) {
                Amx::template store<Tile>(c, c_bytes);
            });
        }
    }
}

template <class Amx>
inline constexpr word_unit amx_word_unit{multiply_on_amx<Amx>, enter_amx<Amx, amx_side>,
                                         Amx::release};

/// The unit that this processor has for `T`, or null.
template <class T>
const word_unit* word_unit_for() {
#ifdef __x86_64__
    if constexpr (std::same_as<T, bfloat16>) {
        if (uses_amx()) return &amx_word_unit<amx>;
    }
#endif
    return nullptr;
}

/// Rounds a vector of floats at `low` and one at `high`, and pairs them into words. It rounds ties
/// away from zero, which takes one addition.
template <class Isa>
TESSEL_HOST_INLINE void pair_into_words(float* to, const float* low, const float* high) {
    using words = vec<Isa, std::uint32_t>;
    vec<Isa, float> first;
    vec<Isa, float> second;
    load<Isa>(first, low);
    load<Isa>(second, high);
    const words pairs = ((words)first + 0x8000U) >> 16 | (((words)second + 0x8000U) & 0xffff0000U);
    store<Isa>(to, (vec<Isa, float>)pairs);
}

/// Takes `spans` runs of 2 * `half` floats, and pairs the halves of each into `half` words.
struct pair_words_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(float* to, const float* from, index_t spans, index_t half) {
        for (; spans > 0; --spans, from += 2 * half, to += half) {
            for (index_t i = 0; i < half; i += lanes<Isa, float>)
                pair_into_words<Isa>(to + i, from + i, from + half + i);
        }
    }
};

/// Each matrix to prepare is contiguous, and its extents are multiples of `unit()`. `space` has
/// the room that `space_for` gives.
class block_multiplier {
public:
    /// Null means float vectors.
    explicit block_multiplier(const word_unit* words) : words_(words) {}

    index_t unit() const { return words_ != nullptr ? 2 * amx_side : strip_product::row_unit; }

    index_t space_for(index_t floats) const { return words_ != nullptr ? floats / 2 : 0; }

    block_factor left(float* space, const float* a, index_t rows, index_t depth) const {
        if (words_ == nullptr) return {a, depth};
        pair_(space, a, rows * depth / (2 * amx_side), amx_side);
        return {space, depth / 2};
    }

    block_factor right(float* space, const float* b, index_t depth, index_t columns) const {
        if (words_ == nullptr) return {b, columns};
        pair_(space, b, depth / (2 * amx_side), amx_side * columns);
        return {space, columns};
    }

    /// The left factor whose transpose is `a`. `spare` is as large as `space`.
    block_factor left_transposed(float* space, float* spare, const float* a, index_t depth,
                                 index_t rows) const {
        if (words_ == nullptr) return {a, 1, rows};
        transpose_floats(space, depth / 2, right(spare, a, depth, rows).data, depth / 2, rows);
        return {space, depth / 2};
    }

    /// The part of a left factor from a multiple of `unit()` along k on.
    block_factor from_depth(block_factor a, index_t k) const {
        a.data += (words_ != nullptr ? k / 2 : k) * a.step;
        return a;
    }

    void multiply(const block_product& p, prefetch_list& upcoming) const {
        if (words_ != nullptr) return words_->multiply(p, upcoming);
        static constexpr auto ones = [] {
            std::array<float, strip_lanes> all{};
            all.fill(1);
            return all;
        }();
        for (index_t j = 0; j < p.columns; j += strip_lanes) {
            multiply_strip_({p.c.first + j, p.c.stride, p.accumulates ? ones.data() : nullptr,
                             p.a.data, p.a.stride, p.a.step, p.b.data + j, p.b.stride, p.rows,
                             strip_lanes, p.depth, &upcoming});
        }
    }

private:
    const word_unit* words_;
    decltype(best_kernel<pair_words_kernel>()) pair_ = best_kernel<pair_words_kernel>();
    decltype(best_kernel<strip_product>()) multiply_strip_ = best_kernel<strip_product>();
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
