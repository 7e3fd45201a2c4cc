// The memory of a graph's temporaries.
//
// A graph records addresses, so every byte that a temporary has had stays with the graph. The arena
// therefore tries to touch as few bytes as it can. It reuses the blocks of dropped temporaries.
// When none is large enough, it extends one into the free memory beside it, and it leaves room for
// that by starting at the two ends of a large free block.
#pragma once

#include <tessel/backend/shared/memory/pool.hpp>

#include <algorithm>
#include <mutex>

namespace tessel::detail {

/// All of an arena's blocks, free or lent, count as in use in its pool.
class TESSEL_PER_ISA graph_arena {
public:
    explicit graph_arena(pool& home) : pool_(home) {}
    graph_arena(const graph_arena&) = delete;
    graph_arena& operator=(const graph_arena&) = delete;
    ~graph_arena();

    /// A block from the bytes that the arena has already, or null.
    memory_block* reuse(std::size_t bytes, stream_order* order);
    /// A block for which the arena takes more from its pool.
    memory_block& extend(std::size_t bytes, stream_order* order);
    void release(memory_block& block, stream_set users) noexcept;

    /// All that the arena has taken from its pool.
    std::size_t size() const { return size_; }

private:
    enum class end : bool { low, high };

    // A new segment is this large if the budget allows. What the graph leaves stays in the pool.
    static constexpr std::size_t least_headroom = std::size_t{32} << 20;
    static constexpr std::size_t headroom_factor = 16;
    // Looking at more blocks than this would make a capture's time grow faster than its length.
    static constexpr int most_candidates = 16;

    std::size_t padded(std::size_t bytes) const {
        return pool::rounded(bytes) + pool_.gap_after(bytes);
    }

    memory_block* extend_free_block(std::size_t size, const stream_order* order);
    memory_block* roomiest_block(std::size_t size, const stream_order* order) const;
    memory_block& take(memory_block& block, std::size_t size, end from);

    pool& pool_;
    free_list free_;
    std::size_t size_ = 0;
    const std::byte* low_end_ = nullptr; // where the blocks that grow upwards have got to
    const std::byte* high_end_ = nullptr;
};

#if TESSEL_DEFINES(RUNTIME)

TESSEL_ONCE graph_arena::~graph_arena() {
    while (true) {
        std::unique_lock lock(pool_.mutex_);
        memory_block* const block = free_.best_fit(0);
        if (block == nullptr) return;
        free_.remove(*block).used = block->size;
        lock.unlock();
        pool_.release(*block, 0);
    }
}

TESSEL_ONCE memory_block* graph_arena::reuse(std::size_t bytes, stream_order* order) {
    const std::size_t size = padded(bytes);
    pool::lock_type lock(pool_.mutex_);
    memory_block* const block = free_.best_fit(pool::rounded(bytes));
    if (block == nullptr || !pool_.claim(*block, order, lock)) return nullptr;
    if (block->size > size) free_.insert_merged(pool_.spares_.split(*block, size), pool_.spares_);
    block->used = block->size;
    return block;
}

TESSEL_ONCE memory_block& graph_arena::extend(std::size_t bytes, stream_order* order) {
    const std::size_t size = padded(bytes);
    pool::lock_type lock(pool_.mutex_);
    pool_.list_latest();
    if (memory_block* extended = extend_free_block(size, order)) return *extended;

    memory_block* room = roomiest_block(size, order);
    if (room == nullptr || !pool_.claim(*room, order, lock)) {
        const std::size_t headroom = std::min(std::max(least_headroom, headroom_factor * size),
                                              pool_.splitting_allowance(size));
        room = &pool_.grow(pool::rounded(bytes), size + pool::rounded(headroom), order, lock);
    }
    // In a chain of layers two temporaries are alive at a time. With one at each end, both can
    // grow.
    const bool high_end_is_unused = room->data == low_end_ && room->data + room->size != high_end_;
    memory_block& block = take(*room, size, high_end_is_unused ? end::high : end::low);
    block.used = block.size;
    return block;
}

TESSEL_ONCE void graph_arena::release(memory_block& block, stream_set users) noexcept {
    const std::lock_guard lock(pool_.mutex_);
    block.users |= users;
    free_.insert_merged(block, pool_.spares_);
}

/// Finds the arena's largest free block that has the missing bytes beside it in the pool.
inline memory_block* graph_arena::extend_free_block(std::size_t size, const stream_order* order) {
    pool_.spares_.prepare();
    const auto needs_no_wait = [order](memory_block* block) {
        return order == nullptr || !order->must_wait_for(block->users);
    };
    auto next = free_.first_fit(size);
    for (int tried = 0; tried < most_candidates && next != free_.blocks().begin(); ++tried) {
        memory_block& own = *(--next)->second;
        const std::size_t missing = size - own.size;
        for (memory_block* beside : {own.after, own.before}) {
            if (!pool_.large_.holds(beside) || beside->size < missing) continue;
            if (!needs_no_wait(beside) || !needs_no_wait(&own)) continue;
            const end from = beside == own.after ? end::low : end::high;
            memory_block& added = take(pool_.large_.remove(*beside), missing, from);
            free_.remove(own);
            memory_block& first = from == end::low ? own : added;
            pool_.spares_.merge_with_next(first);
            first.used = first.size;
            return &first;
        }
    }
    return nullptr;
}

/// The pool's largest free block that the budget allows a graph to hold on to, or null.
inline memory_block* graph_arena::roomiest_block(std::size_t size,
                                                 const stream_order* order) const {
    const std::size_t largest_idle = size + std::max(size / 8, pool_.splitting_allowance(size));
    const free_list& list = pool_.large_;
    const auto smallest = list.first_fit(size);
    for (auto next = list.blocks().end(); next != smallest;) {
        memory_block& block = *(--next)->second;
        if (block.is_whole_segment() && block.size > largest_idle) continue;
        if (order == nullptr || order->prefers(block.users) || !block.is_whole_segment())
            return &block;
    }
    return nullptr;
}

/// Keeps `size` bytes at one end of a claimed block, and gives the rest back to the pool.
inline memory_block& graph_arena::take(memory_block& block, std::size_t size, end from) {
    memory_block* kept = &block;
    if (block.size > size) {
        memory_block* rest =
            &pool_.spares_.split(block, from == end::low ? size : block.size - size);
        if (from == end::high) std::swap(kept, rest);
        pool_.list_of(*rest).insert_merged(*rest, pool_.spares_);
    }
    if (from == end::low) low_end_ = kept->data + kept->size;
    if (from == end::high) high_end_ = kept->data;
    size_ += kept->size;
    pool_.count_as_used(kept->size);
    return *kept;
}

#endif

} // namespace tessel::detail
