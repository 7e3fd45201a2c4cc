// What several examples print and check.
#pragma once

#include <tessel/tessel.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace example {

inline void print_backend(const tessel::stream& s) {
    const tessel::device_info device = tessel::devices()[s.device()];
    std::printf("backend %s (%s, %s)\n", tessel::default_backend::name, device.name.c_str(),
                device.architecture.c_str());
}

/// Prints how far `got` is from a plain loop's result, and throws if that is more than `bound`.
template <class T, class U>
void check_against_loop(const char* what, const std::vector<T>& got, const std::vector<U>& want,
                        double bound) {
    double worst = 0;
    for (std::size_t i = 0; i < want.size(); ++i) {
        worst = tessel::maximum(worst, std::abs(static_cast<double>(got.at(i)) - want[i]));
    }
    std::printf("%s differs from a plain loop by at most %.2g\n", what, worst);
    if (!(worst <= bound)) throw std::runtime_error(std::string(what) + " is wrong");
}

} // namespace example
