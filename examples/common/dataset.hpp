// Labelled images in MNIST's files.
#pragma once

#include <tessel/io/array_file.hpp>
#include <tessel/io/zlib.hpp>
#include <tessel/tessel.hpp>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>

namespace example {

class dataset {
public:
    /// The first `limit` images of `part`, which is "train" or "t10k".
    dataset(const std::filesystem::path& folder, const std::string& part, tessel::index_t limit)
        : images_(read(folder, part + "-images", "idx3-ubyte")),
          labels_(read(folder, part + "-labels", "idx1-ubyte")) {
        const auto images = images_.as<std::uint8_t, 3>();
        const auto labels = labels_.as<std::uint8_t, 1>();
        if (images.empty() || images.extent(0) != labels.extent(0)) {
            throw std::runtime_error(folder.string() + " has the images " +
                                     to_string(images.shape()) + " but the labels " +
                                     to_string(labels.shape()));
        }
        size_ = std::min(limit, labels.size());
    }

    tessel::index_t size() const { return size_; }

    /// A row of pixels for each image.
    tessel::tensor_view<const std::uint8_t, 2, tessel::cpu> images() const {
        return tessel::reshape(tessel::slice(images_.as<std::uint8_t, 3>(), 0, 0, size_),
                               {size_, -1});
    }

    tessel::tensor_view<const std::uint8_t, 1, tessel::cpu> labels() const {
        return tessel::slice(labels_.as<std::uint8_t, 1>(), 0, 0, size_);
    }

private:
    static tessel::array read(const std::filesystem::path& folder, const std::string& stem,
                              const std::string& kind) {
        // Some unpackers turn the last dash into a dot.
        for (const char separator : {'-', '.'}) {
            const std::string name = (stem + separator).append(kind);
            if (std::filesystem::is_regular_file(folder / name))
                return tessel::array_file(folder / name, tessel::zlib()).read();
        }
        return tessel::array_file(folder / (stem + "-" + kind + ".gz"), tessel::zlib()).read();
    }

    tessel::array images_;
    tessel::array labels_;
    tessel::index_t size_ = 0;
};

} // namespace example
