// The definitions behind <tessel/nn/any_parameter.hpp>.
#pragma once

#include <tessel/nn/any_parameter.hpp>
#include <tessel/nn/impl/pass_context.hpp>
#include <tessel/nn/parameter_group.hpp>

namespace tessel::detail {

/// The entry for one element, which a file holds with the shape [] and not [1].
inline state_entry without_axes(state_entry entry) {
    entry.info.shape.clear();
    entry.get = [get = entry.get] {
        array element = get();
        element.shape.clear();
        return element;
    };
    return entry;
}

} // namespace tessel::detail

namespace tessel::nn::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE const stream& any_parameter::stream() const {
    return *std::visit([](const auto& p) { return &stream_of(p); }, typed_);
}

TESSEL_MODULES_ONCE ndarray any_parameter::as_array(const any_view& flat) const {
    any_view shaped = flat;
    shaped.spec::operator=(spec(flat.type, shape_));
    return {stream(), shaped};
}

TESSEL_MODULES_ONCE ndarray any_parameter::use(const any_view& flat) const {
    const bool is_captured = queue_of(stream()).capturing();
    if (is_captured) std::visit([](const auto& p) { note_in_graph(stream_of(p), p); }, typed_);
    ndarray weights = as_array(flat);
    value_of(weights).view.read_only = true;
    const detail::pass_context& context = detail::current_pass;
    const bool learns = context.pass && trainable() && context.pass->note_use(identity());
    if (!learns || !context.anchor.has_value()) return weights;

    detail::parameter_op leaf;
    leaf.gradient = [self = *this, pass = context.pass](const detail::node& reader) {
        pass->note_progress(reader);
        return self.gradient();
    };
    return detail::call_on(leaf, weights, context.anchor);
}

TESSEL_MODULES_ONCE ndarray any_parameter::value() const {
    return use(std::visit([](const auto& p) { return any_view(p.value()); }, typed_));
}

TESSEL_MODULES_ONCE ndarray any_parameter::master() const {
    return use(std::visit([](const auto& p) { return any_view(p.master()); }, typed_));
}

TESSEL_MODULES_ONCE ndarray any_parameter::gradient() const {
    return as_array(std::visit([](const auto& p) { return any_view(p.gradient()); }, typed_));
}

TESSEL_MODULES_ONCE void any_parameter::zero_gradient() const {
    std::visit([](const auto& p) { p.zero_gradient(); }, typed_);
}

TESSEL_MODULES_ONCE void any_parameter::assign(const array_or_scalar& source) const {
    as_array(std::visit([](const auto& p) { return any_view(p.master()); }, typed_)).assign(source);
    std::visit([](const auto& p) { p.refresh(); }, typed_);
}

TESSEL_MODULES_ONCE bool any_parameter::trainable() const {
    return std::visit([](const auto& p) { return p.trainable(); }, typed_);
}

TESSEL_MODULES_ONCE void any_parameter::set_trainable(bool trains) const {
    std::visit([trains](const auto& p) { p.set_trainable(trains); }, typed_);
}

TESSEL_MODULES_ONCE state_entry any_parameter::state(std::string name) const {
    state_entry entry = std::visit([&](const auto& p) { return p.state(std::move(name)); }, typed_);
    return shape_.rank == 0 ? detail::without_axes(std::move(entry)) : entry;
}

TESSEL_MODULES_ONCE const void* any_parameter::identity() const {
    return std::visit([](const auto& p) { return detail::identity_of(p); }, typed_);
}

TESSEL_MODULES_ONCE detail::gradient_scales& any_parameter::scales() const {
    return *std::visit([](const auto& p) { return &scales_of(p); }, typed_);
}

} // namespace tessel::nn::inline TESSEL_ARRAYS
