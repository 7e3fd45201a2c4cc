#include "support/files.hpp"
#include "support/operand.hpp"

#include <zlib.h>

namespace {

unsigned long checksum(const ts::array& a) {
    return crc32(0, reinterpret_cast<const Bytef*>(a.bytes.data()),
                 static_cast<uInt>(a.bytes.size()));
}

std::string safetensors_with(const std::string& header, std::size_t data_bytes) {
    const std::uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), 8) + header +
           std::string(data_bytes, '\0');
}

/// Compares `file` with its entry in expected.json, at which `json` stands.
void check_against(ts::detail::json_reader& json, const ts::safetensors_file& file) {
    ts::metadata_map metadata;
    std::size_t tensors = 0;
    json.object([&](const std::string& part) {
        json.object([&](const std::string& name) {
            if (part == "metadata") return static_cast<void>(metadata[name] = json.string());
            const ts::array found = file.read(name);
            std::vector<index_t> shape;
            json.object([&](const std::string& field) {
                if (field == "dtype") {
                    CHECK(to_string(found.type) == json.string());
                } else if (field == "shape") {
                    json.list([&] { shape.push_back(json.whole_number()); });
                } else if (field == "crc32") {
                    CHECK(checksum(found) == static_cast<unsigned long>(json.whole_number()));
                } else {
                    json.skip_value();
                }
            });
            CHECK(found.shape == shape);
            ++tensors;
        });
    });
    CHECK(file.names().size() == tensors);
    CHECK(file.metadata() == metadata);
}

} // namespace

TEST_CASE("safetensors files read as the safetensors package reads them") {
    const std::string expected = read_text(data_path("files/expected.json"));
    ts::detail::json_reader json(expected, "expected.json");
    int files = 0;
    json.object([&](const std::string& name) {
        if (!name.ends_with(".safetensors") || name.find('/') != std::string::npos)
            return json.skip_value();
        INFO(name);
        check_against(json, ts::safetensors_file(data_path("files/" + name)));
        ++files;
    });
    CHECK(files == 7);
    CHECK(ts::safetensors_file(data_path("files/names_escaped.safetensors")).contains("重み.0"));
}

TEST_CASE("arrays convert on request, and say what they are when they do not fit") {
    const ts::stream s;
    const ts::array stored = ts::safetensors_file(data_path("files/half.safetensors")).read("bf16");
    check_close(fetch(s, ts::to_tensor<float, 2>(s, stored)),
                {0, 0, 1, -1.5, 0.10009765625, 448, 0.001953125, not_a_number});
    check_refused([&] { ts::to_tensor<float, 1>(s, stored); },
                  {"half.safetensors", "bfloat16 [2, 4]"});
    check_refused([&] { stored.as<float, 2>(); }, {"expected float32"});
}

TEST_CASE("a file that is not safetensors is refused by name and cause") {
    const auto check_open = [](const std::string& path, const char* cause) {
        check_refused<ts::io_error>([&] { ts::safetensors_file{path}; }, {path.c_str(), cause});
    };
    check_open(data_path("files/refused/model.pt"), "torch.save");
    check_open(data_path("files/refused/pointer.safetensors"), "LFS");
    check_open(data_path("files/refused/partial.safetensors"), "truncated");
    check_open(data_path("files/absent"), "No such file");
    check_open(data_path("files"), "directory");

    const scratch_folder folder;
    const auto check_header = [&](const std::string& header, std::size_t bytes, const char* cause) {
        check_open(folder.write("bad", safetensors_with(header, bytes)), cause);
    };
    const std::string entry = R"("a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]})";
    check_open(folder.write("empty", ""), "truncated");
    check_header("{" + entry + "}", 5, "follow");
    check_header("{" + entry + "," + entry + "}", 4, "twice");
    check_header("{" + entry, 4, "expected '}'");
    check_header(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", 4, "not 4 bytes");
    check_header(R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}})", 8, "gap");
    check_header(R"({"a":{"dtype":"C64","shape":[1],"data_offsets":[0,8]}})", 8, "C64");
    check_header(R"({"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", 0,
                 "not 0 bytes");
    check_header(R"({"a":{"x":)" + std::string(1000, '['), 0, "nesting");
    check_refused<ts::io_error>(
        [] { ts::safetensors_file(data_path("files/half.safetensors")).read("f32"); },
        {"no tensor \"f32\""});
}

TEST_CASE("a damaged safetensors file either reads whole or is refused") {
    const scratch_folder folder;
    const std::string original = read_text(data_path("files/names_escaped.safetensors"));
    dice d(71);
    int refused = 0;
    for (int round = 0; round < 300; ++round) {
        std::string damaged = original;
        damaged[d.between(0, std::ssize(damaged) - 1)] = static_cast<char>(d.between(0, 255));
        try {
            const ts::safetensors_file file(folder.write("damaged", damaged));
            for (const std::string& name : file.names()) REQUIRE(file.read(name).bytes.size() == 4);
        } catch (const ts::io_error&) {
            ++refused;
        }
    }
    CHECK(refused > 150);
}
