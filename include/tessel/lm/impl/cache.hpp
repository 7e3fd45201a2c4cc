// The definitions behind <tessel/lm/cache.hpp>.
//
// A layer keeps the token at position p in place p modulo its capacity. Only a layer with a sliding
// window wraps around. Keys are stored after RoPE, so their order means nothing to a decoding step,
// whose one query sees the whole ring.
#pragma once

#include <tessel/lm/cache.hpp>
#include <tessel/lm/impl/network.hpp>
#include <tessel/lm/impl/weights_watch.hpp>
#include <tessel/ops/batched_cache.hpp>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// A prompt is read in parts of this many tokens, which bounds the memory of its activations.
inline constexpr index_t prompt_part = 512;

/// Each graph has logits of its own, so a large batch must not keep one for every size.
inline constexpr std::size_t most_graphs = 8;

/// Small layers share blocks of about this many bytes, for which the CPU gets huge pages. With a
/// block for each layer, a first prompt would take a page fault for every 4 KB of its keys.
inline constexpr std::size_t cache_block_bytes = std::size_t{4} << 20;

inline void check_tokens(const char* function, std::span<const int> tokens, index_t vocabulary) {
    for (const int token : tokens) {
        if (token < 0 || token >= vocabulary)
            fail(function, "the token ", token, " is not in the vocabulary of ", vocabulary);
    }
}

inline dtype default_cache_type(const network& parts) {
    const lm::weight sample = parts.blocks.front().attention.to_heads.matrix().matrix;
    const auto elements = static_cast<std::size_t>(sample.shape().count());
    return sample.bytes() >= elements * sizeof(float) ? dtype::f32 : dtype::f16;
}

/// Some sequences of one layer. Both arrays are [sequences, key heads, capacity, head size].
struct layer_cache {
    ndarray keys, values;

    layer_cache(const ndarray& layer, index_t first, index_t count)
        : keys(slice_along(layer[0], 0, first, count)),
          values(slice_along(layer[1], 0, first, count)) {}

    void store(const ndarray& k, const ndarray& v, const ndarray& positions) const {
        dispatch(op::store_in_cache{}, k.stream(), {keys.elements(), values.elements()},
                 {k.elements(), v.elements(), positions.elements()});
    }

    /// Writes y for queries that are the last of each sequence's `lengths` tokens.
    void attend(const ndarray& y, const ndarray& q, const ndarray& lengths, double scale) const {
        const auto run = [&](const auto& op, const ndarray& counts) {
            dispatch(op, q.stream(), {y.elements()},
                     {q.elements(), keys.elements(), values.elements(), counts.elements()});
        };
        // With one length, the CPU splits the keys by it, and not by the capacity.
        const auto factor = static_cast<float>(scale);
        if (lengths.size() == 1) return run(op::causal_attention{{factor}}, lengths[0]);
        run(op::attend_to_cache{factor}, lengths);
    }
};

/// Memory for the result of attention, [1, heads, tokens, head size].
inline ndarray heads_like(const ndarray& q) {
    return moveaxis(
        tessel::empty(q.stream(), {1, q.extent(2), q.extent(1), q.extent(3)}, dtype::f32), 1, 2);
}

/// Attention for new tokens that would overwrite keys that the first of them still sees. The ring
/// is copied out in order, and the new keys are stored afterwards.
inline ndarray attend_past_window(const layer_cache& ring, const attention_call& call,
                                  index_t start, const ndarray& positions) {
    const index_t window = ring.keys.extent(2);
    const ndarray places =
        arange(call.q.stream(), std::max<index_t>(start - window + 1, 0), start) % window;
    const auto after_old = [&](const ndarray& old, const ndarray& added) {
        const ndarray all = tessel::concat({take(old, places, 2), as_type(added, old.type())}, 2);
        return as_type(all, dtype::f32);
    };
    const ndarray y = attend_in_window({call.layer, call.q, after_old(ring.keys, call.k),
                                        after_old(ring.values, call.v), call.scale},
                                       window);
    const index_t kept = std::min(positions.size(), window);
    ring.store(last_along(call.k, 2, kept), last_along(call.v, 2, kept),
               last_along(positions, 0, kept));
    return y;
}

} // namespace tessel::detail::language::inline TESSEL_ARRAYS

namespace tessel::lm::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE cache::cache(const decoder& model, const cache_options& options)
    : model_(model),
      context_(std::min(options.context.value_or(model.config().context), model.config().context)),
      type_(options.type.value_or(detail::language::default_cache_type(network_of(model)))),
      narrowest_window_(context_), watch_(std::make_shared<detail::language::weights_watch>()) {
    constexpr index_t most_sequences = 1 << 16;
    if (options.sequences < 1 || options.sequences > most_sequences)
        detail::fail("lm::cache", "it holds from 1 to ", most_sequences, " sequences, not ",
                     options.sequences);
    if (context_ < 1) detail::fail("lm::cache", "the context must be positive, not ", context_);
    if (type_ != dtype::f32 && type_ != dtype::f16 && type_ != dtype::bf16)
        detail::fail("lm::cache", "it holds float32, float16 or bfloat16, not ", type_);
    for (const index_t window : model.config().windows) {
        if (window > 0) narrowest_window_ = std::min(narrowest_window_, window);
    }
    extents_.resize(static_cast<std::size_t>(options.sequences));
    lengths_ = zeros(model.stream(), options.sequences, dtype::i64);
}

TESSEL_LM_ONCE const cache::extent& cache::extent_of(index_t sequence) const {
    if (sequence < 0 || sequence >= std::ssize(extents_))
        detail::fail("lm::cache", "there is no sequence ", sequence, "; there are ",
                     extents_.size());
    return extents_[static_cast<std::size_t>(sequence)];
}

TESSEL_LM_ONCE index_t cache::length(index_t sequence) const { return extent_of(sequence).length; }

TESSEL_LM_ONCE std::size_t cache::bytes() const {
    std::size_t total = 0;
    for (const ndarray& layer : layers_)
        total += static_cast<std::size_t>(layer.size()) * size_of(type_);
    return total;
}

TESSEL_LM_ONCE void cache::reserve(index_t sequences, index_t tokens) {
    sequences = std::max(std::min<index_t>(sequences, std::ssize(extents_)), reserved_sequences_);
    tokens = std::max(std::min(tokens, context_), reserved_tokens_);
    if (sequences == reserved_sequences_ && tokens == reserved_tokens_) return;
    steps_.clear(); // they refer to the old memory, and would keep it
    const lm::config& c = model_.config();
    const auto shape_of = [&](index_t i) {
        const index_t capacity = c.window(i) > 0 ? std::min(tokens, c.window(i)) : tokens;
        return array_shape{2, sequences, c.key_heads, capacity, c.head_size};
    };
    // The layers move one at a time, so that only one block of them is ever held twice.
    layers_.resize(static_cast<std::size_t>(c.layers),
                   empty(model_.stream(), {2, 0, 0, 0, 0}, type_));
    ndarray block;
    for (index_t i = 0, block_end = 0, used = 0; i < c.layers; ++i) {
        ndarray& layer = layers_[static_cast<std::size_t>(i)];
        if (i == block_end) {
            const auto enough =
                static_cast<index_t>(detail::language::cache_block_bytes / size_of(type_));
            index_t size = 0;
            while (block_end < c.layers && size < enough) size += shape_of(block_end++).count();
            block = empty(model_.stream(), size, type_);
            used = 0;
        }
        ndarray larger =
            reshape(detail::slice_along(block, 0, used, shape_of(i).count()), shape_of(i));
        used += larger.size();
        for (index_t j = 0; j < reserved_sequences_; ++j) {
            const range held(0, std::min(length(j), larger.extent(3)));
            if (length(j) > 0)
                larger[{range(), j, range(), held}] = layer[{range(), j, range(), held}];
        }
        layer = std::move(larger);
    }
    reserved_sequences_ = sequences;
    reserved_tokens_ = tokens;
}

/// Growing by half keeps the copies to a constant cost for each token.
TESSEL_LM_ONCE void cache::make_room(index_t sequences, index_t tokens) {
    if (tokens > context_)
        detail::fail("lm::cache", "the sequence would have ", tokens,
                     " tokens, but the context is ", context_);
    reserve(sequences, tokens > reserved_tokens_ ? std::max(tokens, reserved_tokens_ * 3 / 2) : 0);
}

/// Once a ring has wrapped, it holds just what the last token saw, so only that one can be redone.
TESSEL_LM_ONCE void cache::note_length(index_t sequence, index_t tokens) {
    extents_[static_cast<std::size_t>(sequence)] = {tokens,
                                                    tokens > narrowest_window_ ? tokens - 1 : 0};
}

TESSEL_LM_ONCE void cache::check_weights(bool compares_checksums) {
    if (detail::is_recording())
        detail::fail("lm::cache",
                     "it has no gradients and cannot be compiled; call the decoder itself");
    const detail::language::network& parts = network_of(model_);
    if (!watch_->sees_change(parts, compares_checksums)) return;
    for (extent& one : extents_) one.is_stale = one.length > 0;
    steps_.clear();
}

TESSEL_LM_ONCE index_t cache::rewind(index_t sequence, index_t kept) {
    if (kept < 0 || kept > length(sequence))
        detail::fail("lm::cache", "a sequence of ", length(sequence),
                     " tokens cannot be rewound to ", kept);
    if (kept > 0) check_weights(/*compares_checksums=*/true);
    return shorten(sequence, kept);
}

TESSEL_LM_ONCE index_t cache::shorten(index_t sequence, index_t kept) {
    const extent old = extent_of(sequence);
    const extent now = old.is_stale || kept < old.least ? extent{} : extent{kept, old.least};
    lengths_[sequence] = now.length;
    extents_[static_cast<std::size_t>(sequence)] = now;
    return now.length;
}

TESSEL_LM_ONCE ndarray cache::read(index_t sequence, const ndarray& ids, index_t wanted) {
    using namespace detail::language;
    const index_t start = length(sequence);
    const index_t end = start + ids.size();
    const ndarray positions = arange(model_.stream(), start, end);
    const ndarray lengths = full(model_.stream(), 1, end, dtype::i64);
    // If a layer throws, those before it may have overwritten their rings.
    if (end > narrowest_window_) shorten(sequence, 0);
    ndarray logits = network_of(model_)(ids, positions, wanted, [&](const attention_call& call) {
        const layer_cache layer(layers_[static_cast<std::size_t>(call.layer)], sequence, 1);
        if (end > layer.keys.extent(2)) return attend_past_window(layer, call, start, positions);
        layer.store(call.k, call.v, positions);
        ndarray y = heads_like(call.q);
        layer.attend(y, call.q, lengths, call.scale);
        return y;
    });
    lengths_[sequence] = end;
    note_length(sequence, end);
    return logits;
}

TESSEL_LM_ONCE ndarray cache::append(index_t sequence, std::span<const int> tokens,
                                     index_t wanted) {
    if (wanted < 0 || wanted > std::ssize(tokens))
        detail::fail("lm::cache", tokens.size(), " tokens cannot give the logits of ", wanted);
    detail::language::check_tokens("lm::cache", tokens, model_.config().vocabulary);
    check_weights(/*compares_checksums=*/true);
    if (extent_of(sequence).is_stale)
        detail::fail("lm::cache", "the model's weights or adapters have changed since sequence ",
                     sequence, " was read; rewind it to 0, and append its tokens again");
    return extend(sequence, tokens, wanted);
}

TESSEL_LM_ONCE ndarray cache::extend(index_t sequence, std::span<const int> tokens,
                                     index_t wanted) {
    using detail::language::prompt_part;
    const index_t count = std::ssize(tokens);
    make_room(sequence + 1, length(sequence) + count);

    const ndarray ids = asarray(model_.stream(), tokens);
    std::vector<ndarray> parts;
    for (index_t first = 0; first < count; first += prompt_part) {
        const index_t size = std::min(prompt_part, count - first);
        const index_t rows = std::clamp<index_t>(first + size - (count - wanted), 0, size);
        ndarray logits = read(sequence, detail::slice_along(ids, 0, first, size), rows);
        if (rows > 0) parts.push_back(std::move(logits));
    }
    if (parts.empty()) return empty(model_.stream(), {0, model_.config().vocabulary}, dtype::f32);
    return parts.size() == 1 ? parts[0] : concat(parts);
}

TESSEL_LM_ONCE ndarray cache::read_one_each(const ndarray& tokens) const {
    using namespace detail::language;
    const index_t count = tokens.size();
    const ndarray positions = detail::slice_along(lengths_, 0, 0, count);
    const ndarray lengths = positions + 1;
    std::map<index_t, ndarray> visible{{0, lengths}}; // by the window
    // The network takes the sequences as the tokens of one, and the cache has them as its batch.
    const auto by_sequence = [](const ndarray& heads) { return permute_dims(heads, {2, 1, 0, 3}); };
    ndarray logits = network_of(model_)(tokens, positions, count, [&](const attention_call& call) {
        const index_t window = model_.config().window(call.layer);
        if (!visible.contains(window)) visible[window] = minimum(lengths, window);
        const layer_cache layer(layers_[static_cast<std::size_t>(call.layer)], 0, count);
        layer.store(by_sequence(call.k), by_sequence(call.v), positions);
        ndarray y = heads_like(call.q);
        layer.attend(by_sequence(y), by_sequence(call.q), visible[window], call.scale);
        return y;
    });
    positions.assign(lengths);
    return logits;
}

TESSEL_LM_ONCE ndarray cache::step(const ndarray& tokens, int variant,
                                   const std::function<void(const ndarray&)>& then) {
    const index_t count = tokens.size();
    for (index_t i = 0; i < count; ++i) make_room(count, length(i) + 1);
    const std::pair key(count, variant);
    const auto replay = [&] {
        if (!steps_.contains(key)) {
            if (steps_.size() == detail::language::most_graphs) steps_.clear();
            ndarray logits;
            const graph calls =
                capture(model_.stream(), [&] { then(logits = read_one_each(tokens)); });
            steps_.emplace(key, recorded_step{calls, logits});
        }
        steps_.at(key).calls.replay();
    };
    try {
        replay();
    } catch (const capture_error&) {
        // Freezing a parameter leaves the keys valid, but not the graphs. Nothing has been queued.
        steps_.clear();
        replay();
    }
    for (index_t i = 0; i < count; ++i) note_length(i, length(i) + 1);
    return steps_.at(key).logits;
}

TESSEL_LM_ONCE void cache::exchange(index_t sequence, index_t other) {
    if (sequence == other) return;
    for (const ndarray& layer : layers_) {
        const auto tokens_of = [&](index_t holder, index_t owner) -> ndarray {
            return layer[{range(), holder, range(),
                          range(0, std::min(length(owner), layer.extent(3)))}];
        };
        const ndarray kept = clone(tokens_of(sequence, sequence));
        tokens_of(sequence, other).assign(tokens_of(other, other));
        tokens_of(other, sequence).assign(kept);
    }
    std::swap(extents_[static_cast<std::size_t>(sequence)],
              extents_[static_cast<std::size_t>(other)]);
    for (const index_t i : {sequence, other}) lengths_[i] = length(i);
}

} // namespace tessel::lm::inline TESSEL_ARRAYS
