// Optimizers.
#pragma once

#include <tessel/nn/optimizer_kernels.hpp>
#include <tessel/nn/parameter_group.hpp>
#include <tessel/nn/sequential.hpp>

#include <algorithm>
#include <optional>
#include <unordered_set>
#include <vector>

namespace tessel::detail {

/// A model whose compute type is chosen at run time, as that of an `nn::module` is.
template <class Model, class T>
concept lists_parameters_as = requires(const Model& model) { model.template parameters<T>(); };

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
/// would. Groups give some of the parameters other settings; all of them share one step count, one
/// loss scale and one norm for clipping.
template <class T, class Rule, class Backend = default_backend>
class optimizer {
    using device_state = detail::optimizer_state;
    using full = compute_t<T>;
    using group_state = detail::group_state<Rule, full>;
    static constexpr index_t moment_count = std::size(Rule::moments);

public:
    TESSEL_OUTLINE optimizer(const sequential<T, Backend>& model, const Rule& rule,
                             const optimizer_options& options = {},
                             const parameter_groups<T, Rule, Backend>& groups = {})
        : optimizer(model.stream(), model.parameters(), rule, options, groups) {}

    /// For a module, which must compute in `T`.
    template <detail::lists_parameters_as<T> Model>
    optimizer(const Model& model, const Rule& rule, const optimizer_options& options = {},
              const parameter_groups<T, Rule, Backend>& groups = {})
        : optimizer(model.stream(), model.template parameters<T>(), rule, options, groups) {}

    TESSEL_OUTLINE optimizer(const basic_stream<Backend>& s,
                             const parameter_list<T, Backend>& parameters, const Rule& rule,
                             const optimizer_options& options = {},
                             const parameter_groups<T, Rule, Backend>& groups = {})
        : optimizer(detail::assign_all(parameters, groups), s, rule, options, groups) {}

    /// Unscales and clips the gradients, updates the weights, and zeroes the gradients.
    void step();

    /// Drops what backward passes have added since the last step.
    TESSEL_OUTLINE void zero_gradients() const {
        check_usable("zero_gradients");
        for (const tracked& t : tracked_) {
            zero(stream_, t.gradient);
            scales_of(t.weights).clear();
        }
    }

    /// Replaces the rule's learning rate, for graphs too. The schedule still multiplies it.
    void set_learning_rate(double rate) {
        refuse_if_moved_from("set_learning_rate");
        if (groups_.size() > 1) {
            detail::fail("set_learning_rate", "the optimizer has ", groups_.size(),
                         " groups, so say which one with set_learning_rate(rate, group)");
        }
        set_learning_rate(rate, 0);
    }

    /// The same for one group. Group 0 is that of the optimizer's own rule.
    void set_learning_rate(double rate, int group) {
        check_usable("set_learning_rate");
        detail::check_range("the learning rate", rate, 0, detail::infinity<double>);
        if (group < 0 || group >= groups_.size()) {
            detail::fail("set_learning_rate", "there is no group ", group, "; they are 0 to ",
                         groups_.size() - 1);
        }
        fill(stream_, learning_rate_of(group), rate);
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
        refuse_if_moved_from("optimizer");
        state_list entries{
            state_of(stream_, "optimizer.step", field(&device_state::steps)),
            state_of(stream_, "optimizer.learning_rate", learning_rate_of(0)),
            state_of(stream_, "optimizer.good_steps", field(&device_state::good_steps)),
            loss_scale_state()};
        // A group's rate is named after its first parameter, not its number, so that groups that
        // are listed in another order cannot take each other's rates.
        std::vector<bool> listed(groups_.size());
        for (const tracked& t : tracked_) {
            if (t.group != 0 && !listed[t.group]) {
                listed[t.group] = true;
                entries.push_back(state_of(stream_, "optimizer.learning_rate." + t.weights.name,
                                           learning_rate_of(t.group)));
            }
            for (index_t i = 0; i < moment_count; ++i) {
                const auto name =
                    detail::concat("optimizer.", t.weights.name, ".", Rule::moments[i]);
                const auto moment = at(t.moments, 0, i);
                entries.push_back(detail::state_of_piece(stream_, name, moment, t.weights.shape(),
                                                         t.piece_of.get()));
            }
        }
        return entries;
    }

    /// For the library's own use: checks and notes a backward pass through `model`.
    friend void prepare_backward(const optimizer& o, const sequential<T, Backend>& model) {
        o.prepare(model);
    }

    /// For the library's own use: the same for a pass to all its parameters, which it gives.
    friend std::vector<parameter<T, Backend>> prepare_backward(const optimizer& o) {
        o.check_usable("backward");
        std::vector<parameter<T, Backend>> all;
        all.reserve(o.tracked_.size());
        for (const auto& t : o.tracked_) {
            scales_of(t.weights).add(o.scale_identity());
            all.push_back(t.weights);
        }
        return all;
    }

    /// For the library's own use.
    friend bool scales_loss(const optimizer& o) { return o.scaling_.has_value(); }

protected:
    using assignment = detail::assignment<T, Backend>;

    TESSEL_OUTLINE optimizer(const std::vector<assignment>& assignments,
                             const basic_stream<Backend>& s, const Rule& rule,
                             const optimizer_options& options,
                             const parameter_groups<T, Rule, Backend>& groups)
        : stream_(s), max_norm_(options.max_norm), scaling_(options.scaling) {
        if (std::same_as<T, half> && !scaling_) scaling_ = loss_scaling{};
        std::vector<group_state> settings{{rule, options.schedule}};
        for (const auto& g : groups)
            settings.push_back({g.rule, g.schedule.value_or(options.schedule)});
        check_settings(settings);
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
        groups_ = upload(s, settings, {1, settings.size()}).view();
        if (max_norm_ > 0 || scaling_) squares_ = {s, chunks_.size() + 1};
        device_state first{};
        first.loss_scale = scaling_ ? scaling_->initial : 1;
        state_ = upload(s, std::span(&first, 1), {1, 1}).view();
    }

    /// The check before anything is queued.
    void check_usable(const char* op) const {
        refuse_if_moved_from(op);
        queue_of(stream_).refuse_beside_capture(op);
    }

private:
    struct tracked : assignment {
        rows<full, Backend> gradient;
        rows<full, Backend> moments;
    };

    void refuse_if_moved_from(const char* op) const {
        if (tracked_.empty()) detail::fail(op, "the optimizer has been moved from");
    }

    void check_settings(const std::vector<group_state>& groups) const {
        using detail::check_range;
        constexpr double unbounded = detail::infinity<double>;
        for (const group_state& g : groups) {
            g.rule.validate();
            check_range("the learning rate", g.rule.learning_rate, 0, unbounded);
            check_range("the weight decay", g.rule.weight_decay, 0, unbounded);
            g.schedule.validate();
        }
        check_range("max_norm", max_norm_, 0, unbounded);
        if (scaling_) scaling_->validate();
    }

    const void* scale_identity() const { return scaling_ ? state_.data() : nullptr; }

    TESSEL_OUTLINE void prepare(const sequential<T, Backend>& model) const {
        refuse_if_moved_from("backward");
        queue_of(model.stream()).refuse_beside_capture("backward");
        const parameter_list<T, Backend> parameters = model.parameters();
        const auto is_owned = [&](const auto& p) {
            return owned_.contains(detail::identity_of(p));
        };
        if (std::none_of(parameters.begin(), parameters.end(), is_owned)) {
            detail::fail("backward", "the optimizer updates none of the model's parameters; it was "
                                     "made for another model, or before these layers were added");
        }
        for (const auto& p : parameters) scales_of(p).add(scale_identity());
    }

    void track(const assignment& a, std::vector<detail::parameter_chunk<T>>& chunks) {
        const auto& p = a.weights;
        const index_t size = a.range.count;
        const tracked& t = tracked_.emplace_back(
            tracked{a, reshape(p.gradient(), {1, p.size()}), {stream_, {moment_count, size}}});
        zero(stream_, t.moments);
        owned_.insert(detail::identity_of(p));
        scales_of(p).clear(); // a new optimizer takes the gradient as it finds it
        if (a.piece_of) ranks_ = a.piece_of;
        for (index_t first = a.range.first; first < a.range.end(); first += detail::update_chunk) {
            full* const moment = t.moments.data() + (first - a.range.first);
            chunks.push_back({p.master().data() + first,
                              p.compute_copy().data() + first,
                              t.gradient.data() + first,
                              {moment, moment + (moment_count - 1) * size},
                              detail::chunk_length(first, a.range.end()),
                              a.group});
        }
    }

    /// Gives how many of `squares_` add up to the square of the norm. They are the same on all
    /// ranks, which therefore clip alike and skip the same steps.
    index_t sum_squares(detail::queue_t<Backend>& q);

    template <class Field>
    tensor_view<Field, 0, Backend> field(Field device_state::* member) const {
        refuse_if_moved_from("optimizer");
        return detail::member_of(state_, member);
    }

    tensor_view<double, 0, Backend> learning_rate_of(int group) const {
        const auto rule = detail::member_of(at(groups_, 1, group), &group_state::rule);
        return detail::member_of(rule, &Rule::learning_rate);
    }

    /// A run without loss scaling saves 0, and takes no scale from a run with it, so that a
    /// checkpoint can move between compute types.
    state_entry loss_scale_state() const {
        state_entry entry =
            state_of(stream_, "optimizer.loss_scale", field(&device_state::loss_scale));
        const bool scales = scaling_.has_value();
        if (!scales)
            entry.get = [info = entry.info] {
                return array{info, std::vector<std::byte>(sizeof(float)), {}};
            };
        using setter = detail::state_setter;
        entry.set = setter::staged([scales, set = entry.set](const array& from) -> setter::write {
            if (scales && from.values<float>()[0] > 0) return set.stage(from);
            return [] {};
        });
        return entry;
    }

    basic_stream<Backend> stream_;
    double max_norm_;
    std::optional<loss_scaling> scaling_;
    std::vector<tracked> tracked_;
    std::unordered_set<const void*> owned_; // the identities of `tracked_`
    parameter_list<T, Backend> frozen_;
    std::shared_ptr<const detail::partition<Backend>> ranks_; // of any one piece
    buffer<detail::parameter_chunk<T>, Backend> chunks_;      // those of whole parameters first
    index_t whole_chunks_ = 0;
    buffer<double, Backend> squares_;
    rows<device_state, Backend> state_;
    rows<group_state, Backend> groups_; // one row
};

template <class T, class Rule, class Backend>
void optimizer<T, Rule, Backend>::step() {
    using namespace detail;
    require_kernels<Backend>();
    check_usable("optimizer");
    const op_scope scope(stream_, "optimizer", chunks_.view(), squares_.view(), state_.view(),
                         groups_.view());
    for (const tracked& t : tracked_) {
        if (!t.weights.trainable() || t.weights.gradient().data() != t.gradient.data()) {
            fail("optimizer", t.weights.name,
                 " was frozen, or given to a dist::optimizer, after the optimizer was made; "
                 "make a new one");
        }
        if (!scales_of(t.weights).all_are(scale_identity())) {
            fail("optimizer", "the gradient of ", t.weights.name,
                 " comes from a backward pass with another optimizer's loss scale; use one "
                 "optimizer with parameter groups, or drop the gradient with zero_gradients");
        }
        keep_alive(stream_, t.weights.master(), t.weights.value(), t.gradient, t.moments);
    }
    for (const auto& p : frozen_) {
        if (p.trainable())
            fail("optimizer", p.name, " was unfrozen after the optimizer was made; make a new one");
        note_in_graph(stream_, p);
    }
    for_each_row(scope.queue(), 1, squares_.empty() ? 0 : sum_squares(scope.queue()),
                 plan_step<Rule, full>{state_.data(), groups_.data(), groups_.size(),
                                       squares_.data(), static_cast<full>(max_norm_),
                                       scaling_.has_value(), scaling_.value_or(loss_scaling{})});
    for (const tracked& t : tracked_) scales_of(t.weights).clear();
    if (chunks_.empty()) return;
    for_each_row(scope.queue(), chunks_.size(), update_chunk,
                 update_weights<T, Rule>{chunks_.data(), state_.data(), groups_.data()});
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
TESSEL_EXTERN_NN template class optimizer<double, sgd>;
TESSEL_EXTERN_NN template class optimizer<float, adam>;
TESSEL_EXTERN_NN template class optimizer<half, adam>;
TESSEL_EXTERN_NN template class optimizer<bfloat16, adam>;
TESSEL_EXTERN_NN template class optimizer<double, adam>;
TESSEL_EXTERN_NN template class optimizer<float, adamw>;
TESSEL_EXTERN_NN template class optimizer<half, adamw>;
TESSEL_EXTERN_NN template class optimizer<bfloat16, adamw>;
TESSEL_EXTERN_NN template class optimizer<double, adamw>;
#endif

} // namespace tessel::nn
