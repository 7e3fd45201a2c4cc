// Running totals, over all elements in row-major order.
#pragma once

#include <tessel/backend/cpu/algorithms/scan.hpp>
#include <tessel/core/operators.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/algorithms/scan.cuh>
#endif

#include <optional>

namespace tessel::detail::inline TESSEL_BUILD {

template <bool Exclusive, class Backend, class Out, class X, class Op>
void checked_scan(const basic_stream<Backend>& s, const char* op, const Out& out, const X& x,
                  const Op& combine, const std::optional<compute_t<value_t<Out>>>& initial) {
    require_kernels<Backend, Op>();
    static_assert(Out::rank == X::rank, "a scan's output has the shape of its input");
    if (out.shape() != x.shape() || out.size() != x.size()) {
        fail(op, "the output is ", out.shape(), " but the input is ", x.shape());
    }
    check_output(op, out, {x}, in_place::allowed);
    if (out.empty()) return;
    const op_scope scope(s, op, out, x);
    const auto from = as_flat(s, x);
    const auto to = as_flat(s, out);
    scan_elements<Exclusive>(scope.queue(), to.view().data(), from.view().data(), x.size(),
                             closed_over<compute_t<value_t<Out>>, Op>{combine}, initial);
    to.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// out[i] = x[0] op ... op x[i], in the output's type, or in float if that is a 16-bit float. `op`
/// must be associative, and need not be commutative. `out` may be x. On a GPU the grouping, and so
/// the last bits of a float result, may vary from run to run.
template <class Backend, writable Out, viewable X, class Op = plus>
void inclusive_scan(const basic_stream<Backend>& s, Out&& out, const X& x, const Op& op = {}) {
    detail::checked_scan<false>(s, "inclusive_scan", out.view(), detail::read_only(x), op,
                                std::nullopt);
}

/// out[i] = initial op x[0] op ... op x[i - 1]; otherwise as `inclusive_scan`.
template <class Backend, writable Out, viewable X, class Op = plus>
void exclusive_scan(const basic_stream<Backend>& s, Out&& out, const X& x,
                    const compute_t<value_t<Out>>& initial = {}, const Op& op = {}) {
    detail::checked_scan<true>(s, "exclusive_scan", out.view(), detail::read_only(x), op, initial);
}

} // namespace tessel::inline TESSEL_BUILD
