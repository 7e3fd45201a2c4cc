// Runs the steps that read only constants, and makes their results constants.
//
// A model has a graph for each set of shapes, and they must share their packed weights. So each
// result is named by the expression that gives it, and is found by that name for as long as any
// graph holds it.
#pragma once

#include <tessel/engine/executor.hpp>
#include <tessel/engine/rewrites/editor.hpp>
#include <tessel/runtime/device.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

class constant_cache {
public:
    std::optional<held_view> find(const std::string& name) const {
        const auto found = entries_.find(name);
        auto memory = found != entries_.end() ? found->second.memory.lock() : nullptr;
        return memory ? std::optional(held_view{found->second.view, std::move(memory)})
                      : std::nullopt;
    }

    void add(const std::string& name, const held_view& x) {
        if (entries_.size() >= next_purge_) {
            std::erase_if(entries_, [](const auto& one) { return one.second.memory.expired(); });
            next_purge_ = 2 * entries_.size() + 64;
        }
        entries_[name] = {x.view, x.memory};
    }

private:
    struct entry {
        any_view view;
        std::weak_ptr<allocation> memory;
    };

    std::unordered_map<std::string, entry> entries_;
    std::size_t next_purge_ = 0;
};

/// A constant whose elements are fetched only if the cache lacks something that needs them.
struct lazy_constant {
    std::string name;
    std::function<held_view()> fetch;
    std::function<void()> release; ///< says that the graph needs only what has been made from it
};

class constant_folder {
public:
    /// `lazy` has those of the graph's constants that have no elements yet, by their numbers.
    constant_folder(const stream& s, array_graph graph,
                    const std::unordered_map<int, lazy_constant>& lazy, constant_cache& cache)
        : stream_(s), graph_(std::move(graph)), lazy_(lazy), cache_(cache),
          facts_(graph_.values.size()) {}

    array_graph folded() && {
        find_constants();
        std::vector<int> kept = graph_.results;
        for (const array_graph::step& step : graph_.steps) {
            if (!facts_[step.outputs[0]].is_constant)
                kept.insert(kept.end(), step.inputs.begin(), step.inputs.end());
        }
        std::erase_if(kept, [&](int x) {
            return !facts_[x].is_constant || std::exchange(facts_[x].is_kept, true);
        });
        // The largest go first, while there is most room for both of their forms.
        std::sort(kept.begin(), kept.end(), [&](int a, int b) {
            return std::pair(graph_.values[a].bytes(), b) > std::pair(graph_.values[b].bytes(), a);
        });
        for (const int step : steps_for(kept)) run(graph_.steps[step]);

        graph_.constants.clear();
        for (const int x : kept) {
            graph_.constants.emplace_back(x, elements(x));
            if (facts_[x].maker >= 0 && !facts_[x].name.empty())
                cache_.add(facts_[x].name, elements(x));
        }
        std::erase_if(graph_.steps,
                      [&](const auto& step) { return facts_[step.outputs[0]].is_constant; });
        return std::move(graph_);
    }

private:
    struct value_facts {
        bool is_constant = false;
        bool is_kept = false; // the folded graph reads it
        bool is_visited = false;
        bool is_needed_again = false; // something that has no name is made from it
        int maker = -1;
        int pending_readers = 0;
        std::string name; // empty if the cache cannot hold it
        held_view elements;
    };

    void find_constants() {
        for (auto& [number, held] : graph_.constants) {
            facts_[number].is_constant = true;
            facts_[number].elements = std::move(held);
            if (const auto found = lazy_.find(number); found != lazy_.end())
                facts_[number].name = found->second.name;
        }
        std::unordered_map<std::string_view, int> first_of_name;
        for (int i = 0; i < std::ssize(graph_.steps); ++i) {
            array_graph::step& step = graph_.steps[i];
            // Each layer that shares weights has packed them for itself.
            for (int& input : step.inputs) {
                const std::string& name = facts_[input].name;
                if (!name.empty()) input = first_of_name.try_emplace(name, input).first->second;
            }
            if (!is_worth_folding(step)) continue;
            for (const int output : step.outputs) {
                facts_[output].is_constant = true;
                facts_[output].maker = i;
            }
            if (step.outputs.size() == 1) facts_[step.outputs[0]].name = name_of(step);
        }
    }

    /// A broadcast is left to the graph, or each graph would hold what is computed from it.
    bool is_worth_folding(const array_graph::step& step) const {
        const auto is_constant = [&](int x) { return facts_[x].is_constant; };
        return step.as<broadcast_op>() == nullptr &&
               std::all_of(step.inputs.begin(), step.inputs.end(), is_constant);
    }

    std::string name_of(const array_graph::step& step) const {
        constexpr std::size_t longest =
            4096; // a name doubles with each step that reads a value twice
        if (step.op->is_opaque()) return "";
        std::string name = concat(step.op->name(), " ", step.op->attributes(), " ",
                                  graph_.values[step.outputs[0]].type, "(");
        for (const int input : step.inputs) {
            if (facts_[input].name.empty() || name.size() > longest) return "";
            name += facts_[input].name + ",";
        }
        return name + ")";
    }

    /// The steps that must run, in an order that finishes each wanted value before it starts on the
    /// next. The memory of one weight can then serve the packed form of the next.
    std::vector<int> steps_for(const std::vector<int>& wanted) {
        std::vector<int> order;
        for (const int root : wanted) {
            const std::size_t first = order.size();
            for (std::vector<int> pending{root}; !pending.empty();) {
                value_facts& x = facts_[pending.back()];
                pending.pop_back();
                if (x.maker < 0 || x.is_visited) continue;
                const array_graph::step& step = graph_.steps[x.maker];
                for (const int output : step.outputs) facts_[output].is_visited = true;
                if (const auto known = x.name.empty() ? std::nullopt : cache_.find(x.name)) {
                    x.elements = *known;
                    continue;
                }
                order.push_back(x.maker);
                for (const int input : step.inputs) {
                    ++facts_[input].pending_readers;
                    facts_[input].is_needed_again |= facts_[root].name.empty();
                    pending.push_back(input);
                }
            }
            std::sort(order.begin() + static_cast<index_t>(first), order.end());
        }
        return order;
    }

    const held_view& elements(int value) {
        held_view& x = facts_[value].elements;
        if (!x.memory) x = lazy_.at(value).fetch();
        return x;
    }

    void run(const array_graph::step& step) {
        std::vector<array_value> inputs;
        std::vector<const array_value*> addresses;
        inputs.reserve(step.inputs.size());
        addresses.reserve(step.inputs.size());
        for (const int input : step.inputs)
            addresses.push_back(&inputs.emplace_back(
                array_value{elements(input).view, elements(input).memory, stream_}));
        std::vector<array_value> outputs;
        run_operation(*step.op, stream_, addresses, outputs);
        inputs.clear();
        for (std::size_t k = 0; k < outputs.size(); ++k)
            facts_[step.outputs[k]].elements = {outputs[k].view, outputs[k].memory};
        for (const int input : step.inputs) {
            if (--facts_[input].pending_readers == 0 && !facts_[input].is_kept) drop(input);
        }
    }

    void drop(int value) {
        const std::weak_ptr<allocation> memory = std::exchange(facts_[value].elements, {}).memory;
        if (lazy_.contains(value) && !facts_[value].is_needed_again) lazy_.at(value).release();
        // The pool would keep a very large block, which the smaller values that follow cannot use.
        constexpr index_t very_large = 32 << 20;
        if (memory.expired() && graph_.values[value].bytes() >= very_large)
            memory_pool(stream_).trim();
    }

    stream stream_;
    array_graph graph_;
    const std::unordered_map<int, lazy_constant>& lazy_;
    constant_cache& cache_;
    std::vector<value_facts> facts_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
