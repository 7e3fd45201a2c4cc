#include "support/operand.hpp"

namespace {

using shared_ints = ts::tensor_view<int, 1>;

/// x -> scale x + shift. Composing these is associative, but not commutative.
struct affine_step {
    unsigned scale, shift;
};

struct then {
    TESSEL_HD affine_step operator()(affine_step a, affine_step b) const {
        return {a.scale * b.scale, a.shift * b.scale + b.shift};
    }
};

TESSEL_HD affine_step step_of(int thread) { return {2U * thread + 3, thread * 7U + 1}; }

} // namespace

TEST_CASE("blocks pass values through typed shared arrays, and keep their own across phases") {
    const ts::stream s;
    for (const bool reversed : {false, true}) {
        constexpr int threads = 70;
        constexpr int spare = 14'000; // takes the block past 48 KiB
        auto out = ts::zeros<double>(s, {2, 3, 4, threads});
        const auto to = out.view();
        const auto kernel = [=] TESSEL_HD(ts::block & b, ts::tensor_view<char, 1> odd,
                                          shared_ints large, ts::tensor_view<double, 2> wide) {
            const index_t number = (b.index(0) * b.count(1) + b.index(1)) * b.count(2) + b.index(2);
            ts::per_thread<int> mine;
            b.each_thread([&](int t) {
                mine[t] = 1000 * t;
                odd(t) = 1;
                large(spare - 1 - t) = t;
                wide(1, t) = static_cast<double>(number) / 32;
            });
            const int first = large(spare - 2);
            b.each_thread([&](int t) { large(spare - 1 - t) += first; });
            b.each_thread([&](int t) {
                const int other = threads - 1 - t;
                to(b.index(0), b.index(1), b.index(2), t) =
                    mine[t] + odd(other) + large(spare - 1 - other) + wide(1, other);
            });
        };
        run(s, both_modes[reversed ? 1 : 0], [&] {
            ts::for_each_block(s, {2, 3, 4}, {.threads = threads, .reverse_threads = reversed},
                               kernel, ts::shared<char>(threads + 1), ts::shared<int>(spare),
                               ts::shared<double>(2, threads));
        });
        std::vector<double> want;
        for (int number = 0; number < 24; ++number) {
            for (int t = 0; t < threads; ++t)
                want.push_back(1000 * t + 1 + (threads - t) + number / 32.0);
        }
        check_close(fetch(s, out), want);
    }
}

TEST_CASE("a block reduces and scans in thread order, whatever its size") {
    const ts::stream s;
    for (const int threads : {1, 5, 32, 33, 100, 1024}) {
        auto out = ts::zeros<unsigned>(s, {threads, 4});
        const auto to = out.view();
        ts::for_each_block(s, 1, {.threads = threads}, [=] TESSEL_HD(ts::block & b) {
            ts::per_thread<affine_step> up_to;
            ts::per_thread<affine_step> before;
            b.each_thread([&](int t) { up_to[t] = before[t] = step_of(t); });
            b.inclusive_scan(up_to, then{});
            const affine_step all = b.exclusive_scan(before, then{}, {1, 9});
            const affine_step reduced = b.reduce(then{}, [](int t) { return step_of(t); });
            b.each_thread([&](int t) {
                to(t, 0) = up_to[t].shift;
                to(t, 1) = before[t].shift;
                to(t, 2) = all.shift;
                to(t, 3) = reduced.shift;
            });
        });
        std::vector<unsigned> from_zero{0};
        std::vector<unsigned> from_nine{9};
        for (int t = 0; t < threads; ++t) {
            from_zero.push_back(from_zero.back() * step_of(t).scale + step_of(t).shift);
            from_nine.push_back(from_nine.back() * step_of(t).scale + step_of(t).shift);
        }
        std::vector<unsigned> want;
        for (int t = 0; t < threads; ++t) {
            want.insert(want.end(),
                        {from_zero[t + 1], from_nine[t], from_nine.back(), from_zero.back()});
        }
        check_close(fetch(s, out), as_doubles(want));
    }
}

TEST_CASE("atomics count across blocks, in shared and global memory") {
    const ts::stream s;
    auto integers = ts::upload(s, std::vector<std::int64_t>{0, 0, 1 << 20, 0});
    auto floats = ts::upload(s, std::vector<float>{0, -1, 7});
    const auto i = integers.view();
    const auto f = floats.view();
    const auto kernel = [=] TESSEL_HD(ts::block & b, shared_ints count) {
        b.each_thread([&](int t) {
            if (t == 0) count(0) = 0;
        });
        b.each_thread([&](int t) {
            ts::atomic_add(count(0), 1);
            ts::atomic_max(i(1), b.index() * 8 + t);
            ts::atomic_min(i(2), -t);
            ts::atomic_add(f(0), 0.5F);
            ts::atomic_max(f(1), static_cast<float>(t));
            if (ts::atomic_compare_exchange(f(2), 7, 8) == 7) ts::atomic_add(i(3), 1);
        });
        b.each_thread([&](int t) {
            if (t == 0) ts::atomic_add(i(0), count(0));
        });
    };
    ts::for_each_block(s, 2000, {.threads = 8}, kernel, ts::shared<int>(1));
    check_close(fetch(s, integers), {16000, 15999, -7, 1});
    check_close(fetch(s, floats), {8000, 7, 8});
}

TEST_CASE("blocks that the device cannot give are refused, and the stream goes on") {
    const ts::stream s;
    auto count = ts::zeros<int>(s, {1});
    const auto total = count.view();
    const auto kernel = [=] TESSEL_HD(ts::block & b, shared_ints) {
        b.each_thread([&](int) { ts::atomic_add(total(0), 1); });
    };
    const auto launch = [&](ts::dims<2> grid, int threads, index_t ints) {
        ts::for_each_block(s, grid, {.threads = threads}, kernel, ts::shared<int>(ints));
    };
    check_refused([&] { launch({1, 1}, 1025, 1); }, {"1025"});
    check_refused([&] { launch({1, 1}, 0, 1); }, {"threads"});
    check_refused([&] { launch({1, 1}, 32, 1 << 20); }, {"4194304 bytes of shared memory"});
    launch({0, 5}, 32, 1);
    CHECK(ts::item(s, count) == 0);
    launch({1, 66'000}, 1, 1);
    CHECK(ts::item(s, count) == 66'000);
}
