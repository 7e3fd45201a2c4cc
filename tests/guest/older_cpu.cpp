// Built twice into one program: plainly, and with -mavx2 as a file that never runs. On a processor
// without AVX, the plain file must not be given the other one's kernels.

#include <tessel/tessel.hpp>

#include <cstdio>

namespace {

namespace ts = tessel;

float product_of_ones() {
    const ts::stream s;
    ts::tensor<float, 2> x(s, {40, 40});
    ts::tensor<float, 2> y(s, {40, 40});
    ts::fill(s, x, 1);
    ts::dense(s, y, x, x, ts::relu{});
    return ts::download(s, y).back();
}

} // namespace

#ifdef __AVX2__
float product_with_avx2() { return product_of_ones(); }
#else
int main() { std::printf("%g\n", static_cast<double>(product_of_ones())); }
#endif
