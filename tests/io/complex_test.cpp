#include "support/file_bytes.hpp"

#include <tessel/io/print.hpp>
#include <tessel/io/state.hpp>

#include <bit>

TEST_CASE("complex numbers are read in either byte order, saved and printed") {
    const ts::stream s;
    const scratch_folder folder;
    const auto bytes_in = [](bool big_endian) {
        std::string bytes;
        for (const float part : {1.0F, -2.0F, 0.5F, 4.0F}) {
            const std::string word = little_endian(std::bit_cast<std::uint32_t>(part), 4);
            bytes += big_endian ? std::string(word.rbegin(), word.rend()) : word;
        }
        return bytes;
    };
    const std::vector<ts::complex128> expected{{1, -2}, {0.5, 4}};
    for (const bool big_endian : {false, true}) {
        const ts::array_file file(folder.write(
            "z.npy", npy_of(big_endian ? ">c8" : "<c8", "(2,)", bytes_in(big_endian))));
        const std::string name = file.names()[0];
        const auto z = ts::load_tensor<ts::complex128, 1>(s, file, name);
        CHECK((ts::download(s, z) == expected));
        check_mentions(ts::to_string(s, z), {"complex128", "1-2j", "0.5+4j"});
        check_refused([&] { ts::load_tensor<float, 1>(s, file, name); }, {"complex64", "float32"});

        auto same = ts::load_tensor<ts::complex64, 1>(s, file, name);
        ts::save_array(folder / "again.npy", ts::state_of(s, "z", same).get());
        const std::string saved = read_text(folder / "again.npy");
        check_mentions(saved, {"'<c8'"});
        CHECK(saved.ends_with(bytes_in(false)));
    }
    auto wide = ts::upload(s, expected);
    check_refused([&] { ts::save_state(folder / "z.safetensors", {ts::state_of(s, "z", wide)}); },
                  {"safetensors has no complex128"});
}
