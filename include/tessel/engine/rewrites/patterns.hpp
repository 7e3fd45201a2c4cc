// Reads the expression behind a value, for the rules that recognise a formula.
#pragma once

#include <tessel/engine/rewrites/editor.hpp>

#include <cmath>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A value, a number, or nothing. Asking for what is not there gives nothing, so a pattern is a
/// chain of questions with one check at its end.
class term {
public:
    /// The output of the step that a rule is looking at.
    term(const graph_editor& editor, const array_graph::step& step)
        : editor_(&editor), maker_(&step), value_(step.outputs[0]) {}

    term(const graph_editor& editor, int value)
        : editor_(&editor), maker_(&editor.maker(value)), value_(value) {}

    explicit operator bool() const { return value_ >= 0; } ///< whether it is a value
    int value() const { return value_; }
    const std::optional<double>& number() const { return number_; }
    const array_graph::step& maker() const { return *maker_; }
    any_dims shape() const { return editor_->shape(value_); }
    dtype type() const { return editor_->type(value_); }

    bool operator==(const term& other) const { return value_ >= 0 && value_ == other.value_; }

    /// Whether it is this number, as far as a float can tell.
    bool is_near(double wanted) const { return number_ && is_near(*number_, wanted); }
    static bool is_near(double a, double b) { return std::abs(a - b) <= 2e-7 * std::abs(b); }

    /// Nothing if anything else reads the value, which would then have to be computed anyway.
    term unshared() const {
        return value_ >= 0 && !editor_->has_one_reader(value_) ? term() : *this;
    }

    template <class Op>
    const Op* made_by() const {
        return value_ >= 0 ? maker_->as<Op>() : nullptr;
    }

    /// An input of the step that has made it, if that is an `Op`.
    template <class Op>
    term input_of(int i = 0) const {
        return made_by<Op>() != nullptr ? term(*editor_, maker_->inputs[i]) : term();
    }

    /// An argument of `function`, if that has made it.
    term argument_of(scalar_fn function, int i = 0) const {
        const auto* const op = made_by<elementwise_op>();
        if (op == nullptr || op->function != function) return {};
        if (op->constants[i]) {
            term constant;
            constant.number_ = op->constants[i]->as<double>();
            return constant;
        }
        const auto is_input = [](const auto& constant) { return !constant; };
        return {*editor_,
                maker_->inputs[std::count_if(op->constants, op->constants + i, is_input)]};
    }

    /// Of two arguments, the first one that `fits` and then the other.
    template <class Fits>
    std::pair<term, term> arguments_of(scalar_fn function, const Fits& fits) const {
        const term a = argument_of(function, 0), b = argument_of(function, 1);
        return fits(a) ? std::pair(a, b) : fits(b) ? std::pair(b, a) : std::pair(term(), term());
    }

    /// Of two arguments, a number and then the other.
    std::pair<term, term> number_and_value_of(scalar_fn function) const {
        return arguments_of(function, [](const term& t) { return t.number().has_value(); });
    }

    /// What it is a reshape of, or itself.
    term before_reshape() const {
        return *this && graph_editor::is_reshape(*maker_) ? input_of<reshape_op>() : *this;
    }

    term() = default;

private:
    const graph_editor* editor_ = nullptr;
    const array_graph::step* maker_ = nullptr;
    int value_ = -1;
    std::optional<double> number_;
};

/// A product, however its factors are ordered and grouped. A shared value counts as one factor.
struct product_terms {
    double coefficient = 1;
    std::vector<term> factors;

    explicit product_terms(const term& whole) { take_apart(whole, 0); }

    /// Whether it is `number` times `x` to the power `count`.
    bool is_power(double number, const term& x, index_t count) const {
        return term::is_near(coefficient, number) && std::ssize(factors) == count &&
               std::count(factors.begin(), factors.end(), x) == count;
    }

private:
    void take_apart(const term& x, int depth) {
        constexpr int deepest = 4;
        const term open = depth == 0 ? x : depth < deepest ? x.unshared() : term();
        if (x.number()) {
            coefficient *= *x.number();
        } else if (const term base = open.argument_of(scalar_fn::square)) {
            factors.insert(factors.end(), 2, base);
        } else if (const auto divisor = open.argument_of(scalar_fn::divide, 1).number()) {
            coefficient /= *divisor;
            take_apart(open.argument_of(scalar_fn::divide), depth + 1);
        } else if (const auto* op = open.made_by<elementwise_op>();
                   op != nullptr && op->function == scalar_fn::multiply) {
            for (const int i : {0, 1})
                take_apart(open.argument_of(scalar_fn::multiply, i), depth + 1);
        } else {
            factors.push_back(x);
        }
    }
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
