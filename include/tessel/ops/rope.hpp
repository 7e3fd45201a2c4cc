// Rotary position embedding. The angles are computed once, for all the heads and layers.
#pragma once

#include <tessel/ops/detail/head_rows.hpp>

#include <cmath>
#include <vector>

namespace tessel::detail::inline TESSEL_BUILD {

template <class Position>
struct rope_angle_row {
    row_pointers<float> table;
    const Position* positions;
    const float* frequencies;
    index_t pairs;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t token) const {
        float* const to = table[token];
        const auto position = static_cast<float>(positions[token]);
        team.each([&](index_t i) {
            // Whole turns go in double, as far positions are beyond what float's sine takes.
            const double angle = position * frequencies[i];
            const auto turns =
                static_cast<double>(static_cast<index_t>(angle * 0.15915494309189535));
            const auto rest = static_cast<float>(angle - turns * 6.283185307179586);
            to[i] = cos(rest);
            to[pairs + i] = sin(rest);
        });
    }
};

template <class T>
struct rope_row {
    head_rows<T> y;
    head_rows<const T> x;
    row_pointers<const float> table;
    index_t heads, tokens, pairs;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const head_position at(row, heads, tokens);
        T* const to = at.in(y);
        const T* const from = at.in(x);
        const float* const angles = table[at.token];
        team.each([&](index_t i) {
            const float a = from[i];
            const float b = from[pairs + i];
            const float cosine = angles[i];
            const float sine = angles[pairs + i];
            put(to[i], a * cosine - b * sine);
            put(to[pairs + i], b * cosine + a * sine);
        });
    }
};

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

namespace tessel::inline TESSEL_BUILD {

/// Fills `table` [tokens, head size] with the cosines, then the sines, of each of the integer
/// `positions` [tokens] times each of `frequencies` [head size / 2]. That product is rounded to
/// float, as it is when models are trained.
template <class Backend, writable Table, viewable Positions, viewable Frequencies>
void rope_table(const basic_stream<Backend>& s, Table&& table, const Positions& positions,
                const Frequencies& frequencies) {
    using namespace detail;
    using Position = value_t<const Positions>;
    require_kernels<Backend>();
    static_assert(std::integral<Position> && rank_v<const Positions> == 1 &&
                      rank_v<const Frequencies> == 1,
                  "the positions are a vector of integers, and the frequencies one of floats");
    const index_t pairs = frequencies.size();
    if (const dims<2> expected{positions.size(), 2 * pairs}; table.shape() != expected) {
        fail("rope_table", positions.size(), " positions and ", pairs, " frequencies give ",
             expected, ", but the table is ", table.shape());
    }
    check_output("rope_table", table.view(), {positions.view(), frequencies.view()},
                 in_place::refused);
    if (table.empty()) return;
    const op_scope scope(s, "rope_table", table.view(), positions.view(), frequencies.view());
    const auto to = as_rows(s, table.view());
    const auto at = as_flat(s, read_only(positions));
    const auto rates = as_flat(s, read_only(frequencies));
    for_each_row(scope.queue(), positions.size(), pairs,
                 rope_angle_row<Position>{to.rows(), at.view().data(), rates.view().data(), pairs});
    to.commit(s);
}

/// Turns each pair (x[i], x[i + head size / 2]) of x [batch, heads, tokens, head size] by its angle
/// in `table`, which is from `rope_table`. y may be x. The gradient is the same call with the
/// positions negated.
template <class Backend, writable Y, viewable X, viewable Table>
void rope(const basic_stream<Backend>& s, Y&& y, const X& x, const Table& table) {
    using namespace detail;
    require_kernels<Backend>();
    static_assert(rank_v<Y> == 4 && std::same_as<value_t<Y>, value_t<const X>>,
                  "y and x are [batch, heads, tokens, head size], of one type");
    if (y.shape() != x.shape()) fail("rope", "y is ", y.shape(), " but x is ", x.shape());
    const auto [batch, heads, tokens, size] = x.shape().values;
    if (size % 2 != 0) fail("rope", "the head size must be even, but x is ", x.shape());
    if (const dims<2> expected{tokens, size}; table.shape() != expected)
        fail("rope", "x ", x.shape(), " needs a table of ", expected, ", not ", table.shape());
    check_output("rope", y.view(), {x.view()}, in_place::allowed);
    check_output("rope", y.view(), {table.view()}, in_place::refused);
    if (y.empty()) return;
    const op_scope scope(s, "rope", y.view(), x.view(), table.view());
    const staged_heads from(s, read_only(x));
    const staged_heads to(s, y.view());
    const auto angles = as_rows(s, read_only(table));
    for_each_row(
        scope.queue(), batch * heads * tokens, size / 2,
        rope_row<value_t<Y>>{to.heads(), from.heads(), angles.rows(), heads, tokens, size / 2});
    to.commit(s);
}

} // namespace tessel::inline TESSEL_BUILD
