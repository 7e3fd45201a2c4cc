// Fetches an elementwise program's next tile while the interpreter works on the present one. Only
// the first and last steps of a program touch memory, so memory would otherwise idle during the
// others.
#pragma once

#include <tessel/backend/cpu/launch/tile_copy.hpp>
#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/backend/shared/programs/program_launch.hpp>

#include <cstdlib>

namespace tessel::detail::host::inline TESSEL_BUILD {

class tile_prefetcher {
public:
    /// It follows the operands that are too large for the L2 cache, and whose tiles are one run of
    /// cache lines. Their next tile is fetched in a part for each of the program's functions.
    tile_prefetcher(const program_launch& launch, tile_shape shape) {
        constexpr index_t cached_bytes = 1 << 20;
        const iteration_space& space = launch.space;
        int parts = 0;
        for (int i = 0; i < launch.code.step_count; ++i)
            parts += launch.code.steps[i].function <= scalar_fn::cast ? 1 : 0;
        if (parts + (launch.reduces ? 1 : 0) < 2) return; // the processor's own prefetcher keeps up
        for (int k = 0; k < space.operand_count; ++k) {
            const index_t step = space.axes[0].strides[k];
            const index_t row_bytes = step * shape.columns;
            index_t reach = 0;
            for (int axis = 0; axis < space.rank; ++axis)
                reach += std::abs(space.axes[axis].strides[k]) * (space.axes[axis].extent - 1);
            const bool is_one_run = step > 0 && step <= cache_line &&
                                    (shape.rows == 1 || space.axes[1].strides[k] == row_bytes);
            if (!is_one_run || reach < cached_bytes || space.data[k] == nullptr) continue;
            streams_[count_++] = {k, space.data[k], 0,
                                  round_up(ceil_div(row_bytes * shape.rows, parts), cache_line)};
        }
    }

    bool is_active() const { return count_ > 0; }

    /// `offsets` are those of the next tile.
    void aim(const index_t* offsets) {
        for (int i = 0; i < count_; ++i) streams_[i].offset = offsets[streams_[i].operand];
    }

    void fetch_part() {
        for (int i = 0; i < count_; ++i) {
            stream& s = streams_[i];
            for (index_t done = 0; done < s.part_bytes; done += cache_line)
                prefetch<cache::l2>(s.data, s.offset + done);
            s.offset += s.part_bytes;
        }
    }

private:
    struct stream {
        int operand;
        const std::byte* data;
        index_t offset;
        index_t part_bytes;
    };

    stream streams_[iteration_space::most_operands];
    int count_ = 0;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
