// Checks that the error of each transform is within twice FFTW's. The exact result is FFTW's in
// long double.

#include <tessel/fft.hpp>

#include <fftw3.h>

#include <cmath>
#include <cstdio>

namespace {

namespace ts = tessel;

/// The spectrum, as pairs of parts. `plan` and the others are FFTW's functions for `T`.
template <class T>
std::vector<T> fftw_spectrum(const std::vector<double>& x, int n, bool is_real, auto plan,
                             auto plan_real, auto execute, auto destroy) {
    std::vector<T> in(x.begin(), x.end()), out(2 * std::size_t(is_real ? n / 2 + 1 : n));
    auto *const from = reinterpret_cast<T(*)[2]>(in.data()), *const to = reinterpret_cast<T(*)[2]>(
                                                                 out.data());
    const auto made = is_real ? plan_real(n, in.data(), to, FFTW_ESTIMATE)
                              : plan(n, from, to, FFTW_FORWARD, FFTW_ESTIMATE);
    execute(made);
    destroy(made);
    return out;
}

#define SPECTRUM(T, prefix)                                                                        \
    fftw_spectrum<T>(parts, n, is_real, prefix##_plan_dft_1d, prefix##_plan_dft_r2c_1d,            \
                     prefix##_execute, prefix##_destroy_plan)

template <class T>
long double squared_error(const std::vector<T>& got, const std::vector<long double>& want) {
    long double sum = 0;
    for (std::size_t i = 0; i < want.size(); ++i) sum += (got[i] - want[i]) * (got[i] - want[i]);
    return sum;
}

/// Our error over FFTW's, for enough lines that chance has little part in it.
double error_ratio(const ts::stream& s, int n, bool is_real, ts::dtype type) {
    long double ours = 0, theirs = 0;
    for (int line = 0; line * n < 1000; ++line) {
        const ts::ndarray x =
            ts::uniform(s, {n, is_real ? 1 : 2}, {static_cast<unsigned>(line)}, {-1, 1, type});
        const std::vector<double> parts = x.values<double>();
        const ts::ndarray first = x[{ts::range(), 0}];
        const ts::ndarray y = is_real ? ts::fft::rfft(first)
                                      : ts::fft::fft(ts::make_complex(first, x[{ts::range(), 1}]));
        const std::vector<long double> exact = SPECTRUM(long double, fftwl);
        ours += squared_error(ts::stack({y.real(), y.imag()}, -1).values<double>(), exact);
        theirs += type == ts::dtype::f32 ? squared_error(SPECTRUM(float, fftwf), exact)
                                         : squared_error(SPECTRUM(double, fftw), exact);
    }
    return static_cast<double>(std::sqrt(ours / theirs));
}

} // namespace

int main() {
    try {
        const ts::stream s;
        double worst = 0, logarithms = 0;
        int cases = 0;
        for (const int n : {13, 16, 37, 61, 64, 67, 127, 134, 257, 360, 400, 1000, 1009, 1024, 2187,
                            4096, 10007, 44100, 65536}) {
            for (const bool is_real : {false, true}) {
                for (const ts::dtype type : {ts::dtype::f32, ts::dtype::f64}) {
                    const double ratio = error_ratio(s, n, is_real, type);
                    if (!(ratio <= 1.5))
                        std::printf("%s of %d: %.2f\n", is_real ? "rfft" : "fft", n, ratio);
                    worst = ts::maximum(worst, ratio);
                    logarithms += std::log(ratio);
                    ++cases;
                }
            }
        }
        std::printf("the error is %.2f times FFTW's, and at worst %.2f\n",
                    std::exp(logarithms / cases), worst);
        return worst <= 2 ? 0 : 1;
    } catch (const std::exception& error) {
        std::puts(error.what());
        return 1;
    }
}
