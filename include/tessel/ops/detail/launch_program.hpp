// Checks the operands of an elementwise program, and hands it to a back end.
#pragma once

#include <tessel/backend/cpu/programs/run_program.hpp>
#include <tessel/core/overlap.hpp>
#include <tessel/runtime/op_scope.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/programs/run_program.cuh>
#endif

namespace tessel::detail::inline TESSEL_BUILD {

inline void check_program_inputs(const char* name, const program& code, const any_dims& shape,
                                 any_views inputs) {
    if (std::ssize(inputs) != code.input_count())
        fail(name, "the program takes ", code.input_count(), " inputs, not ", inputs.size());
    for (const program::instruction& leaf : code.instructions()) {
        if (leaf.function != scalar_fn::input) continue;
        const any_view& x = inputs[leaf.arguments[0]];
        if (x.type != leaf.type) fail(name, "an input must be ", leaf.type, ", but is ", x.type);
        if (x.count == 0 || !x.has_shape(shape)) check_broadcast(name, x, shape);
    }
}

inline void check_program_output(const char* name, const any_view& output, any_views inputs,
                                 in_place rule) {
    if (output.read_only) fail(name, "the output is read-only");
    check_output(name, output);
    for (const any_view& x : inputs) {
        // Two allocations of the pool never overlap, which spares an eager call the comparison.
        const bool are_apart =
            x.owner != output.owner && x.owner != nullptr && output.owner != nullptr;
        if (!are_apart) check_apart(name, output, x, rule);
    }
}

/// The `op_scope` of a program, which has been told of the operands.
template <class Backend>
struct program_scope : op_scope<Backend> {
    program_scope(const basic_stream<Backend>& s, const char* name, any_views outputs,
                  any_views inputs)
        : op_scope<Backend>(s, name, total_bytes(outputs) + total_bytes(inputs), transfer{}) {
        for (const any_views views : {outputs, inputs}) {
            for (const any_view& x : views) {
                if (x.on_gpu != std::same_as<Backend, cuda>)
                    fail(name, "an operand is not on the stream's back end; move it with ts::copy");
                this->use_in_kernel(name, x);
            }
        }
        for (const any_view& output : outputs) this->queue().note_writer(output.owner);
    }

    static index_t total_bytes(any_views views) {
        index_t bytes = 0;
        for (const any_view& x : views) bytes += x.bytes();
        return bytes;
    }
};

template <class Backend>
void map_program(const basic_stream<Backend>& s, const char* name, const program& code,
                 any_views outputs, any_views inputs) {
    if (outputs.empty() || outputs.size() != code.outputs().size())
        fail(name, "the program gives ", code.outputs().size(), " outputs, not ", outputs.size());
    const any_dims shape = outputs[0].shape();
    check_program_inputs(name, code, shape, inputs);
    for (std::size_t k = 0; k < outputs.size(); ++k) {
        const any_view& output = outputs[k];
        const dtype type = code.type_of(code.outputs()[k]);
        if (output.type != type || !output.has_shape(shape))
            fail(name, "an output must be ", type, " ", shape, ", but is ", output.type, " ",
                 output.shape());
        check_program_output(name, output, inputs,
                             outputs.size() == 1 ? in_place::allowed : in_place::refused);
        if (k > 0) check_program_output(name, output, outputs.first(k), in_place::refused);
    }
    if (has_nothing_to_write(name, outputs[0])) return;

    const program_scope scope(s, name, outputs, inputs);
    program_launch launch;
    lowering(launch.code, code, lowering_for(scope.queue(), false));
    launch.space.set(shape, outputs, inputs, launch.code.uses_position);
    run_program(scope.queue(), launch);
}

inline any_scalar neutral_element(reduction_kind kind, dtype type) {
    if (kind == reduction_kind::sum || kind == reduction_kind::product)
        return kind == reduction_kind::product ? 1 : 0;
    const bool is_min = kind == reduction_kind::min;
    if (type == dtype::boolean) return is_min;
    any_scalar neutral = is_min ? infinity<double> : -infinity<double>;
    visit_dtype(type, [&]<class T>(T) {
        if constexpr (std::integral<T>) neutral = is_min ? highest<T> : lowest<T>;
    });
    return neutral;
}

/// Runs a reduction whose operands have been checked. If it has too few outputs to keep the device
/// busy, its segments leave partial results, and a second reduction combines those.
template <class Queue>
void launch_reduction(Queue& q, const program& code, reduction_kind kind, const any_dims& shape,
                      const any_view& output, any_views inputs, bool may_split = true) {
    program_launch launch;
    launch.reduces = true;
    const dtype type = code.type_of(code.outputs()[0]);
    launch.reduction = {kind, {neutral_element(kind, type), type}, 1, 0};
    lowering(launch.code, code, lowering_for(q, true));
    launch.code.widest_lane = std::max<int>(launch.code.widest_lane, size_of(output.type));
    launch.space.set(shape, {&output, 1}, inputs, launch.code.uses_position);
    const index_t segments = may_split ? segments_for(q, launch) : 1;
    if (segments == 1) return run_program(q, launch);

    any_view partials = output;
    partials.spec::operator=(spec(lane_type(type), output.shape()));
    const auto memory = q.allocate(segments * partials.bytes());
    partials.data = static_cast<std::byte*>(memory->data);
    launch.reduction.segments = segments;
    launch.reduction.segment_stride = partials.bytes();
    launch.space.set(shape, {&partials, 1}, inputs, launch.code.uses_position);
    run_program(q, launch);

    int axis = 0;
    while (output.extent(axis) == shape[axis]) ++axis;
    partials.axes[axis] = {segments, partials.count};
    partials.count *= segments;
    program copy;
    copy.output(copy.input(partials.type));
    launch_reduction(q, copy, kind, partials.shape(), output, {&partials, 1}, false);
}

template <class Backend>
void reduce_program(const basic_stream<Backend>& s, const char* name, const program& code,
                    reduction_kind kind, const any_dims& shape, const any_view& output,
                    any_views inputs) {
    if (code.outputs().size() != 1) fail(name, "a reduction's program must have one output");
    const dtype type = code.type_of(code.outputs()[0]);
    if (is_complex(type) && kind >= reduction_kind::min)
        fail(name, "complex numbers have no order");
    if (type == dtype::boolean && kind < reduction_kind::min)
        kind = kind == reduction_kind::sum ? reduction_kind::max : reduction_kind::min;
    bool fits = output.rank == shape.rank;
    for (int axis = 0; axis < shape.rank && fits; ++axis)
        fits = output.extent(axis) == 1 || output.extent(axis) == shape[axis];
    if (!fits) fail(name, "the shape ", shape, " does not reduce to ", output.shape());
    check_program_inputs(name, code, shape, inputs);
    check_program_output(name, output, inputs, in_place::refused);
    if (has_nothing_to_write(name, output)) return;

    if (shape.count() == 0) {
        program neutral;
        neutral.output(neutral.constant(output.type, neutral_element(kind, type)));
        return map_program(s, name, neutral, {&output, 1}, {});
    }
    const program_scope scope(s, name, {&output, 1}, inputs);
    launch_reduction(scope.queue(), code, kind, shape, output, inputs);
}

} // namespace tessel::detail::inline TESSEL_BUILD
