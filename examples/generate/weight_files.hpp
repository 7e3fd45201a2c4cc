// The safetensors files of a model's folder.
#pragma once

#include <tessel/io/array_file.hpp>

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace example {

namespace ts = tessel;
using ts::index_t;

class weight_files {
public:
    explicit weight_files(const std::filesystem::path& folder) : file_(folder) {}

    /// Refuses a tensor that is missing, has another shape, or is not finite throughout.
    ts::array read(const std::string& name, const std::vector<index_t>& shape) const {
        ts::array stored = file_.read(name);
        if (stored.shape != shape) {
            throw std::runtime_error(stored.source + " is " + to_string(stored) +
                                     ", but config.json asks for " +
                                     to_string(ts::array_info{stored.type, shape}));
        }
        switch (stored.type) {
        case ts::dtype::f32: check_finite<float>(stored); break;
        case ts::dtype::f16: check_finite<ts::half>(stored); break;
        case ts::dtype::bf16: check_finite<ts::bfloat16>(stored); break;
        default:
            throw std::runtime_error(stored.source + " is " + to_string(stored) +
                                     ", not 16- or 32-bit floats");
        }
        return stored;
    }

    struct part {
        std::string name;
        index_t rows;
    };

    /// Matrices one above the other, so that one product does the work of several.
    ts::array read_stacked(const std::vector<part>& parts, index_t columns) const {
        ts::array all = read(parts[0].name, {parts[0].rows, columns});
        for (std::size_t i = 1; i < parts.size(); ++i) {
            const ts::array more = read(parts[i].name, {parts[i].rows, columns});
            if (more.type != all.type)
                throw std::runtime_error(more.source + " differs in type from " + parts[0].name);
            all.bytes.insert(all.bytes.end(), more.bytes.begin(), more.bytes.end());
            all.shape[0] += parts[i].rows;
        }
        return all;
    }

private:
    template <class T>
    static void check_finite(const ts::array& stored) {
        const auto* const begin = reinterpret_cast<const T*>(stored.bytes.data());
        const T* const end = begin + stored.size();
        const T* const bad = std::find_if(begin, end, [](float x) { return !std::isfinite(x); });
        if (bad == end) return;
        throw std::runtime_error(stored.source + ": the weight at " + std::to_string(bad - begin) +
                                 " is " +
                                 (std::isnan(static_cast<float>(*bad)) ? "NaN" : "infinite"));
    }

    ts::array_file file_;
};

} // namespace example
