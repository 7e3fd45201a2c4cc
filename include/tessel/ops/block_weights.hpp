// Weights in GGUF's block formats: packing them for the kernels, reading them back, and products.
// `lm::weight` is their public face.
#pragma once

#include <tessel/backend/cpu/gemm/block_gemm.hpp>
#include <tessel/ops/dense.hpp>
#include <tessel/runtime/for_each.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/gemm/block_gemm.cuh>
#endif

namespace tessel::op {

/// What these ops know about the operand that holds the packed weights.
struct block_matrix {
    index_t outputs = 0;
    index_t inputs = 0;
    detail::block_format format = detail::block_format::q8_0;

    detail::block_layout layout() const { return {inputs, outputs, scheme_of(format)}; }
    index_t words() const { return layout().bytes() / 4; }

    /// The bytes of one output in a file.
    index_t stored_row_bytes() const {
        const detail::block_scheme scheme = scheme_of(format);
        return inputs / scheme.unit_weights() * scheme.unit_bytes;
    }

    void validate(const char* op, const spec& storage) const {
        const detail::block_scheme scheme = scheme_of(format);
        const dims<2> shape{outputs, inputs};
        detail::checked_shape<double>(op, shape);
        if (scheme.bits == 0) fail(op, static_cast<int>(format), " is not a block format");
        if (inputs % scheme.unit_weights() != 0)
            fail(op, "the rows of ", shape, " are not whole blocks of ", scheme.unit_weights());
        if (storage.count != words() || !storage.is_contiguous())
            fail(op, "packed weights of ", shape, " are ", words(), " contiguous words, not ",
                 storage.shape());
    }

    bool operator==(const block_matrix&) const = default;
};

/// Rearranges a file's bytes, [outputs, bytes of a row], without changing a value.
struct pack_blocks {
    static constexpr const char* name = "pack_blocks";
    static constexpr std::array outputs{operand("the storage").of_rank(1)};
    static constexpr std::array inputs{operand("the bytes").of_rank(2)};
    using types = type_list<std::uint8_t>;
    template <class T>
    using signatures = signature<std::uint32_t, T>;

    block_matrix matrix = {};

    void validate(const spec& storage, const spec& bytes) const {
        matrix.validate(name, storage);
        const dims<2> shape{matrix.outputs, matrix.stored_row_bytes()};
        if (!bytes.has_shape(shape))
            fail(name, "the bytes must be ", shape, ", not ", bytes.shape());
    }

    bool operator==(const pack_blocks&) const = default;
};

/// Writes the values of some outputs as the rows of y: those that `ids` lists or, without it, those
/// from `first_row` on. An id out of range gives zeros, and makes the stream's next wait throw.
struct expand_blocks {
    static constexpr const char* name = "embedding";
    static constexpr std::array outputs{operand("y").of_ranks(1)};
    static constexpr std::array inputs{operand("the table").of_rank(1),
                                       operand("the ids").optional()};
    using types = type_list<float>;
    template <class T>
    using signatures = signature<T, std::uint32_t, any_integer>;

    block_matrix matrix = {};
    index_t first_row = 0;

    void validate(const spec& y, const spec& table, const spec& ids) const {
        matrix.validate(name, table);
        const bool rows_fit = ids.present() ? y.shape().without(-1) == ids.shape()
                                            : y.rank == 2 && first_row >= 0 &&
                                                  y.extent(0) <= matrix.outputs - first_row;
        if (!rows_fit || y.extent(-1) != matrix.inputs)
            fail(name, "these rows of ", dims<2>{matrix.outputs, matrix.inputs}, " do not give ",
                 y.shape());
    }

    static index_t bytes_moved(const spec& y, const spec&, const spec& ids) {
        return y.bytes() + ids.bytes();
    }

    bool operator==(const expand_blocks&) const = default;
};

/// y = activation(x w' + bias + addend). It rounds x as `quantized_dense` does.
struct block_dense {
    static constexpr const char* name = "dense";
    static constexpr std::array outputs{operand("y").of_ranks(1).in_place()};
    static constexpr std::array inputs{operand("x").of_ranks(1), operand("w").of_rank(1),
                                       operand("the bias").of_rank(1).optional(),
                                       operand("the addend").in_place().optional()};
    using types = type_list<float>;
    template <class T>
    using signatures = signature<T, T, std::uint32_t, T, T>;

    any_activation activation = {};
    block_matrix matrix = {};
    /// w is the storage of the CPU's `quantized` weights in groups of 32.
    bool has_bfloat16_scales = false;

    void validate(const spec& y, const spec& x, const spec& w, const spec& bias,
                  const spec& addend) const {
        matrix.validate(name, w);
        detail::check_dense(y, x, {matrix.inputs, matrix.outputs}, bias, addend);
    }

    bool operator==(const block_dense&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

struct pack_one_block {
    std::byte* packed;
    block_layout layout;
    row_pointers<const std::uint8_t> stored;

    TESSEL_INLINE void operator()(index_t panel, index_t block, index_t lane) const {
        const index_t column = panel * panel_columns + lane;
        block_column<std::byte>(packed, layout, column)
            .set(block, column < layout.outputs
                            ? stored_row(stored[column], layout.scheme).block(block)
                            : plain_block{});
    }
};

struct expand_one_block {
    row_pointers<float> out;
    const std::byte* packed;
    block_layout layout;
    integer_vector ids;
    bool has_ids;
    index_t first_row;
    index_guard columns;

    TESSEL_INLINE void operator()(index_t row, index_t block) const {
        const index_t id = has_ids ? ids[row] : first_row + row;
        const plain_block b = columns.admits(id)
                                  ? block_column<const std::byte>(packed, layout, id).get(block)
                                  : plain_block{};
        float* const to = out[row] + block * block_depth;
        for (int i = 0; i < block_depth; ++i) to[i] = b.value(layout.scheme, i);
    }
};

template <class Backend>
void run(const op::pack_blocks& op, const basic_stream<Backend>& s,
         const typed_view<std::uint32_t>& storage, const typed_view<const std::uint8_t>& bytes) {
    const block_layout layout = op.matrix.layout();
    const auto stored = as_rows(s, bytes);
    for_each(s, {layout.panels(), layout.blocks(), panel_columns},
             pack_one_block{storage.data, layout, stored.rows()},
             {.cost = 2 * block_depth, .name = "pack_blocks"});
}

template <class Backend>
void run(const op::expand_blocks& op, const basic_stream<Backend>& s, const typed_view<float>& y,
         const typed_view<const std::uint32_t>& table, const typed_view<const any_integer>& ids) {
    const block_layout layout = op.matrix.layout();
    const auto to = as_rows(s, y);
    const auto flat = as_vector(s, ids);
    const index_guard guard(queue_of(s).fault(), "embedding: the index", layout.outputs);
    for_each(
        s, {to.extent(0), layout.blocks()},
        expand_one_block{to.rows(), table.data, layout, flat, ids.present(), op.first_row, guard},
        {.cost = 2 * block_depth, .name = "embedding"});
    to.commit();
}

template <class Backend>
void run(const op::block_dense& op, const basic_stream<Backend>& s, const typed_view<float>& y,
         const typed_view<const float>& x, const typed_view<const std::uint32_t>& w,
         const typed_view<const float>& bias, const typed_view<const float>& addend) {
    if (op.has_bfloat16_scales && !std::same_as<Backend, cpu>)
        fail("dense", "only the CPU keeps quantised weights in the layout of a block format");
    block_layout layout = op.matrix.layout();
    layout.has_bfloat16_scales = op.has_bfloat16_scales;
    const auto input = as_rows(s, x);
    const auto output = as_rows(s, y);
    const auto biases = as_flat(s, bias);
    const auto added = as_rows(s, addend_for(y, addend));
    const block_gemm_problem p{w.data,           layout,
                               output.extent(0), input.elements(),
                               input.stride(0),  output.elements(),
                               output.stride(0), biases.elements(),
                               added.elements(), added.stride(0)};
    specialize_activation<Backend>(op.activation, [&](const auto& f) { gemm(queue_of(s), p, f); });
    output.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(QUANTIZED, pack_blocks);
TESSEL_COMPILED_OP(QUANTIZED, expand_blocks);
TESSEL_COMPILED_OP(QUANTIZED, block_dense);
