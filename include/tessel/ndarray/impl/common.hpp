// What the definitions of the array functions share.
#pragma once

#include <tessel/core/overlap.hpp>
#include <tessel/ndarray/creation.hpp>
#include <tessel/ndarray/gradients.hpp>
#include <tessel/ndarray/indexing.hpp>
#include <tessel/ndarray/manipulation.hpp>
#include <tessel/ndarray/operations.hpp>
#include <tessel/ndarray/operators.hpp>
#include <tessel/ndarray/products.hpp>
#include <tessel/ndarray/sorting.hpp>
#include <tessel/ndarray/types.hpp>
#include <tessel/runtime/dispatch.hpp>

#include <unordered_set>

namespace tessel::detail::inline TESSEL_ARRAYS {

// Types.

inline bool is_inexact(dtype type) { return is_float(type) || is_complex(type); }
inline bool is_unsigned(dtype type) { return isdtype(type, "unsigned integer"); }

/// Functions that need floats take integers as doubles.
inline dtype inexact_type(dtype type) { return is_inexact(type) ? type : dtype::f64; }

/// Integers widened to 64 bits, and 16-bit floats to float. Kernels with few types take these.
inline dtype wide_type(dtype type) {
    return is_inexact(type) ? compute_type(type) : is_unsigned(type) ? dtype::u64 : dtype::i64;
}

/// Refuses a type that arrays cannot compute with.
void check_array_type(const char* function, dtype type);

/// Whether `type` holds the number without wrapping around. Only integers can fail.
bool fits(const any_scalar& number, dtype type);
void check_fits(const char* function, const any_scalar& number, dtype type);

inline dtype common_type(const char* function, const arrays& all) {
    promotion types;
    for (const ndarray& x : all) types.add(x.type());
    return types.result(function);
}

inline void check_ordered(const char* function, const ndarray& x) {
    if (is_complex(x.type())) fail(function, "complex numbers have no order, but x is ", x.type());
}

// Shapes.

/// Refuses a shape that no array of this type can have.
inline void check_size(const char* function, const any_dims& shape, dtype type) {
    check_shape(function, std::span(shape.values, shape.values + shape.rank),
                static_cast<index_t>(size_of(type)));
}

inline int axis_of(const char* function, int axis, const ndarray& x) {
    return static_cast<int>(axis_list(axis).resolve(function, x.shape())[0]);
}

/// The axis of a function that lets only a vector leave it out.
inline int axis_or_only(const char* function, std::optional<int> axis, const ndarray& x) {
    if (!axis && x.ndim() != 1)
        fail(function, "only a vector may leave out the axis, but the shape is ", x.shape());
    return axis_of(function, axis.value_or(0), x);
}

inline unsigned mask_of(const any_dims& axes) {
    unsigned mask = 0;
    for (int i = 0; i < axes.rank; ++i) mask |= 1U << axes[i];
    return mask;
}

/// The numbers from `first` up to `end`.
inline any_dims part_of(const any_dims& numbers, int first, int end) {
    return any_dims(std::span(numbers.values + first, numbers.values + end));
}

inline any_dims joined(const char* function, std::initializer_list<any_dims> parts) {
    int rank = 0;
    for (const any_dims& part : parts) rank += part.rank;
    if (rank > max_rank) fail(function, "an array has at most 8 axes, but this needs ", rank);
    any_dims all;
    for (const any_dims& part : parts) {
        for (int i = 0; i < part.rank; ++i) all.values[all.rank++] = part[i];
    }
    return all;
}

inline any_dims repeated(index_t number, int rank) {
    any_dims all;
    while (all.rank < rank) all.values[all.rank++] = number;
    return all;
}

/// The axes below `rank` that are not among `axes`, in order.
inline any_dims other_axes(const any_dims& axes, int rank) {
    any_dims others;
    for (int axis = 0; axis < rank; ++axis) {
        if ((mask_of(axes) >> axis & 1) == 0) others = others.followed_by(axis);
    }
    return others;
}

inline any_dims extents_along(const any_dims& shape, any_dims axes) {
    for (int i = 0; i < axes.rank; ++i) axes[i] = shape[static_cast<int>(axes[i])];
    return axes;
}

inline any_dims inverse_permutation(const any_dims& order) {
    any_dims inverse = order;
    for (int i = 0; i < order.rank; ++i) inverse[static_cast<int>(order[i])] = i;
    return inverse;
}

/// The elements before `axis`, along it and after it, as three axes.
inline any_dims around_axis(const any_dims& shape, int axis) {
    return {part_of(shape, 0, axis).count(), shape[axis],
            part_of(shape, axis + 1, shape.rank).count()};
}

/// Dense strides in the order in which the axes of `model` lie in memory.
inline void adopt_order(spec& layout, const spec& model) {
    struct ranked_axis {
        index_t stride;
        int axis;
    };
    ranked_axis order[max_rank];
    for (int axis = 0; axis < model.rank; ++axis)
        order[axis] = {std::abs(model.stride(axis)), axis};
    sort_by_falling_stride(std::span(order, model.rank));
    index_t step = 1;
    for (int i = model.rank - 1; i >= 0; --i) {
        layout.axes[order[i].axis].stride = step;
        step *= layout.extent(order[i].axis);
    }
}

/// The shape that both broadcast to. It refuses them if there is none.
any_dims common_shape(const char* function, const any_dims& a, const any_dims& b);

// Recording.

/// The recording of a function that `compile` traces on this thread.
///
/// What the function computes only from arrays of its own making runs at once, and becomes a
/// constant. An array that it has captured may hold other elements in a later call, so whatever
/// reads one is traced.
class trace_scope : public recording_scope {
public:
    trace_scope() { current = this; }
    ~trace_scope() { current = nullptr; }

    static const std::shared_ptr<recording>& record() { return current->record_; }

    static void note_allocation(const array_value& x) {
        if (current != nullptr) current->own_memory_.insert(x.memory.get());
    }

    static bool has_captured(const array_value& x) {
        return current != nullptr && !x.is_traced && !current->own_memory_.contains(x.memory.get());
    }

private:
    static inline thread_local trace_scope* current = nullptr; // traces do not nest

    std::unordered_set<const allocation*> own_memory_;
};

/// Whether this thread is in a function under `grad` or `compile`.
bool is_recording();

/// Whether a call that computes with `x` makes a node.
inline bool is_recorded(const ndarray& x) {
    const array_value& value = value_of(x);
    return value.is_traced || is_tracked(value) || trace_scope::has_captured(value);
}

/// Whether a kernel may read `x` with no regard to any recording.
inline bool is_plain(const ndarray& x) {
    return !is_recorded(x) && value_of(x).memory->assigned_in.expired();
}

/// Whether nothing else can see the elements. A replayed graph would need them again.
inline bool is_disposable(const ndarray& x) {
    const array_value& value = value_of(x);
    return value.has_own_memory && is_only_handle(x) && value.memory.use_count() == 1 &&
           !queue_of(value.queue).capturing();
}

inline std::uint64_t version_of(const array_value& x) {
    return x.memory->version.load(std::memory_order_relaxed);
}

/// Refuses an array whose node, or whose lack of one, no longer accounts for its elements.
void check_current(const char* function, const array_value& x);

/// Refuses an array that has no elements yet.
void check_not_traced(const char* function, const ndarray& x);

/// Makes `s` wait for the stream of `x`, if that is another.
void order_after(const stream& s, const array_value& x);

/// Writes `source`, which has the type of `target`, into a region of it, and records that if
/// needed.
void assign_region(const ndarray& target, const slice_op& region, const ndarray& source);

// Building blocks, which check less than the public functions do.

/// Copies, converts and broadcasts elements.
void write_elements(const stream& s, const char* function, const any_view& to,
                    const any_view& from);

/// Neither of these initialises the elements. The second checks its arguments.
ndarray allocate_array(const stream& s, const spec& layout);
ndarray new_array(const char* function, const stream& s, const any_dims& shape, dtype type);

/// An array that takes over new memory.
ndarray array_in(std::shared_ptr<allocation> memory, const stream& s, const spec& layout);

/// `x` itself if it has the type.
ndarray as_type(const ndarray& x, dtype type);

/// `x` itself if it is real.
inline ndarray conjugated(ndarray x) {
    return is_complex(x.type()) ? conj(std::move(x)) : std::move(x);
}

/// A number becomes an array with no axes.
ndarray as_array(const char* function, const stream& s, const array_or_scalar& x, dtype type);

/// `g * slope`, but 0 wherever `g` is 0.
ndarray chain(const array_or_scalar& g, const array_or_scalar& slope);

ndarray flattened(const ndarray& x);
ndarray permuted(const ndarray& x, const any_dims& order);
ndarray slice_along(const ndarray& x, int axis, index_t start, index_t count, index_t step = 1);

/// Sums `x` over the axes along which `shape` was broadcast to it.
ndarray sum_to_shape(const ndarray& x, const any_dims& shape);

/// Sums `term(a, b)` over some axes without storing it. The term is a product, or with `subtract`
/// the square of a difference. It is computed in `type`.
ndarray sum_of_terms(const char* function, scalar_fn term, const ndarray& a, const ndarray& b,
                     dtype type, unsigned axes, bool keepdims);

/// Indices as int64. It refuses other kinds of number.
ndarray as_indices(const char* function, const ndarray& indices);

/// `op::take_along` and `op::put_along` on arrays of three axes. `subject` is as in those ops.
ndarray take_lines(const char* subject, const ndarray& table, const ndarray& indices);
ndarray put_lines(const char* subject, const ndarray& table, const ndarray& indices,
                  const ndarray& values, scatter_mode mode);

/// Replaces elements in the table's own memory, and records nothing.
void put_in_place(const char* subject, const ndarray& table, const ndarray& indices,
                  const ndarray& values);

inline std::vector<const ndarray*> addresses_of(const arrays& inputs) {
    std::vector<const ndarray*> addresses;
    addresses.reserve(inputs.size());
    for (const ndarray& x : inputs) addresses.push_back(&x);
    return addresses;
}

/// Calls a kernel of one output, which is in row-major order.
template <class... Arrays>
ndarray call_kernel(const char* function, dtype type, const any_dims& shape,
                    kernel_op::forward_fn forward, kernel_op::backward_fn rule,
                    const Arrays&... inputs) {
    check_size(function, shape, type);
    return call_on(kernel_op(function, {spec(type, shape)}, std::move(forward), std::move(rule)),
                   inputs...);
}

/// The kernel of a `kernel_op` that is one of the library's ops.
template <class Op>
kernel_op::forward_fn dispatcher(const Op& op) {
    return [op](const stream& s, any_views outputs, any_views inputs) {
        dispatch(op, s, outputs, inputs);
    };
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
