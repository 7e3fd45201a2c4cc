// Measures a device through the library's own ops.
#pragma once

#include <tessel/core/reshape.hpp>
#include <tessel/ops/cast.hpp>
#include <tessel/ops/pack.hpp>
#include <tessel/ops/quantized_dense.hpp>
#include <tessel/ops/random.hpp>
#include <tessel/ops/scaled_dense.hpp>
#include <tessel/plan/device.hpp>
#include <tessel/plan/workspace.hpp>
#include <tessel/runtime/timer.hpp>
#include <tessel/runtime/transfer.hpp>

#include <functional>

namespace tessel::plan {

struct probe_options {
    double seconds = 2; ///< to spend on timing, roughly
    /// The largest working set, which should be several times the last cache. No more than a
    /// quarter of the device's memory is taken for it.
    index_t largest_bytes = index_t{384} << 20;
};

} // namespace tessel::plan

namespace tessel::detail::inline TESSEL_BUILD {

/// A set of timed calls. They are timed in interleaved rounds, so that a busy moment on the machine
/// does not spoil any one of them, and each reports its median.
template <class Backend>
class trials {
public:
    explicit trials(const basic_stream<Backend>& s) : stream_(s) {}

    /// `report` gets the seconds of one call. Reports are made in the order of adding.
    void add(std::function<void()> call, std::function<void(double)> report) {
        all_.push_back({std::move(call), std::move(report), {}});
    }

    void run(double seconds) {
        constexpr int rounds = 5;
        const double turn = seconds / rounds / static_cast<double>(all_.size());
        for (int round = 0; round < rounds; ++round) {
            for (trial& t : all_) t.times.push_back(time(t.call, turn));
        }
        for (trial& t : all_) {
            std::sort(t.times.begin(), t.times.end());
            t.report(t.times[rounds / 2]);
        }
    }

private:
    struct trial {
        std::function<void()> call;
        std::function<void(double)> report;
        std::vector<double> times;
    };

    /// Doubles the number of calls until a run is long enough to time. The shorter runs before it
    /// warm the caches and wake the threads.
    double time(const std::function<void()>& call, double turn) const {
        call();
        for (index_t calls = 1;; calls *= 2) {
            const timer clock(stream_);
            for (index_t i = 0; i < calls; ++i) call();
            const double seconds = clock.seconds();
            if (seconds > turn / 3) return seconds / static_cast<double>(calls);
        }
    }

    basic_stream<Backend> stream_;
    std::vector<trial> all_;
};

template <class Backend>
class prober {
    static constexpr bool on_gpu = !std::same_as<Backend, cpu>;
    using precision = plan::precision;

public:
    prober(const basic_stream<Backend>& s, index_t largest_bytes) : s_(s), trials_(s) {
        const device_info info = devices<Backend>()[s.device()];
        device_ = {.name =
                       on_gpu ? info.name : concat(info.name, ", ", info.processors, " threads"),
                   .is_gpu = on_gpu,
                   .measured = true,
                   .memory_bytes = static_cast<double>(info.memory_bytes),
                   .workspace_bytes = plan::product_workspace(s)};
        if (info.memory_bytes > 0)
            largest_bytes = std::min(largest_bytes, static_cast<index_t>(info.memory_bytes / 4));
        // The side of the square GEMMs: large enough to fill the device, but within the memory.
        const double filling = on_gpu ? 6144 : 512 * std::cbrt(info.processors);
        const double affordable = std::sqrt(static_cast<double>(largest_bytes) / 32);
        side_ = round_up(static_cast<index_t>(std::min(filling, affordable)), 64);

        add_launch(info.processors);
        add_floats<double>(precision::f64);
        add_floats<float>(precision::f32);
        add_floats<half>(precision::f16);
        add_floats<bfloat16>(precision::bf16);
        add_fp8();
        add_quantized(precision::int8, 8);
        add_quantized(precision::int4, 4);
        add_bandwidths(largest_bytes);
        if constexpr (on_gpu) {
            add_floats<float>(precision::tf32);
            add_transfers(largest_bytes / 8);
        } else {
            device_.lanes = static_cast<double>(host::panel_format::of<float>().lanes);
            add_shallow_product();
        }
    }

    plan::device run(double seconds) {
        trials_.run(seconds);
        return device_;
    }

private:
    template <class T>
    static std::shared_ptr<T> shared(T value) {
        return std::make_shared<T>(std::move(value));
    }

    /// Random values, because a GPU draws less power on zeros and would run unrealistically fast.
    template <class T>
    auto random_matrix(index_t rows, index_t columns) const {
        tensor<T, 2, Backend> values(s_, {rows, columns});
        random_uniform(s_, values, {1}, -1, 1);
        return shared(std::move(values));
    }

    double without_launch(double seconds) const {
        return std::max(seconds - device_.launch_seconds, seconds / 2);
    }

    /// Times a launch. On the CPU that is a GEMM with almost no work, but wide enough that it wakes
    /// every thread.
    void add_launch(int threads) {
        const auto y = random_matrix<float>(1, on_gpu ? 1 : 2048 * threads);
        const auto report = [this](double seconds) { device_.launch_seconds = seconds; };
        if constexpr (on_gpu) {
            trials_.add([=, this] { fill(s_, *y, 0.0F); }, report);
        } else {
            const auto x = random_matrix<float>(1, 1);
            const auto w = shared(pack(s_, *random_matrix<float>(1, y->size())));
            trials_.add([=, this] { dense(s_, *y, *x, *w); }, report);
        }
    }

    void add_product(precision p, std::function<void()> call) {
        trials_.add(std::move(call), [this, p](double seconds) {
            device_.flops[p] =
                2 * std::pow(static_cast<double>(side_), 3) / without_launch(seconds);
        });
    }

    template <class T>
    void add_floats(precision p) {
        using Out = std::conditional_t<on_gpu, T, compute_t<T>>;
        const auto x = random_matrix<T>(side_, side_);
        const auto w = shared(pack(s_, *x));
        const auto y = shared(tensor<Out, 2, Backend>(s_, x->shape()));
        add_product(
            p, [=, this] { dense(s_, *y, *x, *w, identity{}, {.tf32 = p == precision::tf32}); });
    }

    /// Times a GEMM with a very short k. Its time beyond the arithmetic gives `sum_seconds`.
    void add_shallow_product() {
        constexpr index_t depth = 16;
        const auto x = random_matrix<float>(side_, depth);
        const auto w = shared(pack(s_, transpose(*x)));
        const auto y = random_matrix<float>(side_, side_);
        trials_.add([=, this] { dense(s_, *y, *x, *w); },
                    [this](double seconds) {
                        const double each = without_launch(seconds) / std::pow(side_, 2);
                        device_.sum_seconds =
                            std::max(each - 2 * depth / device_.flops[precision::f32], 0.0);
                    });
    }

    void add_fp8() {
        const auto y = random_matrix<float>(side_, side_);
        const auto x = shared(cast<float8_e4m3>(s_, *y));
        add_product(precision::fp8,
                    [=, this] { dense(s_, *y, scaled(*x, 1.0), scaled(transpose(*x), 1.0)); });
    }

    void add_quantized(precision p, int bits) {
        // Any bytes are valid codes, and this pattern is also two ordinary bfloat16 scales.
        constexpr std::uint32_t codes_or_two_scales = 0x3c5a3c96;
        const auto x = random_matrix<float>(side_, side_);
        const auto y = shared(tensor<float, 2, Backend>(s_, x->shape()));
        const auto w = shared(quantized<Backend>(s_, x->shape(), {.bits = bits}));
        fill(s_, w->storage(), codes_or_two_scales);
        add_product(p, [=, this] { dense(s_, *y, *x, *w); });
    }

    /// Times matrix-vector products of doubling size. They read each weight once and do little
    /// else, so they measure bandwidth.
    void add_bandwidths(index_t largest_bytes) {
        constexpr index_t depth = on_gpu ? 6144 : 768;
        constexpr index_t row_bytes = depth * sizeof(float);
        constexpr index_t fewest = on_gpu ? 256 : 64;
        const index_t most = std::max<index_t>(largest_bytes / row_bytes, 1);
        const auto x = random_matrix<float>(1, depth);
        const auto y = random_matrix<float>(1, most);
        const auto w = shared(tensor<float, 2, Backend>(s_, {most, depth}));
        fill(s_, *w, 0.5F);
        for (index_t rows = std::min(fewest, most);; rows = std::min(2 * rows, most)) {
            trials_.add(
                [=, this] {
                    dense(s_, slice(*y, 1, 0, rows), *x, transpose(slice(*w, 0, 0, rows)));
                },
                [this, bytes = static_cast<double>(rows * row_bytes)](double seconds) {
                    device_.bandwidths.push_back({bytes, bytes / without_launch(seconds)});
                });
            if (rows == most) break;
        }
    }

    /// Times round trips between the host and the GPU, from pinned and from pageable memory.
    void add_transfers(index_t bytes) {
        const auto there = shared(zeros<std::uint8_t>(s_, {bytes}));
        const auto pinned = shared(buffer<std::uint8_t, Backend>(s_, {bytes}, memory::pinned));
        const auto pageable = shared(std::vector<std::uint8_t>(bytes));
        const auto into = [moved = 2 * static_cast<double>(bytes)](double& rate) {
            return [moved, &rate](double seconds) { rate = moved / seconds; };
        };
        trials_.add(
            [=, this] {
                copy(s_, *pinned, *there);
                copy(s_, *there, *pinned);
            },
            into(device_.pinned_rate));
        trials_.add(
            [=, this] {
                copy(s_, host_view(*pageable), *there);
                copy(s_, *there, host_view(*pageable));
            },
            into(device_.pageable_rate));
    }

    basic_stream<Backend> s_;
    trials<Backend> trials_;
    plan::device device_;
    index_t side_;
};

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::plan::inline TESSEL_BUILD {

/// Times products in each precision, reads of rising size, launches and, on a GPU, transfers. The
/// machine should be otherwise idle. The memory that it takes stays in the pool.
template <class Backend>
device probe(const basic_stream<Backend>& s, const probe_options& options = {}) {
    if (!(options.seconds > 0 && options.seconds <= 3600))
        detail::fail("probe", "the seconds must be above 0 and at most 3600, not ",
                     options.seconds);
    if (options.largest_bytes < 1 << 16)
        detail::fail("probe", "largest_bytes must be at least 65536, not ", options.largest_bytes);
    return detail::prober<Backend>(s, options.largest_bytes).run(options.seconds);
}

} // namespace tessel::plan::inline TESSEL_BUILD
