// WAV files of integer or floating-point samples.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace example {

struct sound {
    int sample_rate = 0;
    std::vector<float> samples; ///< the mean of the channels, from -1 to 1
};

inline std::uint64_t little_endian(std::string_view bytes) {
    std::uint64_t number = 0;
    for (std::size_t i = 0; i < bytes.size(); ++i)
        number |= std::uint64_t{static_cast<unsigned char>(bytes[i])} << 8 * i;
    return number;
}

inline float decode_sample(std::string_view bytes, bool is_float) {
    const std::uint64_t bits = little_endian(bytes);
    if (is_float && bytes.size() == 4)
        return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (is_float) return static_cast<float>(std::bit_cast<double>(bits));
    if (bytes.size() == 1) return (static_cast<float>(bits) - 128) / 128; // the only unsigned size
    return static_cast<float>(static_cast<std::int64_t>(bits << (64 - 8 * bytes.size()))) *
           0x1p-63F;
}

inline sound read_wav(const std::string& path) {
    const auto problem = [&](const char* what) { return std::runtime_error(path + ": " + what); };
    std::ifstream file(path, std::ios::binary);
    if (!file || !std::filesystem::is_regular_file(path))
        throw problem("cannot be opened as a file");
    std::string contents(12, '\0');
    file.read(contents.data(), 12);
    if (!contents.starts_with("RIFF") || !contents.ends_with("WAVE"))
        throw problem("is not a WAV file");
    contents.resize(std::filesystem::file_size(path) - 12);
    if (!file.read(contents.data(), std::ssize(contents))) throw problem("cannot be read");

    // A recorder that was writing to a pipe leaves a size that is too large, so sizes are clamped.
    std::string_view format, data;
    for (std::string_view rest = contents; rest.size() >= 8 && data.empty();) {
        const std::string_view body = rest.substr(8, little_endian(rest.substr(4, 4)));
        if (rest.starts_with("fmt ")) format = body;
        if (rest.starts_with("data")) data = body;
        rest.remove_prefix(std::min(rest.size(), 8 + body.size() + body.size() % 2));
    }
    if (format.size() < 16) throw problem("has no format chunk before its samples");
    const auto field = [&](std::size_t at, std::size_t size) {
        return little_endian(format.substr(at, size));
    };
    constexpr std::uint64_t integers = 1, floats = 3, extensible = 0xfffe;
    const std::uint64_t kind =
        field(0, 2) == extensible && format.size() >= 26 ? field(24, 2) : field(0, 2);
    const std::size_t channels = field(2, 2), size = (field(14, 2) + 7) / 8;
    if (kind == floats ? size != 4 && size != 8 : kind != integers || size < 1 || size > 4)
        throw problem(
            "its samples must be integers of 8 to 32 bits, or floats, and not compressed");
    if (channels == 0 || field(4, 4) == 0 || field(4, 4) > 1 << 30)
        throw problem("its format chunk is damaged");

    sound result{static_cast<int>(field(4, 4)), std::vector<float>(data.size() / size / channels)};
    if (result.samples.empty()) throw problem("has no samples");
    for (std::size_t i = 0; i < result.samples.size() * channels; ++i) {
        result.samples[i / channels] += decode_sample(data.substr(i * size, size), kind == floats) /
                                        static_cast<float>(channels);
    }
    return result;
}

} // namespace example
