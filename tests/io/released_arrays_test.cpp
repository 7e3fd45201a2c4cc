// The archives and shards that release 1.0.0 wrote still load.

#include "support/reference.hpp"

#include <tessel/io/zlib.hpp>

#include <map>

TEST_CASE("a compressed archive and shards of release 1.0.0 load with their types and metadata") {
    const auto check_file = [](const std::string& name,
                               const std::map<std::string, ts::dtype>& types) {
        const ts::array_file file(data_path("released/1.0.0/" + name), ts::zlib());
        CHECK(file.metadata().at("note") == "released");
        CHECK(file.names().size() == types.size());
        for (const auto& [key, type] : types) {
            INFO(name << ": " << key);
            const ts::array stored = file.read(key);
            CHECK((stored.type == type && stored.shape == std::vector<index_t>{2, 3}));
            check_close(stored.values<double>(), {-1.5, 0, 0.25, 1, 3, 448});
        }
    };
    check_file("arrays.npz", {{"f32", ts::dtype_of<float>}, {"f16", ts::dtype_of<ts::half>}});
    check_file("shards", {{"f32", ts::dtype_of<float>},
                          {"f16", ts::dtype_of<ts::half>},
                          {"bf16", ts::dtype_of<ts::bfloat16>},
                          {"e4m3", ts::dtype_of<ts::float8_e4m3>},
                          {"e5m2", ts::dtype_of<ts::float8_e5m2>}});
}
