// The elementwise kernel: 16 bytes at a time where the layout allows, else element by element.
#pragma once

#include <tessel/backend/cuda/launch/divisor.cuh>
#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/core/element.hpp>
#include <tessel/core/layout.hpp>
#include <tessel/core/values.hpp>

#include <algorithm>
#include <array>
#include <bit>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <std::size_t Operands>
struct map_layout {
    index_t count;
    index_t packed_count; // elements before this position are moved in packs
    int rank;
    divisor extents[max_rank]; // the innermost axis first
    index_t strides[max_rank][Operands];
    void* data[Operands];

    /// Adds each operand's offset for the element at `position`.
    __device__ void locate(index_t position, index_t (&offsets)[Operands]) const {
        const auto advance = [&](int axis, index_t index) {
#pragma unroll
            for (std::size_t i = 0; i < Operands; ++i) offsets[i] += index * strides[axis][i];
        };
        if (rank == 1) return advance(0, position);
#pragma unroll 1
        for (int axis = 0; axis + 1 < rank; ++axis) advance(axis, extents[axis].divide(position));
        advance(rank - 1, position);
    }
};

template <class T, int Width>
struct alignas(Width > 1 ? Width * sizeof(T) : alignof(T)) pack {
    T items[Width];
};

/// The runtime's vector type of this size, which is sure to move in one instruction.
template <std::size_t Bytes>
using word_t = std::conditional_t<
    Bytes == 16, uint4,
    std::conditional_t<
        Bytes == 8, uint2,
        std::conditional_t<Bytes == 4, std::uint32_t,
                           std::conditional_t<Bytes == 2, std::uint16_t, std::uint8_t>>>>;

template <int Width, class T>
__device__ pack<T, Width> load_pack(const T* from, index_t stride) {
    pack<T, Width> loaded;
    if constexpr (Width > 1) {
        if (stride != 0) {
            const auto word = *reinterpret_cast<const word_t<sizeof loaded>*>(from);
            memcpy(&loaded, &word, sizeof loaded);
            return loaded;
        }
    }
    const T repeated = *from;
#pragma unroll
    for (T& item : loaded.items) item = repeated;
    return loaded;
}

template <class T, int Width>
__device__ void store_pack(T* to, const pack<T, Width>& items) {
    if constexpr (Width > 1) {
        word_t<sizeof items> word;
        memcpy(&word, &items, sizeof word);
        *reinterpret_cast<decltype(word)*>(to) = word;
    } else {
        *to = items.items[0];
    }
}

template <class F, class Outputs, class Inputs>
struct map_body;

template <class F, class... Out, class... In>
struct map_body<F, type_list<Out...>, type_list<In...>> {
    static constexpr std::size_t outputs = sizeof...(Out);
    static constexpr std::size_t widest = std::max({sizeof(Out)..., sizeof(In)...});
    static constexpr bool packs = widest <= 16 && (std::has_single_bit(sizeof(Out)) && ...) &&
                                  (std::has_single_bit(sizeof(In)) && ...);
    static constexpr int width = packs ? 16 / widest : 1;
    using output_indices = std::index_sequence_for<Out...>;
    using input_indices = std::index_sequence_for<In...>;
    using layout = map_layout<outputs + sizeof...(In)>;

    template <int Width, std::size_t... O, std::size_t... Input>
    __device__ static void apply(const F& f, const layout& l, index_t position,
                                 std::index_sequence<O...>, std::index_sequence<Input...>) {
        index_t offsets[outputs + sizeof...(In)] = {};
        l.locate(position, offsets);
        [[maybe_unused]] const values<pack<In, Width>...> in{load_pack<Width>(
            static_cast<const In*>(l.data[outputs + Input]) + offsets[outputs + Input],
            l.strides[0][outputs + Input])...};
        values<pack<Out, Width>...> out;
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            const auto result = f(compute_t<In>(get<Input>(in).items[i])...);
            ((get<O>(out).items[i] = convert<Out>(result_for<O, outputs>(result))), ...);
        }
        (store_pack(static_cast<Out*>(l.data[O]) + offsets[O], get<O>(out)), ...);
    }
};

template <class Body, class F>
__global__ void map_kernel(TESSEL_GRID_CONSTANT typename Body::layout l, const F f) {
    constexpr int width = Body::width;
    constexpr typename Body::output_indices outputs;
    constexpr typename Body::input_indices inputs;
    if constexpr (width > 1) {
#pragma unroll 1
        for (index_t i = global_thread() * width; i < l.packed_count; i += grid_threads() * width) {
            Body::template apply<width>(f, l, i, outputs, inputs);
        }
    }
#pragma unroll 1
    for (index_t i = l.packed_count + global_thread(); i < l.count; i += grid_threads()) {
        Body::template apply<1>(f, l, i, outputs, inputs);
    }
}

/// Whether `r` can be moved in aligned packs of `width`, or repeats one element along its rows.
inline bool moves_in_packs(const any_view& r, int width) {
    if (r.rank > 1 && r.inner().extent % width != 0) return false;
    if (r.inner().stride != 1) return r.inner().stride == 0;
    return r.address() % (width * r.element_size) == 0 &&
           std::all_of(r.axes, r.axes + r.rank - 1,
                       [=](const axis_layout& axis) { return axis.stride % width == 0; });
}

/// outputs = f(inputs) for equally shaped, non-empty `operands`, the outputs first.
template <class F, class... Out, class... In, std::size_t Count>
void map_elements(queue& q, type_list<Out...>, type_list<In...>, const F& f,
                  std::array<any_view, Count> operands) {
    using body = map_body<F, type_list<Out...>, type_list<In...>>;
    simplify(operands);
    typename body::layout l{};
    l.count = operands[0].count;
    l.rank = operands[0].rank;
    l.packed_count = body::width > 1 ? l.count / body::width * body::width : 0;
    for (std::size_t i = 0; i < Count; ++i) {
        l.data[i] = operands[i].data;
        if (!moves_in_packs(operands[i], body::width)) l.packed_count = 0;
        for (int axis = 0; axis < l.rank; ++axis)
            l.strides[axis][i] = operands[i].axes[l.rank - 1 - axis].stride;
    }
    for (int axis = 0; axis + 1 < l.rank; ++axis)
        l.extents[axis] = divisor(operands[0].axes[l.rank - 1 - axis].extent);
    const index_t items = std::max(l.packed_count / body::width, l.count - l.packed_count);
    launch_over<map_kernel<body, F>>(q, items, l, f);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
