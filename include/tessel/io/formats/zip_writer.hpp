// Writes a zip archive. It always uses zip64, so that large archives need no separate code path.
#pragma once

#include <tessel/io/atomic_file.hpp>
#include <tessel/io/formats/zip.hpp>

#include <span>
#include <string>
#include <vector>

namespace tessel::detail::zip {

class writer {
public:
    writer(const std::filesystem::path& path, const compression& codec)
        : name_(path_text(path)), file_(path), codec_(codec) {}

    /// Adds the member that holds `head`, then `body`.
    TESSEL_RARE void add(const std::string& name, std::span<const std::byte> head,
                         std::span<const std::byte> body) {
        check_limit(name_, name.size(), "bytes in a name", 0xffff);
        checksum sum;
        sum.add(head);
        sum.add(body);
        const bool packs = codec_.packer != nullptr;
        const u64 bytes = head.size() + body.size();
        const u64 offset = written_;
        // The compressed size is not known in advance, so it goes in a descriptor after the data.
        const auto fields = [&](u32 crc, u16 extra_bytes) {
            const u16 flags = utf8_name | (packs ? sizes_follow : 0);
            return packed_numbers(version, flags, packs ? deflated : stored, midnight, first_day,
                                  crc, see_zip64, see_zip64, u16(name.size()), extra_bytes);
        };
        const u64 known = packs ? 0 : bytes;
        write(concat(local_header, fields(packs ? 0 : sum.value(), 20), name,
                     packed_numbers(zip64_field, u16{16}, known, known)));
        const u64 start = written_;
        if (packs) {
            const auto packer = codec_.packer();
            pack(*packer, head, false);
            pack(*packer, body, true);
        } else {
            write(head);
            write(body);
        }
        const u64 packed = written_ - start;
        if (packs) write(concat(data_descriptor, packed_numbers(sum.value(), packed, bytes)));
        // No comment, the first disk, and no attributes.
        directory_ += concat(directory_header, packed_numbers(version), fields(sum.value(), 28),
                             packed_numbers(u16{}, u16{}, u16{}, u32{}, see_zip64), name,
                             packed_numbers(zip64_field, u16{24}, bytes, packed, offset));
        ++count_;
    }

    TESSEL_RARE void commit(const std::string& comment) {
        check_limit(name_, comment.size(), "bytes of metadata", max_comment_bytes);
        check_limit(name_, directory_.size(), "bytes of directory", file_limits::header_bytes);
        const u64 offset = written_;
        const u64 size = directory_.size();
        write(directory_);
        // NumPy recognises an empty archive only if it starts with the plain end record.
        if (count_ > 0) {
            write(concat(end_record64,
                         packed_numbers(u64{44}, version, version, u32{}, u32{}, count_, count_,
                                        size, offset),
                         end_locator64, packed_numbers(u32{}, offset + size, u32{1})));
        }
        const auto count = u16(std::min<u64>(count_, 0xffff));
        write(concat(end_record,
                     packed_numbers(u16{}, u16{}, count, count, u32(size),
                                    u32(std::min<u64>(offset, see_zip64)), u16(comment.size())),
                     comment));
        file_.commit();
    }

private:
    static constexpr u16 version = 45;
    static constexpr u16 sizes_follow = 1 << 3;
    static constexpr u16 utf8_name = 1 << 11;
    // Every member is dated 1 January 1980, so that the same arrays always give the same bytes.
    static constexpr u16 midnight = 0;
    static constexpr u16 first_day = 1 << 5 | 1;

    void write(std::span<const std::byte> bytes) {
        file_.write(bytes.data(), bytes.size());
        written_ += bytes.size();
    }

    void write(const std::string& text) { write(std::as_bytes(std::span(text))); }

    void pack(filter& packer, std::span<const std::byte> in, bool last) {
        buffer_.resize(1 << 18);
        for (auto reached = filter::state::running;
             last ? reached != filter::state::ended : !in.empty();) {
            std::span<std::byte> room = buffer_;
            reached = packer.run(in, room, last);
            if (reached == filter::state::damaged) fail<io_error>(name_, "compression failed");
            write(std::span(buffer_).first(buffer_.size() - room.size()));
        }
    }

    std::string name_;
    atomic_file file_;
    compression codec_;
    std::string directory_;
    std::vector<std::byte> buffer_;
    u64 written_ = 0;
    u64 count_ = 0;
};

} // namespace tessel::detail::zip
