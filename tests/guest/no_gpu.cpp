// A CUDA build where there is no GPU: it starts, can say why, and can still use the CPU.

#include <tessel/tessel.hpp>

#include <cstdio>

namespace ts = tessel;

int main() {
    const ts::device_list gpus = ts::devices<ts::cuda>();
    if (!gpus.empty()) return 1;

    const ts::basic_stream<ts::cpu> s;
    ts::buffer<float, ts::cpu> x(s, 1);
    ts::fill(s, x, 3);
    std::printf("%g on the CPU, as there is no GPU: %s\n", static_cast<double>(ts::item(s, x)),
                gpus.why_empty.c_str());
}
