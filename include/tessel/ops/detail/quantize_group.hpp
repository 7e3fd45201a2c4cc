// Quantises weights: chooses the scale of each group, and rounds its weights to codes.
//
// With 8 bits the scale is the largest magnitude over 127 (absmax quantisation). With 4 bits that
// loses too much, so 16 candidate scales are tried, and the one with the least weighted squared
// error wins. docs/performance.md gives the resulting perplexities.
#pragma once

#include <tessel/backend/shared/quantized.hpp>
#include <tessel/core/atomic.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// An integer in two's complement, clamped to [-zero, zero - 1].
TESSEL_INLINE int clamped_code(std::uint32_t steps, int zero) {
    const auto code = static_cast<int>(steps);
    const int raised = code > -zero ? code : -zero;
    return raised < zero - 1 ? raised : zero - 1;
}

TESSEL_INLINE int nearest_code(float steps, int zero) {
    return clamped_code(nearest_integer(steps), zero);
}

/// The weights that are to be quantised.
template <class T>
struct weight_blocks {
    const T* data;
    index_t inputs, outputs;
    index_t input_stride, output_stride;

    TESSEL_INLINE float at(index_t input, index_t column) const {
        return data[input * input_stride + column * output_stride];
    }

    /// One column of a block, with zeros beyond the edges.
    TESSEL_INLINE void read(float (&values)[block_depth], index_t block, index_t column) const {
        const index_t first = block * block_depth;
        const index_t count = column < outputs ? inputs - first : 0;
        if (count >= block_depth && input_stride == 1) {
            const T* const from = data + first + column * output_stride;
            for (int i = 0; i < block_depth; ++i) values[i] = from[i];
        } else {
            for (int i = 0; i < block_depth; ++i) values[i] = i < count ? at(first + i, column) : 0;
        }
    }
};

/// Estimates how large each input's weights are: a number proportional to their mean magnitude,
/// sampled from up to 1024 outputs. It takes 32 inputs at a time, so as to use whole cache lines.
template <class T>
struct measure_inputs {
    float* sizes;
    weight_blocks<T> weights;

    TESSEL_INLINE void operator()(index_t block) const {
        constexpr int samples = 1024;
        const index_t step = ceil_div(weights.outputs, samples);
        float sums[block_depth] = {};
        for (index_t column = 0; column < weights.outputs; column += step) {
            float values[block_depth];
            weights.read(values, block, column);
            for (int i = 0; i < block_depth; ++i) sums[i] += abs(values[i]) / samples;
        }
        for (int i = 0; i < block_depth; ++i) sizes[block * block_depth + i] = sums[i];
    }
};

/// Searches for the 4-bit scale with the least weighted squared error. Each candidate maps the
/// group's extreme weight (the one of largest magnitude) to a different value near an end of the
/// codes' range, -8 to 7. Its scale is then refitted by least squares to the codes that result. The
/// loops run over the candidates, so that they vectorise.
class scale_search {
public:
    /// Adds one weight. `ratio` is that weight divided by the extreme one.
    TESSEL_INLINE void add(float ratio, float importance) {
        for (int c = 0; c < candidates; ++c) {
            // Another rounding mode only makes the search choose a slightly worse scale.
            const auto code =
                static_cast<float>(clamped_code(rounded_integer(ratio * place(c)), 8));
            agreement_[c] += code * importance * ratio;
            energy_[c] += code * importance * code;
        }
    }

    /// The best scale, as a multiple of the extreme weight.
    TESSEL_INLINE float best() const {
        float scales[candidates];
        // How much each candidate reduces the error. These are the bits of positive floats, which
        // order like integers, and an integer maximum vectorises.
        std::int32_t gains[candidates];
        for (int c = 0; c < candidates; ++c) {
            // Limiting the scale is what bounds the error of each single weight.
            const float fitted = clamp(abs(agreement_[c]) / energy_[c], 1 / 9.0F, 1 / 6.5F);
            scales[c] = with_sign_of(fitted, agreement_[c]);
            gains[c] = static_cast<std::int32_t>(
                to_bits(scales[c] * (2 * agreement_[c] - scales[c] * energy_[c])));
        }
        std::int32_t most = gains[0];
        for (const std::int32_t gain : gains) most = gain > most ? gain : most;
        int first = candidates - 1;
        for (int c = 0; c < candidates; ++c) {
            const int mine = select(gains[c] == most, c, candidates - 1);
            first = mine < first ? mine : first;
        }
        return scales[first];
    }

private:
    static constexpr int candidates = 16;

    /// Where candidate `c` maps the extreme weight: twelve values from -6.8 to -9, and four from
    /// 6.7 to 7.6.
    TESSEL_INLINE static float place(int c) {
        const auto index = static_cast<float>(c);
        return select(c < 12, -6.8F - 0.2F * index, 3.1F + 0.3F * index);
    }

    float agreement_[candidates] = {}; // the weighted sum of code * ratio
    float energy_[candidates] = {};    // the weighted sum of code * code
};

/// Quantises one group of one column, or fills the padding after the last column. The index counts
/// through [panel][group][column of the panel]. It is one index because the CPU's `for_each`
/// compiles a functor of several into two loops, and this one is large.
template <class Backend, class T>
struct quantize_group {
    std::uint32_t* packed;
    quantized_layout layout;
    weight_blocks<T> weights;
    const float* input_sizes; // for 4 bits
    index_t* first_bad;       // the first row-major position of a NaN or infinite weight

    TESSEL_INLINE void operator()(index_t index) const {
        const index_t panel = index / panel_columns / layout.groups();
        const index_t group = index / panel_columns % layout.groups();
        const index_t column = panel * panel_columns + index % panel_columns;
        const index_t begin = group << layout.group_shift;
        const index_t end = minimum(begin + (1 << layout.group_shift), layout.blocks());
        float values[block_depth];

        // Find the weight of largest magnitude, with its sign. Rotating the sign into the lowest
        // bit makes that an integer maximum.
        std::uint32_t key = 0;
        for (index_t block = begin; block < end; ++block) {
            weights.read(values, block, column);
            for (const float value : values) {
                const std::uint32_t mine = to_bits(value) << 1 | to_bits(value) >> 31;
                key = mine > key ? mine : key;
            }
        }
        const float extreme = from_bits(key >> 1 | key << 31);
        if (!is_finite(extreme)) return report(begin * block_depth, column);

        bfloat16 scale = bfloat16::from_bits(0);
        if (abs(extreme) >= 0x1p-118F && layout.bits == 8) { // rounded up, so that nothing clips
            const std::uint32_t raised = to_bits(abs(extreme) / 127) + 0xffffU;
            scale.bits = static_cast<std::uint16_t>(raised >> 16);
        } else if (abs(extreme) >= 0x1p-118F) {
            scale_search search;
            for (index_t block = begin; block < end; ++block) {
                if (end - begin > 1) weights.read(values, block, column);
                add_block(search, values, extreme, input_sizes + block * block_depth);
            }
            scale = search.best() * extreme;
        }

        const quantized_column<Backend, std::uint32_t> to(packed, layout, column);
        to.scale(group).bits = scale.bits;
        const float inverse = scale.bits == 0 ? 0 : 1 / scale;
        const int zero = layout.zero_code();
        for (index_t block = begin; block < end; ++block) {
            if (end - begin > 1) weights.read(values, block, column);
            std::uint8_t codes[block_depth];
            for (int i = 0; i < block_depth; ++i)
                codes[i] =
                    static_cast<std::uint8_t>(nearest_code(values[i] * inverse, zero) + zero);
            to.set_codes(block, codes);
        }
    }

private:
    /// Adds a block's weights to the search, each with an importance. With plain squared error, a
    /// language model's perplexity was worse than with no search at all. Errors count for more in
    /// large weights, and in inputs whose weights are small in all outputs, because in a trained
    /// model those inputs tend to have large activations.
    TESSEL_INLINE static void add_block(scale_search& search, const float (&values)[block_depth],
                                        float extreme, const float* sizes) {
        float ratios[block_depth];
        for (int i = 0; i < block_depth; ++i) ratios[i] = values[i] / extreme;
        // This sum and maximum are done on integers, because float reductions do not vectorise.
        std::uint32_t squares = 0;
        std::uint32_t largest = to_bits(0x1p-120F);
        for (int i = 0; i < block_depth; ++i) {
            squares += rounded_integer(ratios[i] * ratios[i] * 0x1p16F);
            largest = to_bits(sizes[i]) > largest ? to_bits(sizes[i]) : largest;
        }
        const float mean_square = signed_to_float(squares) * (0x1p-16F / block_depth);
        float importance[block_depth];
        for (int i = 0; i < block_depth; ++i) {
            const float size = maximum(sizes[i] / from_bits(largest), 1.0F / 16);
            importance[i] = sqrt(mean_square + ratios[i] * ratios[i]) / (size * size);
        }
        for (int i = 0; i < block_depth; ++i) search.add(ratios[i], importance[i]);
    }

    TESSEL_INLINE void report(index_t input, index_t column) const {
        while (is_finite(weights.at(input, column))) ++input;
        atomic_min(*first_bad, input * layout.outputs + column);
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD
