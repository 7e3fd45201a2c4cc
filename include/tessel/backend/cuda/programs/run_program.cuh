// The kernel that interprets an elementwise program, and reduces its result if asked. All threads
// run the same step at the same time, so its switches do not diverge. The program's registers lie
// in shared memory: a thread's own registers cannot be indexed, and an array would go to local
// memory.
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
    int reduced_threads;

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

    __device__ pack_place place(int k, index_t item, int count) const {
        index_t offset = 0;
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

struct program_parameters {
    register_program code;
    program_grid grid;
    bool reduces;
    program_reduction reduction;
};

static_assert(sizeof(program_parameters) <= 4096, "a kernel's parameters have at most 4 KiB");

template <int Width>
class program_thread {
public:
    __device__ program_thread(const program_parameters& parameters, program_pack* shared)
        : code_(parameters.code), grid_(parameters.grid), registers_(shared + threadIdx.x) {}

    __device__ program_pack& at(int number) const { return registers_[number * blockDim.x]; }

    __device__ __forceinline__ void run(index_t item, int count) const {
        for (int i = 0; i < code_.step_count; ++i) {
            const register_program::step step = code_.steps[i];
            at(step.target) = step.function < scalar_fn::cast
                                  ? apply_step<Width>(
                                        step, [&](int k) { return at(step.arguments[k]); })
                                  : move_or_convert(step, item, count);
        }
    }

    __device__ __forceinline__ void store(int output, const pack_place& place,
                                          program_pack pack) const {
        const dtype lane = code_.results[output].lane;
        const dtype type = grid_.types[output];
        if (lane != type) pack = convert_pack<Width>(pack, lane, type);
        move_pack<Width, true>(pack, place, type);
    }

private:
    __device__ __forceinline__ program_pack move_or_convert(const register_program::step& step,
                                                            index_t item, int count) const {
        const int source = step.arguments[0];
        if (step.function == scalar_fn::constant)
            return repeated<Width>(code_.constants[source], step.lane);
        program_pack pack{};
        if (step.function == scalar_fn::cast) {
            pack = convert_pack<Width>(at(source), step.lane, step.type);
        } else if (const pack_place place = grid_.place(source, item, count);
                   step.function == scalar_fn::input) {
            move_pack<Width, false>(pack, place, step.type);
        } else {
            const auto first = reinterpret_cast<index_t>(place.first); // a position's data is null
            pack = pack_of<Width>([&](int i) { return first + i * place.stride; });
        }
        return widen_pack<Width>(pack, step.type);
    }

    const register_program& code_;
    const program_grid& grid_;
    program_pack* registers_;
};

/// Combines `total` over the `count` threads that lie `distance` apart. The first gets the result.
template <int Width>
__device__ __forceinline__ program_pack combine_threads(reduction_kind kind, dtype lane,
                                                        program_pack total, program_pack* own,
                                                        int rank, int count, int distance) {
    for (int half = count / 2; half > 0; half /= 2) {
        *own = total;
        __syncthreads();
        if (rank < half) total = accumulate<Width>(kind, lane, total, own[half * distance], Width);
        __syncthreads();
    }
    return total;
}

/// A map is the reduction of one item for each output, so that the functions are compiled once.
template <int Width>
__global__ void __launch_bounds__(256) program_kernel(TESSEL_GRID_CONSTANT program_parameters p) {
    extern __shared__ program_pack program_registers[];
    const program_grid& grid = p.grid;
    const program_thread<Width> thread(p, program_registers);
    const dtype lane = p.code.results[0].lane;

    const int across = grid.threads / grid.reduced_threads;
    const int distance = grid.packs_are_reduced ? 1 : across;
    const int rank = static_cast<int>(threadIdx.x) / distance % grid.reduced_threads;
    const int column = static_cast<int>(threadIdx.x) /
                       (grid.packs_are_reduced ? grid.reduced_threads : 1) % across;
    const index_t first = index_t{blockIdx.y} * grid.reduced_threads + rank;
    const index_t step = index_t{gridDim.y} * grid.reduced_threads;

    for (index_t base = index_t{blockIdx.x} * across; base < grid.kept_items;
         base += index_t{gridDim.x} * across) {
        const bool has_output = base + column < grid.kept_items;
        const index_t origin = (base + column) * grid.reduced_items;
        program_pack total =
            p.reduces ? repeated<Width>(p.reduction.neutral, lane) : program_pack{};
        for (index_t i = first; has_output && i < grid.reduced_items; i += step) {
            const int count = grid.elements_in(origin + i);
            thread.run(origin + i, count);
            if (p.reduces)
                total = accumulate<Width>(p.reduction.kind, lane, total,
                                          thread.at(p.code.results[0].source), count);
        }
        if (p.reduces) {
            total = combine_threads<Width>(p.reduction.kind, lane, total, &thread.at(0), rank,
                                           grid.reduced_threads, distance);
            if (grid.packs_are_reduced) total = fold<Width>(p.reduction.kind, lane, total);
        }
        if (!has_output || rank != 0) continue;
        const int count = grid.packs_are_reduced ? 1 : grid.elements_in(origin);
        for (int k = 0; k < p.code.result_count; ++k) {
            pack_place place = grid.place(k, origin, count);
            place.first += blockIdx.y * p.reduction.segment_stride;
            thread.store(k, place, p.reduces ? total : thread.at(p.code.results[k].source));
        }
    }
}

inline lowering_options lowering_for(const queue&, bool reduces) {
    return {.pins_leaves = false, .rounds_outputs = reduces};
}

/// It follows from the shape alone, so that the device does not change a sum.
inline index_t segments_for(const queue&, const program_launch& launch) {
    constexpr index_t enough_blocks = 1024;
    constexpr index_t least_items = 16; // for each thread
    const program_grid grid(launch);
    return std::max<index_t>(1,
                             std::min(enough_blocks / grid.blocks(),
                                      grid.reduced_items / (least_items * grid.reduced_threads)));
}

inline void run_program(queue& q, const program_launch& launch) {
    const program_parameters p{launch.code, program_grid(launch), launch.reduces, launch.reduction};
    const auto kernel = p.grid.width == 4   ? program_kernel<4>
                        : p.grid.width == 2 ? program_kernel<2>
                                            : program_kernel<1>;
    const dim3 blocks(grid_size(q, p.grid.blocks()), static_cast<unsigned>(p.reduction.segments));
    launch_kernel(q, kernel, blocks, p.grid.threads,
                  sizeof(program_pack) * p.grid.threads * p.code.register_count, p);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
