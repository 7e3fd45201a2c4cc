// The loops that combine a block of an elementwise program's results, for a reduction.
#pragma once

#include <tessel/backend/cpu/programs/block_kernels.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// totals[i] = combined(totals[i], values[i])
template <reduction_kind Kind, class T>
struct accumulate_kernel : plain_loops {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(void* totals, const void* values, index_t count) {
        T* const to = static_cast<T*>(totals);
        const T* const from = static_cast<const T*>(values);
        TESSEL_INDEPENDENT
        for (index_t i = 0; i < count; ++i) to[i] = scalar::combined<Kind>(to[i], from[i]);
    }
};

/// Combines each row of `values` into one element of `totals`, which has room for half of them.
template <reduction_kind Kind, class T>
struct fold_rows_kernel : plain_loops {
    static constexpr int partials = 128 / sizeof(T); // two vectors, to hide the latency of a sum

    template <class Isa>
    TESSEL_HOST_INLINE static void run(void* totals, const void* values, tile_shape shape) {
        T* const to = static_cast<T*>(totals);
        const T* from = static_cast<const T*>(values);
        index_t length = shape.columns;
        // Short rows would not fill the vectors. Combining neighbours across the whole tile does.
        for (; length % 2 == 0 && length < 4 * partials && shape.rows > 1; length /= 2, from = to) {
            const index_t pairs = shape.rows * length / 2;
            TESSEL_INDEPENDENT
            for (index_t i = 0; i < pairs; ++i)
                to[i] = scalar::combined<Kind>(from[2 * i], from[2 * i + 1]);
            if (length == 2) return;
        }
        for (index_t row = 0; row < shape.rows; ++row) to[row] = fold(from + row * length, length);
    }

    TESSEL_HOST_INLINE static T fold(const T* from, index_t length) {
        T total = from[0];
        index_t done = 1;
        if (length >= partials) {
            T lanes[partials];
            for (int i = 0; i < partials; ++i) lanes[i] = from[i];
            done = partials;
            // A minimum or maximum that keeps NaN has several times the latency of a sum. So values
            // are combined in pairs before they meet the running ones.
            if constexpr (Kind == reduction_kind::min || Kind == reduction_kind::max) {
                for (; done + 2 * partials <= length; done += 2 * partials) {
                    for (int i = 0; i < partials; ++i) {
                        const T pair =
                            scalar::combined<Kind>(from[done + i], from[done + partials + i]);
                        lanes[i] = scalar::combined<Kind>(lanes[i], pair);
                    }
                }
            }
            for (; done + partials <= length; done += partials) {
                for (int i = 0; i < partials; ++i)
                    lanes[i] = scalar::combined<Kind>(lanes[i], from[done + i]);
            }
            total = fold_halves<partials / 2>(lanes);
        }
        for (; done < length; ++done) total = scalar::combined<Kind>(total, from[done]);
        return total;
    }

    template <int Half>
    TESSEL_HOST_INLINE static T fold_halves(T* lanes) {
        for (int i = 0; i < Half; ++i) lanes[i] = scalar::combined<Kind>(lanes[i], lanes[Half + i]);
        if constexpr (Half == 1) {
            return lanes[0];
        } else {
            return fold_halves<Half / 2>(lanes);
        }
    }
};

struct fold_functions {
    void (*accumulate)(void* totals, const void* values, index_t count);
    void (*fold)(void* totals, const void* values, tile_shape shape);
};

template <reduction_kind Kind, class T>
fold_functions fold_functions_of() {
    constexpr bool is_common = Kind != reduction_kind::product && !complex_number<T> &&
                               !std::same_as<T, std::uint64_t> &&
                               !(Kind == reduction_kind::sum && std::same_as<T, scalar::flag>);
    return {chosen_version<accumulate_kernel<Kind, T>, is_common>(),
            chosen_version<fold_rows_kernel<Kind, T>, is_common>()};
}

inline fold_functions find_fold_functions(reduction_kind kind, dtype lane) {
    return scalar::visit_lane(lane, [kind]<class T>(T) {
        switch (kind) {
        case reduction_kind::sum: return fold_functions_of<reduction_kind::sum, T>();
        case reduction_kind::product: return fold_functions_of<reduction_kind::product, T>();
        case reduction_kind::min: return fold_functions_of<reduction_kind::min, T>();
        default: return fold_functions_of<reduction_kind::max, T>();
        }
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
