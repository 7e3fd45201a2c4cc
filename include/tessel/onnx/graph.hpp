// A loaded graph: its functions are inlined, its names are numbered slots, and its nodes are
// sorted.
#pragma once

#include <tessel/engine/rewrites/editor.hpp>
#include <tessel/io/excerpt.hpp>
#include <tessel/onnx/proto.hpp>
#include <tessel/onnx/value.hpp>

#include <numeric>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

class call;
struct graph;

/// What a lowering gives: one output, or several in braces.
struct results : values {
    results(values all) : values(std::move(all)) {}
    results(std::initializer_list<value> all) : values(all) {}
    results(const arrays& all) : values(all.begin(), all.end()) {}
    results(value only) { push_back(std::move(only)); }
    results(ndarray only) { emplace_back(std::move(only)); }
    results(const indexed_array& only) { emplace_back(only); }
    results(host_tensor only) { emplace_back(std::move(only)); }
};

/// A row of the table of operators. It serves all the opsets, and the loader checks each node
/// against it.
struct definition {
    std::string_view name;

    /// The inputs' names. `?` marks one that may be left out, and `*` any number of them.
    std::string_view inputs;

    /// Each attribute as `name:type`, and then `!` if it is required. The types are i, f, s,
    /// tensor, graph, is, fs, ss, `type` for an element type, `proto` for any type, and `a|b` for a
    /// choice of strings.
    std::string_view attributes;

    results (*lower)(const call&);
};

/// A family's operators, and the rewrites that name its kernels. A program that leaves the family
/// out thus has no reference to those.
struct family {
    std::span<const definition> rows;
    detail::rewrite_rule recognize = nullptr; ///< finds its layers in their expanded forms
    detail::rewrite_rule fuse = nullptr;      ///< gives its products their epilogues
    detail::rewrite_rule quantize = nullptr;
    detail::rewrite_rule prepare = nullptr; ///< chooses its products' precision, and packs weights
};

/// Computes a node on the host. It gives nothing where the device must do that.
using host_rule = std::optional<host_tensor> (*)(const call&);

struct node_attribute {
    std::string name;
    std::shared_ptr<const proto::attribute> stored;
    const weight* tensor = nullptr;
    std::shared_ptr<const graph> body = nullptr;
};

inline constexpr int no_slot = -1;

struct node {
    std::string name;
    std::string type;
    int opset = 0;
    const definition* row = nullptr; ///< null for a custom operator
    const custom_operator* custom = nullptr;
    host_rule on_host = nullptr;
    std::vector<node_attribute> attributes;
    bool inverts_max_pool = false; ///< it is a MaxUnpool whose indices come from a MaxPool

    std::vector<int> inputs; ///< its own, and then those that its subgraphs capture
    int input_count = 0;     ///< of its own
    std::vector<int> outputs;
    std::vector<int> last_uses; ///< the slots that nothing reads after this node

    /// Such as `Conv "layer1"`.
    std::string label() const { return detail::concat(type, " ", detail::excerpt(name)); }
};

struct graph {
    /// A value that a subgraph reads from the graph around it.
    struct capture {
        int outer;
        int inner;
    };

    std::vector<const weight*> weights; ///< for each slot; null unless it holds one
    std::vector<int> inputs;
    std::vector<capture> captures;
    std::vector<int> outputs;
    std::vector<value_info> declared_outputs;
    bool is_main = false;
    std::vector<node> nodes;

    int add_slot() {
        weights.push_back(nullptr);
        return static_cast<int>(weights.size()) - 1;
    }
};

/// Puts the nodes in the order in which they run, and drops those that no output needs.
///
/// That is the file's order where it is valid. A node of constants waits until just before its
/// first reader, so that both are in one plan, which can then fold it.
class scheduler {
public:
    explicit scheduler(graph& g) : graph_(g), producer_(g.weights.size(), -1) {
        for (int i = 0; i < std::ssize(g.nodes); ++i) {
            for (const int slot : g.nodes[i].outputs) {
                if (slot != no_slot) producer_[slot] = i;
            }
        }
    }

    /// Gives a node that depends on itself, or null once the graph is sorted.
    const node* run() {
        std::vector<int> roots(graph_.nodes.size());
        std::iota(roots.begin(), roots.end(), 0);
        const std::vector<int> sorted = with_dependencies(roots);
        if (cyclic_ != nullptr) return cyclic_;

        std::vector<int> last;
        for (const int slot : graph_.outputs) {
            if (producer_[slot] >= 0) last.push_back(producer_[slot]);
        }
        std::vector<bool> is_needed(sorted.size());
        for (const int i : with_dependencies(last)) is_needed[i] = true;
        std::vector<bool> is_constant(sorted.size());
        roots.clear();
        for (const int i : sorted) {
            const auto& inputs = graph_.nodes[i].inputs;
            is_constant[i] = std::all_of(inputs.begin(), inputs.end(), [&](int slot) {
                return slot == no_slot || graph_.weights[slot] != nullptr ||
                       (producer_[slot] >= 0 && is_constant[producer_[slot]]);
            });
            if (is_needed[i] && !is_constant[i]) roots.push_back(i);
        }
        roots.insert(roots.end(), last.begin(), last.end());

        std::vector<node> nodes;
        for (const int i : with_dependencies(roots)) nodes.push_back(std::move(graph_.nodes[i]));
        graph_.nodes = std::move(nodes);
        note_last_uses();
        return nullptr;
    }

private:
    /// A depth-first search, which keeps its own stack, as a graph may be very deep.
    std::vector<int> with_dependencies(const std::vector<int>& roots) {
        enum class state : char { unseen, open, done };
        std::vector<state> states(graph_.nodes.size(), state::unseen);
        std::vector<std::pair<int, std::size_t>> path; // each node, and its next input
        std::vector<int> order;
        const auto enter = [&](int i) {
            if (states[i] == state::open) cyclic_ = &graph_.nodes[i];
            if (states[i] != state::unseen) return;
            states[i] = state::open;
            path.emplace_back(i, 0);
        };
        for (const int root : roots) {
            for (enter(root); !path.empty();) {
                const auto [i, next] = path.back();
                if (next == graph_.nodes[i].inputs.size()) {
                    states[i] = state::done;
                    order.push_back(i);
                    path.pop_back();
                    continue;
                }
                ++path.back().second;
                const int slot = graph_.nodes[i].inputs[next];
                if (slot != no_slot && producer_[slot] >= 0) enter(producer_[slot]);
            }
        }
        return order;
    }

    /// An output that nothing reads loses its slot, so that its node need not compute it.
    void note_last_uses() {
        std::vector<bool> is_read(graph_.weights.size());
        for (const int slot : graph_.outputs) is_read[slot] = true;
        for (std::size_t i = graph_.nodes.size(); i-- > 0;) {
            auto& n = graph_.nodes[i];
            for (int& slot : n.outputs) {
                if (slot != no_slot && !is_read[slot]) slot = no_slot;
            }
            for (const int slot : n.inputs) {
                if (slot == no_slot || is_read[slot]) continue;
                is_read[slot] = true;
                if (graph_.weights[slot] == nullptr) n.last_uses.push_back(slot);
            }
        }
    }

    graph& graph_;
    std::vector<int> producer_;
    const node* cyclic_ = nullptr;
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
