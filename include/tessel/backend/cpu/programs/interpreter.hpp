// Interprets an elementwise program on one tile of elements at a time. A register holds a whole
// tile, so choosing a step's kernel costs little beside running it, and the tiles are small enough
// that the registers stay in the L1 cache.
#pragma once

#include <tessel/backend/cpu/programs/block_kernels.hpp>
#include <tessel/backend/cpu/programs/tile_prefetcher.hpp>
#include <tessel/backend/shared/programs/program_launch.hpp>

#include <algorithm>
#include <vector>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Where a tile lies in each operand, and its shape.
struct program_tile {
    index_t offsets[iteration_space::most_operands]; // in bytes
    tile_shape shape;
};

class interpreter {
public:
    /// The most elements in a tile. A multiple of every kernel's chunk.
    static index_t longest_tile(const register_program& code) {
        constexpr index_t longest_register = 8192;
        const index_t bytes =
            std::min(longest_register, index_t{stack_bytes} / (code.register_count + spares));
        return std::max(longest_chunk, bytes / code.widest_lane / longest_chunk * longest_chunk);
    }

    /// No tile will have more than `tile_length` elements.
    interpreter(const program_launch& launch, index_t tile_length)
        : code_(launch.code), space_(launch.space),
          register_bytes_(round_up(tile_length, longest_chunk) * code_.widest_lane) {
        const index_t bytes = register_bytes_ * (code_.register_count + spares);
        if (bytes > stack_bytes) heap_.resize(bytes);
        memory_ = heap_.empty() ? stack_ : heap_.data();
        for (int i = 0; i < code_.step_count; ++i)
            prepare(code_.steps[i], kernels_[i], round_up(tile_length, longest_chunk));
    }

    /// Runs the steps. A result goes straight to its output if `stores` allows it and the tile is
    /// contiguous there.
    void run(const program_tile& tile, bool stores, tile_prefetcher& ahead) {
        // A short tile that ends within a chunk is padded once, as it is loaded, and not by each
        // step.
        const index_t length = tile.shape.count();
        const bool pads =
            length % longest_chunk != 0 && length < 4 * longest_chunk && code_.step_count > 4;
        for (int i = 0; i < code_.step_count; ++i) {
            const register_program::step& step = code_.steps[i];
            if (step.function > scalar_fn::cast) {
                if (step.function != scalar_fn::constant) load(step, kernels_[i], tile, pads);
                continue;
            }
            ahead.fetch_part();
            const index_t count =
                pads ? (length + kernels_[i].chunk - 1) & -index_t{kernels_[i].chunk} : length;
            const bool is_stored = stores && !pads && step.output != register_program::no_output &&
                                   is_contiguous(step.output, tile, kernels_[i].result_size);
            std::byte* const target =
                is_stored ? block_of(step.output, tile).data : own(step.target);
            const auto argument = [&](int k) {
                return k < kernels_[i].arity ? values_[step.arguments[k]] : nullptr;
            };
            const std::byte* const arguments[] = {argument(0), argument(1), argument(2)};
            if (step.function == scalar_fn::cast && lane_type(step.type) != step.type) {
                kernels_[i](spare(0), arguments, count);
                find_widening(step.type)(target, {spare(0)}, count);
            } else {
                kernels_[i](target, arguments, count, step.type);
            }
            values_[step.target] = target;
        }
    }

    /// The values of an output after `run`, in the lane type of `register_program::results`.
    const std::byte* result(int output) const { return values_[code_.results[output].source]; }

    /// Converts `values` to the type of `output`, and writes them to `to`.
    void store(int output, const strided_block& to, tile_shape shape, const std::byte* values) {
        const dtype lane = code_.results[output].lane;
        const dtype type = space_.types[output];
        const auto size = static_cast<index_t>(size_of(type));
        const bool is_direct = is_dense(to, shape, size);
        if (lane != type) {
            std::byte* const converted = is_direct ? to.data : spare(0);
            find_conversion(type, lane)(converted, {values}, shape.count());
            values = converted;
        }
        if (!is_direct) {
            copy_block(to, dense_block(values, shape, size), shape, size);
        } else if (values != to.data) {
            std::memcpy(to.data, values, shape.count() * size);
        }
    }

    strided_block block_of(int operand, const program_tile& tile) const {
        return {space_.data[operand] + tile.offsets[operand], space_.axes[1].strides[operand],
                space_.axes[0].strides[operand]};
    }

    /// Memory for a tile, beside the registers. Number 0 is overwritten by `run` and `store`.
    std::byte* spare(int number) { return own(code_.register_count + number); }

private:
    static constexpr index_t longest_chunk = block_function::longest_chunk;
    static constexpr int spares = 3;
    static constexpr int stack_bytes = 48 << 10;

    /// The tile that a register has gathered from an input.
    struct gathered {
        index_t offset;
        tile_shape shape;
    };

    static bool is_dense(const strided_block& block, tile_shape shape, index_t size) {
        return (block.column_stride == size || shape.columns == 1) &&
               (block.row_stride == size * shape.columns || shape.rows == 1);
    }

    bool is_contiguous(int operand, const program_tile& tile, index_t size) const {
        return is_dense(block_of(operand, tile), tile.shape, size);
    }

    std::byte* own(int number) { return memory_ + number * register_bytes_; }

    void prepare(const register_program::step& step, block_function& kernel, index_t tile_length) {
        if (step.function < scalar_fn::cast) {
            kernel = find_function(step.function, step.lane);
        } else if (step.function == scalar_fn::cast) {
            kernel = find_conversion(step.type, step.lane);
        } else if (step.function == scalar_fn::constant) {
            fill_block(own(step.target), code_.constants[step.arguments[0]], tile_length,
                       size_of(step.lane));
            values_[step.target] = own(step.target);
        } else {
            if (step.lane != step.type) kernel = find_widening(step.type);
            gathered_[step.arguments[0]].shape = {0, 0};
        }
    }

    void load(const register_program::step& step, const block_function& widen,
              const program_tile& tile, bool pads) {
        const int operand = step.arguments[0];
        std::byte* const target = own(step.target);
        values_[step.target] = target;
        if (step.function == scalar_fn::position) return load_positions(target, operand, tile);

        const auto size = static_cast<index_t>(size_of(step.type));
        const strided_block source = block_of(operand, tile);
        const bool is_in_place = is_dense(source, tile.shape, size);
        if (is_in_place && step.lane == step.type && !pads) {
            values_[step.target] = source.data;
            return;
        }
        // A broadcast input is often the same as in the tile before.
        gathered& held = gathered_[operand];
        if (held.shape.rows >= tile.shape.rows && held.shape.columns == tile.shape.columns &&
            held.offset == tile.offsets[operand])
            return;
        held = {tile.offsets[operand], tile.shape};
        if (pads)
            std::memset(target, 0,
                        round_up(tile.shape.count(), longest_chunk) * size_of(step.lane));

        if (step.lane == step.type)
            return copy_block(dense_block(target, tile.shape, size), source, tile.shape, size);
        if (!is_in_place)
            copy_block(dense_block(spare(0), tile.shape, size), source, tile.shape, size);
        widen(target, {is_in_place ? source.data : spare(0)}, tile.shape.count());
    }

    void load_positions(std::byte* target, int operand, const program_tile& tile) const {
        auto* next = reinterpret_cast<std::int64_t*>(target);
        const index_t step = space_.axes[0].strides[operand];
        for (index_t row = 0; row < tile.shape.rows; ++row) {
            const index_t first = tile.offsets[operand] + row * space_.axes[1].strides[operand];
            for (index_t i = 0; i < tile.shape.columns; ++i) *next++ = first + i * step;
        }
    }

    const register_program& code_;
    const iteration_space& space_;
    index_t register_bytes_;
    std::byte* memory_;
    std::vector<std::byte> heap_; // only for the longest programs of the widest types
    const std::byte*
        values_[program::most_instructions]; // a register's own memory, or an operand's
    gathered gathered_[iteration_space::most_operands];
    block_function kernels_[register_program::most_steps];
    alignas(cache_line) std::byte stack_[stack_bytes];
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
