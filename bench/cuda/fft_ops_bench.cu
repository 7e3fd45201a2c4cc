// Fourier transforms. Both sides use cuFFT, so this times what each does around it.

#include "cuda/op_table.hpp"

#include <tessel/fft.hpp>

namespace bench::ops {
namespace {

template <class T>
struct signals_of : operands<T> {
    ts::ndarray x, z, window;

    explicit signals_of(const shape& extents)
        : x(ts::uniform(this->s, extents, this->key, {.type = ts::dtype_of<T>})),
          z(ts::make_complex(x, x)),
          window(ts::fft::hann_window(this->s, extents[1] < 400 ? 32 : 400, {.type = x.type()})) {}
};

const registration added([] {
    using F = signals_of<float>;
    using D = signals_of<double>;
    const table t("ops-fft");
    const shapes square{{4096, 4096}};
    t.add<F>("fft", {{65536, 256}, {4, 1 << 22}, {16384, 1009}}, bytes(16),
             [](F& o) { ts::fft::fft(o.z); });
    t.add<D>("fft", square, bytes(32), [](D& o) { ts::fft::fft(o.z); });
    t.add<F>("fft_columns", square, bytes(16), [](F& o) { ts::fft::fft(o.z, {}, 0); });
    t.add<F>("fft2", square, bytes(16), [](F& o) { ts::fft::fftn(o.z); });
    t.add<F>("rfft", square, bytes(8), [](F& o) { ts::fft::rfft(o.x); });
    t.add<F>("irfft", {{4096, 2049}}, bytes(16), [](F& o) { ts::fft::irfft(o.z); });
    t.add<F>("irfft2", {{4096, 2049}}, bytes(16), [](F& o) { ts::fft::irfftn(o.z); });
    t.add<F>("stft", {{16, 480'000}}, bytes(20),
             [](F& o) { ts::fft::stft(o.x, o.window.size(), {.window = o.window}); });
});

} // namespace
} // namespace bench::ops
