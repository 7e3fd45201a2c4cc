// Per-thread state of the pool's workers: the floating-point mode, which they copy from the caller,
// and the signal mask, which keeps the application's signals away from them.
#pragma once

#ifndef _WIN32
#include <csignal>
#include <initializer_list>
#endif

namespace tessel::detail::host {

/// The rounding and flush-to-zero modes. Workers adopt the caller's, so that a result does not
/// depend on which thread computed it.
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

/// Blocks signals while it lives. Threads started meanwhile inherit the mask, so the application's
/// signals are delivered only to the application's own threads.
#ifdef _WIN32
struct without_signals {};
#else
class without_signals {
public:
    without_signals() {
        sigset_t blocked;
        sigfillset(&blocked);
        // Faults must reach the thread that caused them, and profilers must be able to sample
        // workers.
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
