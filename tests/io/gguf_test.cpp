// Reading GGUF files.

#include "support/files.hpp"
#include "support/gguf.hpp"

namespace {

const std::string blocks_gguf = TESSEL_TEST_DATA "/blocks.gguf";

void check_gguf_refused(const std::string& bytes, std::initializer_list<const char*> words) {
    const scratch_folder folder;
    check_refused<ts::io_error>([&] { ts::gguf_file{folder.write("a.gguf", bytes)}; }, words);
}

std::vector<float> block_values(block_format format, const std::vector<std::uint8_t>& bytes) {
    const scratch_folder folder;
    gguf_draft draft;
    draft.add("w", static_cast<std::uint32_t>(format), {32}, bytes);
    return ts::gguf_file(folder.write("a.gguf", draft.bytes())).read("w").values<float>();
}

} // namespace

TEST_CASE("GGUF tensors equal those that the gguf package decodes") {
    const ts::gguf_file file(blocks_gguf);
    for (const std::string type :
         {"F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"}) {
        INFO(type);
        const ts::array want = file.read(type + " decoded");
        CHECK(file.info(type).type == type);
        CHECK(file.read(type).shape == want.shape);
        CHECK(file.read(type).values<float>() == want.values<float>());
    }
    CHECK(file.info("Q6_K").shape == std::vector<index_t>{2, 512});
    check_refused<ts::io_error>([&] { file.read("Q2_K"); }, {"the type Q2_K", "Q6_K"});
    check_refused<ts::io_error>([&] { file.read("other"); }, {"no tensor \"other\""});
}

TEST_CASE("a byte of a GGUF block holds elements j and j + 16") {
    std::vector<std::uint8_t> q4_0(18, 0x88);
    std::copy_n("\x00\x3c\xa7", 3, q4_0.begin());
    const std::vector<float> centred = block_values(block_format::q4_0, q4_0);
    CHECK(std::vector{centred[0], centred[1], centred[16]} == std::vector{-1.0F, 0.0F, 2.0F});

    std::vector<std::uint8_t> q4_1(20);
    std::copy_n("\x00\x3c\x00\x38\x21", 5, q4_1.begin());
    const std::vector<float> shifted = block_values(block_format::q4_1, q4_1);
    CHECK(std::vector{shifted[0], shifted[1], shifted[16]} == std::vector{1.5F, 0.5F, 2.5F});
}

TEST_CASE("GGUF metadata keeps its kinds") {
    const ts::gguf_file file(blocks_gguf);
    CHECK(ts::gguf_file::recognizes(blocks_gguf));
    CHECK(!ts::gguf_file::recognizes(TESSEL_TEST_DATA "/ops.json"));
    CHECK(file.at("general.architecture").string() == "none");
    CHECK(file.at("small").integer() == -3);
    CHECK(file.at("large").number() == 0x1p40);
    CHECK(file.at("half").number() == 0.5);
    CHECK(file.at("flag").boolean());
    CHECK(file.at("words").strings() == std::vector<std::string>{"a", "", "東京"});
    CHECK(file.at("counts").integers() == std::vector<std::int64_t>{1, -2, 3});
    CHECK(file.at("scores").numbers() == std::vector{0.25, -1.0});
    CHECK(file.find("other") == nullptr);
    check_refused<ts::io_error>([&] { file.at("other"); }, {"blocks.gguf", "no key \"other\""});
    check_refused<ts::io_error>([&] { file.at("half").integer(); }, {"\"half\"", "one float"});
    check_refused<ts::io_error>([&] { file.at("counts").integer(); }, {"a list of integers"});
    check_refused<ts::io_error>([&] { file.at("nested").integers(); }, {"a list of lists"});
}

TEST_CASE("a GGUF file that is cut anywhere is refused") {
    gguf_draft draft;
    draft.set("name", "a model");
    draft.add("w", 0, {2, 3}, std::vector<float>(6));
    const std::string whole = draft.bytes();
    for (std::size_t size = 0; size < whole.size(); size += 3)
        check_gguf_refused(whole.substr(0, size), {"a.gguf", "truncated"});
}

TEST_CASE("GGUF files that are damaged, foreign or over a limit are refused by their cause") {
    using draft = gguf_draft;
    constexpr std::uint64_t huge = std::uint64_t{1} << 62;
    const auto with_value = [](const std::string& value) {
        return draft{3, {{"k", value}}, {}}.bytes();
    };
    const auto with_tensor = [](std::uint32_t type, const std::vector<index_t>& shape) {
        return draft{3, {}, {{"w", {type, shape, std::string(64, '\0')}}}}.bytes();
    };
    check_gguf_refused("version https://git-lfs.github.com/spec/v1\n", {"Git LFS pointer"});
    check_gguf_refused("tjgg and so on", {"GGML"});
    check_gguf_refused(draft{1, {}, {}}.bytes(), {"version 1", "2 and 3"});
    check_gguf_refused(draft{3 << 24, {}, {}}.bytes(), {"big-endian"});
    check_gguf_refused("GGUF" + draft::packed(3, huge, huge), {"limit of 100000 tensors"});
    check_gguf_refused(with_value(draft::packed(13)), {"unknown type 13"});
    check_gguf_refused(with_value(draft::packed(8, huge)), {"truncated"});
    check_gguf_refused(with_value(draft::packed(9, 8, huge)), {"limit", "elements"});
    std::string nested = draft::packed(9);
    for (int level = 0; level < 9; ++level) nested += draft::packed(9, std::uint64_t{1});
    check_gguf_refused(with_value(nested), {"limit of 8 levels"});
    check_gguf_refused(draft{3, {{"general.alignment", draft::packed(4, 0)}}, {}}.bytes(),
                       {"general.alignment", "power of two"});
    check_gguf_refused(with_tensor(0, {1, 1, 1, 1, 1}), {"\"w\"", "limit of 4 axes"});
    check_gguf_refused(with_tensor(0, {huge, 4}), {"\"w\"", "impossible shape"});
    check_gguf_refused(with_tensor(0, {-1}), {"impossible shape"});
    check_gguf_refused(with_tensor(2, {2, 16}), {"Q4_0", "blocks of 32", "[2, 16]"});

    draft two{
        3, {}, {{"a", {0, {16}, std::string(32, '\0')}}, {"b", {0, {8}, std::string(32, '\0')}}}};
    check_gguf_refused(two.bytes(), {"overlap"});
    std::string twice = two.bytes();
    twice[twice.find('b')] = 'a';
    check_gguf_refused(twice, {"\"a\" is listed twice"});
}
