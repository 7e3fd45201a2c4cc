// Making arrays. These have no inputs, so under `compile` they run at once and give constants.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/evaluate.hpp>

#include <cmath>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray new_array(const char* function, const stream& s, const any_dims& shape,
                                     dtype type) {
    check_array_type(function, type);
    check_size(function, shape, type);
    return allocate_array(s, spec(type, shape));
}

/// A new array of the values that `code`, a program with no inputs, gives.
inline ndarray generate(const char* function, const stream& s, const any_dims& shape, dtype type,
                        program& code, program::value element) {
    const ndarray result = new_array(function, s, shape, type);
    code.output(code.cast(element, type));
    evaluate(s, function, code, {&value_of(result).view, 1}, {});
    return result;
}

inline ndarray filled(const char* function, const stream& s, const any_dims& shape,
                      const any_scalar& number, dtype type) {
    check_array_type(function, type);
    check_fits(function, number, type);
    program code;
    return generate(function, s, shape, type, code, code.constant(type, number));
}

/// `start + i * step` for each position i, computed in `type`.
inline program::value progression(program& code, dtype type, const any_scalar& start,
                                  const any_scalar& step) {
    const auto offset =
        code.apply(scalar_fn::multiply, type, {code.position(), code.constant(type, step)});
    return code.apply(scalar_fn::add, type, {code.constant(type, start), offset});
}

inline index_t count_steps(index_t start, index_t stop, index_t step) {
    if (step > 0 ? stop <= start : stop >= start) return 0;
    // The distance may not fit a signed integer.
    const auto bits = [step](index_t n) {
        return step > 0 ? static_cast<std::uint64_t>(n) : -static_cast<std::uint64_t>(n);
    };
    return static_cast<index_t>((bits(stop) - bits(start) - 1) / bits(step) + 1);
}

TESSEL_ARRAYS_ONCE ndarray as_array(const char* function, const stream& s, const array_or_scalar& x,
                                    dtype type) {
    if (x.array() == nullptr) return filled(function, s, {}, x.number(), type);
    if (is_complex(x.array()->type()) && !is_complex(type))
        fail(function, x.array()->type(), " does not convert to ", type, "; take real() or abs");
    return as_type(*x.array(), type);
}

/// Appends the numbers in row-major order, and refuses lists that do not have `shape`.
inline void gather_numbers(const nested_list& list, const any_dims& shape, int axis,
                           std::vector<any_scalar>& numbers) {
    if (axis == shape.rank ? !list.number : list.number || std::ssize(list.items) != shape[axis])
        fail("asarray", "the lists are ragged: the first ones have the shape ", shape);
    if (list.number) numbers.push_back(*list.number);
    for (const nested_list& item : list.items) gather_numbers(item, shape, axis + 1, numbers);
}

template <class T>
ndarray upload_as(const stream& s, const std::vector<any_scalar>& numbers) {
    std::vector<T> elements(numbers.size());
    std::transform(numbers.begin(), numbers.end(), elements.begin(),
                   std::mem_fn(&any_scalar::as<T>));
    return tessel::asarray(s, elements);
}

/// For each row of the matrices in `x`, the column in which diagonal `k` crosses it.
inline ndarray diagonal_columns(const char* function, const ndarray& x, index_t k) {
    if (x.ndim() < 2) fail(function, "it needs two axes, but the shape is ", x.shape());
    const index_t first = std::clamp(k, -x.extent(-2), x.extent(-1));
    return expand_dims(arange(x.stream(), first, first + x.extent(-2)), 1);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray asarray(const stream& s, const nested_list& numbers,
                                   std::optional<dtype> type) {
    any_dims shape;
    for (const nested_list* list = &numbers; list != nullptr && !list->number;) {
        shape = detail::joined("asarray", {shape, {std::ssize(list->items)}});
        list = list->items.empty() ? nullptr : list->items.data();
    }
    std::vector<scalar> flat;
    detail::gather_numbers(numbers, shape, 0, flat);
    dtype own = flat.empty() ? dtype::f64 : dtype::boolean;
    for (const scalar& number : flat) {
        own = result_type(own, number.type());
        if (type) detail::check_fits("asarray", number, *type);
    }
    // Integers go straight to the type that is asked for, as a double could not hold them all.
    const dtype wide = type && isdtype(*type, "integral") ? detail::wide_type(*type) : own;
    const ndarray uploaded = wide == dtype::c128  ? detail::upload_as<complex128>(s, flat)
                             : wide == dtype::f64 ? detail::upload_as<double>(s, flat)
                             : wide == dtype::u64 ? detail::upload_as<std::uint64_t>(s, flat)
                                                  : detail::upload_as<std::int64_t>(s, flat);
    return astype(reshape(uploaded, shape), type.value_or(own), {.copy = false});
}

TESSEL_ARRAYS_ONCE ndarray asarray(const stream& s, const any_view& elements) {
    if (elements.on_gpu == std::same_as<default_backend, cuda>) return {s, elements};
    if (elements.on_gpu)
        detail::fail("asarray", "a CPU stream cannot read a GPU's memory; download it");
    return detail::copy_to_device(s, "asarray", elements);
}

TESSEL_ARRAYS_ONCE ndarray empty(const stream& s, const array_shape& shape, dtype type) {
    return detail::new_array("empty", s, shape, type);
}

TESSEL_ARRAYS_ONCE ndarray zeros(const stream& s, const array_shape& shape, dtype type) {
    return detail::filled("zeros", s, shape, 0, type);
}

TESSEL_ARRAYS_ONCE ndarray ones(const stream& s, const array_shape& shape, dtype type) {
    return detail::filled("ones", s, shape, 1, type);
}

TESSEL_ARRAYS_ONCE ndarray full(const stream& s, const array_shape& shape, const scalar& fill_value,
                                std::optional<dtype> type) {
    return detail::filled("full", s, shape, fill_value, type.value_or(fill_value.type()));
}

TESSEL_ARRAYS_ONCE ndarray empty_like(const ndarray& x, std::optional<dtype> type) {
    return empty(x.stream(), x.shape(), type.value_or(x.type()));
}

TESSEL_ARRAYS_ONCE ndarray zeros_like(const ndarray& x, std::optional<dtype> type) {
    return full_like(x, 0, type);
}

TESSEL_ARRAYS_ONCE ndarray ones_like(const ndarray& x, std::optional<dtype> type) {
    return full_like(x, 1, type);
}

TESSEL_ARRAYS_ONCE ndarray full_like(const ndarray& x, const scalar& fill_value,
                                     std::optional<dtype> type) {
    return detail::filled("full_like", x.stream(), x.shape(), fill_value, type.value_or(x.type()));
}

TESSEL_ARRAYS_ONCE ndarray arange(const stream& s, const scalar& start, const scalar& stop,
                                  const scalar& step, std::optional<dtype> type) {
    using namespace detail;
    dtype own = dtype::i64;
    for (const any_scalar& number : {start, stop, step}) {
        check_fits("arange", number, dtype::i64);
        if (is_float(number.type())) own = dtype::f64;
    }
    const double steps = std::ceil((stop.as<double>() - start.as<double>()) / step.as<double>());
    if (step.as<double>() == 0 || !(steps < 0x1p62)) {
        fail("arange", "there are too many steps of ", step.as<double>(), " from ",
             start.as<double>(), " to ", stop.as<double>());
    }
    const index_t count =
        own == dtype::i64 ? count_steps(start.as<index_t>(), stop.as<index_t>(), step.as<index_t>())
                          : static_cast<index_t>((std::max)(steps, 0.0));
    program code;
    return generate("arange", s, {count}, type.value_or(own), code,
                    progression(code, own, start, step));
}

TESSEL_ARRAYS_ONCE ndarray arange(const stream& s, const scalar& stop, std::optional<dtype> type) {
    return arange(s, 0, stop, 1, type);
}

TESSEL_ARRAYS_ONCE ndarray linspace(const stream& s, const scalar& start, const scalar& stop,
                                    index_t count, const linspace_options& options) {
    using namespace detail;
    if (count < 0) fail("linspace", "the count ", count, " is negative");
    const dtype own = inexact_type(tessel::result_type(start.type(), stop.type()));
    const dtype type = options.type.value_or(own);
    if (is_complex(own)) check_fits("linspace", complex128(), type);
    const auto steps =
        static_cast<double>((std::max)(options.endpoint ? count - 1 : count, index_t{1}));
    const complex128 length = stop.as<complex128>() - start.as<complex128>();
    program code;
    auto element =
        progression(code, own, start, complex128(length.real() / steps, length.imag() / steps));
    if (options.endpoint && count > 1) { // the steps may not add up to it exactly
        const auto is_last = code.apply(scalar_fn::equal, dtype::i64,
                                        {code.position(), code.constant(dtype::i64, count - 1)});
        element = code.apply(scalar_fn::where, own, {is_last, code.constant(own, stop), element});
    }
    return generate("linspace", s, {count}, type, code, element);
}

TESSEL_ARRAYS_ONCE ndarray eye(const stream& s, index_t rows, std::optional<index_t> columns,
                               const eye_options& options) {
    const index_t width = columns.value_or(rows);
    const ndarray result = detail::filled("eye", s, {rows, width}, 0, options.type);
    if (options.k <= -rows || options.k >= width) return result;
    const index_t row = (std::max)(-options.k, index_t{0});
    const index_t column = (std::max)(options.k, index_t{0});
    const index_t length = (std::min)(rows - row, width - column);
    detail::slice_along(detail::flattened(result), 0, row * width + column, length, width + 1)
        .assign(1);
    return result;
}

TESSEL_ARRAYS_ONCE ndarray tril(const ndarray& x, index_t k) {
    const ndarray last = detail::diagonal_columns("tril", x, k);
    return where(arange(x.stream(), x.extent(-1)) <= last, x, false);
}

TESSEL_ARRAYS_ONCE ndarray triu(const ndarray& x, index_t k) {
    const ndarray first = detail::diagonal_columns("triu", x, k);
    return where(arange(x.stream(), x.extent(-1)) >= first, x, false);
}

TESSEL_ARRAYS_ONCE std::vector<ndarray> meshgrid(const std::vector<ndarray>& vectors,
                                                 const meshgrid_options& options) {
    if (vectors.size() > max_rank)
        detail::fail("meshgrid", "it takes at most 8 vectors, not ", vectors.size());
    const auto rank = static_cast<int>(vectors.size());
    std::vector<ndarray> lines = vectors;
    for (int i = 0; i < rank; ++i) {
        if (lines[i].ndim() != 1)
            detail::fail("meshgrid", "it takes vectors, not ", lines[i].shape());
        const int axis = !options.matrix_indexing && rank > 1 && i < 2 ? 1 - i : i;
        lines[i] = reshape(lines[i], detail::repeated(1, rank).with(axis, lines[i].size()));
    }
    return broadcast_arrays(lines);
}

} // namespace tessel::inline TESSEL_ARRAYS
