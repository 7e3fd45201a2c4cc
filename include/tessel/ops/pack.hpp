// Weights rearranged once for the kernels that will read them many times.
#pragma once

#include <tessel/ops/matmul.hpp>

#include <utility>

namespace tessel {

/// A copy of an [in, out] weight matrix in the back end's own layout, for `dense`.
template <class T, class Backend = default_backend>
class packed {
public:
    using value_type = T;

    packed() = default;

    /// Use `pack`.
    packed(buffer<T, Backend> storage, const dims<2>& shape)
        : storage_(std::move(storage)), shape_(shape) {}

    packed(packed&& other) noexcept { *this = std::move(other); }

    packed& operator=(packed&& other) noexcept {
        storage_ = std::move(other.storage_);
        shape_ = std::exchange(other.shape_, {});
        return *this;
    }

    const dims<2>& shape() const { return shape_; }

    /// The elements in their private order.
    tensor_view<const T, 1, Backend> storage() const { return storage_.view(); }

private:
    buffer<T, Backend> storage_;
    dims<2> shape_;
};

} // namespace tessel

namespace tessel::inline TESSEL_BUILD {

/// Prepares [in, out] weights for reuse. For PyTorch's [out, in], pass `transpose(w)`.
template <class Backend, viewable W>
packed<value_t<const W>, Backend> pack(const basic_stream<Backend>& s, const W& w) {
    using T = value_t<const W>;
    detail::require_kernels<Backend>();
    static_assert(real<T> && rank_v<const W> == 2, "pack takes a matrix of a floating-point type");
    const detail::op_scope scope(s, "pack", w.view());
    buffer<T, Backend> storage(s, packed_size<T>(scope.queue(), w.extent(0), w.extent(1)));
    if (!w.empty()) {
        pack_matrix(scope.queue(), storage.data(), detail::matrix_of(detail::read_only(w)),
                    w.extent(0), w.extent(1));
    }
    return {std::move(storage), w.shape()};
}

} // namespace tessel::inline TESSEL_BUILD
