// Writing safetensors files, shards and .npz archives, with one array in memory at a time.
#pragma once

#include <tessel/io/atomic_file.hpp>
#include <tessel/io/formats/npz.hpp>
#include <tessel/io/formats/shards.hpp>
#include <tessel/io/formats/zip_writer.hpp>
#include <tessel/io/state_entry.hpp>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace tessel::detail {

using entry_list = std::vector<const state_entry*>;

inline array checked_contents(const std::filesystem::path& path, const state_entry& e) {
    array contents = e.get();
    if (contents.type != e.info.type || contents.bytes.size() != e.info.size_in_bytes())
        fail(path_text(path), excerpt(e.name), " should be ", e.info, ", not ",
             array_info(contents));
    return contents;
}

/// The first array starts at a multiple of `alignment`, itself a multiple of 8.
TESSEL_RARE inline void write_safetensors(const std::filesystem::path& path,
                                          const entry_list& entries, const metadata_map& metadata,
                                          std::size_t alignment = 8) {
    for (const state_entry* e : entries) {
        if (e->info.type == dtype::c128)
            fail(path_text(path), "safetensors has no complex128; save ", excerpt(e->name),
                 " as .npy or .npz");
    }
    entry_list ordered; // the widest types first, so that every array is aligned
    for (std::size_t width = 8; width > 0; width /= 2) {
        for (const state_entry* e : entries) {
            if (size_of(e->info.type) == width) ordered.push_back(e);
        }
    }
    std::string header = opening_with(metadata);
    std::size_t offset = 0;
    for (const state_entry* e : ordered) {
        header +=
            concat(",", json_quoted(e->name), R"(:{"dtype":")",
                   facts(e->info.type).safetensors_name, R"(","shape":)", shape_text(e->info.shape),
                   R"(,"data_offsets":[)", offset, ",", offset + e->info.size_in_bytes(), "]}");
        offset += e->info.size_in_bytes();
    }
    header += '}';
    header.resize((8 + header.size() + alignment - 1) / alignment * alignment - 8, ' ');
    check_limit(path_text(path), header.size(), "bytes of header", file_limits::header_bytes);

    atomic_file file(path);
    file.write(packed_numbers(std::uint64_t{header.size()}));
    file.write(header);
    for (const state_entry* e : ordered) {
        const array contents = checked_contents(path, *e);
        file.write(contents.bytes.data(), contents.bytes.size());
    }
    file.commit();
}

TESSEL_RARE inline void write_npz(const std::filesystem::path& path, const entry_list& entries,
                                  const metadata_map& metadata, const compression& codec) {
    zip::writer archive(path, codec);
    for (const state_entry* e : entries) {
        const std::string source = source_of(path_text(path), e->name);
        if (e->name.find('\0') != std::string::npos) fail(source, "zip names end at a NUL");
        const std::string header = npy_header(source, e->info);
        archive.add(concat(e->name, npy_ending), std::as_bytes(std::span(header)),
                    checked_contents(path, *e).bytes);
    }
    archive.commit(metadata.empty() ? "" : opening_with(metadata) + '}');
}

/// Saves a sharded model atomically. The shards get names that are not in use, and the index is
/// replaced last, so it always describes one complete save. The old shards are then removed; if the
/// save fails, the new ones are.
class shard_writer {
public:
    explicit shard_writer(const std::filesystem::path& index)
        : index_(index), stem_(path_text(index.filename())) {
        stem_.resize(stem_.size() - index_ending.size());
        stem_ = as_utf8(stem_); // a file's name may be any bytes, but JSON cannot list them
    }

    shard_writer(const shard_writer&) = delete;
    shard_writer& operator=(const shard_writer&) = delete;

    ~shard_writer() {
        std::error_code ignored;
        for (const auto& path : unwanted_) std::filesystem::remove(path, ignored);
    }

    TESSEL_RARE void write(const entry_list& entries, const metadata_map& metadata,
                           std::uint64_t shard_bytes) {
        std::vector<entry_list> shards;
        std::uint64_t filled = 0;
        std::uint64_t total = 0;
        for (const state_entry* e : entries) {
            const std::uint64_t bytes = e->info.size_in_bytes();
            filled += bytes;
            if (shards.empty() || filled > shard_bytes) {
                shards.emplace_back();
                filled = bytes;
            }
            shards.back().push_back(e);
            total += bytes;
        }
        check_limit(path_text(index_), shards.size(), "shards", file_limits::shards);

        std::vector<std::filesystem::path> earlier = earlier_shards();
        const std::vector<std::string> names = free_names(shards.size());
        std::string text = concat("{\n  \"metadata\": {\"total_size\": ", total, "},\n");
        text += "  \"weight_map\": {";
        atomic_file file(index_);
        for (std::size_t i = 0; i < shards.size(); ++i) {
            write_safetensors(unwanted_.emplace_back(beside(names[i])), shards[i], metadata);
            // The old index may list this name for a file that was missing, so keep the new one.
            std::erase(earlier, unwanted_.back());
            for (const state_entry* e : shards[i]) {
                text += concat(text.back() == '{' ? "" : ",", "\n    ", json_quoted(e->name), ": ",
                               json_quoted(names[i]));
            }
        }
        text += "\n  }\n}\n";
        check_limit(path_text(index_), text.size(), "bytes of index", file_limits::header_bytes);
        file.write(text);
        file.commit();
        unwanted_.swap(earlier);
    }

private:
    std::filesystem::path beside(const std::string& name) const {
        return index_.parent_path() / path_from_text(name);
    }

    /// The shards of the previous save. Only files named after the index count, so that no other
    /// file that it lists is ever removed.
    std::vector<std::filesystem::path> earlier_shards() const {
        std::vector<std::filesystem::path> paths;
        try {
            for (const auto& [name, arrays] : read_shard_index(input_file(index_))) {
                if (name.starts_with(stem_ + "-") && name.ends_with(safetensors_ending))
                    paths.push_back(beside(name));
            }
        } catch (const io_error&) {
            return {}; // there is no earlier save
        }
        return paths;
    }

    /// Such as model-00001-of-00002.safetensors or, if that is taken, model-v2-00001-of-00002...
    std::vector<std::string> free_names(std::size_t count) const {
        const auto padded = [](std::size_t n) { return concat(100'000 + n).substr(1); };
        std::vector<std::string> names;
        for (int version = 1; names.size() < count;) {
            names.push_back(concat(stem_, version > 1 ? concat("-v", version) : "", "-",
                                   padded(names.size() + 1), "-of-", padded(count),
                                   safetensors_ending));
            if (std::error_code ignored; std::filesystem::exists(beside(names.back()), ignored)) {
                names.clear();
                ++version;
            }
        }
        return names;
    }

    std::filesystem::path index_;
    std::string stem_;
    std::vector<std::filesystem::path> unwanted_;
};

} // namespace tessel::detail
