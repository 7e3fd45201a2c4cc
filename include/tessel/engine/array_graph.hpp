// The graph that the engine rewrites and runs: a list of steps over numbered values.
#pragma once

#include <tessel/ndarray/operations.hpp>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Elements, and a share in their memory.
struct held_view {
    any_view view;
    std::shared_ptr<allocation> memory;
};

/// Each value is an argument, a constant, or the output of one step. A step comes after those whose
/// outputs it reads. Values have types and shapes, but get their strides only when the graph runs.
struct array_graph {
    struct step {
        std::shared_ptr<const operation> op;
        std::vector<int> inputs;
        std::vector<int> outputs;

        /// Null unless the operation is an `Op`.
        template <class Op>
        const Op* as() const {
            return op ? op->as<Op>() : nullptr;
        }
    };

    std::vector<spec> values; ///< the arguments come first
    int argument_count = 0;
    std::vector<std::pair<int, held_view>> constants;
    std::vector<stream> other_streams; ///< those of constants that are not on the graph's own
    std::vector<step> steps;
    std::vector<int> results;

    int add_value(const spec& layout) {
        values.push_back(layout);
        return static_cast<int>(values.size()) - 1;
    }

    /// For each value, the steps that read it, once for each time that they do. A result is read by
    /// the step past the last.
    std::vector<std::vector<int>> readers() const {
        std::vector<std::vector<int>> all(values.size());
        for (int i = 0; i < std::ssize(steps); ++i) {
            for (const int input : steps[i].inputs) all[input].push_back(i);
        }
        for (const int result : results) all[result].push_back(static_cast<int>(steps.size()));
        return all;
    }

    /// Drops the steps that a rewrite has left without an operation.
    void compact() {
        std::erase_if(steps, [](const step& s) { return !s.op; });
    }
};

inline bool is_listed(const std::vector<int>& list, int item) {
    return std::find(list.begin(), list.end(), item) != list.end();
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
