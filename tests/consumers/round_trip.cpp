// Launches no kernel, so it builds for either back end without nvcc.

#include <tessel/tessel.hpp>

#include <cstdio>
#include <vector>

int main() {
    const std::vector<float> values{1, 2, 3, 4};
    tessel::stream s;
    auto on_device = tessel::upload(s, values, {4});
    std::printf("%g\n", tessel::download(s, on_device).back());
}
