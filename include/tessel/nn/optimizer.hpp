// Optimizers.
#pragma once

#include <tessel/nn/optimizer_kernels.hpp>
#include <tessel/nn/sequential.hpp>

#include <algorithm>
#include <optional>
#include <vector>

namespace tessel::detail {

/// The elements of a parameter that an optimizer updates.
template <class T, class Backend>
struct assignment {
    nn::named_parameter<T, Backend> weights;
    index_range range;
    std::shared_ptr<const partition<Backend>> piece_of; // null if they are the whole parameter
};

/// All of each parameter, once even if two layers share it.
template <class T, class Backend>
std::vector<assignment<T, Backend>> assign_all(const nn::parameter_list<T, Backend>& parameters) {
    std::vector<assignment<T, Backend>> all;
    for (const auto& p : parameters) {
        if (std::none_of(all.begin(), all.end(), [&](const auto& a) { return a.weights.is(p); }))
            all.push_back({p, {0, p.size()}, p.piece_of()});
    }
    return all;
}

} // namespace tessel::detail

namespace tessel::nn {

struct optimizer_options {
    /// Scales the gradients down together if their norm is above this. With 0, never.
    double max_norm = 0;
    nn::schedule schedule = {};
    /// By default, the loss is scaled for half and for no other type.
    std::optional<loss_scaling> scaling = std::nullopt;
};

/// Applies `Rule`, one of `sgd`, `adam` and `adamw`, to the parameters that are trainable when it
/// is made. A step neither waits nor allocates, and replays of it in a graph advance as calls
/// would.
template <class T, class Rule, class Backend = default_backend>
class optimizer {
    using device_state = detail::optimizer_state<Rule>;
    static constexpr index_t moment_count = std::size(Rule::moments);

public:
    TESSEL_OUTLINE optimizer(const sequential<T, Backend>& model, const Rule& rule,
                             const optimizer_options& options = {})
        : optimizer(model.stream(), model.parameters(), rule, options) {}

    TESSEL_OUTLINE optimizer(const basic_stream<Backend>& s,
                             const parameter_list<T, Backend>& parameters, const Rule& rule,
                             const optimizer_options& options = {})
        : optimizer(detail::assign_all(parameters), s, rule, options) {}

    /// Unscales and clips the gradients, updates the weights, and zeroes the gradients.
    void step();

    /// Drops what backward passes have added since the last step.
    TESSEL_OUTLINE void zero_gradients() const {
        for (const tracked& t : tracked_) zero(stream_, t.gradient);
    }

    /// Replaces the rule's learning rate, for graphs too. The schedule still multiplies it.
    void set_learning_rate(double rate) {
        detail::check_range("the learning rate", rate, 0, detail::infinity<double>);
        fill(stream_, field(&device_state::learning_rate), rate);
    }

    // These stay on the device; read them with `item`.

    /// The steps taken, without those that were skipped.
    tensor_view<const index_t, 0, Backend> steps() const { return field(&device_state::steps); }
    /// What gradients must be multiplied by: `loss_options::gradient_scale`. 1 without loss
    /// scaling.
    tensor_view<const float, 0, Backend> loss_scale() const {
        return field(&device_state::loss_scale);
    }
    /// The last step's norm before clipping, if clipping or loss scaling is on.
    tensor_view<const float, 0, Backend> gradient_norm() const {
        return field(&device_state::gradient_norm);
    }

    /// The optimizer's part of a checkpoint. Take it between steps: gradients are not in it.
    TESSEL_OUTLINE state_list state() const {
        state_list entries{
            state_of(stream_, "optimizer.step", field(&device_state::steps)),
            state_of(stream_, "optimizer.learning_rate", field(&device_state::learning_rate)),
            state_of(stream_, "optimizer.good_steps", field(&device_state::good_steps)),
            loss_scale_state()};
        for (const tracked& t : tracked_) {
            for (index_t i = 0; i < moment_count; ++i) {
                const auto name =
                    detail::concat("optimizer.", t.weights.name, ".", Rule::moments[i]);
                const auto moment = at(t.moments, 0, i);
                entries.push_back(t.piece_of ? t.piece_of->state(name, moment)
                                             : state_of(stream_, name, moment, t.weights.shape()));
            }
        }
        return entries;
    }

protected:
    using assignment = detail::assignment<T, Backend>;

    TESSEL_OUTLINE optimizer(const std::vector<assignment>& assignments,
                             const basic_stream<Backend>& s, const Rule& rule,
                             const optimizer_options& options)
        : stream_(s), rule_(rule), options_(options) {
        if (std::same_as<T, half> && !options_.scaling) options_.scaling = loss_scaling{};
        check_settings();
        std::vector<detail::parameter_chunk<T>> chunks;
        std::vector<detail::parameter_chunk<T>> of_pieces;
        for (const assignment& a : assignments) {
            a.weights.trainable() ? track(a, a.piece_of ? of_pieces : chunks)
                                  : frozen_.push_back(a.weights);
        }
        if (chunks.empty() && !ranks_) detail::fail("optimizer", "no parameter is trainable");
        whole_chunks_ = std::ssize(chunks);
        chunks.insert(chunks.end(), of_pieces.begin(), of_pieces.end());
        chunks_ = upload(s, chunks);
        if (options_.max_norm > 0 || options_.scaling) squares_ = {s, chunks_.size() + 1};
        device_state first{};
        first.learning_rate = rule.learning_rate;
        first.loss_scale = options_.scaling ? options_.scaling->initial : 1;
        state_ = upload(s, std::span(&first, 1), {1, 1}).view();
    }

private:
    struct tracked : assignment {
        rows<float, Backend> gradient;
        rows<float, Backend> moments;
    };

    void check_settings() const {
        using detail::check_range;
        constexpr double unbounded = detail::infinity<double>;
        rule_.validate();
        check_range("the learning rate", rule_.learning_rate, 0, unbounded);
        check_range("the weight decay", rule_.weight_decay, 0, unbounded);
        check_range("max_norm", options_.max_norm, 0, unbounded);
        const auto [warmup, total, final_share] = options_.schedule;
        if (warmup < 0 || (total != 0 && total < warmup)) {
            detail::fail("optimizer", "a schedule of ", total, " steps cannot warm up for ",
                         warmup);
        }
        check_range("the schedule's final share", final_share, 0, unbounded);
        if (!options_.scaling) return;
        check_range("the initial loss scale", options_.scaling->initial, 1e-30, unbounded);
        check_range("the loss scale's growth", options_.scaling->growth, 1, unbounded);
        check_range("the loss scale's backoff", options_.scaling->backoff, 1e-30, 1);
    }

    void track(const assignment& a, std::vector<detail::parameter_chunk<T>>& chunks) {
        const auto& p = a.weights;
        const index_t size = a.range.count;
        const tracked& t = tracked_.emplace_back(
            tracked{a, reshape(p.gradient(), {1, p.size()}), {stream_, {moment_count, size}}});
        zero(stream_, t.moments);
        if (a.piece_of) ranks_ = a.piece_of;
        for (index_t first = a.range.first; first < a.range.end(); first += detail::update_chunk) {
            float* const moment = t.moments.data() + (first - a.range.first);
            chunks.push_back({p.master().data() + first,
                              p.compute_copy().data() + first,
                              t.gradient.data() + first,
                              {moment, moment + (moment_count - 1) * size},
                              std::min(detail::update_chunk, a.range.end() - first)});
        }
    }

    /// Gives how many of `squares_` add up to the square of the norm. They are the same on all
    /// ranks, which therefore clip alike and skip the same steps.
    index_t sum_squares(detail::queue_t<Backend>& q);

    template <class Field>
    tensor_view<Field, 0, Backend> field(Field device_state::* member) const {
        return detail::member_of(state_, member);
    }

    /// A run without loss scaling saves 0, and takes no scale from a run with it, so that a
    /// checkpoint can move between compute types.
    state_entry loss_scale_state() const {
        state_entry entry =
            state_of(stream_, "optimizer.loss_scale", field(&device_state::loss_scale));
        const bool scales = options_.scaling.has_value();
        if (!scales)
            entry.get = [info = entry.info] {
                return array{info, std::vector<std::byte>(sizeof(float)), {}};
            };
        entry.set = [scales, set = entry.set](const array& from) {
            if (scales && from.values<float>()[0] > 0) set(from);
        };
        return entry;
    }

    basic_stream<Backend> stream_;
    Rule rule_;
    optimizer_options options_;
    std::vector<tracked> tracked_;
    parameter_list<T, Backend> frozen_;
    std::shared_ptr<const detail::partition<Backend>> ranks_; // of any one piece
    buffer<detail::parameter_chunk<T>, Backend> chunks_;      // those of whole parameters first
    index_t whole_chunks_ = 0;
    buffer<float, Backend> squares_;
    rows<device_state, Backend> state_;
};

template <class T, class Rule, class Backend>
void optimizer<T, Rule, Backend>::step() {
    using namespace detail;
    require_kernels<Backend>();
    const op_scope scope(stream_, "optimizer", chunks_.view(), squares_.view(), state_.view());
    for (const tracked& t : tracked_) {
        if (!t.weights.trainable() || t.weights.gradient().data() != t.gradient.data()) {
            fail("optimizer", t.weights.name,
                 " was frozen, or given to a dist::optimizer, after the optimizer was made; "
                 "make a new one");
        }
        keep_alive(stream_, t.weights.master(), t.weights.value(), t.gradient, t.moments);
    }
    for (const auto& p : frozen_) {
        if (p.trainable())
            fail("optimizer", p.name, " was unfrozen after the optimizer was made; make a new one");
    }
    for_each_row(scope.queue(), 1, squares_.empty() ? 0 : sum_squares(scope.queue()),
                 plan_step<Rule>{state_.data(), squares_.data(), rule_, options_.schedule,
                                 static_cast<float>(options_.max_norm),
                                 options_.scaling.has_value(),
                                 options_.scaling.value_or(loss_scaling{})});
    if (chunks_.empty()) return;
    for_each_row(scope.queue(), chunks_.size(), update_chunk,
                 update_weights<T, Rule>{chunks_.data(), state_.data()});
}

template <class T, class Rule, class Backend>
index_t optimizer<T, Rule, Backend>::sum_squares(detail::queue_t<Backend>& q) {
    using namespace detail;
    if (!chunks_.empty()) {
        for_each_row(q, chunks_.size(), update_chunk,
                     sum_gradient_squares<T>{squares_.data(), chunks_.data(), loss_scale().data()});
    }
    if (!ranks_) return whole_chunks_;
    const auto total = slice(squares_, 0, whole_chunks_, whole_chunks_ + 1);
    for_each_row(q, 1, chunks_.size() - whole_chunks_, sum_into_first{total.data()});
    ranks_->sum(total);
    return whole_chunks_ + 1;
}

#if TESSEL_COMPILES(NN)
TESSEL_EXTERN_NN template class optimizer<float, sgd>;
TESSEL_EXTERN_NN template class optimizer<half, sgd>;
TESSEL_EXTERN_NN template class optimizer<bfloat16, sgd>;
TESSEL_EXTERN_NN template class optimizer<float, adam>;
TESSEL_EXTERN_NN template class optimizer<half, adam>;
TESSEL_EXTERN_NN template class optimizer<bfloat16, adam>;
TESSEL_EXTERN_NN template class optimizer<float, adamw>;
TESSEL_EXTERN_NN template class optimizer<half, adamw>;
TESSEL_EXTERN_NN template class optimizer<bfloat16, adamw>;
#endif

} // namespace tessel::nn
