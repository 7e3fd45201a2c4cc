// A parameter as arrays see it.
#pragma once

#include <tessel/ndarray/array.hpp>
#include <tessel/nn/parameter.hpp>

#include <optional>
#include <variant>

namespace tessel::detail {

/// Holds an `Of<T>` for any of the types that a model can compute in.
template <template <class> class Of>
using for_any_real = std::variant<Of<float>, Of<half>, Of<bfloat16>, Of<double>>;

template <class T>
using default_parameter = nn::parameter<T>;

/// Calls `visit(T{})` for such a type.
template <class Visit>
auto visit_real(dtype type, const Visit& visit) {
    switch (type) {
    case dtype::f16: return visit(half{});
    case dtype::bf16: return visit(bfloat16{});
    case dtype::f64: return visit(double{});
    default: return visit(float{});
    }
}

} // namespace tessel::detail

namespace tessel::nn::inline TESSEL_ARRAYS {

/// A handle to a `parameter<T>` whose compute type is known at run time.
class any_parameter {
public:
    template <class T>
    any_parameter(const parameter<T>& typed)
        : typed_(typed), type_(dtype_of<T>), shape_(typed.shape()) {}

    dtype type() const { return type_; }
    const any_dims& shape() const { return shape_; }
    index_t size() const { return shape_.count(); }
    const tessel::stream& stream() const;

    /// The weights in the compute type, read-only and without a copy. What `nn::backward` computes
    /// from them adds to the gradient.
    ndarray value() const;

    /// The same in full precision: float, or double for double.
    ndarray master() const;

    /// The gradient itself, in full precision.
    ndarray gradient() const;
    void zero_gradient() const;

    /// Overwrites the weights. `source` is broadcast and converted.
    void assign(const array_or_scalar& source) const;

    bool trainable() const;

    /// A frozen parameter has no gradient. Make optimizers and graphs afterwards.
    void set_trainable(bool trains) const;

    /// Whether both are handles to one parameter.
    bool is(const any_parameter& other) const { return identity() == other.identity(); }

    state_entry state(std::string name) const;

    /// `T` must be the compute type.
    template <class T>
    const parameter<T>& as() const {
        if (type_ != dtype_of<T>)
            detail::fail("parameter", "it computes in ", type_, ", not in ", dtype_of<T>);
        return std::get<parameter<T>>(typed_);
    }

    /// For the library's own use: a key for hashing.
    const void* identity() const;

    /// For the library's own use: the loss scales that the gradient carries.
    detail::gradient_scales& scales() const;

private:
    ndarray as_array(const any_view& flat) const;
    ndarray use(const any_view& flat) const;

    detail::for_any_real<detail::default_parameter> typed_;
    dtype type_;
    any_dims shape_;
};

struct any_named_parameter : any_parameter {
    std::string name;
    state_settings settings = {};
};

} // namespace tessel::nn::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/any_parameter.hpp>
#endif
