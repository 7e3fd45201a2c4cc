// Other tiles for the row kernels, sampling and the embedding's gradient, beside those that the
// library chooses. Like network_tiles.cu it uses the back end's internals, and is part of
// bench_tiles. A column named 16c512t holds 16 columns in each of up to 512 threads' registers.

#include "cuda/replay.hpp"

#include <tessel/ops/embedding.hpp>
#include <tessel/ops/normalize.hpp>
#include <tessel/ops/reduce.hpp>
#include <tessel/ops/sample.hpp>
#include <tessel/tessel.hpp>

#include <algorithm>
#include <stdexcept>

namespace bench::row_tiles {
namespace {

namespace internal = ts::detail;
namespace gpu = internal::gpu;
using bf16 = ts::bfloat16;
using ts::index_t;

struct size {
    index_t m, n;
};

struct matrices {
    ts::stream s;
    index_t m, n;
    ts::tensor<bf16, 2> x = random<bf16>(1, ts::dims{m, n}), dy = random<bf16>(2, ts::dims{m, n});
    ts::buffer<bf16> gamma = random<bf16>(3, ts::dims{n});
    ts::tensor<bf16, 2> y = ts::zeros<bf16>(s, {m, n});
    ts::tensor<float, 2> table = ts::zeros<float>(s, {m, n});
    ts::buffer<float> sums = ts::zeros<float>(s, {m}), dgamma{s, n}, dbeta{s, n};
    ts::buffer<int> tokens = ts::zeros<int>(s, {m});
    /// Every 16th id is 0, as the commonest token of a text might be.
    ts::buffer<int> ids = random<int>(4, ts::dims{m}, -m / 15.0, m - 0.5);
    ts::tensor<index_t, 0> step = ts::zeros<index_t>(s, ts::dims<0>{});

    explicit matrices(size extents) : m(extents.m), n(extents.n) {
        ts::map(s, ids, ts::relu{}, ids);
    }

    template <class T, int Rank>
    ts::tensor<T, Rank> random(std::uint64_t seed, const ts::dims<Rank>& extents, double low = -1,
                               double high = 1) const {
        ts::tensor<float, Rank> values(s, extents);
        ts::random_uniform(s, values, {seed}, low, high);
        return ts::cast<T>(s, values);
    }

    internal::output_rows<bf16> output() { return {y.data(), n}; }
    internal::input_rows<bf16> input(const ts::tensor<bf16, 2>& rows) { return {rows.data(), n}; }
    internal::common_row<bf16> scales() { return {gamma.data()}; }
    float length() const { return static_cast<float>(n); }

    /// The start of each output. Those that a case does not write stay zero.
    std::vector<float> results() const {
        std::vector<float> all;
        const auto append = [&](const auto& output) {
            const auto part = ts::slice(ts::flatten(output), 0, 0, std::min<index_t>(m, 1000));
            for (const auto value : ts::download(s, part)) all.push_back(static_cast<float>(value));
        };
        append(y), append(table), append(sums), append(tokens);
        return all;
    }
};

class sweep {
public:
    using call = std::function<void(matrices&)>;

    sweep(const char* name, int bytes_per_element, std::initializer_list<size> sizes,
          const call& chosen)
        : group_{name, 1e-2} {
        for (size each : sizes) {
            if (small_sizes()) each = {each.m / 16384 + 3, std::min<index_t>(each.n, 4096)};
            group_.add_case(std::to_string(each.m) + 'x' + std::to_string(each.n),
                            bytes(static_cast<double>(each.m * each.n * bytes_per_element)), each);
        }
        add("tessel", chosen);
    }

    void add(const std::string& name, const call& calls) const {
        add_replay<matrices>(group_, name, calls);
    }

private:
    group<size> group_;
};

std::string tile_name(int columns, int threads) {
    return std::to_string(columns) + 'c' + std::to_string(threads) + 't';
}

/// `with_kernel(o, launch)` calls `launch(kernel, operands...)`.
template <int Columns, int Threads, class WithKernel>
void add_register_tile(const sweep& to, WithKernel with_kernel) {
    to.add(tile_name(Columns, Threads), [=](matrices& o) {
        with_kernel(o, [&]<class... Operands>(const auto& kernel, const Operands&... operands) {
            const gpu::register_launch<Columns, Threads, Operands...> launch(queue_of(o.s), o.m,
                                                                             o.n, 1, operands...);
            if (!launch.is_possible()) throw std::runtime_error("the rows do not fit");
            launch(kernel, operands...);
        });
    });
}

template <class WithKernel>
void add_map_tiles(const sweep& to, WithKernel with_kernel) {
    add_register_tile<8, 1024>(to, with_kernel);
    add_register_tile<16, 768>(to, with_kernel);
    add_register_tile<64, 256>(to, with_kernel);
    for (const int packs : {4, 8, 16}) {
        to.add("shared" + std::to_string(packs), [=](matrices& o) {
            with_kernel(o, [&](const auto& kernel, const auto&... operands) {
                gpu::map_cached_rows(queue_of(o.s), o.m, o.n, packs, kernel, operands...);
            });
        });
    }
}

/// The sums of the teams are added up as in the library, so that their number counts too.
template <int Columns, int Threads>
void add_backward_tile(const sweep& to) {
    to.add(tile_name(Columns, Threads), [](matrices& o) {
        using sums = internal::column_sums<float, 2>;
        using vector = internal::typed_view<float>;
        const auto partial = gpu::map_and_sum_rows<sums, Columns, Threads>(
            queue_of(o.s), o.m, o.n, internal::norm_backward_row<true, float>{o.length(), 1e-5F},
            o.output(), o.input(o.dy), o.input(o.x), o.scales());
        if (partial.teams == 0) throw std::runtime_error("the rows do not fit");
        internal::sum_columns(
            o.s, partial.teams, internal::partial_sums<sums>{{partial.data(), o.n}},
            ts::gradient::overwrite, vector(ts::any_view(o.dgamma)), vector(ts::any_view(o.dbeta)));
    });
}

struct sum_row {
    float* sums;
    internal::input_rows<bf16> x;

    template <class Team>
    __device__ void operator()(const Team& team, index_t row) const {
        const float total = team.reduce(0.0F, ts::plus{}, ts::identity{}, x[row]);
        team.once([&] { sums[row] = total; });
    }
};

template <int Columns, int Batch>
void add_sum_tile(const sweep& to) {
    to.add(std::to_string(Columns) + "c" + std::to_string(Batch) + "b", [](matrices& o) {
        gpu::stream_rows_in_tiles<Columns, 256, Batch>(queue_of(o.s), o.m, o.n,
                                                       sum_row{o.sums.data(), o.input(o.x)});
    });
}

template <int Batch>
void add_scatter_batch(const sweep& to) {
    to.add(std::to_string(Batch) + "b", [](matrices& o) {
        auto& q = queue_of(o.s);
        ts::fill(o.s, o.table, 0.0F);
        gpu::scatter_in_order<Batch>(q, internal::typed_view<float>(ts::any_view(o.table)), true,
                                     ts::any_view(o.ids), {q.fault(), "the id", o.m},
                                     internal::typed_view<const bf16>(ts::any_view(o.dy)));
    });
}

void add_row_sweeps() {
    const std::initializer_list<size> widths{{1 << 20, 64}, {65536, 768}, {16384, 4096}};
    add_map_tiles({"row-tiles-softmax", 4, widths, [](matrices& o) { ts::softmax(o.s, o.y, o.x); }},
                  [](matrices& o, const auto& launch) {
                      launch(internal::softmax_row<false, float>{}, o.output(), o.input(o.x));
                  });
    add_map_tiles({"row-tiles-rms-norm", 4, widths,
                   [](matrices& o) { ts::rms_norm(o.s, o.y, o.x, o.gamma, 1e-5); }},
                  [](matrices& o, const auto& launch) {
                      launch(internal::norm_row<false, float>{o.length(), 1e-5F}, o.output(),
                             o.input(o.x), o.scales());
                  });

    const sweep backward("row-tiles-layer-norm-backward", 6, widths, [](matrices& o) {
        ts::layer_norm_backward(o.s, o.y, o.dgamma, o.dbeta, o.dy, o.x, o.gamma);
    });
    add_backward_tile<8, 768>(backward);
    add_backward_tile<16, 512>(backward);

    const sweep sums("row-tiles-sum", 2, widths, [](matrices& o) { ts::sum(o.s, o.sums, o.x, 1); });
    add_sum_tile<32, 2>(sums);
    add_sum_tile<64, 1>(sums);
    add_sum_tile<64, 4>(sums);
    add_sum_tile<128, 4>(sums);
}

void add_sampling_sweep() {
    static constexpr ts::op::sample draw{.key = {1},
                                         .options = {.temperature = 0.8F, .top_p = 0.9F}};
    const sweep pieces("row-tiles-sample", 2, {{1, 128256}, {1 << 6, 128256}}, [](matrices& o) {
        ts::sample(o.s, o.tokens, o.x, draw.key, o.step, draw.options);
    });
    for (const index_t length : {512, 2048, 4096}) {
        pieces.add("pieces" + std::to_string(length), [=](matrices& o) {
            const internal::typed_view<const bf16> logits{ts::any_view(o.x)};
            internal::draw_tokens(draw, o.s, ts::any_view(o.tokens), internal::as_rows(o.s, logits),
                                  ts::any_view(o.step), length);
        });
    }
}

const registration added([] {
    add_row_sweeps();
    add_sampling_sweep();
    const sweep scatter("row-tiles-embedding-backward", 6, {{65536, 768}, {16384, 4096}},
                        [](matrices& o) { ts::embedding_backward(o.s, o.table, o.dy, o.ids); });
    add_scatter_batch<4>(scatter);
    add_scatter_batch<32>(scatter);
});

} // namespace
} // namespace bench::row_tiles
