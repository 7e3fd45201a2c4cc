// A case for each op of a language model. tests/language has their other types, sizes and refusals.

#include "ops/host_math.hpp"

#include <tessel/ops/attention.hpp>
#include <tessel/ops/gated.hpp>
#include <tessel/ops/rope.hpp>

namespace {

struct signed_position {
    index_t sign;
    TESSEL_HD index_t operator()(index_t position) const { return sign * position; }
};

/// Rotates x by the angles that inputs 1 and 2 give, or back by them if `sign` is -1.
void apply_rope(op_call& c, ts::tensor_view<float, 4> y, ts::tensor_view<const float, 4> x,
                index_t sign) {
    ts::buffer<index_t> positions(c.s, x.extent(2));
    ts::map(c.s, positions, signed_position{sign}, c.x<1, index_t>(1));
    ts::tensor<float, 2> table(c.s, {x.extent(2), x.extent(3)});
    ts::rope_table(c.s, table, positions, c.x<1>(2));
    ts::rope(c.s, y, x, table);
}

} // namespace

TEST_CASE("gated", "[op]") {
    check_op({
        .inputs = {tensor_of({5, 67}).within(-4, 4), tensor_of({5, 67})},
        .output = tensor_of({5, 67}),
        .forward = [](op_call& c) { ts::gated(c.s, c.y<2>(), c.x<2>(0), c.x<2>(1)); },
        .reference =
            [](const host_inputs& x) {
                return tabulate(5 * 67,
                                [&](index_t i) { return host_math::silu(x[0][i]) * x[1][i]; });
            },
        .in_place = true,
    });
}

TEST_CASE("rope, with negated positions as its gradient", "[op]") {
    constexpr index_t tokens = 5;
    constexpr index_t pairs = 3;
    const extents shape{2, 3, tokens, 2 * pairs};
    check_op({
        .inputs = {variable(shape), indices_below(50, {tokens}), tensor_of({pairs}).within(0, 1)},
        .output = tensor_of(shape),
        .forward = [](op_call& c) { apply_rope(c, c.y<4>(), c.x<4>(0), 1); },
        .reference =
            [&](const host_inputs& x) {
                return tabulate(std::ssize(x[0]), [&](index_t i) {
                    // The product is rounded to float, as rope_table documents.
                    const double angle =
                        static_cast<float>(x[1][i / (2 * pairs) % tokens] * x[2][i % pairs]);
                    const double partner = i / pairs % 2 == 0 ? -x[0][i + pairs] : x[0][i - pairs];
                    return x[0][i] * std::cos(angle) + partner * std::sin(angle);
                });
            },
        .backward = [](op_call& c) { apply_rope(c, c.dx<4>(0), c.dy<4>(), -1); },
        .in_place = true,
    });
}

TEST_CASE("causal_attention, with two heads for each key head", "[op]") {
    constexpr index_t keys = 19;
    constexpr index_t size = 16;
    for (const index_t queries : {1, 5}) {
        const tensor_spec per_query = tensor_of({2, 4, queries, size});
        const tensor_spec per_key = tensor_of({2, 2, keys, size});
        const auto attend = [&](const host_inputs& x) {
            doubles y;
            for (index_t row = 0; row < 2 * 4 * queries; ++row) {
                const index_t first_key = row / queries / 2 * keys * size;
                const index_t seen = row % queries + keys - queries + 1;
                const double* const q = &x[0][row * size];
                const doubles weights = host_math::softmax(tabulate(seen, [&](index_t j) {
                    return std::inner_product(q, q + size, &x[1][first_key + j * size], 0.0) /
                           std::sqrt(size);
                }));
                const doubles values(x[2].begin() + first_key, x[2].end());
                const doubles mixed = host_math::product(weights, values, 1, seen, size);
                y.insert(y.end(), mixed.begin(), mixed.end());
            }
            return y;
        };
        check_op({
            .inputs = {per_query.within(-4, 4), per_key, per_key},
            .output = per_query,
            .forward =
                [](op_call& c) {
                    ts::causal_attention(c.s, c.y<4>(), c.x<4>(0), c.x<4>(1), c.x<4>(2));
                },
            .reference = attend,
        });
    }
}
