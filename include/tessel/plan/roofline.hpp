// The roofline model: how long work takes on a device, and whether arithmetic, memory, transfers or
// launches bound it.
#pragma once

#include <tessel/core/error.hpp>
#include <tessel/plan/device.hpp>

#include <limits>

namespace tessel::plan {

/// The totals for one kernel, or for several with a similar arithmetic intensity (flops per byte).
struct work {
    plan::precision precision = precision::f32;
    double flops = 0;
    double bytes = 0;       ///< read and written in the device's memory
    double working_set = 0; ///< the bytes touched before any are used again, if more than `bytes`
    double transferred = 0; ///< between the host and the device, if that is a GPU
    bool pinned = true;
    double launches = 1;
    double rows = 0; ///< of the result, if this is one product
    double columns = 0;
};

enum class bound { compute, memory, transfer, launch };

inline std::string to_string(bound b) {
    constexpr std::array names{"compute", "memory", "transfer", "launch"};
    return names.at(static_cast<std::size_t>(b));
}

/// Seconds, by what they are spent waiting for. A kernel's arithmetic and its memory traffic
/// overlap, so its time counts under the slower of the two alone.
struct duration {
    double compute = 0;
    double memory = 0;
    double transfer = 0;
    double launch = 0;

    double seconds() const { return compute + memory + transfer + launch; }

    bound bound_by() const {
        const std::array parts{compute, memory, transfer, launch};
        return static_cast<bound>(std::max_element(parts.begin(), parts.end()) - parts.begin());
    }

    duration& operator+=(const duration& more) {
        compute += more.compute;
        memory += more.memory;
        transfer += more.transfer;
        launch += more.launch;
        return *this;
    }
};

/// `dense` on [rows, inputs] and [inputs, outputs]. Beside quantised weights, the rows are float.
inline work dense_work(index_t rows, index_t inputs, index_t outputs,
                       precision weights = precision::f32) {
    if (std::min({rows, inputs, outputs}) < 0)
        detail::fail("dense_work", "a size is negative: ", rows, ", ", inputs, ", ", outputs);
    const auto m = static_cast<double>(rows);
    const auto k = static_cast<double>(inputs);
    const auto n = static_cast<double>(outputs);
    const double value = is_quantized(weights) ? sizeof(float) : bytes_of(weights);
    return {.precision = weights,
            .flops = 2 * m * k * n,
            .bytes = k * n * bytes_of(weights) + m * (k + n) * value,
            .rows = m,
            .columns = n};
}

inline duration time_of(const work& w, const device& d) {
    const auto over = [&](double amount, double rate, const std::string& what) {
        if (amount > 0 && !(rate > 0)) detail::fail("plan", d.name, " has no rate for ", what);
        return amount > 0 ? amount / rate : 0;
    };
    const auto rate = d.flops.find(w.precision);
    const double arithmetic =
        over(w.flops, rate != d.flops.end() ? rate->second : 0, to_string(w.precision));
    const double padding = w.columns > 0 ? std::ceil(w.columns / d.lanes) * d.lanes / w.columns : 1;
    const double compute = padding * (arithmetic + w.rows * w.columns * d.sum_seconds);
    const double memory =
        over(w.bytes, d.bandwidth_for(std::max(w.working_set, w.bytes)), "memory");
    // A CPU core overlaps its loads with its arithmetic only in part, so a GEMM whose two times are
    // similar pays for some of each. docs/performance.md compares this with measured times.
    const bool overlaps = d.is_gpu || w.columns == 0;
    const double busy = overlaps ? std::max(compute, memory) : std::hypot(compute, memory);
    return {.compute = compute >= memory ? busy : 0,
            .memory = compute >= memory ? 0 : busy,
            .transfer = over(d.is_gpu ? w.transferred : 0,
                             w.pinned ? d.pinned_rate : d.pageable_rate, "transfers"),
            .launch = w.launches * d.launch_seconds};
}

/// What joins devices.
struct link {
    double rate = 0;    ///< bytes a second, in each direction
    double latency = 0; ///< seconds
};

/// In a ring, each of n devices sends 2 (n - 1) pieces of `bytes` / n.
inline double all_reduce_seconds(double bytes, index_t devices, const link& between) {
    if (devices < 1 || !(bytes >= 0))
        detail::fail("all_reduce_seconds", devices, " devices cannot add up ", bytes, " bytes");
    if (devices == 1) return 0;
    if (!(between.rate > 0) || !(between.latency >= 0)) {
        detail::fail("all_reduce_seconds", "a link cannot have a rate of ", between.rate,
                     " and a latency of ", between.latency);
    }
    const auto n = static_cast<double>(devices);
    return 2 * (n - 1) * (between.latency + bytes / n / between.rate);
}

/// Amdahl's law: how many times as fast a job gets if `host_share` of its time stays as it is, and
/// the rest gets `speed_up` times as fast. By default, the limit.
inline double amdahl(double host_share, double speed_up = std::numeric_limits<double>::infinity()) {
    if (!(host_share >= 0 && host_share <= 1))
        detail::fail("amdahl", "the host's share must be from 0 to 1, not ", host_share);
    if (!(speed_up > 0)) detail::fail("amdahl", "the speed-up must be positive, not ", speed_up);
    const double time = host_share + (1 - host_share) / speed_up;
    return time > 0 ? 1 / time : std::numeric_limits<double>::infinity();
}

} // namespace tessel::plan
