// A file's bytes in the address space, so that they are read only where they are used, and
// processes share them.
#pragma once

#include <tessel/io/file.hpp>

#include <cstddef>
#include <memory>
#include <span>

#if defined(__unix__) || defined(__APPLE__)
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace tessel::detail {

/// The bytes are read-only, and aligned at least as their offsets are. Where the system cannot map
/// files, they are a copy.
class mapped_file {
public:
    explicit mapped_file(const input_file& file) : size_(static_cast<std::size_t>(file.size())) {
        if (size_ != file.size()) file.refuse("it is too large for this address space");
        if (size_ > 0) data_ = map(file);
    }

    std::span<const std::byte> bytes() const { return {data_.get(), size_}; }

private:
    std::shared_ptr<std::byte> map(const input_file& file) const {
#if defined(__unix__) || defined(__APPLE__)
        const int handle = open(file.location().c_str(), O_RDONLY | O_CLOEXEC);
        if (handle < 0) file.refuse("cannot be read: ", last_system_error());
        struct stat status = {};
        const bool is_same =
            fstat(handle, &status) == 0 && static_cast<std::uint64_t>(status.st_size) == size_;
        void* const start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, handle, 0);
        const std::string problem = last_system_error();
        close(handle);
        if (start == MAP_FAILED) file.refuse("cannot be mapped: ", problem);
        std::shared_ptr<std::byte> mapping(static_cast<std::byte*>(start),
                                           [size = size_](std::byte* at) { munmap(at, size); });
        if (!is_same) file.refuse("the file has changed since its header was read");
        return mapping;
#else
        std::shared_ptr<std::byte> copy(static_cast<std::byte*>(::operator new(size_, page)),
                                        [](std::byte* at) { ::operator delete(at, page); });
        file.read(0, copy.get(), size_);
        return copy;
#endif
    }

    static constexpr std::align_val_t page{4096};

    std::size_t size_;
    std::shared_ptr<std::byte> data_;
};

} // namespace tessel::detail
