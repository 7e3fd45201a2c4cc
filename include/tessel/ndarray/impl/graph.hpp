// Running operations, and linking their nodes.
#pragma once

#include <tessel/ndarray/impl/common.hpp>

#include <atomic>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE std::uint64_t next_serial() {
    static std::atomic<std::uint64_t> count{0};
    return ++count;
}

TESSEL_ARRAYS_ONCE node::~node() {
    std::vector<std::shared_ptr<node>> orphans;
    const auto adopt_sources = [&](node& parent) {
        for (saved_value& input : parent.inputs) {
            // A shared source is dropped at once, so that its last reader sees a count of 1.
            std::shared_ptr<node> source = std::move(input.source);
            if (source.use_count() == 1) orphans.push_back(std::move(source));
        }
    };
    adopt_sources(*this);
    while (!orphans.empty()) {
        const std::shared_ptr<node> last = std::move(orphans.back());
        orphans.pop_back();
        adopt_sources(*last);
    }
}

/// A value for at most a few inputs, or for any number, without an allocation in the first case.
template <class T>
class per_input {
public:
    explicit per_input(std::size_t count) : many_(count > few ? count : 0), count_(count) {}

    std::span<T> all() { return {count_ > few ? many_.data() : few_, count_}; }

private:
    static constexpr std::size_t few = 3;

    T few_[few];
    std::vector<T> many_;
    std::size_t count_;
};

using value_list = std::span<const array_value* const>;

TESSEL_ARRAYS_ONCE void check_current(const char* function, const array_value& x) {
    const bool tracked = is_tracked(x);
    if (x.is_traced && !tracked) {
        fail(function, "the array ", x.view.shape(),
             " has left the function that ts::compile traced, and has no elements; return it from "
             "that function");
    }
    if (tracked ? x.source->outputs[x.output].version == version_of(x)
                : x.memory->assigned_in.expired())
        return;
    fail(function, "the array ", x.view.shape(),
         " has been changed through another view of its memory, which a gradient or a trace cannot "
         "follow; assign to the whole array with all "
         "the subscripts at once, and take views of it afterwards");
}

TESSEL_ARRAYS_ONCE void check_not_traced(const char* function, const ndarray& x) {
    if (!value_of(x).is_traced) return;
    check_current(function, value_of(x));
    fail(function, "the array ", x.shape(),
         " has no elements while ts::compile traces the function, so the host cannot read them; "
         "use ts::where or x.assign({mask}, value), or move this call outside");
}

TESSEL_ARRAYS_ONCE void order_after(const stream& s, const array_value& x) {
    // A captured stream cannot wait. What it reads from others must be ready before a replay.
    if (x.queue != s && !queue_of(s).capturing()) s.wait(x.queue);
}

inline std::shared_ptr<allocation> memory_for(const stream& s, const spec& layout) {
    return layout.count > 0 ? queue_of(s).allocate(layout.bytes(), memory::device, purpose::tensor)
                            : std::make_shared<allocation>();
}

inline array_value value_in(std::shared_ptr<allocation> memory, const stream& s,
                            const spec& layout) {
    array_value x{{}, std::move(memory), s};
    x.view.spec::operator=(layout);
    x.view.data = static_cast<std::byte*>(x.memory->data);
    x.view.owner = layout.count > 0 ? x.memory.get() : nullptr;
    x.view.on_gpu = std::same_as<default_backend, cuda>;
    x.has_own_memory = true;
    trace_scope::note_allocation(x);
    return x;
}

TESSEL_ARRAYS_ONCE array_value allocate_value(const stream& s, const spec& layout) {
    return value_in(memory_for(s, layout), s, layout);
}

TESSEL_ARRAYS_ONCE ndarray allocate_array(const stream& s, const spec& layout) {
    return array_in(memory_for(s, layout), s, layout);
}

TESSEL_ARRAYS_ONCE ndarray array_in(std::shared_ptr<allocation> memory, const stream& s,
                                    const spec& layout) {
    // This builds the value where it will live. A move would copy its axes and its stream.
    struct holder {
        array_value value;
        holder(std::shared_ptr<allocation>&& block, const stream& on, const spec& like)
            : value(value_in(std::move(block), on, like)) {}
    };
    auto held = std::make_shared<holder>(std::move(memory), s, layout);
    array_value* const value = &held->value;
    return ndarray(std::shared_ptr<array_value>(std::move(held), value));
}

inline array_value traced_value(const stream& s, const spec& layout) {
    array_value x{{}, std::make_shared<allocation>(), s};
    x.view.spec::operator=(layout);
    x.is_traced = true;
    return x;
}

/// Hands each output of `op` to `receive`. If `traces`, they get no memory, and nothing runs.
template <class Receive>
void make_outputs(const operation& op, const stream& s, value_list inputs, bool traces,
                  Receive receive) {
    if (any_view x = inputs[0]->view; op.as_view(x)) {
        receive(array_value{x, inputs[0]->memory, inputs[0]->queue, nullptr, 0, traces});
        return;
    }
    per_input<any_view> input_views(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        input_views.all()[i] = inputs[i]->view;
        if (!traces) order_after(s, *inputs[i]);
    }
    per_input<spec> layouts(op.output_count());
    per_input<any_view> output_views(op.output_count());
    op.infer(input_views.all(), layouts.all());
    for (std::size_t i = 0; const spec& layout : layouts.all()) {
        array_value output = traces ? traced_value(s, layout) : allocate_value(s, layout);
        output_views.all()[i++] = output.view;
        receive(std::move(output));
    }
    if (!traces) op.run(s, output_views.all(), input_views.all());
}

TESSEL_ARRAYS_ONCE void run_operation(const operation& op, const stream& s, value_list inputs,
                                      std::vector<array_value>& outputs) {
    make_outputs(op, s, inputs, false, [&](array_value x) { outputs.push_back(std::move(x)); });
}

inline bool gives_view(const operation& op, const array_value& x) {
    any_view result = x.view;
    return op.as_view(result);
}

/// A call's inputs, and what they ask of it.
class operation_call {
public:
    operation_call(const operation& op, std::span<const ndarray* const> inputs)
        : op_(op), inputs_(inputs.size()) {
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            const array_value& x = value_of(*inputs[i]);
            inputs_.all()[i] = &x;
            check_current(op.name(), x);
            traces_ = traces_ || x.is_traced;
            if (is_tracked(x)) record_in(x.source->owner);
            if (trace_scope::has_captured(x) && !gives_view(op, x)) {
                traces_ = true;
                record_in(trace_scope::record());
            }
        }
    }

    bool traces() const { return traces_; }

    /// A node belongs to the outermost recording that needs it, as that one closes last.
    void record_in(const std::shared_ptr<const recording>& one) {
        if (!owner_ || one->serial < owner_->serial) owner_ = one;
    }

    /// Runs or traces the operation, and links its node.
    void make(std::span<ndarray> outputs) {
        auto next = outputs.begin();
        make_outputs(op_, inputs_.all()[0]->queue, inputs_.all(), traces_,
                     [&](array_value&& x) { *next++ = ndarray(std::move(x)); });
        if (!owner_) return;
        const auto has_gradient = [](const ndarray& y) { return is_inexact(y.type()); };
        if (traces_ || std::any_of(outputs.begin(), outputs.end(), has_gradient))
            link(new_node(), outputs);
    }

    /// A node with the inputs as they are now, or null if the call is not recorded.
    std::shared_ptr<node> new_node() {
        if (!owner_) return nullptr;
        auto made = std::make_shared<node>();
        made->op = op_.clone();
        made->owner = owner_;
        for (const array_value* x : inputs_.all()) {
            made->inputs.push_back({*x, version_of(*x)});
            if (!is_tracked(*x)) made->inputs.back().source = nullptr; // a graph that has ended
        }
        return made;
    }

    static void link(const std::shared_ptr<node>& made, std::span<const ndarray> outputs) {
        made->serial = next_serial();
        for (const ndarray& y : outputs) {
            array_value& value = value_of(y);
            value.source = nullptr;
            value.output = static_cast<int>(made->outputs.size());
            made->outputs.push_back({value, version_of(value)});
            value.source = made;
        }
    }

private:
    const operation& op_;
    per_input<const array_value*> inputs_;
    std::shared_ptr<const recording> owner_;
    bool traces_ = false;
};

TESSEL_ARRAYS_ONCE ndarray call_operation(const operation& op,
                                          std::span<const ndarray* const> inputs) {
    ndarray result;
    operation_call(op, inputs).make({&result, 1});
    return result;
}

TESSEL_ARRAYS_ONCE std::vector<ndarray>
call_for_all_outputs(const operation& op, std::span<const ndarray* const> inputs) {
    std::vector<ndarray> results(op.output_count());
    operation_call(op, inputs).make(results);
    return results;
}

TESSEL_ARRAYS_ONCE void record_call(const operation& op, std::span<const ndarray* const> inputs,
                                    std::span<ndarray> outputs) {
    for (ndarray& y : outputs) y = ndarray(value_of(y)); // other handles keep their own history
    operation_call::link(operation_call(op, inputs).new_node(), outputs);
}

/// It expires when the outermost recording that this thread has opened is closed.
inline thread_local std::weak_ptr<const void> outermost_token;

TESSEL_ARRAYS_ONCE bool is_recording() { return !outermost_token.expired(); }

TESSEL_ARRAYS_ONCE recording_scope::recording_scope()
    : record_(std::make_shared<recording>(recording{next_serial(), std::make_shared<char>()})) {
    if (!is_recording()) outermost_token = record_->token;
}

TESSEL_ARRAYS_ONCE ndarray recording_scope::track(const ndarray& x) const {
    const identity_op op;
    const ndarray* const inputs[] = {&x};
    operation_call call(op, inputs);
    call.record_in(record_);
    ndarray leaf;
    call.make({&leaf, 1});
    value_of(leaf).view.read_only = true;
    return leaf;
}

TESSEL_ARRAYS_ONCE ndarray recording_scope::placeholder(const stream& s, const spec& layout) const {
    const ndarray argument(traced_value(s, layout));
    value_of(argument).view.read_only = true;
    const auto made = std::make_shared<node>();
    made->owner = record_;
    operation_call::link(made, {&argument, 1});
    return argument;
}

TESSEL_ARRAYS_ONCE void assign_region(const ndarray& target, const slice_op& region,
                                      const ndarray& source) {
    array_value& whole = value_of(target);
    any_view written = whole.view;
    region.as_view(written);
    if (written.read_only) {
        fail("assign", "the array ", target.shape(),
             " is read-only, as are const tensors and the arguments under grad and compile; write "
             "into ts::clone(x)");
    }
    if (trace_scope::has_captured(whole)) {
        fail("assign", "a compiled function cannot change the array ", target.shape(),
             " that it has captured; make it an argument, and return its new value");
    }
    if (overlaps_itself(written))
        fail("assign", "the array ", target.shape(), " is broadcast; write into ts::clone(x)");

    const update_op op(region);
    const ndarray* const inputs[] = {&target, &source};
    operation_call call(op, inputs);
    const std::shared_ptr<node> made = call.new_node();
    const any_view& read = value_of(source).view;
    if (call.traces()) {
        // The old memory stays as it is. Its other views would now be out of date.
        whole.memory->assigned_in = made->owner->token;
        if (is_tracked(whole)) whole.memory->advance_version();
        whole = traced_value(whole.queue, whole.view.with_shape(target.shape()));
    } else if (same_elements(written, read)) {
        if (!made) return;
        whole.memory->advance_version();
    } else {
        const ndarray apart = overlap(written, read) ? tessel::clone(source) : source;
        order_after(whole.queue, value_of(apart));
        write_elements(whole.queue, "assign", written, value_of(apart).view);
        whole.memory->advance_version(); // the op does so only for the library's memory
    }
    if (!made) return;
    whole.memory->assigned_in = made->owner->token;
    operation_call::link(made, {&target, 1});
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
