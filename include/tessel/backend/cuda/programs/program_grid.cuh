// How the elements of an elementwise program are shared among a GPU's threads.
#pragma once

#include <tessel/backend/cuda/launch/divisor.cuh>
#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/cuda/programs/packs.cuh>
#include <tessel/backend/shared/programs/program_launch.hpp>

#include <algorithm>
#include <bit>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// The work is a list of items, each a pack along the space's first axis. They are numbered with
/// the reduced axes moving fastest, so `reduced_items` in a row add up to one pack of the output.
struct program_grid {
    struct operand {
        std::byte* data;
        index_t element_stride;    // within a pack
        index_t strides[max_rank]; // between items
    };

    int width;
    int rank = 0;
    divisor extents[max_rank];
    operand operands[iteration_space::most_operands];
    small_dtype types[iteration_space::most_operands];
    index_t kept_items = 1;
    index_t reduced_items = 1;

    // The last pack along the first axis may not be full.
    divisor items_per_pack;
    divisor packs_per_row;
    index_t row_length;

    // A block is a grid of threads, with neighbours along the first axis so that loads coalesce.
    bool packs_are_reduced;
    int threads;
    int reduced_threads; // both are powers of two

    explicit program_grid(const program_launch& launch)
        : width(width_for(launch)), row_length(launch.space.axes[0].extent),
          packs_are_reduced(launch.space.is_reduced(0)) {
        const iteration_space& space = launch.space;
        for (int k = 0; k < space.operand_count; ++k) {
            operands[k] = {space.data[k], space.axes[0].strides[k], {}};
            types[k] = space.types[k];
        }
        for (const bool reduced : {true, false}) {
            for (int axis = 0; axis < space.rank; ++axis) {
                if (space.is_reduced(axis) == reduced) add_axis(space, axis);
            }
        }
        arrange_block(launch.code.register_count);
    }

    index_t blocks() const { return ceil_div(kept_items, threads / reduced_threads); }

    /// Whether each of the operand's packs is 16 aligned bytes in a row.
    bool has_whole_packs(int k) const {
        constexpr index_t bytes = sizeof(program_pack);
        const auto size = static_cast<index_t>(size_of(types[k]));
        bool is_whole = size * width == bytes && operands[k].element_stride == size &&
                        row_length % width == 0 &&
                        reinterpret_cast<std::uintptr_t>(operands[k].data) % bytes == 0;
        for (int axis = 0; axis < rank; ++axis)
            is_whole = is_whole && operands[k].strides[axis] % bytes == 0;
        return is_whole;
    }

    __device__ pack_place place(int k, index_t item, int count) const {
        index_t offset = 0;
#pragma unroll 1
        for (int axis = 0; axis + 1 < rank; ++axis)
            offset += extents[axis].divide(item) * operands[k].strides[axis];
        return {operands[k].data + offset + item * operands[k].strides[rank - 1],
                operands[k].element_stride, count};
    }

    __device__ int elements_in(index_t item) const {
        if ((row_length & (width - 1)) == 0) return width;
        items_per_pack.divide(item);
        const index_t left = row_length - packs_per_row.divide(item) * width;
        return left < width ? static_cast<int>(left) : width;
    }

private:
    static int width_for(const program_launch& launch) {
        for (int i = 0; i < launch.code.step_count; ++i) {
            if (is_complex(launch.code.steps[i].type)) return 1;
        }
        for (int k = 0; k < launch.code.result_count; ++k) {
            if (is_complex(launch.space.types[k])) return 1;
        }
        return launch.code.widest_lane > 4 ? 2 : 4;
    }

    void add_axis(const iteration_space& space, int axis) {
        const index_t step = axis == 0 ? width : 1;
        const index_t extent = ceil_div(space.axes[axis].extent, step);
        if (axis == 0) {
            items_per_pack = divisor(kept_items * reduced_items);
            packs_per_row = divisor(extent);
        } else if (extent == 1) {
            return;
        }
        for (int k = 0; k < space.operand_count; ++k)
            operands[k].strides[rank] = step * space.axes[axis].strides[k];
        extents[rank++] = divisor(extent);
        (space.is_reduced(axis) ? reduced_items : kept_items) *= extent;
    }

    void arrange_block(int registers) {
        const auto power_of_two = [](index_t most) {
            return static_cast<int>(
                std::bit_floor<std::uint64_t>(std::clamp<index_t>(most, 1, 256)));
        };
        constexpr index_t shared_bytes = 48 << 10; // every GPU gives this much without being asked
        threads = power_of_two(shared_bytes / (registers * index_t{sizeof(program_pack)}));
        // Threads cost barriers to combine, so each first takes a few items by itself.
        const int wanted = power_of_two(std::max(
            reduced_items / 4, std::min<index_t>(reduced_items, packs_are_reduced ? 2 : 1)));
        const int across =
            packs_are_reduced ? 1 : std::min(warp_size, power_of_two(2 * kept_items - 1));
        reduced_threads = std::min(wanted, threads / across);
    }
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
