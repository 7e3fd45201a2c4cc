// The launch on which pooling, resizing and the norms over channels are written, once for both back
// ends. Images are dense and channels-last, and all the channels of a pixel are treated alike.
//
// A kernel takes a cursor and a pixel, and loops `for (; lanes.any(); lanes.next())`. The CPU's
// cursor steps through all the channels, a SIMD vector at a time. A GPU thread's has one step, of
// 16 bytes. A cursor offers:
//
//   values, positions    a number, with + - and *, or an integer for each channel of the step
//   all(x), all_at(i)    those two with the same number in each lane
//   load(p), store(p, x) the step's channels of the pixel that starts at p, of any element type
//   keep_larger(best, where, x, i)   takes x and i in the lanes where x is larger, or is NaN
//   only_at(x, where, i)             x in the lanes where `where` is i, and 0 in the others
#pragma once

#include <tessel/backend/cpu/launch/pixels.hpp>
#include <tessel/core/branchless.hpp>
#include <tessel/runtime/element_group.hpp>
#include <tessel/runtime/staging.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/launch/for_each.cuh>
#endif

namespace tessel::detail::inline TESSEL_BUILD {

/// The pixels of x [N, C, spatial...], which has at most three spatial axes.
inline pixel_grid pixels_of(const spec& x) {
    pixel_grid grid{x.extent(0), {1, 1, 1}, x.extent(1)};
    for (int axis = 2; axis < x.rank; ++axis) grid.extents[axis + 3 - x.rank] = x.extent(axis);
    return grid;
}

/// `x` as dense channels-last elements. It may be absent.
template <class Backend, class T>
staged<T, Backend> as_pixels(const basic_stream<Backend>& s, const typed_view<T>& x) {
    return as_flat(s, x.present() ? with_axis_last(x, 1) : x);
}

/// A GPU thread's cursor.
template <class T, int Size>
class thread_lanes {
public:
    struct values : element_group<T, Size> {
        TESSEL_INLINE friend values operator+(values a, const values& b) {
            for (int i = 0; i < Size; ++i) a[i] += b[i];
            return a;
        }
        TESSEL_INLINE friend values operator-(values a, const values& b) {
            for (int i = 0; i < Size; ++i) a[i] -= b[i];
            return a;
        }
        TESSEL_INLINE friend values operator*(values a, const values& b) {
            for (int i = 0; i < Size; ++i) a[i] *= b[i];
            return a;
        }
        TESSEL_INLINE T& operator[](int i) { return element_group<T, Size>::values[i]; }
        TESSEL_INLINE T operator[](int i) const { return element_group<T, Size>::values[i]; }
    };
    using positions = element_group<int, Size>;

    TESSEL_INLINE thread_lanes(index_t group, index_t channels)
        : first_(group * Size), count_(channels - first_) {}

    TESSEL_INLINE bool any() const { return !is_done_; }
    TESSEL_INLINE void next() { is_done_ = true; }

    TESSEL_INLINE static values all(T x) {
        values same;
        for (int i = 0; i < Size; ++i) same[i] = x;
        return same;
    }

    TESSEL_INLINE static positions all_at(int position) {
        positions same;
        for (int& one : same.values) one = position;
        return same;
    }

    template <class E>
    TESSEL_INLINE auto load(const E* channels) const {
        const auto group = element_group<compute_t<E>, Size>::load(channels + first_, count_);
        if constexpr (std::integral<E>) {
            return converted<int>(group);
        } else {
            return values{group};
        }
    }

    template <class E, class From>
    TESSEL_INLINE void store(E* channels, const element_group<From, Size>& x) const {
        converted<compute_t<E>>(x).store(channels + first_, count_);
    }

    TESSEL_INLINE static void keep_larger(values& best, positions& where, const values& x,
                                          int position) {
        for (int i = 0; i < Size; ++i) {
            const bool wins = x[i] > best[i] || is_nan(x[i]);
            best[i] = wins ? x[i] : best[i];
            where.values[i] = wins ? position : where.values[i];
        }
    }

    TESSEL_INLINE static values only_at(values x, const positions& where, int position) {
        for (int i = 0; i < Size; ++i) x[i] = where.values[i] == position ? x[i] : 0;
        return x;
    }

private:
    template <class To, class From>
    TESSEL_INLINE static element_group<To, Size> converted(const element_group<From, Size>& x) {
        element_group<To, Size> result;
        for (int i = 0; i < Size; ++i) result.values[i] = static_cast<To>(x.values[i]);
        return result;
    }

    index_t first_;
    index_t count_;
    bool is_done_ = false;
};

template <class E, class Kernel>
struct pixel_thread {
    static constexpr int group_size = 16 / sizeof(E);

    Kernel kernel;
    index_t channels;

    TESSEL_INLINE void operator()(index_t sample, index_t depth, index_t row, index_t column,
                                  index_t group) const {
        kernel(thread_lanes<compute_t<E>, group_size>(group, channels),
               pixel{sample, depth, row, column});
    }
};

/// Runs `kernel` on each pixel of `grid`. `E` is the images' element type, and `cost` is about how
/// many pixels one call reads.
template <class E, class Backend, class Kernel>
void for_each_pixel(const basic_stream<Backend>& s, const pixel_grid& grid, index_t cost,
                    const Kernel& kernel) {
    if (grid.samples * grid.pixels_per_sample() == 0 || grid.channels == 0) return;
    if constexpr (std::same_as<Backend, cpu>) {
        host::visit_pixels<compute_t<E>>(queue_of(s), grid, cost, kernel);
    } else {
        using thread = pixel_thread<E, Kernel>;
        const dims space(grid.samples, grid.extents[0], grid.extents[1], grid.extents[2],
                         ceil_div(grid.channels, thread::group_size));
        for_each_index(queue_of(s), space, cost, thread{kernel, grid.channels});
    }
}

/// Calls `f(i)` for each i below `count`, to prepare a kernel's small tables. Unlike `for_each`, it
/// is not vectorised, and so not compiled for each instruction set.
template <class Backend, class F>
void for_each_entry(const basic_stream<Backend>& s, index_t count, index_t cost, const F& f) {
    if (count == 0) return;
    if constexpr (std::same_as<Backend, cpu>) {
        queue_of(s).submit([=] {
            host::parallel_ranges(count, ceil_div(host::task_elements, cost),
                                  [&](index_t begin, index_t end) {
                                      for (index_t i = begin; i < end; ++i) f(i);
                                  });
        });
    } else {
        for_each_index(queue_of(s), dims<1>{count}, cost, f);
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD
