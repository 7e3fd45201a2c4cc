// Views to and from Eigen's matrices, arrays, maps and blocks. Eigen must be on the include path.
#pragma once

#include <tessel/core/view.hpp>

#include <Eigen/Core>

#include <type_traits>

namespace tessel {

/// A host tensor or view as an `Eigen::Map`: a column vector for one axis, a row-major matrix for
/// two. By default the last axis must be contiguous, which lets Eigen vectorise.
/// `to_eigen<Eigen::Dynamic>(x)` takes any strides.
template <int InnerStride = 1, borrowable X>
auto to_eigen(X&& x) {
    using Eigen::Dynamic;
    constexpr int rank = rank_v<X>;
    static_assert(std::same_as<backend_t<X>, cpu>, "a map is for host code; pass x.host()");
    static_assert(rank == 1 || rank == 2, "Eigen has vectors and matrices; reshape x first");
    static_assert(std::is_arithmetic_v<value_t<X>>, "Eigen cannot compute with this element type");
    using Plain = std::conditional_t<rank == 1, Eigen::Matrix<value_t<X>, Dynamic, 1>,
                                     Eigen::Matrix<value_t<X>, Dynamic, Dynamic, Eigen::RowMajor>>;
    using Strides = Eigen::Stride<rank == 1 ? 0 : Dynamic, InnerStride>;
    using Map = Eigen::Map<std::conditional_t<writable<X>, Plain, const Plain>, 0, Strides>;

    const auto view = x.view();
    const index_t inner = InnerStride == Dynamic ? view.stride(-1) : InnerStride;
    if (inner != view.stride(-1) && view.extent(-1) > 1 && !view.empty()) {
        detail::fail("to_eigen", "the last of the strides ", view.strides(), " is not ", inner,
                     "; use to_eigen<Eigen::Dynamic>");
    }
    return Map(view.data(), view.extent(0), rank == 1 ? 1 : view.extent(-1),
               Strides(rank == 1 ? 0 : view.stride(0), inner));
}

/// Eigen's elements as a view, with one axis for a vector type and otherwise two.
template <class Backend = cpu, class Dense>
auto from_eigen(Dense&& m) {
    using Plain = std::remove_cvref_t<Dense>;
    static_assert((Plain::Flags & Eigen::DirectAccessBit) != 0,
                  "an expression has no memory; assign it to a matrix first");
    static_assert(std::is_lvalue_reference_v<Dense> ||
                      !std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>,
                  "a view of a temporary matrix would dangle");
    using T = std::remove_pointer_t<decltype(m.data())>;
    if constexpr (Plain::IsVectorAtCompileTime) {
        return tensor_view<T, 1, Backend>(m.data(), {m.size()}, {m.innerStride()});
    } else {
        return tensor_view<T, 2, Backend>(m.data(), {m.rows(), m.cols()},
                                          {m.rowStride(), m.colStride()});
    }
}

} // namespace tessel
