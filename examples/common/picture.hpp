// PNG and JPEG files, through stb. Include this from one file of a program.
#pragma once

#ifdef __CUDACC__
#pragma nv_diag_suppress 170, 550 // remarks on stb's own code
#define STBI_NO_SIMD
#endif
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_FAILURE_USERMSG
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

/// Rows of red, green and blue bytes.
struct picture {
    static constexpr int channels = 3;

    int height = 0;
    int width = 0;
    std::vector<std::uint8_t> bytes =
        std::vector<std::uint8_t>(std::size_t{channels} * height * width);
};

inline picture read_picture(const std::string& path) {
    int width = 0;
    int height = 0;
    int stored_channels = 0;
    const std::unique_ptr<std::uint8_t, void (*)(void*)> pixels(
        stbi_load(path.c_str(), &width, &height, &stored_channels, picture::channels),
        stbi_image_free);
    if (!pixels)
        throw std::runtime_error(path +
                                 ": cannot be read as PNG or JPEG: " + stbi_failure_reason());
    picture result{height, width};
    std::copy_n(pixels.get(), result.bytes.size(), result.bytes.begin());
    return result;
}

/// Whether the name asks for JPEG. Throws unless it asks for that or PNG.
inline bool names_jpeg(const std::string& path) {
    std::string ending = std::filesystem::path(path).extension().string();
    for (char& c : ending) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (ending != ".png" && ending != ".jpg" && ending != ".jpeg") {
        throw std::runtime_error(path + ": the name must end in .png, .jpg or .jpeg");
    }
    return ending != ".png";
}

inline void write_picture(const std::string& path, const picture& p) {
    const bool jpeg = names_jpeg(path);
    std::ofstream file(path, std::ios::binary);
    const auto append = [](void* to, void* data, int size) {
        static_cast<std::ofstream*>(to)->write(static_cast<const char*>(data), size);
    };
    const int encoded = jpeg ? stbi_write_jpg_to_func(append, &file, p.width, p.height,
                                                      picture::channels, p.bytes.data(), 95)
                             : stbi_write_png_to_func(append, &file, p.width, p.height,
                                                      picture::channels, p.bytes.data(), 0);
    if (encoded == 0 || !file.flush()) throw std::runtime_error(path + ": cannot be written");
}

} // namespace example
