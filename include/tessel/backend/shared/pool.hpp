// A caching allocator. Released blocks are kept, sorted by size, and reused on a best-fit basis, so
// a warmed-up program never asks the system for memory.
#pragma once

#include <tessel/backend/shared/device.hpp>
#include <tessel/core/error.hpp>

#include <algorithm>
#include <cstddef>
#include <map>
#include <mutex>
#include <utility>

namespace tessel::detail {

/// `Source` provides `allocate` (null on failure), `free`, `can_free` and `name`. Its type `ticket`
/// records which queued work may still be using a released block.
template <class Source>
class pool {
public:
    struct block {
        void* data = nullptr;
        std::size_t used = 0;
        typename Source::ticket ticket;
    };
    // A block is lent out as a node of the map, so returning it allocates nothing and cannot fail.
    using lease = typename std::multimap<std::size_t, block>::node_type;

    explicit pool(Source source = {}) : source_(std::move(source)) {}

    /// Returns a block of at least `bytes`: an idle one whose ticket passes `usable`, or a new one.
    template <class Usable>
    lease acquire(std::size_t bytes, Usable usable) {
        bytes = (bytes + granule - 1) / granule * granule;
        const std::lock_guard lock(mutex_);
        auto fit = idle_.lower_bound(bytes);
        // Normally a block may be at most a quarter too large. Once the pool holds too much idle
        // memory, any block that is large enough is better than a new one.
        const auto end = holds_too_much_idle() ? idle_.end() : idle_.upper_bound(bytes + bytes / 4);
        while (fit != end && !usable(fit->second.ticket)) ++fit;
        lease taken = fit != end ? idle_.extract(fit) : grow(bytes);
        taken.mapped().used = bytes;
        statistics_.used += bytes;
        statistics_.peak = std::max(statistics_.peak, statistics_.used);
        most_used_ = std::max(most_used_, statistics_.used);
        return taken;
    }

    void release(lease returned) noexcept {
        const std::lock_guard lock(mutex_);
        statistics_.used -= returned.mapped().used;
        idle_.insert(std::move(returned));
    }

    void trim() noexcept {
        const std::lock_guard lock(mutex_);
        free_idle();
    }

    memory_statistics statistics() {
        const std::lock_guard lock(mutex_);
        return statistics_;
    }

    void reset_peak() {
        const std::lock_guard lock(mutex_);
        statistics_.peak = statistics_.used;
    }

    void set_limit(std::size_t bytes) {
        const std::lock_guard lock(mutex_);
        statistics_.limit = bytes;
        if (statistics_.reserved > bytes) free_idle();
    }

private:
    static constexpr std::size_t granule = 256; // cudaMalloc's alignment
    static constexpr std::size_t idle_allowance = std::size_t{256} << 20;

    TESSEL_RARE lease grow(std::size_t bytes) {
        lease fresh = idle_.extract(idle_.emplace(bytes, block{}));
        // If requests keep growing, the smaller idle blocks are never reused and would pile up.
        if (holds_too_much_idle()) free_idle(bytes);
        void* data = try_allocate(bytes);
        if (data == nullptr) {
            free_idle();
            data = try_allocate(bytes);
        }
        if (data == nullptr) {
            fail<out_of_memory>(
                source_.name(), "out of memory for ", bytes, " bytes, with ", statistics_.used,
                " in use",
                within_limit(bytes) ? "" : concat(" and a limit of ", statistics_.limit));
        }
        fresh.mapped().data = data;
        statistics_.reserved += bytes;
        ++statistics_.system_allocations;
        return fresh;
    }

    /// Whether the pool holds far more than the program has ever used at once.
    bool holds_too_much_idle() const {
        return statistics_.reserved > 2 * most_used_ + idle_allowance;
    }

    bool within_limit(std::size_t bytes) const {
        return bytes <= statistics_.limit && statistics_.reserved <= statistics_.limit - bytes;
    }

    void* try_allocate(std::size_t bytes) {
        return within_limit(bytes) ? source_.allocate(bytes) : nullptr;
    }

    /// Frees the idle blocks that are smaller than `bytes`.
    TESSEL_OUTLINE void free_idle(std::size_t bytes = no_limit) noexcept {
        if (!source_.can_free()) return;
        const auto end = idle_.lower_bound(bytes);
        for (auto idle = idle_.begin(); idle != end; idle = idle_.erase(idle)) {
            source_.free(idle->second.data, idle->first, idle->second.ticket);
            statistics_.reserved -= idle->first;
        }
    }

    Source source_;
    std::mutex mutex_;
    std::multimap<std::size_t, block> idle_; // by capacity
    memory_statistics statistics_;
    std::size_t most_used_ = 0; // the peak, never reset
};

/// A singleton that is never destroyed, because global tensors may outlive any other static object.
/// It only frees its cached memory when the module unloads.
template <class Owner>
class immortal {
public:
    immortal() = default;
    immortal(const immortal&) = delete;
    immortal& operator=(const immortal&) = delete;
    ~immortal() { instance().trim(); }

    static Owner& get() {
        Owner& owner = instance();
        static const immortal trims_at_exit;
        return owner;
    }

private:
    static Owner& instance() {
        static auto* const owner = new Owner;
        return *owner;
    }
};

} // namespace tessel::detail
