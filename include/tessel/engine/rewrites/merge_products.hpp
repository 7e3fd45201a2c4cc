// Joins the dense layers that read one input, such as those for Q, K and V, into one wider layer.
// Their results become slices of its result.
#pragma once

#include <tessel/engine/rewrites/editor.hpp>
#include <tessel/engine/rewrites/fuse_products.hpp>

#include <map>

namespace tessel::detail::inline TESSEL_ARRAYS {

class product_merger {
public:
    product_merger(array_graph graph, std::vector<int>& origins)
        : graph_(std::move(graph)), is_constant_(constant_values(graph_)), origins_(origins) {
        origins_.resize(graph_.values.size(), -1);
    }

    /// The joined layer runs where the first of its parts did. All the steps on constants move to
    /// the front, so that its weights are there by then.
    array_graph rewritten() && {
        std::vector<step> steps;
        std::vector<step> others;
        for (step& s : std::exchange(graph_.steps, {}))
            (is_constant_[s.outputs[0]] ? steps : others).push_back(std::move(s));
        std::move(others.begin(), others.end(), std::back_inserter(steps));
        std::map<std::pair<int, bool>, std::vector<step*>> groups;
        for (step& s : steps) {
            if (can_merge(s)) groups[key_of(s)].push_back(&s);
        }
        for (step& s : steps) {
            if (can_merge(s) && groups[key_of(s)].size() > 1 &&
                groups[key_of(s)].size() <= most_parts) {
                merge(groups[key_of(s)]);
            } else if (s.op) {
                graph_.steps.push_back(std::move(s));
            }
        }
        return std::move(graph_);
    }

private:
    using step = array_graph::step;

    /// More would be the layers of a whole decoder, whose results would then all be alive at once.
    static constexpr std::size_t most_parts = 4;

    bool can_merge(const step& s) const {
        const auto* const dense = s.as<dense_op>();
        return dense != nullptr && !dense->has_addend && dense->activation_name == nullptr &&
               !is_constant_[s.inputs[0]] &&
               std::all_of(s.inputs.begin() + 1, s.inputs.end(),
                           [&](int x) { return is_constant_[x]; });
    }

    static std::pair<int, bool> key_of(const step& s) {
        return {s.inputs[0], s.as<dense_op>()->has_bias};
    }

    int append(const operation& op, const std::vector<int>& inputs) {
        std::vector<any_view> views(inputs.size());
        for (std::size_t i = 0; i < inputs.size(); ++i)
            views[i].spec::operator=(graph_.values[inputs[i]]);
        spec layout;
        op.infer(views, {&layout, 1});
        graph_.steps.push_back({op.clone(), inputs, {graph_.add_value(layout)}});
        return graph_.steps.back().outputs[0];
    }

    void merge(const std::vector<step*>& parts) {
        std::vector<int> inputs = parts[0]->inputs;
        for (std::size_t i = 1; i < inputs.size(); ++i) {
            std::vector<int> pieces;
            pieces.reserve(parts.size());
            for (const step* part : parts) pieces.push_back(part->inputs[i]);
            const spec& first = graph_.values[pieces[0]];
            inputs[i] = append(concat_op(first.rank - 1, first.type), pieces);
        }
        const int whole = append(*parts[0]->op, inputs);
        origins_.resize(graph_.values.size(), int{origins_[parts[0]->outputs[0]]});
        slice_op columns(graph_.values[whole].shape());
        for (step* part : parts) {
            columns.shape[-1] = graph_.values[part->outputs[0]].extent(-1);
            graph_.steps.push_back({columns.clone(), {whole}, part->outputs});
            columns.starts[-1] += columns.shape[-1];
            part->op = nullptr;
        }
    }

    array_graph graph_;
    std::vector<bool> is_constant_;
    std::vector<int>& origins_;
};

/// `origins` is as for `graph_editor::apply`.
inline array_graph merge_products(array_graph graph, std::vector<int>& origins) {
    return product_merger(std::move(graph), origins).rewritten();
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
