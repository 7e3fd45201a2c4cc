// The kernel that interprets an elementwise program, and reduces its result if asked. All threads
// run the same step at the same time, so its switches do not diverge. The program's registers lie
// in shared memory: a thread's own registers cannot be indexed, and an array would go to local
// memory.
#pragma once

#include <tessel/backend/cuda/programs/program_grid.cuh>

#include <algorithm>
#include <span>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Decoding a step in full takes longer than the commonest steps do, so those are marked.
enum class shortcut : std::uint8_t { multiply, add, subtract, load_whole, constant, none };

/// A `register_program::step` with its shortcut.
struct alignas(8) kernel_step {
    shortcut kind;
    scalar_fn function;
    small_dtype lane;
    small_dtype type;
    std::uint8_t target;
    std::uint8_t arguments[3];
};

/// The type of the arithmetic that has shortcuts, which fills a pack.
template <int Width>
using usual_lane =
    std::conditional_t<Width == 4, float, std::conditional_t<Width == 2, double, complex128>>;

struct program_parameters {
    explicit program_parameters(const program_launch& launch)
        : grid(launch), reduces(launch.reduces), segment_stride(launch.reduction.segment_stride),
          step_count(launch.code.step_count), result_count(launch.code.result_count) {
        const register_program& code = launch.code;
        for (int i = 0; i < step_count; ++i) {
            const register_program::step& step = code.steps[i];
            const auto [a, b, c] = step.arguments;
            steps[i] = {shortcut_for(step), step.function, step.lane,
                        step.type,          step.target,   {a, b, c}};
            if (step.function == scalar_fn::constant)
                constants[a] = repeated(code.constants[a], step.lane);
        }
        for (int k = 0; k < result_count; ++k) {
            results[k] = code.results[k];
            stores_whole[k] =
                !reduces && grid.types[k] == results[k].lane && grid.has_whole_packs(k);
        }
        if (!reduces) return;
        kind = launch.reduction.kind;
        neutral = repeated(launch.reduction.neutral, results[0].lane);
    }

    program_grid grid;
    bool reduces;
    reduction_kind kind = {};
    program_pack neutral = {};
    index_t segment_stride;
    int step_count;
    int result_count;
    register_program::result results[program::most_outputs];
    bool stores_whole[program::most_outputs];
    program_pack constants[program::most_constants];
    kernel_step steps[register_program::most_steps];

private:
    shortcut shortcut_for(const register_program::step& step) const {
        const dtype usual = grid.width == 4   ? dtype::f32
                            : grid.width == 2 ? dtype::f64
                                              : dtype::c128;
        if (step.function == scalar_fn::constant) return shortcut::constant;
        if (step.function == scalar_fn::input && step.lane == step.type &&
            grid.has_whole_packs(step.arguments[0]))
            return shortcut::load_whole;
        if (step.lane != usual) return shortcut::none;
        switch (step.function) {
        case scalar_fn::multiply: return shortcut::multiply;
        case scalar_fn::add: return shortcut::add;
        case scalar_fn::subtract: return shortcut::subtract;
        default: return shortcut::none;
        }
    }
};

static_assert(sizeof(program_parameters) <= 4096, "a kernel's parameters have at most 4 KiB");

/// The calling thread's part of one of the program's registers.
__device__ __forceinline__ program_pack& program_register(int number) {
    extern __shared__ program_pack program_registers[];
    return program_registers[number * blockDim.x + threadIdx.x];
}

template <int Width>
__device__ __forceinline__ program_pack run_in_full(const program_grid& grid,
                                                    const kernel_step& step, index_t item,
                                                    int count) {
    if (step.function < scalar_fn::cast) {
        return apply_step<Width>(step.function, step.lane, step.type,
                                 [&](int k) { return program_register(step.arguments[k]); });
    }
    program_pack pack{};
    if (step.function == scalar_fn::cast) {
        pack = convert_pack<Width>(program_register(step.arguments[0]), step.lane, step.type);
    } else if (const pack_place place = grid.place(step.arguments[0], item, count);
               step.function == scalar_fn::input) {
        move_pack<Width, false>(pack, place, step.type);
    } else {
        const auto first = reinterpret_cast<index_t>(place.first); // a position's data is null
        pack = pack_of<Width>([&](int i) { return first + i * place.stride; });
    }
    return step.lane == step.type && step.function != scalar_fn::cast
               ? pack
               : widen_pack<Width>(pack, step.type);
}

template <int Width>
__device__ __forceinline__ program_pack run_step(const program_parameters& p,
                                                 const kernel_step& step, index_t item, int count) {
    using T = usual_lane<Width>;
    if (step.kind <= shortcut::subtract) {
        const program_pack a = program_register(step.arguments[0]);
        const program_pack b = program_register(step.arguments[1]);
        if (step.kind == shortcut::multiply)
            return apply_to<scalar_fn::multiply, T, Width>(a, b, b, step.type);
        if (step.kind == shortcut::add)
            return apply_to<scalar_fn::add, T, Width>(a, b, b, step.type);
        return apply_to<scalar_fn::subtract, T, Width>(a, b, b, step.type);
    }
    if (step.kind == shortcut::constant) return p.constants[step.arguments[0]];
    if (step.kind == shortcut::none) return run_in_full<Width>(p.grid, step, item, count);
    program_pack pack;
    move_word<uint4, false>(pack, 0, p.grid.place(step.arguments[0], item, count).first);
    return pack;
}

template <int Width>
__device__ __forceinline__ void store_result(const program_parameters& p, int k,
                                             const pack_place& place, program_pack pack) {
    if (p.stores_whole[k]) return move_word<uint4, true>(pack, 0, place.first);
    const dtype lane = p.results[k].lane;
    const dtype type = p.grid.types[k];
    if (lane != type) pack = convert_pack<Width>(pack, lane, type);
    move_pack<Width, true>(pack, place, type);
}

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
__global__ void __launch_bounds__(256, 3)
    program_kernel(TESSEL_GRID_CONSTANT program_parameters p) {
    const program_grid& grid = p.grid;
    const dtype lane = p.results[0].lane;

    // The thread's column is its output, and its rank is its place among those that share that one.
    const int across = grid.threads >> (__ffs(grid.reduced_threads) - 1);
    const int inner_count = grid.packs_are_reduced ? grid.reduced_threads : across;
    const int inner = static_cast<int>(threadIdx.x) & (inner_count - 1);
    const int outer = static_cast<int>(threadIdx.x) >> (__ffs(inner_count) - 1);
    const int rank = grid.packs_are_reduced ? inner : outer;
    const int column = grid.packs_are_reduced ? outer : inner;
    const int distance = grid.packs_are_reduced ? 1 : across;
    const index_t first = index_t{blockIdx.y} * grid.reduced_threads + rank;
    const index_t step = index_t{gridDim.y} * grid.reduced_threads;

    for (index_t base = index_t{blockIdx.x} * across; base < grid.kept_items;
         base += index_t{gridDim.x} * across) {
        const bool has_output = base + column < grid.kept_items;
        const index_t origin = (base + column) * grid.reduced_items;
        program_pack total = p.neutral;
        for (index_t i = first; has_output && i < grid.reduced_items; i += step) {
            const int count = grid.elements_in(origin + i);
            for (const kernel_step* next = p.steps; next != p.steps + p.step_count; ++next)
                program_register(next->target) = run_step<Width>(p, *next, origin + i, count);
            if (p.reduces)
                total = accumulate<Width>(p.kind, lane, total,
                                          program_register(p.results[0].source), count);
        }
        if (p.reduces) {
            total = combine_threads<Width>(p.kind, lane, total, &program_register(0), rank,
                                           grid.reduced_threads, distance);
            if (grid.packs_are_reduced) total = fold<Width>(p.kind, lane, total);
        }
        if (!has_output || rank != 0) continue;
        const int count = grid.packs_are_reduced ? 1 : grid.elements_in(origin);
        for (int k = 0; k < p.result_count; ++k) {
            pack_place place = grid.place(k, origin, count);
            place.first += blockIdx.y * p.segment_stride;
            store_result<Width>(p, k, place,
                                p.reduces ? total : program_register(p.results[k].source));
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
    const program_parameters p(launch);
    const auto kernel = p.grid.width == 4   ? program_kernel<4>
                        : p.grid.width == 2 ? program_kernel<2>
                                            : program_kernel<1>;
    // Once the device is well filled, a block takes several turns, which spreads the cost of its
    // start.
    const index_t filled = 16 * q.context().info.processors;
    const dim3 blocks(
        grid_size(q, std::min(p.grid.blocks(), std::max(filled, p.grid.blocks() / 8))),
        static_cast<unsigned>(launch.reduction.segments));
    launch_kernel(q, kernel, blocks, p.grid.threads,
                  sizeof(program_pack) * p.grid.threads * launch.code.register_count, p);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
