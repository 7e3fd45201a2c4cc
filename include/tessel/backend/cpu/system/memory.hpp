// Host memory for the pool.
#pragma once

#include <tessel/backend/shared/pool.hpp>

#include <cstddef>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace tessel::detail::host {

struct memory_source {
    struct ticket {}; // CPU work has finished by the time its memory is released

    static const char* name() { return "cpu"; }
    static bool can_free() { return true; }

    static void* allocate(std::size_t bytes) {
        void* data = ::operator new(bytes, alignment(bytes), std::nothrow);
#ifdef MADV_HUGEPAGE
        // Huge pages reduce TLB misses. Being physically contiguous, they also spread a block
        // evenly over the cache's sets.
        if (data != nullptr && bytes >= huge_page) madvise(data, bytes, MADV_HUGEPAGE);
#endif
        return data;
    }

    static void free(void* data, std::size_t bytes, ticket) noexcept {
        ::operator delete(data, alignment(bytes));
    }

private:
    static constexpr std::size_t huge_page = std::size_t{2} << 20;

    static std::align_val_t alignment(std::size_t bytes) {
        return std::align_val_t{bytes >= huge_page ? huge_page : 256};
    }
};

using memory_pool = pool<memory_source>;

} // namespace tessel::detail::host
