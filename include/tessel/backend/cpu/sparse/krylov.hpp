// Runs a step of an iterative solver. Each task sums in SIMD lanes, and the tasks' sums are added
// in order, in double. The tasks depend only on the length, so the number of threads changes no
// bit.
#pragma once

#include <tessel/backend/cpu/sparse/product.hpp>
#include <tessel/backend/shared/krylov_state.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T, class Step>
struct krylov_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const Step* given, T* first, index_t stride, index_t count,
                                       double* totals) {
        using V = vec<Isa, T>;
        constexpr int n = lanes<Isa, T>;
        const Step step = *given; // a local, so that stores cannot alias it
        V sums[2] = {};
        for (index_t i = 0; i < count; i += n)
            step.apply(krylov::cross_section<V>{reinterpret_cast<V*>(first + i), stride / n}, sums);
        totals[0] = horizontal_sum<T, n>(sums[0]);
        totals[1] = horizontal_sum<T, n>(sums[1]);
    }
};

/// The part of a step that does not depend on which it is. `body` gets a range and its two sums.
TESSEL_OUTLINE inline void sum_over_tasks(index_t length, double (&totals)[2], const void* body,
                                          void (*call)(const void*, index_t, index_t, double*)) {
    constexpr index_t most_tasks = 512;
    const index_t wanted = length * 4 / task_elements;
    const index_t tasks = std::clamp<index_t>(wanted - wanted % 2, 1, most_tasks);
    const auto start_of = [=](index_t task) {
        return length / krylov::padding * task / tasks * krylov::padding;
    };
    double sums[most_tasks][2];
    for_each_local_task(
        tasks, [&](index_t task) { call(body, start_of(task), start_of(task + 1), sums[task]); });
    for (index_t task = 0; task < tasks; ++task) {
        totals[0] += sums[task][0];
        totals[1] += sums[task][1];
    }
}

template <class T, class Step>
void run_krylov_step(queue& q, const krylov::workspace<T>& w, const Step& given) {
    q.submit([w, given] {
        if (w.scalars->now != krylov::status::running && !Step::runs_when_halted) return;
        Step step = given;
        if constexpr (krylov::reads_scalars<Step>) step.start(*w.scalars);
        const auto kernel = best_kernel<krylov_kernel<T, Step>>();
        const auto body = [&](index_t begin, index_t end, double* sums) {
            kernel(&step, w.vectors + begin, w.stride, end - begin, sums);
        };
        double totals[2] = {};
        sum_over_tasks(w.length, totals, &body,
                       [](const void* erased, index_t begin, index_t end, double* sums) {
                           (*static_cast<decltype(&body)>(erased))(begin, end, sums);
                       });
        if constexpr (krylov::gives_sums<Step>) step.finish(*w.scalars, totals[0], totals[1]);
    });
}

/// A product, and then a step that only sums x . y. Here they are one pass.
template <class T, class Step>
void multiply_and_dot(queue& q, const csr_product<T>& product, const krylov::workspace<T>& w,
                      const Step& step) {
    q.submit([=] {
        if (w.scalars->now == krylov::status::running)
            step.finish(*w.scalars, multiply_vector<true>(product), 0);
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
