// A libFuzzer target for the ONNX reader and loader. Any failure but a refusal is a find.
#include <tessel/onnx.hpp>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    namespace onnx = tessel::onnx;
    static const tessel::stream s;
    try {
        const onnx::model model(s, std::as_bytes(std::span(data, size)));
        for (const onnx::value_info& input : model.inputs()) to_string(input);
        model.weights();
    } catch (const tessel::io_error&) {
        return 0;
    }
    return 0;
}
