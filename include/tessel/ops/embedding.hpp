// Table look-up and its gradient.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/ops/detail/parameter_gradient.hpp>
#include <tessel/ops/gather.hpp>
#include <tessel/runtime/blocks.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// Adds rows to a table in the order in which they come, where atomics would give other bits each
/// run. A block owns some of the table's rows and columns, and picks its own from all the ids.
template <class Dtable, class Dy, class Ids>
struct ordered_scatter {
    static constexpr int threads = 128;

    Dtable dtable;
    Dy dy;
    Ids ids;
    index_guard rows;

    template <class Positions>
    TESSEL_INLINE void operator()(block& b, Positions mine) const {
        const index_t first_column = b.index(1) * threads;
        for (index_t first = 0; first < ids.extent(0); first += threads) {
            per_thread<int> owned;
            per_thread<int> place;
            b.each_thread([&](int t) {
                const bool valid =
                    first + t < ids.extent(0) && rows.admits(static_cast<index_t>(ids(first + t)));
                place[t] = owned[t] =
                    valid && static_cast<index_t>(ids(first + t)) % b.count(0) == b.index(0);
            });
            const int count = b.exclusive_scan(place, plus{}, 0);
            if (count == 0) continue;
            b.each_thread([&](int t) {
                if (owned[t] != 0) mine(place[t]) = t;
            });
            b.each_thread([&](int t) {
                const index_t column = first_column + t;
                for (int k = 0; k < count && column < dy.extent(1); ++k) {
                    dtable(ids(first + mine(k)), column) += dy(first + mine(k), column);
                }
            });
        }
    }
};

template <class Rows, class Ids, class Table>
void check_embedding_shapes(const char* op, const Rows& rows, const Ids& ids, const Table& table) {
    static_assert(std::integral<value_t<Ids>> && Rows::rank == Ids::rank + 1 && Table::rank == 2,
                  "the ids are integers, the table is a matrix, and each id has a row");
    if (without_axis(rows.shape(), Ids::rank) != ids.shape() ||
        rows.extent(-1) != table.extent(1)) {
        fail(op, "the ids ", ids.shape(), " and the table ", table.shape(), " do not give ",
             rows.shape());
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y[..., :] = table[ids[...], :], converted to y's type. An id out of range gives zeros, and makes
/// the stream's next wait throw.
template <class Backend, writable Y, viewable Ids, viewable Table>
void embedding(const basic_stream<Backend>& s, Y&& y, const Ids& ids, const Table& table) {
    using namespace detail;
    check_embedding_shapes("embedding", y.view(), ids.view(), table.view());
    check_output("embedding", y.view(), {ids.view(), table.view()}, in_place::refused);
    const op_scope scope(s, "embedding", y.view(), ids.view());
    const auto to = as_rows(s, y.view());
    gather(s, to.view(), table, as_flat(s, read_only(ids)).view());
    to.commit(s);
}

/// Sums the rows of dy into the rows of dtable that their ids name, in order on every back end.
template <class Backend, writable Dtable, viewable Dy, viewable Ids>
void embedding_backward(const basic_stream<Backend>& s, Dtable&& dtable, const Dy& dy,
                        const Ids& ids, gradient mode = gradient::overwrite) {
    using namespace detail;
    constexpr const char* op = "embedding_backward";
    check_embedding_shapes(op, dy.view(), ids.view(), dtable.view());
    check_output(op, dtable.view(), {dy.view(), ids.view()}, in_place::refused);
    const op_scope scope(s, op, dtable.view(), dy.view(), ids.view());
    const auto upstream = as_rows(s, read_only(dy));
    const auto flat = as_flat(s, read_only(ids));
    if (mode == gradient::overwrite) zero(s, dtable);
    if constexpr (std::same_as<Backend, cpu>) {
        scatter_add(s, dtable, flat.view(), upstream.view());
    } else {
        using kernel = ordered_scatter<view_t<Dtable>, view_t<decltype(upstream.view())>,
                                       view_t<decltype(flat.view())>>;
        const index_t owners = std::clamp<index_t>(std::min(dtable.extent(0), ids.size()), 1, 512);
        const index_guard guard(scope.queue().fault(), "embedding_backward: the index",
                                dtable.extent(0));
        for_each_block(s, {owners, ceil_div(dtable.extent(1), kernel::threads)},
                       {.threads = kernel::threads},
                       kernel{dtable.view(), upstream.view(), flat.view(), guard},
                       shared<int>(kernel::threads));
    }
}

} // namespace tessel::inline TESSEL_BUILD
