#include "tessel_quantized.hpp"

namespace bench {
namespace {

const registration added([] {
    for (const int bits : {4, 8}) {
        add_quantized_cases(bits, {{1, 576, 576, 256},
                                   {1, 1536, 576, 128},
                                   {1, 4096, 4096, 8},
                                   {8, 2048, 2048, 16},
                                   {128, 576, 1536, 16},
                                   {512, 4096, 4096, 1}});
    }
    quantized.add("tessel", tessel_quantized<float>);
});

} // namespace
} // namespace bench
