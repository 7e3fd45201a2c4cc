// The array: a shared handle to elements whose type and rank are known at run time.
#pragma once

#include <tessel/ndarray/arguments.hpp>
#include <tessel/ndarray/graph.hpp>

#include <utility>
#include <variant>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Waits for the elements, and writes them to host memory as `type`, in row-major order.
void download_elements(const char* function, const ndarray& x, void* target, dtype type);

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

class array_or_scalar;
class indexed_array;
class subscript;

/// Elements of any type, on a stream's device, with up to 8 axes. Copies of an array are the same
/// array, and `=` makes a variable name another one, as in Python. Slices, transposes and most
/// reshapes are views of the same memory. Functions run on the stream of their first array.
class ndarray {
public:
    using is_ndarray = void;

    /// No array. Functions refuse it.
    ndarray() = default;

    ndarray(const ndarray&) = default;
    ndarray(ndarray&&) = default;

    /// Only a variable can be assigned to: `reshape(x, -1) = y` would change nothing. See `assign`.
    ndarray& operator=(const ndarray&) & = default;
    ndarray& operator=(ndarray&&) & = default;

    /// The elements of a tensor or view, without a copy. It keeps the library's memory alive; your
    /// own you must keep. It is read-only if the elements are const.
    ndarray(const tessel::stream& s, const any_view& elements);

    bool has_value() const { return value_ != nullptr; }

    dtype type() const { return layout().type; }
    int ndim() const { return layout().rank; }
    any_dims shape() const { return layout().shape(); }
    index_t size() const { return layout().count; }
    index_t extent(int axis) const;
    const tessel::stream& stream() const { return value_of(*this).queue; }

    /// The elements in place, for `dispatch`.
    const any_view& elements() const;

    /// The elements in place, for ops and kernels. `T` and `Rank` must be the array's own, and `T`
    /// const if the array is read-only. The view is valid while the array lives.
    template <class T, int Rank>
    tensor_view<T, Rank> as() const {
        const any_view& x = checked_elements(dtype_of<std::remove_const_t<T>>, Rank,
                                             /*writes=*/!std::is_const_v<T>);
        return detail::typed_view<T>(x).template fixed<Rank>(default_backend{});
    }

    /// Waits for the only element, and gives it converted to `T`.
    template <class T>
    T item() const {
        if (size() != 1) detail::fail("item", "the shape ", shape(), " is not one element");
        T element{};
        detail::download_elements("item", *this, &element, dtype_of<T>);
        return element;
    }

    /// Waits for the elements, and gives them in row-major order, converted to `T`.
    template <class T>
    std::vector<T> values() const {
        // A vector<bool> has no array to copy into.
        std::vector<std::conditional_t<std::same_as<T, bool>, unsigned char, T>> result(size());
        detail::download_elements("values", *this, result.data(), dtype_of<T>);
        if constexpr (std::same_as<T, bool>) {
            return {result.begin(), result.end()};
        } else {
            return result;
        }
    }

    ndarray real() const;
    ndarray imag() const;

    /// NumPy's indexing: `x[2]`, `x[mask]`, `x[{ts::range(1, -1), ts::newaxis, -1}]`. The result is
    /// a view unless a subscript is an array. Assigning to it writes into this array.
    indexed_array operator[](const subscript& first) const;
    indexed_array operator[](std::initializer_list<subscript> subscripts) const;
    indexed_array operator[](std::vector<subscript> subscripts) const;

    /// Overwrites all the elements. `source` is broadcast, and converted to this array's type.
    void assign(const array_or_scalar& source) const;

    /// `(*this)[subscripts] = source`, without reading the chosen elements first.
    void assign(const std::vector<subscript>& subscripts, const array_or_scalar& source) const;

    /// For the library's own use.
    explicit ndarray(std::shared_ptr<detail::array_value> value) : value_(std::move(value)) {}
    explicit ndarray(const detail::array_value& value)
        : ndarray(std::make_shared<detail::array_value>(value)) {}
    explicit ndarray(detail::array_value&& value)
        : ndarray(std::make_shared<detail::array_value>(std::move(value))) {}

    /// For the library's own use. Only a recorded assignment changes the value.
    friend detail::array_value& value_of(const ndarray& x) {
        if (!x.value_) detail::fail("ndarray", "it holds no array: it was never set, or was moved");
        return *x.value_;
    }

    /// For the library's own use: whether no other handle names this array.
    friend bool is_only_handle(const ndarray& x) { return x.value_.use_count() == 1; }

private:
    const spec& layout() const { return value_of(*this).view; }
    const any_view& checked_elements(dtype wanted, int rank, bool writes) const;

    std::shared_ptr<detail::array_value> value_;
};

/// An argument that may be an array or a number. A number takes the type of the arrays beside it,
/// unless it is of a higher kind. It borrows its array, and the first function that it is passed
/// to may take over a temporary. So use it only as a parameter, and only once.
class array_or_scalar {
public:
    array_or_scalar(const ndarray& x) : array_(&x) {}
    array_or_scalar(ndarray&& x) : array_(&x), expiring_(&x) {}

    template <class T>
        requires std::is_constructible_v<scalar, T>
    array_or_scalar(T value) : number_(value) {}

    /// Null for a number.
    const ndarray* array() const { return array_; }
    const scalar& number() const { return number_; }

    /// The array if it is a temporary, whose memory the result may take over.
    ndarray* expiring() const { return expiring_; }

private:
    const ndarray* array_ = nullptr;
    ndarray* expiring_ = nullptr;
    scalar number_ = false;
};

/// An integer, a `range`, `newaxis`, `ellipsis`, or an array of integers or of bool.
class subscript {
public:
    using choice = std::variant<index_t, range, newaxis_t, ellipsis_t, ndarray>;

    template <std::integral Integer>
        requires(!std::same_as<Integer, bool>)
    subscript(Integer index) : choice_(static_cast<index_t>(index)) {}
    subscript(const range& positions) : choice_(positions) {}
    subscript(newaxis_t marker) : choice_(marker) {}
    subscript(ellipsis_t marker) : choice_(marker) {}
    subscript(const ndarray& positions) : choice_(positions) {}

    /// Null unless it is a `T`.
    template <class T>
    const T* get() const {
        return std::get_if<T>(&choice_);
    }

private:
    choice choice_;
};

/// What `x[...]` gives: an array that remembers where it came from, so that `x[...] = v` can write
/// there. Once it is in a variable, `=` renames, as for any array.
class indexed_array : public ndarray {
public:
    indexed_array(ndarray whole, std::vector<subscript> subscripts);
    indexed_array(const indexed_array&) = default;

    // NOLINTBEGIN(misc-unconventional-assign-operator,bugprone-derived-method-shadowing-*)
    void operator=(const array_or_scalar& source) && { whole_.assign(subscripts_, source); }
    void operator=(const indexed_array& source) && { whole_.assign(subscripts_, source); }
    void operator=(const ndarray& source) && { whole_.assign(subscripts_, source); }

    indexed_array& operator=(const indexed_array&) & = default;
    indexed_array& operator=(const ndarray& other) & { return *this = indexed_array(other, {}); }
    // NOLINTEND(misc-unconventional-assign-operator,bugprone-derived-method-shadowing-*)

private:
    ndarray whole_;
    std::vector<subscript> subscripts_;
};

inline indexed_array ndarray::operator[](const subscript& first) const { return {*this, {first}}; }

inline indexed_array ndarray::operator[](std::initializer_list<subscript> subscripts) const {
    return {*this, subscripts};
}

inline indexed_array ndarray::operator[](std::vector<subscript> subscripts) const {
    return {*this, std::move(subscripts)};
}

} // namespace tessel::inline TESSEL_ARRAYS
