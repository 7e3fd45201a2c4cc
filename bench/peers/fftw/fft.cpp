// FFTW with measured plans, on one thread and on all. Measuring takes minutes in all, so the plans
// are kept in two files whose names start with $TESSEL_FFTW_WISDOM, if that is set.

#include "fft.hpp"

#include <fftw3.h>

#include <algorithm>
#include <cstdlib>
#include <string>

namespace bench {
namespace {

// FFTW has a set of functions for each precision.
#define FFTW_CALL(name, ...)                                                                       \
    [](auto... arguments) {                                                                        \
        if constexpr (std::is_same_v<T, double>) {                                                 \
            return fftw_##name(arguments...);                                                      \
        } else {                                                                                   \
            return fftwf_##name(arguments...);                                                     \
        }                                                                                          \
    }(__VA_ARGS__)

template <class T>
auto measure_plan(const fft_problem& p, T* in, T* out, int thread_count) {
    const char* const wisdom = std::getenv("TESSEL_FFTW_WISDOM");
    const std::string path =
        wisdom == nullptr ? "" : std::string(wisdom) + (p.is_double ? "" : "f");
    if (wisdom != nullptr) FFTW_CALL(import_wisdom_from_filename, path.c_str());
    FFTW_CALL(plan_with_nthreads, thread_count);

    const int extents[] = {static_cast<int>(p.rows), static_cast<int>(p.length)};
    const int rank = p.rows > 1 ? 2 : 1, batch = static_cast<int>(p.batch);
    const int *const n = extents + 2 - rank, *const dense = nullptr;
    const int whole = extents[0] * extents[1], half = extents[0] * (extents[1] / 2 + 1);
    auto *const from = reinterpret_cast<T(*)[2]>(in), *const to = reinterpret_cast<T(*)[2]>(out);
    const unsigned flags = small_sizes() ? FFTW_ESTIMATE : FFTW_MEASURE;
    const auto plan =
        p.kind == fft_problem::complex ? FFTW_CALL(plan_many_dft, rank, n, batch, from, dense, 1,
                                                   whole, to, dense, 1, whole, FFTW_FORWARD, flags)
        : p.kind == fft_problem::from_real ? FFTW_CALL(plan_many_dft_r2c, rank, n, batch, in, dense,
                                                       1, whole, to, dense, 1, half, flags)
                                           : FFTW_CALL(plan_many_dft_c2r, rank, n, batch, from,
                                                       dense, 1, half, out, dense, 1, whole, flags);
    if (wisdom != nullptr) FFTW_CALL(export_wisdom_to_filename, path.c_str());
    return plan;
}

template <class T>
job fftw_job(const fft_problem& p, int thread_count) {
    using numbers = std::vector<T, aligned_allocator<T>>;
    const auto in = share(numbers(p.input.size()));
    const auto out =
        share(numbers(p.batch * p.rows * p.parts_in_row(p.kind != fft_problem::to_real)));
    const auto made = measure_plan(p, in->data(), out->data(), thread_count);
    const std::shared_ptr<std::remove_pointer_t<decltype(made)>> plan(
        made, [](auto used) { FFTW_CALL(destroy_plan, used); });
    const auto run = [plan, in, out] { FFTW_CALL(execute, plan.get()); };
    return {.run = run, .result = [=, &p] {
                std::copy(p.input.begin(), p.input.end(), in->begin());
                run();
                // A transform to real numbers overwrites its input, which would grow without bound.
                if (p.kind == fft_problem::to_real) std::fill(in->begin(), in->end(), T{0});
                return std::vector<float>(out->begin(), out->end());
            }};
}

job fftw_on(const fft_problem& p, int thread_count) {
    return p.is_double ? fftw_job<double>(p, thread_count) : fftw_job<float>(p, thread_count);
}

// Threads never pay for a small case, and always do for a large one. Between, the faster counts.
const registration added([] {
    fftw_init_threads();
    fftwf_init_threads();
    fftw_threads_set_callback(fftw_parallel_loop, nullptr);
    fftwf_threads_set_callback(fftw_parallel_loop, nullptr);
    transforms.add("FFTW:few", [](const fft_problem& p) {
        return fftw_on(p, p.points() <= 1 << 15 ? 1 : threads());
    });
    transforms.add("FFTW:many", [](const fft_problem& p) {
        return fftw_on(p, p.points() <= 4096 ? 1 : threads());
    });
});

} // namespace
} // namespace bench
