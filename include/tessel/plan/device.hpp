// What the estimates need to know of a device.
#pragma once

#include <tessel/plan/precision.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

namespace tessel::plan {

/// How fast a working set of `bytes` is read, over and over.
struct bandwidth_point {
    double bytes = 0;
    double rate = 0;

    bool operator==(const bandwidth_point&) const = default;
};

/// Sizes are in bytes, and rates are per second.
struct device {
    std::string name;
    bool is_gpu = false;
    bool measured = false; ///< by `probe`; otherwise the figures are a data sheet's
    double memory_bytes = 0;
    double workspace_bytes = 0;             ///< the scratch that a product may take
    double lanes = 1;                       ///< the SIMD width, to which a GEMM's rows are padded
    double sum_seconds = 0;                 ///< the cost of each GEMM result beyond its arithmetic
    std::map<precision, double> flops = {}; ///< of a large GEMM, in each supported precision
    std::vector<bandwidth_point> bandwidths = {}; ///< by rising size; the last is main memory's
    double pinned_rate = 0;                       ///< between the host and a GPU
    double pageable_rate = 0;
    double launch_seconds = 0;

    double memory_bandwidth() const { return bandwidths.empty() ? 0 : bandwidths.back().rate; }

    /// The bandwidth for a working set of this many bytes, which is higher if it fits a cache.
    /// Between two points, the time for a byte is interpolated against the logarithm of the size.
    double bandwidth_for(double working_set) const {
        const auto above = std::find_if(bandwidths.begin(), bandwidths.end(),
                                        [&](const auto& p) { return p.bytes >= working_set; });
        if (above == bandwidths.end()) return memory_bandwidth();
        if (above == bandwidths.begin()) return above->rate;
        const bandwidth_point& below = above[-1];
        const double place =
            std::log(working_set / below.bytes) / std::log(above->bytes / below.bytes);
        return 1 / std::lerp(1 / below.rate, 1 / above->rate, place);
    }

    bool operator==(const device&) const = default;
};

} // namespace tessel::plan
