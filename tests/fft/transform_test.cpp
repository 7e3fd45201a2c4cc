#include "fft/reference.hpp"

#include <tessel/ops/fourier.hpp>

namespace {

#ifdef TESSEL_BACKEND_CUDA
/// Uninstalls cuFFT for the length of a scope, as in a program that has only ONNX.
class without_cufft {
public:
    explicit without_cufft(bool wanted) {
        if (wanted) ts::detail::gpu::installed_fft_library = nullptr;
    }
    ~without_cufft() { ts::detail::gpu::installed_fft_library = library_; }

private:
    const ts::detail::gpu::fft_library* library_ = ts::detail::gpu::installed_fft_library;
};
#else
struct without_cufft {
    explicit without_cufft(bool) {}
};
#endif

enum class transform { fftn, ifftn, rfftn, irfftn };

numbers by_definition(transform kind, numbers x, const ts::any_dims& lengths,
                      const std::vector<int>& axes, fft::norm norm) {
    const bool inverse = kind == transform::ifftn || kind == transform::irfftn;
    for (int i = 0; i < lengths.rank; ++i) {
        const index_t n = lengths[i];
        const bool is_last = i == lengths.rank - 1;
        const double scale = norm == fft::norm::ortho ? 1 / std::sqrt(static_cast<double>(n))
                             : inverse == (norm == fft::norm::backward) ? 1 / static_cast<double>(n)
                                                                        : 1;
        x = summed(x, axes[i], n, is_last && kind == transform::rfftn ? n / 2 + 1 : n,
                   inverse ? 1 : -1, scale, is_last && kind == transform::irfftn);
    }
    return x;
}

/// For lines too long to sum in full: the spectrum of a few impulses is a few waves, and noise must
/// come back from its spectrum.
void check_long_lines(const ts::stream& s, index_t count, index_t n, dtype type, int axis) {
    INFO(count << " lines of " << n << " along axis " << axis);
    const ts::any_dims shape = axis == 0 ? ts::any_dims{n, count} : ts::any_dims{count, n};
    const auto forward = is_complex(type) ? fft::fft : fft::rfft;
    const auto inverse = is_complex(type) ? fft::ifft : fft::irfft;
    const ndarray x = noise(s, shape, type), impulses = ts::zeros(s, shape, type);
    check_near(inverse(forward(x, {}, axis, {}), n, axis, {}), x, 6);

    const index_t places[] = {1, n / 3, n - 2};
    for (const index_t place : places) ts::moveaxis(impulses, axis, 0)[place] = 1;
    const numbers got = ts::moveaxis(forward(impulses, {}, axis, {}), axis, -1)[-1];
    numbers want(got.shape);
    for (index_t k = 0; k < got.shape[0]; ++k) {
        for (const index_t place : places) {
            const long double angle = -2 * std::numbers::pi_v<long double> * (k * place % n) / n;
            want.values[k] +=
                {static_cast<double>(std::cos(angle)), static_cast<double>(std::sin(angle))};
        }
    }
    CHECK(distance(got, want) <= 4 * epsilon_of(type));
}

} // namespace

TEST_CASE("every short length follows the definition, alone, in rows and in columns") {
    const ts::stream s;
    for (index_t n = 1; n <= (on_gpu ? 12 : 72); ++n) {
        INFO("n = " << n);
        const dtype type = n % 3 == 0 ? dtype::c128 : dtype::c64;
        const ndarray x = noise(s, {9, n}, type);
        const numbers want = summed(x, 1, n, n, -1, 1);
        check_near(fft::fft(x), want);
        check_near(ts::matrix_transpose(fft::fft(ts::clone(ts::matrix_transpose(x)), {}, 0)), want);
        check_near(fft::ifft(x[0]), summed(x[0], 0, n, n, 1, 1 / static_cast<double>(n)));
        check_near(fft::rfft(x[1].real()), summed(x[1].real(), 0, n, n / 2 + 1, -1, 1));
        check_near(fft::irfft(x[2], n), summed(x[2], 0, n, n, 1, 1 / static_cast<double>(n), true));
    }
}

TEST_CASE("rows follow the definition with each radix in each place") {
    const ts::stream s;
    // Each odd factor is a last pass, and an inner one. The powers of two choose the other radices.
    for (const index_t odd : {1, 3, 5, 7, 15, 21, 35}) {
        for (index_t n = 2 * odd; n <= (on_gpu ? 16 : 600); n *= 2) {
            INFO("n = " << n);
            for (const dtype type : {dtype::c64, dtype::c128}) {
                const ndarray x = noise(s, {n < 64 ? 35 : 1, n}, type), y = fft::fft(x);
                check_near(y, summed(x, 1, n, n, -1, 1));
                check_near(fft::ifft(y), x);
            }
        }
    }
}

TEST_CASE("random shapes, axes, lengths, norms and layouts follow the definition") {
    const ts::stream s;
    chance draw(18);
    for (int round = 0; round < (on_gpu ? 96 : 160); ++round) {
        const auto kind = static_cast<transform>(round / 4 % 4);
        const int rank = static_cast<int>(draw.from(1, 5));
        constexpr index_t longest[] = {0, 150, 24, 9, 5, 4};
        ts::any_dims shape, lengths;
        std::vector<int> axes;
        for (int axis = 0; axis < rank; ++axis) {
            shape = shape.followed_by(draw.from(1, longest[rank]));
            if (draw.from(0, 2) > 0 || (axis == rank - 1 && axes.empty()))
                axes.insert(axes.begin() + draw.from(0, std::ssize(axes)), axis);
        }
        for (const int axis : axes)
            lengths = lengths.followed_by(draw.coin() ? shape[axis] : draw.from(1, longest[rank]));
        const dtype types[] = {dtype::f32, dtype::f64, dtype::c64, dtype::c128};
        const dtype type = types[draw.from(0, 1) + (kind == transform::rfftn ? 0 : 2)];
        const auto norm = static_cast<fft::norm>(draw.from(0, 2));
        INFO("round " << round << ": " << to_string(shape) << " to " << to_string(lengths));

        const ndarray x = draw.scattered(noise(s, shape, type, round));
        const numbers before = x;
        const auto function =
            std::array{fft::fftn, fft::ifftn, fft::rfftn, fft::irfftn}[round / 4 % 4];
        [[maybe_unused]] const without_cufft plain(round % 4 >= 2);
        ndarray y;
        run(s, mode_of(round), [&] { y = function(x, lengths, axes, {norm}); });
        CHECK(is_single(y.type()) == is_single(type));
        CHECK(is_complex(y.type()) == (kind != transform::irfftn));
        // In double, the simulator's cuFFT has the error of a plain Bluestein transform on each
        // axis.
        const bool is_library_double = on_gpu && round % 4 < 2 && !is_single(type);
        const double epsilons = y.size() < 4 ? 16 : is_library_double ? 4 * lengths.rank : 4;
        check_near(y, by_definition(kind, before, lengths, axes, norm), epsilons);
        CHECK(distance(x, before) == 0);
    }
}

TEST_CASE("longer lines take each kind of plan") {
    const ts::stream s;
    for (const index_t n : {128, 256, 360, 1009, 1024, 61 * 17, 4096, 2187, 6000}) {
        for (const dtype type : {dtype::c64, dtype::c128, dtype::f32})
            check_long_lines(s, 1, n, type, 1);
    }
    check_long_lines(s, 11, 134, dtype::f64, 1);
    check_long_lines(s, 11, 67, dtype::c64, 0);
    check_long_lines(s, 37, 200, dtype::c64, 0);
    check_long_lines(s, 9, 100, dtype::f32, 0);
    if (on_gpu) return;
    check_long_lines(s, 41, 1000, dtype::c128, 1); // enough for threads, and for prefetching
    check_long_lines(s, 1, 32768, dtype::c128, 1); // threads share the line
    check_long_lines(s, 1, 33075, dtype::c128, 1); // the same for an odd length
    check_long_lines(s, 21, 4096, dtype::c64, 1);  // long rows prefetch too
}

TEST_CASE("very long lines", "[large]") {
    const ts::stream s;
    check_long_lines(s, 1, 65537, dtype::c64, 1);
    if (on_gpu) return;
    check_long_lines(s, 3, 100'000, dtype::c64, 1);
    check_long_lines(s, 1, 75'600, dtype::c64, 1);
    check_long_lines(s, 1, 1 << 20, dtype::f64, 1);
    check_long_lines(s, 5, 20'000, dtype::c64, 0);
    check_long_lines(s, 130, 2048, dtype::c128, 0);
}

TEST_CASE("a real spectrum does not say whether its signal's length was odd") {
    const ts::stream s;
    const ndarray spectrum = fft::rfft(ts::asarray(s, {1, 2, 3}));
    check_close(fft::irfft(spectrum, 3).values<double>(), {1, 2, 3}, {1e-15});
    check_close(fft::irfft(spectrum).values<double>(), {2.25, 3.75}, {1e-15});
}

TEST_CASE("irfftn takes a last length of -1 for the number of bins, as NumPy 2 does") {
    const ts::stream s;
    const ndarray x = noise(s, {3, 5}, dtype::c64);
    check_near(fft::irfftn(x, {-1, -1}),
               by_definition(transform::irfftn, x, {3, 5}, {0, 1}, fft::norm::backward));
    CHECK(to_string(fft::irfftn(x).shape()) == "[3, 8]");
}

TEST_CASE("irfft ignores the imaginary parts of the first and last bins") {
    const ts::stream s;
    for (const bool plainly : {false, true}) {
        [[maybe_unused]] const without_cufft plain(plainly);
        const ndarray x =
            ts::make_complex(ts::asarray(s, {4.0, 0.0, 4.0}), ts::asarray(s, {5.0, 0.0, 7.0}));
        check_close(fft::irfft(x, 4).values<double>(), {2, 0, 2, 0}, {1e-15});
    }
}

TEST_CASE("a transform to real numbers leaves its input as it was") {
    const ts::stream s;
    const ndarray x = noise(s, {4, 3}, dtype::c64);
    const numbers before = x;
    CHECK(to_string(fft::irfftn(x).shape()) == "[4, 4]");
    CHECK(distance(x, before) == 0);
}

TEST_CASE("a NaN stays in its own line") {
    const ts::stream s;
    for (const index_t n : {7, 16, 67}) {
        const ndarray x = noise(s, {10, n}, dtype::f32);
        x[{3, 2}] = not_a_number;
        CHECK(ts::count_nonzero(ts::any(ts::isnan(fft::rfft(x)), 1)).item<int>() == 1);
    }
}

TEST_CASE("a real view may start at an odd element, and a batch may be broadcast") {
    const ts::stream s;
    const ndarray x = noise(s, 17, dtype::f32)[range(1, {})];
    check_near(fft::rfft(x), summed(x, 0, 16, 9, -1, 1));
    const ndarray rows = ts::broadcast_to(x, {10, 16});
    check_near(fft::rfft(rows), summed(rows, 1, 16, 9, -1, 1));
    check_near(fft::fft(rows, {}, 0), summed(rows, 0, 10, 10, -1, 1));
}

TEST_CASE("the Hermitian transforms, the frequencies and the shifts are NumPy's") {
    const ts::stream s;
    const ndarray signal = ts::asarray(s, {15.0, -4.0, 0.0, -1.0, 0.0, -4.0});
    check_close(fft::ihfft(signal).real().values<double>(), {1, 2, 3, 4}, {1e-14});
    const ndarray x = noise(s, 7, dtype::f64);
    check_near(fft::ihfft(x), summed(x, 0, 7, 4, 1, 1.0 / 7));
    check_near(fft::hfft(fft::ihfft(x), 7), x);
    check_close(fft::fftfreq(s, 4, {.d = 0.5}).values<double>(), {0, 0.5, -1, -0.5});
    check_close(fft::rfftfreq(s, 5, {.d = 0.1}).values<double>(), {0, 2, 4});
    const ndarray grid = ts::reshape(ts::arange(s, 6), {2, 3});
    check_close(fft::fftshift(grid).values<double>(), {5, 3, 4, 2, 0, 1});
    check_close(fft::ifftshift(grid, -1).values<double>(), {1, 2, 0, 4, 5, 3});
    CHECK(fft::next_fast_len(1025) == 1152);
}

TEST_CASE("transforms convert their input, and take empty batches") {
    const ts::stream s;
    CHECK(fft::fft(ts::arange(s, 4)).type() == dtype::c128);
    CHECK(fft::rfft(ts::ones(s, 4, dtype::bf16)).type() == dtype::c64);
    CHECK(to_string(fft::rfft(ts::zeros(s, {0, 8})).shape()) == "[0, 5]");
    CHECK(to_string(fft::fftn(ts::zeros(s, {2, 3, 4}), {-1, 6}).shape()) == "[2, 3, 6]");
    check_close(fft::fft(ts::zeros(s, 0), 2).real().values<double>(), {0, 0});
}

TEST_CASE("transforms refuse bad arguments by name") {
    const ts::stream s;
    const ndarray x = noise(s, {3, 1}, dtype::c64);
    check_refused([&] { fft::fft(x, 0); }, {"fft", "positive", "0"});
    check_refused([&] { fft::fft(x, index_t{1} << 62); }, {"fft"});
    check_refused([&] { fft::ifft(x, {}, 2); }, {"ifft", "axis 2", "[3, 1]"});
    check_refused([&] { fft::fft(ts::zeros(s, {2, 0})); }, {"fft", "one point", "[2, 0]"});
    check_refused([&] { fft::irfft(x); }, {"irfft", "one point", "[3, 1]"});
    check_refused([&] { fft::rfft(x); }, {"rfft", "real numbers"});
    check_refused([&] { fft::fftn(x, {2, 2}, 0); }, {"fftn", "[2, 2]", "[3, 1]"});
    check_refused([&] { fft::fftn(x, {}, {0, -2}); }, {"fftn", "twice"});
    check_refused([&] { fft::fftfreq(s, 0); }, {"fftfreq", "positive"});
}

TEST_CASE("the op writes to the caller's memory, also in place") {
    const ts::stream s;
    const ndarray x = noise(s, {12, 40}, dtype::c64);
    const numbers want = summed(x, 1, 40, 40, -1, 0.5);
    const ndarray y = ts::flip(ts::empty_like(x));
    ts::dispatch(ts::op::fourier{.scale = 0.5}, s, {y.elements()}, {x.elements()});
    ts::dispatch(ts::op::fourier{.scale = 0.5}, s, {x.elements()}, {x.elements()});
    check_near(y, want);
    check_near(x, want);
    const ndarray real = noise(s, {12, 40}, dtype::f32);
    check_refused([&] { ts::dispatch(ts::op::fourier{}, s, {y.elements()}, {real.elements()}); },
                  {"fft", "[12, 40]", "n / 2 + 1"});
}

TEST_CASE("a graph keeps its plan when the cache has forgotten it") {
    const ts::stream s;
    const ndarray x = noise(s, 90, dtype::c64);
    ndarray y;
    const auto graph = ts::capture(s, [&] { y = fft::fft(x); });
    for (index_t n = 1; n <= 70; ++n) fft::fft(x[range(0, n)]);
    graph.replay();
    check_near(y, summed(x, 0, 90, 90, -1, 1));
}

TEST_CASE("the cache of plans is bounded in number and in bytes, and keeps those in use") {
    struct fake_plan {
        index_t table_bytes;
    };
    using cache = ts::detail::plan_cache<index_t, fake_plan>;
    int made = 0;
    const auto find = [&](index_t bytes) {
        return std::weak_ptr(cache::find(bytes, [&](index_t key) {
            ++made;
            return std::make_shared<fake_plan>(fake_plan{key});
        }));
    };
    const auto used = find(0), unused = find(1);
    for (index_t key = 2; key <= 64; ++key) {
        find(0);
        find(key);
    }
    CHECK(made == 65);
    CHECK((!used.expired() && unused.expired()));
    const auto huge = find(cache::most_bytes + 1);
    CHECK((used.expired() && !huge.expired()));
}
