// What flows between the nodes of a graph.
#pragma once

#include <tessel/engine/array_graph.hpp>
#include <tessel/io/formats/bytes.hpp>
#include <tessel/ndarray/impl/common.hpp>

#include <mutex>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

using arrays = std::vector<ndarray>;
using integers = std::vector<index_t>;

/// A few elements that the host knows, such as a shape. Computing with them needs no device.
struct host_tensor {
    static constexpr index_t most_elements = 64;

    dtype type = dtype::i64;
    any_dims shape;
    std::vector<scalar> elements = {}; ///< in row-major order

    bool operator==(const host_tensor&) const = default;

    static host_tensor list(const integers& numbers) {
        return {dtype::i64, {std::ssize(numbers)}, {numbers.begin(), numbers.end()}};
    }

    static host_tensor from_bytes(const spec& layout, const std::byte* bytes) {
        host_tensor x{layout.type, layout.shape()};
        detail::visit_dtype(x.type, [&](auto element) {
            for (index_t i = 0; i < layout.count; ++i) {
                std::memcpy(&element, bytes + i * layout.element_size, sizeof element);
                x.elements.push_back(x.type == dtype::boolean ? scalar(scalar(element).as<bool>())
                                                              : scalar(element));
            }
        });
        return x;
    }

    ndarray on_device(const stream& s) const {
        if (elements.size() == 1) return full(s, shape, elements[0], type);
        if (elements.empty()) return empty(s, shape, type);
        std::vector<std::byte> bytes(elements.size() * size_of(type));
        detail::visit_dtype(type, [&]<class T>(T element) {
            for (std::size_t i = 0; i < elements.size(); ++i) {
                element = elements[i].as<T>();
                std::memcpy(&bytes[i * sizeof element], &element, sizeof element);
            }
        });
        return detail::copy_to_device(s, "onnx", any_view(bytes.data(), spec(type, shape), cpu{}));
    }
};

/// A new array, whose elements `fill` writes into host memory.
inline ndarray array_filled_by(const stream& s, const spec& layout,
                               const std::function<void(std::byte*)>& fill) {
    if (std::same_as<default_backend, cpu> || layout.count == 0) {
        ndarray x = detail::allocate_array(s, layout);
        if (layout.count > 0) fill(value_of(x).view.data);
        return x;
    }
    const std::unique_ptr<std::byte[]> bytes(new std::byte[layout.bytes()]); // not zeroed
    fill(bytes.get());
    return detail::copy_to_device(s, "onnx", any_view(bytes.get(), layout, cpu{}));
}

/// An initializer, or the value of a Constant.
///
/// A large weight stays in its file until something needs it. Inference needs most of them only to
/// pack them, and then releases them, so a model never holds both forms of more than one.
class weight {
public:
    weight(const spec& elements, host_tensor known)
        : layout(elements), host(std::make_shared<const host_tensor>(std::move(known))) {}

    explicit weight(const ndarray& elements) : layout(value_of(elements).view), held_(elements) {}

    weight(const spec& elements, detail::file_part place)
        : layout(elements), place_(std::move(place)) {}

    const spec layout;
    const std::shared_ptr<const host_tensor> host; ///< null unless it is small
    bool has_4_bits = false;                       ///< its elements have been widened to 8
    bool is_zero = false; ///< it is known to be all 0, as most zero points are

    /// They are read-only.
    ndarray elements(const stream& s) const {
        const std::lock_guard lock(mutex_);
        if (!held_.has_value()) {
            queue_of(s).refuse_in_capture("onnx::model, when it first needs a weight,");
            held_ = host ? host->on_device(s) : fetched(s);
        }
        detail::array_value shared = value_of(held_);
        shared.view.read_only = true;
        return ndarray(shared);
    }

    void release() const {
        const std::lock_guard lock(mutex_);
        if (!place_.file || !held_.has_value()) return;
        released_view_ = value_of(held_).view;
        released_memory_ = value_of(held_).memory;
        held_ = {};
    }

private:
    ndarray fetched(const stream& s) const {
        if (auto memory = released_memory_.lock())
            return ndarray(detail::array_value{released_view_, std::move(memory), s});
        // A file that has been deleted can still be read, for as long as it is open.
        const detail::shared_file file = place_.file->is_open() && !place_.file->has_its_path()
                                             ? place_.file
                                             : place_.file->reopened();
        return array_filled_by(s, layout,
                               [&](std::byte* to) { file->read(place_.offset, to, place_.size); });
    }

    detail::file_part place_;
    mutable std::mutex mutex_;
    mutable ndarray held_;
    mutable any_view released_view_;
    mutable std::weak_ptr<detail::allocation> released_memory_;
};

/// An array, a weight, a host tensor or a sequence. With none of them it is an input that was left
/// out, or an optional value that is empty.
struct value {
    ndarray array = {};
    const impl::weight* weight = nullptr;
    std::shared_ptr<const host_tensor> computed = nullptr;
    std::shared_ptr<const std::vector<value>> sequence = nullptr;

    value() = default;
    value(ndarray x) : array(std::move(x)) {}
    value(const indexed_array& x) : array(x) {} // NOLINT(modernize-pass-by-value)
    value(host_tensor x) : computed(std::make_shared<const host_tensor>(std::move(x))) {}
    explicit value(const impl::weight* w) : weight(w) {}

    static value sequence_of(std::vector<value> items) {
        value list;
        list.sequence = std::make_shared<const std::vector<value>>(std::move(items));
        return list;
    }

    bool is_tensor() const { return array.has_value() || weight != nullptr || computed; }
    bool is_present() const { return is_tensor() || sequence; }

    /// Null unless the host knows the elements.
    const host_tensor* host() const {
        return weight != nullptr ? weight->host.get() : computed.get();
    }

    /// These two are for tensors.
    dtype type() const {
        return weight != nullptr ? weight->layout.type : computed ? computed->type : array.type();
    }
    any_dims shape() const {
        return weight != nullptr ? weight->layout.shape()
               : computed        ? computed->shape
                                 : array.shape();
    }
};

using values = std::vector<value>;

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
