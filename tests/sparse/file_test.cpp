#include "sparse/matrices.hpp"
#include "support/files.hpp"

namespace {

const std::string banner = "%%MatrixMarket matrix ";
const std::string general = banner + "coordinate real general\n";

csr_matrix read_text(const std::string& text, const sparse::read_options& options = {}) {
    const scratch_folder folder;
    return sparse::read_matrix_market(ts::stream(), folder.write("a.mtx", text), options);
}

void check_reads(const std::string& text, const std::vector<double>& dense) {
    INFO(text.substr(0, 200));
    check_values(sparse::to_dense(read_text(text)), dense);
}

TEST_CASE("a symmetric file's diagonal is not mirrored") {
    const csr_matrix a = read_text(banner + "coordinate real symmetric\n2 2 2\n1 1 4\n2 1 3\n");
    CHECK(a.entries() == 3);
    check_values(sparse::to_dense(a), {4, 3, 3, 0});
}

TEST_CASE("Matrix Market files are read in every form") {
    check_reads(banner + "coordinate pattern general\n1 3 2\n1 3\n1 1\n", {1, 0, 1});
    check_reads(banner + "coordinate integer skew-symmetric\n2 2 1\n2 1 5\n", {0, -5, 5, 0});
    check_reads(banner + "coordinate real symmetric\n3 3 2\n1 2 1\n3 1 2\n",
                {0, 1, 2, 1, 0, 0, 2, 0, 0});
    check_reads(banner + "array real general\n2 3\n1\n2\n3\n0\n5 6\n", {1, 3, 5, 2, 0, 6});
    check_reads(banner + "array real symmetric\n2 2\n1\n2\n3\n", {1, 2, 2, 3});
    check_reads(banner + "array real skew-symmetric\n2 2\n7\n", {0, -7, 7, 0});
    check_reads(general + "1 2 3\n1 1 1\n1 2 2\n1 1 4\n", {5, 2});
    check_reads(general + "1 5 5\n1 1 +1.5D+2\n1 2 -.5\n1.0e+00 3 1e-999\n1 4 NaN\n1 5 -Inf",
                {150, -0.5, 0, not_a_number, -inf});
    check_reads(general + "0 0 0\n", {});
    CHECK(read_text(general + "1 1 0", {.type = ts::dtype::f32}).type() == ts::dtype::f32);
}

TEST_CASE("Matrix Market files are read as people write them") {
    for (const char* end : {"\n", "\r\n", "\r"}) {
        std::string text = "\xef\xbb\xbf";
        for (const char* line :
             {"%%matrixmarket\tMATRIX Coordinate REAL General ", "% caf\xe9", "", "  2\t2  2",
              "\t% indented", "2 1 3 % why", " ", "1\t2\t4\t", "%", ""})
            text += line + std::string(end);
        check_reads(text, {0, 4, 3, 0});
        check_refused<ts::io_error>([&] { read_text(text + "1 1 1"); }, {"line 11"});
    }
    // The reader's first piece of the file ends between a CR and its LF.
    const std::string filler(65535 - general.size(), '%');
    check_refused<ts::io_error>([&] { read_text(general + filler + "\r\n1 1 x"); }, {"line 3"});
}

TEST_CASE("a damaged Matrix Market file is refused, with the line and the cause") {
    const auto refused = [](const std::string& text, std::initializer_list<const char*> words) {
        check_refused<ts::io_error>([&] { read_text(text); }, words);
    };
    refused("", {"a.mtx", "0 bytes"});
    refused("row,column,value\n1,1,1\n", {"not a Matrix Market file"});
    refused("version https://git-lfs.github.com/spec/v1\n", {"Git LFS"});
    refused("\x1f\x8b and so on", {"gzipped", "zlib"});
    refused(banner + "coordinate complex general\n", {"line 1", "complex"});
    refused(banner + "coordinate real upper\n", {"line 1", "\"upper\""});
    refused(general, {"before the matrix's size"});
    refused(general + "2 2\n", {"line 2", "entries is missing"});
    refused(general + "2000000000 2 0\n", {"line 2", "100000000", "max_extent"});
    refused(general + "2 2 99999999999999999999\n", {"line 2", "2147483647"});
    refused(general + "2 2 2000000000\n1 1 1\n", {"truncated", "after 1 of"});
    refused(general + "2 2 1\n0 1 1\n", {"line 3", "row must be from 1 to 2"});
    refused(general + "2 2 1\n%\n1 3 1\n", {"line 4", "column", "\"3\""});
    refused(general + "2 2 1\n1.5 1 1\n", {"line 3", "whole number"});
    refused(general + "2 2 1\n1 1 1,5\n", {"line 3", "\"1,5\""});
    refused(general + "2 2 1\n1 1 1e999\n", {"line 3", "out of range"});
    refused(general + "2 2 1\n1 1 1 0\n", {"line 3", "extra"});
    refused(general + std::string((1 << 20) + 1, '%'), {"line 2", "limit"});
    refused(banner + "coordinate real symmetric\n2 3 0\n", {"square"});
    refused(banner + "coordinate real symmetric\n2 2 3\n1 1 1\n1 2 1\n2 1 1\n",
            {"line 5", "(2, 1)"});
    refused(banner + "coordinate real skew-symmetric\n2 2 1\n1 1 1\n", {"line 3", "diagonal"});
    refused(banner + "array real general\n1 1\n1 2\n", {"line 3", "extra"});
}

TEST_CASE("SciPy's archives are read in each format") {
    const ts::stream s;
    const std::string stem = TESSEL_TEST_DATA "/sparse/drift";
    const ndarray want = sparse::to_dense(sparse::read_matrix_market(s, stem + ".mtx"));
    for (const char* ending : {"-csc.npz", "-coo.npz", "-dia.npz", "-bsr.npz"})
        check_values(sparse::to_dense(sparse::load_npz(s, stem + ending)), want.values<double>());
}

TEST_CASE("written matrices are read back bit for bit") {
    const ts::stream s;
    const scratch_folder folder;
    for (const ts::dtype type : {ts::dtype::f64, ts::dtype::f32}) {
        const csr_matrix a =
            sparse::from_dense(ts::triu(ts::normal(s, {6, 4}, {1}, {.type = type})));
        sparse::write_matrix_market(folder / "a.mtx", a);
        sparse::save_npz(folder / "a.npz", a);
        for (const csr_matrix& back :
             {sparse::read_matrix_market(s, folder / "a.mtx", {.type = type}),
              sparse::load_npz(s, folder / "a.npz")}) {
            CHECK(back.type() == type);
            CHECK(back.shape() == a.shape());
            check_values(sparse::to_dense(back), sparse::to_dense(a).values<double>());
        }
    }
    check_refused<ts::io_error>([&] { sparse::load_npz(s, folder / "a.npz", {.max_extent = 5}); },
                                {"[6, 4]", "max_extent"});
    check_refused<ts::io_error>([&] { sparse::load_npz(s, folder / "a.mtx"); }, {"a.mtx"});
}

} // namespace
