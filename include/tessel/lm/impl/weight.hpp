// The definitions behind <tessel/lm/weight.hpp>.
#pragma once

#include <tessel/lm/impl/weight_piece.hpp>
#include <tessel/lm/weight.hpp>
#include <tessel/ndarray/elementwise.hpp>
#include <tessel/ndarray/statistics.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The largest weights of a group set its step, so a column that is large throughout coarsens its
/// neighbours. Dividing each column by this size evens them out, and needs no sample text. It is
/// the root of the column's mean share of a row's energy.
inline ndarray column_sizes_of(const ndarray& w) {
    ndarray squares = tessel::square(w);
    const ndarray energies = tessel::maximum(tessel::sum(squares, 1, {.keepdims = true}), 0x1p-120);
    const ndarray shares = std::move(squares) / energies; // in place, for a lower peak of memory
    return tessel::maximum(tessel::sqrt(tessel::mean(shares, 0) * w.extent(1)), 1e-3);
}

inline shared_piece quantized_from(const stream& s, ndarray values, int bits, bool balances) {
    ndarray sizes;
    if (balances && values.size() > 0) {
        values = astype(values, dtype::f32, {.copy = false});
        sizes = column_sizes_of(values);
        values = values / sizes;
    }
    const op::quantized_format format{{values.extent(1), values.extent(0)}, {.bits = bits}};
    const ndarray codes = tessel::empty(s, {storage_words(format.layout())}, dtype::u32);
    dispatch(op::quantize{format.options}, s, {codes.elements()},
             {matrix_transpose(values).elements()});
    return std::make_shared<quantized_piece>(format, codes, sizes);
}

inline shared_piece piece_from(const stream& s, const array& stored, lm::weight_format format,
                               lm::weight_use use) {
    using enum lm::weight_format;
    stored.check_size();
    if (stored.shape.size() != 2 ||
        (stored.type != dtype::f32 && stored.type != dtype::f16 && stored.type != dtype::bf16))
        fail("lm::weight", "it takes a matrix of float, half or bfloat16, not ",
             array_info(stored));
    // The CPU reads the stored bytes where they are: a copy of the largest matrix would set the
    // program's peak memory.
    const ndarray values =
        asarray(s, any_view(stored.bytes.data(), spec(stored.type, stored.extents<2>()), cpu{}));
    const bool is_table = use == lm::weight_use::table;
    if (format == int8 || (format == int4 && is_table)) return quantized_from(s, values, 8, false);
    if (format == int4) return quantized_from(s, values, 4, use == lm::weight_use::after_norm);
    const dtype type = format == f32 ? dtype::f32 : dtype::bf16;
    if (is_table) return std::make_shared<plain_piece>(astype(values, type, {.copy = true}));
    return std::make_shared<packed_piece>(s, astype(values, type, {.copy = false}));
}

/// Positions [first, first + count) of the last axis, unless the view is absent.
inline any_view last_axis_part(any_view x, index_t first, index_t count) {
    if (!x.present()) return x;
    if (x.count > 0) x.data += first * x.stride(-1) * x.element_size;
    x.axes[x.rank - 1].extent = count;
    x.count = x.shape().count();
    return x;
}

inline void check_float_matrix(const char* name, const spec& x, const dims<2>& shape,
                               const dims<2>& w) {
    if (x.present() && x.type == dtype::f32 && x.has_shape(shape)) return;
    fail("lm::weight", "with weights of ", w, ", ", name, " must be float32 ", shape, ", not ",
         x.type, " ", x.shape());
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::lm::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE weight::weight(const stream& s, const array& stored, weight_format format,
                              weight_use use)
    : weight({detail::piece_from(s, stored, format, use)}) {}

TESSEL_LM_ONCE weight::weight(std::vector<detail::shared_piece> pieces)
    : pieces_(std::move(pieces)) {
    for (const detail::shared_piece& piece : pieces_)
        shape_ = {shape_[0] + piece->shape[0], piece->shape[1]};
}

TESSEL_LM_ONCE const std::vector<detail::shared_piece>& weight::pieces() const {
    if (pieces_.empty())
        detail::fail("lm::weight", "it holds no matrix: it was never set, or was moved");
    return pieces_;
}

TESSEL_LM_ONCE std::size_t weight::bytes() const {
    index_t total = 0;
    for (const detail::shared_piece& piece : pieces_) total += piece->bytes();
    return static_cast<std::size_t>(total);
}

TESSEL_LM_ONCE void weight::multiply(const stream& s, const any_view& y, const any_view& x,
                                     const any_view& bias, const any_view& addend,
                                     const any_activation& activation) const {
    using namespace detail;
    const auto& all = pieces();
    check_float_matrix("x", x, {x.extent(0), shape_[1]}, shape_);
    check_float_matrix("y", y, {x.extent(0), shape_[0]}, shape_);
    if (all.size() == 1) return all[0]->multiply(s, y, x, bias, addend, activation);

    if (bias.present() && !bias.has_shape({shape_[0]}))
        fail("lm::weight", "weights of ", shape_, " need a bias of [", shape_[0], "], not ",
             bias.shape());
    check_apart("lm::weight", y, x, in_place::refused);
    if (addend.present()) check_broadcast("lm::weight: the addend", addend, y.shape());
    const any_view added = addend_for(y, typed_view<const float>(addend));
    index_t first = 0;
    for (const shared_piece& piece : all) {
        const auto part = [&](const any_view& v) {
            return last_axis_part(v, first, piece->shape[0]);
        };
        piece->multiply(s, part(y), x, part(bias), part(added), activation);
        first += piece->shape[0];
    }
}

TESSEL_LM_ONCE void weight::look_up(const stream& s, const any_view& y, const any_view& ids) const {
    if (pieces().size() != 1)
        detail::fail("lm::weight", "a stack of several formats is not a table");
    detail::check_float_matrix("y", y, {ids.count, shape_[1]}, shape_);
    pieces_[0]->look_up(s, y, ids);
}

TESSEL_LM_ONCE void weight::pass_back(const stream& s, const any_view& dx,
                                      const any_view& dy) const {
    const auto& all = pieces();
    detail::check_float_matrix("dy", dy, {dy.extent(0), shape_[0]}, shape_);
    detail::check_float_matrix("dx", dx, {dy.extent(0), shape_[1]}, shape_);
    detail::check_apart("lm::weight", dx, dy, detail::in_place::refused);
    const ndarray sums(s, dx);
    sums.assign(0);
    index_t first = 0;
    for (const detail::shared_piece& piece : all) {
        piece->pass_back(s, sums, {s, detail::last_axis_part(dy, first, piece->shape[0])});
        first += piece->shape[0];
    }
}

TESSEL_LM_ONCE void weight::expand(const stream& s, const any_view& values) const {
    const auto& all = pieces();
    detail::check_float_matrix("the output", values, shape_, shape_);
    index_t first = 0;
    for (const detail::shared_piece& piece : all) {
        piece->expand(s, detail::slice_along({s, values}, 0, first, piece->shape[0]));
        first += piece->shape[0];
    }
}

} // namespace tessel::lm::inline TESSEL_ARRAYS
