// Branches, loops, sequences and optional values.
//
// A branch whose condition the host knows is traced in place. A loop is never unrolled: its body
// has plans of its own, which serve all the iterations that have the same shapes.
#pragma once

#include <tessel/onnx/lowering/common.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

inline results lower_if(const call& n) {
    return n.run(n.item<bool>(0) ? "then_branch" : "else_branch", {});
}

/// Runs a loop's body again and again, and gathers what it gives.
class iteration {
public:
    /// The body's first `skipped` outputs are neither carried nor gathered.
    iteration(const call& n, values initial, std::size_t skipped)
        : call_(n), carried_(std::move(initial)), skipped_(skipped) {
        const std::size_t outputs = n.body("body").outputs.size();
        n.expect(outputs >= skipped + carried_.size(), "the body gives too few outputs");
        gathered_.resize(outputs - skipped - carried_.size());
    }

    /// The body's inputs are `front`, the carried values, and `back`. It gives the skipped outputs.
    values step(values front, const values& back) {
        // A plan depends on the elements of host tensors, so a counter would need a new one each
        // time.
        for (const value& x : carried_)
            front.push_back(x.host() != nullptr ? value(call_.array_of(x)) : x);
        front.insert(front.end(), back.begin(), back.end());
        values outputs = call_.run("body", std::move(front));
        auto next = outputs.begin() + static_cast<index_t>(skipped_);
        for (value& x : carried_) x = std::move(*next++);
        for (arrays& slices : gathered_) slices.push_back(call_.array_of(*next++));
        outputs.resize(skipped_);
        return outputs;
    }

    /// The carried values, and then each gathered output along a new first axis.
    values outputs() const {
        values all = carried_;
        for (const arrays& slices : gathered_)
            all.emplace_back(slices.empty() ? no_slices(skipped_ + all.size()) : stack(slices));
        return all;
    }

private:
    ndarray no_slices(std::size_t output) const {
        const value_info& declared = call_.body("body").declared_outputs[output];
        any_dims shape{0};
        for (const dimension& axis : declared.shape.value_or(std::vector<dimension>()))
            shape = shape.followed_by(axis.extent.value_or(0));
        return empty(call_.queue(), shape, declared.type.value_or(dtype::f32));
    }

    const call& call_;
    values carried_;
    std::size_t skipped_;
    std::vector<arrays> gathered_;
};

inline results lower_loop(const call& n) {
    n.leave_trace();
    const index_t trips = n.has(0) ? n.item<index_t>(0) : std::numeric_limits<index_t>::max();
    n.expect(n.has(0) || n.has(1), "a loop with no trip count and no condition never ends");
    iteration loop(n, n.inputs_from(2), 1);
    const value yes = host_tensor{dtype::boolean, {}, {true}};
    bool goes_on = !n.has(1) || n.item<bool>(1);
    for (index_t i = 0; i < trips && goes_on; ++i) {
        const value condition = loop.step({full(n.queue(), {}, i), yes}, {})[0];
        if (!n.has(1)) continue;
        const host_tensor* const known = condition.host();
        goes_on = known != nullptr && known->elements.size() == 1
                      ? known->elements[0].as<bool>()
                      : n.array_of(condition).item<bool>();
    }
    return loop.outputs();
}

/// Entry `i` of a list attribute that may be left out.
inline index_t entry_of(const call& n, const char* name, std::size_t i) {
    const integers list = n.list(name);
    n.expect(!n.has(name) || i < list.size(), name, " is too short");
    return n.has(name) ? list[i] : 0;
}

inline values scan(const call& n, values inputs) {
    const index_t scanned = n.count("num_scan_inputs");
    n.expect(scanned <= std::ssize(inputs), "it has fewer than ", scanned, " inputs");
    const std::size_t states = inputs.size() - static_cast<std::size_t>(scanned);
    arrays sequences;
    for (std::size_t k = 0; states + k < inputs.size(); ++k) {
        ndarray x = n.array_of(inputs[states + k]);
        x = moveaxis(x, n.axis_among(entry_of(n, "scan_input_axes", k), x.ndim()), 0);
        const bool backwards =
            entry_of(n, n.opset() < 9 ? "directions" : "scan_input_directions", k) != 0;
        sequences.push_back(backwards ? flip(x, 0) : x);
        n.expect(x.extent(0) == sequences[0].extent(0), "the scanned inputs differ in length");
    }
    inputs.resize(states);
    iteration loop(n, std::move(inputs), 0);
    for (index_t t = 0; t < sequences[0].extent(0); ++t) {
        values slices;
        for (const ndarray& x : sequences) slices.emplace_back(at(x, 0, t));
        loop.step({}, slices);
    }
    values outputs = loop.outputs();
    for (std::size_t k = 0; states + k < outputs.size(); ++k) {
        ndarray& y = outputs[states + k].array;
        if (entry_of(n, "scan_output_directions", k) != 0) y = flip(y, 0);
        y = moveaxis(y, 0, n.axis_among(entry_of(n, "scan_output_axes", k), y.ndim()));
    }
    return outputs;
}

/// In opset 8, all the inputs and outputs have a batch axis in front.
inline results lower_scan(const call& n) {
    n.leave_trace();
    if (n.opset() >= 9) return scan(n, n.inputs_from(0));
    n.expect(!n.has(0), "sequence_lens is not supported; convert the model to opset 9");
    std::vector<arrays> parts;
    for (index_t b = 0; b < n[1].extent(0); ++b) {
        values inputs;
        for (int i = 1; i < n.input_count(); ++i) inputs.emplace_back(at(n[i], 0, b));
        const values outputs = scan(n, inputs);
        parts.resize(outputs.size());
        for (std::size_t k = 0; k < parts.size(); ++k) parts[k].push_back(n.array_of(outputs[k]));
    }
    values all;
    for (const arrays& batch : parts) all.emplace_back(stack(batch));
    return all;
}

inline const values& sequence_in(const call& n, int i = 0) {
    n.expect(n.input(i).sequence != nullptr, "input ", i, " must be a sequence");
    return *n.input(i).sequence;
}

/// Input `i` as a place in the sequence, of which `last` is the highest and the default.
inline index_t place_in_sequence(const call& n, int i, index_t last) {
    const index_t length = std::ssize(sequence_in(n));
    const index_t given = n.has(i) ? n.item<index_t>(i) : last;
    n.expect(given >= -length && given <= last, "a sequence of ", length, " has no place ", given);
    return given < 0 ? given + length : given;
}

inline index_t item_of_sequence(const call& n) {
    return place_in_sequence(n, 1, std::ssize(sequence_in(n)) - 1);
}

inline value sequence_of_tensors(const call& n, values items) {
    for (const value& x : items) n.expect(x.is_tensor(), "a sequence holds only tensors");
    return value::sequence_of(std::move(items));
}

inline results lower_sequence_insert(const call& n) {
    values items = sequence_in(n);
    items.insert(items.begin() + place_in_sequence(n, 2, std::ssize(items)), n.input(1));
    return sequence_of_tensors(n, std::move(items));
}

inline results lower_sequence_erase(const call& n) {
    values items = sequence_in(n);
    items.erase(items.begin() + item_of_sequence(n));
    return value::sequence_of(std::move(items));
}

inline results lower_split_to_sequence(const call& n) {
    const int axis = n.axis();
    const index_t length = n[0].extent(axis);
    const bool is_even = !n.has(1) || n.shape(1).rank == 0;
    integers sizes = n.has(1) ? n.elements<index_t>(1) : integers{1};
    if (is_even) {
        const index_t size = sizes[0];
        n.expect(size > 0, "split must be positive");
        sizes.assign(length / size, size);
        if (length % size > 0) sizes.push_back(length % size);
    }
    values items;
    index_t start = 0;
    for (const index_t size : sizes) {
        const ndarray part = part_along(n[0], axis, start, size);
        items.emplace_back(n.has(1) || n.flag("keepdims", true) ? part : squeeze(part, axis));
        start += size;
    }
    n.expect(start == length, "the sizes do not add up to ", length);
    return value::sequence_of(std::move(items));
}

inline results lower_concat_from_sequence(const call& n) {
    arrays parts;
    for (const value& x : sequence_in(n)) parts.push_back(n.array_of(x));
    n.expect(!parts.empty(), "the sequence is empty");
    const int axis = n.axis_among(n.integer("axis"), parts[0].ndim() + n.flag("new_axis"));
    return n.flag("new_axis") ? stack(parts, axis) : concat(parts, axis);
}

inline results lower_sequence_map(const call& n) {
    const std::size_t length = sequence_in(n).size();
    std::vector<values> mapped(n.body("body").outputs.size());
    for (std::size_t i = 0; i < length; ++i) {
        values arguments = n.inputs_from(0);
        for (value& x : arguments) {
            n.expect(!x.sequence || x.sequence->size() == length, "the sequences differ in length");
            if (x.sequence) x = value((*x.sequence)[i]);
        }
        const values outputs = n.run("body", arguments);
        for (std::size_t k = 0; k < mapped.size(); ++k) mapped[k].push_back(outputs[k]);
    }
    values all;
    for (const values& items : mapped) all.push_back(sequence_of_tensors(n, items));
    return all;
}

inline definitions control_definitions() {
    static constexpr definition rows[] = {
        {"If", "condition", "then_branch:graph! else_branch:graph!", lower_if},
        {"Loop", "trip_count? condition? initial*", "body:graph!", lower_loop},
        {"Scan", "inputs*",
         "body:graph! num_scan_inputs:i! directions:is scan_input_axes:is "
         "scan_input_directions:is scan_output_axes:is scan_output_directions:is",
         lower_scan},

        {"SequenceEmpty", "", "dtype:type",
         [](const call&) -> results { return value::sequence_of({}); }},
        {"SequenceConstruct", "x more*", "",
         TESSEL_LOWERS_TO(sequence_of_tensors(n, n.inputs_from(0)))},
        {"SequenceAt", "sequence position", "",
         TESSEL_LOWERS_TO(sequence_in(n)[item_of_sequence(n)])},
        {"SequenceLength", "sequence", "",
         TESSEL_LOWERS_TO(host_tensor{dtype::i64, {}, {std::ssize(sequence_in(n))}})},
        {"SequenceInsert", "sequence tensor position?", "", lower_sequence_insert},
        {"SequenceErase", "sequence position?", "", lower_sequence_erase},
        {"SequenceMap", "sequence more*", "body:graph!", lower_sequence_map},
        {"SplitToSequence", "x split?", "axis:i keepdims:i", lower_split_to_sequence},
        {"ConcatFromSequence", "sequence", "axis:i! new_axis:i", lower_concat_from_sequence},

        {"Optional", "x?", "type:proto", TESSEL_LOWERS_TO(n.has(0) ? n.input(0) : value())},
        {"OptionalHasElement", "x?", "",
         TESSEL_LOWERS_TO(host_tensor{dtype::boolean, {}, {n.has(0)}})},
        {"OptionalGetElement", "x", "", TESSEL_LOWERS_TO(n.input(0))}};
    return rows;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family control_operators() {
    static const impl::family all{.rows = impl::control_definitions()};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
