// The CPU's three passes of a convolution, and the choice of an algorithm for each. The choice
// follows the shape and the type, and never the number of threads.
#pragma once

#include <tessel/backend/cpu/conv/depthwise.hpp>
#include <tessel/backend/cpu/conv/direct.hpp>
#include <tessel/backend/cpu/conv/implicit_gemm.hpp>
#include <tessel/backend/cpu/conv/plain.hpp>
#include <tessel/backend/cpu/conv/winograd.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// A patch that is shorter than this would leave most of a matrix unit idle.
inline constexpr index_t short_patch = 32;

/// Whether weights are packed in panels. The others are best kept as [tap][in][out].
template <class T>
bool packs_in_panels(const conv_shape& shape) {
    return !depthwise::is_depthwise(shape) &&
           (std::same_as<T, float> || (narrow_float<T> && patch_length(shape) >= short_patch));
}

/// The weights as panels of `T`, which are in `scratch` unless they were packed beforehand.
template <class T, class From>
const T* panels_of(queue& q, const conv_pass<From>& p, std::shared_ptr<allocation>& scratch) {
    if constexpr (std::same_as<T, From>) {
        if (p.w_is_packed) return p.weights.data;
    }
    scratch = allocate_scratch(q, p.groups * packed_group_size<T>(p) * index_t{sizeof(T)});
    pack_filter(q, static_cast<T*>(scratch->data), p, p.weights);
    return static_cast<const T*>(scratch->data);
}

template <std::same_as<double> T>
void run_pass(queue& q, conv_pass<T> p) {
    q.submit([p] { convolve_plainly(p); });
}

template <class T>
void run_pass(queue& q, conv_pass<T> p) {
    if (depthwise::suits(p)) return submit_with_scratch(q, depthwise::convolution<T>(p));
    const bool may_use_matrix_unit = narrow_float<T> || (p.options.tf32 && uses(isa::amx));
    const bool is_direct = (!may_use_matrix_unit || patch_length(p) < short_patch) &&
                           p.has_even_result() && suits_direct_tiles(p);
    // GEMM packs plain weights as it goes, and so saves a pass over them.
    if (is_pointwise(p) && p.groups == 1 && p.has_even_result() && !(is_direct && p.w_is_packed))
        return convolve_pointwise(q, p);

    std::shared_ptr<allocation> scratch;
    if constexpr (std::same_as<T, float>) {
        if (p.allows_winograd && winograd::suits(p))
            return submit_with_scratch(q, winograd::convolution<T>(p, panels_of<T>(q, p, scratch)));
    }
    if (is_direct)
        return submit_with_scratch(q, direct_convolution<T>(p, panels_of<float>(q, p, scratch)));
    p.weights.data = panels_of<T>(q, p, scratch);
    p.w_is_packed = true;
    submit_with_scratch(q, implicit_gemm<T>(p));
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
        if (patch_length(p) < (narrow_float<T> ? 1 : 8) * short_patch && suits_direct_tiles(p))
            return submit_with_scratch(q, direct_gradient<T>(p));
        submit_with_scratch(q, implicit_gemm_gradient<T>(p));
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
