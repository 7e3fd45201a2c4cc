// The forms in which a matrix of a language model is kept, and how each is made and used.
#pragma once

#include <tessel/ndarray/creation.hpp>
#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ndarray/manipulation.hpp>
#include <tessel/ndarray/operators.hpp>
#include <tessel/ops/block_weights.hpp>
#include <tessel/ops/cast.hpp>
#include <tessel/ops/embedding.hpp>
#include <tessel/ops/quantize.hpp>

#include <mutex>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// An [out, in] matrix in one format. Its functions are those of `lm::weight`, which has checked
/// the shapes.
class weight_piece {
public:
    weight_piece(const dims<2>& extents, ndarray elements)
        : shape(extents), storage(std::move(elements)) {}
    virtual ~weight_piece() = default;

    virtual index_t bytes() const { return storage.elements().bytes(); }
    virtual void multiply(const stream& s, const any_view& y, const any_view& x,
                          const any_view& bias, const any_view& addend,
                          const any_activation& activation) const = 0;
    virtual void look_up(const stream& s, const any_view& y, const any_view& ids) const = 0;
    virtual void expand(const stream& s, const ndarray& values) const = 0;
    /// dx += dy weight
    virtual void pass_back(const stream& s, const ndarray& dx, const ndarray& dy) const = 0;

    dims<2> shape;
    ndarray storage;

protected:
    /// The integer kernels cannot sum over the outputs, each of which has its own scales. So a
    /// gradient passes through slabs of about a million floats. This gives how many lines make one.
    static index_t slab_lines(index_t line_length) {
        return round_up(ceil_div(index_t{1} << 20, std::max<index_t>(line_length, 1)), block_depth);
    }

    static void add_product(const stream& s, const ndarray& c, const ndarray& a, const ndarray& b) {
        dispatch(op::matmul{{.beta = 1}}, s, {c.elements()}, {a.elements(), b.elements()});
    }

    static ndarray converted(const stream& s, const any_view& x, dtype type) {
        ndarray result = tessel::empty(s, x.shape(), type);
        dispatch(op::cast{}, s, {result.elements()}, {x});
        return result;
    }

    /// A product with float or bfloat16 weights, for which x is rounded to their type.
    static void multiply_floats(const op::dense<>& product, const stream& s, const any_view& y,
                                const any_view& x, const any_view& w, const any_view& bias,
                                const any_view& addend) {
        if (w.type == x.type) return dispatch(product, s, {y}, {x, w, bias, addend});
        dispatch(product, s, {y}, {converted(s, x, w.type).elements(), w, bias, addend});
    }
};

/// Floats as PyTorch has them, so that rows can be looked up.
class plain_piece final : public weight_piece {
public:
    explicit plain_piece(const ndarray& values)
        : weight_piece({values.extent(0), values.extent(1)}, values),
          factor_(matrix_transpose(values).elements()) {}

    void multiply(const stream& s, const any_view& y, const any_view& x, const any_view& bias,
                  const any_view& addend, const any_activation& activation) const override {
        multiply_floats({activation}, s, y, x, factor_, bias, addend);
    }

    void look_up(const stream& s, const any_view& y, const any_view& ids) const override {
        dispatch(op::embedding{}, s, {y}, {ids, storage.elements()});
    }

    void expand(const stream& s, const ndarray& values) const override {
        dispatch(op::cast{}, s, {values.elements()}, {storage.elements()});
    }

    void pass_back(const stream& s, const ndarray& dx, const ndarray& dy) const override {
        multiply_floats({}, s, dx.elements(), dy.elements(), storage.elements(), {}, dx.elements());
    }

private:
    any_view factor_;
};

/// Floats in the order that suits products best.
class packed_piece final : public weight_piece {
public:
    packed_piece(const stream& s, const ndarray& values)
        : weight_piece(
              {values.extent(0), values.extent(1)},
              tessel::empty(
                  s, {packed_elements(s, values.type(), {values.extent(1), values.extent(0)})},
                  values.type())) {
        dispatch(op::pack{}, s, {storage.elements()}, {matrix_transpose(values).elements()});
    }

    void multiply(const stream& s, const any_view& y, const any_view& x, const any_view& bias,
                  const any_view& addend, const any_activation& activation) const override {
        multiply_floats({activation, {}, dims<2>{shape[1], shape[0]}}, s, y, x, storage.elements(),
                        bias, addend);
    }

    void look_up(const stream& s, const any_view& y, const any_view& ids) const override {
        unpacked(s)->look_up(s, y, ids);
    }

    /// Only the kernels know the order, so the values are read by multiplying the identity matrix.
    void expand(const stream& s, const ndarray& values) const override {
        const index_t height = slab_lines(shape[1]);
        for (index_t first = 0; first < shape[1]; first += height) {
            const index_t count = std::min(height, shape[1] - first);
            const ndarray ones = eye(s, count, shape[1], {.k = first, .type = dtype::f32});
            const ndarray columns = matrix_transpose(slice_along(values, 1, first, count));
            multiply(s, columns.elements(), ones.elements(), {}, {}, {});
        }
    }

    void pass_back(const stream& s, const ndarray& dx, const ndarray& dy) const override {
        unpacked(s)->pass_back(s, dx, dy);
    }

private:
    /// Unpacking costs more than a step of training, so the first one keeps its copy.
    std::shared_ptr<const plain_piece> unpacked(const stream& s) const {
        const std::lock_guard lock(mutex_);
        if (unpacked_) return unpacked_;
        const ndarray values = tessel::empty(s, {shape[0], shape[1]}, dtype::f32);
        expand(s, values);
        auto made =
            std::make_shared<const plain_piece>(astype(values, storage.type(), {.copy = false}));
        if (queue_of(s).capturing()) return made;
        s.synchronize(); // as other streams may use it next
        return unpacked_ = std::move(made);
    }

    mutable std::mutex mutex_;
    mutable std::shared_ptr<const plain_piece> unpacked_;
};

/// The library's own 8-bit and 4-bit weights. Each column may have been divided by a size, which
/// then multiplies x.
class quantized_piece final : public weight_piece {
public:
    quantized_piece(const op::quantized_format& how, ndarray codes, ndarray sizes)
        : weight_piece({how.shape[1], how.shape[0]}, std::move(codes)), format(how),
          column_sizes(std::move(sizes)) {}

    index_t bytes() const override {
        return storage.elements().bytes() +
               (column_sizes.has_value() ? column_sizes.elements().bytes() : 0);
    }

    void multiply(const stream& s, const any_view& y, const any_view& x, const any_view& bias,
                  const any_view& addend, const any_activation& activation) const override {
        const auto product = [&](const any_view& input) {
            if (suits_block_kernels()) {
                const op::block_matrix blocks{shape[0], shape[1],
                                              format.options.bits == 4 ? block_format::q4_0
                                                                       : block_format::q8_0};
                return dispatch(op::block_dense{activation, blocks, true}, s, {y},
                                {input, storage.elements(), bias, addend});
            }
            dispatch(op::quantized_dense<>{activation, format}, s, {y},
                     {input, storage.elements(), bias, addend});
        };
        if (!column_sizes.has_value()) return product(x);
        const ndarray input(s, x);
        product((input * sizes_on(s)).elements());
    }

    void look_up(const stream& s, const any_view& y, const any_view& ids) const override {
        dispatch(op::quantized_embedding{format}, s, {y}, {ids, storage.elements()});
        restore_sizes({s, y}, 0);
    }

    void expand(const stream& s, const ndarray& values) const override {
        expand_from(s, values, 0);
    }

    void pass_back(const stream& s, const ndarray& dx, const ndarray& dy) const override {
        const index_t width = slab_lines(shape[0]);
        for (index_t first = 0; first < shape[1]; first += width) {
            const index_t count = std::min(width, shape[1] - first);
            const ndarray slab = tessel::empty(s, {shape[0], count}, dtype::f32);
            expand_from(s, slab, first);
            add_product(s, slice_along(dx, 1, first, count), dy, slab);
        }
    }

    op::quantized_format format;
    ndarray column_sizes; // or none

private:
    /// The kernels for block formats give the same results, and are faster on x86. On Arm, only
    /// those of `quantized_dense` use the matrix instructions.
    bool suits_block_kernels() const {
        return std::same_as<default_backend, cpu> && host::uses(host::isa::avx2) &&
               format.options.group == block_depth && shape[1] % block_depth == 0;
    }

    ndarray sizes_on(const stream& s) const {
        return s == column_sizes.stream() ? column_sizes : ndarray(s, column_sizes.elements());
    }

    void restore_sizes(const ndarray& values, index_t first) const {
        if (!column_sizes.has_value()) return;
        values.assign(values * slice_along(sizes_on(values.stream()), 0, first, values.extent(1)));
    }

    /// The columns from `first` on.
    void expand_from(const stream& s, const ndarray& values, index_t first) const {
        dispatch(op::dequantize{format, first}, s, {matrix_transpose(values).elements()},
                 {storage.elements()});
        restore_sizes(values, first);
    }
};

/// One of GGUF's block formats.
class block_piece final : public weight_piece {
public:
    /// `stored` has a row of a file's bytes for each output.
    block_piece(const stream& s, const op::block_matrix& how, const any_view& stored)
        : weight_piece({how.outputs, how.inputs}, tessel::empty(s, {how.words()}, dtype::u32)),
          matrix_(how) {
        dispatch(op::pack_blocks{how}, s, {storage.elements()}, {asarray(s, stored).elements()});
    }

    void multiply(const stream& s, const any_view& y, const any_view& x, const any_view& bias,
                  const any_view& addend, const any_activation& activation) const override {
        dispatch(op::block_dense{activation, matrix_}, s, {y},
                 {x, storage.elements(), bias, addend});
    }

    void look_up(const stream& s, const any_view& y, const any_view& ids) const override {
        dispatch(op::expand_blocks{matrix_}, s, {y}, {storage.elements(), ids});
    }

    void expand(const stream& s, const ndarray& values) const override {
        expand_from(s, values, 0);
    }

    void pass_back(const stream& s, const ndarray& dx, const ndarray& dy) const override {
        const index_t height = slab_lines(shape[1]);
        for (index_t first = 0; first < shape[0]; first += height) {
            const index_t count = std::min(height, shape[0] - first);
            const ndarray slab = tessel::empty(s, {count, shape[1]}, dtype::f32);
            expand_from(s, slab, first);
            add_product(s, dx, slice_along(dy, 1, first, count), slab);
        }
    }

private:
    void expand_from(const stream& s, const ndarray& values, index_t first_row) const {
        dispatch(op::expand_blocks{matrix_, first_row}, s, {values.elements()},
                 {storage.elements()});
    }

    op::block_matrix matrix_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
