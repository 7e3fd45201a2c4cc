// What the benchmarks of single ops share. A case is named OP-TYPE-SHAPE, such as
// softmax-bf16-16384x4096, and pytorch_peer.py builds the same work from that name. Each op is
// replayed as a CUDA graph, so the time is the device's. The large shapes exceed the L2 cache.
//
// In the tables, `o` holds a case's operands. The bytes are the least that an op must read and
// write for each element.
#pragma once

#include "harness/bench.hpp"

#include <tessel/tessel.hpp>

#include <bit>
#include <cstdint>
#include <set>

namespace bench::ops {

namespace ts = tessel;
using bf16 = ts::bfloat16;
using ts::index_t;
using shape = std::vector<index_t>;
using shapes = std::set<shape>;

template <class T>
constexpr const char* type_name = std::same_as<T, float>             ? "f32"
                                  : std::same_as<T, double>          ? "f64"
                                  : std::same_as<T, ts::half>        ? "f16"
                                  : std::same_as<T, bf16>            ? "bf16"
                                  : std::same_as<T, ts::float8_e4m3> ? "e4m3"
                                                                     : "int8";

/// What the operands of every case have: a stream, and random numbers of the type `T`.
template <class T>
struct operands {
    using value_type = T;
    ts::stream s;
    ts::random_key key{1};

    template <class Element = T, int Rank>
    ts::tensor<Element, Rank> random(const ts::dims<Rank>& extents, double low = -1,
                                     double high = 1) {
        ts::tensor<float, Rank> values(s, extents);
        ++key.sequence;
        ts::random_uniform(s, values, key, low, high);
        return ts::cast<Element>(s, values);
    }
};

/// For the shape m x n: matrices, and vectors that go with their rows and columns.
template <class T>
struct matrices : operands<T> {
    using operands<T>::s;
    index_t m, n;
    ts::tensor<T, 2> x = this->random(ts::dims{m, n}), dy = this->random(ts::dims{m, n}, 0, 1);
    ts::tensor<T, 2> y{s, {m, n}};
    ts::buffer<T> gamma = this->random(ts::dims{n}), beta = this->random(ts::dims{n});
    ts::buffer<T> per_row{s, m}, per_column{s, n};
    ts::buffer<float> dgamma{s, n}, dbeta{s, n};
    ts::buffer<int> labels = this->template random<int>(ts::dims{m}, 0, n - 0.5);
    ts::buffer<int> row_ids = this->template random<int>(ts::dims{m}, 0, m - 0.5);
    ts::buffer<index_t> indices{s, m}, bins{s, 256};
    ts::tensor<float, 2> wide = this->template random<float>(ts::dims{m, n});
    ts::tensor<std::uint32_t, 2> integers{s, {m, n}};
    ts::tensor<float, 0> total{s, {}};
    ts::tensor<index_t, 0> count = ts::zeros<index_t>(s, ts::dims<0>{});

    explicit matrices(const shape& extents) : m(extents[0]), n(extents[1]) {}
};

struct op_problem {
    std::function<job()> make;

    explicit op_problem(std::function<job()> maker) : make(std::move(maker)) {}
};

/// An op that waits for the device, or returns new tensors, is called directly.
enum class launch { graph, direct };

/// A group of cases.
class table {
public:
    explicit table(const char* name) : group_{name} {
        group_.add("tessel", [](const op_problem& p) { return p.make(); });
    }

    /// Adds `call(operands)` at each shape. The work is `unit` times the product of the extents.
    template <class Operands, class Call>
    void add(const std::string& op, const shapes& full, work unit, Call call,
             launch how = launch::graph) const {
        add_cases(op + '-' + type_name<typename Operands::value_type>, full, unit,
                  [=](const shape& extents) {
                      const auto o = std::make_shared<Operands>(extents);
                      return make_job(o->s, [=] { call(*o); }, how);
                  });
    }

private:
    static job make_job(const ts::stream& s, const std::function<void()>& call, launch how) {
        const auto wait = [=] { s.synchronize(); };
        call(); // The first call loads the kernels and chooses algorithms.
        if (how == launch::direct) return {.run = call, .wait = wait};
        return {.run = [graph = ts::capture(s, call), operands = call] { graph.replay(); },
                .wait = wait};
    }

    /// Long extents become 32, 64 or 96, so that those that differ mostly still do.
    static shapes shrunk(const shapes& full) {
        shapes small;
        for (shape extents : full) {
            for (index_t& extent : extents) {
                if (extent > 32)
                    extent = 32 * (1 + std::bit_width(static_cast<unsigned>(extent)) % 3);
            }
            small.insert(extents);
        }
        return small;
    }

    void add_cases(const std::string& prefix, const shapes& full, work unit,
                   const std::function<job(const shape&)>& make) const {
        for (const shape& extents : small_sizes() ? shrunk(full) : full) {
            std::string name = prefix;
            work total = unit;
            for (const index_t& extent : extents) {
                name += (&extent == extents.data() ? '-' : 'x') + std::to_string(extent);
                total.amount *= static_cast<double>(extent);
            }
            group_.add_case(name, total, [=] { return make(extents); });
        }
    }

    group<op_problem> group_;
};

inline constexpr index_t vocabulary = 128256; // of Llama 3

} // namespace bench::ops
