// A parallel least-significant-digit (LSD) radix sort, with one byte as the digit.
//
// The keys are divided into one contiguous part for each thread. In each pass the threads build a
// histogram of their part's digits, a prefix sum turns the counts into output positions, and the
// threads scatter their keys there. Passes alternate between the output and a spare buffer.
//
// docs/performance.md compares the result with Thrust. The constants were not measured singly.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/lanes.hpp>
#include <tessel/backend/shared/sort.hpp>
#include <tessel/core/math.hpp>

#include <algorithm>
#include <array>
#include <cstdint>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Maps a key to an unsigned integer whose low `sizeof key` bytes sort in the same order. -0 and +0
/// get the same code, and every NaN gets the highest.
template <class Key>
TESSEL_HOST_INLINE bits_t<Key> radix_code(const Key& key) {
    using Code = bits_t<Key>;
    constexpr Code sign = Code{1} << (8 * sizeof(Key) - 1);
    if constexpr (real<Key>) {
        const auto bits_of = [](const Key& k) -> Code {
            if constexpr (narrow_float<Key>) {
                return k.bits;
            } else {
                return to_bits(k);
            }
        };
        const Code magnitude = bits_of(key) & (sign - 1);
        const Code code = select((bits_of(key) & sign) != 0, sign - magnitude, sign + magnitude);
        return select(magnitude > bits_of(Key(infinity<float>)), ~Code{0}, code);
    } else {
        return static_cast<Code>(key) ^ (std::is_signed_v<Key> ? sign : 0);
    }
}

/// Extracts one digit from each key. This is a loop of its own because it vectorises, while the
/// counting and scattering loops that use the digits do not.
template <class Key, bool Descending>
struct digits_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(std::uint32_t* digits, const Key* keys, index_t count,
                                       int shift) {
        each_in_lanes(index_t{0}, count, [=](index_t i) {
            const auto code = radix_code(keys[i]);
            digits[i] = ((Descending ? ~code : code) >> shift) & 0xffU;
        });
    }
};

/// Calls `visit(i, items[i])` in order, loading four items before it visits any of them. Each item
/// decides the address of a store. Knowing those addresses early keeps later loads from waiting
/// until the processor can rule out that they alias.
template <class T, class Visit>
TESSEL_HOST_INLINE void each_read_ahead(const T* items, index_t count, const Visit& visit) {
    index_t i = 0;
    for (; count - i >= 4; i += 4) {
        const T group[] = {items[i], items[i + 1], items[i + 2], items[i + 3]};
        TESSEL_UNROLL
        for (int k = 0; k < 4; ++k) visit(i + k, group[k]);
    }
    for (; i < count; ++i) visit(i, items[i]);
}

/// For each digit: how many keys have it, and later where the next of them goes.
using digit_table = std::array<index_t, 256>;

template <bool Descending, class Key, class Value>
struct radix_sort {
    using source = sort_arrays<const Key, const Value>;
    using target = sort_arrays<Key, Value>;

    target out;
    source in;
    target spare;
    digit_table* tables; // one for each part
    index_t parts;
    index_t count;

    void operator()() const {
        source from = in;
        for (int shift = 0; shift < 8 * int{sizeof(Key)}; shift += 8) {
            each_part([&](index_t part) { count_digits(from, part, shift); });
            if (!assign_positions()) continue;
            const target to = from.keys == spare.keys ? out : spare;
            each_part([&](index_t part) { distribute(to, from, part, shift); });
            from = {to.keys, to.values};
        }
        copy_unless_same(out.keys, from.keys);
        if constexpr (target::has_values) copy_unless_same(out.values, from.values);
    }

private:
    static constexpr index_t batch = 256; // keys whose digits are buffered at once, in L1

    template <class Task>
    void each_part(const Task& task) const {
        parallel_tasks(parts, thread_pool::threads(), [&](index_t part, int) { task(part); });
    }

    /// Calls `visit(first, digits, length)` for each batch of a part's keys, in order.
    template <class Visit>
    void each_batch(const Key* keys, index_t part, int shift, const Visit& visit) const {
        const auto find_digits = best_kernel<digits_kernel<Key, Descending>>();
        const index_t part_length = ceil_div(count, parts);
        const index_t end = std::min((part + 1) * part_length, count);
        std::uint32_t digits[batch];
        for (index_t first = part * part_length; first < end; first += batch) {
            const index_t length = std::min(batch, end - first);
            find_digits(digits, keys + first, length, shift);
            visit(first, digits, length);
        }
    }

    void count_digits(source from, index_t part, int shift) const {
        // Even and odd keys are counted in separate tables. With one table, a run of equal digits
        // would make each increment wait for the one before it.
        digit_table seen[2] = {};
        each_batch(
            from.keys, part, shift, [&](index_t, const std::uint32_t* digits, index_t length) {
                each_read_ahead(digits, length,
                                [&](index_t i, std::uint32_t digit) { ++seen[i & 1][digit]; });
            });
        for (int digit = 0; digit < 256; ++digit)
            tables[part][digit] = seen[0][digit] + seen[1][digit];
    }

    /// Turns the counts into output positions with an exclusive prefix sum. Returns false if all
    /// keys have the same digit, in which case the pass can be skipped.
    bool assign_positions() const {
        index_t position = 0;
        for (int digit = 0; digit < 256; ++digit) {
            const index_t first = position;
            for (index_t part = 0; part < parts; ++part)
                position += std::exchange(tables[part][digit], position);
            if (position - first == count) return false;
        }
        return true;
    }

    void distribute(target to, source from, index_t part, int shift) const {
        digit_table next = tables[part];
        each_batch(from.keys, part, shift,
                   [&](index_t first, const std::uint32_t* digits, index_t length) {
                       // A small array stays in cache, so one loop with no prefetch is fastest.
                       if (count <= 8 * task_elements) {
                           return each_read_ahead(
                               digits, length, [&](index_t i, std::uint32_t digit) {
                                   const index_t position = next[digit]++;
                                   to.keys[position] = from.keys[first + i];
                                   if constexpr (target::has_values)
                                       to.values[position] = from.values[first + i];
                               });
                       }
                       index_t positions[batch];
                       each_read_ahead(digits, length, [&](index_t i, std::uint32_t digit) {
                           positions[i] = next[digit]++;
                       });
                       scatter(to.keys, from.keys + first, positions, length);
                       if constexpr (target::has_values) {
                           scatter(to.values, from.values + first, positions, length);
                       }
                   });
    }

    template <class T>
    void scatter(T* to, const T* from, const index_t* positions, index_t length) const {
        // The writes form 256 sequential streams, more than the hardware prefetcher can track, so
        // each write prefetches the next cache line of its stream.
        each_read_ahead(positions, length, [=](index_t i, index_t position) {
            prefetch<cache::l1>(to + position, cache_line);
            to[position] = from[i];
        });
    }

    template <class T>
    void copy_unless_same(T* to, const T* from) const {
        if (to == from) return;
        parallel_ranges(count, 4 * task_elements, [=](index_t begin, index_t end) {
            std::copy(from + begin, from + end, to + begin);
        });
    }
};

/// A stable sort of `count` > 0 keys. Either array of `out` may be that of `in`.
template <bool Descending, class Key, class Value>
void sort_elements(queue& q, sort_arrays<Key, Value> out, sort_arrays<const Key, const Value> in,
                   index_t count) {
    // A stable sort has only one correct result, so the parts may depend on the number of threads.
    // With short parts, moving keys between the cores' caches would cost more than a thread saves.
    constexpr index_t shortest_part = 2 * task_elements;
    const index_t parts = std::clamp<index_t>(count / shortest_part, 1, thread_pool::threads());
    const auto tables = q.allocate(parts * sizeof(digit_table));
    const auto keys = q.allocate(count * sizeof(Key));
    const auto values = out.has_values ? q.allocate(count * sizeof(Value)) : nullptr;
    const sort_arrays<Key, Value> spare{static_cast<Key*>(keys->data),
                                        values ? static_cast<Value*>(values->data) : nullptr};
    q.submit(radix_sort<Descending, Key, Value>{
        out, in, spare, static_cast<digit_table*>(tables->data), parts, count});
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
