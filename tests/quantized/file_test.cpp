#include "quantized/weights.hpp"
#include "support/files.hpp"

#include <tessel/io/quantized.hpp>

namespace {

/// The values in a file, by the documented rule.
std::vector<double> decoded_by_hand(const ts::array_file& file) {
    const auto format = file.read("w.format").values<index_t>();
    const auto codes = file.read("w.codes").values<int>();
    const auto scales = file.read("w.scales").values<double>();
    const index_t k = format[3];
    const index_t n = format[4];
    std::vector<double> values(k * n);
    for (index_t j = 0; j < n; ++j) {
        const int* const row = &codes[j * codes.size() / n];
        for (index_t i = 0; i < k; ++i) {
            const int code = format[1] == 8 ? row[i] - 128 : (row[i / 2] >> i % 2 * 4 & 15) - 8;
            values[i * n + j] = code * scales[j * scales.size() / n + i / format[2]];
        }
    }
    return values;
}

} // namespace

TEST_CASE("quantised weights are saved in the documented form, and load to the same bytes") {
    const ts::stream s;
    const scratch_folder folder;
    dice d(650);
    for (const int bits : {4, 8}) {
        const ts::quantize_options options{bits, 8 * bits};
        auto w = ts::quantize(s, random_matrix(s, d, {77, 35}), options);
        ts::save_state(folder / "w.safetensors", ts::state_of(s, "w", w));
        const ts::array_file file(folder / "w.safetensors");
        CHECK(file.read("w.format").values<index_t>() ==
              std::vector<index_t>{1, options.bits, options.group, 77, 35});
        check_close(decoded_by_hand(file), fetch(s, ts::dequantize(s, w)));
        const auto loaded = ts::load_quantized(s, file, "w");
        CHECK(ts::download(s, loaded.storage()) == ts::download(s, w.storage()));
    }
}

TEST_CASE("quantised weights of another shape are refused, though their arrays would fit") {
    const ts::stream s;
    const scratch_folder folder;
    dice d(651);
    // With 4 bits, 7 inputs and 8 inputs both take 4 bytes and one scale for each output.
    auto saved = ts::quantize(s, random_matrix(s, d, {7, 2}), {.bits = 4});
    auto wider = ts::quantize(s, random_matrix(s, d, {8, 2}), {.bits = 4});
    const auto before = ts::download(s, wider.storage());
    ts::save_state(folder / "w.safetensors", ts::state_of(s, "w", saved));
    const ts::array_file file(folder / "w.safetensors");
    check_refused<ts::io_error>([&] { ts::load_state(file, ts::state_of(s, "w", wider)); },
                                {"w.format", "7, 2] in the file", "8, 2] here"});
    CHECK(ts::download(s, wider.storage()) == before);
}

TEST_CASE("damaged or later quantised weights are refused") {
    const ts::stream s;
    const scratch_folder folder;
    auto w = ts::quantize(s, ts::zeros<float>(s, {8, 2}));
    const auto load_with = [&](std::size_t part, auto replacement) {
        ts::state_list entries = ts::state_of(s, "w", w);
        entries[part] = ts::state_of(s, entries[part].name, replacement);
        ts::save_state(folder / "w.safetensors", entries);
        ts::load_quantized(s, ts::array_file(folder / "w.safetensors"), "w");
    };
    const auto check_format = [&](const std::vector<index_t>& format, const char* cause) {
        check_refused<ts::io_error>([&] { load_with(0, ts::upload(s, format)); },
                                    {"w.safetensors", cause});
    };
    check_format({2, 8, 32, 8, 2}, "version 2");
    check_format({1, 3, 32, 8, 2}, "3 bits");
    check_format({1, 8, 32, -8, 2}, "does not describe");
    check_format({1, 8}, "does not describe");
    check_format({1, 4, 32, 8, 2}, "uint8 [2, 4]");
    check_format({1, 8, 32, 8, index_t{1} << 40}, "w.scales");
    const std::vector<ts::bfloat16> scales{1, inf};
    check_refused<ts::io_error>([&] { load_with(1, ts::upload(s, scales, {2, 1})); },
                                {"w.scales", "infinite"});
    check_refused<ts::io_error>(
        [&] { ts::load_quantized(s, ts::array_file(folder / "w.safetensors"), "v"); },
        {"no tensor", "v.format"});
}
