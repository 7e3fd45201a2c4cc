// Attention, the cache, RoPE and sampling.

#include "cuda/op_table.hpp"

#include <tessel/ops/language.hpp>

namespace bench::ops {
namespace {

// The heads of Llama 3 8B.
constexpr index_t query_heads = 32, key_heads = 8, head_size = 128;

/// For the shape batch x queries x keys: one attention layer, and a cache that holds its keys.
template <class T, index_t HeadSize = head_size>
struct heads : operands<T> {
    using operands<T>::s;
    index_t batch, queries, keys;
    ts::tensor<T, 4> q = this->random(ts::dims{batch, query_heads, queries, HeadSize});
    ts::tensor<T, 4> k = this->random(ts::dims{batch, key_heads, keys, HeadSize});
    ts::tensor<T, 4> v = this->random(k.shape()), y{s, q.shape()};
    ts::kv_cache<T> cache{
        s, {.batch = batch, .heads = key_heads, .capacity = keys, .head_size = HeadSize}};
    ts::buffer<index_t> positions{s, keys};
    ts::buffer<float> frequencies = ts::upload(s, ts::rope_frequencies(HeadSize));
    ts::tensor<float, 2> angles{s, {queries, HeadSize}};

    explicit heads(const shape& extents)
        : batch(extents[0]), queries(extents[1]), keys(extents[2]) {
        fill_cache();
        fill_angles();
    }

    void fill_cache() {
        cache.clear(s);
        ts::extend_cache(s, cache, positions);
        ts::write_cache(s, cache, 0, k, v);
    }

    void fill_angles() {
        ts::rope_table(s, angles, ts::slice(positions, 0, 0, queries), frequencies);
    }
};

template <class T>
void add_attention(const table& t) {
    using H = heads<T>;
    const auto attend = [](H& o) { ts::causal_attention(o.s, o.y, o.q, o.k, o.v); };
    const work per_score = flops(2 * query_heads * head_size); // The mask hides half of the scores.
    const work per_key = bytes(2 * key_heads * head_size * sizeof(T));
    t.add<H>("attention", {{1, 4096, 4096}}, per_score, attend);
    t.add<H>("attention", {{1, 1, 32768}, {32, 1, 2048}}, per_key, attend);
}

template <class T, index_t HeadSize>
void add_prompt(const table& t, const char* name, ts::attention_options options = {}) {
    using H = heads<T, HeadSize>;
    t.add<H>(name, {{1, 4096, 4096}}, flops(2 * query_heads * HeadSize),
             [=](H& o) { ts::causal_attention(o.s, o.y, o.q, o.k, o.v, options); });
}

/// The backward pass of a causal prompt. Its work counts the five products that it needs at least.
template <class T, index_t HeadSize>
void add_backward(const table& t, const char* name) {
    struct gradients : heads<T, HeadSize> {
        ts::tensor<T, 4> dy = this->random(this->q.shape()), dq{this->s, dy.shape()};
        ts::tensor<T, 4> dk{this->s, this->k.shape()}, dv{this->s, this->k.shape()};
        ts::tensor<float, 3> sums{this->s, {this->batch, query_heads, this->queries}};

        explicit gradients(const shape& extents) : heads<T, HeadSize>(extents) {
            ts::attention(this->s, this->y, sums, this->q, this->k, this->v, {.is_causal = true});
        }
    };
    t.add<gradients>(name, {{1, 4096, 4096}}, flops(5 * query_heads * HeadSize), [](gradients& o) {
        ts::attention_backward(o.s, o.dq, o.dk, o.dv, o.dy, o.y, o.sums, o.q, o.k, o.v,
                               {.is_causal = true});
    });
}

void add_decoder(const table& t) {
    using H = heads<bf16>;
    const index_t tokens = 8192;
    const double per_key = 2 * key_heads * head_size * sizeof(bf16);
    const shapes prompt{{1, tokens, tokens}};
    t.add<H>("cached_attention", {{1, 1, 32768}}, bytes(per_key),
             [](H& o) { ts::causal_attention(o.s, o.y, o.q, o.cache, 0); });
    t.add<H>("write_cache", {{1, 1, 32768}}, bytes(2 * per_key), [](H& o) { o.fill_cache(); });
    // RoPE's work depends on the queries alone.
    t.add<H>("rope_table", prompt, bytes(4.0 * head_size / tokens), [](H& o) { o.fill_angles(); });
    t.add<H>("rope", prompt, bytes(4.0 * query_heads * head_size / tokens),
             [](H& o) { ts::rope(o.s, o.y, o.q, o.angles); });
}

void add_sampling(const table& t) {
    using M = matrices<float>;
    const auto add = [&](const char* name, ts::sample_options options) {
        t.add<M>(name, {{1, vocabulary}, {64, vocabulary}}, bytes(4),
                 [=](M& o) { ts::sample(o.s, o.indices, o.x, o.key, o.count, options); });
    };
    add("sample_greedy", {.temperature = 0});
    add("sample", {.temperature = 0.8F});
    add("sample_top_k", {.temperature = 0.8F, .top_k = 20});
    add("sample_top_p", {.temperature = 0.8F, .top_p = 0.9F});
}

const registration added([] {
    add_sampling(table("ops-sampling"));

    const table attention("ops-attention");
    add_attention<float>(attention);
    add_attention<ts::half>(attention);
    add_attention<bf16>(attention);
    add_prompt<float, head_size>(attention, "tf32_attention", {.tf32 = true});
    add_prompt<bf16, 64>(attention, "narrow_attention");
    add_prompt<bf16, 256>(attention, "wide_attention");
    add_backward<bf16, head_size>(attention, "attention_backward");
    add_backward<bf16, 64>(attention, "narrow_attention_backward");
    add_backward<float, 64>(attention, "narrow_attention_backward");
    add_decoder(attention);
});

} // namespace
} // namespace bench::ops
