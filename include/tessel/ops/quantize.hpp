// Weights of 8 or 4 bits: making them, and reading them back.
#pragma once

#include <tessel/ops/detail/quantize_group.hpp>
#include <tessel/ops/quantized_dense.hpp>
#include <tessel/runtime/element_group.hpp>
#include <tessel/runtime/for_each.hpp>

namespace tessel::op {

/// It waits for the stream, so as to throw if a weight is NaN or infinite.
struct quantize {
    static constexpr const char* name = "quantize";
    static constexpr std::array outputs{operand("the storage").of_rank(1)};
    static constexpr std::array inputs{operand("w").of_rank(2)};
    using types = float_types;
    template <class T>
    using signatures = signature<std::uint32_t, T>;

    quantize_options options = {};

    spec infer(const spec& w) const {
        return {dtype::u32, {detail::storage_words(format_of(w).layout())}};
    }
    void validate(const spec& storage, const spec& w) const {
        format_of(w).validate(name, storage);
    }
    static index_t bytes_moved(const spec&, const spec& w) { return w.bytes(); }

    quantized_format format_of(const spec& w) const {
        return {{w.extent(0), w.extent(1)}, options};
    }

    bool operator==(const quantize&) const = default;
};

struct dequantize {
    static constexpr const char* name = "dequantize";
    static constexpr std::array outputs{operand("the output").of_rank(2)};
    static constexpr std::array inputs{operand("w").of_rank(1)};
    using types = real_types;
    template <class T>
    using signatures = signature<T, std::uint32_t>;

    quantized_format format = {};
    /// If this is given, the output is a slab of rows from this one on. It is a multiple of 32.
    std::optional<index_t> first_row = std::nullopt;

    spec infer(const spec&) const {
        return {dtype::f32, {format.shape[0] - first_row.value_or(0), format.shape[1]}};
    }

    void validate(const spec& out, const spec& w) const {
        format.validate(name, w);
        const bool rows_fit = first_row
                                  ? *first_row >= 0 && *first_row % detail::block_depth == 0 &&
                                        out.extent(0) <= format.shape[0] - *first_row
                                  : out.extent(0) == format.shape[0];
        if (!rows_fit || out.extent(1) != format.shape[1])
            fail(name, "the output is ", out.shape(), " but the weights are ", format.shape);
    }

    bool operator==(const dequantize&) const = default;
};

struct quantized_embedding {
    static constexpr const char* name = "embedding";
    static constexpr std::array outputs{operand("y").of_ranks(1)};
    static constexpr std::array inputs{operand("the ids"), operand("the table").of_rank(1)};
    using types = float_types;
    template <class T>
    using signatures = signature<T, any_integer, std::uint32_t>;

    quantized_format format = {};

    spec infer(const spec& ids, const spec&) const {
        return {dtype::f32, ids.shape().followed_by(format.shape[0])};
    }

    void validate(const spec& y, const spec& ids, const spec& table) const {
        format.validate(name, table);
        if (y.shape().without(-1) != ids.shape() || y.extent(-1) != format.shape[0])
            fail(name, "the ids ", ids.shape(), " and the columns of ", format.shape,
                 " do not give ", y.shape());
    }

    bool operator==(const quantized_embedding&) const = default;
};

} // namespace tessel::op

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
        const auto weight = [&](int i) {
            return static_cast<float>(codes[i] - layout.zero_code()) * scale;
        };
        if (std::same_as<Backend, cuda> && stride == 1) {
            element_group<float, block_depth> weights;
            for (int i = 0; i < block_depth; ++i) weights.values[i] = weight(i);
            return weights.store(to, count);
        }
        for (int i = 0; i < block_depth; ++i) {
            if (i < count) put(to[i * stride], weight(i));
        }
    }
};

template <class Backend, class T>
struct expand_columns {
    row_pointers<T> out;
    integer_vector ids;
    const std::uint32_t* packed;
    quantized_layout layout;
    index_guard columns;

    TESSEL_INLINE void operator()(index_t row, index_t input) const {
        const index_t id = ids[row];
        using column = quantized_column<Backend, const std::uint32_t>;
        put(out[row][input], columns.admits(id) ? column(packed, layout, id).value(input) : 0.0F);
    }
};

template <class Backend, class T>
void run(const op::quantize& op, const basic_stream<Backend>& s,
         const typed_view<std::uint32_t>& storage, const typed_view<const T>& w) {
    queue_of(s).refuse_in_capture(op::quantize::name);
    const auto source = w.template fixed<2>(Backend{});
    const quantized_layout layout = op.format_of(w).layout();
    buffer<float, Backend> input_sizes(s, op.options.bits == 4 ? layout.blocks() * block_depth : 0);
    const weight_blocks<T> weights{source.data(), layout.inputs, layout.outputs, source.stride(0),
                                   source.stride(1)};
    for_each(s, input_sizes.size() / block_depth, measure_inputs<T>{input_sizes.data(), weights},
             {.cost = index_t{1024} * block_depth, .name = "quantize"});

    auto first_bad = upload(s, std::vector{source.size()});
    for_each(s, layout.panels() * layout.groups() * panel_columns,
             quantize_group<Backend, T>{storage.elements(), layout, weights, input_sizes.data(),
                                        first_bad.data()},
             {.cost = index_t{8} * op.options.group, .name = "quantize"});
    if (const index_t bad = item(s, first_bad); bad < source.size()) {
        const index_t row = bad / layout.outputs;
        const index_t column = bad % layout.outputs;
        const bool nan = is_nan(item(s, at(at(source, 0, row), 0, column)));
        fail(op::quantize::name, "the weight at ", dims<2>{row, column}, " of ", source.shape(),
             " is ", nan ? "NaN" : "infinite");
    }
}

template <class Backend, class T>
void run(const op::dequantize& op, const basic_stream<Backend>& s, const typed_view<T>& out,
         const typed_view<const std::uint32_t>& w) {
    for_each(s, {ceil_div(out.extent(0), block_depth), out.extent(1)},
             expand_block<Backend, T>{out.template fixed<2>(Backend{}), w.elements(),
                                      op.format.layout(), op.first_row.value_or(0) / block_depth},
             {.cost = block_depth, .name = "dequantize"});
}

template <class Backend, class T>
void run(const op::quantized_embedding& op, const basic_stream<Backend>& s, const typed_view<T>& y,
         const typed_view<const any_integer>& ids, const typed_view<const std::uint32_t>& table) {
    const auto to = as_rows(s, y);
    const auto flat = as_vector(s, ids);
    const index_guard guard(queue_of(s).fault(), "embedding: the index", op.format.shape[1]);
    for_each(
        s, {to.extent(0), to.extent(1)},
        expand_columns<Backend, T>{to.rows(), flat, table.elements(), op.format.layout(), guard},
        {.cost = 8, .name = "embedding"});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(QUANTIZED, quantize);
TESSEL_COMPILED_OP(QUANTIZED, dequantize);
TESSEL_COMPILED_OP(QUANTIZED, quantized_embedding);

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
    static_assert(detail::single_or_narrow<value_t<const W>> && rank_v<const W> == 2,
                  "quantize takes a matrix of float, half or bfloat16");
    queue_of(s).refuse_in_capture("quantize");
    quantized<Backend> result(s, w.shape(), options);
    detail::call(op::quantize{options}, s, result.storage(), w);
    return result;
}

/// Writes the values that `w` stands for into an [in, out] matrix.
template <class Backend, writable Out>
void dequantize(const basic_stream<Backend>& s, Out&& out, const quantized<Backend>& w) {
    static_assert(real<value_t<Out>> && rank_v<Out> == 2, "dequantize writes a matrix of floats");
    detail::call(op::dequantize{w.format()}, s, out, w.storage());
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
    static_assert(rank_v<Y> == rank_v<const Ids> + 1, "the ids are integers, and each has a row");
    detail::call(op::quantized_embedding{table.format()}, s, y, detail::integers(s, ids),
                 table.storage());
}

} // namespace tessel::inline TESSEL_BUILD
