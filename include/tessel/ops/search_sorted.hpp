// Binary search for many keys in a sorted vector. NaN is greater than any number, as in `sort`.
#pragma once

#include <tessel/runtime/for_each.hpp>
#include <tessel/runtime/rows.hpp>

namespace tessel::op {

struct search_sorted {
    static constexpr const char* name = "search_sorted";
    static constexpr std::array outputs{operand("the positions")};
    static constexpr std::array inputs{operand("the vector").of_rank(1), operand("the keys")};
    using types = type_list<float, double, std::int64_t, std::uint64_t>;
    template <class T>
    using signatures = signature<std::int64_t, T, T>;

    bool right = false; ///< gives the position after equal elements, and not before them

    static spec infer(const spec&, const spec& keys) { return {dtype::i64, keys.shape()}; }

    static void validate(const spec& positions, const spec&, const spec& keys) {
        detail::check_same_shape(name, "the positions and the keys", positions, keys);
    }

    bool operator==(const search_sorted&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class T>
struct find_position {
    std::int64_t* positions;
    const T* keys;
    const T* sorted;
    index_t length;
    bool right;

    TESSEL_INLINE static bool precedes(T a, T b) { return !(a >= b) && !is_nan(a); }

    TESSEL_INLINE void operator()(index_t i) const {
        const T key = keys[i];
        index_t low = 0;
        for (index_t high = length; low < high;) {
            const index_t middle = low + (high - low) / 2;
            const bool is_after =
                right ? !precedes(key, sorted[middle]) : precedes(sorted[middle], key);
            low = select(is_after, middle + 1, low);
            high = select(is_after, high, middle);
        }
        positions[i] = low;
    }
};

template <class Backend, class T>
void run(const op::search_sorted& op, const basic_stream<Backend>& s,
         const typed_view<std::int64_t>& positions, const typed_view<const T>& sorted,
         const typed_view<const T>& keys) {
    const auto table = as_flat(s, sorted);
    const auto from = as_flat(s, keys);
    const auto to = as_flat(s, positions);
    for_each_index(
        queue_of(s), dims<1>{keys.count}, /*cost=*/32,
        find_position<T>{to.elements(), from.elements(), table.elements(), sorted.count, op.right});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(ALGORITHMS, search_sorted);
