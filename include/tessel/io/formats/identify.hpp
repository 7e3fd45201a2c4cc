// Detects a file's format from its first bytes. For formats that cannot be read, it says what the
// file appears to be and what to do about it.
#pragma once

#include <tessel/io/formats/idx.hpp>
#include <tessel/io/formats/npy.hpp>
#include <tessel/io/utf8.hpp>

#include <algorithm>
#include <string>
#include <string_view>

namespace tessel::detail {

enum class file_format { safetensors, shard_index, npy, npz, idx, gzip };

inline constexpr std::size_t telling_bytes = 512;

inline constexpr const char* pickle_advice =
    "this is a pickle, as torch.save writes; export the weights with safetensors.torch.save_file";

inline std::string_view trimmed_text(std::string_view head) {
    head = without_bom(head);
    return head.substr((std::min)(head.find_first_not_of(" \t\r\n"), head.size()));
}

/// The error message for an unsupported file that starts with `head`.
inline std::string describe_stranger(std::string_view head,
                                     const char* wanted = "a safetensors, .npy, .npz or IDX file") {
    constexpr const char* packed = "this is a compressed file or an archive; unpack it first";
    constexpr const char* utf16 = "this is UTF-16 text; an index of shards must be UTF-8";
    static constexpr std::pair<std::string_view, const char*> known[] = {
        {"version https://git-lfs",
         "this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"},
        {"/annex/objects/", "this is a git-annex pointer; fetch the file with `git annex get`"},
        {"<", "this is a web page, perhaps from a failed download"},
        {"GGUF", "this is a GGUF file; open it with gguf_file or lm::model"},
        {"\x89HDF", "this is an HDF5 file; export its arrays with NumPy or safetensors"},
        {"MATLAB", "this is a MATLAB file; export its arrays with NumPy"},
        {"\x80\x02", pickle_advice},
        {"\x80\x03", pickle_advice},
        {"\x80\x04", pickle_advice},
        {"\x80\x05", pickle_advice},
        {"\x28\xb5\x2f\xfd", packed},
        {"\xfd\x37zXZ", packed},
        {"7z\xbc\xaf", packed},
        {"BZh", packed},
        {"\xff\xfe", utf16},
        {"\xfe\xff", utf16}};
    const std::string_view text = trimmed_text(head);
    for (const auto& [start, what] : known) {
        if (text.starts_with(start)) return what;
    }
    if (head.size() > 262 && head.substr(257).starts_with("ustar")) return packed;
    if (head.size() <= 8) return concat("the file is truncated: it has ", head.size(), " bytes");
    if (head.find_first_not_of('\0') == std::string_view::npos)
        return "it starts with nothing but zeros, as an incomplete download may";
    const std::string_view line = text.substr(0, text.find_first_of("\r\n")).substr(0, 60);
    const bool is_text = text.find('\0') == std::string_view::npos && is_utf8(line);
    return concat("this is not ", wanted,
                  is_text ? concat(", but text that starts with ", excerpt(line)) : "");
}

TESSEL_RARE inline file_format identify(const input_file& file) {
    const std::string head = file.read(0, std::min<std::uint64_t>(file.size(), telling_bytes));
    // Safetensors comes first. It has no magic number, and the low bytes of its header's length can
    // happen to match that of any other format.
    if (head.size() > 8 && number_at<std::uint32_t>(head, 4) == 0 &&
        trimmed_text(std::string_view(head).substr(8)).starts_with('{')) {
        return file_format::safetensors;
    }
    if (head.starts_with(npy_magic)) return file_format::npy;
    if (head.starts_with("PK\3\4") || head.starts_with("PK\5\6") || head.starts_with("PK\6\6"))
        return file_format::npz;
    if (head.starts_with("\x1f\x8b")) return file_format::gzip;
    if (idx_type(head)) return file_format::idx;
    if (trimmed_text(head).starts_with('{')) return file_format::shard_index;
    if (head.size() > 9 && head.substr(8).starts_with("{\"")) return file_format::safetensors;
    file.refuse(describe_stranger(head));
}

} // namespace tessel::detail
