// NumPy's indexing, for reading and for assignment. Integers and ranges choose a region, which is a
// view. Arrays then pick elements of that region.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/evaluate.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Indices into two axes, as indices into both together. If either is out of range, so is the
/// result, which could otherwise name an element of another row.
inline ndarray merge_indices(const ndarray& rows, index_t height, const ndarray& columns,
                             index_t width) {
    const auto kernel = [height, width](const stream& s, any_views outputs, any_views inputs) {
        using fn = scalar_fn;
        program code;
        const auto number = [&](index_t n) { return code.constant(dtype::i64, n); };
        const auto apply = [&](fn f, auto... x) { return code.apply(f, dtype::i64, {x...}); };
        // As unsigned numbers, those that are still negative count as too large.
        const auto read = [&](index_t length) {
            const auto given = code.input(dtype::i64);
            const auto i = apply(fn::where, apply(fn::less, given, number(0)),
                                 apply(fn::add, given, number(length)), given);
            return std::pair(i, code.apply(fn::less, dtype::u64, {i, number(length)}));
        };
        const auto [row, row_fits] = read(height);
        const auto [column, column_fits] = read(width);
        code.output(apply(fn::where,
                          code.apply(fn::bitwise_and, dtype::boolean, {row_fits, column_fits}),
                          apply(fn::add, apply(fn::multiply, row, number(width)), column),
                          number(height * width)));
        evaluate(s, "indexing", code, outputs, inputs);
    };
    return call_kernel("indexing", dtype::i64,
                       common_shape("indexing", rows.shape(), columns.shape()), kernel, nullptr,
                       rows, columns);
}

/// What a list of subscripts means for an array of some shape.
class subscript_plan {
public:
    subscript_plan(const any_dims& shape, const std::vector<subscript>& subscripts)
        : whole_(shape), region_(shape) {
        const int left_out = shape.rank - axes_named_by(subscripts);
        bool has_ellipsis = false;
        for (const subscript& one : subscripts) {
            note_place(one.get<index_t>() != nullptr || one.get<ndarray>() != nullptr);
            if (const auto* const index = one.get<index_t>()) {
                add_index(*index);
            } else if (const auto* const positions = one.get<range>()) {
                add_range(*positions);
            } else if (const auto* const array = one.get<ndarray>()) {
                add_array(*array);
            } else if (one.get<newaxis_t>() != nullptr) {
                keep_axis(1);
            } else {
                if (std::exchange(has_ellipsis, true))
                    fail(name, "there are two ellipses for ", shape);
                for (int i = 0; i < left_out; ++i) keep_axis(whole_[axis_++]);
            }
        }
        while (axis_ < shape.rank) keep_axis(whole_[axis_++]);
    }

    ndarray read(const ndarray& x) const {
        ndarray viewed = view_of(x);
        if (pickers_.empty()) return viewed;
        const picked_lines picked = pick();
        return tessel::reshape(take_lines(subject(), picked.table_of(viewed), picked.indices),
                               picked.shape);
    }

    void write(const ndarray& x, const ndarray& source) const {
        if (pickers_.empty()) return write_region(x, source);
        const ndarray viewed = view_of(x);
        if (pickers_.size() == 1 && is_mask(pickers_[0].array) && source.size() == 1) {
            // This needs no count of the chosen elements, and so does not wait for one.
            const picker& mask = pickers_[0];
            const any_dims after = repeated(1, viewed.ndim() - mask.axis - mask.array.ndim());
            const ndarray chosen =
                tessel::reshape(mask.array, joined(name, {mask.array.shape(), after}));
            return write_region(x, where(chosen, tessel::reshape(source, {}), viewed));
        }
        const picked_lines picked = pick();
        const ndarray table = picked.table_of(viewed);
        const ndarray values = tessel::reshape(spread(source, picked.shape),
                                               table.shape().with(1, picked.indices.size()));
        if (can_write_in_place(x, table, picked.indices, values))
            return put_in_place(subject(), table, picked.indices, values);
        const ndarray changed =
            put_lines(subject(), table, picked.indices, values, scatter_mode::replace);
        write_region(x, permuted(tessel::reshape(changed, extents_along(view_shape_, picked.order)),
                                 inverse_permutation(picked.order)));
    }

private:
    static constexpr const char* name = "indexing";

    /// The kernels see several arrays as one index, so they cannot name the one that was given.
    const char* subject() const {
        return pickers_.size() == 1
                   ? "indexing: the index"
                   : "indexing: one of the arrays is out of range, so the joint index";
    }

    /// An array among the subscripts, and the first axis of the view that it applies to.
    struct picker {
        ndarray array;
        int axis;
    };

    /// The picked axes, folded into the middle one of three.
    struct picked_lines {
        any_dims order; ///< of the view's axes, with the picked ones side by side
        any_dims lines;
        ndarray indices;
        any_dims shape; ///< of the result

        ndarray table_of(const ndarray& viewed) const {
            return tessel::reshape(permuted(viewed, order), lines);
        }
    };

    static bool is_mask(const ndarray& x) { return x.type() == dtype::boolean; }

    int axes_named_by(const std::vector<subscript>& subscripts) const {
        index_t count = 0;
        for (const subscript& one : subscripts) {
            const auto* const array = one.get<ndarray>();
            if (array != nullptr && is_mask(*array)) {
                count += array->ndim();
            } else if (one.get<newaxis_t>() == nullptr && one.get<ellipsis_t>() == nullptr) {
                ++count;
            }
        }
        if (count > whole_.rank)
            fail(name, "the subscripts name ", count, " axes, but the shape is ", whole_);
        return static_cast<int>(count);
    }

    /// The picked axes stay where they were if the arrays and integers are neighbours. If not, they
    /// come first.
    void note_place(bool picks) {
        if (picks && !std::exchange(follows_picker_, true))
            place_ = place_ < 0 ? view_shape_.rank : 0;
        follows_picker_ = picks;
    }

    void keep_axis(index_t extent) {
        if (view_shape_.rank == max_rank)
            fail(name, "an array has at most 8 axes, but the subscripts of ", whole_, " give more");
        view_shape_.values[view_shape_.rank++] = extent;
    }

    void add_index(index_t index) {
        const index_t length = whole_[axis_];
        if (index < -length || index >= length)
            fail(name, "there is no index ", index, " on axis ", axis_, " of ", whole_);
        region_.starts[axis_] = index < 0 ? index + length : index;
        region_.shape[axis_++] = 1;
    }

    void add_range(const range& positions) {
        const index_t length = whole_[axis_];
        if (positions.step == 0) fail(name, "the step along axis ", axis_, " of ", whole_, " is 0");
        const index_t step = std::clamp(positions.step, -length - 1, length + 1);
        const index_t first = step > 0 ? 0 : -1;
        const auto resolve = [&](std::optional<index_t> bound, bool is_last) {
            if (!bound) return is_last ? first + length : first;
            return std::clamp(*bound < 0 ? *bound + length : *bound, first, first + length);
        };
        const index_t start = resolve(positions.start, step < 0);
        const index_t distance = (resolve(positions.stop, step > 0) - start) * (step > 0 ? 1 : -1);
        region_.starts[axis_] = start;
        region_.steps[axis_] = step;
        region_.shape[axis_] = distance > 0 ? ceil_div(distance, std::abs(step)) : 0;
        keep_axis(region_.shape[axis_++]);
    }

    void add_array(const ndarray& array) {
        const int place = view_shape_.rank;
        if (!is_mask(array)) {
            pickers_.push_back({as_indices(name, array), place});
            return keep_axis(whole_[axis_++]);
        }
        if (array.shape() != part_of(whole_, axis_, axis_ + array.ndim()))
            fail(name, "the mask ", array.shape(), " does not fit ", whole_, " from axis ", axis_);
        // A mask with no axes chooses from a new axis of one element.
        pickers_.push_back({array.ndim() > 0 ? array : flattened(array), place});
        if (array.ndim() == 0) keep_axis(1);
        for (int i = 0; i < array.ndim(); ++i) keep_axis(whole_[axis_++]);
    }

    ndarray view_of(const ndarray& x) const {
        const ndarray sliced = call_on(region_, x);
        return view_shape_ == region_.shape ? sliced : tessel::reshape(sliced, view_shape_);
    }

    picked_lines pick() const {
        any_dims axes;
        for (const picker& one : pickers_) {
            for (int i = 0; i < (is_mask(one.array) ? one.array.ndim() : 1); ++i)
                axes = axes.followed_by(one.axis + i);
        }
        const any_dims others = other_axes(axes, view_shape_.rank);
        const any_dims before = extents_along(view_shape_, part_of(others, 0, place_));
        const any_dims after = extents_along(view_shape_, part_of(others, place_, others.rank));
        const index_t length = extents_along(view_shape_, axes).count();
        const ndarray indices = flat_indices();
        return {
            joined(name, {part_of(others, 0, place_), axes, part_of(others, place_, others.rank)}),
            {before.count(), length, after.count()},
            tessel::reshape(indices, {1, indices.size(), 1}),
            joined(name, {before, indices.shape(), after})};
    }

    /// One index into all the picked axes together.
    ndarray flat_indices() const {
        ndarray flat;
        index_t total = 1;
        for (const auto& [array, axis] : pickers_) {
            if (is_mask(array)) check_not_traced("indexing with a mask", array);
            const ndarray i = is_mask(array) ? nonzero(flattened(array))[0] : array;
            const index_t length = is_mask(array) ? array.size() : view_shape_[axis];
            flat = flat.has_value() ? merge_indices(flat, total, i, length) : i;
            total *= length;
        }
        return flat;
    }

    static bool can_write_in_place(const ndarray& x, const ndarray& table, const ndarray& indices,
                                   const ndarray& values) {
        const any_view& to = value_of(table).view;
        const auto is_apart = [&](const ndarray& read) {
            return !is_recorded(read) && !overlap(to, value_of(read).view);
        };
        return value_of(table).memory == value_of(x).memory && !is_recorded(x) && !to.read_only &&
               !overlaps_itself(to) && is_apart(indices) && is_apart(values);
    }

    /// Broadcasts as assignment does, which also drops leading axes of one element.
    static ndarray spread(ndarray source, const any_dims& shape) {
        while (source.ndim() > shape.rank && source.extent(0) == 1) source = squeeze(source, 0);
        check_broadcast("assign", value_of(source).view, shape);
        return source.shape() == shape ? source : tessel::broadcast_to(source, shape);
    }

    void write_region(const ndarray& x, const ndarray& source) const {
        const ndarray filled = spread(source, view_shape_);
        assign_region(x, region_,
                      view_shape_ == region_.shape ? filled
                                                   : tessel::reshape(filled, region_.shape));
    }

    any_dims whole_;
    slice_op region_;
    any_dims view_shape_; // the region without the axes of integers, and with the new axes
    std::vector<picker> pickers_;
    int axis_ = 0;   // the next one of the whole array
    int place_ = -1; // how many of the view's axes come before the picked ones
    bool follows_picker_ = false;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE indexed_array::indexed_array(ndarray whole, std::vector<subscript> subscripts)
    : ndarray(subscripts.empty() ? whole
                                 : detail::subscript_plan(whole.shape(), subscripts).read(whole)),
      whole_(std::move(whole)), subscripts_(std::move(subscripts)) {}

TESSEL_ARRAYS_ONCE void ndarray::assign(const array_or_scalar& source) const { assign({}, source); }

TESSEL_ARRAYS_ONCE void ndarray::assign(const std::vector<subscript>& subscripts,
                                        const array_or_scalar& source) const {
    const detail::subscript_plan plan(shape(), subscripts);
    plan.write(*this, detail::as_array("assign", stream(), source, type()));
}

} // namespace tessel::inline TESSEL_ARRAYS
