// The files of tuned products that release 1.0.0 wrote still load.

#include "support/files.hpp"

#include <tessel/io/product_tuner.hpp>

namespace {

/// Replaces the second line of a tuner's file, which names the device, with that of another file.
std::string with_device_of(const std::string& other, const std::string& text) {
    const auto body_of = [](const std::string& file) {
        return file.find('\n', file.find('\n') + 1);
    };
    const std::size_t from = other.find('\n');
    return text.substr(0, text.find('\n')) + other.substr(from, body_of(other) - from) +
           text.substr(body_of(text));
}

} // namespace

TEST_CASE("a tuner loads its own back end's file of release 1.0.0, and passes over the other's") {
    const ts::stream s;
    ts::product_tuner tuner(s);
    CHECK(tuner.load(data_path("released/1.0.0/tuner-cpu.txt")) == !on_gpu);
    if (!on_gpu) CHECK(!tuner.load(data_path("released/1.0.0/tuner-cuda.txt")));
    CHECK(tuner.size() == 0);
}

TEST_CASE("every choice in a tuner's file of release 1.0.0 is loaded") {
    const ts::stream s;
    const scratch_folder folder;
    ts::product_tuner tuner(s);
    tuner.save(folder / "empty");
    const std::string released = read_text(data_path("released/1.0.0/tuner-cuda.txt"));
    const std::string text = with_device_of(read_text(folder / "empty"), released);
    REQUIRE(tuner.load(folder.write("released", text)));
    CHECK(tuner.size() == 3);

    // The algorithms mean something only to the device that chose them. There, the same products
    // must find their choices again, and so add none.
    if (text == released) {
        const auto x = ts::zeros<float>(s, {8, 24});
        const auto w = ts::zeros<float>(s, {24, 16});
        ts::tensor<float, 2> y(s, {8, 16});
        ts::dense(s, y, x, w, ts::relu{});
        ts::matmul(s, y, x, w, {.beta = 1});
    }
    tuner.save(folder / "again");
    CHECK(read_text(folder / "again") == text);
}
