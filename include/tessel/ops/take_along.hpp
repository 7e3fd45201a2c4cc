// Reading and writing elements by index, along the middle one of three axes. Arrays reduce all
// their indexing to these. A negative index counts from the back. One that is out of range is
// skipped, and the stream's next wait throws `invalid_argument`.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/runtime/for_each.hpp>
#include <tessel/runtime/rows.hpp>

#include <cstring>

namespace tessel::detail {

inline void check_picked_elements(const char* op, const spec& table, const spec& indices,
                                  const spec& picked) {
    if (picked.shape() != table.shape().with(1, picked.extent(1)))
        fail(op, picked.shape(), " cannot be picked along axis 1 of ", table.shape());
    check_broadcast(op, indices, picked.shape());
}

/// Elements that are only moved count as words of their size.
using word_types = type_list<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, complex128>;

enum class put_rule { replace, add, min, max };

} // namespace tessel::detail

namespace tessel::op {

/// out[i, j, k] = table[i, indices[i, j, k], k]. The indices broadcast.
struct take_along {
    static constexpr const char* name = "take_along";
    static constexpr std::array outputs{operand("the output").of_rank(3)};
    static constexpr std::array inputs{operand("the table").of_rank(3),
                                       operand("the indices").of_rank(3)};
    using types = detail::word_types;
    template <class T>
    using signatures = signature<T, T, std::int64_t>;

    const char* subject = "take_along: the index"; ///< a literal, which begins an error's message

    static void validate(const spec& out, const spec& table, const spec& indices) {
        detail::check_picked_elements(name, table, indices, out);
    }

    static index_t bytes_moved(const spec& out, const spec&, const spec& indices) {
        return 2 * out.bytes() + indices.bytes();
    }

    bool operator==(const take_along&) const = default;
};

/// Combines values[i, j, k] into table[i, indices[i, j, k], k]. The CPU goes through j in order. A
/// GPU does not, so if indices repeat, any one value replaces the element, and sums round
/// variously.
template <detail::put_rule Rule>
struct put_along {
    static constexpr const char* name = "put_along";
    static constexpr std::array outputs{operand("the table").of_rank(3)};
    static constexpr std::array inputs{operand("the indices").of_rank(3),
                                       operand("the values").of_rank(3)};
    using types = std::conditional_t<Rule == detail::put_rule::replace, detail::word_types,
                                     type_list<float, double, std::int64_t, std::uint64_t>>;
    template <class T>
    using signatures = signature<T, std::int64_t, T>;

    const char* subject = "put_along: the index"; ///< as in `take_along`

    static void validate(const spec& table, const spec& indices, const spec& values) {
        detail::check_picked_elements(name, table, indices, values);
    }

    /// Even an empty table has indices to refuse.
    static bool has_work(const spec&, const spec&, const spec& values) { return values.count > 0; }

    static index_t bytes_moved(const spec&, const spec& indices, const spec& values) {
        return 2 * values.bytes() + indices.bytes();
    }

    bool operator==(const put_along&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// Unlike a `tensor_view`, it may have negative strides.
template <class T>
struct strided_cube {
    T* data;
    index_t strides[3];

    strided_cube(const typed_view<T>& x)
        : data(x.elements()), strides{x.stride(0), x.stride(1), x.stride(2)} {}

    TESSEL_INLINE T& operator()(index_t i, index_t j, index_t k) const {
        return data[i * strides[0] + j * strides[1] + k * strides[2]];
    }
};

/// Finds the element of a table that belongs to a position of the indices.
template <class T>
struct indexed_table {
    strided_cube<T> table;
    strided_cube<const std::int64_t> indices;
    index_t length;
    index_guard guard;

    /// Null if the index is out of range.
    TESSEL_INLINE T* find(index_t i, index_t j, index_t k) const {
        const index_t given = indices(i, j, k);
        const index_t index = given < 0 && given >= -length ? given + length : given;
        return guard.admits(index) ? &table(i, index, k) : nullptr;
    }
};

template <class T, class Backend>
indexed_table<T> index_into(const basic_stream<Backend>& s, const char* subject,
                            const typed_view<T>& table,
                            const typed_view<const std::int64_t>& indices, const spec& picked) {
    return {table, broadcast_to(indices, picked.shape()), table.extent(1),
            index_guard(queue_of(s).fault(), subject, table.extent(1))};
}

template <class T>
struct take_element {
    indexed_table<const T> from;
    strided_cube<T> to;

    TESSEL_INLINE void operator()(index_t i, index_t j, index_t k) const {
        const T* const element = from.find(i, j, k);
        to(i, j, k) = element != nullptr ? *element : T{};
    }
};

/// Copies a contiguous row that has one index, as in an embedding. Only the CPU uses it.
template <class T>
struct take_row {
    indexed_table<const T> from;
    strided_cube<T> to;
    std::size_t bytes;

    void operator()(index_t i, index_t j) const {
        if (const T* const row = from.find(i, j, 0)) {
            std::memcpy(&to(i, j, 0), row, bytes);
        } else {
            std::memset(&to(i, j, 0), 0, bytes);
        }
    }
};

template <put_rule Rule, class T, bool IsAtomic>
struct put_element {
    indexed_table<T> to;
    strided_cube<const T> from;

    TESSEL_INLINE void operator()(index_t i, index_t j, index_t k) const {
        T* const element = to.find(i, j, k);
        if (element == nullptr) return;
        const T value = from(i, j, k);
        if constexpr (Rule == put_rule::replace) {
            *element = value;
        } else if constexpr (!IsAtomic) {
            *element = Rule == put_rule::add   ? plus{}(*element, value)
                       : Rule == put_rule::min ? minimum(*element, value)
                                               : maximum(*element, value);
        } else if constexpr (Rule == put_rule::add) {
            atomic_add(*element, value);
        } else if constexpr (Rule == put_rule::min) {
            atomic_min(*element, value);
        } else {
            atomic_max(*element, value);
        }
    }
};

template <class Backend, class T>
void run(const op::take_along& op, const basic_stream<Backend>& s, const typed_view<T>& out,
         const typed_view<const T>& table, const typed_view<const std::int64_t>& indices) {
    const auto from = index_into(s, op.subject, table, indices, out);
    const index_t width = out.extent(2);
    if constexpr (std::same_as<Backend, cpu>) {
        constexpr index_t shortest_row = 8; // that is worth a call of memcpy
        if (width >= shortest_row && from.indices.strides[2] == 0 && table.stride(2) == 1 &&
            out.stride(2) == 1) {
            return for_each_index(
                queue_of(s), dims<2>{out.extent(0), out.extent(1)}, width,
                take_row<T>{from, out, static_cast<std::size_t>(width) * sizeof(T)});
        }
    }
    for_each_index(queue_of(s), dims<3>{out.extent(0), out.extent(1), width}, /*cost=*/4,
                   take_element<T>{from, out});
}

template <put_rule Rule, class Backend, class T>
void run(const op::put_along<Rule>& op, const basic_stream<Backend>& s, const typed_view<T>& table,
         const typed_view<const std::int64_t>& indices, const typed_view<const T>& values) {
    constexpr bool on_gpu = std::same_as<Backend, cuda>;
    const put_element<Rule, T, on_gpu> put_one{index_into(s, op.subject, table, indices, values),
                                               values};
    const dims<3> space{values.extent(0), values.extent(1), values.extent(2)};
    if constexpr (on_gpu) {
        for_each_index(queue_of(s), space, /*cost=*/1, put_one);
    } else {
        // Threads share out the first axis only, so that no two of them meet in an element.
        queue_of(s).submit([put_one, space] {
            const index_t grain = ceil_div(host::task_elements, space[1] * space[2]);
            host::parallel_ranges(space[0], grain, [&](index_t begin, index_t end) {
                const auto local = put_one; // so that stores cannot alias it
                for (index_t i = begin; i < end; ++i) {
                    for (index_t j = 0; j < space[1]; ++j) {
                        for (index_t k = 0; k < space[2]; ++k) local(i, j, k);
                    }
                }
            });
        });
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(ALGORITHMS, take_along);
TESSEL_COMPILED_OP(ALGORITHMS, put_along<tessel::detail::put_rule::replace>);
TESSEL_COMPILED_OP(ALGORITHMS, put_along<tessel::detail::put_rule::add>);
TESSEL_COMPILED_OP(ALGORITHMS, put_along<tessel::detail::put_rule::min>);
TESSEL_COMPILED_OP(ALGORITHMS, put_along<tessel::detail::put_rule::max>);
