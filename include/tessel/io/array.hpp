// An array whose element type and rank are known only at run time: what files hold.
#pragma once

#include <tessel/core/dtype.hpp>
#include <tessel/runtime/transfer.hpp>

#include <cstddef>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

namespace tessel {

struct array_info {
    dtype type = dtype::f32;
    std::vector<index_t> shape;

    index_t size() const {
        index_t count = 1;
        for (const index_t extent : shape) count *= extent;
        return count;
    }

    std::size_t size_in_bytes() const { return static_cast<std::size_t>(size()) * size_of(type); }
};

/// Such as "float32 [256, 784]".
inline std::string to_string(const array_info& info) {
    return detail::concat(info.type, " ", detail::shape_text(info.shape));
}

namespace detail {

template <int Rank>
dims<Rank> extents_of(const array_info& info, const std::string& source) {
    if (info.shape.size() != Rank) fail(source, "expected ", Rank, " axes, but found ", info);
    dims<Rank> result;
    for (int axis = 0; axis < Rank; ++axis) result[axis] = info.shape[axis];
    return result;
}

template <class T>
concept whole_number = std::integral<T> && !std::same_as<T, bool>;

template <class T, class Stored>
void convert_run(std::byte* to, const std::byte* from, index_t count, const std::string& source) {
    for (index_t i = 0; i < count; ++i) {
        Stored stored;
        std::memcpy(&stored, from + i * sizeof stored, sizeof stored);
        const T value = convert<T>(stored);
        if constexpr (whole_number<T> && whole_number<Stored>) {
            if (std::cmp_not_equal(+value, +stored))
                fail(source, "the element ", +stored, " does not fit ", dtype_of<T>);
        }
        std::memcpy(to + i * sizeof value, &value, sizeof value);
    }
}

/// Converts `count` elements of `type` to `T`. Neither side needs to be aligned.
template <class T>
void convert_elements(void* to, const std::byte* from, dtype type, index_t count,
                      const std::string& source) {
    auto* const target = static_cast<std::byte*>(to);
    if (is_complex(type) && !complex_number<T>)
        fail(source, "its elements are ", type, ", which ", dtype_of<T>, " cannot hold");
    if (type == dtype::boolean) { // any byte but 0 is true
        for (index_t i = 0; i < count; ++i) {
            const T value = convert<T>(from[i] != std::byte{0} ? 1 : 0);
            std::memcpy(target + i * sizeof value, &value, sizeof value);
        }
    } else {
        visit_dtype(type, [&](auto stored) {
            convert_run<T, decltype(stored)>(target, from, count, source);
        });
    }
}

} // namespace detail

struct array : array_info {
    std::vector<std::byte> bytes; ///< row-major, little-endian
    std::string source;           ///< where it came from, for messages

    /// The elements, converted to `T` as `convert` does. An integer that does not fit is refused.
    template <class T>
    std::vector<T> values() const {
        check_size();
        // A vector<bool> has no array to convert into.
        std::vector<std::conditional_t<std::same_as<T, bool>, unsigned char, T>> result(size());
        detail::convert_elements<T>(result.data(), bytes.data(), type, size(), label());
        if constexpr (std::same_as<T, bool>) {
            return {result.begin(), result.end()};
        } else {
            return result;
        }
    }

    /// The elements in place. `T` and `Rank` must be the array's own.
    template <class T, int Rank>
    tensor_view<const T, Rank, cpu> as() const {
        check_size();
        if (type != dtype_of<T>) {
            detail::fail(label(), "expected ", dtype_of<T>, ", but found ", array_info(*this));
        }
        return {reinterpret_cast<const T*>(bytes.data()), extents<Rank>()};
    }

    /// The shape, which must have `Rank` axes.
    template <int Rank>
    dims<Rank> extents() const {
        return detail::extents_of<Rank>(*this, label());
    }

    void check_size() const {
        detail::check_shape("array", shape, static_cast<index_t>(size_of(type)));
        if (bytes.empty() && shape.empty())
            detail::fail(label(), "it holds nothing: it was never filled, or has been moved from");
        if (bytes.size() != size_in_bytes()) {
            detail::fail(label(), bytes.size(), " bytes are not ", array_info(*this));
        }
    }

private:
    std::string label() const { return source.empty() ? "array" : source; }
};

} // namespace tessel

namespace tessel::inline TESSEL_BUILD {

/// Uploads an array of `Rank` axes, converting its elements to `T`.
template <class T, int Rank, class Backend>
tensor<T, Rank, Backend> to_tensor(const basic_stream<Backend>& s, const array& from) {
    if constexpr (std::same_as<T, bool>) {
        const std::vector<bool> flags = from.values<bool>();
        const std::vector<unsigned char> bytes(flags.begin(), flags.end());
        return upload(s, tensor_view<const bool, Rank, cpu>(
                             reinterpret_cast<const bool*>(bytes.data()), from.extents<Rank>()));
    } else {
        if (from.type == dtype_of<T>) return upload(s, from.as<T, Rank>());
        return upload(s, from.values<T>(), from.extents<Rank>());
    }
}

/// Downloads a tensor or view.
template <class Backend, viewable X>
array to_array(const basic_stream<Backend>& s, const X& x) {
    using T = value_t<const X>;
    constexpr int rank = rank_v<const X>;
    queue_of(s).refuse_in_capture("to_array");
    array result;
    result.type = dtype_of<T>;
    for (int axis = 0; axis < rank; ++axis) result.shape.push_back(x.extent(axis));
    result.bytes.resize(result.size_in_bytes());
    copy(s, tensor_view<T, rank, cpu>(reinterpret_cast<T*>(result.bytes.data()), x.shape()), x);
    return result;
}

} // namespace tessel::inline TESSEL_BUILD
