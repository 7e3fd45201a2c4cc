// Direct convolution, for groups too small to be worth a matrix product. Depthwise convolution is
// the main case: there a thread takes 16 bytes of neighbouring channels at a time. Otherwise it
// takes one output channel, and loops over the inputs of its group. Neighbouring threads take
// neighbouring channels, so loads are coalesced, and the L1 cache serves the taps that overlap.
//
// For the result, a thread keeps the sums of four pixels, which share each weight that it loads.
// For the filter's gradient, it sums three taps over a split of the pixels, which share dy.
#pragma once

#include <tessel/backend/cuda/conv/epilogue.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline bool has_small_groups(const conv_shape& s) {
    return s.groups > 1 &&
           (std::min(s.in_channels, s.out_channels) == 1 || s.in_channels * s.out_channels <= 9);
}

template <class Sum, int Width>
__device__ void add_products(pack<Sum, Width>& sums, const pack<Sum, Width>& a,
                             const pack<Sum, Width>& b) {
#pragma unroll
    for (int i = 0; i < Width; ++i) sums.items[i] += a.items[i] * b.items[i];
}

/// A `Width` above 1 needs groups of one input and one output.
template <class T, int Width>
struct direct_convolution {
    static constexpr int pixels = Width > 1 ? 4 : 1;

    grouped_pixels<const T> source;
    const T* weights; // [tap][input][group][output]
    conv_epilogue<T> epilogue;
    patch_map map;
    narrow_divisor outputs;

    __device__ void operator()(index_t run, index_t number) const {
        const auto first_row = static_cast<unsigned>(run) * pixels;
        const auto channel = static_cast<unsigned>(number) * Width;
        const unsigned inputs = Width > 1 ? 1 : source.channels;
        unsigned group = channel;
        if constexpr (Width == 1) outputs.divide(group);

        source_place corners[pixels];
#pragma unroll
        for (int r = 0; r < pixels; ++r) corners[r] = map.corner(first_row + r);
        pack<compute_t<T>, Width> sums[pixels] = {};
        const T* w = weights + channel;
#pragma unroll 1
        for (unsigned tap = 0; tap < map.taps; ++tap) {
            const source_place shift = map.shift(tap);
#pragma unroll 1
            for (unsigned i = 0; i < inputs; ++i, w += source.groups * epilogue.result.channels) {
                raw_pack<T, Width> values[pixels] = {};
#pragma unroll
                for (int r = 0; r < pixels; ++r) {
                    const T* const from =
                        source.at(corners[r].pixel + shift.pixel, group * inputs + i);
                    if (map.contains(corners[r], shift)) values[r] = raw_pack<T, Width>(from);
                }
                const auto weight = raw_pack<T, Width>(w).widen();
#pragma unroll
                for (int r = 0; r < pixels; ++r) add_products(sums[r], values[r].widen(), weight);
            }
        }
#pragma unroll 1
        for (unsigned row = first_row; row < ::min(first_row + pixels, map.rows); ++row)
            epilogue.finish(take_first(sums), map.result_pixel(row), channel);
    }
};

template <class T, int Width>
struct direct_filter_gradient {
    static constexpr int lines = Width > 1 ? 3 : 1; // of the filter, as [tap, input][channel]

    grouped_pixels<const T> x, dy;
    compute_t<T>* parts; // [split][tap][input][group][output]
    patch_map map;
    narrow_divisor inputs, outputs;
    unsigned split_rows;

    __device__ void operator()(index_t split, index_t run, index_t number) const {
        const auto first_line = static_cast<unsigned>(run) * lines;
        const auto channel = static_cast<unsigned>(number) * Width;
        unsigned first_tap = first_line;
        unsigned group = channel;
        outputs.divide(group);
        const unsigned x_channel = group * x.channels + inputs.divide(first_tap);
        source_place shifts[lines];
#pragma unroll
        for (int t = 0; t < lines; ++t) shifts[t] = map.shift(first_tap + t);

        pack<compute_t<T>, Width> sums[lines] = {};
        const unsigned begin = static_cast<unsigned>(split) * split_rows;
#pragma unroll 1
        for (unsigned row = begin; row < ::min(begin + split_rows, map.rows); ++row) {
            const source_place corner = map.corner(row);
            const raw_pack<T, Width> slopes(dy.at(row, channel));
            raw_pack<T, Width> values[lines] = {};
#pragma unroll
            for (int t = 0; t < lines; ++t) {
                const T* const from = x.at(corner.pixel + shifts[t].pixel, x_channel);
                if (map.contains(corner, shifts[t])) values[t] = raw_pack<T, Width>(from);
            }
#pragma unroll
            for (int t = 0; t < lines; ++t)
                add_products(sums[t], values[t].widen(), slopes.widen());
        }
        const unsigned all_lines = map.taps * x.channels;
#pragma unroll
        for (int t = 0; t < lines; ++t) {
            const index_t line = split * all_lines + first_line + t;
            if (first_line + t >= all_lines) break;
            raw_pack<compute_t<T>, Width>(sums[t]).store(parts + line * dy.groups * dy.channels +
                                                         channel);
        }
    }
};

/// Calls `body` with the width, as a type. Double is for checks, and has only the narrow kernels.
template <class T, class Body>
void with_direct_width(bool in_chunks, const Body& body) {
    if constexpr (!std::same_as<T, double>) {
        if (in_chunks) return body(std::integral_constant<int, pack_width<T>>{});
    }
    body(std::integral_constant<int, 1>{});
}

template <class T>
bool is_depthwise_in_chunks(const grouped_pixels<T>& images) {
    return images.channels == 1 && is_in_chunks<T>({images.data, 1, images.groups});
}

template <class T>
void convolve_directly(queue& q, const conv_operands<T>& p, const patch_map& map) {
    const grouped_pixels<T>& result = p.epilogue.result;
    const dense_filter<T> w(q, p.w, map, p.source.channels, filter_order::outputs_last);
    const bool in_chunks =
        is_depthwise_in_chunks(p.source) && result.channels == 1 && p.epilogue.takes_chunks();
    with_direct_width<T>(in_chunks, [&](auto width) {
        using kernel = direct_convolution<T, decltype(width)::value>;
        for_each_index(
            q, dims<2>{ceil_div(map.rows, kernel::pixels), result.groups * result.channels / width},
            1, kernel{p.source, w.data(), p.epilogue, map, narrow_divisor(result.channels)});
    });
}

template <class T>
void correlate_directly(queue& q, const grouped_pixels<const T>& x,
                        const grouped_pixels<const T>& dy, const patch_map& map,
                        const strided_filter<compute_t<T>>& dw, bool accumulates) {
    const filter_extents& e = dw.extents;
    with_direct_width<T>(is_depthwise_in_chunks(x) && is_depthwise_in_chunks(dy), [&](auto width) {
        using kernel = direct_filter_gradient<T, decltype(width)::value>;
        const index_t runs = ceil_div(e.taps * e.inputs, kernel::lines);
        const index_t packs = e.groups * e.outputs / width;
        // Each multiprocessor gets about 1,024 threads, unless they would have under 32 pixels.
        const index_t wanted = ceil_div(q.context().info.processors * 1024, runs * packs);
        const index_t split_rows = std::max<index_t>(ceil_div(map.rows, wanted), 32);
        const index_t splits = ceil_div(map.rows, split_rows);
        const scratch_array<compute_t<T>> parts(q, splits * e.count());
        for_each_index(q, dims<3>{splits, runs, packs}, 1,
                       kernel{x, dy, parts.data(), map, narrow_divisor(e.inputs),
                              narrow_divisor(e.outputs), static_cast<unsigned>(split_rows)});
        sum_filters(
            q, dw, accumulates,
            partial_filters<compute_t<T>>{parts.data(), e.outputs_last(), splits, e.count()});
    });
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
