// The shortest way through an elementwise program: one function of a few contiguous elements. That
// is an eager call on a small array, for which laying out tiles would take longer than the work.
#pragma once

#include <tessel/backend/cpu/programs/block_kernels.hpp>
#include <tessel/backend/cpu/system/queue.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Runs `code` if it is such a call, and gives whether it was. The operands have been checked.
inline bool run_single_call(const queue& q, const program& code, any_views outputs,
                            any_views inputs) {
    constexpr index_t most_bytes = 4096;
    const auto instructions = code.instructions();
    const program::instruction& call = instructions.back();
    const any_view& output = outputs[0];
    if (call.function >= scalar_fn::cast || outputs.size() > 1 ||
        code.outputs()[0] + 1U != instructions.size() || lane_type(call.type) != call.type ||
        !output.is_contiguous() || q.capturing())
        return false;

    alignas(cache_line) std::byte repeated[3][most_bytes];
    const std::byte* arguments[3] = {};
    dtype lane{};
    for (int i = 0; i < facts(call.function).arity; ++i) {
        const program::instruction& leaf = instructions[call.arguments[i]];
        lane = leaf.type;
        const auto size = static_cast<index_t>(size_of(lane));
        if (lane_type(lane) != lane || output.count * size > most_bytes) return false;
        if (leaf.function == scalar_fn::input) {
            const any_view& x = inputs[leaf.arguments[0]];
            if (x.count != output.count || !x.is_contiguous()) return false;
            arguments[i] = x.data;
        } else if (leaf.function == scalar_fn::constant) {
            fill_block(repeated[i], {code.constants()[leaf.arguments[0]], lane}, output.count,
                       size);
            arguments[i] = repeated[i];
        } else {
            return false;
        }
    }
    const without_traps quiet;
    find_function(call.function, lane)(output.data, arguments, output.count, call.type);
    return true;
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
