// What is read off the results of `op::lu`: the order of the rows, and the determinant. Each matrix
// takes one thread, as the work is serial and no longer than its diagonal.
#pragma once

#include <tessel/ops/factorizations.hpp>
#include <tessel/runtime/for_each.hpp>

#include <cmath>
#include <numbers>

namespace tessel::op {

/// Makes the successive swaps on the numbers 0, 1, 2 and so on.
struct order_of_pivots {
    static constexpr const char* name = "order_of_pivots";
    static constexpr std::array outputs{operand("order").of_ranks(1)};
    static constexpr std::array inputs{operand("pivots").of_ranks(1)};
    using types = type_list<std::int64_t>;
    template <class T>
    using signatures = type_list<signature<T, std::int32_t>>;

    static void validate(const spec& order, const spec& pivots) {
        const index_t rows = std::max(order.extent(-1), pivots.extent(-1));
        detail::check_operand_shape(name, "order", order, pivots.shape().with(-1, rows));
    }
};

/// With `sign`, `value` is the logarithm of the determinant's magnitude.
struct determinant {
    static constexpr const char* name = "determinant";
    static constexpr std::array outputs{operand("value"), operand("sign").optional()};
    static constexpr std::array inputs{operand("factors").of_ranks(2), operand("pivots")};
    using types = linalg_types;
    template <class T>
    using signatures = type_list<signature<T, T, T, std::int32_t>>;

    static void validate(const spec& value, const spec& sign, const spec& factors,
                         const spec& pivots) {
        detail::check_operand_shape(name, "factors", factors,
                                    factors.shape().with(-1, factors.extent(-2)));
        detail::check_operand_shape(name, "pivots", pivots, detail::diagonals_shape(factors));
        detail::check_operand_shape(name, "value", value, detail::batch_shape(factors));
        detail::check_operand_shape(name, "sign", sign, detail::batch_shape(factors));
    }
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

struct swap_by_pivots {
    std::int64_t* order;
    const std::int32_t* pivots;
    index_t rows;
    index_t steps;

    TESSEL_INLINE void operator()(index_t batch) const {
        std::int64_t* const own = order + batch * rows;
        for (index_t i = 0; i < rows; ++i) own[i] = i;
        for (index_t i = 0; i < steps; ++i) {
            const index_t other = pivots[batch * steps + i];
            if (other < 0 || other >= rows) continue;
            const std::int64_t moved = own[other];
            own[other] = own[i];
            own[i] = moved;
        }
    }
};

/// Keeps the exponent apart, so that only the result itself can overflow.
template <class T>
struct multiply_pivots {
    T* value;
    T* sign;
    const T* factors;
    const std::int32_t* pivots;
    index_t n;

    TESSEL_INLINE void operator()(index_t batch) const {
        double fraction = 1;
        int exponent = 0;
        for (index_t i = 0; i < n; ++i) {
            const double pivot = factors[(batch * n + i) * n + i];
            int more = 0;
            fraction = std::frexp(fraction * (pivots[batch * n + i] == i ? pivot : -pivot), &more);
            exponent += more;
        }
        if (sign == nullptr) {
            value[batch] = fraction == 0 ? 0 : static_cast<T>(std::ldexp(fraction, exponent));
            return;
        }
        sign[batch] = static_cast<T>(fraction > 0 ? 1 : fraction < 0 ? -1 : std::fabs(fraction));
        value[batch] = static_cast<T>(std::log(std::fabs(fraction)) + exponent * std::numbers::ln2);
    }
};

template <class Backend>
void run(const op::order_of_pivots&, const basic_stream<Backend>& s,
         const typed_view<std::int64_t>& order, const typed_view<const std::int32_t>& pivots) {
    const auto to = as_flat(s, order);
    const auto swaps = as_flat(s, pivots);
    const index_t rows = order.extent(-1);
    for_each_index(queue_of(s), dims<1>{order.count / rows}, 4 * rows,
                   swap_by_pivots{to.elements(), swaps.elements(), rows, pivots.extent(-1)});
    to.commit();
}

template <class Backend, class T>
void run(const op::determinant&, const basic_stream<Backend>& s, const typed_view<T>& value,
         const typed_view<T>& sign, const typed_view<const T>& factors,
         const typed_view<const std::int32_t>& pivots) {
    const auto values = as_flat(s, value);
    const auto signs = as_flat(s, sign);
    const auto lu = as_flat(s, factors);
    const auto swaps = as_flat(s, pivots);
    const index_t n = factors.extent(-1);
    for_each_index(queue_of(s), dims<1>{value.count}, 16 * (n + 1),
                   multiply_pivots<T>{values.elements(), signs.elements(), lu.elements(),
                                      swaps.elements(), n});
    values.commit();
    signs.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LINALG, order_of_pivots);
TESSEL_COMPILED_OP(LINALG, determinant);
