// `map_rows` and `stream_rows` on the CPU. The caches keep a row between its passes, so both are
// `for_each_row` with a team that reads the rows where they lie.
#pragma once

#include <tessel/backend/cpu/launch/rows.hpp>
#include <tessel/backend/shared/row_operands.hpp>
#include <tessel/core/values.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class... T>
inline constexpr bool has_16_bits = ((sizeof(T) == 2) || ...);

class streaming_team : public row_team {
public:
    explicit streaming_team(const row_team& team) : row_team(team) {}

    static streaming_team over(index_t columns) { return streaming_team(row_team(columns)); }
    static void sync() {}

    using row_team::reduce;

    template <class T, class Op, class Term, class First, class... Rest>
    TESSEL_HOST_INLINE T reduce(T neutral, const Op& op, const Term& term, const First& first,
                                const Rest&... rest) const {
        return reduce<has_16_bits<stored_t<First>, stored_t<Rest>...>>(neutral, op, [=](index_t j) {
            return term(row_value(first, j), row_value(rest, j)...);
        });
    }

    template <class Out, class F, class... Rows>
    TESSEL_HOST_INLINE void write(Out* to, const F& f, const Rows&... rows) const {
        each<has_16_bits<Out, stored_t<Rows>...>>(
            [=](index_t j) { put(to[j], f(row_value(rows, j)...)); });
    }

    template <class F, class Row>
    TESSEL_HOST_INLINE static derived_row<F, Row> derive(const F& f, const Row& row) {
        return {f, row};
    }
};

template <class F, class Indices, class... Operands>
struct with_row_operands;

template <class F, std::size_t... Index, class... Operands>
struct with_row_operands<F, std::index_sequence<Index...>, Operands...> {
    F f;
    values<Operands...> operands;

    TESSEL_HOST_INLINE void operator()(const row_team& team, index_t row) const {
        f(streaming_team(team), row, get<Index>(operands)[row]...);
    }
};

template <class F, class... Operands>
void map_rows(queue& q, index_t rows, index_t columns, const F& f, const Operands&... operands) {
    using kernel = with_row_operands<F, std::index_sequence_for<Operands...>, Operands...>;
    for_each_row(q, rows, columns, kernel{f, {operands...}});
}

template <class F>
void stream_rows(queue& q, index_t rows, index_t columns, const F& f) {
    map_rows(q, rows, columns, f);
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
