// Complex transforms of any length n. As j k = (j^2 + k^2 - (k - j)^2) / 2, a transform is a
// product with the chirp exp(-i pi j^2 / n), a convolution with the chirp's conjugate, and another
// product. The convolution takes two transforms of any length from 2 n - 1 up, so that can be a
// fast one.
#pragma once

#include <tessel/backend/cpu/fft/plan.hpp>
#include <tessel/backend/cpu/fft/tables.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

class bluestein_plan final : public plan {
public:
    /// `inner` transforms rows of `padded` points.
    TESSEL_OUTLINE bluestein_plan(index_t length, index_t padded, plan_ptr inner)
        : plan(inner->kernels), length_(length), padded_(padded),
          stride_(buffer_stride(padded * kernels.size)), chirp_(length, kernels.size),
          response_(padded, kernels.size), inner_(std::move(inner)) {
        const table filter(padded, kernels.size);
        std::memset(filter.at(0), 0, static_cast<std::size_t>(filter.bytes()));
        const unit_roots roots(2 * length);
        for (index_t j = 0, square = 0; j < length;
             square = (square + 2 * j++ + 1) % (2 * length)) {
            const exact_root z = roots(square);
            chirp_.set(j, z);
            filter.set(j, z);
            if (j > 0) filter.set(padded - j, z);
        }
        const table scratch(inner_->scratch_bytes(1), 1);
        inner_->run({{response_.at(0), 0}, {filter.at(0), 0}, 1, false, 1, scratch.at(0), 1, {}});

        table_bytes = chirp_.bytes() + response_.bytes();
        build_on(*inner_, 2 * inner_->group * stride_);
    }

    void run(const line_batch& b) const override {
        const byte_rows points{b.scratch, stride_}, spectra = points.from(group);
        std::byte* const scratch = spectra[group];
        const double scale = b.scale / static_cast<double>(padded_);
        for (index_t first = 0; first < b.count; first += group) {
            const index_t count = std::min(group, b.count - first);
            for (index_t i = 0; i < count; ++i) {
                run_along(kernels.multiply,
                          {points[i], b.from[first + i], chirp_.at(0), length_, 1, b.inverse},
                          length_, b.threads);
                std::memset(points[i] + length_ * kernels.size, 0,
                            static_cast<std::size_t>((padded_ - length_) * kernels.size));
            }
            inner_->run({spectra, points, count, false, 1, scratch, b.threads, {}});
            // The filter is symmetric, so its conjugate has the conjugate response.
            for (index_t i = 0; i < count; ++i) {
                run_along(kernels.multiply,
                          {spectra[i], spectra[i], response_.at(0), padded_, scale, !b.inverse},
                          padded_, b.threads);
            }
            inner_->run({points, spectra, count, true, 1, scratch, b.threads, {}});
            for (index_t i = 0; i < count; ++i) {
                run_along(kernels.multiply,
                          {b.to[first + i], points[i], chirp_.at(0), length_, 1, b.inverse},
                          length_, b.threads);
            }
        }
    }

private:
    index_t length_;
    index_t padded_;
    index_t stride_;
    table chirp_;
    table response_; // the spectrum of the filter
    plan_ptr inner_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
