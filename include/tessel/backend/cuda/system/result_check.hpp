// A hook for failures that CUDA does not report. An aborted collective ends as if it had succeeded,
// so the communicator registers a check that runs after each wait for a stream.
#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace tessel::detail::gpu {

/// For as long as it lives, each wait for a stream of `device` ends by calling `check`, which may
/// throw.
class result_check {
public:
    result_check(int device, std::function<void()> check)
        : device_(device), check_(std::move(check)) {
        const std::lock_guard lock(all().mutex);
        all().checks.push_back(this);
    }

    result_check(const result_check&) = delete;
    result_check& operator=(const result_check&) = delete;

    ~result_check() {
        const std::lock_guard lock(all().mutex);
        std::erase(all().checks, this);
    }

    static void run_all(int device) {
        const std::lock_guard lock(all().mutex);
        for (const result_check* one : all().checks) {
            if (one->device_ == device) one->check_();
        }
    }

private:
    struct registry {
        std::mutex mutex;
        std::vector<const result_check*> checks;
    };

    static registry& all() {
        static registry& never_destroyed = *new registry;
        return never_destroyed;
    }

    int device_;
    std::function<void()> check_;
};

} // namespace tessel::detail::gpu
