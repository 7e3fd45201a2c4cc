// Convolution as a GEMM of the patch matrix by the packed filter, for any shape.
//
// Each block of pixels is gathered, and then multiplied by GEMM's own driver while it is in cache,
// so every matrix unit and the fused epilogue serve here too. If the filter fits in L2, each thread
// takes small blocks of its own. If not, the threads share large blocks and split the filter.
#pragma once

#include <tessel/backend/cpu/conv/filters.hpp>
#include <tessel/backend/cpu/conv/lookahead.hpp>
#include <tessel/backend/cpu/gemm/shared_kernels.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// The product of `a` by one group's weights, with the epilogue. The caller sets the rest.
template <class T>
gemm_problem<T, T, float> product_of(const conv_pass<T>& p, index_t group) {
    gemm_problem<T, T, float> product;
    product.n = p.out_channels;
    product.k = patch_length(p);
    product.b_is_packed = p.w_is_packed;
    if (p.w_is_packed) {
        product.b.data = p.weights.data + group * packed_group_size<T>(p);
    } else {
        product.b = {p.weights.at(p, group, 0), p.weights.in_stride, p.weights.out_stride, 0};
    }
    if (p.bias != nullptr) product.bias = {p.bias + group * p.out_channels, 0, 1, 0};
    product.beta = p.addend != nullptr ? 1 : 0;
    product.options = p.options;
    return product;
}

/// Makes the product write to the result from `offset` on, and read the addend there.
template <class T>
void place_result(gemm_problem<T, T, float>& product, const conv_pass<T>& p, index_t offset) {
    product.c = {p.result + offset, p.result_strides[3], 1, 0};
    if (p.addend != nullptr) product.addend = {p.addend + offset, p.result_strides[3], 1, 0};
}

/// A pointwise convolution of one group is a plain GEMM, which reads the source where it lies.
template <class T>
void convolve_pointwise(queue& q, const conv_pass<T>& p) {
    gemm_problem<T, T, float> product = product_of(p, 0);
    product.m = p.batch * p.out_pixels();
    product.a = {p.source, p.in_channels, 1, 0};
    place_result(product, p, 0);
    gemm(q, product, p.activation);
}

template <class T>
class implicit_gemm {
public:
    /// The weights must be packed.
    explicit implicit_gemm(const conv_pass<T>& p)
        : p_(p), patches_(p, overlap_pays()), grid_(p, block_pixels()),
          threads_(shares_blocks() ? 1 : threads_for(work_of(p))) {
        const pixel_block largest = grid_.first();
        scratch_layout layout;
        patches_at_ = layout.add<T>(patches_.elements(largest));
        results_at_ = layout.add<T>(patches_.rows(largest) * p.out_channels);
        const auto bytes_for = [&](const pixel_block& block) {
            return static_cast<index_t>(driver(block, 0, nullptr, nullptr).scratch_bytes());
        };
        gemm_at_ = layout.add<std::byte>(std::max(bytes_for(largest), bytes_for(grid_.last())));
        thread_bytes_ = layout.bytes();
    }

    index_t scratch_bytes() const { return threads_ * thread_bytes_; }

    void run(void* scratch) const {
        parallel_tasks(grid_.count() * p_.groups, threads_, [&](index_t task, int thread) {
            run_block(grid_[task / p_.groups], task % p_.groups,
                      part_at<std::byte>(scratch, thread * thread_bytes_));
        });
    }

private:
    static constexpr index_t size = sizeof(T);

    static bool has_matrix_unit() { return microkernel_for_packed<T>().tiles->spans_panels; }

    bool shares_blocks() const {
        return patch_length(p_) * p_.out_channels * size > l2_cache_bytes() / 2;
    }

    /// Weighs the copies that overlapping saves against the products of the unused rows. Copying an
    /// input takes about as long as 8 of its multiply-adds, or 64 on a matrix unit.
    bool overlap_pays() const {
        const conv_axis& width = p_.axes[2];
        if (!patch_matrix::can_overlap(width)) return false;
        const index_t copy_cost = (has_matrix_unit() ? 64 : 8) * ceil_div(16, p_.in_channels);
        return copy_cost * (width.taps - width.stride) * width.output >
               patch_matrix::gap_of(width) * width.taps * p_.out_channels;
    }

    /// A block needs enough rows to pay for reading the filter, from L2 or from further away.
    index_t block_pixels() const {
        const index_t row_bytes = std::max<index_t>(patches_.row_stride() * size, 1);
        if (shares_blocks()) return std::max<index_t>(l2_cache_bytes() / row_bytes, 256);
        constexpr index_t most_of_l1 = 32 << 10;
        return std::max<index_t>(most_of_l1 / (row_bytes + p_.out_channels * size),
                                 has_matrix_unit() ? 128 : 60);
    }

    /// Whether the block's rows are evenly spaced pixels of the result, with no unused ones.
    bool writes_in_place(const pixel_block& block) const {
        return block.lines == 1 ||
               (patches_.rows_per_line(block) == block.columns && p_.has_even_result());
    }

    gemm_driver<float> driver(const pixel_block& block, index_t group, const T* patches,
                              T* results) const {
        gemm_problem<T, T, float> product = product_of(p_, group);
        product.m = patches_.rows(block);
        product.a = {patches, patches_.row_stride(), 1, 0};
        if (writes_in_place(block)) {
            place_result(product, p_,
                         p_.result_offset({p_, block.line}, block.column) + group * product.n);
        } else {
            product.c = {results, product.n, 1, 0};
            if (p_.addend != nullptr) product.addend = {results, product.n, 1, 0};
        }
        return {choose_microkernel(product, p_.options.tf32),
                {product, erased(product.a), erased(product.b), true},
                epilogue_of<float>(product, p_.activation),
                shares_blocks() ? max_threads : 1};
    }

    void run_block(const pixel_block& block, index_t group, void* scratch) const {
        T* const patches = part_at<T>(scratch, patches_at_);
        T* const results = part_at<T>(scratch, results_at_);
        const index_t outs = p_.out_channels;
        const index_t stride = p_.result_strides[3];
        const auto for_each_line = [&](const auto& body) {
            line_position line(p_, block.line);
            for (index_t i = 0; i < block.lines; ++i, line.advance(p_)) {
                body(results + i * patches_.rows_per_line(block) * outs,
                     p_.result_offset(line, block.column) + group * outs);
            }
        };
        const bool in_place = writes_in_place(block);
        patches_.gather(patches, p_.source + group * p_.in_channels, block);
        if (group == 0 && !shares_blocks() && p_.has_even_result() &&
            !stays_in_l2(p_, size, threads_))
            image_lookahead(p_, p_.source, p_.result, block.pixels(p_), 1).step();
        if (!in_place && p_.addend != nullptr) {
            for_each_line([&](T* rows, index_t offset) {
                copy_pieces(rows, outs, p_.addend + offset, stride, block.columns, outs);
            });
        }
        driver(block, group, patches, results)
            .run(part_at<void>(scratch, gemm_at_), &p_.activation);
        if (in_place) return;
        for_each_line([&](const T* rows, index_t offset) {
            copy_pieces(p_.result + offset, stride, rows, outs, block.columns, outs);
        });
    }

    conv_pass<T> p_;
    patch_matrix patches_;
    block_grid grid_;
    int threads_;
    // The offsets of the parts of each thread's scratch, and its size.
    index_t patches_at_;
    index_t results_at_;
    index_t gemm_at_;
    index_t thread_bytes_;
};

/// The gradient of the weights, which is the sum over the blocks of dy's transpose by the patches.
template <class T>
class implicit_gemm_gradient {
public:
    explicit implicit_gemm_gradient(const filter_gradient_problem<T>& p)
        : p_(p), patches_(p, false), grid_(p, 256), shares_(gradient_shares(p, grid_.count())),
          threads_(splits_products() ? 1 : threads_for(work_of(p))) {
        scratch_layout layout;
        patches_at_ = layout.add<T>(is_pointwise(p) ? 0 : patches_.elements(grid_.first()));
        const auto bytes_for = [&](const pixel_block& block) {
            return static_cast<index_t>(driver(block, 0, nullptr, nullptr, true).scratch_bytes());
        };
        gemm_at_ =
            layout.add<std::byte>(std::max(bytes_for(grid_.first()), bytes_for(grid_.last())));
        thread_bytes_ = layout.bytes();
    }

    index_t scratch_bytes() const {
        return threads_ * thread_bytes_ + shares_ * filter_size(p_) * index_t{sizeof(float)};
    }

    void run(void* scratch) const {
        auto* const sums = part_at<float>(scratch, threads_ * thread_bytes_);
        const index_t length = patch_length(p_);
        parallel_tasks(shares_ * p_.groups, threads_, [&](index_t task, int thread) {
            run_share(task / p_.groups, task % p_.groups, sums + task * length * p_.out_channels,
                      part_at<std::byte>(scratch, thread * thread_bytes_));
        });
        store_gradient(p_, in_patch_order(p_, sums, length, 1), shares_);
    }

private:
    /// With too few shares to go round, the threads split each product instead.
    bool splits_products() const { return shares_ * p_.groups < 8; }

    gemm_driver<float> driver(const pixel_block& block, index_t group, const T* gathered,
                              float* sums, bool accumulates) const {
        const index_t pixel = block.line * p_.axes[2].output + block.column;
        const auto in_place = [&](const T* image, index_t channels) -> matrix<const T> {
            return {image + (pixel * p_.groups + group) * channels, p_.groups * channels, 1, 0};
        };
        gemm_problem<T, float, float> product;
        product.m = p_.out_channels;
        product.n = patch_length(p_);
        product.k = block.lines * block.columns;
        product.a = in_place(p_.dy, p_.out_channels);
        product.b = is_pointwise(p_) ? in_place(p_.x, p_.in_channels)
                                     : matrix<const T>{gathered, product.n, 1, 0};
        product.c = {sums, product.n, 1, 0};
        product.addend = {sums, product.n, 1, 0};
        product.beta = accumulates ? 1 : 0;
        return {choose_microkernel(product, p_.options.tf32),
                {product, erased(product.a).transposed(), erased(product.b), false},
                epilogue_of<float>(product, any_activation{}),
                splits_products() ? max_threads : 1};
    }

    void run_share(index_t share, index_t group, float* sums, void* scratch) const {
        T* const patches = part_at<T>(scratch, patches_at_);
        const any_activation none;
        const index_t first = grid_.count() * share / shares_;
        for (index_t i = first; i < grid_.count() * (share + 1) / shares_; ++i) {
            if (!is_pointwise(p_))
                patches_.gather(patches, p_.x + group * p_.in_channels, grid_[i]);
            if (p_.groups == 1 && !splits_products())
                image_lookahead(p_, p_.x, p_.dy, grid_[i].pixels(p_), 1).step();
            driver(grid_[i], group, patches, sums, i > first)
                .run(part_at<void>(scratch, gemm_at_), &none);
        }
    }

    filter_gradient_problem<T> p_;
    patch_matrix patches_;
    block_grid grid_;
    index_t shares_;
    int threads_;
    index_t patches_at_;
    index_t gemm_at_;
    index_t thread_bytes_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
