// Sorting through CUB's radix sort. It cannot sort in place, so an input that is also the output is
// copied first. Floating-point keys are always copied, to make their NaNs sort as on the CPU.
#pragma once

#include <tessel/backend/cuda/algorithms/cub.cuh>
#include <tessel/backend/cuda/launch/map.cuh>
#include <tessel/backend/shared/sort.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cub/device/device_radix_sort.cuh>

#include <memory>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// The type under which CUB knows a key.
template <class Key>
struct cub_key : std::type_identity<Key> {};
template <class Format>
struct cub_key<basic_float16<Format>> : std::type_identity<typename Format::cuda_type> {};

/// Replaces every NaN by the same positive one. CUB orders NaNs by their bits, so negative ones
/// would otherwise come first.
struct with_one_nan {
    template <class T>
    TESSEL_INLINE T operator()(T key) const {
        return is_nan(key) ? not_a_number<T> : key;
    }
};

/// Copies the elements to scratch, and points `from` at the copy. The result owns that memory.
template <class T>
std::shared_ptr<allocation> set_aside(queue& q, const T*& from, index_t count) {
    auto copy = q.allocate(count * sizeof(T));
    check_status("sort", cudaMemcpyAsync(copy->data, from, count * sizeof(T),
                                         cudaMemcpyDeviceToDevice, q.native()));
    from = static_cast<const T*>(copy->data);
    return copy;
}

/// Like `set_aside`, but the copy goes through `with_one_nan`.
template <class T>
std::shared_ptr<allocation> unify_nans(queue& q, const T*& from, index_t count) {
    auto copy = q.allocate(count * sizeof(T));
    const tensor_view<T, 1, cuda> to(static_cast<T*>(copy->data), {count});
    map_elements(q, type_list<T>{}, type_list<T>{}, with_one_nan{},
                 std::array<any_view, 2>{to, tensor_view<const T, 1, cuda>(from, {count})});
    from = to.data();
    return copy;
}

/// A stable sort of `count` > 0 keys. Either array of `out` may be that of `in`.
template <bool Descending, class Key, class Value>
void sort_elements(queue& q, sort_arrays<Key, Value> out, sort_arrays<const Key, const Value> in,
                   index_t count) {
    std::shared_ptr<allocation> key_copy;
    std::shared_ptr<allocation> value_copy;
    if constexpr (real<Key>) {
        key_copy = unify_nans(q, in.keys, count);
    } else if (in.keys == out.keys) {
        key_copy = set_aside(q, in.keys, count);
    }
    if (out.has_values && in.values == out.values) value_copy = set_aside(q, in.values, count);

    using radix = cub::DeviceRadixSort;
    const auto* const from = reinterpret_cast<const typename cub_key<Key>::type*>(in.keys);
    auto* const to = reinterpret_cast<typename cub_key<Key>::type*>(out.keys);
    constexpr int bits = 8 * sizeof(Key);
    constexpr bool pairs = sort_arrays<Key, Value>::has_values;
    call_cub(q, "sort", [&](void* scratch, std::size_t& bytes) {
        if constexpr (pairs && Descending) {
            return radix::SortPairsDescending(scratch, bytes, from, to, in.values, out.values,
                                              count, 0, bits, q.native());
        } else if constexpr (pairs) {
            return radix::SortPairs(scratch, bytes, from, to, in.values, out.values, count, 0, bits,
                                    q.native());
        } else if constexpr (Descending) {
            return radix::SortKeysDescending(scratch, bytes, from, to, count, 0, bits, q.native());
        } else {
            return radix::SortKeys(scratch, bytes, from, to, count, 0, bits, q.native());
        }
    });
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
