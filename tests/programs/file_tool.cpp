// Loads and converts files, for the scripts that check and time that.
#include "common/command_line.hpp"

#include <tessel/io/state.hpp>
#include <tessel/io/zlib.hpp>

#include <chrono>

namespace ts = tessel;

namespace {

/// Holds every array as a float matrix, and prints the seconds that it took.
void load(const std::string& path) {
    const ts::stream s;
    const auto start = std::chrono::steady_clock::now();
    const ts::array_file file(path, ts::zlib());
    std::vector<ts::tensor<float, 2>> held;
    for (const std::string& name : file.names())
        held.push_back(ts::load_tensor<float, 2>(s, file, name));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::printf("%.6f\n", taken.count());
}

void convert(const std::string& from, const std::string& to, const ts::save_options& options) {
    const ts::array_file file(from, ts::zlib());
    if (to.ends_with(".npy")) return ts::save_array(to, file.read());
    ts::state_list entries;
    for (const std::string& name : file.names())
        entries.push_back({name, file.info(name), [&file, name] { return file.read(name); }, {}});
    ts::save_state(to, entries, file.metadata(), options);
}

} // namespace

int main(int argc, char** argv) {
    constexpr const char* usage = "file_tool FILE [--to FILE] [--zlib] [--shard-bytes N]";
    return example::run_main(argc, argv, usage, [](example::command_line& arguments) {
        ts::save_options options;
        if (arguments.flag("--zlib")) options.codec = ts::zlib();
        options.shard_bytes = arguments.number("--shard-bytes", options.shard_bytes);
        const auto to = arguments.text("--to");
        const std::string from = arguments.positional("FILE");
        arguments.finish();
        to ? convert(from, *to, options) : load(from);
        return 0;
    });
}
