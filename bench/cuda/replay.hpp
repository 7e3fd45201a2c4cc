// Columns of a table that time the replay of a captured graph.
#pragma once

#include "harness/bench.hpp"

#include <tessel/tessel.hpp>

#include <algorithm>

namespace bench {

namespace ts = tessel;

template <class T, int Rank>
ts::tensor<T, Rank> random_tensor(const ts::stream& s, std::uint64_t seed,
                                  const ts::dims<Rank>& shape) {
    ts::tensor<T, Rank> values(s, shape);
    ts::random_uniform(s, values, ts::random_key{seed}, -1, 1);
    return values;
}

/// Enough of an output to compare it with that of the other columns.
template <class Output>
std::vector<float> end_of(const ts::stream& s, const Output& y) {
    const ts::index_t first = std::max<ts::index_t>(y.size() - 100000, 0);
    return ts::download(s, ts::cast<float>(s, ts::slice(ts::flatten(y), 0, first, y.size())));
}

/// Adds a column that replays `call(operands)`. `Operands` is made from a case's problem, and has a
/// stream `s` and `results()`.
template <class Operands, class Problem, class Call>
void add_replay(const group<Problem>& to, const std::string& name, Call call) {
    to.add(name, [=](const Problem& problem) {
        const auto o = std::make_shared<Operands>(problem);
        call(*o);
        const ts::graph graph = ts::capture(o->s, [&] { call(*o); });
        return job{.run = [=] { graph.replay(); },
                   .wait = [=] { o->s.synchronize(); },
                   .result = [=] { return o->results(); }};
    });
}

} // namespace bench
