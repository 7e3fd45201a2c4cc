// The shortest way through an eager call on the CPU: a function of a few contiguous floats, all of
// one type and shape. Promotion, broadcasting and laying out tiles would take longer than the work.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/evaluate.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Whether `x` has the type, shape and stream of `model`, and lies in row-major order.
inline bool is_contiguous_like(const array_value& x, const array_value& model) {
    bool fits =
        x.view.type == model.view.type && x.view.rank == model.view.rank && x.queue == model.queue;
    index_t step = 1;
    for (int axis = x.view.rank - 1; axis >= 0 && fits; --axis) {
        const auto [extent, stride] = x.view.axes[axis];
        fits = extent == model.view.axes[axis].extent && (stride == step || extent == 1);
        step *= extent;
    }
    return fits;
}

/// A few elements that lie in their own record. Taking the pool's lock to get and return a block
/// would cost a fifth of the call.
struct inline_allocation : allocation {
    static constexpr index_t capacity = 512;

    explicit inline_allocation(index_t size) {
        data = storage;
        bytes = static_cast<std::size_t>(size);
    }

    alignas(std::max_align_t) std::byte storage[capacity];
};

/// The result if the call is such a one, and else no array.
inline ndarray try_small_call(scalar_fn function,
                              std::initializer_list<array_or_scalar> arguments) {
    if (!std::same_as<default_backend, cpu> || facts(function).gives != result_rule::same)
        return {};
    const array_value* model = nullptr;
    ndarray* spare = nullptr;
    contiguous_argument runs[3];
    contiguous_argument* next = runs;
    for (const array_or_scalar& x : arguments) {
        if (x.array() == nullptr) {
            if (is_complex(x.number().type())) return {};
            *next++ = {nullptr, &x.number()};
            continue;
        }
        const array_value& value = value_of(*x.array());
        if (model == nullptr) model = &value;
        if (!is_plain(*x.array()) || !is_contiguous_like(value, *model)) return {};
        if (x.expiring() != nullptr && is_disposable(*x.expiring())) spare = x.expiring();
        *next++ = {value.view.data, nullptr};
    }
    if (model == nullptr) return {};
    const spec& layout = model->view;
    const auto& queue = queue_of(model->queue);
    if ((layout.type != dtype::f32 && layout.type != dtype::f64) ||
        !contains(facts(function).takes, layout.type) || layout.count == 0 ||
        layout.bytes() > most_contiguous_bytes || queue.capturing() || queue.watcher != nullptr)
        return {};

    const auto new_result = [&] {
        if (layout.bytes() > inline_allocation::capacity)
            return allocate_array(model->queue, layout);
        return array_in(std::make_shared<inline_allocation>(layout.bytes()), model->queue, layout);
    };
    ndarray result = spare != nullptr ? std::move(*spare) : new_result();
    evaluate_contiguous(function, layout.type, value_of(result).view.data, runs, layout.count);
    return result;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
