// The definitions behind <tessel/engine/compile.hpp>: the order of the rewrites, and the cache.
#pragma once

#include <tessel/engine/compile.hpp>
#include <tessel/engine/describe.hpp>
#include <tessel/engine/replayer.hpp>
#include <tessel/engine/rewrites/fuse_elementwise.hpp>
#include <tessel/engine/rewrites/fuse_products.hpp>
#include <tessel/engine/rewrites/merge_duplicates.hpp>
#include <tessel/engine/trace.hpp>

#include <algorithm>
#include <mutex>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline array_graph rewritten(array_graph graph, const compile_options& options) {
    if (options.merge_duplicates) graph = merge_duplicates(std::move(graph));
    // A product goes first, or its epilogue would be fused with the chain that follows it.
    if (options.fuse_products) graph = fuse_products(std::move(graph));
    if (options.fuse_elementwise) graph = fuse_elementwise(std::move(graph));
    return graph;
}

/// A function's graph for one kind of call.
struct specialization {
    std::vector<std::uint64_t> key;
    std::shared_ptr<const void> form;
    stream queue; // it is part of the key, so its address must not be reused
    executor steps;
    std::optional<replayer> replays = std::nullopt;
};

class graph_cache {
public:
    explicit graph_cache(const compile_options& options) : options_(options) {}

    /// Traces the function if it must. It gives null where `run_compiled` gives no form.
    std::shared_ptr<specialization> find(flat_call& call) {
        // Under a recording, even an array that the function has captured may be tracked.
        if (call.arrays.empty() || is_recording()) return nullptr;
        for (const ndarray* x : call.arrays) {
            const array_value& value = value_of(*x);
            if (is_tracked(value)) return nullptr;
            check_current("compile", value);
            call.key.push_back(static_cast<std::uint64_t>(value.view.type) << 8 |
                               static_cast<std::uint64_t>(value.view.rank));
            for (int axis = 0; axis < value.view.rank; ++axis)
                call.key.push_back(value.view.extent(axis));
        }
        call.key.push_back(reinterpret_cast<std::uintptr_t>(&queue_of(call.arrays[0]->stream())));
        if (auto known = look_up(call.key)) return known;

        // The lock is not held meanwhile, as the function may call itself.
        auto made = trace(call);
        // Under a capture the constants are not computed until a replay, so no other call may use
        // them.
        if (made && !queue_of(made->queue).capturing()) remember(made);
        return made;
    }

private:
    static constexpr std::size_t most_graphs = 64;

    std::shared_ptr<specialization> look_up(const std::vector<std::uint64_t>& key) {
        const std::lock_guard lock(mutex_);
        const auto known = std::find_if(graphs_.begin(), graphs_.end(),
                                        [&](const auto& one) { return one->key == key; });
        if (known == graphs_.end()) return nullptr;
        std::rotate(graphs_.begin(), known, known + 1);
        return graphs_.front();
    }

    void remember(const std::shared_ptr<specialization>& made) {
        const std::lock_guard lock(mutex_);
        if (graphs_.size() == most_graphs) graphs_.pop_back();
        graphs_.insert(graphs_.begin(), made);
    }

    std::shared_ptr<specialization> trace(const flat_call& call) const {
        const stream& s = call.arrays[0]->stream();
        trace_scope scope;
        std::vector<ndarray> placeholders;
        std::vector<array_value> arguments;
        for (const ndarray* x : call.arrays) {
            placeholders.push_back(scope.placeholder(s, spec(x->type(), x->shape())));
            arguments.push_back(value_of(placeholders.back()));
        }
        const flat_call::result traced = call.trace(placeholders);
        for (const ndarray& y : traced.arrays) check_current("compile", value_of(y));
        scope.close();

        std::optional<array_graph> graph = graph_builder::build(s, arguments, traced.arrays);
        if (!graph) return nullptr;
        const std::shared_ptr<specialization> made(new specialization{
            call.key, traced.form, s, executor(rewritten(std::move(*graph), options_))});
        if (options_.replay && replayer::suits(made->steps.graph()))
            made->replays.emplace(made->steps, s);
        return made;
    }

    compile_options options_;
    std::mutex mutex_;
    std::vector<std::shared_ptr<specialization>> graphs_; // the last one used comes first
};

inline std::vector<held_view> arguments_on(const stream& s, const flat_call& call) {
    std::vector<held_view> arguments;
    arguments.reserve(call.arrays.size());
    for (const ndarray* x : call.arrays) {
        order_after(s, value_of(*x));
        arguments.push_back({value_of(*x).view, value_of(*x).memory});
    }
    return arguments;
}

inline output_allocator from_pool_of(const stream& s) {
    return [&s](int, const spec& layout) { return allocate_output(s, layout); };
}

TESSEL_ARRAYS_ONCE std::shared_ptr<graph_cache> make_graph_cache(const compile_options& options) {
    return std::make_shared<graph_cache>(options);
}

TESSEL_ARRAYS_ONCE flat_call::result run_compiled(graph_cache& cache, flat_call& call) {
    const std::shared_ptr<specialization> compiled = cache.find(call);
    if (!compiled) return {};
    const stream& s = compiled->queue;
    std::vector<held_view> arguments = arguments_on(s, call);
    for (const stream& other : compiled->steps.graph().other_streams) {
        if (!queue_of(s).capturing()) s.wait(other);
    }
    auto results = compiled->replays ? compiled->replays->run(arguments) : std::nullopt;
    if (!results) results = compiled->steps.run(s, std::move(arguments), from_pool_of(s));

    flat_call::result flat{{}, compiled->form};
    flat.arrays.reserve(results->size());
    for (held_view& y : *results)
        flat.arrays.emplace_back(array_value{y.view, std::move(y.memory), s});
    return flat;
}

TESSEL_ARRAYS_ONCE std::string describe_compiled(graph_cache& cache, flat_call& call,
                                                 bool with_times) {
    const char* const function = with_times ? "profile" : "explain";
    const std::shared_ptr<specialization> compiled = cache.find(call);
    if (!compiled)
        fail(function, "a function has no graph without an array among its arguments, or under "
                       "grad or compile");
    std::vector<double> seconds;
    if (with_times) {
        const stream& s = compiled->queue;
        queue_of(s).refuse_in_capture(function);
        compiled->steps.run(s, arguments_on(s, call), from_pool_of(s)); // which warms up the pool
        std::vector marks{queue_of(s).record(/*timed=*/true)};
        compiled->steps.run(s, arguments_on(s, call), from_pool_of(s),
                            [&] { marks.push_back(queue_of(s).record(/*timed=*/true)); });
        s.synchronize();
        for (std::size_t i = 1; i < marks.size(); ++i)
            seconds.push_back(marks[i]->seconds_since(*marks[i - 1]));
    }
    return graph_printer::print(compiled->steps.graph(), seconds);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
