// A libFuzzer target for each parser, chosen by --parser=NAME. Any failure but a refusal is a find.
#include <tessel/io/array_file.hpp>
#include <tessel/io/formats/matrix_market.hpp>
#include <tessel/io/formats/scipy_npz.hpp>
#include <tessel/io/gguf.hpp>
#include <tessel/io/json.hpp>
#include <tessel/io/zlib.hpp>

#include <cstdlib>
#include <map>

#include <sys/mman.h>
#include <unistd.h>

namespace {

namespace ts = tessel;
using namespace ts::detail;

const ts::compression codec = ts::zlib(1 << 22);

/// The path of a file in memory that now holds `bytes`.
std::string path_with(std::string_view bytes) {
    static const int handle = memfd_create("input", 0);
    const auto size = static_cast<off_t>(bytes.size());
    if (ftruncate(handle, size) != 0 || pwrite(handle, bytes.data(), size, 0) != size) std::abort();
    return "/proc/self/fd/" + std::to_string(handle);
}

shared_file file_with(std::string_view bytes) {
    return std::make_shared<const input_file>(path_with(bytes));
}

void read_arrays(const catalog& found) {
    for (const auto& [name, stored] : found.arrays) {
        if (!stored.problem.empty()) continue;
        for (const conversion to : {conversion{}, conversion_to<float>}) {
            element_reader in(stored, codec, name, to);
            read_whole(in).check_size();
        }
    }
}

void walk(const json& value) {
    if (value.shown().empty()) std::abort();
    if (!value.is_list() && !value.is_object()) return;
    for (const json& part : value.is_list() ? value.list() : value.members()) {
        if (part.path().empty()) std::abort();
        walk(part);
    }
}

void parse_json(std::string_view text) {
    json_reader reader(text, "input");
    if (reader.at_string()) { // what is read must survive being written and read again
        const std::string value = reader.string();
        if (json_reader(json_quoted(value), "output").string() != value) std::abort();
    } else {
        reader.skip_value();
    }
    reader.finish();
    walk(json::parse(text, "input"));
}

void parse_lone(std::string_view bytes, file_format format) {
    if (bytes.starts_with("\x1f\x8b")) format = file_format::gzip;
    read_arrays(read_lone(file_with(bytes), format, codec));
}

void parse_any(std::string_view bytes) {
    // An index is left to its own target, where its shards are in a folder of ours.
    if (identify(*file_with(bytes)) == file_format::shard_index) return;
    const ts::array_file file(path_with(bytes), codec);
    for (const std::string& name : file.names()) file.read(name).check_size();
}

constexpr ts::index_t sparse_extent = 1 << 12;

/// The kernels trust that every entry lies inside the matrix.
void check_entries(const sparse_entries& found) {
    for (std::size_t k = 0; k < found.values.size(); ++k) {
        if (found.row_of.at(k) < 0 || found.row_of[k] >= found.rows || found.column_of.at(k) < 0 ||
            found.column_of[k] >= found.columns)
            std::abort();
    }
    if (compressed_rows(found).indices.size() > found.values.size()) std::abort();
}

void parse_matrix_market(std::string_view bytes) {
    check_entries(matrix_market::parser(file_with(bytes), codec).read(sparse_extent));
}

void parse_scipy(std::string_view bytes) {
    check_entries(scipy_npz_reader(path_with(bytes), codec).read(sparse_extent));
}

void parse_gguf(std::string_view bytes) {
    const ts::gguf_file file(path_with(bytes));
    for (const std::string& name : file.names()) file.read(name).check_size();
}

using parser = void (*)(std::string_view);

const std::map<std::string_view, parser> parsers{
    {"--parser=json", parse_json},
    {"--parser=safetensors", [](auto bytes) { read_arrays(read_safetensors(file_with(bytes))); }},
    {"--parser=shards", [](auto bytes) { read_arrays(read_shards(*file_with(bytes), ".")); }},
    {"--parser=npy", [](auto bytes) { parse_lone(bytes, file_format::npy); }},
    {"--parser=idx", [](auto bytes) { parse_lone(bytes, file_format::idx); }},
    {"--parser=npz", [](auto bytes) { read_arrays(read_npz(file_with(bytes), codec)); }},
    {"--parser=mtx", parse_matrix_market},
    {"--parser=scipy", parse_scipy},
    {"--parser=gguf", parse_gguf},
    {"--parser=any", parse_any}};

parser chosen = parse_any;

} // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
    for (const std::string_view word : std::span(*arguments, *count)) {
        if (word.starts_with("--parser=")) chosen = parsers.at(word);
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    try {
        chosen({reinterpret_cast<const char*>(data), size});
    } catch (const ts::io_error&) {
        return 0;
    }
    return 0;
}
