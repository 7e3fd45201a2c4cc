// Keeping the elements that pass a test.
#pragma once

#include <tessel/backend/cpu/algorithms/select.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/algorithms/select.cuh>
#endif

namespace tessel::op {

/// The predicate is the user's, so `dispatch` has no kernels for this op.
template <class Predicate>
struct select_if {
    static constexpr const char* name = "select_if";
    static constexpr std::array outputs{operand("the output").of_rank(1),
                                        operand("the count").of_rank(0)};
    static constexpr std::array inputs{operand("x")};
    using types = type_list<>;

    Predicate predicate;

    static void validate(const spec& out, const spec& count, const spec& x) {
        if (out.count < x.count)
            fail(name, "the output is ", out.shape(), ", too short for all of ", x.shape());
        if (count.count == 0) fail(name, "the count has no memory");
        if (!detail::can_hold(count, x.count)) fail(name, "the count's type cannot hold ", x.count);
    }

    static index_t bytes_moved(const spec&, const spec& count, const spec& x) {
        return 2 * x.bytes() + count.bytes();
    }
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class T, class Predicate>
struct passes {
    Predicate predicate;

    TESSEL_FORWARDS_CALL
    TESSEL_INLINE bool operator()(const T& x) const {
        return static_cast<bool>(predicate(compute_t<T>(x)));
    }
};

template <class Predicate, class Backend, class T, class Count>
void run(const op::select_if<Predicate>& op, const basic_stream<Backend>& s, typed_view<T> out,
         const typed_view<Count>& count, const typed_view<const T>& x) {
    if (x.count == 0) return zero_view<Count>(s, count);
    out.count = out.axes[0].extent = x.count; // the rest is never written
    const auto from = as_flat(s, x);
    const auto to = as_flat(s, out, /*is_read=*/true);
    select_elements(queue_of(s), to.elements(), count.elements(), from.elements(), x.count,
                    passes<T, Predicate>{op.predicate});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// Copies the elements of x that satisfy `predicate`, in row-major order, to the front of the
/// vector `out`, and their number to `count`, an integer of rank 0. `out` must have room for all of
/// x; the rest of it is left as it was. `predicate` may be called twice for an element.
template <class Backend, writable Out, writable Count, viewable X, class Predicate>
void select_if(const basic_stream<Backend>& s, Out&& out, Count&& count, const X& x,
               const Predicate& predicate) {
    using T = value_t<const X>;
    static_assert(rank_v<Out> == 1 && std::same_as<value_t<Out>, T>,
                  "the output is a vector of the input's type");
    static_assert(rank_v<Count> == 0 && std::integral<value_t<Count>>,
                  "the count is an integer of rank 0");
    if constexpr (detail::compiles_kernels<Backend>) detail::require_kernels<Backend, Predicate>();
    detail::call(op::select_if<Predicate>{predicate}, s, out, count, x);
}

TESSEL_EXPLAIN_MISUSE(select_if, 2, 3);

} // namespace tessel::inline TESSEL_BUILD
