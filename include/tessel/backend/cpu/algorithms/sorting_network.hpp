// Sorts up to 16 vectors of words in registers, with Batcher's bitonic network.
//
// The vectors are the rows of a matrix, which is sorted in column-major order: first each column,
// then pairs of columns, groups of four, and so on. In that order most steps compare whole vectors
// and need no shuffle. A transpose at the end gives the order of memory. Two sorted runs are merged
// by comparing each word with its mirror image, and then with the word at half the distance, a
// quarter of it, and so on.
#pragma once

#include <tessel/backend/cpu/algorithms/sort_lanes.hpp>
#include <tessel/backend/cpu/launch/transpose.hpp>

#include <algorithm>
#include <utility>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// The most vectors that the network sorts.
inline constexpr int network_vectors = 16;

template <class Lanes>
class sorting_network {
    using word = typename Lanes::word;
    using vector = typename Lanes::vector;
    static constexpr int width = Lanes::width;

public:
    /// Sorts `count` > 0 words in the fewest vectors that hold them, rounded up to a power of two.
    template <int Rows = network_vectors>
    TESSEL_HOST_INLINE static void sort(word* words, int count) {
        if constexpr (Rows > 1) {
            if (count <= Rows / 2 * width) return sort<Rows / 2>(words, count);
        }
        const auto words_in = [count](int row) {
            return std::clamp(count - row * width, 0, +width);
        };
        const vector filler = vector{} + highest<word>;
        vector v[Rows];
        TESSEL_UNROLL
        for (int i = 0; i < Rows; ++i) {
            i < Rows / 2 ? Lanes::load_all(v[i], words + i * width)
                         : Lanes::load_first(v[i], words + i * width, words_in(i), filler);
        }
        sort_columns<Rows>(v);
        if constexpr (width > 1) {
            merge_columns<Rows, width>(v);
            interleave_rows<width, Rows>(v);
        }
        TESSEL_UNROLL
        for (int i = 0; i < Rows; ++i) {
            i < Rows / 2 ? Lanes::store_all(words + i * width, v[i])
                         : Lanes::store_first(words + i * width, v[i], words_in(i));
        }
    }

private:
    /// Lane i of `to` becomes lane `i ^ Flip` of `b` if i has the bit `FromB`, and else that of
    /// `a`.
    template <int Flip, int FromB, int... Lane>
    TESSEL_HOST_INLINE static void shuffle(vector& to, const vector& a, const vector& b,
                                           std::integer_sequence<int, Lane...>) {
#ifdef __clang__
        to = __builtin_shufflevector(a, b, ((Lane ^ Flip) + ((Lane & FromB) != 0 ? width : 0))...);
#else // nvcc 12 lacks __builtin_shufflevector
        const vector sources = {((Lane ^ Flip) + ((Lane & FromB) != 0 ? width : 0))...};
        to = __builtin_shuffle(a, b, sources);
#endif
    }

    template <int Flip>
    TESSEL_HOST_INLINE static void swap_lanes(vector& to, const vector& from) {
        shuffle<Flip, 0>(to, from, from, std::make_integer_sequence<int, width>{});
    }

    template <int FromB>
    TESSEL_HOST_INLINE static void blend(vector& to, const vector& a, const vector& b) {
        shuffle<0, FromB>(to, a, b, std::make_integer_sequence<int, width>{});
    }

    /// Sorts each column, given that it is bitonic.
    template <int Rows>
    TESSEL_HOST_INLINE static void finish_columns(vector* v) {
        if constexpr (Rows > 1) {
            TESSEL_UNROLL
            for (int i = 0; i < Rows / 2; ++i) Lanes::order(v[i], v[i + Rows / 2]);
            finish_columns<Rows / 2>(v);
            finish_columns<Rows / 2>(v + Rows / 2);
        }
    }

    template <int Rows>
    TESSEL_HOST_INLINE static void sort_columns(vector* v) {
        if constexpr (Rows > 1) {
            sort_columns<Rows / 2>(v);
            sort_columns<Rows / 2>(v + Rows / 2);
            TESSEL_UNROLL
            for (int i = 0; i < Rows / 2; ++i) Lanes::order(v[i], v[Rows - 1 - i]);
            finish_columns<Rows / 2>(v);
            finish_columns<Rows / 2>(v + Rows / 2);
        }
    }

    /// The steps of a merge that compare lanes `Distance` apart, and then nearer ones.
    template <int Distance>
    TESSEL_HOST_INLINE static void order_lanes(vector& v) {
        if constexpr (Distance > 0) {
            vector other;
            swap_lanes<Distance>(other, v);
            Lanes::order(v, other);
            blend<Distance>(v, v, other);
            order_lanes<Distance / 2>(v);
        }
    }

    /// Merges sorted columns into sorted groups of `Group` columns.
    template <int Rows, int Group>
    TESSEL_HOST_INLINE static void merge_columns(vector* v) {
        if constexpr (Group > 2) merge_columns<Rows, Group / 2>(v);
        TESSEL_UNROLL
        for (int i = 0; i < (Rows + 1) / 2; ++i) {
            vector low = v[i];
            vector high;
            swap_lanes<Group - 1>(high, v[Rows - 1 - i]);
            Lanes::order(low, high);
            blend<Group / 2>(v[i], low, high);
            order_lanes<Group / 4>(v[i]);
            if constexpr (Rows > 1) {
                blend<Group / 2>(high, high, low);
                swap_lanes<Group - 1>(v[Rows - 1 - i], high);
                order_lanes<Group / 4>(v[Rows - 1 - i]);
            }
        }
        finish_columns<Rows>(v);
    }
};

template <class Word>
struct network_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(Word* words, int count) {
        sorting_network<sort_lanes<Isa, Word>>::sort(words, count);
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
