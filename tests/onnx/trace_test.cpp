#include "onnx/builder.hpp"
#include "support/trace.hpp"

TEST_CASE("a model replays as one graph, and new shapes never wait for the GPU", "[.trace]") {
    const ts::stream s;
    for (const std::string name : {"resnet", "encoder", "decoder"}) {
        INFO(name);
        const std::string path = TESSEL_TEST_DATA "/onnx/" + name;
        const onnx::model model(s, path + ".onnx");
        std::vector<onnx::named_arrays> inputs(2);
        for (const auto& input : model.inputs()) {
            inputs[0][input.name] = ts::load_ndarray(s, path + ".safetensors", "a." + input.name);
            inputs[1][input.name] = ts::load_ndarray(s, path + ".safetensors", "b." + input.name);
        }
        for (int i = 0; i < 3; ++i) model(inputs[0]);
        const trace replayed(s, [&] { model(inputs[0]); });
        INFO(replayed.text());
        CHECK(replayed.count("graph") == 1);
        CHECK(replayed.waits() == 0);
        // Only the input changes its layout.
        CHECK(count_of(replayed.text(), "transpose_kernel") == (name == "resnet" ? 1 : 0));

        // A trace is of its second call, which is the first with these shapes.
        int calls = 0;
        const trace planned(s, [&] { model(inputs[calls++]); });
        CHECK(count_of(planned.text(), "device to ") ==
              count_of(planned.text(), "device to device"));           // so nothing is downloaded
        CHECK(count_of(planned.text(), "cudaStreamSynchronize") == 1); // which is the trace's own
    }
}
