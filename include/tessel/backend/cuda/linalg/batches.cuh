// Moves matrices between our layouts and cuSOLVER's. A dense row-major matrix is the column-major
// form of its transpose, so a copy is needed only where a routine cannot work on that.
#pragma once

#include <tessel/backend/cuda/launch/for_each.cuh>
#include <tessel/backend/cuda/launch/transpose.cuh>
#include <tessel/backend/cuda/linalg/solver_library.hpp>
#include <tessel/backend/shared/gemm.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD::solvers {

/// Device memory for the work that is queued while this lives.
template <class T>
class temporary {
public:
    temporary(queue& q, index_t count)
        : memory_(count > 0 ? q.allocate(count * sizeof(T)) : nullptr) {}

    T* data() const { return memory_ ? static_cast<T*>(memory_->data) : nullptr; }

private:
    std::shared_ptr<allocation> memory_;
};

template <class T>
__device__ T& element(const matrix<T>& a, index_t batch, index_t row, index_t column) {
    return a.data[batch * a.batch_stride + row * a.row_stride + column * a.column_stride];
}

template <class T>
matrix<const T> transposed(const matrix<const T>& a) {
    return {a.data, a.column_stride, a.row_stride, a.batch_stride};
}

template <class T>
column_major_batch column_major(const T* data, index_t count, index_t rows, index_t columns) {
    return {dtype_of<T>, count, rows, columns, const_cast<T*>(data)};
}

template <class T>
struct copy_element {
    matrix<T> to;
    matrix<const T> from;

    __device__ void operator()(index_t batch, index_t i, index_t j) const {
        element(to, batch, i, j) = element(from, batch, i, j);
    }
};

/// Copies a batch of the given shape to rows that are dense within each matrix.
template <class T>
void copy_to_rows(queue& q, T* to, index_t batch_stride, const matrix<const T>& from,
                  const dims<3>& shape) {
    const auto [count, rows, columns] = shape.values;
    if (from.row_stride != 1 || std::min(rows, columns) < 16) {
        return for_each_index(q, shape, 1, copy_element<T>{{to, columns, 1, batch_stride}, from});
    }
    any_view target(to, spec(dtype_of<T>, {count, rows, columns}), cuda{});
    any_view source(from.data, target, cuda{});
    target.axes[0].stride = batch_stride;
    source.axes[0].stride = from.batch_stride;
    source.axes[2].stride = from.column_stride;
    copy_transposed<T>(q, target, source);
}

template <class T>
void copy_to_rows(queue& q, T* to, const matrix<const T>& from, const dims<3>& shape) {
    copy_to_rows(q, to, shape[1] * shape[2], from, shape);
}

template <class T>
void copy_to_rows(queue& q, T* to, const column_major_batch& from) {
    copy_to_rows(q, to, {static_cast<const T*>(from.data), 1, from.leading, from.stride},
                 {from.count, from.rows, from.columns});
}

/// A column-major copy in scratch.
template <class T>
class working_copy : temporary<T>, public column_major_batch {
public:
    working_copy(queue& q, const matrix<const T>& a, index_t batches, index_t m, index_t n)
        : temporary<T>(q, batches * m * n),
          column_major_batch(column_major(elements(), batches, m, n)) {
        copy_to_rows(q, elements(), transposed(a), {batches, n, m});
    }

    T* elements() const { return temporary<T>::data(); }
};

struct write_address {
    void** addresses;
    std::byte* first;
    index_t stride_bytes;

    __device__ void operator()(index_t i) const { addresses[i] = first + i * stride_bytes; }
};

/// Whether to give NVIDIA's batched routines matrices of this order, or to make a call for each.
/// They are meant for small matrices; the bounds have not been measured on a GPU.
inline bool suits_one_call(index_t batches, index_t n) {
    return batches > 1 && (n <= 128 || (n <= 512 && batches > 16));
}

/// Gives the batch its addresses, which last as long as the result.
inline temporary<void*> list_addresses(queue& q, column_major_batch& a, bool wanted) {
    temporary<void*> list(q, wanted ? a.count : 0);
    a.addresses = list.data();
    if (wanted) {
        const index_t bytes = a.stride * static_cast<index_t>(size_of(a.type));
        for_each_index(q, dims<1>{a.count}, 1,
                       write_address{a.addresses, static_cast<std::byte*>(a.data), bytes});
    }
    return list;
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD::solvers
