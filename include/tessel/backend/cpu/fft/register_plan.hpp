// Complex transforms of rows whose length is a power of two, and so short that they fit in the
// vector registers.
#pragma once

#include <tessel/backend/cpu/fft/plan.hpp>
#include <tessel/backend/cpu/fft/tables.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

class register_plan final : public plan {
public:
    /// The kernel for this length, or null if there is none.
    static const kernel_set::register_kernel* find(const kernel_set& set, index_t length) {
        for (const auto& kernel : set.in_registers) {
            if (kernel.length == length) return &kernel;
        }
        return nullptr;
    }

    /// `set` has the kernel that runs. It is `owner`, or a narrower set.
    TESSEL_OUTLINE register_plan(const kernel_set& owner, const kernel_set& set, index_t length)
        : plan(owner), kernel_(*find(set, length)), angles_(2 * (length - set.lanes), set.size) {
        const unit_roots roots(length);
        for (index_t row = 1; row < length / set.lanes; ++row) {
            for (index_t lane = 0; lane < set.lanes; ++lane) {
                const exact_root z = roots(row * lane);
                angles_.set((2 * row - 2) * set.lanes + lane, {z.cosine, z.cosine});
                angles_.set((2 * row - 1) * set.lanes + lane, {z.sine, z.sine});
            }
        }
        table_bytes = angles_.bytes();
        // A real transform makes a call for each group, and keeps the group's spectra in L1.
        group = 4096 / (length * set.size);
    }

    void run(const line_batch& b) const override {
        const register_operands operands{angles_.at(0), beyond(b.from.data, b.ahead.read), b.scale,
                                         b.inverse};
        kernel_.run(b.to, b.from, b.count, &operands);
    }

private:
    kernel_set::register_kernel kernel_;
    table angles_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
