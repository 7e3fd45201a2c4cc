// How elements move between two views, within or between memory spaces. The functions here are
// templates only over the element type, which chooses the kernels that rearrange a layout. `void`
// stands for elements of any size, which are moved without such kernels.
#pragma once

#include <tessel/backend/cpu/launch/copy.hpp>
#include <tessel/core/any_integer.hpp>
#include <tessel/core/overlap.hpp>
#include <tessel/runtime/op_scope.hpp>
#ifdef TESSEL_WITH_CUDA
#include <tessel/backend/cuda/launch/copy.hpp>
#include <tessel/backend/cuda/system/peers.hpp>
#endif
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/launch/copy.cuh>
#endif

#include <cstdint>
#include <memory>
#include <utility>

namespace tessel::detail::inline TESSEL_BUILD {

/// New memory from a queue, for the elements of `like` in row-major order.
struct scratch_view : any_view {
    std::shared_ptr<allocation> memory;

    template <class Queue>
    scratch_view(Queue& q, const spec& like) : memory(q.allocate(like.bytes())) {
        spec::operator=(like.with_shape(like.shape()));
        data = static_cast<std::byte*>(memory->data);
        owner = memory.get();
        on_gpu = !std::same_as<Queue, host::queue>;
    }
};

/// A copy carries the errors of the op that wrote its source. If no op did, and the whole target is
/// overwritten, then no error is left in it.
inline void pass_on_writer(const any_view& to, const allocation* from) {
    if (to.owner == nullptr) return;
    to.owner->advance_version();
    const caller_id writer =
        from != nullptr ? from->writer.load(std::memory_order_relaxed) : nobody;
    if (writer != nobody || std::cmp_equal(to.bytes(), to.owner->bytes))
        to.owner->writer.store(writer, std::memory_order_relaxed);
}

template <class T>
void move_elements(const op_scope<cpu>& scope, const any_view& to, const any_view& from) {
    scope.use(to.owner);
    scope.use(from.owner);
    copy_elements<T>(scope.queue(), {to, from});
}

#ifdef TESSEL_WITH_CUDA

/// Whether the bus can take this pair in one call, and in rows that are worth a transfer.
inline bool crosses_directly(const gpu::rectangles& r) {
    return r.count() == 1 && (r.height == 1 || r.width >= 64);
}

/// Where it can, a scattered layout is rearranged on the stream's GPU, and crosses in one piece.
template <class T>
void copy_between_gpus(const op_scope<cuda>& scope, const any_view& to, const any_view& from) {
    gpu::queue& q = scope.queue();
    const auto device_of = [&](const allocation* block) {
        return scope.reaches(block) ? q.device() : static_cast<const gpu::leased*>(block)->device;
    };
    gpu::connect_peers(device_of(to.owner), device_of(from.owner));
    const gpu::rectangles direct({to, from});
    const bool pulls = scope.reaches(to.owner) && from.is_contiguous();
    const bool pushes = scope.reaches(from.owner) && to.is_contiguous();
    if (crosses_directly(direct) || !(pulls || pushes)) return copy_rectangles(q, direct);

    const scratch_view packed(q, from);
    if (pulls) {
        copy_rectangles(q, gpu::rectangles({packed, from}));
        copy_elements<T>(q, {to, packed});
    } else {
        copy_elements<T>(q, {packed, from});
        copy_rectangles(q, gpu::rectangles({to, packed}));
    }
}

template <class T>
void copy_on_gpu(const op_scope<cuda>& scope, const any_view& to, const any_view& from) {
    scope.use(to.owner);
    scope.use(from.owner);
    if (!scope.reaches(to.owner) || !scope.reaches(from.owner))
        return copy_between_gpus<T>(scope, to, from);
    copy_elements<T>(scope.queue(), {to, from});
}

template <class T>
void copy_to_gpu(const op_scope<cuda>& scope, const any_view& to, const any_view& from) {
    scope.queue().refuse_in_capture("copy");
    if (const gpu::rectangles direct({to, from}); crosses_directly(direct)) {
        scope.use(to.owner);
        upload_rectangle(scope.queue(), direct);
    } else if (!from.is_contiguous()) {
        host::queue host_queue(0);
        const scratch_view gathered(host_queue, from);
        copy_elements<T>(host_queue, {gathered, from});
        copy_to_gpu<T>(scope, to, gathered);
    } else {
        const scratch_view arrived(scope.queue(), from);
        copy_to_gpu<T>(scope, arrived, from);
        copy_on_gpu<T>(scope, to, arrived);
    }
}

template <class T>
void copy_from_gpu(const op_scope<cuda>& scope, const any_view& to, const any_view& from) {
    scope.queue().refuse_in_capture("copy");
    if (from.owner != nullptr) scope.queue().wait_for_users(*from.owner);
    if (const gpu::rectangles direct({to, from}); crosses_directly(direct)) {
        copy_rectangles(scope.queue(), direct);
        scope.queue().synchronize(from.owner);
    } else if (!from.is_contiguous()) {
        const scratch_view gathered(scope.queue(), from);
        copy_on_gpu<T>(scope, gathered, from);
        pass_on_writer(gathered, from.owner);
        copy_from_gpu<T>(scope, to, gathered);
    } else {
        host::queue host_queue(0);
        const scratch_view arrived(host_queue, from);
        copy_from_gpu<T>(scope, arrived, from);
        copy_elements<T>(host_queue, {to, arrived});
    }
}

template <class T>
void move_elements(const op_scope<cuda>& scope, const any_view& to, const any_view& from) {
    if (!from.on_gpu) return copy_to_gpu<T>(scope, to, from);
    if (!to.on_gpu) return copy_from_gpu<T>(scope, to, from);
    copy_on_gpu<T>(scope, to, from);
}

#endif

/// Checks a copy, and gives whether it has anything to move.
TESSEL_OUTLINE inline bool check_copy(const char* op, const any_view& to, const any_view& from) {
    if (to.shape() != from.shape() || to.count != from.count)
        fail(op, "the target is ", to.shape(), " but the source is ", from.shape());
    check_output(op, to);
    check_apart(op, to, from, in_place::allowed);
    return to.count > 0 && !same_elements(to, from);
}

/// `crosses` makes profiles count the copy as a transfer, even if it stays on the host.
template <class T, class Backend>
void copy_as(const basic_stream<Backend>& s, const char* op, const any_view& to,
             const any_view& from, bool crosses) {
    if (!check_copy(op, to, from)) return;
    const auto pinned = [](const allocation* block) {
        return block != nullptr && block->kind == memory::pinned;
    };
    crosses = crosses || to.on_gpu != from.on_gpu || pinned(to.owner) != pinned(from.owner);
    const op_scope scope(s, op, 2 * to.bytes(), transfer{crosses ? to.bytes() : 0});
    move_elements<T>(scope, to, from);
    pass_on_writer(to, from.owner);
}

template <class T, class Backend>
void zero_as(const basic_stream<Backend>& s, const any_view& x) {
    check_output("zero", x);
    const op_scope scope(s, "zero", x.bytes(), transfer{});
    scope.use_in_kernel("zero", x);
    if (x.count > 0) zero_elements<T>(scope.queue(), x);
    pass_on_writer(x, nullptr);
}

/// Calls `body` with the `std::type_identity` of the type that elements of `x` are moved as.
template <class Body>
void with_word_of(const spec& x, const Body& body) {
    switch (x.type == opaque_dtype ? 0 : x.element_size) {
    case 1: return body(std::type_identity<std::uint8_t>{});
    case 2: return body(std::type_identity<std::uint16_t>{});
    case 4: return body(std::type_identity<std::uint32_t>{});
    case 8: return body(std::type_identity<std::uint64_t>{});
    default: return body(std::type_identity<void>{});
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::detail {

template <class Backend>
void compiled_copy(const basic_stream<Backend>& s, const char* op, const any_view& to,
                   const any_view& from, bool crosses) {
    with_word_of(
        to, [&](auto word) { copy_as<typename decltype(word)::type>(s, op, to, from, crosses); });
}

template <class Backend>
void compiled_zero(const basic_stream<Backend>& s, const any_view& x) {
    with_word_of(x, [&](auto word) { zero_as<typename decltype(word)::type>(s, x); });
}

#if TESSEL_COMPILES(RUNTIME)
TESSEL_EXTERN_RUNTIME template void compiled_copy(const basic_stream<cpu>&, const char*,
                                                  const any_view&, const any_view&, bool);
TESSEL_EXTERN_RUNTIME template void compiled_zero(const basic_stream<cpu>&, const any_view&);
#ifdef TESSEL_BACKEND_CUDA
TESSEL_EXTERN_RUNTIME template void compiled_copy(const basic_stream<cuda>&, const char*,
                                                  const any_view&, const any_view&, bool);
TESSEL_EXTERN_RUNTIME template void compiled_zero(const basic_stream<cuda>&, const any_view&);
#endif
#endif

} // namespace tessel::detail

namespace tessel::detail::inline TESSEL_BUILD {

/// The compiled library has no GPU kernel for a user's type, so a file that can make one does.
template <class T, class Backend>
inline constexpr bool library_moves =
    TESSEL_COMPILES(RUNTIME) &&
    (std::same_as<Backend, cpu> || (std::same_as<Backend, default_backend> &&
                                    (has_dtype<T> || std::is_void_v<T> ||
                                     std::same_as<T, any_integer> || !compiles_kernels<Backend>)));

/// Indices are few, so they are moved as rows of bytes, by the kernels of one type.
template <class Backend>
void copy_integers(const basic_stream<Backend>& s, const char* op, const any_view& to,
                   const any_view& from) {
    any_view pair[] = {to, from};
    merge_axes(pair);
    if (pair[0].rank == max_rank) return copy_as<void>(s, op, to, from, false);
    for (any_view& x : pair) split_into_bytes(x);
    copy_as<std::uint8_t>(s, op, pair[0], pair[1], false);
}

template <class T, class Backend>
void copy_view(const basic_stream<Backend>& s, const char* op, const any_view& to,
               const any_view& from, bool crosses = false) {
    if constexpr (library_moves<T, Backend>) {
        compiled_copy(s, op, to, from, crosses);
    } else if constexpr (std::same_as<T, any_integer>) {
        copy_integers(s, op, to, from);
    } else {
        copy_as<T>(s, op, to, from, crosses);
    }
}

template <class T, class Backend>
void zero_view(const basic_stream<Backend>& s, const any_view& x) {
    if constexpr (library_moves<T, Backend>) {
        compiled_zero(s, x);
    } else {
        zero_as<T>(s, x);
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD
