// From a dataset's files to the device.
#pragma once

#include "classifier.hpp"
#include "dataset.hpp"

namespace example {

inline resident_set load_resident(const tessel::stream& s, const std::string& folder,
                                  const char* part, tessel::index_t limit) {
    const dataset files(folder, part, limit);
    return {tessel::upload(s, files.images()), tessel::upload(s, files.labels())};
}

} // namespace example
