// All that a back end needs to run an elementwise program: its steps, and where its operands lie.
#pragma once

#include <tessel/backend/shared/programs/register_program.hpp>
#include <tessel/core/any_view.hpp>

#include <cstdlib>
#include <utility>

namespace tessel::detail::inline TESSEL_BUILD {

/// The elements to visit, in as few axes as the operands' strides allow, with the axis that moves
/// least in memory first. There are at least two, so that those can be taken as a matrix.
struct iteration_space {
    /// The outputs, the inputs, and the position, which is an operand with strides but no memory.
    static constexpr int most_operands = program::most_outputs + program::most_inputs + 1;

    struct axis {
        index_t extent;
        index_t strides[most_operands]; ///< in bytes; an output's is 0 if the axis is reduced
    };

    int rank = 0;
    int operand_count = 0;
    std::byte* data[most_operands];
    small_dtype types[most_operands];
    axis axes[max_rank];

    /// `shape` is not empty, and the views broadcast to it.
    void set(const any_dims& shape, any_views outputs, any_views inputs, bool uses_position) {
        rank = operand_count = 0;
        for (const any_views views : {outputs, inputs}) {
            for (const any_view& x : views) {
                data[operand_count] = x.data;
                types[operand_count++] = x.type;
            }
        }
        data[operand_count] = nullptr;
        types[operand_count] = dtype::i64;
        if (uses_position) ++operand_count;

        index_t position_stride = 1;
        for (int back = 1; back <= shape.rank; position_stride *= shape[-back++]) {
            if (shape[-back] == 1) continue;
            axis& next = axes[rank++];
            next.extent = shape[-back];
            index_t* stride = next.strides;
            for (const any_views views : {outputs, inputs}) {
                for (const any_view& x : views) {
                    const bool repeats = back > x.rank || x.axes[x.rank - back].extent == 1;
                    *stride++ = repeats ? 0 : x.axes[x.rank - back].stride * x.element_size;
                }
            }
            *stride = position_stride;
        }
        simplify();
    }

    bool is_reduced(int index) const {
        return axes[index].strides[0] == 0 && axes[index].extent > 1;
    }

private:
    void simplify() {
        for (int i = 1; i < rank; ++i) {
            for (int j = i; j > 0 && lies_inside(axes[j], axes[j - 1]); --j) swap(j, j - 1);
        }
        int kept = rank > 0 ? 1 : 0;
        for (int i = 1; i < rank; ++i) {
            if (continues(axes[kept - 1], axes[i])) {
                axes[kept - 1].extent *= axes[i].extent;
            } else {
                swap(kept++, i);
            }
        }
        for (rank = kept; rank < 2; ++rank) {
            axes[rank].extent = 1;
            for (int k = 0; k < operand_count; ++k) axes[rank].strides[k] = 0;
        }
    }

    /// The first operand that moves along both axes decides.
    bool lies_inside(const axis& a, const axis& b) const {
        for (int k = 0; k < operand_count; ++k) {
            if (a.strides[k] != 0 && b.strides[k] != 0)
                return std::abs(a.strides[k]) < std::abs(b.strides[k]);
        }
        return false;
    }

    bool continues(const axis& inner, const axis& outer) const {
        for (int k = 0; k < operand_count; ++k) {
            if (outer.strides[k] != inner.strides[k] * inner.extent) return false;
        }
        return true;
    }

    void swap(int i, int j) {
        std::swap(axes[i].extent, axes[j].extent);
        for (int k = 0; k < operand_count; ++k) std::swap(axes[i].strides[k], axes[j].strides[k]);
    }
};

/// How the program's one result is combined along the axes that are reduced.
struct program_reduction {
    reduction_kind kind;
    lane_value neutral;
    /// The reduced elements of each output are cut into this many segments, which run in parallel.
    /// Each stores its own partial result, `segment_stride` bytes after the one before it.
    index_t segments = 1;
    index_t segment_stride = 0;
};

struct program_launch {
    register_program code;
    iteration_space space;
    bool reduces = false;
    program_reduction reduction;
};

} // namespace tessel::detail::inline TESSEL_BUILD
