// Convolution through cuBLASLt. A kernel writes out the matrix of patches (im2col), a bounded chunk
// of rows at a time, and each chunk is one GEMM with a batch for each group. In a 1x1 convolution
// the source already is that matrix, and the whole op is one GEMM.
#pragma once

#include <tessel/backend/cuda/conv/epilogue.cuh>
#include <tessel/backend/cuda/gemm/gemm.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Sizes and strides count `Word`s.
template <class Word>
struct gather_patches {
    matrix<Word> patches;
    grouped_pixels<const Word> source;
    patch_map map;
    narrow_divisor channels;
    unsigned first_row;

    __device__ void operator()(index_t row, index_t group, index_t column) const {
        auto tap = static_cast<unsigned>(column);
        const auto channel = static_cast<unsigned>(group) * source.channels + channels.divide(tap);
        const source_place corner = map.corner(first_row + static_cast<unsigned>(row));
        const source_place shift = map.shift(tap);
        patches.data[group * patches.batch_stride + row * patches.row_stride + column] =
            map.contains(corner, shift) ? *source.at(corner.pixel + shift.pixel, channel) : Word{};
    }
};

template <class Word, class T>
void write_patches(queue& q, const matrix<T>& patches, const grouped_pixels<const T>& source,
                   const patch_map& map, unsigned first_row, index_t rows) {
    constexpr unsigned width = sizeof(Word) / sizeof(T);
    const unsigned channels = source.channels / width;
    for_each_index(
        q, dims<3>{rows, source.groups, map.taps * channels}, 1,
        gather_patches<Word>{{reinterpret_cast<Word*>(patches.data), patches.row_stride / width, 1,
                              patches.batch_stride / width},
                             {reinterpret_cast<const Word*>(source.data), source.groups, channels},
                             map,
                             narrow_divisor(channels),
                             first_row});
}

/// Calls `body(patches, first_row, rows)` for each chunk. A chunk takes 1 MiB for each
/// multiprocessor, which is enough rows to keep them all busy. The body's own scratch for a row
/// counts too.
template <class T, class Body>
void for_each_patch_chunk(queue& q, const grouped_pixels<const T>& source, const patch_map& map,
                          index_t scratch_row_bytes, const Body& body) {
    const index_t depth = map.taps * source.channels;
    const index_t row_bytes =
        scratch_row_bytes + (map.is_source ? 0 : source.groups * depth * index_t{sizeof(T)});
    const index_t budget = index_t{q.context().info.processors} << 20;
    const index_t chunks = std::max<index_t>(ceil_div(map.rows * row_bytes, budget), 1);
    const index_t chunk_rows = ceil_div(map.rows, chunks);
    scratch_matrix<T> patches;
    if (!map.is_source) patches = scratch_matrix<T>(q, source.groups, chunk_rows, depth);
    for (index_t done = 0; done < map.rows; done += chunk_rows) {
        const auto first = static_cast<unsigned>(done);
        const index_t rows = std::min(chunk_rows, map.rows - done);
        if (map.is_source) {
            body(source.from(first), first, rows);
            continue;
        }
        is_in_chunks(source) ? write_patches<uint4>(q, patches, source, map, first, rows)
                             : write_patches<moved_t<T>>(q, patches, source, map, first, rows);
        body(matrix<const T>{patches.data, patches.row_stride, 1, patches.batch_stride}, first,
             rows);
    }
}

/// sums = a b + beta sums
template <class T>
void multiply_plainly(queue& q, const blas_gemm<T>& product, const matrix<compute_t<T>>& sums,
                      double beta) {
    const blas_call call =
        *product.call(sums, {sums.data}, beta, CUBLASLT_EPILOGUE_DEFAULT, nullptr);
    stream_blas& blas = stream_blas::of<T>(q);
    if (!blas.try_lt(q, call)) blas.run_classic(q, call);
}

/// cuBLASLt's form of the epilogue, if it has one. Its bias has the result's type and cannot differ
/// between groups. Its ReLU is of no use, because that may turn NaN into 0.
template <class T>
std::optional<cublasLtEpilogue_t> blas_epilogue(const conv_epilogue<T>& e) {
    if (!e.activation.template holds<identity>()) return std::nullopt;
    if (e.bias == nullptr) return CUBLASLT_EPILOGUE_DEFAULT;
    if (narrow_float<T> || e.result.groups > 1 || !is_aligned_to_16(e.bias)) return std::nullopt;
    return CUBLASLT_EPILOGUE_BIAS;
}

template <class T>
void convolve_by_gemm(queue& q, const conv_operands<T>& p, const patch_map& map) {
    using Sum = compute_t<T>;
    const conv_epilogue<T>& e = p.epilogue;
    const grouped_pixels<const T> addend{e.addend, e.result.groups, e.result.channels};
    gemm_operands<T> factors;
    factors.batches = e.result.groups;
    factors.n = e.result.channels;
    factors.k = map.taps * p.source.channels;

    std::optional<dense_filter<T>> packed;
    if (p.w.extents.taps == 1) {
        factors.b = {p.w.data, p.w.strides.input, p.w.strides.output, p.w.strides.group};
    } else {
        packed.emplace(q, p.w, map, p.source.channels, filter_order::inputs_last);
        factors.b = {packed->data(), 1, factors.k, factors.k * factors.n};
    }

    const auto fused = map.is_result ? blas_epilogue(e) : std::nullopt;
    const index_t sum_bytes = fused ? 0 : factors.batches * factors.n * index_t{sizeof(Sum)};
    const auto multiply = [&](const matrix<const T>& patches, unsigned first, index_t rows) {
        factors.a = patches;
        factors.m = rows;
        const blas_gemm<T> product(q, factors, p.options.tf32);
        if (fused) {
            const bool adds = e.addend != nullptr;
            const auto call =
                product.call(e.result.from(first), adds ? addend.from(first) : matrix<const T>{},
                             adds ? 1 : 0, *fused, e.bias);
            if (call && stream_blas::of<T>(q).try_lt(q, *call)) return;
        }
        const scratch_matrix<Sum> sums(q, factors.batches, rows, factors.n);
        multiply_plainly(q, product, sums, 0);
        finish_rows(q, e, map, first, rows, partial_results<Sum>{sums});
    };
    for_each_patch_chunk(q, p.source, map, sum_bytes, multiply);
}

/// dw = transpose(dy) patches. cuBLASLt writes it in place if its inputs come last.
template <class T>
void correlate_by_gemm(queue& q, const grouped_pixels<const T>& x,
                       const grouped_pixels<const T>& dy, const patch_map& map,
                       const strided_filter<compute_t<T>>& dw, bool accumulates, bool tf32) {
    using Sum = compute_t<T>;
    const filter_strides dense = dw.extents.inputs_last();
    const bool in_place = dw.extents.agree(dense, dw.strides);
    scratch_array<Sum> scratch;
    if (!in_place) scratch = scratch_array<Sum>(q, dw.extents.count());
    const matrix<Sum> sums{in_place ? dw.data : scratch.data(), dense.output, 1, dense.group};

    const auto multiply = [&](const matrix<const T>& patches, unsigned first, index_t rows) {
        gemm_operands<T> factors{
            {dy.groups, dy.channels, dense.output, rows}, dy.from(first), patches};
        std::swap(factors.a.row_stride, factors.a.column_stride);
        const bool adds = first > 0 || (in_place && accumulates);
        multiply_plainly(q, blas_gemm<T>(q, factors, tf32), sums, adds ? 1 : 0);
    };
    for_each_patch_chunk(q, x, map, 0, multiply);
    if (!in_place) sum_filters(q, dw, accumulates, partial_filters<Sum>{sums.data, dense, 1, 0});
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
