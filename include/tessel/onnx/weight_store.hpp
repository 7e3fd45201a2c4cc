// Checks the tensors of a file, and reads their elements from it or from its external data.
#pragma once

#include <tessel/io/excerpt.hpp>
#include <tessel/io/formats/identify.hpp>
#include <tessel/onnx/proto.hpp>
#include <tessel/onnx/value.hpp>

#include <charconv>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

inline bool has_4_bits(const proto::tensor& stored) {
    return stored.type == int4_code || stored.type == uint4_code;
}

/// Arrays hold 4-bit integers in 8 bits.
inline std::optional<dtype> type_in_memory(const proto::tensor& stored) {
    if (has_4_bits(stored)) return stored.type == int4_code ? dtype::i8 : dtype::u8;
    return type_of_code(stored.type);
}

class weight_store {
public:
    /// Without a folder there can be no external data.
    weight_store(const stream& s, detail::protobuf_source& source,
                 std::optional<std::filesystem::path> folder)
        : stream_(s), source_(source), folder_(std::move(folder)) {}

    /// `stored` must have a `type_in_memory`.
    std::unique_ptr<weight> read(const proto::tensor& stored) {
        const spec layout = layout_of(stored);
        const auto bytes = static_cast<std::uint64_t>(
            has_4_bits(stored) ? layout.count / 2 + layout.count % 2 : layout.bytes());
        const detail::file_part place = place_of(stored, layout, bytes);
        const bool is_as_stored = !has_4_bits(stored) && layout.type != dtype::boolean;
        if (place.file && is_as_stored && bytes >= least_deferred_bytes)
            return std::make_unique<weight>(layout, place);
        bool is_zero = false;
        const auto fill = [&](std::byte* to) {
            copy_stored(stored, layout, place, to);
            is_zero = std::all_of(to, to + bytes, [](std::byte b) { return b == std::byte{0}; });
            if (has_4_bits(stored)) widen_4_bits(to, layout);
            if (layout.type != dtype::boolean) return;
            for (std::byte& flag : std::span(to, bytes)) flag = std::byte{flag != std::byte{0}};
        };
        std::unique_ptr<weight> made;
        if (is_for_host(layout)) {
            std::byte elements[host_tensor::most_elements * sizeof(double)];
            if (bytes > 0) fill(elements);
            made = std::make_unique<weight>(layout, host_tensor::from_bytes(layout, elements));
        } else {
            made = std::make_unique<weight>(array_filled_by(stream_, layout, fill));
        }
        made->has_4_bits = has_4_bits(stored);
        made->is_zero = is_zero;
        return made;
    }

private:
    static constexpr std::size_t most_open_files = 8;
    static constexpr std::uint64_t least_deferred_bytes = 16 << 10;

    /// Shapes and indices are, and so are a few floats, such as the scales of an image's axes.
    static bool is_for_host(const spec& layout) {
        const bool is_index = layout.type == dtype::i64 || layout.type == dtype::i32;
        return layout.count <= (is_index ? host_tensor::most_elements : max_rank);
    }

    template <class... Parts>
    [[noreturn]] void refuse(const proto::tensor& stored, const Parts&... parts) const {
        source_.refuse("the tensor ", detail::excerpt(stored.name), " ", parts...);
    }

    spec layout_of(const proto::tensor& stored) const {
        if (stored.shape.size() > max_rank)
            refuse(stored, "has ", stored.shape.size(), " axes, and the limit is 8");
        if (!detail::is_addressable(stored.shape, sizeof(complex128)))
            refuse(stored, "has the impossible shape ", any_dims(stored.shape));
        return {*type_in_memory(stored), any_dims(stored.shape)};
    }

    /// The number of bytes in each item of `integers`.
    static std::size_t item_bytes(const spec& layout) { return size_of(layout.type); }

    /// Refuses data of another size than `bytes`. The result is empty if it is in a list.
    detail::file_part place_of(const proto::tensor& stored, const spec& layout,
                               std::uint64_t bytes) {
        if (stored.is_external) return external_place(stored, bytes);
        const std::uint64_t found = stored.raw.size > 0         ? stored.raw.size
                                    : layout.type == dtype::f32 ? stored.floats.size() * 4
                                    : layout.type == dtype::f64
                                        ? stored.doubles.size() * 8
                                        : stored.integers.size() * item_bytes(layout);
        if (found != bytes) {
            refuse(stored, "is ", layout.type, " ", layout.shape(), ", which takes ", bytes,
                   " bytes, but has ", found);
        }
        if (stored.raw.size == 0) return {};
        return {source_.file(), stored.raw.offset, bytes};
    }

    void copy_stored(const proto::tensor& stored, const spec& layout,
                     const detail::file_part& place, std::byte* to) const {
        if (stored.is_external) {
            (place.file->is_open() ? place.file : place.file->reopened())
                ->read(place.offset, to, place.size);
        } else if (place.size > 0) {
            source_.read(place.offset, to, place.size);
        } else if (layout.type == dtype::f32) {
            std::memcpy(to, stored.floats.data(), stored.floats.size() * sizeof(float));
        } else if (layout.type == dtype::f64) {
            std::memcpy(to, stored.doubles.data(), stored.doubles.size() * sizeof(double));
        } else { // the host is little-endian, so an item's first bytes are its low ones
            for (const index_t& item : stored.integers)
                to = static_cast<std::byte*>(std::memcpy(to, &item, item_bytes(layout))) +
                     item_bytes(layout);
        }
    }

    /// Works from the back, so that no byte is overwritten before it has been read.
    static void widen_4_bits(std::byte* elements, const spec& layout) {
        for (index_t i = layout.count - 1; i >= 0; --i) {
            const int bits = std::to_integer<int>(elements[i / 2]) >> (i % 2 * 4) & 15;
            elements[i] = static_cast<std::byte>(layout.type == dtype::i8 ? (bits ^ 8) - 8 : bits);
        }
    }

    std::uint64_t external_number(const proto::tensor& stored, const char* key,
                                  std::uint64_t fallback) const {
        const auto entry = stored.external.find(key);
        if (entry == stored.external.end()) return fallback;
        const std::string& text = entry->second;
        std::uint64_t number = 0;
        const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
        if (problem != std::errc{} || end != text.data() + text.size())
            refuse(stored, "has the external ", key, " ", detail::excerpt(text));
        return number;
    }

    detail::file_part external_place(const proto::tensor& stored, std::uint64_t bytes) {
        const auto location = stored.external.find("location");
        if (location == stored.external.end()) refuse(stored, "is external, but names no file");
        if (!folder_) refuse(stored, "is in external data; load the model from its path");
        const std::uint64_t offset = external_number(stored, "offset", 0);
        if (const std::uint64_t length = external_number(stored, "length", bytes); length != bytes)
            refuse(stored, "takes ", bytes, " bytes, but its external length is ", length);
        detail::shared_file& file = files_[location->second];
        if (!file) file = open_external(stored, location->second);
        file->check_holds(offset, bytes);
        return {file, offset, bytes};
    }

    detail::shared_file open_external(const proto::tensor& stored, const std::string& location) {
        const auto refuse_location = [&](const char* problem) {
            refuse(stored, "has its data in ", detail::excerpt(location), ", which ", problem);
        };
        if (!detail::is_utf8(location) || location.find('\0') != std::string::npos)
            refuse_location("is not a path");
        const std::filesystem::path relative = detail::path_from_text(location);
        if (relative.has_root_path() || std::count(relative.begin(), relative.end(), "..") > 0)
            refuse_location("leaves the model's folder");
        std::error_code problem;
        const std::filesystem::path path = canonical(*folder_ / relative, problem);
        if (problem) refuse_location("is missing from the model's folder");
        // A link may lead to where the model's own does, as in Hugging Face's cache.
        const auto model_folder = canonical(source_.file()->location(), problem).parent_path();
        if (!is_inside(path, canonical(*folder_, problem)) && !is_inside(path, model_folder))
            refuse_location("is a link that leaves the model's folder");

        const auto file = std::make_shared<detail::input_file>(path);
        const std::string head = file->read(0, std::min<std::uint64_t>(file->size(), 64));
        if (head.starts_with("version https://git-lfs"))
            file->refuse(detail::describe_stranger(head));
        if (files_.size() > most_open_files) file->close();
        return file;
    }

    static bool is_inside(const std::filesystem::path& path, const std::filesystem::path& folder) {
        return !folder.empty() &&
               std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
                   folder.end();
    }

    stream stream_;
    detail::protobuf_source& source_;
    std::optional<std::filesystem::path> folder_;
    std::map<std::string, detail::shared_file> files_;
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
