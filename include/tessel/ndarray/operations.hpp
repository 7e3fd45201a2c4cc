// The operations that nodes hold. Every array function is made of these few. They are plain
// structs, so that the engine can recognise and fuse them.
#pragma once

#include <tessel/core/program.hpp>
#include <tessel/ndarray/array.hpp>

#include <functional>

namespace tessel::detail::inline TESSEL_ARRAYS {

struct slice_op;

/// What an operation's gradient rule sees of its node.
class backward_pass {
public:
    backward_pass(std::shared_ptr<node> visited, std::vector<ndarray> output_gradients,
                  std::vector<ndarray*> input_gradients)
        : node_(std::move(visited)), output_gradients_(std::move(output_gradients)),
          input_gradients_(std::move(input_gradients)) {}

    const node& visited() const { return *node_; }
    int input_count() const { return static_cast<int>(node_->inputs.size()); }
    const spec& input_spec(int i) const { return node_->inputs[i].view; }
    bool needs(int i) const { return input_gradients_[i] != nullptr; }

    /// These two refuse an array that has been changed since the forward pass.
    ndarray input(int i) const;
    ndarray output(int i = 0) const;

    /// The gradient of an output. It is zeros if nothing used that output.
    ndarray gradient(int i = 0) const;

    /// The same for the only output, but the pass lets go of it, so that the rule can work in
    /// place.
    ndarray take_gradient() { return std::move(output_gradients_[0]); }

    /// Adds to the gradient of input `i`, after undoing its broadcast and its conversion.
    void add(int i, ndarray term);

    /// If input `i` is a parameter in a training pass, its own gradient, which a rule may add to in
    /// place of calling `add`. It is contiguous, and float or double. Otherwise no array.
    ndarray accumulator(int i) const;

    /// Adds to a region of that gradient where it lies, if nothing else can see it. Otherwise a
    /// loop over the rows of an array would make a whole array for each row.
    bool add_in_place(int i, const slice_op& region, const ndarray& term);

private:
    std::shared_ptr<node> node_;
    std::vector<ndarray> output_gradients_;
    std::vector<ndarray*> input_gradients_;
};

/// One scalar function of broadcast arguments. Those that are not constants are the inputs.
struct elementwise_op final : operation_of<elementwise_op> {
    scalar_fn function = scalar_fn::cast;
    dtype type = dtype::f64; ///< what the arguments are converted to
    std::optional<any_scalar> constants[3];

    /// Adds the function to `code`, in which its inputs are these values.
    program::value append_to(program& code, std::span<const program::value> inputs) const;

    const char* name() const override { return facts(function).name; }
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// Converts its input to `type`, and combines it along some axes.
struct reduce_op final : operation_of<reduce_op> {
    reduction_kind kind = reduction_kind::sum;
    dtype type = dtype::f64;
    unsigned axes = 0; ///< a bit for each
    bool keepdims = false;

    /// `output` with one element along each reduced axis, as `evaluate_and_reduce` takes it.
    any_view with_reduced_axes(const any_view& output, int input_rank) const;

    const char* name() const override;
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// Two factors of one type and of rank 2 or more, whose leading axes broadcast.
struct matmul_op final : operation_of<matmul_op> {
    const char* name() const override { return "matmul"; }
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// The base of the operations that always give a view, and so never run.
template <class Derived>
struct view_op : operation_of<Derived> { // NOLINT(bugprone-crtp-constructor-accessibility)
    void infer(any_views inputs, std::span<spec> outputs) const override {
        any_view result = inputs[0];
        this->as_view(result);
        outputs[0] = result.with_shape(result.shape());
    }

    void run(const stream&, any_views, any_views) const override {}
};

/// The same elements. It marks where a gradient is asked for, or where it stops.
struct identity_op final : view_op<identity_op> {
    bool stops_gradient = false;

    const char* name() const override { return stops_gradient ? "stop_gradient" : "identity"; }
    bool as_view(any_view&) const override { return true; }
    void backward(backward_pass& pass) const override;
};

/// The same elements as its first input, which are a parameter's. Its second input ties it to a
/// training pass, whose sweep adds to the parameter's own gradient.
struct parameter_op final : view_op<parameter_op> {
    /// Gives that gradient. The sweep has passed all the nodes that are newer than `reader`.
    std::function<ndarray(const node& reader)> gradient;

    const char* name() const override { return "parameter"; }
    bool is_opaque() const override { return true; }
    bool as_view(any_view&) const override { return true; }
    void backward(backward_pass& pass) const override;
};

inline ndarray backward_pass::accumulator(int i) const {
    const auto* leaf = needs(i) ? node_->inputs[i].source->op->as<parameter_op>() : nullptr;
    return leaf != nullptr ? leaf->gradient(*node_) : ndarray();
}

/// Axis i of the result is axis `order[i]` of the input.
struct permute_op final : view_op<permute_op> {
    any_dims order;

    const char* name() const override { return "permute_dims"; }
    std::string attributes() const override { return to_string(order); }
    bool as_view(any_view& x) const override;
    void backward(backward_pass& pass) const override;
};

struct broadcast_op final : view_op<broadcast_op> {
    any_dims shape;

    const char* name() const override { return "broadcast_to"; }
    std::string attributes() const override { return to_string(shape); }
    bool as_view(any_view& x) const override;
    void backward(backward_pass& pass) const override;
};

/// Along each axis, `shape` positions from `starts`, `steps` apart.
struct slice_op final : view_op<slice_op> {
    any_dims starts;
    any_dims steps;
    any_dims shape;

    /// All of an array of this shape.
    explicit slice_op(const any_dims& whole);

    const char* name() const override { return "slice"; }
    std::string attributes() const override;
    bool as_view(any_view& x) const override;
    void backward(backward_pass& pass) const override;
};

/// A view if the strides allow one and `copies` is false. A copy is in row-major order.
struct reshape_op final : operation_of<reshape_op> {
    any_dims shape;
    bool copies = false;

    const char* name() const override { return copies ? "copy" : "reshape"; }
    std::string attributes() const override { return to_string(shape); }
    void infer(any_views inputs, std::span<spec> outputs) const override;
    bool as_view(any_view& x) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// A copy of the first input, in which `region` holds the second. That one has the same type, and
/// broadcasts to the region.
struct update_op final : operation_of<update_op> {
    slice_op region;

    explicit update_op(slice_op written) : region(std::move(written)) {}

    const char* name() const override { return "assign"; }
    std::string attributes() const override { return region.attributes(); }
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// Joins its inputs, which it converts to `type`, along an axis.
struct concat_op final : operation_of<concat_op> {
    int axis;
    dtype type;

    concat_op(int along, dtype result) : axis(along), type(result) {}

    const char* name() const override { return "concat"; }
    std::string attributes() const override { return concat("axis ", axis); }
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// Any other kernel, of the library or of a user. The engine runs it as it is.
struct kernel_op final : operation_of<kernel_op> {
    using forward_fn = std::function<void(const stream&, any_views outputs, any_views inputs)>;
    using backward_fn = std::function<void(backward_pass&)>;

    const char* label;
    std::vector<spec> results;
    forward_fn forward;
    backward_fn rule; ///< empty if the results are integers

    kernel_op(const char* called, std::vector<spec> outputs, forward_fn kernel,
              backward_fn gradient_rule = nullptr)
        : label(called), results(std::move(outputs)), forward(std::move(kernel)),
          rule(std::move(gradient_rule)) {}

    const char* name() const override { return label; }
    bool is_opaque() const override { return true; }
    int output_count() const override { return static_cast<int>(results.size()); }

    void infer(any_views, std::span<spec> outputs) const override {
        std::copy(results.begin(), results.end(), outputs.begin());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        forward(s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override { rule(pass); }
};

template <class... Arrays>
ndarray call_on(const operation& op, const Arrays&... inputs) {
    const ndarray* const all[] = {&inputs...};
    return call_operation(op, all);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
