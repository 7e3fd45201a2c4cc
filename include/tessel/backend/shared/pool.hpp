// A cache of memory blocks, so that a warmed-up program never asks the system for memory.
#pragma once

#include <tessel/backend/shared/device.hpp>
#include <tessel/core/error.hpp>

#include <cstddef>
#include <map>
#include <mutex>
#include <utility>

namespace tessel::detail {

/// `Source` gives `allocate` (null on failure), `free`, `can_free`, `name`, and the `ticket` that
/// says which work a released block still waits for.
template <class Source>
class pool {
public:
    struct block {
        void* data = nullptr;
        std::size_t used = 0;
        typename Source::ticket ticket;
    };
    // A block travels as a map node, so giving it back allocates nothing and cannot fail.
    using lease = typename std::multimap<std::size_t, block>::node_type;

    explicit pool(Source source = {}) : source_(std::move(source)) {}

    /// A block of at least `bytes`: an idle one whose ticket is `usable`, or a new one.
    template <class Usable>
    lease acquire(std::size_t bytes, Usable usable) {
        bytes = (bytes + granule - 1) / granule * granule;
        const std::lock_guard lock(mutex_);
        auto fit = idle_.lower_bound(bytes);
        const auto too_large = idle_.upper_bound(bytes + bytes / 4);
        while (fit != too_large && !usable(fit->second.ticket)) ++fit;
        lease taken = fit != too_large ? idle_.extract(fit) : grow(bytes);
        taken.mapped().used = bytes;
        statistics_.used += bytes;
        if (statistics_.used > statistics_.peak) statistics_.peak = statistics_.used;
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
    static constexpr std::size_t granule = 256;
    static constexpr std::size_t idle_allowance = std::size_t{256} << 20;

    lease grow(std::size_t bytes) {
        lease fresh = idle_.extract(idle_.emplace(bytes, block{}));
        // Sizes that never recur would otherwise pile up without bound.
        const bool hoarding = statistics_.reserved > 2 * statistics_.peak + idle_allowance;
        void* data = hoarding ? nullptr : try_allocate(bytes);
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

    bool within_limit(std::size_t bytes) const {
        return bytes <= statistics_.limit && statistics_.reserved <= statistics_.limit - bytes;
    }

    void* try_allocate(std::size_t bytes) {
        return within_limit(bytes) ? source_.allocate(bytes) : nullptr;
    }

    void free_idle() noexcept {
        if (!source_.can_free()) return;
        for (auto& [capacity, idle] : idle_) {
            source_.free(idle.data, capacity, idle.ticket);
            statistics_.reserved -= capacity;
        }
        idle_.clear();
    }

    Source source_;
    std::mutex mutex_;
    std::multimap<std::size_t, block> idle_; // by capacity
    memory_statistics statistics_;
};

/// Pools are never destroyed, as global tensors may outlive any other static object. This gives
/// back what they cache when the module unloads.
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
