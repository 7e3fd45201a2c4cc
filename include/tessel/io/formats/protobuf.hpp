// Protocol Buffers' wire format. A message is a run of fields, each a number, a wire type and a
// payload. Files are read through a small window, so a field that is skipped costs no memory.
#pragma once

#include <tessel/io/file.hpp>

#include <cstring>
#include <span>
#include <vector>

namespace tessel::detail {

/// The bytes of a file, or borrowed ones in memory.
class protobuf_source {
public:
    explicit protobuf_source(std::shared_ptr<const input_file> file)
        : file_(std::move(file)), name_(file_->name()), size_(file_->size()) {}

    protobuf_source(std::span<const std::byte> bytes, std::string name)
        : name_(std::move(name)), size_(bytes.size()), window_(bytes) {}

    protobuf_source(const protobuf_source&) = delete;
    protobuf_source& operator=(const protobuf_source&) = delete;

    const std::shared_ptr<const input_file>& file() const { return file_; } ///< null for memory
    const std::string& name() const { return name_; }
    std::uint64_t size() const { return size_; }

    /// Copies bytes that the caller knows to exist.
    void read(std::uint64_t offset, void* to, std::size_t bytes) {
        if (bytes == 0) return;
        if (offset < window_start_ || offset + bytes > window_start_ + window_.size()) {
            if (bytes > window_bytes) return file_->read(offset, to, bytes);
            buffer_.resize(std::min<std::uint64_t>(window_bytes, size_ - offset));
            file_->read(offset, buffer_.data(), buffer_.size());
            window_ = buffer_;
            window_start_ = offset;
        }
        std::memcpy(to, window_.data() + (offset - window_start_), bytes);
    }

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<io_error>(name_, parts...);
    }

private:
    static constexpr std::size_t window_bytes = 16 << 10;

    std::shared_ptr<const input_file> file_;
    std::string name_;
    std::uint64_t size_;
    std::vector<std::byte> buffer_;
    std::span<const std::byte> window_;
    std::uint64_t window_start_ = 0;
};

/// A cursor over the fields of one message. Each accessor refuses a field of another wire type.
class protobuf_message {
public:
    struct place {
        std::uint64_t offset = 0;
        std::uint64_t size = 0;
    };

    explicit protobuf_message(protobuf_source& source)
        : protobuf_message(source, {0, source.size()}) {}

    protobuf_message(protobuf_source& source, place where)
        : source_(&source), next_(where.offset), end_(where.offset + where.size) {}

    /// Moves to the next field, and gives its number, or 0 at the end.
    std::uint64_t next() {
        if (next_ == end_) return 0;
        const std::uint64_t tag = take_varint();
        type_ = static_cast<wire_type>(tag & 7);
        switch (type_) {
        case wire_type::varint: varint_ = take_varint(); break;
        case wire_type::fixed64: take_payload(8); break;
        case wire_type::delimited: take_payload(take_varint()); break;
        case wire_type::fixed32: take_payload(4); break;
        default: refuse_damage();
        }
        if (tag >> 3 == 0) refuse_damage();
        return tag >> 3;
    }

    std::int64_t integer() const {
        expect(wire_type::varint);
        return static_cast<std::int64_t>(varint_);
    }

    /// Where the bytes of a string or of a nested message lie.
    place payload() const {
        expect(wire_type::delimited);
        return payload_;
    }

    protobuf_message message() const { return {*source_, payload()}; }

    std::string text() const {
        std::string bytes(payload().size, '\0');
        source_->read(payload_.offset, bytes.data(), bytes.size());
        return bytes;
    }

    /// Appends the items of a repeated field of varints, packed or not.
    void append_integers(std::vector<std::int64_t>& list) const {
        if (type_ != wire_type::delimited) return list.push_back(integer());
        for (protobuf_message items = message(); items.next_ != items.end_;)
            list.push_back(static_cast<std::int64_t>(items.take_varint()));
    }

    /// The same for floats or doubles.
    template <class T>
    void append_numbers(std::vector<T>& list) const {
        if (type_ == wire_type::varint || payload_.size % sizeof(T) != 0) refuse_damage();
        const std::size_t before = list.size();
        list.resize(before + payload_.size / sizeof(T));
        source_->read(payload_.offset, list.data() + before, payload_.size);
    }

private:
    enum class wire_type : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

    std::uint64_t take_varint() {
        std::uint64_t number = 0;
        for (int shift = 0; shift < 64; shift += 7) {
            if (next_ == end_) refuse_overrun();
            std::uint8_t byte = 0;
            source_->read(next_++, &byte, 1);
            number |= std::uint64_t{byte & 0x7fU} << shift;
            if (byte < 0x80) return number;
        }
        refuse_damage();
    }

    void take_payload(std::uint64_t size) {
        if (size > end_ - next_) refuse_overrun();
        payload_ = {next_, size};
        next_ += size;
    }

    void expect(wire_type type) const {
        if (type_ != type) refuse_damage();
    }

    [[noreturn]] void refuse_overrun() const {
        if (end_ != source_->size()) refuse_damage();
        source_->refuse("the file is truncated: it ends in a field, after ", end_, " bytes");
    }

    [[noreturn]] void refuse_damage() const {
        source_->refuse("the file is damaged: there is no valid field before byte ", next_);
    }

    protobuf_source* source_;
    std::uint64_t next_;
    std::uint64_t end_;
    wire_type type_ = wire_type::varint;
    std::uint64_t varint_ = 0;
    place payload_;
};

} // namespace tessel::detail
