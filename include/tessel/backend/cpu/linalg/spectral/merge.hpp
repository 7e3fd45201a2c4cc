// The merge of divide and conquer, for eigenvalues and for singular values.
//
// Two solved halves leave a diagonal matrix and a vector z that joins them. A value whose element
// of z is negligible is already final, or "deflated". So is one of two values that nearly coincide,
// once a rotation has moved all their weight to the other. The rest are the poles of a secular
// equation, and their new vectors are a product that skips the halves' blocks of zeros.
//
// A value and its vectors share a slot, in no particular order. Vectors are rows. A merge needs
// only the first and last element of each, so those are kept apart, and the values cost O(n^2)
// alone.
#pragma once

#include <tessel/backend/cpu/linalg/spectral/arena.hpp>
#include <tessel/backend/cpu/linalg/spectral/leaves.hpp>
#include <tessel/backend/cpu/linalg/spectral/secular_equation.hpp>
#include <tessel/backend/cpu/linalg/team.hpp>

#include <algorithm>
#include <numeric>

namespace tessel::detail::host::inline TESSEL_BUILD::spectral {

/// The columns in which a vector is not zero. The order is that of the product's inner axis.
enum class support : char { top, both, bottom };

/// What is known of each slot, beside its whole vectors.
struct slot {
    double value, z, first, last;
    support columns;
};

TESSEL_OUTLINE inline void sort_by_value(index_t* begin, index_t* end, const slot* all) {
    std::sort(begin, end, [all](index_t a, index_t b) { return all[a].value < all[b].value; });
}

/// The part of the problem that a merge covers.
struct merge_range {
    index_t begin, split, end; // the top half's columns are those before `split`
    index_t right_end;         // `end`, or one more if the right vectors have an extra element
    /// For singular values, the slot of the row that joins the halves. Its pole is 0.
    index_t joint;
    double scale;      // no value is larger; z has been divided by it, or by its square root
    double z_to_error; // what dropping an element of z costs, as a multiple of that element
    bool is_last;
};

/// Memory for merges of up to n slots. Two merges that run at once start `at` different slots.
template <class T>
struct merge_scratch {
    static constexpr int arrays = 13;

    index_t* indices;
    double* numbers;
    block<T> gathered;
    block<T> factors;

    merge_scratch at(index_t first_slot) const {
        merge_scratch moved = *this;
        moved.indices += 2 * first_slot;
        moved.numbers += 2 * arrays * first_slot;
        if (gathered.data == nullptr) return moved;
        moved.gathered.data += first_slot * gathered.row_stride;
        moved.factors.data += first_slot * factors.row_stride;
        return moved;
    }
};

template <class T>
class merge {
public:
    /// `right` holds the eigenvectors or right singular vectors. It and `left` may have no data.
    merge(slot* all, const block<T>& right, const block<T>& left, const merge_range& range,
          const merge_scratch<T>& scratch, const linalg::team<T>& team)
        : slots_(all), right_(right), left_(left), range_(range), scratch_(scratch), team_(team),
          kept_(scratch.indices), stride_(round_up(range.end - range.begin, root_group)) {}

    TESSEL_OUTLINE void run() {
        deflate();
        if (count_ == 0) return;
        if (count_ == 1) return solve_alone(kept_[0]);
        set_up_equation();
        for_each_root([this](index_t begin, index_t end) { find_roots(e_, begin, end); });
        const bool needs_vectors = right_.data != nullptr || !range_.is_last;
        if (needs_vectors) find_vectors();
        make_room([this](index_t to, index_t from) { slots_[to] = slots_[from]; });
        for (index_t j = 0; j < count_; ++j) {
            slot& next = slots_[range_.begin + j];
            const double d = e_.origin_d[j];
            const double root = is_svd() ? std::sqrt(d * d + e_.offset[j]) : d + e_.offset[j];
            next.value = root * range_.scale;
            if (!needs_vectors) continue;
            next.first = sums_.with_first[j] * sums_.scales[j];
            next.last = sums_.with_last[j] * sums_.scales[j];
        }
    }

    /// Rotates the vectors of slots x and y, so that y's element of z moves to x.
    void move_weight(const rotation& by, index_t x, index_t y, bool left_too) const {
        slot& to = slots_[x];
        slot& from = slots_[y];
        to.z = by.length;
        by.apply(to.first, from.first);
        by.apply(to.last, from.last);
        if (to.columns != from.columns) to.columns = support::both;
        for (index_t j = range_.begin; right_.data != nullptr && j < range_.right_end; ++j)
            by.apply(right_(x, j), right_(y, j));
        for (index_t j = range_.begin; left_too && left_.data != nullptr && j < range_.end; ++j)
            by.apply(left_(x, j), left_(y, j));
    }

private:
    static constexpr double tolerance = 2 * std::numeric_limits<T>::epsilon();

    bool is_svd() const { return range_.joint >= 0; }
    double* array(int which) const { return scratch_.numbers + which * stride_; }

    template <class Body>
    void for_each_root(const Body& body) const {
        constexpr index_t grain = 4 * root_group;
        if (count_ < 2 * grain || team_.threads == 1) return body(0, count_);
        parallel_ranges(count_, grain, team_.threads,
                        [&](index_t begin, index_t end, int) { body(begin, end); });
    }

    /// Lists the slots that do not deflate, in ascending order.
    void deflate() {
        const index_t size = range_.end - range_.begin;
        std::iota(kept_, kept_ + size, range_.begin);
        if (is_svd()) std::swap(kept_[count_++], kept_[range_.joint - range_.begin]);
        const index_t fixed = count_;
        sort_by_value(kept_ + fixed, kept_ + size, slots_);
        for (index_t i = fixed; i < size; ++i) {
            const index_t next = kept_[i];
            if (std::abs(slots_[next].z) * range_.z_to_error <= tolerance) continue;
            if (count_ > fixed && absorbs(next, kept_[count_ - 1])) --count_;
            kept_[count_++] = next;
        }
    }

    /// Deflates slot y into x, the next greater one, if that is within the tolerance.
    bool absorbs(index_t x, index_t y) const {
        slot& above = slots_[x];
        slot& below = slots_[y];
        const double gap = above.value - below.value;
        const double squares = above.z * above.z + below.z * below.z;
        if (std::abs(gap * above.z * below.z) > tolerance * range_.scale * squares) return false;
        const rotation by(above.z, below.z);
        above.value -= by.sine * by.sine * gap;
        below.value += by.sine * by.sine * gap;
        move_weight(by, x, y, true);
        return true;
    }

    /// A lone pole keeps its vectors, but for the sign that a singular value cannot have.
    void solve_alone(index_t i) const {
        const double z = slots_[i].z;
        slots_[i].value += (is_svd() ? std::abs(z) : z * z) * range_.scale;
        if (left_.data != nullptr && z < 0) left_(i, i) = -1;
    }

    void set_up_equation() {
        // Floats need less, but z is fitted to the roots, so their error must stay well below eps.
        constexpr double root_tolerance =
            std::max(4 * std::numeric_limits<double>::epsilon(), tolerance / 256);
        e_ = {count_,   root_tolerance, array(0), array(1), array(2),
              array(3), array(4),       array(5), array(6)};
        sums_ = {array(7), array(8), array(9), array(10), array(11), array(12)};
        for (index_t i = 0; i < count_; ++i) {
            const slot& pole = slots_[kept_[i]];
            e_.d[i] = pole.value / range_.scale;
            e_.z[i] = pole.z;
            // The joint cannot deflate, so the problem is moved by the tolerance instead.
            if (is_svd() && i == 0 && std::abs(pole.z) < tolerance) e_.z[i] = tolerance;
            if (is_svd() && i == 1) e_.d[i] = std::max(e_.d[i], tolerance / 2);
            e_.mate[i] = is_svd() ? e_.d[i] : 0.5;
            e_.weight[i] = e_.z[i] * e_.z[i];
            sums_.first[i] = pole.first;
            sums_.last[i] = pole.last;
        }
        // The padding stands for poles and roots beyond all the others.
        for (index_t i = count_; i % root_group != 0; ++i) {
            e_.d[i] = e_.mate[i] = e_.origin_d[i] = e_.origin_mate[i] = 4;
            e_.offset[i] = 1;
            e_.weight[i] = 0;
        }
    }

    void find_vectors() {
        const auto refit = best_kernel<refit_weights>();
        for_each_root([&](index_t begin, index_t end) { refit(&e_, begin, end); });
        for (index_t i = 0; i < count_; ++i)
            e_.z[i] = std::copysign(std::sqrt(std::abs(e_.weight[i])), e_.z[i]);
        const auto measure = best_kernel<vector_sums>();
        for_each_root([&](index_t begin, index_t end) {
            measure(&e_, &sums_, begin, end);
            for (index_t j = begin; j < end; ++j) {
                sums_.scales[j] = 1 / std::sqrt(sums_.scales[j]);
                if (left_.data != nullptr)
                    sums_.left_scales[j] = 1 / std::sqrt(1 + sums_.left_scales[j]);
            }
        });
        if (right_.data != nullptr) multiply(right_, range_.right_end, sums_.scales, false);
        if (left_.data != nullptr) multiply(left_, range_.end, sums_.left_scales, true);
    }

    /// The roots are to take the first slots. This calls `move(to, from)` for each deflated value
    /// that lies there.
    template <class Move>
    void make_room(const Move& move) const {
        index_t* const is_kept = kept_ + (range_.end - range_.begin);
        std::fill_n(is_kept, count_, 0);
        for (index_t i = 0; i < count_; ++i) {
            if (kept_[i] < range_.begin + count_) is_kept[kept_[i] - range_.begin] = 1;
        }
        for (index_t i = 0, next = 0; i < count_; ++i) {
            if (kept_[i] < range_.begin + count_) continue;
            while (is_kept[next] != 0) ++next;
            move(kept_[i], range_.begin + next++);
        }
    }

    /// Replaces the poles' vectors with the roots'.
    TESSEL_OUTLINE void multiply(const block<T>& all, index_t end, const double* scales,
                                 bool is_left) const {
        const index_t width = end - range_.begin;
        const block<T> vectors = all.column_range(range_.begin, width);
        const block<T> old{scratch_.gathered.data, count_, width, linalg::padded_stride<T>(width)};
        const block<T> factors{scratch_.factors.data, count_, count_,
                               linalg::padded_stride<T>(count_)};
        // The poles are put in the order of their support.
        index_t starts[4] = {};
        for (index_t i = 0; i < count_; ++i) {
            for (int kind = static_cast<int>(slots_[kept_[i]].columns); kind < 3; ++kind)
                ++starts[kind + 1];
        }
        index_t* const place = kept_ + (range_.end - range_.begin);
        index_t next[3] = {starts[0], starts[1], starts[2]};
        for (index_t i = 0; i < count_; ++i)
            place[i] = next[static_cast<int>(slots_[kept_[i]].columns)]++;

        const auto elements = best_kernel<vector_elements<T>>();
        for_each_root([&](index_t begin, index_t stop) {
            for (index_t i = begin; i < stop; ++i) {
                std::copy_n(vectors.row(kept_[i]), width, old.row(place[i]));
                T* const row = factors.row(place[i]);
                elements(&e_, i, is_left ? e_.d[i] * e_.z[i] : e_.z[i], scales, row);
                for (index_t j = 0; is_left && i == 0 && j < count_; ++j)
                    row[j] = static_cast<T>(-scales[j]);
            }
        });
        make_room([&](index_t to, index_t from) {
            std::copy_n(vectors.row(from), width, vectors.row(to));
        });

        const index_t top = range_.split - range_.begin;
        constexpr index_t strip = 256;
        const index_t strips = ceil_div(count_, strip);
        const auto multiply_strip = [&](index_t task, int thread) {
            const bool is_top = task % 2 == 0;
            const index_t row = task / 2 * strip;
            const index_t column = is_top ? 0 : top;
            const index_t first = is_top ? 0 : starts[1];
            const index_t depth = (is_top ? starts[2] : count_) - first;
            const block<T> result =
                vectors.part(range_.begin + row, column, std::min(strip, count_ - row),
                             is_top ? top : width - top);
            if (depth == 0) return linalg::clear(result);
            team_.member(thread).multiply(result, 1,
                                          factors.part(first, row, depth, result.rows).transposed(),
                                          old.part(first, column, depth, result.columns), 0);
        };
        parallel_tasks(2 * strips, count_ < 64 ? 1 : team_.threads, multiply_strip);
    }

    slot* slots_;
    block<T> right_;
    block<T> left_;
    merge_range range_;
    merge_scratch<T> scratch_;
    const linalg::team<T>& team_;
    index_t* kept_;
    index_t stride_;
    index_t count_ = 0;
    secular_equation e_{};
    vector_sums sums_{};
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::spectral
