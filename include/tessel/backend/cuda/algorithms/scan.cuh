// Prefix sums through CUB's single-pass scan (decoupled look-back). Iterators convert between the
// element types and the accumulator's type, so there is no extra pass.
#pragma once

#include <tessel/backend/cuda/algorithms/cub.cuh>

#include <cub/device/device_scan.cuh>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/iterator/transform_output_iterator.h>

#include <optional>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class To, class From>
struct converter {
    TESSEL_INLINE To operator()(const From& value) const { return convert<To>(value); }
};

template <class T, class In>
auto read_as(const In* x) {
    if constexpr (std::same_as<T, In>) {
        return x;
    } else {
        return thrust::make_transform_iterator(x, converter<T, In>{});
    }
}

template <class T, class Out>
auto write_from(Out* out) {
    if constexpr (std::same_as<T, Out>) {
        return out;
    } else {
        return thrust::make_transform_output_iterator(out, converter<Out, T>{});
    }
}

/// An exclusive scan has an `initial` value, and an inclusive one has none. `out` may be `x`.
template <bool Exclusive, class T, class Op, class Out, class In>
void scan_elements(queue& q, Out* out, const In* x, index_t count,
                   const closed_over<T, Op>& combine, const std::optional<T>& initial) {
    const auto from = read_as<T>(x);
    const auto to = write_from<T>(out);
    const auto op = cub_operator(combine);
    const auto length = cub_length("scan", count);
    call_cub(q, "scan", [&](void* scratch, std::size_t& bytes) {
        if constexpr (Exclusive) {
            return cub::DeviceScan::ExclusiveScan(scratch, bytes, from, to, op, *initial, length,
                                                  q.native());
        } else {
            return cub::DeviceScan::InclusiveScan(scratch, bytes, from, to, op, length, q.native());
        }
    });
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
