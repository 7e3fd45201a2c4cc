// Runs a test's body on every rank: the processes of a job, or else a thread for each GPU.
#pragma once

#include "support/models.hpp"

#include <tessel/dist.hpp>
#ifdef TESSEL_TEST_MPI
#include <tessel/dist/mpi.hpp>
#endif
#ifdef TESSEL_BACKEND_CUDA
#include <tessel/dist/nccl.hpp>
#endif

#include <cstdlib>
#include <functional>
#include <mutex>

namespace dist = ts::dist;

inline bool is_in_job() {
    return std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr;
}

inline void on_ranks(const std::function<void(const dist::communicator&)>& body,
                     double timeout_seconds = dist::default_timeout_seconds) {
#ifdef TESSEL_BACKEND_CUDA
    if (!is_in_job()) return dist::on_devices(body, {.timeout_seconds = timeout_seconds});
#endif
#ifdef TESSEL_TEST_MPI
    body(dist::join({.timeout_seconds = timeout_seconds}));
#endif
}

// Catch's own checks are for one thread at a time.

inline std::mutex catch_mutex;

inline void expect_close(const char* what, const std::vector<double>& got,
                         const std::vector<double>& want, tolerance allowed = exactly) {
    const std::lock_guard lock(catch_mutex);
    INFO(what);
    check_close(got, want, allowed);
}

inline void expect(const char* what, bool holds) { expect_close(what, {holds ? 1.0 : 0.0}, {1}); }

template <class Error = ts::invalid_argument>
void expect_refused(const std::function<void()>& call, std::initializer_list<const char*> words) {
    std::string message = "(nothing was thrown)";
    try {
        call();
    } catch (const Error& e) {
        message = e.what();
    }
    const std::lock_guard lock(catch_mutex);
    check_mentions(message, words);
}

inline void expect_same_bits(const char* what, const dist::communicator& ranks,
                             const std::vector<double>& values) {
    const std::string own(reinterpret_cast<const char*>(values.data()),
                          values.size() * sizeof(double));
    for (const std::string& other : dist::gather_bytes(ranks, own)) expect(what, other == own);
}

/// A path that is the same on all ranks, in the scratch folder of rank 0.
inline std::string shared_path(const dist::communicator& ranks, const scratch_folder& own) {
    return dist::gather_bytes(ranks, own / "checkpoint")[0];
}
