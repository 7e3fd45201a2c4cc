#include "support/files.hpp"

#include <tessel/io/idx.hpp>

TEST_CASE("IDX files read plain or gzipped") {
    for (const std::string ending : {"", ".gz"}) {
        const ts::array images = ts::read_idx(data_path("files/images-idx3-ubyte" + ending));
        CHECK(to_string(images) == "uint8 [3, 28, 28]");
        CHECK(crc32(0, reinterpret_cast<const Bytef*>(images.bytes.data()), 3 * 784) == 3174592420);
        check_close(ts::read_idx(data_path("files/labels-idx1-ubyte" + ending)).values<double>(),
                    {9, 2, 1});
    }
    check_close(ts::read_idx(data_path("files/matrix-idx2-float")).values<double>(),
                {-1, -0.25, 0.5, 1.25, 2, 2.75});
}

TEST_CASE("a file that is not whole IDX is refused by name and cause") {
    const scratch_folder folder;
    const auto check_read = [&](const std::string& contents, const char* cause) {
        const std::string path = folder.write("bad", contents);
        check_refused<ts::io_error>([&] { ts::read_idx(path); }, {path.c_str(), cause});
    };
    const std::string plain = read_text(data_path("files/images-idx3-ubyte"));
    std::string zipped = read_text(data_path("files/images-idx3-ubyte.gz"));
    check_read(plain.substr(0, 1000), "truncated");
    check_read(plain + "x", "more data");
    check_read(zipped.substr(0, zipped.size() - 4), "truncated");
    check_read(std::string("\0\0\x08\x01\xff\xff\xff\xff", 8), "cannot hold");
    check_read("<!DOCTYPE html>", "web page");
    check_read("label,pixel0", "not an IDX file");
    zipped[zipped.size() - 6] ^= 1;
    check_read(zipped, "damaged");
}
