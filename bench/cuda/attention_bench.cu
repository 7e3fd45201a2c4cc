// Causal attention in f16 with the heads of an 8B Llama. attention_bench.py times PyTorch's.

#include "harness/bench.hpp"

#include <tessel/ops/attention.hpp>
#include <tessel/ops/random.hpp>

namespace bench {
namespace {

namespace ts = tessel;

struct attention_problem {
    static constexpr std::int64_t heads = 32, key_heads = 8, head_size = 128;
    std::int64_t batch, queries, keys;

    attention_problem(std::int64_t sequences, std::int64_t new_tokens, std::int64_t all_tokens)
        : batch(sequences), queries(new_tokens), keys(all_tokens) {}
};

constexpr group<attention_problem> attention{"attention"};

void add_prompt(std::int64_t tokens) {
    const double scores = 0.5 * attention_problem::heads * static_cast<double>(tokens * tokens);
    attention.add_case("prompt-" + std::to_string(tokens),
                       flops(4 * attention_problem::head_size * scores), 1, tokens, tokens);
}

void add_decode(std::int64_t batch, std::int64_t keys) {
    const auto elements =
        2 * batch * attention_problem::key_heads * keys * attention_problem::head_size;
    attention.add_case("decode-" + std::to_string(batch) + "x" + std::to_string(keys),
                       bytes(static_cast<double>(elements) * sizeof(ts::half)), batch, 1, keys);
}

const registration added([] {
    add_prompt(small_sizes() ? 16 : 4096);
    add_decode(1, small_sizes() ? 128 : 32768);
    if (!small_sizes()) add_decode(32, 2048);
    attention.add("tessel", [](const attention_problem& p) {
        const ts::stream s;
        const auto random_heads = [&](std::int64_t heads, std::int64_t tokens, std::uint64_t seed) {
            const auto x = share(ts::tensor<ts::half, 4>(s, {p.batch, heads, tokens, p.head_size}));
            ts::random_normal(s, *x, {seed});
            return x;
        };
        const auto y = random_heads(p.heads, p.queries, 0);
        const auto q = random_heads(p.heads, p.queries, 1);
        const auto k = random_heads(p.key_heads, p.keys, 2);
        const auto v = random_heads(p.key_heads, p.keys, 3);
        return job{.run = [=] { ts::causal_attention(s, *y, *q, *k, *v); },
                   .wait = [=] { s.synchronize(); }};
    });
});

} // namespace
} // namespace bench
