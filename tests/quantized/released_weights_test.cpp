// The quantised weights that release 1.0.0 wrote still load, and stand for the same values.

#include "data/released/1.0.0/job.hpp"
#include "support/reference.hpp"

#include <tessel/io/quantized.hpp>
#include <tessel/nn/quantize.hpp>

TEST_CASE("quantised weights of release 1.0.0 load to the values that they had there") {
    const ts::stream s;
    for (const int bits : {4, 8}) {
        for (const int group : {32, 64}) {
            CAPTURE(bits, group);
            const ts::array_file file(data_path("released/1.0.0/int" + std::to_string(bits) +
                                                "-group" + std::to_string(group) + ".safetensors"));
            const auto w = ts::load_quantized(s, file, "w");
            CHECK((w.shape() == ts::dims{77, 5}));
            CHECK((w.options() == ts::quantize_options{bits, group}));
            check_close(fetch(s, ts::dequantize(s, w)), file.read("values").values<double>());
        }
    }
}

TEST_CASE("a quantised model of release 1.0.0 gives the output that it gave there") {
    const ts::stream s;
    ts::nn::sequential<float> model(s, 99);
    model.linear(40, 3);
    ts::nn::quantize(model, {.bits = 4});
    model.load(data_path("released/1.0.0/int4-model.safetensors"));
    const ts::array_file want(data_path("released/1.0.0/int4-model-output.npy"));
    check_close(fetch(s, model(release_1_0_0::sines(s, 2, 40))), want.read().values<double>(),
                {1e-6});
}
