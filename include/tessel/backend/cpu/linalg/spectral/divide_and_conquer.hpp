// Divide and conquer for the eigenvalues of a tridiagonal matrix (Cuppen), and the singular values
// of an upper bidiagonal one (Gu and Eisenstat).
//
// A tridiagonal matrix is cut by taking out a term of rank 1. A bidiagonal one is cut by taking out
// a row, which leaves the top half with an extra column. Threads take whole subtrees at first, and
// share each merge above those.
#pragma once

#include <tessel/backend/cpu/linalg/spectral/merge.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::spectral {

template <class T>
class divide_and_conquer {
public:
    /// One vector in the row of each slot. They have no data if they are not wanted.
    block<T> right{};
    block<T> left{};

    TESSEL_OUTLINE divide_and_conquer(arena& memory, index_t n, bool is_svd, bool with_vectors)
        : n_(n), is_svd_(is_svd), slots_(memory.take<slot>(n)),
          scratch_{memory.take<index_t>(2 * n),
                   memory.take<double>(merge_scratch<T>::arrays * (2 * n + root_group)),
                   {},
                   {}} {
        if (with_vectors) right = memory.take<T>(n, n);
        if (with_vectors && is_svd) left = memory.take<T>(n, n);
    }

    /// The vectors need two matrices of scratch, each of at least [n, n].
    TESSEL_OUTLINE void run(const linalg::team<T>& team, const double* diagonal,
                            const double* off_diagonal, const block<T> (&spare)[2]) {
        d_ = diagonal;
        e_ = off_diagonal;
        scratch_.gathered = spare[0];
        scratch_.factors = spare[1];
        constexpr index_t least_subtree = 2 * index_t{largest_leaf};
        int depth = 0;
        while (1 << depth < team.threads && n_ >> (depth + 1) >= least_subtree) ++depth;
        parallel_tasks(index_t{1} << depth, team.threads, [&](index_t path, int thread) {
            node part{0, n_};
            for (int level = depth - 1; level >= 0; --level)
                part = (path >> level & 1) == 0 ? top_of(part) : bottom_of(part);
            solve(part, -1, scratch_.at(part.begin),
                  {team.scratch + thread * linalg::worker<T>::scratch_elements, 1});
        });
        solve({0, n_}, depth, scratch_, team);
        std::iota(scratch_.indices, scratch_.indices + n_, 0);
        sort_by_value(scratch_.indices, scratch_.indices + n_, slots_);
    }

    /// The slot of the i-th value: ascending for eigenvalues, and descending for singular values.
    index_t slot_of(index_t i) const { return scratch_.indices[is_svd_ ? n_ - 1 - i : i]; }
    double value(index_t i) const { return slots_[slot_of(i)].value; }

private:
    /// A range of rows.
    struct node {
        index_t begin, end;
    };

    static index_t middle_of(node part) { return (part.begin + part.end) / 2; }
    static node top_of(node part) { return {part.begin, middle_of(part)}; }
    node bottom_of(node part) const { return {middle_of(part) + is_svd_, part.end}; }
    index_t end_of_columns(node part) const { return part.end + (is_svd_ && part.end < n_); }

    /// The nodes that lie `solved` levels further down are done already.
    TESSEL_OUTLINE void solve(node part, int solved, const merge_scratch<T>& scratch,
                              const linalg::team<T>& team) const {
        if (solved == 0) return;
        if (part.end - part.begin <= largest_leaf) return solve_leaf(part);
        solve(top_of(part), solved - 1, scratch, team);
        solve(bottom_of(part), solved - 1, scratch, team);

        const index_t middle = middle_of(part);
        merge_range range{.begin = part.begin,
                          .split = bottom_of(part).begin,
                          .end = part.end,
                          .right_end = end_of_columns(part),
                          .joint = is_svd_ ? middle : -1,
                          .scale = negligible_element,
                          .z_to_error = 1,
                          .is_last = part.end - part.begin == n_};
        // z is made of the top half's last elements and the bottom half's first, times these.
        const double coupling = e_[range.split - 1];
        double factors[2] = {is_svd_ ? d_[middle] : 2 * coupling, coupling};
        range.scale = std::max({range.scale, std::abs(factors[0]), std::abs(factors[1])});
        for (index_t i = part.begin; i < part.end; ++i)
            range.scale = std::max(range.scale, std::abs(slots_[i].value));
        for (double& factor : factors) factor /= range.scale;
        if (!is_svd_) {
            range.z_to_error = std::sqrt(std::abs(factors[0]));
            factors[0] = std::sqrt(std::abs(factors[1]));
            factors[1] = std::copysign(factors[0], coupling);
        }
        for (index_t i = part.begin; i < range.right_end; ++i) {
            slot& one = slots_[i];
            const bool is_top = i < range.split;
            one.z = factors[!is_top] * std::exchange(is_top ? one.last : one.first, 0);
            one.columns = is_top ? support::top : support::bottom;
        }

        merge<T> halves(slots_, right, left, range, scratch, team);
        // Both halves have a null vector. One combination of them is that of the whole.
        if (range.right_end > part.end)
            halves.move_weight({slots_[middle].z, slots_[part.end].z}, middle, part.end, false);
        halves.run();
    }

    void solve_leaf(node part) const {
        constexpr double epsilon = std::numeric_limits<T>::epsilon();
        const auto n = static_cast<int>(part.end - part.begin);
        const auto columns = static_cast<int>(end_of_columns(part) - part.begin);
        double d[largest_leaf + 1] = {};
        double e[largest_leaf] = {};
        std::copy_n(d_ + part.begin, n, d);
        std::copy_n(e_ + part.begin, columns - 1, e);
        leaf_vectors rights(columns, right.data != nullptr);
        if (is_svd_) {
            // The row below a top half is a later merge's joint, whose left vector starts as an
            // axis.
            leaf_vectors lefts(columns, left.data != nullptr);
            diagonalize_bidiagonal(n, d, e, epsilon, lefts, rights);
            write_vectors(left, lefts, part.begin, columns);
        } else {
            if (part.begin > 0) d[0] -= std::abs(e_[part.begin - 1]);
            if (part.end < n_) d[n - 1] -= std::abs(e_[part.end - 1]);
            diagonalize_tridiagonal(n, d, e, epsilon, rights);
        }
        write_vectors(right, rights, part.begin, columns);
        for (int i = 0; i < columns; ++i) {
            slots_[part.begin + i] = {d[i], 0, rights[i][leaf_vectors::first],
                                      rights[i][leaf_vectors::last], support::both};
        }
    }

    static void write_vectors(const block<T>& to, const leaf_vectors& from, index_t first,
                              int count) {
        for (int i = 0; to.data != nullptr && i < count; ++i) {
            std::fill_n(to.row(first + i), to.columns, T{});
            for (int j = 0; j < count; ++j)
                to.row(first + i)[first + j] = static_cast<T>(from[i][leaf_vectors::elements + j]);
        }
    }

    index_t n_;
    bool is_svd_;
    slot* slots_;
    merge_scratch<T> scratch_;
    const double* d_ = nullptr;
    const double* e_ = nullptr;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::spectral
