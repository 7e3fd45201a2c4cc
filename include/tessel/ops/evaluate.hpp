// Runs elementwise programs over views of any types, shapes and strides.
#pragma once

#include <tessel/core/program.hpp>
#include <tessel/runtime/op_scope.hpp>

namespace tessel::detail {

/// Applies `code` to each element in one pass. The outputs have one shape, to which the inputs
/// broadcast. Each view has the type that the program gives it, and an output may be the same view
/// as an input. `name` is for messages and profiles, and must outlive the latter.
template <class Backend>
void evaluate(const basic_stream<Backend>& s, const char* name, const program& code,
              any_views outputs, any_views inputs);

/// Combines the results of `code`, which has one output, without storing them. The inputs broadcast
/// to `shape`. `output` has the same rank, and one element along each axis that is reduced. The
/// results are combined in their own type, or in float for 16-bit floats, and then converted to the
/// type of `output`. No results give the neutral element.
template <class Backend>
void evaluate_and_reduce(const basic_stream<Backend>& s, const char* name, const program& code,
                         reduction_kind kind, const any_dims& shape, const any_view& output,
                         any_views inputs);

} // namespace tessel::detail
