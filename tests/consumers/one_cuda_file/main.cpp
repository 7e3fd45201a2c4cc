// Streams, tensors and transfers need no nvcc.

#include "layer.hpp"

#include <tessel/runtime/transfer.hpp>

#include <cstdio>
#include <vector>

int main() {
    const tessel::stream s;
    const auto x = tessel::upload(s, std::vector<float>(3 * 8, 0.25F), {3, 8});
    const auto w = tessel::upload(s, std::vector<float>(8 * 5, 2.0F), {8, 5});
    std::printf("%g\n", tessel::download(s, apply_layer(s, x, w)).back()); // 4
}
