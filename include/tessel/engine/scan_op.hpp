// A loop as one step of a graph. Its body is traced once, so planning does not grow with its
// length.
#pragma once

#include <tessel/engine/executor.hpp>
#include <tessel/engine/rewrites/fuse_elementwise.hpp>
#include <tessel/engine/trace.hpp>
#include <tessel/runtime/copy.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The inputs are sequences along their first axes, then states, and then arrays that stay as they
/// are. The body takes those with one slice of each sequence, and gives a slice of the first output
/// and the next states. The other outputs are the last states. It has no gradient rule.
struct scan_op final : operation_of<scan_op> {
    using body_fn = std::function<arrays(const arrays&)>;

    int sequences;
    bool backwards;
    std::shared_ptr<const executor> body;

    scan_op(const body_fn& function, const arrays& inputs, int sequence_count, bool goes_backwards)
        : sequences(sequence_count), backwards(goes_backwards) {
        const stream& s = inputs[0].stream();
        const recording_scope scope;
        arrays placeholders;
        std::vector<array_value> arguments;
        for (const ndarray& x : inputs) {
            const bool is_sliced = std::ssize(arguments) < sequences;
            placeholders.push_back(
                scope.placeholder(s, spec(x.type(), is_sliced ? x.shape().without(0) : x.shape())));
            arguments.push_back(value_of(placeholders.back()));
        }
        const arrays results = function(placeholders);
        scope.close();
        body = std::make_shared<executor>(
            fuse_elementwise(*graph_builder::build(s, arguments, results)));
    }

    const char* name() const override { return "scan"; }
    std::string attributes() const override { return backwards ? "backwards" : "forwards"; }
    bool is_opaque() const override { return true; }
    int output_count() const override { return static_cast<int>(body->graph().results.size()); }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        for (std::size_t k = 0; k < outputs.size(); ++k) {
            const spec& y = body->graph().values[body->graph().results[k]];
            outputs[k] = spec(y.type, k > 0 ? y.shape()
                                            : joined(name(), {{inputs[0].extent(0)}, y.shape()}));
        }
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        const output_allocator allocate = [&s](int, const spec& layout) {
            return allocate_output(s, layout);
        };
        std::vector<held_view> arguments; // they hold no memory, so that no step overwrites them
        for (const any_view& x : inputs) arguments.push_back({x, nullptr});
        const index_t length = inputs[0].extent(0);
        for (index_t i = 0; i < length; ++i) {
            const index_t t = backwards ? length - 1 - i : i;
            for (int k = 0; k < sequences; ++k) arguments[k].view = slice_at(inputs[k], t);
            const std::vector<held_view> results = body->run(s, arguments, allocate);
            copy_view<void>(s, name(), slice_at(outputs[0], t), results[0].view);
            std::copy(results.begin() + 1, results.end(), arguments.begin() + sequences);
        }
        for (std::size_t k = 1; k < outputs.size(); ++k)
            copy_view<void>(s, name(), outputs[k], arguments[sequences + k - 1].view);
    }

private:
    static any_view slice_at(any_view x, index_t t) {
        x.count /= x.extent(0);
        if (x.count > 0) x.data += t * x.stride(0) * x.element_size;
        std::copy(x.axes + 1, x.axes + x.rank, x.axes);
        --x.rank;
        return x;
    }
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
