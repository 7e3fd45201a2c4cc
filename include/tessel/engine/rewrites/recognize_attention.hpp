// Finds softmax(scale q k^T + bias) v, and calls the kernel that never stores the scores.
//
// Exporters scale the scores, q, or both q and k. They add masks or select with them, and some fold
// the heads into the batch and unfold them for the mask. A row with every key masked by -inf is NaN
// in the formula, and 0 in the kernel; PyTorch's exporters replace that NaN with 0 too.
#pragma once

#include <tessel/engine/rewrites/patterns.hpp>
#include <tessel/ndarray/attention.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

class attention_pattern {
public:
    attention_pattern(graph_editor& editor, const array_graph::step& step)
        : editor_(editor), y_(editor, step) {}

    ndarray recognized() {
        const term v = y_.input_of<matmul_op>(1);
        const term weights = without_nan_guard(past_reshapes(y_.input_of<matmul_op>(0).unshared()));
        if (!weights || !graph_editor::is_named(weights.maker(), "softmax")) return {};
        scores_ = weights.shape();
        if (scores_.rank < 3 || scores_.rank > 4 ||
            weights.maker().op->attributes() != concat("axis ", scores_.rank - 1))
            return {};
        const term product = find_product(term(editor_, weights.maker().inputs[0]), 1, 0);
        const term q = unscaled(product.input_of<matmul_op>(0));
        const term keys = unscaled(product.input_of<matmul_op>(1));
        if (!product || !has_all_heads(q) || !has_all_heads(keys) || !has_all_heads(v) ||
            scores_.count() == 0)
            return {};

        if (scores_.rank == 3) scores_ = joined("attention", {{1}, scores_});
        array_attention_options options{.scale = scale_,
                                        .tf32 = editor_.policy().precision == precision::tf32};
        for (const score_term& added : terms_) {
            const std::optional<ndarray> operand = operand_of(added);
            if (!operand) return {};
            options.bias = with_term(options.bias, added, *operand);
        }
        const ndarray y =
            tessel::attention(as_heads(q), transposed_heads(keys), as_heads(v), options);
        return y.shape() == y_.shape() ? y : tessel::reshape(y, y_.shape());
    }

private:
    /// What is added to the scores, or a mask that puts `filling` in their place.
    struct score_term {
        term operand;
        any_dims scores;
        double scale;
        std::optional<double> filling = {};
        bool fills_where_true = false;
    };

    /// Looks through the reshapes that leave the matrices as they are.
    static term past_reshapes(const term& t) {
        const term before = t.before_reshape();
        if (!before || before == t) return t;
        const any_dims from = before.shape(), to = t.shape();
        const bool keeps = from.rank >= 3 && from.rank <= 4 && to.rank >= 3 && from[-1] == to[-1] &&
                           from[-2] == to[-2];
        return keeps ? before : t;
    }

    static term without_nan_guard(const term& t) {
        const term guarded = t.argument_of(scalar_fn::where, 2);
        const bool guards =
            t.argument_of(scalar_fn::where, 1).number() == 0.0 &&
            t.argument_of(scalar_fn::where).argument_of(scalar_fn::isnan) == guarded;
        return guards ? guarded : t.unshared();
    }

    /// Walks from the softmax's input back to q k^T. `scale` multiplies `given` on its way there.
    term find_product(const term& given, double scale, int depth) {
        constexpr int deepest = 6;
        const term t = past_reshapes(given.unshared()).unshared();
        if (!t || depth > deepest || t.type() != y_.type() || t.shape().count() != scores_.count())
            return {};
        if (t.shape().rank == 4) scores_ = t.shape();
        if (t.made_by<matmul_op>() != nullptr) {
            scale_ = scale;
            return t;
        }
        if (const product_terms scaled(t); scaled.factors.size() == 1 && scaled.factors[0] != t)
            return scaled.coefficient > 0
                       ? find_product(scaled.factors[0], scale * scaled.coefficient, depth + 1)
                       : term();
        for (const int i : {0, 1}) {
            // A filling that is this low leaves nothing of a score that it is added to.
            constexpr double low_enough = -1e9;
            const term added = t.argument_of(scalar_fn::add, 1 - i);
            const auto filling = t.argument_of(scalar_fn::where, 2 - i).number();
            const bool masks = filling && *filling <= low_enough;
            if (!added && !masks) continue;
            const term product = find_product(added ? t.argument_of(scalar_fn::add, i)
                                                    : t.argument_of(scalar_fn::where, 1 + i),
                                              scale, depth + 1);
            if (!product) continue;
            terms_.push_back({added ? added : t.argument_of(scalar_fn::where), t.shape(), scale,
                              filling, i == 1});
            return product;
        }
        return {};
    }

    term unscaled(const term& t) {
        const product_terms scaled(t);
        if (scaled.factors.size() != 1 || !scaled.factors[0] || !(scaled.coefficient > 0)) return t;
        scale_ *= scaled.coefficient;
        return scaled.factors[0];
    }

    bool has_all_heads(const term& t) const {
        const auto heads = [](const any_dims& shape) {
            return part_of(shape, 0, shape.rank - 2).count();
        };
        return t.type() == y_.type() && t.shape().rank >= 3 && heads(t.shape()) == heads(scores_);
    }

    ndarray as_heads(const term& t) {
        return editor_.reshaped(t.value(), scores_.with(2, t.shape()[-2]).with(3, t.shape()[-1]));
    }

    /// A transposition between two reshapes is undone, as either of them may be a copy.
    ndarray transposed_heads(const term& t) {
        const term turned = past_reshapes(t);
        const auto* const permute = turned.made_by<permute_op>();
        if (permute != nullptr && permute->order == any_dims{0, 2, 1})
            return as_heads(turned.input_of<permute_op>());
        return matrix_transpose(as_heads(t));
    }

    /// The term's operand, in a shape that broadcasts to the scores.
    std::optional<ndarray> operand_of(const score_term& added) {
        ndarray x = editor_[added.operand.value()];
        if (added.scores.rank == 4)
            return added.scores == scores_ ? std::optional(x) : std::nullopt;
        if (x.ndim() < 3 || x.extent(0) == 1) return x;
        return tessel::reshape(x, scores_.with(2, x.extent(1)).with(3, x.extent(2)));
    }

    /// A mask replaces the bias so far, as a key that two masks hide is no lower than the others.
    ndarray with_term(const ndarray& bias, const score_term& added, const ndarray& operand) {
        if (!added.filling) {
            const ndarray scaled = added.scale != 1 ? operand * added.scale : operand;
            return bias.has_value() ? bias + scaled : scaled;
        }
        const ndarray low = full(editor_.queue(), {}, *added.filling * added.scale, y_.type());
        const array_or_scalar kept = bias.has_value() ? array_or_scalar(bias) : array_or_scalar(0);
        return added.fills_where_true ? tessel::where(operand, low, kept)
                                      : tessel::where(operand, kept, low);
    }

    graph_editor& editor_;
    term y_;
    any_dims scores_; // their shape, with 4 axes if they have that anywhere
    double scale_ = 1;
    std::vector<score_term> terms_;
};

inline ndarray recognize_attention(graph_editor& editor, const array_graph::step& step) {
    return step.as<matmul_op>() != nullptr ? attention_pattern(editor, step).recognized()
                                           : ndarray();
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
