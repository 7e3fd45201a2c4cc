// The CPU's three passes of a convolution, and the choice of an algorithm for each. The choice
// follows the shape and the type, and never the number of threads.
#pragma once

#include <tessel/backend/cpu/conv/depthwise.hpp>
#include <tessel/backend/cpu/conv/plain.hpp>
#include <tessel/backend/cpu/conv/winograd.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T>
void run_pass(queue& q, conv_pass<T> p) {
    if constexpr (std::same_as<T, double>) {
        q.submit([p] { convolve_plainly(p); });
    } else {
        if (depthwise::suits(p)) return submit_with_scratch(q, depthwise::convolution<T>(p));
        if (is_pointwise(p) && p.groups == 1 && p.has_even_result())
            return convolve_pointwise(q, p);

        std::shared_ptr<allocation> packed;
        if (!p.w_is_packed) {
            packed = allocate_scratch(q, p.groups * packed_group_size<T>(p) * index_t{sizeof(T)});
            pack_filter(q, static_cast<T*>(packed->data), p, p.weights);
            p.weights.data = static_cast<const T*>(packed->data);
            p.w_is_packed = true;
        }
        if constexpr (std::same_as<T, float>) {
            if (p.allows_winograd && winograd::suits(p))
                return submit_with_scratch(q, winograd::convolution<T>(p));
        }
        submit_with_scratch(q, implicit_gemm<T>(p));
    }
}

template <class T>
void convolve(queue& q, const conv_problem<T>& p) {
    run_pass(q, conv_pass<T>(p));
}

/// The weights must not be packed.
template <class T>
void convolve_transposed(queue& q, const conv_problem<T>& p) {
    for_each_phase(p, [&](const conv_pass<T>& phase) { run_pass(q, phase); });
}

template <class T>
void correlate(queue& q, const filter_gradient_problem<T>& p) {
    if constexpr (std::same_as<T, double>) {
        q.submit([p] { correlate_plainly(p); });
    } else {
        if (depthwise::suits(p)) return submit_with_scratch(q, depthwise::gradient<T>(p));
        if constexpr (std::same_as<T, float>) {
            if (p.allows_winograd && winograd::suits(p))
                return submit_with_scratch(q, winograd::gradient<T>(p));
        }
        submit_with_scratch(q, implicit_gemm_gradient<T>(p));
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
