// The operation that stands for several elementwise ones, and perhaps a reduction of their result.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/evaluate.hpp>

#include <algorithm>
#include <optional>

namespace tessel::detail::inline TESSEL_ARRAYS {

struct fused_op final : operation_of<fused_op> {
    program code;
    any_dims shape; ///< of the program's values
    std::optional<reduce_op> reduction;
    spec reduced; ///< the output, if there is a reduction

    const char* name() const override { return "fused"; }
    int output_count() const override { return static_cast<int>(code.outputs().size()); }

    std::string attributes() const override {
        return reduction ? concat(reduction->name(), " ", reduction->attributes()) : "";
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        if (reduction) {
            outputs[0] = reduced;
            return;
        }
        // As in an eager call, the outputs keep the memory order of an input that is not broadcast.
        const auto model = std::find_if(inputs.begin(), inputs.end(), [&](const any_view& x) {
            return x.has_shape(shape) && !overlaps_itself(x);
        });
        for (std::size_t k = 0; k < outputs.size(); ++k) {
            outputs[k] = spec(code.type_of(code.outputs()[k]), shape);
            if (model != inputs.end() && !model->is_contiguous()) adopt_order(outputs[k], *model);
        }
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        if (!reduction) return evaluate(s, name(), code, outputs, inputs);
        evaluate_and_reduce(s, name(), code, reduction->kind, shape,
                            reduction->with_reduced_axes(outputs[0], shape.rank), inputs);
    }
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
