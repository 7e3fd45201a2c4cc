// The CPU's cursor over a pixel's channels, a SIMD vector at a time. runtime/pixels.hpp describes
// its interface.
#pragma once

#include <tessel/backend/cpu/simd/partial.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// A vector that is held as a plain array. Code for both back ends can then pass it by value, as
/// it needs no vector ABI, and nvcc accepts it there. Once inlined, it lives in a register.
template <class Isa, class T>
struct lane_values {
    T items[lanes<Isa, T>];

    TESSEL_HOST_INLINE auto* operator->() { return reinterpret_cast<stored_vec<Isa, T>*>(items); }
    TESSEL_HOST_INLINE const auto* operator->() const {
        return reinterpret_cast<const stored_vec<Isa, T>*>(items);
    }

    TESSEL_HOST_INLINE static lane_values of(const vec<Isa, T>& vector) {
        lane_values result;
        result->value = vector;
        return result;
    }

    TESSEL_HOST_INLINE lane_values operator+(const lane_values& b) const {
        return of((*this)->value + b->value);
    }
    TESSEL_HOST_INLINE lane_values operator-(const lane_values& b) const {
        return of((*this)->value - b->value);
    }
    TESSEL_HOST_INLINE lane_values operator*(const lane_values& b) const {
        return of((*this)->value * b->value);
    }
};

/// GCC broadcasts and compares lane by lane unless the function that does so names the instruction
/// set itself, so these are defined once for each set.
template <class Isa>
struct lane_instructions;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TESSEL_LANE_INSTRUCTIONS(Isa, ...)                                                         \
    template <>                                                                                    \
    struct lane_instructions<Isa> {                                                                \
        template <class V, class T>                                                                \
        __VA_ARGS__ static void broadcast(V& to, T x) {                                            \
            to = x - V{};                                                                          \
        }                                                                                          \
        template <class V, class W, class Word>                                                    \
        __VA_ARGS__ static void keep_larger(V& best, W& where, const V& x, Word at,                \
                                            Word infinite) {                                       \
            const W position = at - W{};                                                           \
            const W magnitude = __builtin_bit_cast(W, x) & highest<Word>;                          \
            const V larger = x > best ? x : best;                                                  \
            const W its_position = x > best ? position : where;                                    \
            best = magnitude > infinite ? x : larger;                                              \
            where = magnitude > infinite ? position : its_position;                                \
        }                                                                                          \
        template <class V, class W, class Word>                                                    \
        __VA_ARGS__ static void zero_unless_equal(V& x, const W& a, Word b) {                      \
            x = a == b ? x : V{};                                                                  \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

TESSEL_LANE_INSTRUCTIONS(baseline, inline);
#ifdef __x86_64__
TESSEL_LANE_INSTRUCTIONS(avx2, __attribute__((target("avx2"))));
TESSEL_LANE_INSTRUCTIONS(avx512, __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"))));
#endif
#undef TESSEL_LANE_INSTRUCTIONS

/// `T` is the compute type.
template <class Isa, class T>
class channel_lanes {
    static constexpr int width = lanes<Isa, T>;
    using word = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    using words = vec<Isa, word>;

    template <class E>
    using vector = typename vector_of<E, width>::type;
    template <class E>
    using in_memory = typename vector_of<E, width>::stored;

public:
    using values = lane_values<Isa, T>;
    using positions = lane_values<Isa, word>;

    TESSEL_HOST_INLINE explicit channel_lanes(index_t channels) : left_(channels) {}

    TESSEL_HOST_INLINE bool any() const { return left_ > 0; }
    TESSEL_HOST_INLINE void next() {
        first_ += width;
        left_ -= width;
    }

    TESSEL_HOST_INLINE static values all(T x) { return broadcast(x); }
    TESSEL_HOST_INLINE static positions all_at(int position) { return broadcast(word{position}); }

    template <class E>
    TESSEL_HOST_INLINE auto load(const E* channels) const {
        if (left_ >= width) [[likely]]
            return read(channels + first_);
        E part[width];
        copy_first(part, channels + first_, /*to_memory=*/false);
        return read(part);
    }

    template <class E, class Values>
    TESSEL_HOST_INLINE void store(E* channels, const Values& x) const {
        // Kernels write in the order of memory, but with too much work between two stores for the
        // processor to overlap their cache misses by itself.
        prefetch<cache::l1>(channels + first_, 32 * cache_line);
        if (left_ >= width) [[likely]]
            return write(channels + first_, x);
        E part[width];
        write(part, x);
        copy_first(channels + first_, part, /*to_memory=*/true);
    }

    TESSEL_HOST_INLINE static void keep_larger(values& best, positions& where, const values& x,
                                               int position) {
        vec<Isa, T> largest = best->value;
        words its_position = where->value;
        const vec<Isa, T> candidate = x->value;
        // NaN is found by its bits, which still works under -ffast-math.
        lane_instructions<Isa>::keep_larger(largest, its_position, candidate, word{position},
                                            static_cast<word>(to_bits(infinity<T>)));
        best->value = largest;
        where->value = its_position;
    }

    TESSEL_HOST_INLINE static values only_at(const values& x, const positions& where,
                                             int position) {
        vec<Isa, T> kept = x->value;
        const words found = where->value;
        lane_instructions<Isa>::zero_unless_equal(kept, found, word{position});
        return values::of(kept);
    }

private:
    template <class E>
    TESSEL_HOST_INLINE static lane_values<Isa, E> broadcast(E x) {
        vec<Isa, E> same;
        lane_instructions<Isa>::broadcast(same, x);
        return lane_values<Isa, E>::of(same);
    }

    /// The baseline converts half in software, which is too long to repeat at each use.
    template <class E>
    static constexpr bool converts_slowly = std::same_as<E, half> && std::same_as<Isa, baseline>;

    TESSEL_OUTLINE static void widen_slowly(vec<Isa, T>& to, const half* from) {
        Isa::widen(to, from);
    }
    TESSEL_OUTLINE static void narrow_slowly(half* to, const vec<Isa, T>& from) {
        Isa::narrow(to, from);
    }

    template <class E>
    TESSEL_HOST_INLINE static auto read(const E* from) {
        if constexpr (std::integral<E>) {
            const vector<E> stored = reinterpret_cast<const in_memory<E>*>(from)->value;
            if constexpr (sizeof(E) == 1) { // GCC widens by more than a factor of 2 lane by lane
                const auto wider = __builtin_convertvector(stored, vector<std::int16_t>);
                return positions::of(__builtin_convertvector(wider, words));
            } else {
                return positions::of(__builtin_convertvector(stored, words));
            }
        } else {
            vec<Isa, T> wide;
            if constexpr (converts_slowly<E>) {
                widen_slowly(wide, from);
            } else {
                host::load<Isa>(wide, from);
            }
            return values::of(wide);
        }
    }

    template <std::integral E>
    TESSEL_HOST_INLINE static void write(E* to, const positions& x) {
        using halfway = std::conditional_t<sizeof(E) == 1, std::int16_t, word>;
        const auto narrower = __builtin_convertvector(x->value, vector<halfway>);
        reinterpret_cast<in_memory<E>*>(to)->value = __builtin_convertvector(narrower, vector<E>);
    }

    template <real E>
    TESSEL_HOST_INLINE static void write(E* to, const values& x) {
        const vec<Isa, T> wide = x->value;
        if constexpr (converts_slowly<E>) {
            narrow_slowly(to, wide);
        } else if constexpr (std::same_as<E, half>) {
            Isa::narrow(to, wide);
        } else if constexpr (std::same_as<E, bfloat16>) {
            // Round to nearest even. A NaN could carry into the sign, so it becomes all ones.
            using codes = vector<std::uint32_t>;
            const auto bits = __builtin_bit_cast(codes, wide);
            const words is_nan =
                (0x7f800000 - (__builtin_bit_cast(words, wide) & 0x7fffffff)) >> 31;
            const codes rounded =
                (bits + 0x7fffU + (bits >> 16 & 1U)) | __builtin_bit_cast(codes, is_nan);
            reinterpret_cast<in_memory<std::uint16_t>*>(to)->value =
                __builtin_convertvector(rounded >> 16, vector<std::uint16_t>);
        } else {
            host::store<Isa>(to, wide);
        }
    }

    /// Copies the channels that are left between memory and a whole vector, whose rest is zeroed.
    template <class E>
    TESSEL_HOST_INLINE void copy_first(E* to, const E* from, bool to_memory) const {
        const index_t bytes = left_ * index_t{sizeof(E)};
        if constexpr (Isa::vector_bytes == 64 ? sizeof(E) <= 4 : sizeof(E) == sizeof(T)) {
            vec<Isa, T> part{};
            if (to_memory) {
                std::memcpy(&part, from, width * sizeof(E));
                first_bytes<Isa>(bytes).store(to, part);
            } else {
                first_bytes<Isa>(bytes).load(part, from);
                std::memcpy(static_cast<void*>(to), &part, width * sizeof(E));
            }
        } else {
            if (!to_memory) std::memset(static_cast<void*>(to), 0, width * sizeof(E));
            std::memcpy(to, from, static_cast<std::size_t>(bytes));
        }
    }

    index_t first_ = 0;
    index_t left_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
