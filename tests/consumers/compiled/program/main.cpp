#include <tessel/tessel.hpp>

#include <cstdio>
#include <vector>

static_assert(TESSEL_COMPILES(SOFTMAX) && !TESSEL_COMPILES(DENSE));

int main() {
    const tessel::stream s;
    auto x = tessel::upload(s, std::vector<float>(3 * 4, 7.0F), {3, 4});
    tessel::softmax(s, x, x);
    std::printf("%g\n", 1 / tessel::download(s, x).back()); // 4
}
