// The definitions behind <tessel/nn/modules/random.hpp>.
#pragma once

#include <tessel/nn/impl/layer_parts.hpp>
#include <tessel/nn/modules/random.hpp>
#include <tessel/ops/random.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

template <class Fill>
ndarray drawn_array(const nn::module& owner, const any_dims& shape, const device_key& key) {
    const ndarray result = new_array(Fill::name, owner.stream(), shape, owner.type());
    dispatch(Fill{}, owner.stream(), {result.elements()}, {any_view(*key)});
    return result;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::modules::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE noise::noise(const nn::scope& where)
    : module(where), upcoming_(std::make_shared<tensor<random_key, 0>>(
                         upload(stream(), std::array{next_key()}, dims<0>{}))) {
    set_description("noise");
    add_part([s = stream(), held = upcoming_](auto& all, const std::string& prefix) {
        using detail::member_of;
        const tensor_view<random_key, 0> at = *held;
        all.counters.push_back(state_of(s, prefix + "seed", member_of(at, &random_key::seed)));
        all.counters.push_back(
            state_of(s, prefix + "sequence", member_of(at, &random_key::sequence)));
    });
}

TESSEL_MODULES_ONCE detail::device_key noise::draw() const {
    refuse_if_moved_from();
    if (detail::trace_scope::has_captured(value_of(key_array(stream(), *upcoming_)))) {
        detail::fail("compile", "a module draws random numbers, which every call would repeat; "
                                "call eval() first, or use ts::capture");
    }
    detail::key_log* const log = detail::current_pass.log.get();
    if (log != nullptr && log->next < log->keys.size()) return log->keys[log->next++];
    const auto taken = std::make_shared<tensor<random_key, 0>>(stream(), dims<0>{});
    detail::call(op::next_key{}, stream(), *taken, *upcoming_);
    if (log != nullptr) {
        log->keys.push_back(taken);
        ++log->next;
    }
    return taken;
}

TESSEL_MODULES_ONCE ndarray noise::key() const { return key_array(stream(), *draw()); }

TESSEL_MODULES_ONCE ndarray noise::normal(const array_shape& shape) const {
    return detail::drawn_array<op::random_normal>(*this, shape, draw());
}

TESSEL_MODULES_ONCE ndarray noise::uniform(const array_shape& shape) const {
    return detail::drawn_array<op::random_uniform>(*this, shape, draw());
}

TESSEL_MODULES_ONCE dropout::dropout(const nn::scope& where, double probability)
    : noise(where), probability_(detail::probability_for("dropout", probability)) {
    set_description(detail::concat("dropout(", probability, ")"));
}

TESSEL_MODULES_ONCE ndarray dropout::operator()(const ndarray& x) const {
    return probability() > 0 ? tessel::dropout(x, probability_, key()) : x;
}

} // namespace tessel::modules::inline TESSEL_ARRAYS
