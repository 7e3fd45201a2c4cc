// New arrays. Without a type they hold bool, int64, double or complex128, as their numbers suggest.
#pragma once

#include <tessel/core/random.hpp>
#include <tessel/ndarray/types.hpp>

#include <iterator>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A new array with a copy of elements that lie anywhere.
ndarray copy_to_device(const stream& s, const char* function, const any_view& elements);

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

/// A number, or lists in braces to any depth: `{{1, 2}, {3, 4}}`.
struct nested_list {
    std::optional<scalar> number;
    std::vector<nested_list> items;

    template <class T>
        requires std::is_constructible_v<scalar, T>
    nested_list(T value) : number(value) {}
    nested_list(std::initializer_list<nested_list> list) : items(list) {}
};

ndarray asarray(const stream& s, const nested_list& numbers, std::optional<dtype> type = {});

/// A tensor or view on the stream's back end is shared. One on the other is copied.
ndarray asarray(const stream& s, const any_view& elements);

/// A copy of a container's elements, as a vector, by default of their type.
template <class Range>
    requires(!viewable<const Range>) && requires(const Range& r) { std::data(r); }
ndarray asarray(const stream& s, const Range& container, std::optional<dtype> type = {}) {
    using T = std::remove_cvref_t<decltype(*std::data(container))>;
    const spec layout(dtype_of<T>, {static_cast<index_t>(std::size(container))});
    const ndarray x =
        detail::copy_to_device(s, "asarray", any_view(std::data(container), layout, cpu{}));
    return astype(x, type.value_or(layout.type), {.copy = false});
}

ndarray empty(const stream& s, const array_shape& shape, dtype type = dtype::f64);
ndarray zeros(const stream& s, const array_shape& shape, dtype type = dtype::f64);
ndarray ones(const stream& s, const array_shape& shape, dtype type = dtype::f64);
ndarray full(const stream& s, const array_shape& shape, const scalar& fill_value,
             std::optional<dtype> type = {});

ndarray empty_like(const ndarray& x, std::optional<dtype> type = {});
ndarray zeros_like(const ndarray& x, std::optional<dtype> type = {});
ndarray ones_like(const ndarray& x, std::optional<dtype> type = {});
ndarray full_like(const ndarray& x, const scalar& fill_value, std::optional<dtype> type = {});

/// `start`, `start + step` and so on, short of `stop`.
ndarray arange(const stream& s, const scalar& start, const scalar& stop, const scalar& step = 1,
               std::optional<dtype> type = {});
ndarray arange(const stream& s, const scalar& stop, std::optional<dtype> type = {});

struct linspace_options {
    std::optional<dtype> type = {};
    bool endpoint = true;
};

ndarray linspace(const stream& s, const scalar& start, const scalar& stop, index_t count,
                 const linspace_options& options = {});

struct eye_options {
    index_t k = 0; ///< the diagonal of ones; those above the main one are positive
    dtype type = dtype::f64;
};

ndarray eye(const stream& s, index_t rows, std::optional<index_t> columns = {},
            const eye_options& options = {});

/// Each matrix with zeros above, or below, its diagonal `k`.
ndarray tril(const ndarray& x, index_t k = 0);
ndarray triu(const ndarray& x, index_t k = 0);

struct meshgrid_options {
    bool matrix_indexing = false; ///< NumPy's "ij". With "xy", the first two axes are swapped
};

/// Broadcast views of the vectors.
std::vector<ndarray> meshgrid(const std::vector<ndarray>& vectors,
                              const meshgrid_options& options = {});

template <std::derived_from<ndarray>... Arrays>
std::vector<ndarray> meshgrid(const Arrays&... vectors) {
    return meshgrid(std::vector<ndarray>{vectors...});
}

struct uniform_options {
    double low = 0;
    double high = 1;
    dtype type = dtype::f64;
};

struct normal_options {
    double mean = 0;
    double deviation = 1;
    dtype type = dtype::f64;
};

/// Random numbers. One key always gives the same ones, and doubles have 53 random bits.
ndarray uniform(const stream& s, const array_shape& shape, random_key key,
                const uniform_options& options = {});
ndarray normal(const stream& s, const array_shape& shape, random_key key,
               const normal_options& options = {});

/// Integers in [low, high), a range of at most 2^32.
ndarray randint(const stream& s, const array_shape& shape, random_key key, index_t low,
                index_t high);

/// The numbers below `count`, in a random order.
ndarray permutation(const stream& s, index_t count, random_key key);

} // namespace tessel::inline TESSEL_ARRAYS
