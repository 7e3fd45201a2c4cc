// Shapes, casts, views, joining and padding, and the rows of indexing.hpp.
#pragma once

#include <tessel/onnx/lowering/indexing.hpp>
#include <tessel/onnx/lowering/shape_arithmetic.hpp>
#include <tessel/runtime/reduction.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

inline results lower_shape(const call& n) {
    const any_dims shape = n.shape(0);
    const auto place = [&](index_t axis) {
        return static_cast<int>(
            std::clamp<index_t>(axis < 0 ? axis + shape.rank : axis, 0, shape.rank));
    };
    const int start = place(n.integer("start"));
    const int end = (std::max)(start, place(n.integer("end", shape.rank)));
    return host_tensor::list(to_list(part_of(shape, start, end)));
}

/// `saturate` and `round_mode` concern only 8-bit floats, which the loader has refused.
inline results cast_to(const call& n, dtype type) {
    if (n.type(0) == type) return n.input(0);
    if (n.input(0).host() != nullptr) return *on_host::cast(n, type);
    return as_type(n[0], type);
}

inline results lower_bit_cast(const call& n) {
    const dtype type = n.type("to");
    n.expect(size_of(type) == size_of(n.type(0)), n.type(0), " and ", type, " differ in size");
    const dtype stored = type == dtype::boolean ? dtype::u8 : type; // a bool cannot hold any byte
    const auto copy_bits = [](const stream& s, any_views outputs, any_views inputs) {
        any_view bits = inputs[0];
        bits.type = outputs[0].type;
        detail::write_elements(s, "BitCast", outputs[0], bits);
    };
    const auto no_gradient = [](detail::backward_pass&) {};
    return as_type(detail::call_kernel("BitCast", stored, n.shape(0), copy_bits, no_gradient, n[0]),
                   type);
}

inline results lower_constant_of_shape(const call& n) {
    return broadcast_to(filling(n).on_device(n.queue()), shape_in(n, 0));
}

inline results lower_eye_like(const call& n) {
    const any_dims shape = n.of_rank(0, 2).shape();
    return eye(n.queue(), shape[0], shape[1], {n.integer("k"), n.type("dtype", n.type(0))});
}

inline results lower_range(const call& n) {
    if (detail::is_integer(n.type(0)))
        return arange(n.queue(), n.item<index_t>(0), n.item<index_t>(1), n.item<index_t>(2),
                      n.type(0));
    // The count is rounded to the inputs' precision. In double, 0 to 0.3f by 0.1f would be 4 steps.
    const auto start = n.item<double>(0), step = n.item<double>(2);
    const scalar steps =
        on_host::converted((n.item<double>(1) - start) / step, detail::compute_type(n.type(0)));
    return as_type(arange(n.queue(), std::ceil(steps.as<double>())) * step + start, n.type(0));
}

inline results lower_concat(const call& n) {
    arrays parts;
    for (int i = 0; i < n.input_count(); ++i) parts.push_back(n[i]);
    return concat(parts, n.axis());
}

inline results lower_split(const call& n) {
    const int axis = n.axis();
    const index_t length = n[0].extent(axis);
    const index_t parts = n.output_count();
    n.expect(n.integer("num_outputs", parts) == parts, "num_outputs is not ", parts);
    integers sizes = n.list("split", 1).value_or(integers());
    const index_t even = (length + parts - 1) / parts;
    for (index_t i = sizes.empty() ? 0 : parts; i < parts; ++i)
        sizes.push_back(std::clamp<index_t>(length - i * even, 0, even));
    arrays all;
    index_t start = 0;
    for (const index_t size : sizes) {
        all.push_back(part_along(n[0], axis, start, size));
        start += size;
    }
    n.expect(start == length && std::ssize(all) == parts, "the sizes do not split ", n.shape(0),
             " into ", parts, " parts");
    return all;
}

/// A negative width crops. The result keeps the memory order of `x`.
inline ndarray padded(ndarray x, std::vector<pad_width> widths, const pad_options& options) {
    bool grows = false;
    for (int axis = 0; axis < x.ndim(); ++axis) {
        auto& [before, after] = widths[axis];
        const index_t first = -std::clamp(before, -x.extent(axis) - 1, index_t{0});
        const index_t cut = -std::clamp(after, -x.extent(axis) - 1, index_t{0});
        if (first + cut > 0) x = part_along(x, axis, first, x.extent(axis) - first - cut);
        before += first;
        after += cut;
        grows = grows || before > 0 || after > 0;
    }
    if (!grows) return x;
    // `pad` gives a row-major result, so it is called on the axes in their order in memory.
    const any_view& view = value_of(x).view;
    const bool is_reordered = !view.is_contiguous() && !detail::overlaps_itself(view);
    const any_dims order =
        is_reordered ? detail::memory_order(view) : detail::other_axes({}, view.rank);
    std::vector<pad_width> ordered;
    for (const index_t axis : to_list(order)) ordered.push_back(widths[axis]);
    return detail::permuted(pad(detail::permuted(x, order), ordered, options),
                            detail::inverse_permutation(order));
}

inline results lower_pad(const call& n) {
    const int rank = n[0].ndim();
    const integers pads = n.list("pads", 1).value_or(integers());
    const std::vector<int> axes =
        n.has(3) ? n.axes_among(n.elements<index_t>(3), rank) : axes_from(0, rank);
    n.expect(pads.size() == 2 * axes.size(), "pads needs ", 2 * axes.size(), " numbers, not ",
             pads.size());
    std::vector<pad_width> widths(rank);
    for (std::size_t i = 0; i < axes.size(); ++i)
        widths[axes[i]] = {pads[i], pads[i + axes.size()]};
    const std::string_view mode = n.text("mode");
    pad_options options{mode == "edge"      ? pad_mode::edge
                        : mode == "reflect" ? pad_mode::reflect
                        : mode == "wrap"    ? pad_mode::wrap
                                            : pad_mode::constant,
                        n.number("value")};
    if (n.has(2) && n.shape(2).count() > 0)
        options.value =
            detail::is_float(n.type(2)) ? scalar(n.item<double>(2)) : scalar(n.item<index_t>(2));
    return padded(n[0], widths, options);
}

inline results lower_center_crop_pad(const call& n) {
    const int rank = n[0].ndim();
    const std::vector<int> axes =
        n.has("axes") ? n.axes_among(n.list("axes"), rank) : axes_from(0, rank);
    const any_dims sizes = shape_in(n, 1);
    n.expect(sizes.rank == std::ssize(axes), "the shape ", sizes, " needs ", axes.size(),
             " numbers");
    std::vector<pad_width> widths(rank);
    for (int i = 0; i < sizes.rank; ++i) {
        const index_t growth = sizes[i] - n[0].extent(axes[i]);
        widths[axes[i]] = {growth / 2, growth - growth / 2};
    }
    return padded(n[0], widths, {});
}

inline results lower_depth_to_space(const call& n) {
    const any_dims x = n.of_rank(0, 4).shape();
    const index_t block = n.count("blocksize");
    const index_t channels = x[1] / (block * block);
    const ndarray blocks =
        n.text("mode") == "CRD"
            ? permute_dims(reshape(n[0], {x[0], channels, block, block, x[2], x[3]}),
                           {0, 4, 2, 5, 3, 1})
            : permute_dims(reshape(n[0], {x[0], block, block, channels, x[2], x[3]}),
                           {0, 4, 1, 5, 2, 3});
    return moveaxis(reshape(blocks, {x[0], x[2] * block, x[3] * block, channels}), -1, 1);
}

inline results lower_space_to_depth(const call& n) {
    const any_dims x = n.of_rank(0, 4).shape();
    const index_t block = n.count("blocksize");
    const ndarray blocks = reshape(n[0], {x[0], x[1], x[2] / block, block, x[3] / block, block});
    const ndarray pixels = reshape(permute_dims(blocks, {0, 2, 4, 3, 5, 1}),
                                   {x[0], x[2] / block, x[3] / block, x[1] * block * block});
    return moveaxis(pixels, -1, 1);
}

inline results lower_trilu(const call& n) {
    const index_t k = n.has(1) ? n.item<index_t>(1) : 0;
    return n.flag("upper", true) ? triu(n[0], k) : tril(n[0], k);
}

inline definitions tensor_definitions() {
    using detail::call_on;
    static constexpr definition rows[] = {
        {"Identity", "x", "", TESSEL_LOWERS_TO(n.inputs_from(0))},
        {"Shape", "data", "start:i end:i", lower_shape},
        {"Size", "data", "", TESSEL_LOWERS_TO(host_tensor{dtype::i64, {}, {n.shape(0).count()}})},
        {"Cast", "x", "to:type! saturate:i round_mode:up|down|nearest",
         TESSEL_LOWERS_TO(cast_to(n, n.type("to")))},
        {"CastLike", "x target", "saturate:i round_mode:up|down|nearest",
         TESSEL_LOWERS_TO(cast_to(n, n.type(1)))},
        {"BitCast", "x", "to:type!", lower_bit_cast},
        {"ConstantOfShape", "shape", "value:tensor", lower_constant_of_shape},
        {"EyeLike", "x", "dtype:type k:i", lower_eye_like},
        {"Range", "start limit delta", "stash_type:type", lower_range},

        {"Reshape", "data shape", "allowzero:i", TESSEL_LOWERS_TO(reshape(n[0], reshaped(n)))},
        {"Flatten", "x", "axis:i",
         TESSEL_LOWERS_TO(reshape(n[0], as_matrix(n, n.integer("axis", 1))))},
        {"Squeeze", "data axes?", "axes:is", TESSEL_LOWERS_TO(reshape(n[0], squeezed(n)))},
        {"Unsqueeze", "data axes?", "axes:is", TESSEL_LOWERS_TO(reshape(n[0], unsqueezed(n)))},
        {"Transpose", "data", "perm:is", TESSEL_LOWERS_TO(call_on(transposition(n), n[0]))},
        {"Expand", "x shape", "", TESSEL_LOWERS_TO(call_on(expansion(n), n[0]))},
        {"Slice", "data starts? ends? axes? steps?", "starts:is ends:is axes:is",
         TESSEL_LOWERS_TO(call_on(slicing(n), n[0]))},
        {"Split", "x split?", "axis:i split:is num_outputs:i", lower_split},
        {"Concat", "x more*", "axis:i!", lower_concat},
        {"Tile", "x repeats", "", TESSEL_LOWERS_TO(tile(n[0], shape_in(n, 1)))},
        {"Pad", "data pads? constant_value? axes?",
         "mode:constant|reflect|edge|wrap pads:is value:f", lower_pad},
        {"CenterCropPad", "data shape", "axes:is", lower_center_crop_pad},
        {"DepthToSpace", "x", "blocksize:i! mode:DCR|CRD", lower_depth_to_space},
        {"SpaceToDepth", "x", "blocksize:i!", lower_space_to_depth},
        {"Trilu", "x k?", "upper:i", lower_trilu},

        {"Gather", "data indices", "axis:i", lower_gather},
        {"GatherElements", "data indices", "axis:i", lower_gather_elements},
        {"GatherND", "data indices", "batch_dims:i", lower_gather_nd},
        {"Scatter", "data indices updates", "axis:i", lower_scatter_elements},
        {"ScatterElements", "data indices updates", "axis:i reduction:none|add|mul|max|min",
         lower_scatter_elements},
        {"ScatterND", "data indices updates", "reduction:none|add|mul|max|min", lower_scatter_nd},
        {"TensorScatter", "past_cache update write_indices?", "axis:i mode:linear|circular",
         lower_tensor_scatter},
        {"OneHot", "indices depth values", "axis:i", lower_one_hot},
        {"ReverseSequence", "x sequence_lens", "batch_axis:i time_axis:i", lower_reverse_sequence},
        {"TopK", "x k?", "axis:i k:i largest:i sorted:i", lower_top_k},
        {"NonZero", "x", "", lower_non_zero},
        {"Compress", "x condition", "axis:i", lower_compress},
        {"Unique", "x", "axis:i sorted:i", lower_unique}};
    return rows;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family tensor_operators() {
    static const impl::family all{.rows = impl::tensor_definitions()};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
