// The op harness. An `op_case` describes one call of an op, and `check_op` makes these checks of
// it, on seeded random data, in contiguous and in random layouts, called directly and replayed from
// a graph:
//
// - The output matches a reference that is computed on the host in double.
// - The gradients match central finite differences of that reference. Differences of the op itself
//   would keep only three or four digits in float.
// - A parameter's gradient is added to under `gradient::accumulate`, and overwritten otherwise.
// - The inputs, and the memory around every tensor, are left as they were.
#pragma once

#include "support/operand.hpp"

#include <tessel/ops/dense_backward.hpp>

#include <functional>
#include <optional>
#include <typeindex>

using extents = std::vector<index_t>;
using doubles = std::vector<double>;

/// An element type as a value, so that the harness is compiled once for all types.
struct element_kind {
    std::type_index id;
    std::size_t size;
    double relative_rounding;
    void (*store)(void* to, double value);
    double (*load)(const void* from);
};

template <class T>
element_kind kind_of() {
    return {typeid(T), sizeof(T), std::integral<T> ? 0 : rounding<T>,
            [](void* to, double value) { *static_cast<T*>(to) = ts::convert<T>(value); },
            [](const void* from) { return static_cast<double>(*static_cast<const T*>(from)); }};
}

/// What the backward call does with an input's gradient.
enum class gradient_rule { none, overwritten, follows_mode };

/// A tensor of a case. Its values are uniform in [low, high), and then converted to its type.
struct tensor_spec {
    extents shape;
    element_kind kind = kind_of<float>();
    gradient_rule rule = gradient_rule::none;
    double low = -1;
    double high = 1;

    tensor_spec within(double from, double to) const { return {shape, kind, rule, from, to}; }
};

/// The output, or an input that has no gradient.
template <class T = float>
tensor_spec tensor_of(extents shape) {
    return {std::move(shape), kind_of<T>()};
}

/// An input whose gradient is always overwritten.
inline tensor_spec variable(extents shape) {
    return {std::move(shape), kind_of<float>(), gradient_rule::overwritten};
}

/// An input whose gradient is overwritten or added to, as `op_call::mode` says.
inline tensor_spec parameter(extents shape) {
    return {std::move(shape), kind_of<float>(), gradient_rule::follows_mode};
}

/// Integers in [0, count).
inline tensor_spec indices_below(index_t count, extents shape) {
    return tensor_of<index_t>(std::move(shape)).within(0, static_cast<double>(count));
}

/// Like `operand`, with a run-time type and rank, and with contents that can be replaced after a
/// capture. Bytes that are not given a value are 0xFF, which is NaN or -1.
class case_tensor {
public:
    case_tensor(const ts::stream& s, dice& d, tensor_spec spec, bool contiguous)
        : stream_(s), spec_(std::move(spec)), layout_(d, spec_.shape),
          backing_(s, static_cast<index_t>(layout_.backing_size * spec_.kind.size)) {
        if (!contiguous) return;
        layout_.start = 0;
        std::iota(layout_.offsets.begin(), layout_.offsets.end(), 0);
        index_t stride = 1;
        for (std::size_t axis = spec_.shape.size(); axis-- > 0;) {
            layout_.strides[axis] = stride;
            stride *= std::max<index_t>(spec_.shape[axis], 1);
        }
    }

    template <int Rank, class T>
    ts::tensor_view<T, Rank> view() {
        REQUIRE((spec_.shape.size() == Rank && spec_.kind.id == typeid(T)));
        ts::dims<Rank> shape;
        ts::dims<Rank> strides;
        std::copy(spec_.shape.begin(), spec_.shape.end(), shape.values);
        std::copy(layout_.strides.begin(), layout_.strides.end(), strides.values);
        return {reinterpret_cast<T*>(backing_.data()) + layout_.start, shape, strides,
                backing_.view().owner()};
    }

    void poison() { write({}); }

    /// Gives the new values as they were rounded to the element type.
    doubles randomize(dice& d) {
        return write(d.uniform(std::ssize(layout_.offsets), spec_.low, spec_.high));
    }

    /// The elements as they are now. Checks that nothing around them was written.
    doubles read() const {
        std::vector<std::uint8_t> bytes = ts::download(stream_, backing_);
        doubles values;
        for (const index_t offset : layout_.offsets) {
            std::uint8_t* const element = &bytes[offset * spec_.kind.size];
            values.push_back(spec_.kind.load(element));
            std::fill_n(element, spec_.kind.size, 0xff);
        }
        const bool surroundings_untouched =
            std::all_of(bytes.begin(), bytes.end(), [](int byte) { return byte == 0xff; });
        CHECK(surroundings_untouched);
        return values;
    }

    std::string description() const {
        std::string text = "(extent:stride";
        for (std::size_t axis = 0; axis < spec_.shape.size(); ++axis) {
            text += ' ' + std::to_string(spec_.shape[axis]) + ':' +
                    std::to_string(layout_.strides[axis]);
        }
        return text + ") ";
    }

private:
    doubles write(doubles values) {
        std::vector<std::uint8_t> bytes(backing_.size(), 0xff);
        for (std::size_t i = 0; i < values.size(); ++i) {
            std::uint8_t* const element = &bytes[layout_.offsets[i] * spec_.kind.size];
            spec_.kind.store(element, values[i]);
            values[i] = spec_.kind.load(element);
        }
        ts::copy(stream_, backing_, ts::host_view(bytes));
        return values;
    }

    ts::stream stream_;
    tensor_spec spec_;
    random_layout layout_;
    ts::buffer<std::uint8_t> backing_;
};

/// The arguments of a case's calls. `x(i)` is input i and `y()` the output, and `dx(i)` and `dy()`
/// are their gradients.
struct op_call {
    ts::stream s;
    ts::gradient mode = ts::gradient::overwrite;
    std::vector<case_tensor> inputs, input_gradients;
    std::optional<case_tensor> output; ///< empty in a call in place
    std::optional<case_tensor> output_gradient;

    template <int Rank, class T = float>
    ts::tensor_view<const T, Rank> x(std::size_t i) {
        return inputs.at(i).view<Rank, T>();
    }
    template <int Rank, class T = float>
    ts::tensor_view<T, Rank> y() {
        return output ? output->view<Rank, T>() : inputs.at(0).view<Rank, T>();
    }
    template <int Rank, class T = float>
    ts::tensor_view<T, Rank> dx(std::size_t i) {
        return input_gradients.at(i).view<Rank, T>();
    }
    template <int Rank, class T = float>
    ts::tensor_view<const T, Rank> dy() {
        return output_gradient->view<Rank, T>();
    }
};

/// The values of a case's inputs, each in row-major order.
using host_inputs = std::vector<doubles>;

struct op_case {
    std::vector<tensor_spec> inputs;
    /// Its range of values is that of the gradient dy.
    tensor_spec output;
    std::function<void(op_call&)> forward;
    /// Gives the output in row-major order. With a backward call it runs twice for each element of
    /// each input that has a gradient, so keep those to about a thousand elements.
    std::function<doubles(const host_inputs&)> reference;
    /// Runs after `forward`, and writes the gradients of sum(y dy).
    std::function<void(op_call&)> backward = {};
    /// Whether the output may be the first input, which is then tried as well.
    bool in_place = false;
    /// The output's error, beyond the rounding to its type. The absolute part is a share of the
    /// largest result, because a sum that cancels keeps the rounding errors of its terms.
    tolerance allowed = default_tolerance;

    /// 32 roundings of a float, which is also what gradients are held to.
    static constexpr tolerance default_tolerance{32 * rounding<float>};
};

namespace op_harness {

inline void check_tensor(const case_tensor& got, const doubles& want, const tensor_spec& spec,
                         tolerance allowed) {
    double largest = 0;
    for (const double value : want) {
        if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    check_close(got.read(), want,
                {allowed.absolute * largest, allowed.relative + spec.kind.relative_rounding});
}

/// The gradient of sum(reference(x) dy) with respect to input `which`.
inline doubles finite_differences(const op_case& c, host_inputs x, std::size_t which,
                                  const doubles& dy) {
    // At this step the truncation error is about 1e-12 and the rounding error about 1e-10.
    constexpr double step = 1e-6;
    doubles gradient;
    for (double& element : x[which]) {
        const double original = element;
        element = original + step;
        const doubles above = c.reference(x);
        element = original - step;
        const doubles below = c.reference(x);
        element = original;
        double change = 0;
        for (std::size_t i = 0; i < dy.size(); ++i) change += (above[i] - below[i]) * dy[i];
        gradient.push_back(change / (2 * step));
    }
    return gradient;
}

/// A case's tensors in one layout, and the checks that run on them.
class trial {
public:
    trial(const ts::stream& s, dice& d, const op_case& c, mode how, bool contiguous)
        : case_(c), dice_(d), how_(how) {
        call_.s = s;
        for (const tensor_spec& spec : c.inputs) {
            call_.inputs.emplace_back(s, d, spec, contiguous);
            call_.input_gradients.emplace_back(s, d, spec, contiguous);
        }
        call_.output.emplace(s, d, c.output, contiguous);
        call_.output_gradient.emplace(s, d, c.output, contiguous);
    }

    void check() {
        std::string layouts;
        for (const case_tensor& input : call_.inputs) layouts += input.description();
        INFO((how_ == mode::direct ? "called directly" : "replayed from a graph")
             << " with inputs " << layouts << "and output " << call_.output->description());

        // Graphs are captured and run once before the data is drawn again. So a graph fails if it
        // has kept values from its capture, or scratch from an earlier replay.
        draw_data();
        const auto forward = prepare(case_.forward, ts::gradient::overwrite);
        const auto overwrite = prepare(case_.backward, ts::gradient::overwrite);
        const auto accumulate = prepare(case_.backward, ts::gradient::accumulate);
        draw_data();

        call_.output->poison();
        forward();
        const doubles want = case_.reference(x_);
        check_output(*call_.output, want, "after the forward call");
        if (case_.backward) {
            check_gradients(overwrite, accumulate);
            check_output(*call_.output, want, "after the backward call");
        }
        check_inputs_unchanged();
        if (case_.in_place) {
            call_.output.reset();
            run(call_.s, how_, [&] { case_.forward(call_); });
            check_output(call_.inputs[0], want, "in place");
        }
    }

private:
    using action = std::function<void()>;

    void draw_data() {
        x_.clear();
        for (case_tensor& input : call_.inputs) x_.push_back(input.randomize(dice_));
        dy_ = call_.output_gradient->randomize(dice_);
    }

    action prepare(const std::function<void(op_call&)>& calls, ts::gradient gradient_mode) {
        if (!calls) return {};
        action direct = [this, &calls, gradient_mode] {
            call_.mode = gradient_mode;
            calls(call_);
        };
        if (how_ == mode::direct) return direct;
        const ts::graph graph = ts::capture(call_.s, direct);
        graph.replay();
        return [graph] { graph.replay(); };
    }

    void check_output(const case_tensor& got, const doubles& want, const char* when) const {
        INFO("the output " << when);
        check_tensor(got, want, case_.output, case_.allowed);
    }

    void check_gradients(const action& overwrite, const action& accumulate) {
        std::vector<case_tensor>& gradients = call_.input_gradients;
        std::vector<doubles> want(gradients.size());
        const auto check_all = [&](const char* when) {
            for (std::size_t i = 0; i < gradients.size(); ++i) {
                if (case_.inputs[i].rule == gradient_rule::none) continue;
                INFO("the gradient of input " << i << " " << gradients[i].description() << when);
                check_tensor(gradients[i], want[i], case_.inputs[i], op_case::default_tolerance);
            }
        };

        for (std::size_t i = 0; i < gradients.size(); ++i) {
            if (case_.inputs[i].rule == gradient_rule::none) continue;
            want[i] = finite_differences(case_, x_, i, dy_);
            gradients[i].poison();
        }
        overwrite();
        check_all("under gradient::overwrite");

        for (std::size_t i = 0; i < gradients.size(); ++i) {
            const doubles before = gradients[i].randomize(dice_);
            if (case_.inputs[i].rule != gradient_rule::follows_mode) continue;
            for (std::size_t j = 0; j < before.size(); ++j) want[i][j] += before[j];
        }
        accumulate();
        check_all("under gradient::accumulate");
    }

    void check_inputs_unchanged() const {
        INFO("the inputs and the output's gradient should be unchanged");
        for (std::size_t i = 0; i < x_.size(); ++i) check_close(call_.inputs[i].read(), x_[i]);
        check_close(call_.output_gradient->read(), dy_);
    }

    const op_case& case_;
    dice& dice_;
    mode how_;
    op_call call_;
    host_inputs x_;
    doubles dy_;
};

} // namespace op_harness

inline void check_op(const op_case& c) {
    const ts::stream s;
    // The shapes decide the seed, so that the cases of one loop get different layouts.
    unsigned seed = 1;
    for (const tensor_spec& input : c.inputs) {
        for (const index_t extent : input.shape) seed = 31 * seed + static_cast<unsigned>(extent);
    }
    dice d(seed);
    for (const bool contiguous : {true, false, false}) {
        for (const mode how : both_modes) op_harness::trial(s, d, c, how, contiguous).check();
    }
}

/// For references: applies `f` to each line of x along `axis`. All results must have one length,
/// which becomes the extent of that axis.
inline doubles map_lines(const doubles& x, const extents& shape, int axis,
                         const std::function<doubles(doubles)>& f) {
    const auto at = shape.begin() + axis;
    const index_t outer = std::reduce(shape.begin(), at, index_t{1}, std::multiplies{});
    const index_t inner = std::reduce(at + 1, shape.end(), index_t{1}, std::multiplies{});
    doubles y;
    for (index_t i = 0; i < outer; ++i) {
        for (index_t k = 0; k < inner; ++k) {
            doubles line(*at);
            for (index_t j = 0; j < *at; ++j) line[j] = x[(i * *at + j) * inner + k];
            line = f(std::move(line));
            const index_t length = std::ssize(line);
            y.resize(outer * length * inner);
            for (index_t j = 0; j < length; ++j) y[(i * length + j) * inner + k] = line[j];
        }
    }
    return y;
}

/// For references: the `count` values of `f(i)`.
template <class F>
doubles tabulate(index_t count, const F& f) {
    doubles y(count);
    for (index_t i = 0; i < count; ++i) y[i] = f(i);
    return y;
}
