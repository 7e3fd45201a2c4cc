// Keeping the elements that pass a test.
#pragma once

#include <tessel/backend/cpu/algorithms/select.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/algorithms/select.cuh>
#endif

#include <utility>

namespace tessel::detail::inline TESSEL_BUILD {

template <class T, class Predicate>
struct passes {
    Predicate predicate;

    TESSEL_FORWARDS_CALL
    TESSEL_INLINE bool operator()(const T& x) const {
        return static_cast<bool>(predicate(compute_t<T>(x)));
    }
};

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
    constexpr const char* op = "select_if";
    detail::require_kernels<Backend, Predicate>();
    if (out.size() < x.size())
        detail::fail(op, "the output is ", out.shape(), ", too short for all of ", x.shape());
    if (count.empty()) detail::fail(op, "the count has no memory");
    if (std::cmp_greater(x.size(), +detail::highest<value_t<Count>>)) {
        detail::fail(op, "the count's type cannot hold ", x.size());
    }
    detail::check_output(op, out.view(), {x.view(), count.view()}, detail::in_place::refused);
    detail::check_output(op, count.view(), {x.view()}, detail::in_place::refused);
    const auto room = slice(out.view(), 0, 0, x.size());
    const detail::op_scope scope(s, op, room, count.view(), x.view());
    if (x.empty()) return zero(s, count);
    const auto from = detail::as_flat(s, detail::read_only(x));
    const detail::folded<1, view_t<Out>> to(s, room, detail::last_axis::contiguous,
                                            /*is_read=*/true);
    select_elements(scope.queue(), to.view().data(), count.data(), from.view().data(), x.size(),
                    detail::passes<T, Predicate>{predicate});
    to.commit(s);
}

} // namespace tessel::inline TESSEL_BUILD
