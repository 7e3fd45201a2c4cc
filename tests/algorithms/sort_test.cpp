#include "support/operand.hpp"

#include <tessel/ops/sort.hpp>

namespace {

/// Keys with many ties, and for floats the values that a radix sort gets wrong most easily.
template <class Key>
std::vector<double> awkward_keys(dice& d, index_t count) {
    const double special[] = {0.0, -0.0, inf, -inf, not_a_number, -not_a_number, 1e-7, -1e-40};
    std::vector<double> keys =
        d.uniform(count, ts::real<Key> ? -100 : -2e9, ts::real<Key> ? 100 : 2e9);
    for (double& key : keys) {
        if (d.one_in(3)) key = static_cast<double>(d.between(-5, 5));
        if (ts::real<Key> && d.one_in(10)) key = special[d.between(0, 7)];
    }
    return keys;
}

/// The positions of the keys in stable order.
template <class Order>
std::vector<double> stable_order(const std::vector<double>& keys) {
    const auto less = [](double a, double b) { return a < b || (!std::isnan(a) && std::isnan(b)); };
    std::vector<index_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](index_t i, index_t j) {
        return std::same_as<Order, ts::ascending> ? less(keys[i], keys[j]) : less(keys[j], keys[i]);
    });
    return as_doubles(order);
}

std::vector<double> in_order(const std::vector<double>& keys, std::vector<double> order) {
    for (double& position : order) position = keys[static_cast<std::size_t>(position)];
    return order;
}

constexpr index_t sort_lengths[] = {0, 1, 2, 300, 17001, 17002};

template <class Key, class Order>
void check_sort(unsigned seed) {
    const ts::stream s;
    dice d(seed);
    int round = 0;
    for (const index_t length : sort_lengths) {
        const operand<Key, 1> x(s, d, {length}, awkward_keys<Key>(d, length));
        const operand<Key, 1> separate(s, d, {length});
        const auto& out = ++round % 3 == 0 ? x : separate;
        CAPTURE(length);
        run(s, mode_of(round), [&] { ts::sort(s, out.view, x.view, Order{}); });
        check_close(out.result(), in_order(x.values, stable_order<Order>(x.values)));
    }
}

template <class Key, class Order>
void check_sort_by_key(unsigned seed) {
    const ts::stream s;
    dice d(seed);
    int round = 0;
    for (const index_t length : sort_lengths) {
        std::vector<double> positions(length);
        std::iota(positions.begin(), positions.end(), 0);
        const operand<Key, 1> keys(s, d, {length}, awkward_keys<Key>(d, length));
        const operand<int, 1> values(s, d, {length}, positions);
        const operand<Key, 1> keys_out(s, d, {length});
        const operand<int, 1> separate(s, d, {length});
        const auto& values_out = ++round % 3 == 0 ? values : separate;
        CAPTURE(length);
        run(s, mode_of(round), [&] {
            ts::sort_by_key(s, keys_out.view, values_out.view, keys.view, values.view, Order{});
        });
        const std::vector<double> order = stable_order<Order>(keys.values);
        check_close(values_out.result(), order);
        check_close(keys_out.result(), in_order(keys.values, order));
    }
}

} // namespace

TEST_CASE("sort matches std::stable_sort, with NaN as the greatest") {
    check_sort<int, ts::ascending>(51);
    check_sort<ts::half, ts::descending>(52);
}

TEST_CASE("sort_by_key is stable") { check_sort_by_key<float, ts::ascending>(54); }

#ifndef TESSEL_BACKEND_CUDA // where each type costs seconds to compile, and the digits are CUB's
TEST_CASE("keys of every width sort in both directions") {
    check_sort<std::int8_t, ts::descending>(55);
    check_sort<std::uint16_t, ts::ascending>(56);
    check_sort<std::int64_t, ts::ascending>(57);
    check_sort_by_key<ts::bfloat16, ts::ascending>(58);
    check_sort_by_key<double, ts::descending>(59);
}
#endif

TEST_CASE("sorts refuse bad arguments") {
    const ts::stream s;
    auto keys = ts::upload(s, std::vector<float>{3, 1, 2});
    auto values = ts::upload(s, std::vector<int>{6, 5, 4});
    const auto front = ts::slice(values, 0, 0, 2);
    check_refused([&] { ts::sort(s, front, values); }, {"sort", "[3]", "[2]"});
    check_refused([&] { ts::sort(s, front, ts::slice(values, 0, 1, 3)); }, {"overlaps"});
    check_refused([&] { ts::sort_by_key(s, keys, front, keys, front); },
                  {"keys are [3]", "values are [2]"});
    check_close(fetch(s, keys), {3, 1, 2});
    check_close(fetch(s, values), {6, 5, 4});
}
