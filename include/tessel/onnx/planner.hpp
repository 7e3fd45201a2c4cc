// Makes a model's plans, by the engine's rewrites, and keeps those that were used last.
#pragma once

#include <tessel/engine/rewrites/fold_constants.hpp>
#include <tessel/engine/rewrites/fuse_elementwise.hpp>
#include <tessel/engine/rewrites/merge_duplicates.hpp>
#include <tessel/engine/rewrites/merge_products.hpp>
#include <tessel/engine/rewrites/narrow_floats.hpp>
#include <tessel/onnx/plan.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

class planner {
public:
    planner(const options& chosen, const std::vector<operator_family>& families)
        : rewrites_(chosen.rewrites),
          policy_{chosen.precision, chosen.quantize, chosen.rewrites.pack_weights} {
        const auto gather = [&](rules& stage, detail::rewrite_rule family::* rule) {
            for (const operator_family& one : families) {
                if (one.contents->*rule != nullptr) stage.push_back(one.contents->*rule);
            }
        };
        if (rewrites_.recognize_layers) gather(recognizing_, &family::recognize);
        if (rewrites_.fuse_products) gather(fusing_, &family::fuse);
        gather(preparing_, &family::quantize);
        if (chosen.quantize && preparing_.empty())
            detail::fail("onnx::model", "to quantise weights, it needs quantized_operators()");
        gather(preparing_, &family::prepare);
        if (is_narrow()) preparing_.push_back(detail::keep_narrow);
    }

    /// A plan that starts at node `first` and admits the frame's values.
    std::shared_ptr<const plan> find(const evaluator& runner, const graph& g, std::size_t first,
                                     frame& state) {
        if (auto known = look_up(g.nodes[first], state)) return known;
        // One thread plans at a time, so that weights are packed once. The others go on running.
        const std::lock_guard planning(planning_mutex_);
        if (auto known = look_up(g.nodes[first], state)) return known;
        queue_of(runner.queue).refuse_in_capture("onnx::model, when it first meets these shapes,");
        const auto made = std::make_shared<plan>();
        tracer::trace traced = tracer(runner, state, *made).trace_from(g, first);
        made->steps.emplace(optimized(runner.queue, std::move(traced), made->origins));
        if (rewrites_.replay && suits_replay(made->steps->graph()))
            made->replays.emplace(*made->steps, runner.queue);

        const std::lock_guard lock(plans_mutex_);
        plan_list& list = plans_[&g.nodes[first]];
        if (list.size() == most_plans) list.pop_back();
        list.insert(list.begin(), made);
        return made;
    }

private:
    using rules = std::vector<detail::rewrite_rule>;
    using plan_list = std::vector<std::shared_ptr<const plan>>; // the last one used comes first

    static constexpr std::size_t most_plans = 16; // that start at one node

    bool is_narrow() const {
        return policy_.precision == precision::bf16 || policy_.precision == precision::f16;
    }

    std::shared_ptr<const plan> look_up(const node& first, frame& state) {
        const std::lock_guard lock(plans_mutex_);
        plan_list& list = plans_[&first];
        const auto admitted = [&](const guard& g) { return g.admits(state[g.slot]); };
        const auto found = std::find_if(list.begin(), list.end(), [&](const auto& p) {
            return std::all_of(p->guards.begin(), p->guards.end(), admitted);
        });
        if (found == list.end()) return nullptr;
        std::rotate(list.begin(), found, found + 1);
        return list.front();
    }

    detail::array_graph optimized(const stream& s, tracer::trace traced,
                                  std::vector<int>& origins) {
        detail::array_graph g = std::move(traced.graph);
        const auto apply = [&](const rules& stage) {
            g = detail::graph_editor::apply(s, std::move(g), stage, policy_, origins);
        };
        apply({detail::merge_reshapes});
        apply(recognizing_);
        g = detail::merge_duplicates(std::move(g));
        apply(fusing_);
        if (rewrites_.merge_products) g = detail::merge_products(std::move(g), origins);
        apply(preparing_);
        if (is_narrow())
            g = detail::merge_duplicates(std::move(g)); // each reader has made its own cast

        std::unordered_map<int, detail::lazy_constant> lazy;
        for (const auto& named : traced.weights) {
            const weight* const w = named.second;
            const auto fetch = [w, &s] {
                const ndarray x = w->elements(s);
                return detail::held_view{value_of(x).view, value_of(x).memory};
            };
            lazy[named.first] = {std::to_string(reinterpret_cast<std::uintptr_t>(w)), fetch,
                                 [w] { w->release(); }};
        }
        g = detail::constant_folder(s, std::move(g), lazy, constants_).folded();
        return rewrites_.fuse_elementwise ? detail::fuse_elementwise(std::move(g)) : g;
    }

    /// No step here is a user's, so all can be captured. A CPU gains only where the steps are tiny,
    /// as a loop's are, and would pay for the graph's own memory. A replay cannot give a constant.
    static bool suits_replay(const detail::array_graph& g) {
        constexpr index_t tiny = 4096;
        index_t elements = 0;
        for (const auto& step : g.steps)
            elements += (std::min)(g.values[step.outputs[0]].count, index_t{1} << 32);
        const bool loops = std::any_of(g.steps.begin(), g.steps.end(), [](const auto& step) {
            return detail::graph_editor::is_named(step, "scan");
        });
        const std::vector<bool> is_constant = detail::constant_values(g);
        return g.steps.size() > 2 && g.argument_count > 0 &&
               std::none_of(g.results.begin(), g.results.end(),
                            [&](int y) { return is_constant[y]; }) &&
               (!std::same_as<default_backend, cpu> || loops ||
                elements < tiny * std::ssize(g.steps));
    }

    rewrite_options rewrites_;
    detail::product_policy policy_;
    rules recognizing_;
    rules fusing_;
    rules preparing_;

    std::mutex planning_mutex_;
    detail::constant_cache constants_;
    std::mutex plans_mutex_;
    std::unordered_map<const node*, plan_list> plans_;
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
