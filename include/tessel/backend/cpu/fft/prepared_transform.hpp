// A transform of contiguous arrays whose sweeps and scratch are made once, for any addresses.
#pragma once

#include <tessel/backend/cpu/fft/fft.hpp>

#include <atomic>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

class prepared_transform {
public:
    /// Of the views' addresses, it matters only whether they are equal.
    TESSEL_RARE prepared_transform(const kernel_set& kernels, const fft_problem& p) {
        std::byte stand_in{};
        const any_view spectrum(&stand_in, p.x, cpu{});
        // `for_each_axis` passes on references to these three views, and never copies of them.
        const auto place_of = [&](const any_view& view) {
            return &view == &p.y ? output : &view == &p.x ? input : between;
        };
        for_each_axis(p, spectrum,
                      [&](const any_view& to, const any_view& from, int axis, double scale) {
                          steps_.push_back({sweep(kernels, to, from, axis, p.inverse, scale),
                                            place_of(to), place_of(from)});
                          bytes_ = std::max(bytes_, steps_.back().work.scratch_bytes());
                      });
        spectrum_at_ = bytes_;
        if (needs_spectrum(p)) bytes_ += p.x.bytes();
        if (bytes_ > stack_bytes) scratch_ = table(bytes_, 1);
    }

    /// Gives false, having done nothing, if another thread is using the scratch.
    bool try_run(std::byte* y, std::byte* x) const {
        if (bytes_ <= stack_bytes) {
            alignas(cache_line) std::byte scratch[stack_bytes];
            run(y, x, scratch);
            return true;
        }
        if (is_busy_.exchange(true, std::memory_order_acquire)) return false;
        run(y, x, scratch_.at(0));
        is_busy_.store(false, std::memory_order_release);
        return true;
    }

private:
    enum place { output, input, between };

    struct step {
        sweep work;
        place to;
        place from;
    };

    void run(std::byte* y, std::byte* x, std::byte* scratch) const {
        std::byte* const addresses[] = {y, x, scratch + spectrum_at_};
        for (const step& s : steps_) s.work.run(addresses[s.to], addresses[s.from], scratch);
    }

    std::vector<step> steps_;
    index_t bytes_ = 0; // of scratch, with the spectrum between two axes
    index_t spectrum_at_ = 0;
    table scratch_;
    mutable std::atomic<bool> is_busy_{false};
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
