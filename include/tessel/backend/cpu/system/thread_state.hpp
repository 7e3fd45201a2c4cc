// What a worker thread takes over from the application, and what it must not.
#pragma once

#ifndef _WIN32
#include <csignal>
#include <initializer_list>
#endif

namespace tessel::detail::host {

/// Rounding and flush-to-zero modes. Workers adopt the caller's, or bits would depend on who ran.
struct float_mode {
#if defined(__x86_64__)
    static unsigned long get() {
        unsigned mode = 0;
        asm volatile("stmxcsr %0" : "=m"(mode));
        return mode & ~0x3fU; // without the sticky exception flags
    }
    static void set(unsigned long wanted) {
        const auto mode = static_cast<unsigned>(wanted);
        asm volatile("ldmxcsr %0" : : "m"(mode));
    }
#elif defined(__aarch64__)
    static unsigned long get() {
        unsigned long mode = 0;
        asm volatile("mrs %0, fpcr" : "=r"(mode));
        return mode;
    }
    static void set(unsigned long mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
    static unsigned long get() { return 0; }
    static void set(unsigned long) {}
#endif
};

/// Threads that start in its scope leave the application's signals to the application's threads.
#ifdef _WIN32
struct without_signals {};
#else
class without_signals {
public:
    without_signals() {
        sigset_t blocked;
        sigfillset(&blocked);
        // Faults belong to the thread that made them, and profilers must see all threads.
        for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF})
            sigdelset(&blocked, own);
        pthread_sigmask(SIG_BLOCK, &blocked, &before_);
    }
    without_signals(const without_signals&) = delete;
    without_signals& operator=(const without_signals&) = delete;
    ~without_signals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_;
};
#endif

} // namespace tessel::detail::host
