// What the gradient rules of layers and losses share.
//
// A rule runs fused kernels when nothing records it. Under an outer `grad` or `compile` it uses
// array functions instead, which can be differentiated again, and which the engine fuses.
#pragma once

#include <tessel/core/random.hpp>
#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/dense_backward.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline void check_float(const char* function, const char* role, const ndarray& x) {
    if (!is_float(x.type())) {
        fail(function, role, " must hold real floats, but is ", x.type(), " ", x.shape(),
             "; convert it with ts::astype");
    }
}

/// 16-bit floats as float.
inline ndarray widened(const ndarray& x) { return as_type(x, compute_type(x.type())); }

/// A new array in row-major order, with the type and shape of `x`.
inline ndarray allocate_like(const ndarray& x) {
    return allocate_array(x.stream(), spec(x.type(), x.shape()));
}

/// Whether a call that computes with `x` becomes a part of a compiled function.
inline bool is_traced(const ndarray& x) {
    return value_of(x).is_traced || trace_scope::has_captured(value_of(x));
}

template <class... Arrays>
bool are_plain(const Arrays&... all) {
    return (is_plain(all) && ...);
}

/// The elements of a plain array for a kernel on `s`, or an absent operand if there is no array.
inline any_view operand_on(const stream& s, const ndarray& x) {
    if (!x.has_value()) return {};
    order_after(s, value_of(x));
    return value_of(x).view;
}

/// The rule of an operation whose result is `formula(inputs)`, which is made of array functions.
template <class Formula>
void differentiate_formula(backward_pass& pass, const Formula& formula) {
    tape recorded("grad");
    arrays inputs;
    for (int i = 0; i < pass.input_count(); ++i) {
        inputs.push_back(pass.input(i));
        if (pass.needs(i)) recorded.watch(inputs.back());
    }
    ndarray result = formula(inputs);
    recorded.finish(result);
    arrays gradients = recorded.pull_back({pass.gradient()});
    for (int i = 0, next = 0; i < pass.input_count(); ++i) {
        if (pass.needs(i)) pass.add(i, std::move(gradients[next++]));
    }
}

/// The gradient of a weight, which a kernel writes in the compute type. If the weight is a
/// parameter, the kernel adds straight to that parameter's gradient.
class weight_gradient {
public:
    weight_gradient(backward_pass& pass, int input, const stream& s, bool may_accumulate = true)
        : pass_(pass), input_(input) {
        if (may_accumulate) target_ = pass.accumulator(input);
        if (target_.has_value()) {
            mode_ = gradient::accumulate;
            order_after(s, value_of(target_));
        } else {
            const spec& weight = pass.input_spec(input);
            target_ = allocate_array(s, spec(compute_type(weight.type), weight.shape()));
        }
    }

    gradient mode() const { return mode_; }
    const any_view& elements() const { return value_of(target_).view; }

    /// Call it once the kernel has been queued.
    void commit() {
        if (mode_ == gradient::overwrite) pass_.add(input_, std::move(target_));
    }

private:
    backward_pass& pass_;
    int input_;
    ndarray target_;
    gradient mode_ = gradient::overwrite;
};

/// Whether the activation's gradient can do without its argument, which then need not be kept.
inline bool slope_follows_from_result(const any_activation& f) {
    return f.holds<identity>() || f.holds<relu>();
}

/// `is_disposable` for a gradient. Only the sweep can have made one that nothing else holds, so a
/// replayed graph makes it again too.
inline bool is_spare_gradient(const ndarray& g) {
    const array_value& value = value_of(g);
    return value.has_own_memory && is_only_handle(g) && value.memory.use_count() == 1;
}

/// A key on the device, which arrays hold as two uint64, as the operand that kernels take.
inline any_view as_device_key(const char* function, any_view words) {
    if (!words.is_contiguous()) fail(function, "the two words of the key must be adjacent");
    words.type = dtype_or_opaque<random_key>;
    words.element_size = sizeof(random_key);
    words.set_row_major({});
    return words;
}

/// dy f'(z). If `slope_follows_from_result(f)`, f(z) serves as z. It takes over the memory of a
/// `dy` that nothing else can see.
inline ndarray through_activation(const any_activation& f, ndarray dy, const ndarray& z) {
    if (f.holds<identity>()) return dy;
    if (!are_plain(dy, z)) {
        tape recorded("grad");
        ndarray argument = z;
        recorded.watch(argument);
        ndarray y = activate(f, argument);
        recorded.finish(y);
        return recorded.pull_back({dy})[0];
    }
    const stream& s = z.stream();
    const ndarray dz = is_spare_gradient(dy) && dy.stream() == s ? dy : tessel::empty_like(z);
    dispatch(op::activation_backward<>{f}, s, {operand_on(s, dz), any_view{}},
             {operand_on(s, dy), operand_on(s, z)});
    return dz;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
