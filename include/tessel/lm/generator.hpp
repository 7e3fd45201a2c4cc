// Generation on token ids, for a batch of sequences that come and go.
#pragma once

#include <tessel/lm/cache.hpp>
#include <tessel/lm/sampling.hpp>

#include <deque>

namespace tessel::lm::inline TESSEL_ARRAYS {

enum class finish_reason { none, end_token, max_tokens, context_full, stop_string, cancelled };

struct generator_options {
    index_t batch = 8; ///< the most sequences that are decoded together; any others wait
    std::optional<index_t> context = {};  ///< as in `cache_options`
    std::optional<dtype> cache_type = {}; ///< as in `cache_options`
};

struct generated_token {
    index_t sequence; ///< what `add` gave
    int token;
    float log_probability; ///< 0 unless the options ask for it
    finish_reason finish;  ///< `none` unless this is the sequence's last token
    index_t reused;        ///< how many of the prompt's tokens were in the cache already
    ndarray logits;        ///< [vocabulary]. The next step may overwrite them.
};

/// Continuous batching: a sequence joins as soon as the batch has room, and leaves when it ends.
/// Its keys and values stay until their place is needed, and a later prompt that starts with the
/// same tokens goes on from them. If the model's weights or adapters change, the sequences that are
/// running are read again, and the others are forgotten.
class generator {
public:
    explicit generator(const decoder& model, const generator_options& options = {});

    /// Checks and queues a prompt, and gives the sequence's number, which counts from 0. Stop
    /// strings need the text, so `lm::session` has them and this refuses them.
    index_t add(std::vector<int> prompt, const generation_options& options = {});

    /// Drops a sequence, unless it has ended already.
    void cancel(index_t sequence);

    /// Whether any sequence has not ended.
    bool busy() const { return running_ > 0 || !waiting_.empty(); }

    /// If a prompt waits and the batch has room, this reads it and gives its first token. Otherwise
    /// it gives the next token of each sequence in the batch, by replaying one graph.
    std::vector<generated_token> step();

    const lm::cache& cache() const { return cache_; }

private:
    struct sequence_state {
        index_t number = 0;
        std::vector<int> tokens = {}; // the cache holds all but the last
        generation_options options = {};
        index_t last_length = 0; // that of `tokens` after `max_tokens` new ones
        index_t reused = 0;
    };

    void replace_stale_keys();
    std::vector<generated_token> admit();
    std::vector<generated_token> decode();
    std::vector<generated_token> collect(index_t first_row, const ndarray& logits);
    void exchange(index_t row, index_t other);
    void retire(index_t row);

    decoder model_;
    lm::cache cache_;
    detail::token_sampler sampler_;
    std::vector<sequence_state> rows_; // those that run come first, so a step has no gaps
    index_t running_ = 0;
    std::deque<sequence_state> waiting_;
    index_t added_ = 0;
};

} // namespace tessel::lm::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/generator.hpp>
#endif
