// Runs elementwise programs over views of any types, shapes and strides.
#pragma once

#include <tessel/core/program.hpp>
#include <tessel/runtime/op_scope.hpp>

namespace tessel::detail {

/// Applies `code` to each element in one pass. The outputs have one shape, to which the inputs
/// broadcast. Each view has the type that the program gives it, and a lone output may be the same
/// view as an input. `name` is for messages and profiles, and must outlive the latter.
template <class Backend>
void evaluate(const basic_stream<Backend>& s, const char* name, const program& code,
              any_views outputs, any_views inputs);

/// Combines the results of `code`, which has one output, without storing them. The inputs broadcast
/// to `shape`. `output` has the same rank, and one element along each axis that is reduced. The
/// results are combined in their own type, but with at least 32 bits, and then converted to the
/// type of `output`. No results give the neutral element.
template <class Backend>
void evaluate_and_reduce(const basic_stream<Backend>& s, const char* name, const program& code,
                         reduction_kind kind, const any_dims& shape, const any_view& output,
                         any_views inputs);

/// An argument of `evaluate_contiguous`: elements, or else one number for them all.
struct contiguous_argument {
    const std::byte* elements;
    const any_scalar* number;
};

inline constexpr index_t most_contiguous_bytes = 8192;

/// Applies one function to a few floats or doubles in host memory, at once and with no checks. It
/// is a template only so that the compiled library can hold it, as it does the two above.
template <std::same_as<cpu> Backend = cpu>
void evaluate_contiguous(scalar_fn function, dtype type, std::byte* output,
                         const contiguous_argument* arguments, index_t count);

} // namespace tessel::detail

#if !TESSEL_COMPILES(PROGRAMS) || TESSEL_IMPLEMENTS(PROGRAMS)
#include <tessel/ops/detail/launch_program.hpp>

namespace tessel::detail {

template <class Backend>
void evaluate(const basic_stream<Backend>& s, const char* name, const program& code,
              any_views outputs, any_views inputs) {
    require_kernels<Backend>();
    if constexpr (compiles_kernels<Backend>) map_program(s, name, code, outputs, inputs);
}

template <class Backend>
void evaluate_and_reduce(const basic_stream<Backend>& s, const char* name, const program& code,
                         reduction_kind kind, const any_dims& shape, const any_view& output,
                         any_views inputs) {
    require_kernels<Backend>();
    if constexpr (compiles_kernels<Backend>)
        reduce_program(s, name, code, kind, shape, output, inputs);
}

template <std::same_as<cpu> Backend>
void evaluate_contiguous(scalar_fn function, dtype type, std::byte* output,
                         const contiguous_argument* arguments, index_t count) {
    using namespace host;
    const block_function kernel = find_function(function, type);
    alignas(cache_line) std::byte repeated[3][most_contiguous_bytes];
    const std::byte* runs[3] = {};
    for (int i = 0; i < kernel.arity; ++i) {
        const auto [elements, number] = arguments[i];
        if (number != nullptr)
            fill_block(repeated[i], {*number, type}, count, kernel.argument_sizes[i]);
        runs[i] = number != nullptr ? repeated[i] : elements;
    }
    const without_traps quiet;
    kernel(output, runs, count, type);
}

#if TESSEL_IMPLEMENTS(PROGRAMS)
template void evaluate_contiguous<cpu>(scalar_fn, dtype, std::byte*, const contiguous_argument*,
                                       index_t);
template void evaluate(const stream&, const char*, const program&, any_views, any_views);
template void evaluate_and_reduce(const stream&, const char*, const program&, reduction_kind,
                                  const any_dims&, const any_view&, any_views);
#endif

} // namespace tessel::detail
#endif
