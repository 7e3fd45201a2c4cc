// Runs a graph as a series of plans, with the nodes that cannot be traced between them.
#pragma once

#include <tessel/engine/describe.hpp>
#include <tessel/onnx/planner.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// Notes what one run does, for `explain` and `profile`.
class journal {
public:
    explicit journal(const stream& s) : stream_(s), start_(queue_of(s).record(/*timed=*/true)) {}

    /// The lines of a graph appear only for its first run.
    void note_plan(const std::shared_ptr<const plan>& p) {
        if (p->steps->graph().steps.empty() || std::count(plans_.begin(), plans_.end(), p) > 0)
            return;
        plans_.push_back(p);
        explanation_ += detail::graph_printer::print(p->steps->graph(), {});
    }

    void note_node(const node& n) {
        if (marks_.empty() || marks_.back().origin != &n)
            explanation_ += n.label() + " runs by itself\n";
        marks_.push_back({&n, n.type, queue_of(stream_).record(/*timed=*/true)});
    }

    /// A step that stands for several nodes counts for the last of them.
    void note_step(const graph& g, const plan& p, std::size_t index) {
        const detail::array_graph::step& step = p.steps->graph().steps[index];
        const int origin = p.origins[step.outputs[0]];
        marks_.push_back({origin >= 0 ? &g.nodes[origin] : nullptr, step.op->name(),
                          queue_of(stream_).record(/*timed=*/true)});
    }

    const std::string& explanation() const { return explanation_; }

    /// The time of each node in the order of running, and then that of each kind of kernel.
    std::string times() const {
        stream_.synchronize();
        table by_node, by_kernel;
        const event* before = &start_;
        for (const mark& m : marks_) {
            const double seconds = m.end->seconds_since(**std::exchange(before, &m.end));
            by_node.add(
                detail::concat(m.kernel, m.origin != nullptr ? " for " + m.origin->label() : ""),
                seconds);
            by_kernel.add(m.kernel, seconds);
        }
        std::sort(by_kernel.rows.begin(), by_kernel.rows.end(),
                  [](const auto& a, const auto& b) { return a.second > b.second; });
        if (!marks_.empty()) by_kernel.add("in all", marks_.back().end->seconds_since(*start_));
        return by_node.text() + "\n" + by_kernel.text();
    }

private:
    using event = std::shared_ptr<detail::queue_t<default_backend>::event_type>;

    struct mark {
        const node* origin;
        std::string kernel;
        event end;
    };

    struct table {
        std::vector<std::pair<std::string, double>> rows;
        std::unordered_map<std::string, std::size_t> places;

        void add(const std::string& label, double seconds) {
            const auto [place, is_new] = places.try_emplace(label, rows.size());
            if (is_new) rows.emplace_back(label, 0);
            rows[place->second].second += seconds;
        }

        std::string text() const {
            std::string all;
            for (const auto& [label, seconds] : rows)
                all += detail::formatted("%10.3f ms  ", seconds * 1e3) + label + "\n";
            return all;
        }
    };

    stream stream_;
    event start_;
    std::vector<mark> marks_;
    std::vector<std::shared_ptr<const plan>> plans_;
    std::string explanation_;
};

class runner : public evaluator {
public:
    /// `notes` may be null.
    runner(const stream& s, std::atomic<std::uint64_t>& draws, planner& plans, journal* notes)
        : evaluator(s, draws), planner_(plans), journal_(notes) {}

    values run(const graph& g, values arguments) override {
        frame state(g, std::move(arguments));
        for (std::size_t next = 0; next < g.nodes.size(); ++next) {
            const std::shared_ptr<const plan> p = planner_.find(*this, g, next, state);
            if (journal_ != nullptr) journal_->note_plan(p);
            follow(g, *p, state);
            next = p->end;
            if (next == g.nodes.size()) break;
            state.run(*this, g.nodes[next]);
            if (journal_ != nullptr) journal_->note_node(g.nodes[next]);
        }
        return state.outputs();
    }

private:
    void follow(const graph& g, const plan& p, frame& state) const {
        // These stay held while the steps run, or a step could take one for a temporary of its own.
        std::vector<detail::held_view> arguments;
        for (const guard& read : p.guards) {
            if (!read.layout) continue;
            const detail::array_value& x = value_of(state[read.slot].array);
            detail::order_after(queue, x);
            arguments.push_back({x.view, x.memory});
        }
        auto results = p.replays && journal_ == nullptr ? p.replays->run(arguments) : std::nullopt;
        if (!results) {
            std::function<void()> after_step;
            if (journal_ != nullptr)
                after_step = [&, i = std::size_t{0}]() mutable { journal_->note_step(g, p, i++); };
            const auto allocate = [this](int, const spec& layout) {
                return detail::allocate_output(queue, layout);
            };
            results = p.steps->run(queue, arguments, allocate, after_step);
        }
        for (const int slot : p.last_uses) state[slot] = {};
        for (const auto& [slot, form] : p.writes) state[slot] = form.given(queue, *results);
    }

    planner& planner_;
    journal* journal_;
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
