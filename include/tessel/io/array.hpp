// An array whose element type and rank are known only at run time: what files hold.
#pragma once

#include <tessel/io/dtype.hpp>
#include <tessel/runtime/transfer.hpp>

#include <cstddef>
#include <cstring>
#include <string>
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

struct array : array_info {
    std::vector<std::byte> bytes; ///< row-major, little-endian
    std::string source;           ///< where it came from, for messages

    /// The elements, converted to `T` as `convert` does.
    template <class T>
    std::vector<T> values() const {
        check_size();
        std::vector<T> result(size());
        detail::visit_dtype(type, [&](auto stored) {
            for (std::size_t i = 0; i < result.size(); ++i) {
                std::memcpy(&stored, bytes.data() + i * sizeof stored, sizeof stored);
                result[i] = convert<T>(stored);
            }
        });
        return result;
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
        if (shape.size() != Rank) {
            detail::fail(label(), "expected ", Rank, " axes, but found ", array_info(*this));
        }
        dims<Rank> result;
        for (int axis = 0; axis < Rank; ++axis) result[axis] = shape[axis];
        return result;
    }

    void check_size() const {
        detail::check_shape("array", shape, static_cast<index_t>(size_of(type)));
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
