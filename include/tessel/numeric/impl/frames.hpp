// Cutting a signal into overlapping frames, and adding frames up to a signal. Each is the gradient
// of the other.
#pragma once

#include <tessel/numeric/impl/fft.hpp>
#include <tessel/ops/sliding.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The sum of [..., count, length] frames that start `hop` apart, over `samples` samples.
inline ndarray overlap_add(const ndarray& frames, index_t hop, index_t samples);

/// A view of the last axis as [count, length].
struct frames_op final : view_op<frames_op> {
    index_t count = 0;
    index_t length = 0;
    index_t hop = 0;

    const char* name() const override { return "frames"; }
    std::string attributes() const override { return concat(count, " of ", length, " hop ", hop); }

    bool as_view(any_view& x) const override {
        const index_t step = x.stride(-1);
        x.axes[x.rank - 1] = {count, count > 1 ? hop * step : 0};
        x.axes[x.rank++] = {length, step};
        x.count = x.shape().count();
        return true;
    }

    void backward(backward_pass& pass) const override {
        pass.add(0, overlap_add(pass.gradient(), hop, pass.input_spec(0).extent(-1)));
    }
};

/// As many frames as fit into `x`, which is at least one frame long.
TESSEL_OUTLINE inline ndarray frames_of(const char* function, const ndarray& x, index_t length,
                                        index_t hop) {
    frames_op op;
    op.count = (x.extent(-1) - length) / hop + 1;
    op.length = length;
    op.hop = hop;
    check_size(function, joined(function, {x.shape().without(-1), {op.count, length}}), x.type());
    return call_on(op, x);
}

struct overlap_add_op final : operation_of<overlap_add_op> {
    index_t hop = 0;
    index_t samples = 0; ///< at least as many as the frames cover

    const char* name() const override { return "overlap_add"; }
    std::string attributes() const override { return concat("to ", samples, " hop ", hop); }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = spec(inputs[0].type, inputs[0].shape().without(-1).with(-1, samples));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::overlap_add{hop}, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        pass.add(0, frames_of(name(), pass.gradient(), pass.input_spec(0).extent(-1), hop));
    }
};

inline ndarray overlap_add(const ndarray& frames, index_t hop, index_t samples) {
    overlap_add_op op;
    op.hop = hop;
    op.samples = samples;
    if (!is_complex(frames.type())) return call_on(op, frames);
    return make_complex(call_on(op, frames.real()), call_on(op, frames.imag()));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
