// The interface to cuSPARSE. It is virtual, so that the compiled library neither includes nor links
// cuSPARSE, and only a program that includes <tessel/sparse.hpp> needs it.
#pragma once

#include <tessel/backend/cuda/system/queue.hpp>
#include <tessel/backend/shared/sparse.hpp>

#include <atomic>

namespace tessel::detail::gpu {

class sparse_library {
public:
    /// Makes the device's handle. That may wait for the device, so it must precede any capture.
    virtual void prepare(queue& q) const = 0;
    virtual void multiply(queue& q, const csr_product<float>& product) const = 0;
    virtual void multiply(queue& q, const csr_product<double>& product) const = 0;

protected:
    ~sparse_library() = default;
};

inline std::atomic<const sparse_library*> installed_sparse_library{nullptr};

inline const sparse_library& the_sparse_library() {
    const sparse_library* const library = installed_sparse_library.load();
    if (library == nullptr)
        fail<error>("sparse", "on a GPU, include <tessel/sparse.hpp> and link tessel::cusparse");
    return *library;
}

template <class T>
void multiply_csr(queue& q, const csr_product<T>& product) {
    if (product.a.entries > 0) return the_sparse_library().multiply(q, product);
    const auto bytes = static_cast<std::size_t>(product.a.rows * product.width) * sizeof(T);
    check_status("matmul", cudaMemsetAsync(product.y, 0, bytes, q.native()));
}

} // namespace tessel::detail::gpu
