// The functions of ts::fft as a user calls them, so each call looks up its plan and allocates its
// result. That takes longer than a short transform, so those are also timed through an fft::plan.

#include "fft.hpp"

#include <tessel/fft.hpp>
#include <tessel/tessel.hpp>

#include <cmath>
#include <string>

namespace bench {
namespace {

namespace ts = tessel;
using ts::index_t;

ts::ndarray transformed(const fft_problem& p, const ts::ndarray& x) {
    const ts::fft::transform_options unscaled{ts::fft::norm::forward};
    if (p.kind == fft_problem::to_real)
        return p.rows > 1 ? ts::fft::irfftn(x, {}, {1, 2}, unscaled)
                          : ts::fft::irfft(x, {}, -1, unscaled);
    if (p.kind == fft_problem::from_real)
        return p.rows > 1 ? ts::fft::rfftn(x, {}, {1, 2}) : ts::fft::rfft(x);
    return p.rows > 1 ? ts::fft::fftn(x, {}, {1, 2}) : ts::fft::fft(x);
}

job tessel_fft(const fft_problem& p) {
    const ts::stream s;
    ts::ndarray x = ts::asarray(s, p.input, p.is_double ? ts::dtype::f64 : ts::dtype::f32);
    if (p.kind != fft_problem::from_real)
        x = ts::make_complex(x[ts::range(0, {}, 2)], x[ts::range(1, {}, 2)]);
    x = ts::reshape(x, {p.batch, p.rows, -1});
    const auto parts = [&p](const ts::ndarray& y) {
        return (p.kind == fft_problem::to_real ? y : ts::stack({y.real(), y.imag()}, -1))
            .values<float>();
    };
    if (!p.is_planned) {
        return {.run = [x, &p] { transformed(p, x); },
                .result = [=, &p] { return parts(transformed(p, x)); }};
    }
    const ts::ndarray y = ts::empty_like(transformed(p, x));
    const bool is_inverse = p.kind == fft_problem::to_real;
    const ts::ndarray& signal = is_inverse ? y : x;
    const ts::fft::plan plan(
        signal.shape(), signal.type(),
        is_inverse ? ts::fft::direction::inverse : ts::fft::direction::forward,
        {.norm = is_inverse ? ts::fft::norm::forward : ts::fft::norm::backward});
    return {.run = [=] { plan.execute(y, x); }, .result = [=] { return parts(y); }};
}

struct case_list {
    fft_problem::form kind;
    bool is_double;

    void add(index_t batch, index_t rows, index_t length) const {
        const char* const forms[] = {"fft", "rfft", "irfft"};
        const std::string name =
            std::string(forms[kind]) + (rows > 1 ? "2" : "") + (is_double ? "-f64-" : "-f32-") +
            (batch * rows > 1 ? std::to_string(batch * rows) + "x" : "") + std::to_string(length);
        // FFTW's convention: the operations of a radix-2 transform.
        const auto points = static_cast<double>(rows * length);
        const work amount = flops((kind == fft_problem::complex ? 5 : 2.5) *
                                  static_cast<double>(batch) * points * std::log2(points));
        transforms.add_case(name, amount, kind, is_double, batch, rows, length, false);
        if (batch * rows == 1 && length <= 512)
            transforms.add_case(name + "-planned", amount, kind, is_double, batch, rows, length,
                                true);
    }

    void single(std::initializer_list<index_t> lengths) const {
        for (const index_t length : lengths) add(1, 1, length);
    }
};

const registration added([] {
    transforms.add("tessel", tessel_fft);
    for (const bool is_double : {false, true}) {
        const case_list complex{fft_problem::complex, is_double};
        const case_list from_real{fft_problem::from_real, is_double},
            to_real{fft_problem::to_real, is_double};
        if (small_sizes()) {
            for (const case_list& cases : {complex, from_real, to_real})
                cases.add(1, 1 + is_double, 64);
            continue;
        }
        complex.single(
            {64, 256, 1024, 4096, 1 << 14, 1 << 16, 1 << 20, 360, 1000, 44100, 127, 1009});
        for (const auto& [batch, length] : {std::pair{4096, 16},
                                            {1024, 64},
                                            {256, 256},
                                            {256, 1024},
                                            {256, 4096},
                                            {1000, 100},
                                            {2048, 17}})
            complex.add(batch, 1, length);
        for (const index_t side : {256, 1024}) complex.add(1, side, side);
        from_real.single({256, 4096, 1001});
        for (const case_list& cases : {from_real, to_real}) cases.add(3000, 1, 400);
        if (is_double) continue; // FFTW takes seconds to plan each large case

        complex.single({128, 512, 2048, 8192, 1 << 18, 1 << 22, 6000, 100'000, 10007, 65537});
        complex.add(1, 64, 64);
        complex.add(1, 480, 640);
        from_real.single({1 << 16});
        to_real.single({256, 4096, 1 << 16});
        for (const case_list& cases : {from_real, to_real}) cases.add(1, 512, 512);
    }
});

} // namespace

void fftw_parallel_loop(void* (*task)(char*), char* arguments, std::size_t size, int count, void*) {
    ts::detail::host::parallel_tasks(count, count,
                                     [=](index_t i, int) { task(arguments + i * size); });
}

} // namespace bench
