// Weights of 8 or 4 bits: making them, and reading them back.
#pragma once

#include <tessel/ops/detail/quantize_group.hpp>
#include <tessel/ops/quantized_dense.hpp>
#include <tessel/runtime/for_each.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, class T>
struct expand_block {
    tensor_view<T, 2, Backend> out;
    const std::uint32_t* packed;
    quantized_layout layout;
    index_t first_block;

    TESSEL_INLINE void operator()(index_t block, index_t column) const {
        const quantized_column<Backend, const std::uint32_t> from(packed, layout, column);
        std::uint8_t codes[block_depth];
        from.get_codes(first_block + block, codes);
        const float scale = from.scale((first_block + block) >> layout.group_shift);
        const index_t count = out.extent(0) - block * block_depth;
        const index_t stride = out.stride(0);
        T* const to = &out(block * block_depth, column);
        for (int i = 0; i < block_depth; ++i) {
            if (i < count)
                put(to[i * stride], static_cast<float>(codes[i] - layout.zero_code()) * scale);
        }
    }
};

/// Fills `out` with the inputs from `first` on, which is a multiple of 32.
template <class Backend, class T>
void expand_from(const basic_stream<Backend>& s, const tensor_view<T, 2, Backend>& out,
                 const quantized<Backend>& w, index_t first) {
    const op_scope scope(s, "dequantize", out, w.storage());
    for_each(s, {ceil_div(out.extent(0), block_depth), out.extent(1)},
             expand_block<Backend, T>{out, w.storage().data(), w.layout(), first / block_depth},
             {.cost = block_depth, .name = "dequantize"});
}

template <class Backend, class T, class Id>
struct expand_columns {
    row_pointers<T> out;
    const Id* ids;
    const std::uint32_t* packed;
    quantized_layout layout;
    index_guard columns;

    TESSEL_INLINE void operator()(index_t row, index_t input) const {
        const auto id = static_cast<index_t>(ids[row]);
        using column = quantized_column<Backend, const std::uint32_t>;
        put(out[row][input], columns.admits(id) ? column(packed, layout, id).value(input) : 0.0F);
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// Quantises [in, out] weights of float, half or bfloat16. For PyTorch's [out, in], pass
/// `transpose(w)`. It waits for the stream, so as to throw if a weight is NaN or infinite.
///
/// With M the largest magnitude in a group, 8 bits move no weight by more than M / 250. 4 bits move
/// those up to 0.8 M by at most M / 12, and larger ones, which may be clipped, by at most M / 4.
/// A group with M below 2^-118 becomes zeros.
template <class Backend, viewable W>
quantized<Backend> quantize(const basic_stream<Backend>& s, const W& w,
                            const quantize_options& options = {}) {
    using namespace detail;
    using T = value_t<const W>;
    static_assert(single_or_narrow<T> && rank_v<const W> == 2,
                  "quantize takes a matrix of float, half or bfloat16");
    queue_of(s).refuse_in_capture("quantize");
    const auto source = read_only(w);
    const op_scope scope(s, "quantize", source);
    quantized<Backend> result(s, source.shape(), options);
    const quantized_layout& layout = result.layout();
    buffer<float, Backend> input_sizes(s, options.bits == 4 ? layout.blocks() * block_depth : 0);
    const weight_blocks<T> weights{source.data(), layout.inputs, layout.outputs, source.stride(0),
                                   source.stride(1)};
    for_each(s, input_sizes.size() / block_depth, measure_inputs<T>{input_sizes.data(), weights},
             {.cost = index_t{1024} * block_depth, .name = "quantize"});
    auto first_bad = upload(s, std::vector{source.size()});
    for_each(s, {layout.panels(), layout.groups(), panel_columns},
             quantize_group<Backend, T>{result.storage().data(), layout, weights,
                                        input_sizes.data(), first_bad.data()},
             {.cost = index_t{8} * options.group, .name = "quantize"});
    if (const index_t bad = item(s, first_bad); bad < source.size()) {
        const index_t row = bad / layout.outputs;
        const index_t column = bad % layout.outputs;
        const bool nan = is_nan(item(s, at(at(source, 0, row), 0, column)));
        fail("quantize", "the weight at ", dims<2>{row, column}, " of ", source.shape(), " is ",
             nan ? "NaN" : "infinite");
    }
    return result;
}

/// Writes the values that `w` stands for into an [in, out] matrix.
template <class Backend, writable Out>
void dequantize(const basic_stream<Backend>& s, Out&& out, const quantized<Backend>& w) {
    using namespace detail;
    static_assert(real<value_t<Out>> && rank_v<Out> == 2, "dequantize writes a matrix of floats");
    if (out.shape() != w.shape()) {
        fail("dequantize", "the output is ", out.shape(), " but the weights are ", w.shape());
    }
    check_output("dequantize", out.view(), {w.storage()}, in_place::refused);
    expand_from(s, out.view(), w, 0);
}

/// The same, into a new tensor.
template <class T = float, class Backend>
tensor<T, 2, Backend> dequantize(const basic_stream<Backend>& s, const quantized<Backend>& w) {
    tensor<T, 2, Backend> out(s, w.shape());
    dequantize(s, out, w);
    return out;
}

/// y[..., :] = column ids[...] of `table`, so that one [width, vocabulary] matrix serves both ends
/// of a model. An id out of range gives zeros, and makes the stream's next wait throw.
template <class Backend, writable Y, viewable Ids>
void embedding(const basic_stream<Backend>& s, Y&& y, const Ids& ids,
               const quantized<Backend>& table) {
    using namespace detail;
    using Id = value_t<const Ids>;
    static_assert(std::integral<Id> && rank_v<Y> == rank_v<const Ids> + 1,
                  "the ids are integers, and each has a row");
    if (without_axis(y.shape(), rank_v<const Ids>) != ids.shape() ||
        y.extent(-1) != table.shape()[0]) {
        fail("embedding", "the ids ", ids.shape(), " and the columns of ", table.shape(),
             " do not give ", y.shape());
    }
    check_output("embedding", y.view(), {ids.view(), table.storage()}, in_place::refused);
    const op_scope scope(s, "embedding", y.view(), ids.view(), table.storage());
    const auto to = as_rows(s, y.view());
    const auto flat = as_flat(s, read_only(ids));
    const index_guard guard(scope.queue().fault(), "embedding: the index", table.shape()[1]);
    for_each(s, to.view().shape(),
             expand_columns<Backend, value_t<Y>, Id>{to.rows(), flat.view().data(),
                                                     table.storage().data(), table.layout(), guard},
             {.cost = 8, .name = "embedding"});
    to.commit(s);
}

} // namespace tessel::inline TESSEL_BUILD
