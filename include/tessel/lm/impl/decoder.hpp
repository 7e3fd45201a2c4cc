// The definitions behind <tessel/lm/decoder.hpp>.
#pragma once

#include <tessel/lm/decoder.hpp>
#include <tessel/lm/impl/network.hpp>
#include <tessel/lm/impl/weights_watch.hpp>

namespace tessel::lm::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE decoder::decoder(const tessel::stream& s, weight_source& source) : module(s) {
    build(source);
}

TESSEL_LM_ONCE decoder::decoder(const tessel::stream& s, const std::filesystem::path& path,
                                const load_options& options)
    : module(s) {
    build(*open_weights(path, options));
}

TESSEL_LM_ONCE void decoder::build(weight_source& source) {
    validate(source.config());
    network_ = std::make_shared<detail::language::network>(*this, source);
    source.finish();
}

TESSEL_LM_ONCE const config& decoder::config() const { return network_of(*this).config; }

TESSEL_LM_ONCE ndarray decoder::operator()(const ndarray& ids) const {
    using namespace detail::language;
    const lm::config& c = config();
    if (ids.ndim() != 2 || !isdtype(ids.type(), "integral"))
        detail::fail("lm::decoder", "it takes integers [batch, tokens], not ", ids.type(), " ",
                     ids.shape());
    if (ids.stream() != stream())
        detail::fail("lm::decoder", "the ids are on another stream than the model");
    const index_t tokens = ids.extent(1);
    if (tokens > c.context)
        detail::fail("lm::decoder", "the sequences have ", tokens, " tokens, but the context is ",
                     c.context);
    const array_shape shape{ids.extent(0), tokens, c.vocabulary};
    if (ids.size() == 0) return empty(stream(), shape, dtype::f32);
    const ndarray flat = detail::as_indices("lm::decoder", reshape(ids, -1));
    const auto attend = [&](const attention_call& call) {
        return attend_in_window(call, c.window(call.layer));
    };
    const ndarray logits = network_of(*this)(flat, arange(stream(), tokens), ids.size(), attend);
    // The ids are integers, so a gradient can only be for the parameters.
    if (detail::is_tracked(value_of(logits))) note_training_pass(*network_);
    return reshape(logits, shape);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the model
TESSEL_LM_ONCE nn::any_parameter decoder::unfreeze(const std::string& layer) {
    const auto trained = [](const nn::any_parameter& p) {
        p.set_trainable(true);
        return p;
    };
    const nn::inventory<float> all = contents<float>();
    if (network_->embedding.path("") == layer + ".") return trained(network_->embedding.unfreeze());
    nn::linear<float>& chosen = *detail::chosen_linears("unfreeze", all, {layer})[0].second;
    chosen.decompress();
    return trained(chosen.weight());
}

TESSEL_LM_ONCE std::vector<named_matrix> decoder::matrices() const {
    const detail::language::network& parts = network_of(*this);
    std::vector<named_matrix> all;
    const auto check_frozen = [](const auto& layer) {
        if (layer.is_frozen()) return;
        detail::fail("lm::decoder", layer.matrix().request.parts[0].name,
                     " or a layer beside it has been unfrozen or merged with an adapter");
    };
    const auto add = [&](const auto&... layers) {
        (check_frozen(layers), ...);
        (all.push_back(layers.matrix()), ...);
    };
    add(parts.embedding);
    for (const auto& one : parts.blocks)
        add(one.attention.to_heads, one.attention.from_heads, one.mlp.widen, one.mlp.narrow);
    check_frozen(parts.head);
    if (!parts.is_tied) add(parts.head);
    return all;
}

} // namespace tessel::lm::inline TESSEL_ARRAYS
