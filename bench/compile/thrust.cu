// One reduction in Thrust, as a yardstick for the time that the sample takes to compile.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>

#include <cstdio>

int main() {
    const thrust::device_vector<float> x(1024, 0.5F);
    std::printf("%g\n", static_cast<double>(thrust::reduce(x.begin(), x.end())));
}
