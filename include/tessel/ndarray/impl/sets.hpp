// The set functions. They sort the elements, and find where runs of equal ones begin.
#pragma once

#include <tessel/ndarray/impl/common.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

class sorted_runs {
public:
    /// Without `keeps_order`, real elements are sorted directly, which is faster.
    sorted_runs(const char* function, const ndarray& x, bool keeps_order) : shape_(x.shape()) {
        check_not_traced(function, x);
        const ndarray flat = flattened(x);
        if (is_complex(x.type())) {
            const ndarray by_imaginary_part = argsort(flat.imag());
            order_ = take(by_imaginary_part, argsort(take(flat.real(), by_imaginary_part)));
        } else if (keeps_order) {
            order_ = argsort(flat);
        }
        sorted_ = order_.has_value() ? take(flat, order_) : tessel::sort(flat);
        begins_run_ = ones_like(flat, dtype::boolean);
        begins_run_[range(1, {})] = sorted_[range(1, {})] != sorted_[range({}, -1)];
        starts_ = nonzero(begins_run_)[0];
    }

    ndarray values() const { return take(sorted_, starts_); }
    ndarray first_indices() const { return take(order_, starts_); }
    ndarray counts() const {
        return diff(starts_, 0, {.append = full(starts_.stream(), {}, sorted_.size())});
    }

    ndarray inverse_indices() const {
        const any_dims lines{1, sorted_.size(), 1};
        const ndarray inverse = tessel::empty(order_.stream(), lines, dtype::i64);
        put_in_place("unique: the index", inverse, tessel::reshape(order_, lines),
                     tessel::reshape(cumulative_sum(begins_run_) - 1, lines));
        return tessel::reshape(inverse, shape_);
    }

private:
    any_dims shape_;
    ndarray order_;
    ndarray sorted_;
    ndarray begins_run_;
    ndarray starts_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE unique_all_result unique_all(const ndarray& x) {
    const detail::sorted_runs runs("unique_all", x, /*keeps_order=*/true);
    return {runs.values(), runs.first_indices(), runs.inverse_indices(), runs.counts()};
}

TESSEL_ARRAYS_ONCE unique_counts_result unique_counts(const ndarray& x) {
    const detail::sorted_runs runs("unique_counts", x, /*keeps_order=*/false);
    return {runs.values(), runs.counts()};
}

TESSEL_ARRAYS_ONCE unique_inverse_result unique_inverse(const ndarray& x) {
    const detail::sorted_runs runs("unique_inverse", x, /*keeps_order=*/true);
    return {runs.values(), runs.inverse_indices()};
}

TESSEL_ARRAYS_ONCE ndarray unique_values(const ndarray& x) {
    return detail::sorted_runs("unique_values", x, /*keeps_order=*/false).values();
}

} // namespace tessel::inline TESSEL_ARRAYS
