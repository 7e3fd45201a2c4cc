#include "support/op_case.hpp"

#include <tessel/ops/dropout.hpp>

namespace {

/// `key` is `random_key{9, 7}`, on the host or on the device.
template <class Key>
void check_dropout_case(const Key& key, double probability, index_t rows, index_t columns) {
    CAPTURE(probability);
    const doubles factors = tabulate(rows * columns, [&](index_t i) {
        return ts::random_key{9, 7}.uniform(i) < probability ? 0 : 1 / (1 - probability);
    });
    check_op({
        .inputs = {variable({rows, columns})},
        .output = tensor_of({rows, columns}),
        .forward = [&](op_call& c) { ts::dropout(c.s, c.y<2>(), c.x<2>(0), probability, key); },
        .reference =
            [&](const host_inputs& x) {
                return tabulate(rows * columns, [&](index_t i) { return x[0][i] * factors[i]; });
            },
        .backward = [&](op_call& c) { ts::dropout(c.s, c.dx<2>(0), c.dy<2>(), probability, key); },
        .in_place = true,
        .allowed = {0, rounding<float>},
    });
}

} // namespace

TEST_CASE("dropout, with the key's mask from the host or the device", "[op]") {
    const ts::stream s;
    const ts::random_key key{9, 7};
    const auto device_key = ts::upload(s, std::vector{key}, ts::dims<0>{});
    s.synchronize();
    dice d(141);
    for (const double probability : {0.0, 0.25, 0.5, 0.75, 1.0}) {
        const index_t rows = d.between(1, 9);
        const index_t columns = d.between(1, 99);
        check_dropout_case(key, probability, rows, columns);
        check_dropout_case(device_key, probability, rows, columns);
    }
}

TEST_CASE("dropout refuses a probability above 1") {
    const ts::stream s;
    auto x = ts::zeros<float>(s, {2, 3});
    check_refused([&] { ts::dropout(s, x, x, 1.5, {}); }, {"1.5"});
}
