#include "support/file_bytes.hpp"
#include "support/operand.hpp"

TEST_CASE("a file of another kind is refused as what it is") {
    const std::string pointer = sample_file("refused/pointer.safetensors");
    check_unreadable(pointer, "Git LFS pointer");
    check_unreadable("\xef\xbb\xbf" + pointer, "Git LFS pointer");
    check_unreadable("\n<!DOCTYPE html>", "web page");
    check_unreadable("Entry not found", "text that starts with \"Entry not found\"");
    check_unreadable(R"({"error": "Invalid credentials"})", "no weight_map");
    check_unreadable("\x80\x04\x95 a pickle", "pickle");
    check_unreadable("GGUF\3", "GGUF");
    check_unreadable("\x89HDF\r\n", "HDF5");
    check_unreadable("\xff\xfe{", "UTF-16");
    check_unreadable(std::string(4096, '\0'), "zeros");
    check_unreadable("", "truncated");
    check_unreadable(zip_of({{"data.csv", "1,2"}}), "no .npy file");
    const scratch_folder folder;
    check_unreadable(gzipped(folder, sample_file("half.safetensors")), "unpack it first");

    const auto check_path = [](const std::string& path, const char* cause) {
        check_refused<ts::io_error>([&] { ts::array_file{path}; }, {path.c_str(), cause});
    };
    check_path(data_path("files/absent"), "No such file");
    check_path(data_path("files"), "directory with several");
    check_path(folder.path().string(), "directory with no");
    check_path(data_path("files/compressed.npz"), "ts::zlib()");
    check_path(data_path("files/labels-idx1-ubyte.gz"), "ts::zlib()");
}

TEST_CASE("a file that is cut off anywhere is refused as truncated") {
    for (const char* name : {"v1.npy", "stored.npz", "half.safetensors", "matrix-idx2-float",
                             "labels-idx1-ubyte.gz"}) {
        const std::string whole = sample_file(name);
        for (std::size_t size = 0; size < whole.size(); size += 1 + size / 40) {
            INFO(name << " cut to " << size);
            check_unreadable(whole.substr(0, size), "truncated");
        }
    }
}

TEST_CASE("a wrong safetensors header is refused") {
    const auto check = [](const std::string& header, std::size_t bytes, const char* cause) {
        check_unreadable(safetensors_with(header, bytes), cause);
    };
    const std::string entry = R"("a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]})";
    check("{" + entry + "}", 5, "follow");
    check("{" + entry + "," + entry + "}", 4, "twice");
    check("{" + entry, 4, "expected '}'");
    check("{\"\xff\":{}}", 0, "not UTF-8");
    check(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", 4, "not 4 bytes");
    check(R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}})", 8, "gap");
    check(R"({"a":{"dtype":"F6_E2M3","shape":[4],"data_offsets":[0,3]}})", 3, "F6_E2M3");
    check(R"({"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", 0,
          "impossible");
}

TEST_CASE("a wrong .npy, .npz or IDX file is refused") {
    const std::string one = npy_of("|u1", "()", "\1");
    check_unreadable(one + one, "several arrays");
    check_unreadable(npy_of("<c32", "(0,)", ""), "complex");
    check_unreadable(npy_of("<V2", "(0,)", ""), "bfloat16");
    check_unreadable(npy_of("<M8[D]", "(0,)", ""), "dates");
    check_unreadable(npy_of("<f4", "(-1,)", ""), "impossible");
    check_unreadable(npy_of("<f4", "(4294967296, 4294967296)", ""), "impossible");
    check_unreadable(npy_of("|u1", "(0, 4611686018427387904)", ""), "impossible"); // as floats
    check_unreadable(npy_of("<f4", "(1 2)", ""), "damaged");
    check_unreadable(npy_with("{'descr': '<f4'}", ""), "no descr, fortran_order or shape");

    check_unreadable(zip_of({{"a.npy", one}, {"a.npy", one}}), "twice");
    check_unreadable(zip_of({{"a.npy", one}}, 1), "encrypted");
    check_unreadable(zip_of({{"a.npy", one}}, 0, 12), "method 12");
    std::string archive = zip_of({{"a.npy", one}});
    archive[archive.find("PK\1\2") - 1] ^= 2;
    check_unreadable(archive, "checksum");
    archive = zip_of({{"a.npy", one}, {"b.npy", one}});
    archive.replace(archive.rfind("PK\1\2") + 42, 4, 4, '\0');
    check_unreadable(archive, "overlap");

    std::string zipped = sample_file("images-idx3-ubyte.gz");
    zipped[zipped.size() - 6] ^= 1;
    check_unreadable(zipped, "damaged");
    const scratch_folder folder;
    check_unreadable(sample_file("images-idx3-ubyte") + "x", "more data");
    check_unreadable(gzipped(folder, sample_file("images-idx3-ubyte") + "x"), "more data");
    check_unreadable(gzipped(folder, npy_of("|u1", "(1000000000,)", "")), "cannot hold");
}

TEST_CASE("an index that does not fit its shards is refused") {
    const scratch_folder folder;
    folder.write("whole", sample_file("half.safetensors"));
    folder.write("pointer", sample_file("refused/pointer.safetensors"));
    const auto check = [&](const std::string& map, const char* cause) {
        const std::string path = folder.write("index", R"({"weight_map": {)" + map + "}}");
        check_refused<ts::io_error>([&] { ts::array_file{path}; }, {path.c_str(), cause});
    };
    check(R"("f32": "whole")", R"("f32" is missing from its shard "whole")");
    check(R"("f16": "whole", "f16": "./whole")", "twice");
    check(R"("a.weight": 7)", R"(weight_map."a.weight" must be a string, not 7)");
    check(R"("f16": "absent")", "absent: cannot be read");
    check(R"("f16": "pointer")", "Git LFS");
    check(R"("f16": "index")", "not a safetensors file");
    check(R"("f16": "sub/../../whole")", "not inside");
    check(R"("f16": )" + ts::detail::json_quoted(folder / "whole"), "not inside");
}

TEST_CASE("files are refused beyond each limit") {
    const auto le = little_endian;
    std::string ones = "1";
    for (int axis = 1; axis < 64; ++axis) ones += ",1";
    const scratch_folder folder;
    CHECK(ts::array_file(folder.write("x", npy_of("|u1", "(" + ones + ")", "x"))).read().size() ==
          1);
    check_unreadable(npy_of("|u1", "(" + ones + ",1)", "x"), "limit of 64 axes");
    check_unreadable(safetensors_with(R"({"a":{"shape":[1,)" + ones + "]}}", 0),
                     "limit of 64 axes");
    check_unreadable(le(65 << 24 | 8 << 16, 4), "limit of 64 axes");
    check_unreadable(safetensors_with(R"({"a":{"x":)" + std::string(1000, '['), 0), "nesting");
    check_unreadable(le(100'000'001, 8) + "{\"", "limit of 100000000 bytes of header");
    check_unreadable(le(~0ULL, 8) + "{\"", "limit of 100000000 bytes of header");
    check_unreadable("\x93NUMPY" + le(2, 2) + le(1'000'001, 4), "limit of 1000000 bytes of header");
    const auto zip64 = [&](std::uint64_t count, std::uint64_t size) {
        return "PK\6\6" + std::string(28, '\0') + le(count, 8) + le(size, 8) + le(0, 8) + "PK\6\7" +
               std::string(16, '\0') + zip_of({});
    };
    check_unreadable(zip64(1'000'001, 0), "limit of 1000000 arrays");
    check_unreadable(zip64(1, 100'000'001), "limit of 100000000 bytes of directory");
    std::string index = R"({"weight_map": {"": "")";
    for (int shard = 0; shard < 10'000; ++shard)
        index += R"(, "": ")" + std::to_string(shard) + '"';
    check_unreadable(index + "}}", "limit of 10000 shards");
    // No member of this archive is over the limit, but their sum is.
    check_refused<ts::io_error>(
        [] { read_everything(data_path("files/compressed.npz"), ts::zlib(100'000)); },
        {"limit of 100000 unpacked bytes"});
    check_refused<ts::io_error>(
        [] { read_everything(data_path("files/images-idx3-ubyte.gz"), ts::zlib(2000)); },
        {"limit of 2000 unpacked bytes"});
}

TEST_CASE("a mutated file either reads whole or is refused by name") {
    const scratch_folder folder;
    std::filesystem::copy(data_path("files/sharded"), folder.path());
    dice d(71);
    for (const char* name :
         {"names_escaped.safetensors", "fortran_3d.npy", "stored.npz", "compressed.npz",
          "matrix-idx2-float", "labels-idx1-ubyte.gz", "sharded/model.safetensors.index.json"}) {
        INFO(name);
        const std::string original = sample_file(name);
        int refused = 0;
        for (int round = 0; round < 200; ++round) {
            std::string mutated = original;
            // Headers lie at one end or the other.
            const index_t depth = d.between(0, std::min<index_t>(std::ssize(mutated) - 1, 500));
            const index_t at = d.one_in(2) ? depth : std::ssize(mutated) - 1 - depth;
            const char filler = static_cast<char>(d.one_in(4) ? 255 : d.between(0, 255));
            const index_t length = d.between(1, 4);
            mutated.replace(at, d.one_in(8) ? 0 : length, d.one_in(8) ? 0 : length, filler);
            const std::string path = folder.write("mutated", mutated);
            try {
                read_everything(path);
            } catch (const ts::io_error& e) {
                REQUIRE(std::string(e.what()).starts_with(path));
                ++refused;
            }
        }
        CHECK(refused > 50);
    }
}

TEST_CASE("a file or an array that has been moved from is refused until it is assigned to") {
    ts::array_file file(data_path("files/half.safetensors"));
    ts::array contents = file.read("f16");
    const ts::array_file other_file = std::move(file);
    const ts::array other_contents = std::move(contents);
    // NOLINTBEGIN(bugprone-use-after-move)
    check_refused([&] { file.names(); }, {"moved from"});
    check_refused([&] { file.contains("f16"); }, {"moved from"});
    check_refused([&] { file.metadata(); }, {"moved from"});
    check_refused([&] { file.read("f16"); }, {"moved from"});
    check_refused([&] { contents.values<float>(); }, {"moved from"});
    // NOLINTEND(bugprone-use-after-move)
    file = other_file;
    contents = file.read("f16");
    CHECK((contents.bytes == other_contents.bytes));
}
