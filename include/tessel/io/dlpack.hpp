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
#include <optional>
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

/// The element type, which must be `expected` if that is given.
inline dtype checked_type(std::optional<dtype> expected, int code, std::size_t bits, int lanes) {
    std::string found = concat("DLPack's type ", code, " of ", bits, " bits in ", lanes, " lanes");
    for (const dtype_facts& known : dtypes) {
        const auto type = static_cast<dtype>(&known - dtypes);
        if (code != type_code(type) || bits != 8 * known.size || lanes != 1) continue;
        if (type == expected.value_or(type)) return type;
        found = known.name;
    }
    fail("from_dlpack", "expected ", expected ? to_string(*expected) : "a known type",
         ", but found ", found);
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
template <class Managed, class Backend>
struct loan {
    basic_stream<Backend> stream;
    std::shared_ptr<allocation> memory;
    index_t shape[max_rank]{};
    index_t strides[max_rank]{};
    Managed managed{};
};

/// What the caller needs of another library's tensor. By default any will do.
struct demand {
    std::optional<dtype> type = {};
    std::optional<int> rank = {};
    bool writes = false;
};

/// Another library's elements, and the record that gives them back.
struct borrowed {
    any_view elements;
    std::shared_ptr<allocation> record;
};

template <class Described>
spec checked_layout(const Described& given, const demand& wanted) {
    constexpr const char* op = "from_dlpack";
    const dtype type =
        checked_type(wanted.type, given.dtype.code, given.dtype.bits, given.dtype.lanes);
    if (wanted.rank && given.ndim != *wanted.rank)
        fail(op, "expected ", *wanted.rank, " axes, but found ", given.ndim);
    if (given.ndim < 0 || given.ndim > max_rank)
        fail(op, "expected at most 8 axes, but found ", given.ndim);
    const std::span<const index_t> shape(given.shape, static_cast<std::size_t>(given.ndim));
    check_shape(op, shape, static_cast<index_t>(size_of(type)));
    spec layout(type, any_dims(shape));
    for (int axis = 0; axis < layout.rank && given.strides != nullptr && layout.count > 0; ++axis) {
        if (shape[axis] > 1) layout.axes[axis].stride = given.strides[axis]; // others are arbitrary
    }
    return layout;
}

inline namespace TESSEL_BUILD {

template <class Managed, class Backend>
Managed* lend(const basic_stream<Backend>& s, const any_view& x) {
    constexpr const char* op = "to_dlpack";
    if (x.rank == 0 && x.count == 0) fail(op, "the tensor has no memory");
    if (x.read_only && !versioned<Managed>)
        fail(op, "only DLManagedTensorVersioned can say that an array is read-only");
    queue_of(s).refuse_in_capture(op);
    const op_scope scope(s, op, x.bytes(), transfer{});
    scope.use_in_kernel(op, x);
    if (x.owner != nullptr) scope.queue().wait_for_users(*x.owner);
    const device_type place = place_of<Backend>(x.owner);
    if (place == cuda_pinned) s.synchronize(); // consumers read it from the host

    using own_loan = loan<Managed, Backend>;
    auto* const lent = new own_loan{s, x.owner != nullptr ? x.owner->shared_from_this() : nullptr};
    for (int axis = 0; axis < x.rank; ++axis) {
        lent->shape[axis] = x.extent(axis);
        lent->strides[axis] = x.stride(axis);
    }
    Managed& managed = lent->managed;
    managed.manager_ctx = lent;
    managed.deleter = [](Managed* self) { delete static_cast<own_loan*>(self->manager_ctx); };
    if constexpr (versioned<Managed>) {
        managed.version = {major_version, minor_version};
        managed.flags = x.read_only ? read_only_flag : 0;
    }
    auto& described = managed.dl_tensor;
    described.data = x.count == 0 ? nullptr : x.data;
    described.device = {static_cast<decltype(described.device.device_type)>(place),
                        place == on_cuda ? s.device() : 0};
    described.ndim = x.rank;
    described.dtype = {static_cast<std::uint8_t>(type_code(x.type)),
                       static_cast<std::uint8_t>(8 * x.element_size), 1};
    described.shape = lent->shape;
    described.strides = lent->strides;
    return &managed;
}

template <class Backend, class Managed>
borrowed borrow(const basic_stream<Backend>& s, Managed* managed, const demand& wanted) {
    constexpr const char* op = "from_dlpack";
    if (managed == nullptr) fail(op, "the tensor is a null pointer");
    std::shared_ptr<void> keeper(managed, [](Managed* self) {
        if (self->deleter != nullptr) self->deleter(self);
    });
    queue_of(s).refuse_in_capture(op);
    bool is_read_only = false;
    if constexpr (versioned<Managed>) {
        if (managed->version.major != major_version)
            fail(op, "the tensor is of DLPack version ", managed->version.major, ", not 1");
        is_read_only = (managed->flags & read_only_flag) != 0;
    }
    if (is_read_only && wanted.writes) fail(op, "the tensor is read-only; ask for const elements");
    const auto& given = managed->dl_tensor;
    const memory kind = checked_memory(s, given.device.device_type, given.device.device_id);
    const spec layout = dlpack::checked_layout(given, wanted);
    if (given.data == nullptr && layout.count > 0) fail(op, "the tensor has no data");
    void* const data =
        layout.count == 0 ? nullptr : static_cast<char*>(given.data) + given.byte_offset;
    any_view elements(data, layout, Backend{});
    if (elements.address() % size_of(part_type(layout.type)) != 0)
        fail(op, "the elements are not aligned to their size; pass a copy");
    std::shared_ptr<allocation> record = adopt(queue_of(s), data, kind, std::move(keeper));
    elements.owner = record.get();
    elements.read_only = is_read_only;
    return {elements, std::move(record)};
}

} // namespace TESSEL_BUILD
} // namespace detail::dlpack
} // namespace tessel

namespace tessel::inline TESSEL_BUILD {

/// Lends a tensor or view. The library's memory stays until the consumer calls the deleter; your
/// own you must keep. On a GPU, `s` is made to wait for all work on `x`: the consumer works on
/// `s.native()`, or you call `s.synchronize()` first.
template <class Managed, class Backend, viewable X>
[[nodiscard]] Managed* to_dlpack(const basic_stream<Backend>& s, X&& x) {
    static_assert(writable<X> || detail::dlpack::versioned<Managed>,
                  "only DLManagedTensorVersioned can say that a tensor is read-only");
    static_assert(std::same_as<backend_t<X>, Backend>,
                  "an op's tensors must be on its stream's back end; move them with ts::copy");
    any_view elements = x.view();
    elements.type = dtype_of<value_t<X>>; // which refuses a user's type at compile time
    return detail::dlpack::lend<Managed>(s, elements);
}

/// Takes over another library's tensor, also if it then refuses it. `T` must be const if the tensor
/// is read-only. On a GPU the contents must be ready on `s`: give the producer `s.native()`.
template <class T, int Rank, class Backend, class Managed>
dlpack_tensor<T, Rank, Backend> from_dlpack(const basic_stream<Backend>& s, Managed* managed) {
    const auto given = detail::dlpack::borrow(
        s, managed, {dtype_of<std::remove_const_t<T>>, Rank, /*writes=*/!std::is_const_v<T>});
    for (int axis = 0; axis < Rank; ++axis) {
        if (given.elements.stride(axis) < 0)
            detail::fail("from_dlpack", "a stride is negative; pass a contiguous copy");
    }
    return dlpack_tensor<T, Rank, Backend>(
        detail::typed_view<T>(given.elements).template fixed<Rank>(Backend{}));
}

} // namespace tessel::inline TESSEL_BUILD
