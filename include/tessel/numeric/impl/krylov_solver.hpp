// The loops of the iterative solvers. ops/detail/krylov_steps.hpp has their steps.
//
// Every method runs in cycles, and each cycle starts from the true residual b - A x. That is the
// restart of GMRES. The other two normally need one cycle, and get another if they break down, or
// if rounding has made their own residual too hopeful.
#pragma once

#include <tessel/numeric/impl/csr_pattern.hpp>
#include <tessel/numeric/krylov.hpp>
#include <tessel/ops/krylov_step.hpp>

#include <cmath>
#include <limits>

namespace tessel::detail::inline TESSEL_ARRAYS {

enum class krylov_method { cg, bicgstab, gmres };

inline const char* name_of(krylov_method method) {
    return method == krylov_method::cg      ? "cg"
           : method == krylov_method::gmres ? "gmres"
                                            : "bicgstab";
}

/// Solves systems of one size, one at a time. Its arguments have been checked. No gradient follows
/// their arrays, which are contiguous, and of the solver's type and stream.
class krylov_solver {
public:
    krylov_solver(krylov_method method, const sparse::linear_operator& a, const ndarray& b,
                  const sparse::solver_options& options)
        : method_(method), name_(name_of(method)), a_(a), options_(options), s_(b.stream()),
          n_(b.extent(-1)), limit_(options.max_iterations.value_or(10 * n_)),
          interval_(options.check_every.value_or(std::same_as<default_backend, cpu> ? 1 : 10)) {
        if (method == krylov_method::gmres)
            restart_ = static_cast<int>((std::min)({index_t{options.restart}, n_, limit_}));
        const index_t count = method == krylov_method::cg         ? krylov::row::q + 1
                              : method == krylov_method::bicgstab ? krylov::row::t + 1
                                                                  : krylov::row::basis + restart_;
        // Rows that lie a multiple of 4 KiB apart would compete for the same sets of a cache.
        const index_t length = round_up(n_, krylov::padding) | krylov::padding;
        vectors_ = zeros(s_, {count, length}, b.type());
        scalars_ = zeros(s_, state_doubles + krylov::state::doubles_after(restart_));
        state_on_device_ = slice_along(scalars_, 0, 0, state_doubles);
        const sparse::csr_matrix& m = options.preconditioner.matrix();
        has_diagonal_ = m.has_value() && pattern_of(m)->is_diagonal;
        if (has_diagonal_) vector(krylov::row::diagonal).assign(m.values());
    }

    /// `x` holds the first guess, and gets the solution.
    sparse::solver_result solve(const ndarray& x, const ndarray& b) {
        using namespace krylov;
        const auto largest = amax(abs(b)).item<double>();
        if (largest == 0) {
            x.assign(0);
            return {};
        }
        // Sums of squares stay in range if b is near 1, and a power of two rounds nothing.
        const double unit = is_finite(largest) ? std::ldexp(1.0, std::ilogb(largest)) : 1;
        vector(row::b).assign(b / unit);
        if (options_.initial_guess.has_value()) {
            vector(row::x).assign(x / unit);
            apply(a_, row::r, row::x);
        } else if (std::exchange(has_been_used_, true)) {
            vector(row::x).assign(0);
            vector(row::r).assign(0);
        }
        norm_of_b_ = std::sqrt(vecdot(vector(row::b), vector(row::b)).item<double>());
        state_ = {.threshold = (std::max)(options_.tolerance * norm_of_b_,
                                          options_.absolute_tolerance / unit),
                  .restart = restart_};
        copy_view<void>(s_, name_, value_of(state_on_device_).view,
                        any_view(&state_, spec(dtype::f64, {state_doubles}), cpu{}), true);
        run_cycles();
        x.assign(vector(row::x) * (is_finite(state_.residual) ? unit : not_a_number<double>));
        return {
            {}, state_.iterations, state_.residual / norm_of_b_, state_.now == status::converged};
    }

private:
    using step = krylov::step;
    static constexpr index_t state_doubles = sizeof(krylov::state) / sizeof(double);

    void run_cycles() {
        measure_residual();
        while (is_running()) {
            const krylov::state before = state_;
            // On a singular matrix, rounding can make a cycle of GMRES ruin a good solution.
            const ndarray fallback =
                method_ == krylov_method::gmres ? tessel::clone(vector(krylov::row::x)) : ndarray();
            if (method_ == krylov_method::cg) cg_cycle();
            if (method_ == krylov_method::bicgstab) bicgstab_cycle();
            if (method_ == krylov_method::gmres) gmres_cycle();
            // Only BiCGSTAB may well be further from the solution when it breaks down.
            const bool may_recover = method_ == krylov_method::bicgstab &&
                                     state_.now == krylov::status::broken &&
                                     state_.iterations > before.iterations;
            apply(a_, krylov::row::r, krylov::row::x);
            measure_residual();
            if (state_.residual >= before.residual && !may_recover) {
                if (fallback.has_value()) {
                    vector(krylov::row::x).assign(fallback);
                    state_.residual = before.residual;
                }
                return;
            }
        }
    }

    /// The row r must hold A x.
    void measure_residual() {
        run(step::residual);
        read_state();
    }

    /// Calls `iteration(i)` up to `most` times, for as long as the solver is running.
    template <class Iteration>
    void iterate(index_t most, const Iteration& iteration) {
        for (index_t i = 0; i < most && is_running();) {
            const index_t end = i + (std::min)({interval_, most - i, limit_ - state_.iterations});
            const index_t reported = state_.iterations;
            for (; i < end; ++i) iteration(static_cast<int>(std::min<index_t>(i, INT32_MAX)));
            read_state();
            if (options_.progress && state_.iterations > reported)
                options_.progress(state_.iterations, state_.residual / norm_of_b_);
        }
    }

    void cg_cycle() {
        using namespace krylov;
        const bool has_own_pass = options_.preconditioner.has_value() && !has_diagonal_;
        iterate(limit_, [&](int i) {
            const arguments with{has_own_pass ? row::z : row::r, i, has_diagonal_};
            if (has_own_pass || (has_diagonal_ && i == 0)) {
                precondition(row::r);
                run(step::cg_weight, with);
            }
            run(step::cg_direction, with);
            if (a_.function()) apply(a_, row::q, row::p);
            run(step::cg_curvature, with, a_.matrix());
            run(step::cg_update, with);
        });
        run(step::advance, {row::p});
    }

    void bicgstab_cycle() {
        using namespace krylov;
        iterate(limit_, [&](int i) {
            run(step::bicgstab_direction, {.i = i});
            const int direction = precondition(row::p);
            apply(a_, row::q, direction);
            run(step::bicgstab_curvature);
            run(step::bicgstab_half, {direction});
            const int correction = precondition(row::r);
            apply(a_, row::t, correction);
            run(step::bicgstab_omega);
            run(step::bicgstab_update, {correction});
        });
    }

    void gmres_cycle() {
        using namespace krylov;
        iterate(restart_, [&](int j) {
            run(step::gmres_normalize, {.i = j});
            apply(a_, row::r, precondition(row::basis + j));
            for (int i = 0; i <= j; ++i) run(step::gmres_project, {row::basis + i, i});
            run(step::gmres_project, {row::r, j + 1});
        });
        run(step::gmres_solve);
        run(step::gmres_combine);
        run(step::advance, {precondition(row::r)});
    }

    /// Gives the row that holds the result.
    int precondition(int from) const {
        if (!options_.preconditioner.has_value()) return from;
        if (has_diagonal_) {
            run(step::scale, {from});
        } else {
            apply(options_.preconditioner, krylov::row::z, from);
        }
        return krylov::row::z;
    }

    void apply(const sparse::linear_operator& a, int to, int from) const {
        if (const sparse::csr_matrix& m = a.matrix(); m.has_value()) {
            return dispatch(op::sparse_product{}, s_, {view(to)},
                            {m.values().elements(), m.offsets().elements(), m.indices().elements(),
                             view(from)});
        }
        const ndarray y = a.function()(read_only_view(s_, view(from)));
        if (y.shape() != any_dims{n_} || is_complex(y.type()))
            fail(name_, "a function must give ", n_, " real numbers, not ", y.type(), " ",
                 y.shape());
        // The solution does not depend on the preconditioner, so that needs no gradient.
        if (is_tracked(value_of(y)) && &a == &a_)
            fail(name_, "a gradient cannot follow a function into a solver; pass a csr_matrix");
        check_not_traced(name_, y);
        order_after(s_, value_of(y));
        write_elements(s_, name_, view(to), value_of(y).view);
    }

    void run(step kind, const krylov::arguments& with = {},
             const sparse::csr_matrix& m = {}) const {
        const any_view outputs[] = {value_of(vectors_).view, value_of(scalars_).view};
        const op::krylov_step op{kind, with};
        if (!m.has_value()) return dispatch(op, s_, outputs, {});
        dispatch(op, s_, outputs,
                 {m.values().elements(), m.offsets().elements(), m.indices().elements()});
    }

    any_view view(int number) const {
        any_view x = value_of(vectors_).view;
        x.data += number * x.stride(0) * x.element_size;
        x.set_row_major({n_});
        return x;
    }

    ndarray vector(int number) const { return {s_, view(number)}; }
    void read_state() { download_elements(name_, state_on_device_, &state_, dtype::f64); }

    bool is_running() const {
        return state_.now == krylov::status::running && state_.iterations < limit_;
    }

    krylov_method method_;
    const char* name_;
    const sparse::linear_operator& a_;
    const sparse::solver_options& options_;
    stream s_;
    index_t n_;
    index_t limit_;
    index_t interval_;
    int restart_ = 0;
    bool has_diagonal_ = false;
    bool has_been_used_ = false; // until then, the vectors are zeros
    ndarray vectors_;
    ndarray scalars_;
    ndarray state_on_device_;
    krylov::state state_; // as it was at the last wait
    double norm_of_b_ = 0;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
