#include "fft/reference.hpp"

#include <tessel/runtime/profile.hpp>

#include <complex>
#include <thread>

TEST_CASE("a plan follows the definition in both directions, also under capture") {
    const ts::stream s;
    int round = 0;
    for (const ts::any_dims& shape : {ts::any_dims{1, 64}, {6, 15}, {3, 67}, {5, 24}}) {
        for (const dtype type : {dtype::f32, dtype::f64, dtype::c64, dtype::c128}) {
            INFO(to_string(shape) << " in round " << round);
            const bool takes_both_axes = shape[0] > 4;
            const index_t n = shape[1], bins = is_complex(type) ? n : n / 2 + 1;
            const ndarray x = noise(s, shape, type), back = ts::zeros_like(x);
            const ndarray y =
                ts::zeros(s, shape.with(1, bins), is_single(type) ? dtype::c64 : dtype::c128);
            const fft::plan_options options{.axes = takes_both_axes ? ts::axis_list()
                                                                    : ts::axis_list(-1)};
            run(s, mode_of(round++ / 3), [&] { // a graph outlives these plans
                fft::plan(shape, type, fft::direction::forward, options).execute(y, x);
                fft::plan(shape, type, fft::direction::inverse, options).execute(back, y);
            });
            const numbers rows = summed(x, 1, n, bins, -1, 1);
            const double epsilons = on_gpu ? 8 : 4; // as in the test of random shapes
            check_near(y, takes_both_axes ? summed(rows, 0, shape[0], shape[0], -1, 1) : rows,
                       epsilons);
            check_near(back, x, 1.5 * epsilons);
        }
    }
}

TEST_CASE("a plan takes any layout, works in place, and may have an empty batch") {
    const ts::stream s;
    for (const int axis : {0, 1}) {
        const fft::plan plan({16, 16}, dtype::c64, fft::direction::inverse,
                             {axis, fft::norm::ortho});
        const ndarray x = noise(s, {16, 16}, dtype::c64), y = ts::empty_like(x);
        const numbers want = summed(x, axis, 16, 16, 1, 0.25);
        plan.execute(ts::flip(y), ts::matrix_transpose(ts::clone(ts::matrix_transpose(x))));
        check_near(ts::flip(y), want);
        plan.execute(x, x);
        check_near(x, want);
    }
    const ndarray none = ts::zeros(s, {0, 5}, dtype::c64);
    CHECK_NOTHROW(fft::plan({0, 8}, dtype::f32).execute(none, ts::zeros(s, {0, 8}, dtype::f32)));
}

TEST_CASE("a plan takes tensors, and a profile sees it") {
    const ts::stream s;
    const auto x = ts::upload(s, std::vector<float>{1, 2, 3, 4});
    ts::buffer<ts::complex64> y(s, 3);
    const fft::plan plan(4, dtype::f32);
    plan.execute(s, y, x);
    check_close(ndarray(s, y).real().values<double>(), {10, -2, -2}, {1e-6});
    check_close(ndarray(s, y).imag().values<double>(), {0, 2, 0}, {1e-6});
    const ts::profile profile(s);
    plan.execute(s, y, x);
    CHECK(profile.entries().size() == 1);
}

TEST_CASE("a plan refuses bad arguments by name") {
    const ts::stream s;
    check_refused([] { fft::plan(8, dtype::i32); }, {"fft::plan", "f32, f64, c64 or c128"});
    check_refused([] { fft::plan({2, 0}, dtype::f32); }, {"fft::plan", "one point", "[2, 0]"});
    check_refused([] { fft::plan({-3, 4}, dtype::f32); }, {"fft::plan", "-3"});
    check_refused([] { fft::plan(index_t{1} << 62, dtype::f32); }, {"fft::plan"});
    check_refused([] { fft::plan(8, dtype::f32, {}, {.axes = 1}); },
                  {"fft::plan", "axis 1", "[8]"});

    const fft::plan plan(8, dtype::c64);
    const ndarray both = noise(s, 12, dtype::c64), x = both[range(0, 8)], y = ts::empty_like(x);
    check_refused([&] { fft::plan().execute(y, x); }, {"fft::plan", "no plan"});
    check_refused([&] { plan.execute(y, both); }, {"fft::plan", "x must be", "[8]", "[12]"});
    check_refused([&] { plan.execute(ts::astype(y, dtype::c128), x); }, {"fft::plan", "y must be"});
    check_refused([&] { plan.execute(s, y.elements(), {}); }, {"fft::plan", "x has no memory"});
    check_refused([&] { plan.execute(both[range(4, 12)], x); }, {"fft", "overlaps"});
    ts::any_view frozen = y.elements();
    frozen.read_only = true;
    check_refused([&] { plan.execute(s, frozen, x.elements()); }, {"fft", "read-only"});

    const ts::tensor_view<std::complex<float>, 1> foreign(
        reinterpret_cast<std::complex<float>*>(y.elements().data), {8});
    check_refused([&] { plan.execute(s, foreign, foreign); }, {"fft::plan", "std::complex"});
    const ts::any_view reals(y.elements().data, ts::spec(dtype::f32, {14}));
    check_refused([&] { fft::plan(14, dtype::f32).execute(s, y.elements(), reals); },
                  {"fft::plan", "in place"});
}

TEST_CASE("gradients and compiled functions follow a plan") {
    const ts::stream s;
    const fft::plan plan(8, dtype::f64);
    const auto spectrum = [&](const ndarray& v) {
        ndarray y = ts::zeros(s, 5, dtype::c128);
        plan.execute(y, v);
        return y;
    };
    const ndarray x = noise(s, 8, dtype::f64);
    check_near(ts::compile(spectrum)(x), summed(x, 0, 8, 5, -1, 1));
    // The real part of bin 2 is x[0] - x[2] + x[4] - x[6].
    const ndarray slope = ts::grad([&](const ndarray& v) { return spectrum(v).real()[2] + 0; })(x);
    check_close(slope.values<double>(), {1, 0, -1, 0, 1, 0, -1, 0}, {1e-15});
}

TEST_CASE("a gradient refuses an array that a plan has since overwritten") {
    const ts::stream s;
    const fft::plan plan(8, dtype::f64, fft::direction::inverse);
    const ndarray spectrum = noise(s, 5, dtype::c128), own = noise(s, 8, dtype::f64);
    ts::any_view borrowed = own.elements();
    borrowed.owner = nullptr; // as for the caller's own memory
    for (const ndarray& weights : {own, ndarray(s, borrowed)}) {
        const auto loss = [&](const ndarray& v) {
            ndarray total = ts::sum(v * weights);
            plan.execute(weights, spectrum);
            return total;
        };
        check_refused([&] { ts::grad(loss)(ts::ones(s, 8)); }, {"changed since"});
    }
}

#ifndef TESSEL_BACKEND_CUDA
TEST_CASE("on the CPU, a plan takes no memory from the pool, and threads may share it") {
    // This prime length needs more scratch than the stack is to hold.
    constexpr index_t n = 2003;
    const ts::stream s;
    const fft::plan plan(n, dtype::c64);
    const ndarray inputs[] = {noise(s, n, dtype::c64, 1), noise(s, n, dtype::c64, 2)};
    const ndarray wanted[] = {fft::fft(inputs[0]), fft::fft(inputs[1])};
    const ndarray y = ts::clone(inputs[0]);
    {
        const memory_cap no_room(s, 0);
        plan.execute(y, y);
        plan.execute(y, inputs[0]);
    }
    CHECK(distance(y, wanted[0]) == 0);

    const auto count_right = [&](int i) {
        const ts::stream own;
        std::vector<ts::complex64> result(n);
        const ts::any_view target(result.data(), ts::spec(dtype::c64, {n}));
        const ts::any_view& want = wanted[i].elements();
        int right = 0;
        for (int round = 0; round < 100; ++round) {
            plan.execute(own, target, inputs[i].elements());
            right += std::equal(want.data, want.data + want.bytes(), target.data) ? 1 : 0;
        }
        return right;
    };
    int others = 0;
    std::thread other([&] { others = count_right(0); });
    const int mine = count_right(1);
    other.join();
    CHECK(mine + others == 200);
}
#endif
