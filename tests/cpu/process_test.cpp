#include "support/operand.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <csignal>
#include <filesystem>
#include <stdexcept>

namespace {

/// The bits of a product and a softmax that are large enough to be shared out.
std::vector<float> shared_work(index_t rows) {
    const ts::stream s;
    dice d(81);
    const operand<float, 2> a(s, d, {rows, 512}, 1.0);
    const operand<float, 2> b(s, d, {512, 512}, 1.0);
    ts::tensor<float, 2> c(s, {rows, 512});
    ts::matmul(s, c, a.view, b.view);
    ts::softmax(s, c, c);
    return ts::download(s, c);
}

class thread_count {
public:
    explicit thread_count(int count) { ts::set_cpu_threads(count); }
    ~thread_count() { ts::set_cpu_threads(before_); }

private:
    int before_ = ts::cpu_threads();
};

std::ptrdiff_t threads_in_process() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

/// The exit status of a child process that runs `check`.
template <class Check>
int in_child(const Check& check) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(check() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

} // namespace

TEST_CASE("the bits do not depend on the number of threads, in any rounding mode") {
    for (const int rounding_mode : {FE_UPWARD, FE_TONEAREST}) {
        std::fesetround(rounding_mode);
        for (const index_t rows : {1, 7, 100}) {
            const thread_count alone(1);
            const std::vector<float> want = shared_work(rows);
            for (const int threads : {2, 5}) {
                const thread_count several(threads);
                check_close(as_doubles(shared_work(rows)), as_doubles(want));
            }
        }
    }
}

TEST_CASE("products work in a forked child") {
    const thread_count two(2);
    const std::vector<float> want = shared_work(512);
    CHECK(in_child([&] { return shared_work(512) == want && threads_in_process() == 2; }) == 0);
}

TEST_CASE("a launch too small to share wakes no thread") {
    const thread_count two(2);
    const auto stays_alone = [] {
        const ts::stream s;
        auto x = ts::zeros<float>(s, {32, 32});
        ts::map(s, x, ts::relu{}, x);
        ts::softmax(s, x, x);
        ts::matmul(s, ts::clone(s, x), x, x);
        ts::for_each(s, 1000, [](index_t) {});
        return threads_in_process() == 1;
    };
    CHECK(in_child(stays_alone) == 0);
}

TEST_CASE("workers leave signals to a thread that waits for them") {
    const thread_count four(4);
    const auto receives = [] {
        shared_work(512); // the workers start before the application blocks anything
        sigset_t wanted;
        sigemptyset(&wanted);
        sigaddset(&wanted, SIGUSR1);
        pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
        kill(getpid(), SIGUSR1);
        shared_work(512);
        int received = 0;
        return sigwait(&wanted, &received) == 0 && received == SIGUSR1;
    };
    CHECK(in_child(receives) == 0);
}

#if defined(__GLIBC__) && defined(__x86_64__)
TEST_CASE("products and softmax on finite numbers raise no floating-point trap") {
    const auto survives = [] {
        feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
        return std::ranges::all_of(std::array{1, 7, 100},
                                   [](int rows) { return !shared_work(rows).empty(); });
    };
    CHECK(in_child(survives) == 0);
}
#endif

TEST_CASE("an exception from a kernel reaches the caller, and the stream goes on") {
    const thread_count four(4);
    const ts::stream s;
    for (const index_t culprit : {0, 50'000, 99'999}) {
        const auto kernel = [=](index_t i) {
            if (i == culprit) throw std::domain_error("from the kernel");
        };
        CHECK_THROWS_AS(ts::for_each(s, 100'000, kernel), std::domain_error);
        ts::buffer<int> x(s, 100'000);
        ts::fill(s, x, 3);
        check_close(fetch(s, x), std::vector<double>(100'000, 3));
    }
}

TEST_CASE("reversing a block's threads exposes a race") {
    const ts::stream s;
    for (const bool reversed : {false, true}) {
        auto last = ts::zeros<int>(s, {1});
        const auto racy = [to = last.data()](ts::block& b) {
            b.each_thread([&](int t) { *to = t; });
        };
        ts::for_each_block(s, 1, {.threads = 5, .reverse_threads = reversed}, racy);
        CHECK(ts::item(s, last) == (reversed ? 0 : 4));
    }
}
