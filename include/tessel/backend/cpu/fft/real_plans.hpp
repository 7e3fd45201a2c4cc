// Transforms between n real numbers and the first n / 2 + 1 bins of their spectrum. The inverse
// direction goes to the real numbers.
#pragma once

#include <tessel/backend/cpu/fft/plan.hpp>
#include <tessel/backend/cpu/fft/tables.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// An even length. The real numbers are read as half as many complex ones; see `untangle_row`.
class even_real_plan final : public plan {
public:
    /// `inner` transforms rows of `length / 2` points.
    TESSEL_OUTLINE even_real_plan(index_t length, plan_ptr inner)
        : plan(inner->kernels), half_(length / 2), stride_(buffer_stride(half_ * kernels.size)),
          factors_(half_ / 2 + 1, kernels.size), inner_(std::move(inner)) {
        const unit_roots roots(length);
        for (index_t k = 0; k <= half_ / 2; ++k) {
            const exact_root z = roots(k);
            factors_.set(k, {-z.sine, z.cosine});
        }
        table_bytes = factors_.bytes();
        build_on(*inner_, inner_->group * stride_);
    }

    void run(const line_batch& b) const override {
        const byte_rows spectra{b.scratch, stride_};
        std::byte* const scratch = spectra[group];
        const lookahead reads{b.ahead.read, 0}, writes{0, b.ahead.write};
        for (index_t first = 0; first < b.count; first += group) {
            const index_t count = std::min(group, b.count - first);
            const byte_rows from = b.from.from(first), to = b.to.from(first);
            if (!b.inverse)
                inner_->run({spectra, from, count, false, 1, scratch, b.threads, reads});
            for (index_t i = 0; i < count; ++i) {
                run_along(kernels.untangle,
                          {b.inverse ? spectra[i] : to[i], b.inverse ? from[i] : spectra[i],
                           factors_.at(0), half_, b.scale, b.inverse, b.inverse ? reads : writes},
                          half_ / 2 + 1, b.threads);
            }
            if (b.inverse) inner_->run({to, spectra, count, true, 1, scratch, b.threads, writes});
        }
    }

private:
    index_t half_;
    index_t stride_;
    table factors_;
    plan_ptr inner_;
};

/// An odd length, through a complex transform of the same length. Two lines could share one, but
/// the rounding errors and the NaNs of each would then reach the other.
class odd_real_plan final : public plan {
public:
    odd_real_plan(index_t length, plan_ptr inner)
        : plan(inner->kernels), length_(length), stride_(buffer_stride(length * kernels.size)),
          inner_(std::move(inner)) {
        build_on(*inner_, 2 * inner_->group * stride_);
    }

    void run(const line_batch& b) const override {
        const byte_rows source{b.scratch, stride_}, results = source.from(group);
        const bool is_float = kernels.size == 2 * sizeof(float);
        const auto widen = is_float ? widen_line<float> : widen_line<double>;
        const auto narrow = is_float ? narrow_line<float> : narrow_line<double>;
        for (index_t first = 0; first < b.count; first += group) {
            const index_t count = std::min(group, b.count - first);
            for (index_t i = 0; i < count; ++i)
                widen(source[i], b.from[first + i], length_, b.inverse);
            inner_->run(
                {results, source, count, b.inverse, b.scale, results[group], b.threads, {}});
            for (index_t i = 0; i < count; ++i)
                narrow(b.to[first + i], results[i], length_, b.inverse);
        }
    }

private:
    /// Makes `length` complex numbers from real ones, or from half a spectrum.
    template <class T>
    static void widen_line(void* target, const void* source, index_t length, bool is_spectrum) {
        T* const to = static_cast<T*>(target);
        const T* const from = static_cast<const T*>(source);
        for (index_t k = 0; k < (is_spectrum ? 1 : length); ++k) {
            to[2 * k] = from[k];
            to[2 * k + 1] = 0;
        }
        for (index_t k = 1; is_spectrum && 2 * k < length; ++k) {
            to[2 * k] = to[2 * (length - k)] = from[2 * k];
            to[2 * k + 1] = from[2 * k + 1];
            to[2 * (length - k) + 1] = -from[2 * k + 1];
        }
    }

    /// Keeps the real parts, or half of the spectrum.
    template <class T>
    static void narrow_line(void* target, const void* source, index_t length, bool is_signal) {
        T* const to = static_cast<T*>(target);
        const T* const from = static_cast<const T*>(source);
        if (is_signal) {
            for (index_t k = 0; k < length; ++k) to[k] = from[2 * k];
        } else {
            std::copy_n(from, length + 1, to);
            to[1] = 0; // Bluestein's method leaves a rounding error there
        }
    }

    index_t length_;
    index_t stride_;
    plan_ptr inner_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
