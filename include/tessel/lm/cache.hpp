// The keys and values of the sequences that a model has read.
#pragma once

#include <tessel/lm/decoder.hpp>
#include <tessel/runtime/graph.hpp>

#include <map>
#include <span>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

class weights_watch;

} // namespace tessel::detail::language::inline TESSEL_ARRAYS

namespace tessel::lm::inline TESSEL_ARRAYS {

class generator;

struct cache_options {
    index_t sequences = 1;
    /// The most tokens in a sequence. By default, and at most, it is the model's context.
    std::optional<index_t> context = {};
    /// Float, half or bfloat16. By default float beside float matrices, and half beside others.
    std::optional<dtype> type = {};
};

/// Runs a model on one part of a sequence after another. It takes memory as the sequences grow, and
/// a layer with a sliding window keeps only that window.
class cache {
public:
    explicit cache(const decoder& model, const cache_options& options = {});

    cache(const cache&) = delete;
    cache(cache&&) = default;
    cache& operator=(const cache&) = delete;
    cache& operator=(cache&&) = default;
    ~cache() = default;

    /// Adds tokens to a sequence, and gives the logits [wanted, vocabulary] that follow each of the
    /// last `wanted` of them. If it throws, the sequence may hold only some of the tokens. It
    /// refuses a sequence that was read before the model's weights or adapters changed.
    ndarray append(index_t sequence, std::span<const int> tokens, index_t wanted = 1);

    /// Forgets all but the first `kept` tokens, and gives how many are left. That is 0 if a sliding
    /// window has dropped keys that the next token would need, or if the model has changed: append
    /// from the start then.
    index_t rewind(index_t sequence, index_t kept);

    index_t length(index_t sequence) const;
    index_t context() const { return context_; }
    std::size_t bytes() const;

    /// Takes the memory for this many sequences of this many tokens now.
    void reserve(index_t sequences, index_t tokens);

private:
    friend class generator;

    struct extent {
        index_t length = 0;
        index_t least = 0;     // the shortest that it can be rewound to, other than 0
        bool is_stale = false; // it was read with other weights than the model has now
    };

    struct recorded_step {
        graph calls;
        ndarray logits;
    };

    /// Adds one of `tokens`, which are on the device, to each of the first sequences, and gives
    /// their logits. That and the calls of `then(logits)` are one graph. It is replayed by later
    /// steps with as many tokens and the same `variant`.
    ndarray step(const ndarray& tokens, int variant,
                 const std::function<void(const ndarray&)>& then);

    /// Gives each of two sequences the number of the other.
    void exchange(index_t sequence, index_t other);

    /// Marks the sequences as stale if the model has changed.
    void check_weights(bool compares_checksums);

    // These are `append` and `rewind` for a caller that has checked the weights and the arguments.
    ndarray extend(index_t sequence, std::span<const int> tokens, index_t wanted);
    index_t shorten(index_t sequence, index_t kept);

    const extent& extent_of(index_t sequence) const;
    void make_room(index_t sequences, index_t tokens);
    void note_length(index_t sequence, index_t tokens);
    ndarray read(index_t sequence, const ndarray& ids, index_t wanted);
    ndarray read_one_each(const ndarray& tokens) const;

    decoder model_;
    index_t context_;
    dtype type_;
    index_t narrowest_window_;
    std::vector<extent> extents_;
    ndarray lengths_;             // the same lengths, on the device
    std::vector<ndarray> layers_; // [keys and values, sequences, key heads, tokens, head size]
    index_t reserved_sequences_ = 0;
    index_t reserved_tokens_ = 0;
    std::map<std::pair<index_t, int>, recorded_step> steps_;
    std::shared_ptr<detail::language::weights_watch> watch_;
};

} // namespace tessel::lm::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/cache.hpp>
#endif
