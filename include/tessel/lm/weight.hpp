// A matrix of a language model, in whichever format it is kept.
#pragma once

#include <tessel/core/any_activation.hpp>
#include <tessel/io/array.hpp>
#include <tessel/ndarray/array.hpp>

#include <memory>
#include <vector>

namespace tessel::detail::inline TESSEL_ARRAYS {

class weight_piece;
using shared_piece = std::shared_ptr<const weight_piece>;

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::lm::inline TESSEL_ARRAYS {

/// What weights that are stored as floats become in memory.
enum class weight_format { f32, bf16, int8, int4 };

/// What a weight is for, which decides its layout and how it is rounded.
enum class weight_use {
    product,
    after_norm, ///< a product whose input a norm has made. For int4, its columns are balanced.
    table       ///< rows are looked up too. It keeps 8 bits where the others have 4.
};

/// An [out, in] matrix that does not change. Copies share its memory. Every operand of its
/// functions is float, but for the ids. They never wait, so they can be captured.
class weight {
public:
    weight() = default;

    /// `stored` is [out, in], of float, half or bfloat16.
    weight(const stream& s, const array& stored, weight_format format,
           weight_use use = weight_use::product);

    /// For the library's own use: matrices of one width, one above the other.
    explicit weight(std::vector<detail::shared_piece> pieces);

    const dims<2>& shape() const { return shape_; }
    std::size_t bytes() const;

    /// y = activation(x weight' + bias + addend), for x [rows, in]. The addend may be y itself.
    void multiply(const stream& s, const any_view& y, const any_view& x, const any_view& bias = {},
                  const any_view& addend = {}, const any_activation& activation = {}) const;

    /// y [rows, in] = the rows `ids` [rows] of a table.
    void look_up(const stream& s, const any_view& y, const any_view& ids) const;

    /// dx = dy weight, for dy [rows, out].
    void pass_back(const stream& s, const any_view& dx, const any_view& dy) const;

    /// Writes the [out, in] values that it stands for.
    void expand(const stream& s, const any_view& values) const;

    /// For the library's own use.
    const std::vector<detail::shared_piece>& pieces() const;

private:
    std::vector<detail::shared_piece> pieces_;
    dims<2> shape_ = {};
};

} // namespace tessel::lm::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/weight.hpp>
#endif
