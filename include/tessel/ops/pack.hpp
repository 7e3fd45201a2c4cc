// Weights rearranged once for the kernels that will read them many times.
#pragma once

#include <tessel/ops/matmul.hpp>
#ifdef TESSEL_WITH_CUDA
#include <tessel/backend/cuda/gemm/packing.hpp>
#endif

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

namespace tessel::op {

/// Rearranges w into `storage`, whose size depends on the back end and the processor.
struct pack {
    static constexpr const char* name = "pack";
    static constexpr std::array outputs{operand("the storage").of_rank(1)};
    static constexpr std::array inputs{operand("w").of_rank(2)};
    using types = real_types;
    template <class T>
    using signatures = signature<T, T>;

    static void validate(const spec& storage, const spec&) {
        if (!storage.is_contiguous()) fail(name, "the storage must be contiguous");
    }

    bool operator==(const pack&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// Refuses storage of another size than `pack` gives a matrix of this shape.
template <class T, class Backend>
void check_packed_size(const char* op, const basic_stream<Backend>& s, const spec& storage,
                       const dims<2>& shape) {
    const index_t needed = packed_size<T>(queue_of(s), shape[0], shape[1]);
    if (storage.count != needed || !storage.is_contiguous())
        fail(op, "packed weights of ", shape, " are ", needed, " contiguous elements, not ",
             storage.shape());
}

template <class Backend, class T>
void run(const op::pack&, const basic_stream<Backend>& s, const typed_view<T>& storage,
         const typed_view<const T>& w) {
    check_packed_size<T>("pack", s, storage, {w.extent(0), w.extent(1)});
    pack_matrix(queue_of(s), storage.elements(), matrix_of(as_matrix(s, w)), w.extent(0),
                w.extent(1));
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(DENSE, pack);

namespace tessel::detail {

/// The size of `op::pack`'s storage. The library has it, as finding it would compile the kernels.
template <class Backend>
index_t packed_elements(const basic_stream<Backend>& s, dtype type, const dims<2>& shape) {
    const auto size_for = [&]<class T>(T) {
        return packed_size<T>(queue_of(s), shape[0], shape[1]);
    };
    return type == dtype::f64    ? size_for(double{})
           : type == dtype::bf16 ? size_for(bfloat16{})
           : type == dtype::f16  ? size_for(half{})
                                 : size_for(float{});
}

#if TESSEL_COMPILES(DENSE)
TESSEL_EXTERN_DENSE template index_t packed_elements(const stream&, dtype, const dims<2>&);
#endif

} // namespace tessel::detail

namespace tessel::inline TESSEL_BUILD {

/// Prepares [in, out] weights for reuse. For PyTorch's [out, in], pass `transpose(w)`.
template <class Backend, viewable W>
packed<value_t<const W>, Backend> pack(const basic_stream<Backend>& s, const W& w) {
    using T = value_t<const W>;

    static_assert(real<T> && rank_v<const W> == 2, "pack takes a matrix of a floating-point type");
    buffer<T, Backend> storage(s, packed_size<T>(queue_of(s), w.extent(0), w.extent(1)));
    detail::call(op::pack{}, s, storage, w);
    return {std::move(storage), w.shape()};
}

} // namespace tessel::inline TESSEL_BUILD
