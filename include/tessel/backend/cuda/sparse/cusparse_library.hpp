// cuSPARSE as a `sparse_library`, which this header installs. Each device has one handle. A handle
// carries a stream, so one call uses it at a time. Descriptors live on the host and last for one
// call. The workspace is scratch from the stream's pool, and so is never given to `preprocess`.
#pragma once

#include <tessel/backend/cuda/sparse/sparse_library.hpp>

#include <cusparse.h>

#include <map>
#include <memory>
#include <mutex>

namespace tessel::detail::gpu {

class cusparse_library final : public sparse_library {
public:
    void prepare(queue& q) const override { state_of(q); }
    void multiply(queue& q, const csr_product<float>& p) const override { run(q, p, CUDA_R_32F); }
    void multiply(queue& q, const csr_product<double>& p) const override { run(q, p, CUDA_R_64F); }

private:
    static void accept(cusparseStatus_t status) {
        if (status == CUSPARSE_STATUS_SUCCESS) return;
        cudaGetLastError();
        if (status == CUSPARSE_STATUS_ALLOC_FAILED)
            fail<out_of_memory>("matmul", "cuSPARSE is out of memory");
        fail<device_error>("matmul", "cuSPARSE reports ", cusparseGetErrorName(status));
    }

    template <class Handle, auto Destroy>
    struct descriptor {
        Handle handle = nullptr;

        template <class Create, class... Arguments>
        explicit descriptor(Create create, Arguments... arguments) {
            accept(create(&handle, arguments...));
        }
        descriptor(const descriptor&) = delete;
        descriptor& operator=(const descriptor&) = delete;
        ~descriptor() { Destroy(handle); }
    };

    using sparse_matrix = descriptor<cusparseSpMatDescr_t, cusparseDestroySpMat>;
    using dense_vector = descriptor<cusparseDnVecDescr_t, cusparseDestroyDnVec>;
    using dense_matrix = descriptor<cusparseDnMatDescr_t, cusparseDestroyDnMat>;

    template <class T>
    static void run(queue& q, const csr_product<T>& p, cudaDataType type) {
        const sparse_matrix a(cusparseCreateCsr, p.a.rows, p.a.columns, p.a.entries,
                              const_cast<std::int32_t*>(p.a.offsets),
                              const_cast<std::int32_t*>(p.a.indices), const_cast<T*>(p.a.values),
                              CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO,
                              type);
        T* const source = const_cast<T*>(p.x);
        const T one = 1;
        const T zero = 0;
        constexpr cusparseOperation_t plain = CUSPARSE_OPERATION_NON_TRANSPOSE;
        if (p.width == 1) {
            const dense_vector x(cusparseCreateDnVec, p.a.columns, source, type);
            const dense_vector y(cusparseCreateDnVec, p.a.rows, p.y, type);
            // Only this algorithm is promised to give the same bits in every run.
            call(q, cusparseSpMV_bufferSize, cusparseSpMV, plain, &one, a.handle, x.handle, &zero,
                 y.handle, type, CUSPARSE_SPMV_CSR_ALG2);
        } else {
            const dense_matrix x(cusparseCreateDnMat, p.a.columns, p.width, p.width, source, type,
                                 CUSPARSE_ORDER_ROW);
            const dense_matrix y(cusparseCreateDnMat, p.a.rows, p.width, p.width, p.y, type,
                                 CUSPARSE_ORDER_ROW);
            call(q, cusparseSpMM_bufferSize, cusparseSpMM, plain, plain, &one, a.handle, x.handle,
                 &zero, y.handle, type, CUSPARSE_SPMM_CSR_ALG2);
        }
    }

    template <class Measure, class Multiply, class... Arguments>
    static void call(queue& q, Measure measure, Multiply product, Arguments... arguments) {
        device_state& state = state_of(q);
        const std::lock_guard lock(state.mutex);
        accept(cusparseSetStream(state.handle, q.native()));
        std::size_t bytes = 0;
        accept(measure(state.handle, arguments..., &bytes));
        const std::shared_ptr<allocation> workspace = q.allocate(bytes > 0 ? bytes : 1);
        accept(product(state.handle, arguments..., workspace->data));
    }

    struct device_state {
        std::mutex mutex;
        cusparseHandle_t handle = nullptr;

        device_state() {
            const relaxed_capture_mode allow_allocation;
            accept(cusparseCreate(&handle));
        }
    };

    /// The handles are never destroyed, because the CUDA runtime may have shut down by then.
    struct registry {
        std::mutex mutex;
        std::map<int, device_state> devices;

        void trim() noexcept {}
    };

    static device_state& state_of(const queue& q) {
        const device_guard guard(q.device());
        registry& all = immortal<registry>::get();
        const std::lock_guard lock(all.mutex);
        return all.devices[q.device()];
    }
};

inline const bool cusparse_is_installed = [] {
    static constexpr cusparse_library library;
    installed_sparse_library = &library;
    return true;
}();

} // namespace tessel::detail::gpu
