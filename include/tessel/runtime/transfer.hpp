// Copies within and between memory spaces.
//
// A call that touches host memory through a `cpu` view or a container has finished with that memory
// when it returns. For copies that overlap other work, use tensors in `memory::pinned`.
#pragma once

#include <tessel/backend/cpu/launch/copy.hpp>
#include <tessel/core/overlap.hpp>
#include <tessel/runtime/op_scope.hpp>
#include <tessel/runtime/tensor.hpp>
#ifdef TESSEL_WITH_CUDA
#include <tessel/backend/cuda/launch/copy.hpp>
#include <tessel/backend/cuda/system/peers.hpp>
#endif
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/launch/copy.cuh>
#endif

#include <iterator>
#include <vector>

namespace tessel::detail::inline TESSEL_BUILD {

/// A container of elements side by side, such as a vector, array or span.
template <class Range>
concept host_range = !viewable<Range> && requires(Range& range) {
    std::data(range);
    std::size(range);
};

#ifdef TESSEL_WITH_CUDA
template <class T, int Rank>
void copy_between_gpus(const op_scope<cuda>& scope, const tensor_view<T, Rank, cuda>& to,
                       const tensor_view<const T, Rank, cuda>& from);
#endif

template <class T, int Rank, class Backend>
void copy_view(const op_scope<Backend>& scope, const tensor_view<T, Rank, Backend>& to,
               const tensor_view<const T, Rank, Backend>& from) {
    scope.use(to.owner());
    scope.use(from.owner());
#ifdef TESSEL_WITH_CUDA
    if constexpr (std::same_as<Backend, cuda>) {
        if (!scope.reaches(to.owner()) || !scope.reaches(from.owner()))
            return copy_between_gpus(scope, to, from);
    }
#endif
    copy_elements<T>(scope.queue(), {to, from});
}

#ifdef TESSEL_WITH_CUDA
/// Room for a contiguous copy of `like`, on the host or on the stream's GPU.
template <class T, int Rank, class Backend>
struct bounce_buffer {
    std::shared_ptr<allocation> memory;
    tensor_view<T, Rank, Backend> view;

    bounce_buffer(queue_t<Backend>& q, const dims<Rank>& shape)
        : memory(q.allocate(shape.count() * sizeof(T))),
          view(static_cast<T*>(memory->data), shape, row_major_strides(shape), memory.get()) {}
};

/// Whether the bus can take this pair in one call, and in rows that are worth a transfer.
inline bool crosses_directly(const gpu::rectangles& r) {
    return r.count() == 1 && (r.height == 1 || r.width >= 64);
}

/// Where it can, a scattered layout is rearranged on the stream's GPU, and crosses in one piece.
template <class T, int Rank>
void copy_between_gpus(const op_scope<cuda>& scope, const tensor_view<T, Rank, cuda>& to,
                       const tensor_view<const T, Rank, cuda>& from) {
    gpu::queue& q = scope.queue();
    const auto device_of = [&](const allocation* block) {
        return scope.reaches(block) ? q.device() : static_cast<const gpu::leased*>(block)->device;
    };
    gpu::connect_peers(device_of(to.owner()), device_of(from.owner()));
    const gpu::rectangles direct({to, from});
    const bool pulls = scope.reaches(to.owner()) && from.is_contiguous();
    const bool pushes = scope.reaches(from.owner()) && to.is_contiguous();
    if (crosses_directly(direct) || !(pulls || pushes)) return copy_rectangles(q, direct);

    const bounce_buffer<T, Rank, cuda> packed(q, from.shape());
    if (pulls) {
        copy_rectangles(q, gpu::rectangles({packed.view, from}));
        copy_elements<T>(q, {to, packed.view});
    } else {
        copy_elements<T>(q, {packed.view, from});
        copy_rectangles(q, gpu::rectangles({to, packed.view}));
    }
}

template <class T, int Rank>
void copy_view(const op_scope<cuda>& scope, const tensor_view<T, Rank, cuda>& to,
               const tensor_view<const T, Rank, cpu>& from) {
    scope.queue().refuse_in_capture("copy");
    if (const gpu::rectangles direct({to, from}); crosses_directly(direct)) {
        scope.use(to.owner());
        copy_rectangles(scope.queue(), direct);
        if (!gpu::is_pageable(from.data())) scope.queue().synchronize();
    } else if (!from.is_contiguous()) {
        host::queue host_queue(0);
        const bounce_buffer<T, Rank, cpu> gathered(host_queue, from.shape());
        copy_elements<T>(host_queue, {gathered.view, from});
        copy_view(scope, to, read_only(gathered.view));
    } else {
        const bounce_buffer<T, Rank, cuda> arrived(scope.queue(), from.shape());
        copy_view(scope, arrived.view, from);
        copy_view(scope, to, read_only(arrived.view));
    }
}

template <class T, int Rank>
void copy_view(const op_scope<cuda>& scope, const tensor_view<T, Rank, cpu>& to,
               const tensor_view<const T, Rank, cuda>& from) {
    scope.queue().refuse_in_capture("copy");
    if (from.owner() != nullptr) scope.queue().wait_for_users(*from.owner());
    if (const gpu::rectangles direct({to, from}); crosses_directly(direct)) {
        copy_rectangles(scope.queue(), direct);
        scope.queue().synchronize();
    } else if (!from.is_contiguous()) {
        const bounce_buffer<T, Rank, cuda> gathered(scope.queue(), from.shape());
        copy_view(scope, gathered.view, from);
        copy_view(scope, to, read_only(gathered.view));
    } else {
        host::queue host_queue(0);
        const bounce_buffer<T, Rank, cpu> arrived(host_queue, from.shape());
        copy_view(scope, arrived.view, from);
        copy_elements<T>(host_queue, {to, arrived.view});
    }
}
#endif

template <class Backend, class T, int Rank, class To, class From>
void checked_copy(const basic_stream<Backend>& s, const char* op,
                  const tensor_view<T, Rank, To>& to, const tensor_view<const T, Rank, From>& from,
                  bool crosses) {
    static_assert(std::same_as<Backend, cuda> ==
                      (std::same_as<To, cuda> || std::same_as<From, cuda>),
                  "a copy that touches GPU memory needs a CUDA stream, and any other a CPU stream");
    if (to.shape() != from.shape() || to.size() != from.size()) {
        fail(op, "the target is ", to.shape(), " but the source is ", from.shape());
    }
    check_output(op, to, {from}, in_place::allowed);
    if (to.empty() || same_elements(to, from)) return;
    const auto pinned = [](const allocation* block) {
        return block != nullptr && block->kind == memory::pinned;
    };
    crosses = crosses || !std::same_as<To, From> || pinned(to.owner()) != pinned(from.owner());
    const op_scope scope(s, op, bytes_of(to, from), transfer{crosses ? bytes_of(to) : 0});
    copy_view(scope, to, from);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// A container's elements as a view of the given shape.
template <detail::host_range Range, int Rank>
auto host_view(Range& range, const dims<Rank>& shape) {
    using T = std::remove_pointer_t<decltype(std::data(range))>;
    const auto size = static_cast<index_t>(std::size(range));
    if (detail::checked_shape<T>("host_view", shape).count() != size) {
        detail::fail("host_view", "the shape ", shape, " does not fit ", size, " elements");
    }
    return tensor_view<T, Rank, cpu>(std::data(range), shape);
}

template <detail::host_range Range, int Rank>
auto host_view(Range& range, const extent (&shape)[Rank]) {
    return host_view(range, detail::to_dims(shape));
}

template <detail::host_range Range>
auto host_view(Range& range) {
    return host_view(range, dims<1>{std::size(range)});
}

/// Copies elements between two views of one shape, in any layouts and memory spaces.
template <class Backend, writable To, viewable From>
void copy(const basic_stream<Backend>& s, To&& to, const From& from) {
    static_assert(std::same_as<value_t<To>, value_t<const From>>,
                  "copy keeps the element type; ts::cast changes it");
    detail::checked_copy(s, "copy", to.view(), detail::read_only(from), false);
}

/// Whether copies between the streams' devices are direct, and not staged through the host.
template <class Backend>
bool copies_directly(const basic_stream<Backend>& a, const basic_stream<Backend>& b) {
#ifdef TESSEL_WITH_CUDA
    if constexpr (std::same_as<Backend, cuda>) {
        if (detail::gpu::connect_peers(a.device(), b.device())) return true;
    }
#endif
    return a.device() == b.device();
}

/// A contiguous copy on the stream's device.
template <class Backend, viewable X>
auto clone(const basic_stream<Backend>& s, const X& x) {
    tensor<value_t<const X>, rank_v<const X>, Backend> result(s, x.shape());
    copy(s, result, x);
    return result;
}

/// A tensor on the stream's device with the elements of a host view.
template <class Backend, viewable X>
auto upload(const basic_stream<Backend>& s, const X& x) {
    static_assert(std::same_as<backend_t<const X>, cpu>, "upload reads host memory; see ts::clone");
    queue_of(s).refuse_in_capture("upload");
    tensor<value_t<const X>, rank_v<const X>, Backend> result(s, x.shape());
    detail::checked_copy(s, "upload", result.view(), detail::read_only(x), true);
    return result;
}

/// A tensor on the stream's device with a container's elements, in row-major order.
template <class Backend, detail::host_range Range, int Rank>
auto upload(const basic_stream<Backend>& s, const Range& range, const dims<Rank>& shape) {
    return upload(s, host_view(range, shape));
}

template <class Backend, detail::host_range Range, int Rank>
auto upload(const basic_stream<Backend>& s, const Range& range, const extent (&shape)[Rank]) {
    return upload(s, host_view(range, shape));
}

template <class Backend, detail::host_range Range>
auto upload(const basic_stream<Backend>& s, const Range& range) {
    return upload(s, host_view(range));
}

/// Waits for the work on `x`, on any stream, and gives its elements in row-major order.
template <class Backend, viewable X>
std::vector<value_t<const X>> download(const basic_stream<Backend>& s, const X& x) {
    using T = value_t<const X>;
    queue_of(s).refuse_in_capture("download");
    // A vector<bool> has no array to copy into.
    std::vector<std::conditional_t<std::same_as<T, bool>, unsigned char, T>> result(x.size());
    const tensor_view<T, rank_v<const X>, cpu> target(reinterpret_cast<T*>(result.data()),
                                                      x.shape());
    detail::checked_copy(s, "download", target, detail::read_only(x), true);
    if constexpr (std::same_as<Backend, cpu>) s.synchronize(); // reports bad indices, as on a GPU
    if constexpr (std::same_as<T, bool>) {
        return {result.begin(), result.end()};
    } else {
        return result;
    }
}

/// Downloads the only element of `x`.
template <class Backend, viewable X>
value_t<const X> item(const basic_stream<Backend>& s, const X& x) {
    if (x.size() != 1) detail::fail("item", "the shape ", x.shape(), " is not one element");
    return download(s, x)[0];
}

/// Sets every byte of the elements to 0. Unlike `fill`, it needs no nvcc.
template <class Backend, writable X>
void zero(const basic_stream<Backend>& s, X&& x) {
    detail::check_output("zero", x.view(), {}, detail::in_place::allowed);
    const detail::op_scope scope(s, "zero", x.view());
    if (!x.empty()) zero_elements<value_t<X>>(scope.queue(), x.view());
}

template <class T, class Backend, int Rank>
tensor<T, Rank, Backend> zeros(const basic_stream<Backend>& s, const dims<Rank>& shape) {
    tensor<T, Rank, Backend> result(s, shape);
    zero(s, result);
    return result;
}

template <class T, class Backend, int Rank>
tensor<T, Rank, Backend> zeros(const basic_stream<Backend>& s, const extent (&shape)[Rank]) {
    return zeros<T>(s, detail::to_dims(shape));
}

} // namespace tessel::inline TESSEL_BUILD
