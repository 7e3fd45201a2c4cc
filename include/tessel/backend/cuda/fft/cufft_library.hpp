// cuFFT as an `fft_library`, which this header installs. A plan owns no work area: each call gives
// it scratch from the calling stream's pool, so all the streams of a device can share it.
#pragma once

#include <tessel/backend/cuda/fft/fft_library.hpp>
#include <tessel/backend/shared/plan_cache.hpp>

#include <cufft.h>

namespace tessel::detail::gpu {

inline void check_status(const char* op, cufftResult status) {
    if (status == CUFFT_SUCCESS) return;
    if (status == CUFFT_ALLOC_FAILED) fail<out_of_memory>(op, "cuFFT has no memory for a plan");
    fail<device_error>(op, "cuFFT failed with status ", static_cast<int>(status));
}

class cufft_plan {
public:
    struct key {
        int device;
        fft_shape shape;

        bool operator==(const key&) const = default;
    };

    /// cuFFT does not tell the size of a plan's tables, so only the number of plans is bounded.
    static constexpr index_t table_bytes = 0;

    /// Nothing advances it. A graph that depends on it keeps the plan alive.
    revision lifetime;

    explicit cufft_plan(const key& wanted) : handle_(wanted.device), shape_(wanted.shape) {
        const relaxed_capture_mode allow_allocation;
        check_status("fft", cufftCreate(&handle_.value));
        handle_.is_made = true;
        check_status("fft", cufftSetAutoAllocation(handle_.value, 0));
        long long lengths[fft_shape::most_axes];
        std::copy(shape_.lengths.begin(), shape_.lengths.end(), lengths);
        // Without `embed`, cuFFT ignores the stride and the distance, and takes dense arrays.
        long long* const embed = shape_.batch_is_innermost ? lengths : nullptr;
        const long long stride = shape_.batch_is_innermost ? shape_.batch : 1;
        check_status("fft",
                     cufftMakePlanMany64(handle_.value, shape_.rank, lengths, embed, stride, 1,
                                         embed, stride, 1, type(), shape_.batch, &work_bytes_));
    }

    void run(queue& q, void* y, void* x, bool inverse) {
        const auto work = work_bytes_ > 0 ? q.allocate(work_bytes_) : nullptr;
        const std::lock_guard lock(mutex_); // the handle carries the stream and the work area
        check_status("fft", cufftSetStream(handle_.value, q.native()));
        if (work) check_status("fft", cufftSetWorkArea(handle_.value, work->data));
        check_status("fft", execute(y, x, inverse ? CUFFT_INVERSE : CUFFT_FORWARD));
    }

private:
    struct owned_handle {
        int device;
        cufftHandle value = 0;
        bool is_made = false;

        explicit owned_handle(int on) : device(on) {}
        owned_handle(const owned_handle&) = delete;
        owned_handle& operator=(const owned_handle&) = delete;

        ~owned_handle() {
            if (!is_made) return;
            const device_guard guard(device);
            const relaxed_capture_mode allow_freeing;
            cufftDestroy(value);
        }
    };

    cufftType type() const {
        if (shape_.kind == fft_kind::from_real) return shape_.is_double ? CUFFT_D2Z : CUFFT_R2C;
        if (shape_.kind == fft_kind::to_real) return shape_.is_double ? CUFFT_Z2D : CUFFT_C2R;
        return shape_.is_double ? CUFFT_Z2Z : CUFFT_C2C;
    }

    cufftResult execute(void* y, void* x, int direction) const {
        const auto singles = [](void* p) { return static_cast<cufftComplex*>(p); };
        const auto doubles = [](void* p) { return static_cast<cufftDoubleComplex*>(p); };
        const cufftHandle plan = handle_.value;
        switch (type()) {
        case CUFFT_R2C: return cufftExecR2C(plan, static_cast<float*>(x), singles(y));
        case CUFFT_D2Z: return cufftExecD2Z(plan, static_cast<double*>(x), doubles(y));
        case CUFFT_C2R: return cufftExecC2R(plan, singles(x), static_cast<float*>(y));
        case CUFFT_Z2D: return cufftExecZ2D(plan, doubles(x), static_cast<double*>(y));
        case CUFFT_C2C: return cufftExecC2C(plan, singles(x), singles(y), direction);
        default: return cufftExecZ2Z(plan, doubles(x), doubles(y), direction);
        }
    }

    owned_handle handle_;
    fft_shape shape_;
    std::size_t work_bytes_ = 0;
    std::mutex mutex_;
};

class cufft_library final : public fft_library {
public:
    void run(queue& q, const fft_shape& shape, void* y, void* x, bool inverse) const override {
        const auto plan = plan_cache<cufft_plan::key, cufft_plan>::find(
            {q.device(), shape},
            [](const cufft_plan::key& wanted) { return std::make_shared<cufft_plan>(wanted); });
        q.depend_on(std::shared_ptr<const revision>(plan, &plan->lifetime));
        plan->run(q, y, x, inverse);
    }
};

inline const bool cufft_is_installed = [] {
    static constexpr cufft_library library;
    installed_fft_library = &library;
    return true;
}();

} // namespace tessel::detail::gpu
