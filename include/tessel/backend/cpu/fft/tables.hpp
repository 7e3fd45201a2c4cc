// Tables of twiddle factors. The error of a transform is largely theirs, so they are computed in
// long double and rounded once.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

#include <cmath>
#include <cstddef>
#include <memory>
#include <new>
#include <numbers>
#include <vector>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

struct exact_root {
    long double cosine;
    long double sine;
};

/// The roots of unity of one order. Each is the product of two from short tables, which is many
/// times faster than a sine and a cosine.
class unit_roots {
public:
    TESSEL_OUTLINE explicit unit_roots(index_t order) : order_(order) {
        while (order >> shift_ > index_t{1} << shift_) ++shift_;
        const auto add = [&](index_t k) {
            const long double angle = 2 * std::numbers::pi_v<long double> *
                                      static_cast<long double>(k) / static_cast<long double>(order);
            roots_.push_back({std::cos(angle), std::sin(angle)});
        };
        for (index_t k = 0; k < index_t{1} << shift_; ++k) add(k);
        for (index_t k = 0; k < order; k += index_t{1} << shift_) add(k);
    }

    /// The root for k / order of a circle. Those on the axes are exact.
    TESSEL_OUTLINE exact_root operator()(index_t k) const {
        if (k >= order_) k %= order_;
        if (4 * k == order_) return {0, 1};
        if (2 * k == order_) return {-1, 0};
        if (4 * k == 3 * order_) return {0, -1};
        const index_t fine_count = index_t{1} << shift_;
        const exact_root* const all = roots_.data();
        const exact_root &a = all[k & (fine_count - 1)], &b = all[fine_count + (k >> shift_)];
        return {a.cosine * b.cosine - a.sine * b.sine, a.sine * b.cosine + a.cosine * b.sine};
    }

private:
    index_t order_;
    int shift_ = 0;
    std::vector<exact_root> roots_; // the first few, and then every few
};

/// Complex numbers of either precision, aligned to a cache line, and not initialised.
class table {
public:
    table() = default;

    /// `size` is the bytes of one number.
    table(index_t count, index_t size)
        : data_(static_cast<std::byte*>(
              ::operator new(static_cast<std::size_t>(count * size), alignment))),
          size_(size), bytes_(count * size) {}

    std::byte* at(index_t i) const { return data_.get() + i * size_; }
    index_t bytes() const { return bytes_; }

    TESSEL_OUTLINE void set(index_t i, const exact_root& z) const {
        set_part(at(i), z.cosine);
        set_part(at(i) + size_ / 2, z.sine);
    }

    /// Writes one real number at an address within the table.
    void set_part(std::byte* address, long double value) const {
        size_ == 2 * sizeof(float) ? set_as<float>(address, value) : set_as<double>(address, value);
    }

private:
    static constexpr std::align_val_t alignment{cache_line};

    struct release {
        void operator()(std::byte* data) const { ::operator delete(data, alignment); }
    };

    template <class T>
    static void set_as(std::byte* address, long double value) {
        const auto rounded = static_cast<T>(value);
        std::memcpy(address, &rounded, sizeof rounded);
    }

    std::unique_ptr<std::byte, release> data_;
    index_t size_ = 0;
    index_t bytes_ = 0;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
