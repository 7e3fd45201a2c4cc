#include "support/file_bytes.hpp"
#include "support/operand.hpp"

#include <tessel/io/json_reader.hpp>

#include <thread>

namespace {

/// Compares an array with its entry in expected.json, at which `json` stands.
void check_array(ts::detail::json_reader& json, const ts::array& found) {
    std::vector<index_t> shape;
    json.object([&](const std::string& field) {
        if (field == "dtype") {
            CHECK(to_string(found.type) == json.string());
        } else if (field == "shape") {
            json.list([&] { shape.push_back(json.whole_number()); });
        } else if (field == "crc32") {
            CHECK(checksum_of(found.bytes.data(), found.bytes.size()) ==
                  static_cast<unsigned long>(json.whole_number()));
        } else {
            std::vector<double> values;
            json.list([&] {
                const bool is_flag = found.type == ts::dtype::boolean;
                values.push_back(is_flag            ? json.boolean()
                                 : json.at_string() ? std::stod(json.string())
                                                    : json.number());
            });
            check_close(found.values<double>(), values);
        }
    });
    CHECK(found.shape == shape);
}

void check_file(ts::detail::json_reader& json, const std::string& path) {
    json.object([&](const std::string& part) {
        if (part == "error") return json.skip_value();
        if (part == "mentions_any") {
            std::string cause;
            try {
                read_everything(path);
            } catch (const ts::io_error& e) {
                REQUIRE(std::string(e.what()).starts_with(path));
                cause = e.what() + path.size();
            }
            int mentioned = 0;
            json.list([&] { mentioned += cause.find(json.string()) != std::string::npos; });
            CHECK(mentioned > 0);
            return;
        }
        const ts::array_file file(path, ts::zlib());
        if (part == "array") {
            CHECK(file.names() == std::vector<std::string>{""});
            return check_array(json, file.read());
        }
        std::size_t members = 0;
        json.object([&](const std::string& name) {
            ++members;
            if (part == "tensors") return check_array(json, file.read(name));
            CHECK(file.metadata().at(name) == json.string());
        });
        CHECK(members == (part == "tensors" ? file.names().size() : file.metadata().size()));
    });
}

std::vector<double> read_numbers(const std::string& contents, const std::string& name = "") {
    const scratch_folder folder;
    return ts::array_file(folder.write("file", contents), ts::zlib()).read(name).values<double>();
}

} // namespace

TEST_CASE("every sample file reads as NumPy and safetensors read it, or is refused") {
    const std::string expected = sample_file("expected.json");
    ts::detail::json_reader json(expected, "expected.json");
    int files = 0;
    json.object([&](const std::string& name) {
        INFO(name);
        check_file(json, data_path("files/" + name));
        ++files;
    });
    CHECK(files == 35);
}

TEST_CASE("a transposed array that NumPy saved has its own shape and order") {
    const scratch_folder folder;
    const ts::array_file file(folder.write("t", npy_of("|u1", "(3, 2)", "\1\2\3\4\5\6", true)));
    CHECK(file.read().as<std::uint8_t, 2>()(0, 1) == 4);
    check_close(fetch(ts::stream(), ts::load_tensor<float, 2>(ts::stream(), file)),
                {1, 4, 2, 5, 3, 6});
}

TEST_CASE("a header's length may spell another format's magic number") {
    for (const std::size_t length : {0x7b, 0x3c, 0x280, 0x8b1f, 0x80000}) {
        std::string header = R"({"":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
        header.resize(length, ' ');
        check_close(read_numbers(safetensors_with(header, 1)), {0});
    }
}

TEST_CASE("every kind of JSON escape in a name is decoded") {
    const scratch_folder folder;
    const std::string header = R"({"\"\\\/\b\f\n\r\t\u0041\u07ff\uffff\udbff\udfff":)"
                               R"({"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
    const ts::array_file file(folder.write("x", safetensors_with(header, 1)));
    CHECK(file.names() ==
          std::vector<std::string>{"\"\\/\b\f\n\r\tA\xdf\xbf\xef\xbf\xbf\xf4\x8f\xbf\xbf"});
}

TEST_CASE(".npy headers read as other writers spell them") {
    for (const char* dictionary :
         {"{'descr':'|i1','fortran_order':False,'shape':(1,2)}",
          "{u'descr': u'i1', u'fortran_order': False, u'shape': (1L, 2L), }   \r\n",
          R"({ "shape" : ( 2 , ) , "fortran_order" : True , "descr" : "=i1" })"}) {
        check_close(read_numbers(npy_with(dictionary, "\5\xff")), {5, -1});
    }
    check_close(read_numbers(npy_of(">i2", "()", "\xff\xfe")), {-2});
    check_close(read_numbers(npy_of(">u8", "(1,)", little_endian(0x0201ULL << 48, 8))), {258});
    check_close(read_numbers(npy_of("|b1", "(2,)", little_endian(0xff00, 2))), {0, 1});
    check_close(read_numbers(npy_of("<f4", "(2, 0, 3)", "", true)), {});
}

TEST_CASE("gzip files read whole, in several streams, and with padding") {
    const scratch_folder folder;
    const std::string plain = npy_of("|u1", "(3,)", "\1\2\3");
    const std::string joined =
        gzipped(folder, plain.substr(0, 3)) + gzipped(folder, plain.substr(3));
    for (const std::string& packed : {gzipped(folder, plain), joined, joined + std::string(9, 0)})
        check_close(read_numbers(packed), {1, 2, 3});
}

TEST_CASE("what is not numbers in an archive does not keep its other arrays from being read") {
    const std::string archive = zip_of({{"run/", ""},
                                        {"run/w.npy", npy_of("|u1", "()", "\7")},
                                        {"__MACOSX/run/._w.npy", "fork"},
                                        {"notes.txt", "hello"},
                                        {"classes.npy", npy_of("<U1", "()", "a???")}});
    const scratch_folder folder;
    const ts::array_file file(folder.write("mixed", archive));
    CHECK(file.names() == std::vector<std::string>{"classes", "run/w"});
    check_close(file.read("run/w").values<double>(), {7});
    check_refused<ts::io_error>([&] { file.read("classes"); }, {"mixed: \"classes\"", "strings"});
    check_refused<ts::io_error>([&] { file.read("w"); }, {"no tensor \"w\"", "\"run/w\""});
    CHECK(ts::array_file(folder.write("empty", zip_of({}))).names().empty());
}

TEST_CASE("shards read through their folder, and through an index that an editor saved") {
    const ts::array_file by_folder(data_path("files/sharded"));
    CHECK(by_folder.names().size() == 4);
    CHECK(by_folder.metadata().at("format") == "pt");
    const scratch_folder folder;
    folder.write("a.safetensors", sample_file("half.safetensors"));
    folder.write("._a.safetensors", "macOS's companion");
    CHECK(ts::array_file(folder.path()).contains("bf16"));
    const ts::array_file edited(
        folder.write("index", "\xef\xbb\xbf\r\n{\"metadata\": {\"loss\": NaN},\r\n"
                              "\t\"weight_map\": {\"f16\": \"./a.safetensors\"}}\r\n"));
    CHECK(edited.names() == std::vector<std::string>{"f16"});
}

TEST_CASE("arrays convert on request, and say what they are when they do not fit") {
    const ts::stream s;
    const ts::array_file file(data_path("files/half.safetensors"));
    const std::vector<double> want{0, 0, 1, -1.5, 0.10009765625, 448, 0.001953125, not_a_number};
    const ts::array stored = file.read("bf16");
    check_close(fetch(s, ts::to_tensor<float, 2>(s, stored)), want);
    check_close(fetch(s, file.read<float>("bf16").as<float, 2>()), want);
    check_close(fetch(s, ts::load_tensor<float, 2>(s, file, "bf16")), want);
    const auto words = {"half.safetensors: \"bf16\"", "bfloat16 [2, 4]"};
    check_refused([&] { ts::to_tensor<float, 1>(s, stored); }, words);
    check_refused([&] { ts::load_tensor<float, 1>(s, file, "bf16"); }, words);
    check_refused([&] { ts::load_tensor(s, ts::zeros<float>(s, {4, 2}), file, "bf16"); }, words);
    check_refused([&] { stored.as<float, 2>(); }, {"expected float32"});
    check_refused([] { ts::array_file(data_path("files/int64.npy")).read<int>(); },
                  {"int64.npy", "2147483648 does not fit int32"});
}

TEST_CASE("large arrays of either order load in pieces, into any view") {
    const ts::stream s;
    const scratch_folder folder;
    dice d(5);
    for (const ts::dims<3> shape : {ts::dims{3, 700, 521}, {2, 1, 1'050'000}, {1'050'000, 2, 1}}) {
        std::string data(shape.count(), '\0');
        for (char& c : data) c = static_cast<char>(d.between(0, 127));
        for (const bool fortran : {false, true}) {
            std::vector<float> want;
            for (index_t i = 0; i < shape[0]; ++i) {
                for (index_t j = 0; j < shape[1]; ++j) {
                    for (index_t k = 0; k < shape[2]; ++k)
                        want.push_back(
                            data[fortran ? i + shape[0] * (j + shape[1] * k) : want.size()]);
                }
            }
            const std::string tuple =
                ts::detail::concat("(", shape[0], ", ", shape[1], ", ", shape[2], ")");
            const ts::array_file file(folder.write("x", npy_of("|i1", tuple, data, fortran)));
            CHECK((file.read<float>().values<float>() == want));
            CHECK((ts::download(s, ts::load_tensor<float, 3>(s, file)) == want));
            auto backing = ts::upload(s, std::vector<float>(data.size(), not_a_number),
                                      {shape[0], shape[2], shape[1]});
            ts::load_tensor(s, ts::transpose(backing), file);
            CHECK((ts::download(s, ts::transpose(backing)) == want));
        }
    }
}

TEST_CASE("a column-major array may have more axes than a tensor") {
    std::string data;
    std::vector<double> want(1024);
    for (int i = 0; i < 1024; ++i) {
        data += little_endian(i, 2);
        for (int bit = 0; bit < 10; ++bit) want[i] += (i >> bit & 1) << (9 - bit);
    }
    check_close(read_numbers(npy_of("<u2", "(2,2,2,1,2,2,2,2,2,2,2)", data, true)), want);
}

TEST_CASE("threads read one open file at once") {
    const ts::array_file file(data_path("files/compressed.npz"), ts::zlib());
    std::vector<unsigned long> sums(4);
    std::vector<std::thread> threads;
    threads.reserve(sums.size());
    for (unsigned long& sum : sums) {
        threads.emplace_back([&file, &sum] {
            for (int i = 0; i < 20; ++i) {
                const ts::array images = file.read("images");
                sum += checksum_of(images.bytes.data(), images.bytes.size()) == 4156685779;
            }
        });
    }
    for (std::thread& thread : threads) thread.join();
    CHECK(sums == std::vector<unsigned long>(4, 20));
}

TEST_CASE("an array may lie beyond 4 GiB") {
    const scratch_folder folder;
    const std::string path = folder.write(
        "x", safetensors_with(R"({"hole":{"dtype":"U8","shape":[5000000000],)"
                              R"("data_offsets":[0,5000000000]},"last":{"dtype":"U8","shape":[],)"
                              R"("data_offsets":[5000000000,5000000001]}})",
                              0));
    std::filesystem::resize_file(path, std::filesystem::file_size(path) + 5'000'000'000);
    std::ofstream(path, std::ios::binary | std::ios::app) << '\7';
    check_close(ts::array_file(path).read("last").values<double>(), {7});
}
