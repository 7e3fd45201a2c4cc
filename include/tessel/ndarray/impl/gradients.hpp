// The backward sweep, and the functions that are built on it.
#pragma once

#include <tessel/ndarray/impl/common.hpp>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline ndarray restored(const node& reader, const saved_value& saved, const char* role) {
    if (saved.version != version_of(saved)) {
        fail("grad", "the gradient of ", reader.op->name(), " needs its ", role, " ",
             saved.view.shape(),
             ", which has been changed since; give that function a ts::clone of it, or change a "
             "clone");
    }
    return ndarray(saved);
}

TESSEL_ARRAYS_ONCE ndarray backward_pass::input(int i) const {
    return restored(*node_, node_->inputs[i], "input");
}

TESSEL_ARRAYS_ONCE ndarray backward_pass::output(int i) const {
    ndarray y = restored(*node_, node_->outputs[i], "result");
    value_of(y).source = node_;
    return y;
}

TESSEL_ARRAYS_ONCE ndarray backward_pass::gradient(int i) const {
    if (output_gradients_[i].has_value()) return output_gradients_[i];
    const saved_value& y = node_->outputs[i];
    return zeros(y.queue, y.view.shape(), y.view.type);
}

TESSEL_ARRAYS_ONCE void backward_pass::add(int i, ndarray term) {
    if (!needs(i) || !term.has_value()) return;
    const spec& x = input_spec(i);
    if (is_complex(term.type()) && !is_complex(x.type)) term = term.real();
    term = sum_to_shape(term, x.shape());
    if (ndarray own = accumulator(i); own.has_value()) {
        own += term;
        return;
    }
    term = as_type(term, x.type);
    ndarray& total = *input_gradients_[i];
    total = total.has_value() ? std::move(total) + std::move(term) : std::move(term);
}

TESSEL_ARRAYS_ONCE bool backward_pass::add_in_place(int i, const slice_op& region,
                                                    const ndarray& term) {
    const ndarray& total = *input_gradients_[i];
    if (!total.has_value() || !is_plain(total) || !is_disposable(total) || !is_plain(term))
        return false;
    ndarray part = call_on(region, total);
    part += term;
    return true;
}

/// Other nodes add to the parameter's gradient directly, so this is reached only by a result.
TESSEL_ARRAYS_ONCE void parameter_op::backward(backward_pass& pass) const {
    ndarray own = gradient(pass.visited());
    own += pass.gradient();
}

/// The nodes that lie between some leaves and some results, with a gradient for each output.
class sweep {
public:
    sweep(const arrays& leaves, const std::vector<array_value>& results) {
        std::uint64_t oldest = ~std::uint64_t{0};
        for (const ndarray& leaf : leaves) {
            const node& source = *value_of(leaf).source;
            oldest = (std::min)(oldest, source.serial);
            gradients_[&source].resize(1);
        }
        for (std::shared_ptr<node>& candidate : ancestors(results, oldest)) {
            const auto& inputs = candidate->inputs;
            const auto leads_to_leaf = [this](const array_value& x) {
                return slot_of(x) != nullptr;
            };
            if (!std::any_of(inputs.begin(), inputs.end(), leads_to_leaf)) continue;
            gradients_[candidate.get()].resize(candidate->outputs.size());
            pending_.push_back(std::move(candidate));
        }
    }

    /// Where the gradient of `x` is gathered, or null if no leaf needs it.
    ndarray* slot_of(const array_value& x) {
        const auto found = gradients_.find(x.source.get());
        return found != gradients_.end() && is_inexact(x.view.type) ? &found->second[x.output]
                                                                    : nullptr;
    }

    /// Visits the newest node first, so that all of a gradient has arrived before it is passed on.
    /// A node that nothing else holds is freed after its visit.
    void run() {
        for (; !pending_.empty(); pending_.pop_back()) {
            const std::shared_ptr<node>& visited = pending_.back();
            arrays arrived = std::move(gradients_.extract(visited.get()).mapped());
            if (std::none_of(arrived.begin(), arrived.end(), std::mem_fn(&ndarray::has_value)))
                continue;
            std::vector<ndarray*> targets;
            targets.reserve(visited->inputs.size());
            for (const saved_value& x : visited->inputs) targets.push_back(slot_of(x));
            backward_pass pass(visited, std::move(arrived), std::move(targets));
            visited->op->backward(pass);
        }
    }

private:
    /// The nodes that the results come from, oldest first. Those before `oldest` are left out.
    static std::vector<std::shared_ptr<node>> ancestors(const std::vector<array_value>& results,
                                                        std::uint64_t oldest) {
        std::vector<std::shared_ptr<node>> found;
        std::unordered_set<const node*> seen;
        const auto reach = [&](const array_value& x) {
            if (x.source && x.source->serial >= oldest && seen.insert(x.source.get()).second)
                found.push_back(x.source);
        };
        for (const array_value& y : results) reach(y);
        for (std::size_t next = 0; next < found.size(); ++next) { // NOLINT: it grows meanwhile
            const node& reader = *found[next];
            for (const saved_value& x : reader.inputs) reach(x);
        }
        std::sort(found.begin(), found.end(),
                  [](const auto& a, const auto& b) { return a->serial < b->serial; });
        return found;
    }

    std::unordered_map<const node*, arrays> gradients_;
    std::vector<std::shared_ptr<node>> pending_;
};

/// Refuses tangents or cotangents that do not have the shapes of their arrays.
inline ndarray checked_direction(const char* function, const ndarray& direction, const spec& x) {
    if (!x.has_shape(direction.shape())) {
        fail(function, "a tangent or cotangent must have the shape of its array, but ",
             direction.shape(), " is not ", x.shape());
    }
    return tessel::astype(direction, x.type, {.copy = false});
}

inline void check_direction_count(const char* function, std::size_t given, std::size_t wanted) {
    if (given != wanted)
        fail(function, wanted, " arrays need as many tangents or cotangents, not ", given);
}

inline bool shares_memory(const ndarray& x, const arrays& others) {
    return std::any_of(others.begin(), others.end(), [&](const ndarray& other) {
        return value_of(other).memory == value_of(x).memory;
    });
}

/// Rules pass views along, but the caller gets a gradient of its own, which it may change. One that
/// is recorded is also held by its node, so for that only the caller's other arrays count.
inline ndarray unshared(ndarray g, const arrays& earlier, const arrays& cotangents) {
    const array_value& value = value_of(g);
    const bool is_shared = is_recorded(g)
                               ? shares_memory(g, earlier) || shares_memory(g, cotangents)
                               : !is_only_handle(g) || value.memory.use_count() > 1;
    return overlaps_itself(value.view) || is_shared ? tessel::clone(g) : std::move(g);
}

inline arrays pull_back(const char* function, const arrays& leaves,
                        std::vector<array_value> results, const arrays& cotangents) {
    check_direction_count(function, cotangents.size(), results.size());
    sweep backward(leaves, results);
    for (std::size_t i = 0; i < results.size(); ++i) {
        const ndarray seed = checked_direction(function, cotangents[i], results[i].view);
        if (ndarray* const total = backward.slot_of(results[i]))
            *total = total->has_value() ? *total + seed : seed;
    }
    results.clear();
    backward.run();

    arrays gradients;
    for (const ndarray& leaf : leaves) {
        ndarray g = std::move(*backward.slot_of(value_of(leaf)));
        gradients.push_back(g.has_value() ? unshared(std::move(g), gradients, cotangents)
                                          : zeros_like(leaf));
    }
    return gradients;
}

TESSEL_ARRAYS_ONCE void tape::watch(ndarray& argument) {
    if (!is_inexact(argument.type())) {
        fail(function_, "only floats have derivatives, but an argument is ", argument.type(), " ",
             argument.shape(), "; convert it with ts::astype");
    }
    argument = scope_.track(argument);
    leaves_.push_back(argument);
}

TESSEL_ARRAYS_ONCE void tape::finish(std::span<ndarray> results) {
    for (const ndarray& y : results) {
        check_current(function_, value_of(y));
        results_.push_back(value_of(y));
    }
    scope_.close();
    for (ndarray& y : results) {
        if (is_tracked(value_of(y))) continue;
        y = ndarray(value_of(y));
        value_of(y).source = nullptr;
    }
}

TESSEL_ARRAYS_ONCE arrays tape::pull_back(const arrays& cotangents) const {
    return detail::pull_back(function_, leaves_, results_, cotangents);
}

TESSEL_ARRAYS_ONCE arrays tape::gradients() && {
    const any_view& y = results_[0].view;
    if (y.count != 1 || !is_float(y.type)) {
        fail(function_, "the function must give one real float, but gave ", y.type, " ", y.shape(),
             "; sum it, or use ts::vjp");
    }
    const ndarray one = ones(results_[0].queue, y.shape(), y.type);
    return detail::pull_back(function_, leaves_, std::move(results_), {one});
}

/// The pullback is linear, and its own pullback is its transpose: the Jacobian.
TESSEL_ARRAYS_ONCE arrays tape::push_forward(const arrays& tangents) const {
    tape transposed(function_);
    arrays cotangents;
    for (const array_value& y : results_) {
        if (!is_inexact(y.view.type))
            fail(function_, "the function must give floats, but gave ", y.view.type, " ",
                 y.view.shape());
        cotangents.push_back(zeros(y.queue, y.view.shape(), y.view.type));
    }
    transposed.watch(cotangents);
    arrays pulled = pull_back(cotangents);
    transposed.finish(pulled);
    return detail::pull_back(function_, transposed.leaves_, std::move(transposed.results_),
                             tangents);
}

/// The array that a user's kernel sees. Tensors have no negative strides, so those are copied.
inline ndarray kernel_input(const stream& s, const any_view& x) {
    const bool is_reversed =
        std::any_of(x.axes, x.axes + x.rank, [](axis_layout axis) { return axis.stride < 0; });
    return is_reversed ? tessel::clone(ndarray(s, x)) : ndarray(s, x);
}

inline void call_backward(const custom_function& f, backward_pass& pass) {
    if (!f.backward) fail(f.name, "it has no backward function, but a gradient is asked for");
    arrays inputs;
    for (int i = 0; i < pass.input_count(); ++i) inputs.push_back(pass.input(i));
    const arrays gradients = f.backward(pass.gradient(), pass.output(), inputs);
    if (gradients.size() != inputs.size())
        fail(f.name, "backward gave ", gradients.size(), " gradients for ", inputs.size(),
             " inputs");
    for (int i = 0; i < pass.input_count(); ++i) {
        if (gradients[i].has_value() && gradients[i].shape() != inputs[i].shape()) {
            fail(f.name, "backward gave the gradient ", gradients[i].shape(), " for input ", i,
                 ", which is ", inputs[i].shape());
        }
        pass.add(i, gradients[i]);
    }
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray stop_gradient(const ndarray& x) {
    detail::identity_op op;
    op.stops_gradient = true;
    const ndarray constant = detail::call_on(op, x);
    // Memory that was assigned to keeps a node, by which it is known to be up to date.
    detail::array_value& value = value_of(constant);
    if (!value.is_traced && value.memory->assigned_in.expired()) value.source = nullptr;
    return constant;
}

TESSEL_ARRAYS_ONCE ndarray custom_function::operator()(const arrays& inputs) const {
    if (inputs.empty() || !forward)
        detail::fail(name, "it needs a forward function and at least one input");
    const spec result = infer ? infer(inputs) : spec(inputs[0].type(), inputs[0].shape());
    detail::check_array_type(name, result.type);
    const detail::kernel_op op(
        name, {spec(result.type, result.shape())},
        [kernel = forward](const stream& s, any_views outputs, any_views views) {
            arrays arguments;
            for (const any_view& x : views) arguments.push_back(detail::kernel_input(s, x));
            kernel(ndarray(s, outputs[0]), arguments);
        },
        [self = *this](detail::backward_pass& pass) { detail::call_backward(self, pass); });
    return detail::call_operation(op, detail::addresses_of(inputs));
}

} // namespace tessel::inline TESSEL_ARRAYS
