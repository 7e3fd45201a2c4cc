// Tensors to and from PyTorch, JAX, CuPy and NumPy through DLPack, without a copy.
//
// `Managed` is DLManagedTensorVersioned or the older DLManagedTensor, from whichever dlpack.h the
// program has. This header includes none, so it cannot clash with the one that PyTorch brings.
#pragma once

#include <tessel/backend/cpu/system/foreign.hpp>
#include <tessel/core/dtype.hpp>
#include <tessel/runtime/op_scope.hpp>
#ifdef TESSEL_WITH_CUDA
#include <tessel/backend/cuda/system/foreign.hpp>
#endif

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

namespace tessel {

/// A view that shares in the ownership of another library's tensor. When the last copy has gone,
/// with any graph that uses it, it waits for the work queued on it and gives the tensor back.
template <class T, int Rank, class Backend = default_backend>
class dlpack_tensor : public tensor_view<T, Rank, Backend> {
public:
    dlpack_tensor() = default;

    /// Takes a share in the allocation that `elements` views.
    explicit dlpack_tensor(const tensor_view<T, Rank, Backend>& elements)
        : tensor_view<T, Rank, Backend>(elements),
          share_(elements.owner() != nullptr ? elements.owner()->shared_from_this() : nullptr) {}

    // There is no move, which would leave a view that owns nothing.
    dlpack_tensor(const dlpack_tensor&) = default;
    dlpack_tensor& operator=(const dlpack_tensor&) = default;

private:
    std::shared_ptr<detail::allocation> share_;
};

namespace detail::dlpack {

// The numbers of DLPack 1.1, the first with FP8.
inline constexpr std::uint32_t major_version = 1;
inline constexpr std::uint32_t minor_version = 1;
inline constexpr std::uint64_t read_only_flag = 1;
enum device_type { on_cpu = 1, on_cuda = 2, cuda_pinned = 3, cuda_managed = 13 };

template <class Managed>
concept versioned = requires(Managed managed) { managed.version.major; };

inline int type_code(dtype type) {
    switch (type) {
    case dtype::i8:
    case dtype::i16:
    case dtype::i32:
    case dtype::i64: return 0;
    case dtype::f16:
    case dtype::f32:
    case dtype::f64: return 2;
    case dtype::bf16: return 4;
    case dtype::c64:
    case dtype::c128: return 5;
    case dtype::boolean: return 6;
    case dtype::e4m3: return 10;
    case dtype::e5m2: return 12;
    default: return 1;
    }
}

inline void check_type(dtype expected, int code, std::size_t bits, int lanes) {
    std::string found = concat("DLPack's type ", code, " of ", bits, " bits in ", lanes, " lanes");
    for (const dtype_facts& known : dtypes) {
        const auto type = static_cast<dtype>(&known - dtypes);
        if (code != type_code(type) || bits != 8 * known.size || lanes != 1) continue;
        if (type == expected) return;
        found = known.name;
    }
    fail("from_dlpack", "expected ", expected, ", but found ", found);
}

/// The kind of memory, if the stream can use it.
template <class Backend>
memory checked_memory(const basic_stream<Backend>& s, int type, int device) {
    if (type == cuda_pinned) return memory::pinned;
    if constexpr (std::same_as<Backend, cpu>) {
        if (type == on_cpu) return memory::device;
    } else {
        if (type == on_cuda && device == s.device()) return memory::device;
        if (type == cuda_managed) return memory::managed;
    }
    const std::string place = type == on_cpu ? "the CPU"
                              : type == on_cuda || type == cuda_managed
                                  ? concat("cuda:", device)
                                  : concat("DLPack's device type ", type);
    fail("from_dlpack", "the tensor is on ", place, ", but the stream is on ", Backend::name, ":",
         s.device());
}

template <class Backend>
device_type place_of(const allocation* block) {
    if (std::same_as<Backend, cpu>) return on_cpu;
    if (block == nullptr || block->kind == memory::device) return on_cuda;
    return block->kind == memory::pinned ? cuda_pinned : cuda_managed;
}

/// What a consumer holds. The stream stays, so that freeing is ordered after the work on it.
template <class Managed, int Rank, class Backend>
struct loan {
    basic_stream<Backend> stream;
    std::shared_ptr<allocation> memory;
    dims<Rank> shape;
    dims<Rank> strides;
    Managed managed{};
};

} // namespace detail::dlpack
} // namespace tessel

namespace tessel::inline TESSEL_BUILD {

/// Lends a tensor or view. The library's memory stays until the consumer calls the deleter; your
/// own you must keep. On a GPU, `s` is made to wait for all work on `x`: the consumer works on
/// `s.native()`, or you call `s.synchronize()` first.
template <class Managed, class Backend, viewable X>
[[nodiscard]] Managed* to_dlpack(const basic_stream<Backend>& s, X&& x) {
    namespace dl = detail::dlpack;
    using T = value_t<X>;
    using loan = dl::loan<Managed, rank_v<X>, Backend>;
    static_assert(writable<X> || dl::versioned<Managed>,
                  "only DLManagedTensorVersioned can say that a tensor is read-only");
    const auto view = x.view();
    if (rank_v<X> == 0 && view.empty()) detail::fail("to_dlpack", "the tensor has no memory");
    queue_of(s).refuse_in_capture("to_dlpack");
    const detail::op_scope scope(s, "to_dlpack", view);
    detail::allocation* const block = view.owner();
    if (block != nullptr) scope.queue().wait_for_users(*block);
    const dl::device_type place = dl::place_of<Backend>(block);
    if (place == dl::cuda_pinned) s.synchronize(); // consumers read it from the host

    auto* const lent = new loan{s, block != nullptr ? block->shared_from_this() : nullptr,
                                view.shape(), view.strides()};
    Managed& managed = lent->managed;
    managed.manager_ctx = lent;
    managed.deleter = [](Managed* self) { delete static_cast<loan*>(self->manager_ctx); };
    if constexpr (dl::versioned<Managed>) {
        managed.version = {dl::major_version, dl::minor_version};
        managed.flags = writable<X> ? 0 : dl::read_only_flag;
    }
    auto& described = managed.dl_tensor;
    described.data = view.empty() ? nullptr : const_cast<T*>(view.data());
    described.device = {static_cast<decltype(described.device.device_type)>(place),
                        place == dl::on_cuda ? s.device() : 0};
    described.ndim = rank_v<X>;
    described.dtype = {static_cast<std::uint8_t>(dl::type_code(dtype_of<T>)), 8 * sizeof(T), 1};
    described.shape = lent->shape.values;
    described.strides = lent->strides.values;
    return &managed;
}

/// Takes over another library's tensor, also if it then refuses it. `T` must be const if the tensor
/// is read-only. On a GPU the contents must be ready on `s`: give the producer `s.native()`.
template <class T, int Rank, class Backend, class Managed>
dlpack_tensor<T, Rank, Backend> from_dlpack(const basic_stream<Backend>& s, Managed* managed) {
    namespace dl = detail::dlpack;
    constexpr const char* op = "from_dlpack";
    if (managed == nullptr) detail::fail(op, "the tensor is a null pointer");
    std::shared_ptr<void> keeper(managed, [](Managed* self) {
        if (self->deleter != nullptr) self->deleter(self);
    });
    queue_of(s).refuse_in_capture(op);
    if constexpr (dl::versioned<Managed>) {
        if (managed->version.major != dl::major_version)
            detail::fail(op, "the tensor is of DLPack version ", managed->version.major, ", not 1");
        if ((managed->flags & dl::read_only_flag) != 0 && !std::is_const_v<T>)
            detail::fail(op, "the tensor is read-only; ask for const elements");
    }
    const auto& given = managed->dl_tensor;
    const memory kind = dl::checked_memory(s, given.device.device_type, given.device.device_id);
    dl::check_type(dtype_of<std::remove_const_t<T>>, given.dtype.code, given.dtype.bits,
                   given.dtype.lanes);
    if (given.ndim != Rank) detail::fail(op, "expected ", Rank, " axes, but found ", given.ndim);

    dims<Rank> shape;
    for (int axis = 0; axis < Rank; ++axis) shape[axis] = given.shape[axis];
    dims<Rank> strides = detail::row_major_strides(detail::checked_shape<T>(op, shape));
    const bool is_empty = shape.count() == 0;
    for (int axis = 0; axis < Rank && given.strides != nullptr && !is_empty; ++axis) {
        if (shape[axis] > 1) strides[axis] = given.strides[axis]; // the others may be anything
        if (strides[axis] < 0) detail::fail(op, "a stride is negative; pass a contiguous copy");
    }
    if (given.data == nullptr && !is_empty) detail::fail(op, "the tensor has no data");
    void* const data = is_empty ? nullptr : static_cast<char*>(given.data) + given.byte_offset;
    if (reinterpret_cast<std::uintptr_t>(data) % alignof(T) != 0)
        detail::fail(op, "the elements are not aligned to their size; pass a copy");
    const auto record = adopt(queue_of(s), data, kind, std::move(keeper));
    return dlpack_tensor<T, Rank, Backend>({static_cast<T*>(data), shape, strides, record.get()});
}

} // namespace tessel::inline TESSEL_BUILD
