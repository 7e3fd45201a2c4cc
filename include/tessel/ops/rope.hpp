// Rotary position embedding. The angles are computed once, for all the heads and layers.
#pragma once

#include <tessel/ops/detail/head_rows.hpp>
#include <tessel/runtime/element_group.hpp>

#include <cmath>
#include <vector>

namespace tessel::op {

struct rope_table {
    static constexpr const char* name = "rope_table";
    static constexpr std::array outputs{operand("the table").of_rank(2)};
    static constexpr std::array inputs{operand("the positions").of_rank(1),
                                       operand("the frequencies").of_rank(1)};
    using types = type_list<float>;
    template <class T>
    using signatures = signature<T, any_integer, T>;

    static spec infer(const spec& positions, const spec& frequencies) {
        return frequencies.with_shape({positions.count, 2 * frequencies.count});
    }

    static void validate(const spec& table, const spec& positions, const spec& frequencies) {
        if (const any_dims expected = infer(positions, frequencies).shape();
            table.shape() != expected)
            fail(name, positions.count, " positions and ", frequencies.count, " frequencies give ",
                 expected, ", but the table is ", table.shape());
    }

    bool operator==(const rope_table&) const = default;
};

/// Use the aliases below.
template <bool Backward>
struct basic_rope {
    static constexpr const char* name = Backward ? "rope_backward" : "rope";
    static constexpr std::array outputs{operand("y").of_rank(4).in_place()};
    static constexpr std::array inputs{operand("x").of_rank(4).in_place(),
                                       operand("the table").of_rank(2)};
    using types = real_types;
    template <class T>
    using signatures = signature<T, T, float>;

    static spec infer(const spec& x, const spec&) { return x.with_shape(x.shape()); }

    static void validate(const spec& y, const spec& x, const spec& table) {
        if (y.shape() != x.shape()) fail(name, "y is ", y.shape(), " but x is ", x.shape());
        if (x.extent(3) % 2 != 0) fail(name, "the head size must be even, but x is ", x.shape());
        if (const any_dims expected{x.extent(2), x.extent(3)}; table.shape() != expected)
            fail(name, "x ", x.shape(), " needs a table of ", expected, ", not ", table.shape());
    }

    bool operator==(const basic_rope&) const = default;
};

using rope = basic_rope<false>;
using rope_backward = basic_rope<true>;

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

struct rope_angle_row {
    row_pointers<float> table;
    integer_vector positions;
    const float* frequencies;
    index_t pairs;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t token) const {
        float* const to = table[token];
        const auto position = static_cast<float>(positions[token]);
        team.each([&](index_t i) {
            const float angle = position * frequencies[i];
            to[i] = cos(angle);
            to[pairs + i] = sin(angle);
        });
    }
};

/// A member of the team rotates `Size` pairs at a time.
template <class T, int Size>
struct rope_row {
    head_rows<T> y;
    head_rows<const T> x;
    row_pointers<const float> table;
    index_t heads, tokens, pairs;
    compute_t<T> direction; // 1, or -1 to turn back

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const head_position at(row, heads, tokens);
        T* const to = at.in(y);
        const T* const from = at.in(x);
        const float* const angles = table[at.token];
        team.each([&](index_t group) {
            using floats = element_group<float, Size>;
            using reals = element_group<compute_t<T>, Size>;
            const index_t i = group * Size;
            const index_t count = Size == 1 ? 1 : pairs - i;
            const reals a = reals::load(from + i, count);
            const reals b = reals::load(from + pairs + i, count);
            const floats cosines = floats::load(angles + i, count);
            const floats sines = floats::load(angles + pairs + i, count);
            reals first, second;
            for (int k = 0; k < Size; ++k) {
                const compute_t<T> sine = direction * sines.values[k];
                first.values[k] = a.values[k] * cosines.values[k] - b.values[k] * sine;
                second.values[k] = b.values[k] * cosines.values[k] + a.values[k] * sine;
            }
            first.store(to + i, count);
            second.store(to + pairs + i, count);
        });
    }
};

template <class Backend>
void run(const op::rope_table&, const basic_stream<Backend>& s, const typed_view<float>& table,
         const typed_view<const any_integer>& positions,
         const typed_view<const float>& frequencies) {
    const auto to = as_rows(s, table);
    const auto rates = as_flat(s, frequencies);
    for_each_row(queue_of(s), positions.count, rates.count,
                 rope_angle_row{to.rows(), positions, rates.elements(), rates.count});
    to.commit();
}

template <bool Backward, class Backend, real T>
void run(const op::basic_rope<Backward>&, const basic_stream<Backend>& s, const typed_view<T>& y,
         const typed_view<const T>& x, const typed_view<const float>& table) {
    const auto from = as_heads(s, x);
    const auto to = as_heads(s, y);
    const auto angles = as_rows(s, table);
    const index_t pairs = x.extent(3) / 2;
    constexpr int size = sizeof(T) == 8 ? 1 : group_size_on<Backend, 16 / sizeof(T)>;
    for_each_row(queue_of(s), x.count / x.extent(3), ceil_div(pairs, size),
                 rope_row<T, size>{heads_of(to), heads_of(from), angles.rows(), x.extent(1),
                                   x.extent(2), pairs, Backward ? -1 : 1});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel {

/// theta^(-2i / head_size) for each pair i of a head. Scale them as your model does, then upload.
inline std::vector<float> rope_frequencies(index_t head_size, double theta = 10000) {
    if (head_size < 0 || head_size % 2 != 0)
        detail::fail("rope_frequencies", "the head size must be even, not ", head_size);
    if (!(theta > 0)) detail::fail("rope_frequencies", "theta must be positive, not ", theta);
    std::vector<float> frequencies(head_size / 2);
    for (index_t i = 0; i < head_size / 2; ++i) {
        frequencies[i] = static_cast<float>(
            std::pow(theta, -2 * static_cast<double>(i) / static_cast<double>(head_size)));
    }
    return frequencies;
}

} // namespace tessel

TESSEL_COMPILED_OP(LANGUAGE, rope_table);
TESSEL_COMPILED_OP(LANGUAGE, rope);
TESSEL_COMPILED_OP(LANGUAGE, rope_backward);

namespace tessel::inline TESSEL_BUILD {

/// Fills `table` [tokens, head size] with the cosines, then the sines, of each of the integer
/// `positions` [tokens] times each of `frequencies` [head size / 2]. That product is rounded to
/// float, as it is when models are trained.
template <class Backend, writable Table, viewable Positions, viewable Frequencies>
void rope_table(const basic_stream<Backend>& s, Table&& table, const Positions& positions,
                const Frequencies& frequencies) {
    static_assert(rank_v<const Positions> == 1 && rank_v<const Frequencies> == 1,
                  "the positions are a vector of integers, and the frequencies one of floats");
    detail::call(op::rope_table{}, s, table, detail::integers(s, positions), frequencies);
}

/// Turns each pair (x[i], x[i + head size / 2]) of x [batch, heads, tokens, head size] by its angle
/// in `table`, which is from `rope_table`. y may be x.
template <class Backend, writable Y, viewable X, viewable Table>
void rope(const basic_stream<Backend>& s, Y&& y, const X& x, const Table& table) {
    static_assert(rank_v<Y> == 4 && std::same_as<value_t<Y>, value_t<const X>>,
                  "y and x are [batch, heads, tokens, head size], of one type");
    detail::call(op::rope{}, s, y, x, table);
}

/// The gradient of `rope`, which turns dy back by the same angles. dx may be dy.
template <class Backend, writable Dx, viewable Dy, viewable Table>
void rope_backward(const basic_stream<Backend>& s, Dx&& dx, const Dy& dy, const Table& table) {
    static_assert(rank_v<Dx> == 4 && std::same_as<value_t<Dx>, value_t<const Dy>>,
                  "dx and dy are [batch, heads, tokens, head size], of one type");
    detail::call(op::rope_backward{}, s, dx, dy, table);
}

TESSEL_EXPLAIN_MISUSE(rope_table, 1, 3);
TESSEL_EXPLAIN_MISUSE(rope, 1, 3);
TESSEL_EXPLAIN_MISUSE(rope_backward, 1, 3);

} // namespace tessel::inline TESSEL_BUILD
