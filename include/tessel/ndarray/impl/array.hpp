// The ways into and out of an array's memory.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/runtime/copy.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray copy_to_device(const stream& s, const char* function,
                                          const any_view& elements) {
    check_array_type(function, elements.type);
    queue_of(s).refuse_in_capture(function);
    const ndarray result = allocate_array(s, elements.with_shape(elements.shape()));
    copy_view<void>(s, function, value_of(result).view, elements, /*crosses=*/true);
    return result;
}

TESSEL_ARRAYS_ONCE void download_elements(const char* function, const ndarray& x, void* target,
                                          dtype type) {
    const stream& s = x.stream();
    check_not_traced(function, x);
    queue_of(s).refuse_in_capture(function);
    if (is_complex(x.type()) && !is_complex(type))
        fail(function, x.type(), " does not convert to ", type, "; take real() or abs");
    ndarray source = x;
    if (type != x.type() || !value_of(x).view.is_contiguous()) {
        source = new_array(function, s, x.shape(), type);
        write_elements(s, function, value_of(source).view, value_of(x).view);
    }
    const any_view& from = value_of(source).view;
    copy_view<void>(s, function, any_view(target, spec(type, x.shape()), cpu{}), from,
                    /*crosses=*/true);
    // This reports bad indices, as the copy does on a GPU.
    if (!from.on_gpu) queue_of(s).synchronize(from.owner);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray::ndarray(const tessel::stream& s, const any_view& elements) {
    if (!elements.present() || elements.count != elements.shape().count())
        detail::fail("ndarray", "the tensor has no memory");
    detail::check_array_type("ndarray", elements.type);
    if (elements.on_gpu != std::same_as<default_backend, cuda>)
        detail::fail("ndarray", "the tensor is not on the stream's back end; use ts::asarray");
    value_ = std::make_shared<detail::array_value>(
        detail::array_value{elements,
                            elements.owner != nullptr ? elements.owner->shared_from_this()
                                                      : std::make_shared<detail::allocation>(),
                            s});
}

TESSEL_ARRAYS_ONCE index_t ndarray::extent(int axis) const {
    return layout().extent(detail::axis_of("extent", axis, *this));
}

TESSEL_ARRAYS_ONCE const any_view& ndarray::elements() const {
    detail::check_not_traced("elements", *this);
    if (is_tracked(value_of(*this))) {
        detail::fail("elements", "a gradient cannot follow the array ", shape(),
                     " into a kernel; make it a ts::custom_function, or use ts::stop_gradient");
    }
    return value_->view;
}

TESSEL_ARRAYS_ONCE const any_view& ndarray::checked_elements(dtype wanted, int rank,
                                                             bool writes) const {
    const any_view& x = elements();
    if (x.type != wanted || x.rank != rank) {
        detail::fail("as", "expected ", wanted, " with ", rank, " axes, but found ", x.type, " ",
                     x.shape());
    }
    if (writes && x.read_only) detail::fail("as", "the array is read-only; ask for const elements");
    for (int axis = 0; axis < rank; ++axis) {
        if (x.stride(axis) < 0)
            detail::fail("as", "axis ", axis, " of ", x.shape(), " is reversed; use ts::clone");
    }
    return x;
}

} // namespace tessel::inline TESSEL_ARRAYS
