// A radix sort, from the lowest byte up. For each byte the threads count the digits in their own
// part of the keys, and then move that part to where the counts say.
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

/// An unsigned number whose low `sizeof key` bytes rise with `key`. The two zeros have one code,
/// and every NaN has the highest.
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

/// Writes one byte of each key's code. Apart from the loops that use them, digits vectorise.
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

/// Calls `visit(i, items[i])` in order. Items are read in groups, so that the address of each store
/// that they lead to is known early, and does not hold up the loads after it.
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
    static constexpr index_t batch = 256;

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
        // In one table, a run of equal digits would wait on each increment in turn.
        digit_table seen[2] = {};
        each_batch(
            from.keys, part, shift, [&](index_t, const std::uint32_t* digits, index_t length) {
                each_read_ahead(digits, length,
                                [&](index_t i, std::uint32_t digit) { ++seen[i & 1][digit]; });
            });
        for (int digit = 0; digit < 256; ++digit)
            tables[part][digit] = seen[0][digit] + seen[1][digit];
    }

    /// Turns counts into positions. False if all keys share the digit, so that none need move.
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
                       if (count <= 8 * task_elements) { // within the cache, one loop is quickest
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
        // Beyond the cache, the hardware cannot follow 256 streams of writes.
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
    // A stable sort has one result, so the parts may follow the number of threads.
    constexpr index_t shortest_part = 2 * task_elements; // less would mostly move between caches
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
