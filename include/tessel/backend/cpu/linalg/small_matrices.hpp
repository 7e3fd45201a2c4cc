// Factors and solves many small matrices, with one matrix in each SIMD lane.
//
// A group of matrices is transposed into a buffer in L1, in which each element is a vector. The
// textbook algorithms then run on vectors. Each lane has its own pivots, so rows are exchanged
// under masks. The order is a run-time value, so that one kernel serves all sizes.
#pragma once

#include <tessel/backend/cpu/launch/transpose.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/small_matrices.hpp>
#include <tessel/core/math.hpp>

#include <algorithm>
#include <limits>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Up to one vector's worth of a problem's matrices. Masks come from integer arithmetic, because
/// GCC compares vectors lane by lane in code that it has inlined from the baseline.
template <class Isa, class T>
class matrices_in_lanes {
public:
    static constexpr int width = lanes<Isa, T>;

    TESSEL_HOST_INLINE matrices_in_lanes(const small_problem<T>& problem, copy_block_fn<T> copy,
                                         index_t first, int count)
        : p_(problem), copy_(copy), first_(first), count_(count), n_(problem.order) {}

    TESSEL_HOST_INLINE void compute() {
        read(a_, p_.a, 0, n_);
        if (p_.task == small_task::cholesky) {
            factor_cholesky();
        } else {
            factor_lu();
        }
        for (int lane = 0; lane < count_; ++lane)
            p_.info(first_ + lane) = static_cast<std::int32_t>(info_[lane]);
        if (p_.task == small_task::solve) return solve();
        write(a_, 0, n_);
        if (p_.task != small_task::lu) return;
        for (int lane = 0; lane < count_; ++lane) {
            for (int k = 0; k < n_; ++k)
                p_.pivots(first_ + lane, k) = static_cast<int>(pivots_[k][lane]) + p_.first_row;
        }
    }

private:
    using word = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    using reals = vec<Isa, T>;
    using words = vec<Isa, word>;
    static constexpr int most = small_order_on_cpu;
    static constexpr int sign_bit = 8 * sizeof(T) - 1;
    static constexpr word all_but_sign = (std::numeric_limits<word>::max)();

    /// Reads the columns from `start` on. Idle lanes get zeros.
    TESSEL_HOST_INLINE void read(reals* to, const small_batch_view<const T>& from, index_t start,
                                 int breadth) const {
        if (count_ < width) std::fill_n(to, n_ * breadth, reals{});
        const int run = from.row_stride == breadth * from.column_stride ? n_ : 1;
        for (int i = 0; i < n_; i += run) {
            copy_(reinterpret_cast<T*>(to + i * breadth), width,
                  {&from(first_, i, start), from.column_stride, from.item_stride, run * breadth,
                   count_});
        }
    }

    TESSEL_HOST_INLINE void write(const reals* from, index_t start, int breadth) const {
        const small_batch_view<T>& to = p_.result;
        const bool is_dense = to.row_stride == breadth && (to.column_stride == 1 || breadth == 1);
        if (is_dense) {
            return copy_(&to(first_, 0, start), to.item_stride,
                         {from, 1, width, count_, n_ * breadth});
        }
        for (int lane = 0; lane < count_; ++lane) {
            for (int i = 0; i < n_; ++i) {
                for (int j = 0; j < breadth; ++j)
                    to(first_ + lane, i, start + j) = from[i * breadth + j][lane];
            }
        }
    }

    TESSEL_HOST_INLINE void choose_pivots(int k) {
        words largest = (words)a_[k * n_ + k] & all_but_sign;
        words row = words{} + k;
        for (int i = k + 1; i < n_; ++i) {
            const words magnitude = (words)a_[i * n_ + k] & all_but_sign;
            const words is_larger = (largest - magnitude) >> sign_bit;
            largest ^= (largest ^ magnitude) & is_larger;
            row ^= (row ^ i) & is_larger;
        }
        pivots_[k] = row;
    }

    TESSEL_HOST_INLINE void exchange_rows(reals* m, int breadth, int k) const {
        for (int i = k + 1; i < n_; ++i) {
            const words is_pivot = ((pivots_[k] ^ i) - 1) >> sign_bit;
            for (int j = 0; j < breadth; ++j) {
                const auto upper = (words)m[k * breadth + j];
                const auto lower = (words)m[i * breadth + j];
                const words change = (upper ^ lower) & is_pivot;
                m[k * breadth + j] = (reals)(upper ^ change);
                m[i * breadth + j] = (reals)(lower ^ change);
            }
        }
    }

    /// It divides by the pivot, because with a rounded reciprocal equal rows would not cancel.
    TESSEL_HOST_INLINE void factor_lu() {
        const int n = n_;
        for (int k = 0; k < n; ++k) {
            choose_pivots(k);
            exchange_rows(a_, n, k);
            const reals* const top = a_ + k * n;
            const words is_zero = (((words)top[k] & all_but_sign) - 1) >> sign_bit;
            info_ |= is_zero & ((info_ - 1) >> sign_bit) & (k + 1);
            const auto pivot = (reals)((words)top[k] | (is_zero & (words)(reals{} + 1)));
            for (reals* row = a_ + (k + 1) * n; row != a_ + n * n; row += n) {
                const reals multiplier = row[k] / pivot;
                row[k] = multiplier;
                for (int j = k + 1; j < n; ++j) row[j] -= multiplier * top[j];
            }
        }
    }

    TESSEL_HOST_INLINE void factor_cholesky() {
        const int n = n_;
        for (int j = 0; j < n; ++j) {
            reals* const top = a_ + j * n;
            for (int k = 0; k < j; ++k) top[j] -= top[k] * top[k];
            for (int lane = 0; lane < width; ++lane) {
                const T square = top[j][lane];
                if ((square <= 0 || is_nan(square)) && info_[lane] == 0) info_[lane] = j + 1;
                top[j][lane] = tessel::sqrt(square);
            }
            for (int i = j + 1; i < n; ++i) {
                reals rest = a_[i * n + j];
                for (int k = 0; k < j; ++k) rest -= a_[i * n + k] * top[k];
                a_[i * n + j] = rest / top[j];
                top[i] = reals{};
            }
        }
    }

    TESSEL_HOST_INLINE void solve() const {
        const int n = n_;
        alignas(cache_line) reals b[most * most];
        for (index_t start = 0; start < p_.width && n > 0; start += most) {
            const int breadth = static_cast<int>(std::min<index_t>(most, p_.width - start));
            if (p_.b.data != nullptr) {
                read(b, p_.b, start, breadth);
            } else {
                std::fill_n(b, n * n, reals{});
                for (int i = 0; i < n; ++i) b[i * n + i] += 1;
            }
            for (int k = 0; k < n; ++k) exchange_rows(b, breadth, k);
            for (int i = 1; i < n; ++i) eliminate(b, breadth, i, 0, i);
            for (int i = n - 1; i >= 0; --i) {
                eliminate(b, breadth, i, i + 1, n);
                for (int j = 0; j < breadth; ++j) b[i * breadth + j] /= a_[i * n + i];
            }
            write(b, start, breadth);
        }
    }

    /// Takes the multiples of the solved rows [begin, end) from row i of b.
    TESSEL_HOST_INLINE void eliminate(reals* b, int breadth, int i, int begin, int end) const {
        for (int j = 0; j < breadth; ++j) {
            reals rest = b[i * breadth + j];
            for (int k = begin; k < end; ++k) rest -= a_[i * n_ + k] * b[k * breadth + j];
            b[i * breadth + j] = rest;
        }
    }

    alignas(cache_line) reals a_[most * most];
    words pivots_[most];
    words info_{};
    const small_problem<T>& p_;
    copy_block_fn<T> copy_;
    index_t first_;
    int count_;
    int n_;
};

template <class T>
struct small_matrix_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const small_problem<T>* problem, copy_block_fn<T> copy,
                                       index_t begin, index_t end) {
        constexpr index_t width = lanes<Isa, T>;
        for (index_t first = begin; first < end; first += width) {
            const auto count = static_cast<int>((std::min)(width, end - first));
            matrices_in_lanes<Isa, T>(*problem, copy, first, count).compute();
        }
    }
};

template <class T>
void run_small_matrices(queue& q, const small_problem<T>& problem) {
    const auto kernel = best_kernel<small_matrix_kernel<T>>();
    const copy_block_fn<T> copy = best_kernel<copy_block_kernel<T, T>>();
    constexpr index_t most_lanes = 16;
    const index_t elements = problem.order * (problem.order + problem.width) + 1;
    const index_t grain = round_up(ceil_div(task_elements, elements), most_lanes);
    q.submit([=] {
        parallel_ranges(problem.count, grain,
                        [&](index_t begin, index_t end) { kernel(&problem, copy, begin, end); });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
