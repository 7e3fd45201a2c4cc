// The backward pass of flash attention on the CPU.
//
// A task converts one key head's keys and values to float, and takes strips of query rows through
// them (see head_gradients.hpp). A strip's dq is then complete, and dk and dv are after the last.
// With few key heads, several tasks share the strips of each, and their dk and dv are added up
// afterwards. That division does not depend on the number of threads, so neither does the result.
#pragma once

#include <tessel/backend/cpu/attention/head_gradients.hpp>
#include <tessel/backend/cpu/gemm/microkernel.hpp>
#include <tessel/backend/cpu/system/queue.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T>
class attention_backward_plan {
public:
    /// `unit` is the matrix unit for bfloat16, or null.
    attention_backward_plan(const attention_backward_problem<T>& problem, const word_unit* unit)
        : p_(problem), unit_(unit), width_(head_gradients::width_of(p_)),
          strips_(ceil_div(p_.rows(), strip_lanes)),
          shares_(
              std::clamp<index_t>(fewest_tasks / p_.pairs(), 1, ceil_div(strips_, fewest_strips))),
          slots_(static_cast<int>(std::min<index_t>(thread_pool::threads(), tasks()))) {}

    index_t scratch_floats() const {
        return slots_ * thread_floats() + (shares_ > 1 ? tasks() : slots_) * sum_floats();
    }

    void run(float* scratch) const {
        const row_run<float> sums{scratch + slots_ * thread_floats(), sum_floats()};
        parallel_tasks(tasks(), slots_, [&](index_t task, int thread) {
            float* const own = sums[shares_ > 1 ? task : thread];
            run_share(scratch + thread * thread_floats(), own, task / shares_, task % shares_);
            if (shares_ == 1) write_sums(task, own);
        });
        if (shares_ == 1) return;
        parallel_tasks(p_.pairs(), slots_, [&](index_t pair, int) {
            float* const total = sums[pair * shares_];
            for (index_t share = 1; share < shares_; ++share) {
                best_kernel<combine_terms_kernel<true>>()(total, sums[pair * shares_ + share],
                                                          sum_floats(), 1);
            }
            write_sums(pair, total);
        });
    }

private:
    static constexpr index_t fewest_tasks = 16;
    static constexpr index_t fewest_strips = 8; // for a task, so that they pay for its preparation

    index_t tasks() const { return p_.pairs() * shares_; }
    index_t thread_floats() const { return head_gradients::scratch_floats(p_, unit_); }
    index_t sum_floats() const { return head_gradients::sum_floats(p_); }

    /// The strips are dealt to the shares in turn, which evens out a causal mask's work.
    void run_share(float* scratch, float* sums, index_t pair, index_t share) const {
        const kernel_scope scope(unit_ ? unit_->enter : nullptr, unit_ ? unit_->leave : nullptr);
        const index_t keys = std::max<index_t>(p_.keys(pair), 0);
        const auto widen = best_kernel<widen_rows<T>>();
        head_gradients head(p_, unit_, scratch, sums);
        widen({head.k, width_}, width_, keys_of(p_, p_.k, pair), keys, p_.head_size, {});
        widen({head.v, width_}, width_, keys_of(p_, p_.v, pair), keys, p_.head_size, {});
        head.prepare_keys(keys);
        for (index_t strip = share; strip < strips_; strip += shares_) {
            const query_tile tile = query_tile::at(p_, pair, strip * strip_lanes, strip_lanes);
            tile.load(head.q, strip_lanes, width_, p_.q);
            tile.load(head.dy, strip_lanes, width_, p_.dy);
            tile.load(head.y, strip_lanes, width_, p_.y);
            prefetch_list upcoming;
            list_upcoming(upcoming, tile);
            head.add_strip(tile, p_.log_sum_exp, upcoming);
            upcoming.fetch();
            tile.store(p_.dq, head.dq, width_);
        }
    }

    /// What follows a strip. A thread most often takes the next head too.
    void list_upcoming(prefetch_list& list, const query_tile& tile) const {
        tile.prefetch(list, p_.dq);
        const index_t next_row = tile.first_row + shares_ * strip_lanes;
        const bool is_last = next_row >= p_.rows();
        if (!is_last || tile.pair + 1 < p_.pairs()) {
            const query_tile next = is_last ? query_tile::at(p_, tile.pair + 1, 0, strip_lanes)
                                            : query_tile::at(p_, tile.pair, next_row, strip_lanes);
            for (const auto* x : {&p_.q, &p_.dy, &p_.y}) next.prefetch(list, *x);
        }
        for (const auto* x : {&p_.k, &p_.v}) tile.prefetch_keys(list, *x, tile.pair + 1);
        for (const auto* x : {&p_.dk, &p_.dv}) tile.prefetch_keys(list, *x, tile.pair);
    }

    void write_sums(index_t pair, float* sums) const {
        const auto narrow = best_kernel<narrow_rows<T>>();
        narrow(keys_of(p_, p_.dk, pair), {sums, width_}, p_.capacity, p_.head_size);
        narrow(keys_of(p_, p_.dv, pair), {sums + sum_floats() / 2, width_}, p_.capacity,
               p_.head_size);
    }

    attention_backward_problem<T> p_;
    const word_unit* unit_;
    index_t width_;
    index_t strips_;
    index_t shares_; // the tasks for each key head
    int slots_;
};

template <class T>
void attend_backward(queue& q, const attention_backward_problem<T>& problem,
                     const word_unit* unit = word_unit_for<T>()) {
    const attention_backward_plan plan(problem, unit);
    const auto scratch = q.allocate(plan.scratch_floats() * sizeof(float));
    q.submit([plan, memory = static_cast<float*>(scratch->data)] { plan.run(memory); });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
