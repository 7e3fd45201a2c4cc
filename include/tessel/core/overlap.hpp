// Whether views share memory.
#pragma once

#include <tessel/core/region.hpp>

#include <cstddef>
#include <span>

namespace tessel::detail {

/// Whether multiples of the terms' strides, each below its extent, can add up to `target`.
/// The terms come by falling stride. Answers yes once `budget` steps are spent.
TESSEL_RARE inline bool can_sum_to(std::span<const axis_layout> terms, index_t target,
                                   int& budget) {
    if (terms.empty()) return target == 0;
    const auto [extent, stride] = terms.front();
    index_t reach_of_rest = 0;
    for (const axis_layout& term : terms.subspan(1))
        reach_of_rest += (term.extent - 1) * term.stride;
    const index_t first = target > reach_of_rest ? ceil_div(target - reach_of_rest, stride) : 0;
    for (index_t i = first; i < extent && i * stride <= target; ++i) {
        if (--budget < 0 || can_sum_to(terms.subspan(1), target - i * stride, budget)) return true;
    }
    return false;
}

/// Exact for slices of one tensor, interleaved ones too. May say yes for exotic strides.
inline bool overlap(const region& a, const region& b) {
    if (a.count == 0 || b.count == 0) return false;
    const std::uintptr_t b_end = b.address() + b.span_bytes();
    if (a.address() >= b_end || b.address() >= a.address() + a.span_bytes()) return false;

    // A shared byte lies some way after a's first byte and some way before b's last.
    axis_layout terms[2 * max_rank + 1] = {{a.element_size + b.element_size - 1, 1}};
    std::size_t count = 1;
    for (const region* r : {&a, &b}) {
        for (const auto& [extent, stride] : std::span(r->axes, r->rank)) {
            if (extent == 1 || stride == 0) continue;
            std::size_t same = 0;
            while (same < count && terms[same].stride != stride * r->element_size) ++same;
            if (same == count) terms[count++] = {1, stride * r->element_size};
            terms[same].extent += extent - 1;
        }
    }
    sort_by_falling_stride(std::span(terms, count));
    int budget = 1 << 16;
    return can_sum_to({terms, count}, static_cast<index_t>(b_end - 1 - a.address()), budget);
}

/// Whether two positions may name one element.
inline bool overlaps_itself(region r) {
    if (r.count == 0) return false;
    sort_by_falling_stride(std::span(r.axes, r.rank));
    index_t reach = 0;
    for (int axis = r.rank - 1; axis >= 0; --axis) {
        if (r.axes[axis].extent > 1 && r.axes[axis].stride <= reach) return true;
        reach += (r.axes[axis].extent - 1) * r.axes[axis].stride;
    }
    return false;
}

inline bool same_elements(const region& a, const region& b) {
    if (a.data != b.data || a.element_size != b.element_size || a.rank != b.rank) return false;
    for (int axis = 0; axis < a.rank; ++axis) {
        if (a.axes[axis].extent != b.axes[axis].extent) return false;
        if (a.axes[axis].extent > 1 && a.axes[axis].stride != b.axes[axis].stride) return false;
    }
    return true;
}

enum class in_place : bool { refused, allowed };

/// Refuses an output that overlaps itself, or an input other than by being the same elements.
inline void check_output(const char* op, const region& output, std::span<const region> inputs,
                         in_place rule) {
    if (overlaps_itself(output)) fail(op, "the output's strides make its elements overlap");
    for (const region& input : inputs) {
        if (rule == in_place::allowed && same_elements(output, input)) continue;
        if (!overlap(output, input)) continue;
        fail(op, rule == in_place::allowed
                     ? "the output overlaps an input without being the same view of it"
                     : "the output overlaps another argument; write to a separate tensor");
    }
}

inline void check_output(const char* op, const region& output, std::initializer_list<region> inputs,
                         in_place rule) {
    check_output(op, output, std::span(inputs.begin(), inputs.size()), rule);
}

} // namespace tessel::detail
