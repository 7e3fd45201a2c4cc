#include "fft/reference.hpp"

namespace {

numbers plain_convolution(const numbers& a, const numbers& b, index_t first, index_t count) {
    const index_t n = a.shape[-1], m = b.shape[-1];
    numbers y(a.shape.with(-1, count));
    for (index_t i = 0; i < std::ssize(y.values); ++i) {
        const index_t at = first + i % count;
        for (index_t k = std::max<index_t>(0, at - n + 1); k < m && k <= at; ++k)
            y.values[i] += a.values[i / count * n + at - k] * b.values[k];
    }
    return y;
}

/// Compares the gradient of a weighted sum of squares with a central difference along a random
/// direction. `f` is linear, so the difference is exact but for rounding.
void check_gradient(const std::function<ndarray(const ndarray&)>& f, const ndarray& x) {
    const ts::stream& s = x.stream();
    const ndarray weights = noise(s, f(x).shape(), dtype::f64, 2);
    const auto loss = [&](const ndarray& v) {
        const ndarray y = f(v) + 0.25;
        return ts::sum(weights * (y * ts::conj(y)).real());
    };
    const ndarray direction = noise(s, x.shape(), dtype::f64, 3);
    const auto slope = [&](const ndarray& along) {
        return ((loss(x + along) - loss(x - along)) / 2).item<double>();
    };
    const ndarray gradient = ts::grad(loss)(x);
    check_close({ts::sum(gradient.real() * direction).item<double>()}, {slope(direction)},
                {1e-9, 1e-11});
    check_near(ts::compile(ts::grad(loss))(x), gradient, 32);
    // A second derivative goes through the rules' own gradients.
    check_near(ts::jvp(f, x, x).second, f(x), 32);
}

} // namespace

TEST_CASE("transforms and signal functions have gradients, also when compiled") {
    const ts::stream s;
    const ndarray x = noise(s, {3, 10}, dtype::f64), y = noise(s, {3, 10}, dtype::f64, 5);
    const auto both = [&](const ndarray& v) { return ts::make_complex(v, ts::flip(v) * y); };
    const ndarray taps = noise(s, 4, dtype::f64, 4);
    const std::function<ndarray(const ndarray&)> functions[] = {
        [&](const ndarray& v) { return fft::fft(both(v), 12); },
        [&](const ndarray& v) { return fft::ifftn(both(v), {}, {}, {fft::norm::ortho}); },
        [&](const ndarray& v) { return fft::rfft(v, 7); },
        [&](const ndarray& v) { return fft::rfftn(v); },
        [&](const ndarray& v) { return fft::irfft(both(v), 5, 0); },
        [&](const ndarray& v) { return fft::irfftn(both(v)); },
        [&](const ndarray& v) { return fft::hfft(both(v)); },
        [&](const ndarray& v) { return fft::stft(v, 4, {.hop = 3}); },
        [&](const ndarray& v) { return fft::istft(both(v), 4); },
        [&](const ndarray& v) { return fft::convolve(v, taps); },
        [&](const ndarray& v) { return fft::correlate(y, v[{0, range(0, 3)}]); },
        [&](const ndarray& v) {
            return fft::convolve(v, y, {.method = fft::convolve_method::fft});
        }};
    for (int i = 0; const auto& f : functions) {
        INFO("function " << i++);
        check_gradient(f, x);
    }
}

TEST_CASE("windows are periodic unless asked to be symmetric") {
    const ts::stream s;
    const auto check_window = [](const ndarray& got, const std::vector<double>& want) {
        check_close(got.values<double>(), want, {1e-15});
    };
    check_window(fft::hann_window(s, 4), {0, 0.5, 1, 0.5});
    check_window(fft::hamming_window(s, 5, {.periodic = false}), {0.08, 0.54, 1, 0.54, 0.08});
    check_window(fft::blackman_window(s, 4), {0, 0.34, 1, 0.34});
    check_window(fft::bartlett_window(s, 4, {.periodic = false}), {0, 2.0 / 3, 2.0 / 3, 0});
    check_window(fft::hann_window(s, 1), {1});
    check_window(fft::hann_window(s, 0), {});
    check_refused([&] { fft::hann_window(s, -1); }, {"hann_window", "-1"});
    check_refused([&] { fft::hann_window(s, 4, {.type = dtype::i32}); }, {"hann_window", "float"});
}

TEST_CASE("stft transforms windowed frames, and istft undoes it") {
    const ts::stream s;
    chance draw(19);
    for (int round = 0; round < 12; ++round) {
        const index_t n_fft = draw.from(4, 24), length = draw.from(30, 70);
        const index_t taps = draw.from(n_fft - 1, n_fft), hop = draw.from(1, taps / 2);
        const dtype type = std::array{dtype::f32, dtype::f64, dtype::c128}[round % 3];
        const fft::stft_options options{.hop = hop,
                                        .window = fft::hamming_window(s, taps),
                                        .center = round % 4 != 0,
                                        .onesided = !is_complex(type)};
        INFO("round " << round);
        const ndarray x = draw.scattered(noise(s, {2, length}, type));
        ndarray spectra, back;
        run(s, mode_of(round), [&] {
            spectra = fft::stft(x, n_fft, options);
            back = fft::istft(spectra, n_fft, options, length);
        });

        const index_t margin = options.center ? n_fft / 2 : 0;
        const index_t count = (length + 2 * margin - n_fft) / hop + 1;
        const numbers signal = x, window = options.window;
        numbers frames(ts::any_dims{2, n_fft, count});
        for (index_t i = 0; i < std::ssize(frames.values); ++i) {
            const index_t k = i / count % n_fft, at = std::abs(i % count * hop + k - margin);
            const index_t reflected = at < length ? at : 2 * (length - 1) - at;
            if (k < taps)
                frames.values[i] =
                    signal.values[i / count / n_fft * length + reflected] * window.values[k];
        }
        check_near(spectra,
                   summed(frames, 1, n_fft, options.onesided ? n_fft / 2 + 1 : n_fft, -1, 1));
        const range covered(0, std::min(length, (count - 1) * hop + taps - margin));
        check_near(back[{range(), covered}], x[{range(), covered}], 16);
    }
}

TEST_CASE("istft gives 0 where no window reaches") {
    const ts::stream s;
    const fft::stft_options options{.hop = 5, .center = false};
    const ndarray back = fft::istft(fft::stft(ts::ones(s, 9), 4, options), 4, options);
    check_close(back.values<double>(), {0, 1, 1, 1, 0, 0, 1, 1, 1}, {1e-14});
}

TEST_CASE("mel filters are triangles on the chosen scale") {
    const ts::stream s;
    // Below 1 kHz, Slaney's scale is linear, so the corners are at 0, 200, 400 and 600 Hz.
    check_close(fft::mel_filters(s, 2, 12, 1200, {.normalize = false}).values<double>(),
                {0, 0.5, 1, 0.5, 0, 0, 0, 0, 0, 0, 0.5, 1, 0.5, 0}, {1e-14});
    // On HTK's scale, 700 Hz is halfway to 2100 Hz.
    check_close(fft::mel_filters(s, 1, 6, 4200, {.scale = fft::mel_scale::htk}).values<double>(),
                {0, 2.0 / 2100, 1.0 / 2100, 0}, {1e-15});
    check_refused([&] { fft::mel_filters(s, 8, 64, 100, {.low = 60}); },
                  {"mel_filters", "60", "50"});
}

TEST_CASE("convolution gives the same by sums and by transforms") {
    const ts::stream s;
    chance draw(20);
    for (int round = 0; round < 24; ++round) {
        const bool has_blocks = round >= 21;
        const index_t n = has_blocks ? 2100 : draw.from(1, 90),
                      m = draw.from(1, has_blocks ? 5 : 40);
        const dtype type = std::array{dtype::f32, dtype::f64, dtype::c64, dtype::f32}[round % 4];
        const auto which = static_cast<fft::convolve_mode>(round % 3);
        const index_t count = std::array{n + m - 1, n, std::abs(n - m) + 1}[round % 3];
        INFO(n << " by " << m << " in round " << round);
        const ndarray a = draw.scattered(noise(s, {2, n}, type)), b = noise(s, m, type, 2);
        const numbers want = plain_convolution(a, b, (n + m - 1 - count) / 2, count);
        for (const auto method : {fft::convolve_method::direct, fft::convolve_method::fft}) {
            ndarray y;
            run(s, mode_of(round), [&] { y = fft::convolve(a, b, {which, method}); });
            CHECK(y.type() == type);
            check_near(y, want, 8);
        }
        check_near(fft::correlate(a, ts::conj(ts::flip(b)), {which}), want, 8);
    }
}

TEST_CASE("signal functions take empty batches, and refuse bad arguments by name") {
    const ts::stream s;
    const ndarray x = noise(s, {2, 8}, dtype::f32), none = ts::zeros(s, {0, 8});
    CHECK(to_string(fft::istft(fft::stft(none, 4), 4).shape()) == "[0, 8]");
    CHECK(to_string(fft::convolve(none, x[0]).shape()) == "[0, 15]");
    check_refused([&] { fft::stft(x, 16, {.center = false}); }, {"stft", "[2, 8]", "16"});
    check_refused([&] { fft::stft(x, 4, {.hop = 0}); }, {"stft", "hop"});
    check_refused([&] { fft::stft(x, 4, {.window = x[0]}); }, {"stft", "window", "[8]"});
    check_refused([&] { fft::stft(fft::fft(x), 4); }, {"stft", "onesided"});
    check_refused([&] { fft::istft(x, 8); }, {"istft", "5", "[2, 8]"});
    check_refused([&] { fft::convolve(x, ts::zeros(s, 0)); }, {"convolve", "[0]"});
    check_refused([&] { fft::correlate(x, ts::zeros(s, {3, 2})); }, {"correlate", "[2]", "[3]"});
}
