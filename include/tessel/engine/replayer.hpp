// Replays a graph's kernels as one captured graph, when a call repeats an earlier one.
//
// A captured graph has fixed addresses. Copying the arguments and results to and from such places
// would cost more than it saves, so a graph is kept for each set of addresses that has come twice.
// In a loop the pool hands out the same few blocks, and they soon do. The graphs do not own those
// blocks, or the pool could never hand them out again.
//
// The capture happens on a stream of the replayer's own, because other threads may be using the
// caller's. The graphs of that stream share the memory of their intermediate values.
#pragma once

#include <tessel/engine/executor.hpp>
#include <tessel/runtime/graph.hpp>

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>

namespace tessel::detail::inline TESSEL_ARRAYS {

class replayer {
public:
    replayer(const executor& steps, const stream& s) : steps_(steps), stream_(s) {}

    replayer(const replayer&) = delete;
    replayer& operator=(const replayer&) = delete;

    ~replayer() {
        try {
            forget_graphs();
        } catch (const error&) { // the device's fault surfaces at the next wait
        }
    }

    /// Whether replays would be faster, and right. An opaque step may do anything, such as wait.
    static bool suits(const array_graph& graph) {
        int kernels = 0;
        for (const array_graph::step& step : graph.steps) {
            if (step.op->is_opaque()) return false;
            any_view x;
            x.spec::operator=(graph.values[step.inputs[0]]);
            if (!step.op->as_view(x)) ++kernels;
        }
        // A GPU launches one kernel as fast as a graph. The CPU saves preparing it.
        return kernels > (std::same_as<default_backend, cpu> ? 0 : 1);
    }

    /// Gives nothing if another thread is in here, or if the stream is being captured or profiled.
    std::optional<std::vector<held_view>> run(const std::vector<held_view>& arguments) {
        const std::unique_lock lock(mutex_, std::try_to_lock);
        if (!lock || queue_of(stream_).capturing() || queue_of(stream_).watcher != nullptr)
            return std::nullopt;
        if (!has_strides_of(arguments)) return learn_layout(arguments);

        // The arguments, and then the blocks that the results lie in.
        std::vector<held_view> bases;
        bases.reserve(arguments.size() + blocks_.size());
        bases = arguments;
        for (const block& b : blocks_) bases.push_back(allocate_output(stream_, b.layout));
        entry& known = entry_for(bases);
        if (known.calls++ == 0) {
            run_steps(stream_, bases);
        } else {
            if (!known.recorded) known.recorded = record(bases);
            replay(*known.recorded, bases);
        }
        return results_in(bases);
    }

private:
    static constexpr std::size_t most_graphs = 8;

    /// Memory that a step allocates, and that a result lies in.
    struct block {
        int value;
        spec layout;
    };

    struct result_place {
        std::size_t base;
        spec layout;
        index_t offset; // in bytes, from the base's first element
    };

    struct entry {
        std::vector<const void*> addresses;
        index_t calls = 0;
        std::optional<graph> recorded = std::nullopt;
    };

    bool has_strides_of(const std::vector<held_view>& arguments) const {
        bool equal = !layouts_.empty();
        for (std::size_t i = 0; i < layouts_.size() && equal; ++i) {
            for (int axis = 0; axis < layouts_[i].rank; ++axis)
                equal = equal && layouts_[i].stride(axis) == arguments[i].view.stride(axis);
        }
        return equal;
    }

    /// The same elements under a record of their own, which does not keep them alive. The executor
    /// then cannot see who else holds them, and so treats them alike in every call.
    static held_view on_loan(held_view x) {
        x.memory = std::make_shared<allocation>();
        x.memory->bytes = static_cast<std::size_t>(x.view.bytes());
        return x;
    }

    /// Runs the steps, and notes where the results come to lie, which follows from the strides.
    std::vector<held_view> learn_layout(const std::vector<held_view>& arguments) {
        forget_graphs();
        layouts_.clear();
        blocks_.clear();
        places_.clear();
        std::vector<held_view> bases = arguments;
        for (held_view& x : bases) x = on_loan(x);
        std::unordered_map<const allocation*, std::pair<int, any_view>> made;
        const auto results = steps_.run(stream_, bases, [&](int value, const spec& layout) {
            held_view output = allocate_output(stream_, layout);
            made[output.memory.get()] = {value, output.view};
            return output;
        });
        for (const held_view& y : results) {
            std::size_t base = 0;
            while (base < bases.size() && bases[base].memory != y.memory) ++base;
            if (base == bases.size()) {
                const auto& [value, whole] = made.at(y.memory.get());
                blocks_.push_back({value, whole});
                bases.push_back({whole, y.memory});
            }
            places_.push_back(
                {base, y.view,
                 static_cast<index_t>(y.view.address() - bases[base].view.address())});
        }
        for (const held_view& x : arguments) layouts_.push_back(x.view);
        std::copy(arguments.begin(), arguments.end(), bases.begin());
        return results_in(bases);
    }

    std::vector<held_view> results_in(const std::vector<held_view>& bases) const {
        std::vector<held_view> results;
        results.reserve(places_.size());
        for (const result_place& place : places_) {
            held_view& y = results.emplace_back(bases[place.base]);
            y.view.spec::operator=(place.layout);
            y.view.data += place.offset;
        }
        return results;
    }

    /// It becomes the first, and the one that has gone unused the longest may be dropped for it.
    entry& entry_for(const std::vector<held_view>& bases) {
        const auto lies_at = [](const void* address, const held_view& x) {
            return address == x.view.data;
        };
        const auto known = std::find_if(entries_.begin(), entries_.end(), [&](const entry& e) {
            return std::equal(e.addresses.begin(), e.addresses.end(), bases.begin(), lies_at);
        });
        if (known != entries_.end()) {
            entries_.splice(entries_.begin(), entries_, known);
            return entries_.front();
        }
        if (entries_.size() == most_graphs) {
            if (entries_.back().recorded) wait_for_replays();
            entries_.pop_back();
        }
        entry& added = entries_.emplace_front();
        for (const held_view& x : bases) added.addresses.push_back(x.view.data);
        return added;
    }

    void run_steps(const stream& s, const std::vector<held_view>& bases) const {
        const auto first_block = bases.begin() + std::ssize(layouts_);
        steps_.run(s, {bases.begin(), first_block}, [&](int value, const spec& layout) {
            for (int i = 0; i < std::ssize(blocks_); ++i) {
                if (blocks_[i].value == value) return on_loan(first_block[i]);
            }
            return allocate_output(s, layout);
        });
    }

    graph record(std::vector<held_view> bases) {
        if (!recorder_) recorder_.emplace(stream_.device());
        for (held_view& x : bases) x.view.owner = nullptr;
        const graph recorded =
            capture(*recorder_, [&] { run_steps(*recorder_, bases); }, {.share_temporaries = true});
        stream_.wait(*recorder_); // which may be waiting for the last users of the graph's memory
        return recorded;
    }

    void replay(const graph& recorded, const std::vector<held_view>& bases) const {
        const op_scope scope(stream_, "compile", 0, transfer{});
        for (std::size_t i = 0; i < bases.size(); ++i) {
            scope.use_in_kernel("compile", bases[i].view);
            if (i >= layouts_.size()) scope.queue().note_writer(bases[i].view.owner);
        }
        scope.queue().replay(recording_of(recorded));
    }

    /// The pool knows only the recorder as a user of the graphs' memory, so that must not get ahead
    /// of the stream that has replayed them.
    void wait_for_replays() const {
        if (recorder_) queue_of(*recorder_).follow(queue_of(stream_));
    }

    void forget_graphs() {
        wait_for_replays();
        entries_.clear();
    }

    const executor& steps_;
    stream stream_;
    std::mutex mutex_;
    std::vector<spec> layouts_; // of the arguments, for which all that follows holds
    std::vector<block> blocks_;
    std::vector<result_place> places_;
    std::optional<stream> recorder_;
    std::list<entry> entries_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
