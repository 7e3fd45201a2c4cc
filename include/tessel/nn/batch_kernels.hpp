// The kernels of a source of batches. Its position is on the device, so that a graph can advance
// it.
#pragma once

#include <tessel/core/random.hpp>
#include <tessel/runtime/map.hpp>
#include <tessel/runtime/rows.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace tessel::detail {

/// The whole state of a source of batches: its position in the sequence of samples, and its seed.
struct batch_cursor {
    index_t position;
    std::uint64_t seed;
};

/// Targets are only moved, so one kernel takes them all as rows of bytes.
struct target_rows {
    std::byte* to; // contiguous
    const std::byte* from;
    index_t from_stride;
    index_t bytes;
    bool in_words; // all of the above are multiples of four

    template <class T, class Backend>
    target_rows(T* batch, const tensor_view<const T, 2, Backend>& all)
        : to(reinterpret_cast<std::byte*>(batch)),
          from(reinterpret_cast<const std::byte*>(all.data())),
          from_stride(all.stride(0) * index_t{sizeof(T)}),
          bytes(all.extent(1) * index_t{sizeof(T)}), in_words(alignof(T) >= 4) {}

    TESSEL_INLINE index_t width() const { return in_words ? bytes / 4 : bytes; }

    TESSEL_FORWARDS_CALL
    template <class Word, class Team>
    TESSEL_INLINE void copy(const Team& team, index_t row, index_t sample) const {
        auto* const target = reinterpret_cast<Word*>(to + row * bytes);
        const auto* const source = reinterpret_cast<const Word*>(from + sample * from_stride);
        team.first(width()).each([=](index_t j) { target[j] = source[j]; });
    }
};

/// Copies the samples from the cursor on into a batch, a row at a time.
template <class T, class In, class Transform = identity>
struct gather_samples {
    T* inputs; // contiguous
    const In* all_inputs;
    index_t input_stride, input_width;
    target_rows targets;
    index_t samples;
    const batch_cursor* cursor;
    index_t skipped;
    bool shuffle;
    Transform transform;

    TESSEL_FORWARDS_CALL
    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const index_t position = cursor->position + skipped + row;
        const random_key epoch{cursor->seed, static_cast<std::uint64_t>(position / samples)};
        const index_t sample =
            shuffle ? epoch.permuted(position % samples, samples) : position % samples;
        T* const to = inputs + row * input_width;
        const In* const from = all_inputs + sample * input_stride;
        team.first(input_width).each([&](index_t j) {
            put(to[j], transform(compute_t<In>(from[j])));
        });
        if (targets.in_words) {
            targets.copy<std::uint32_t>(team, row, sample);
        } else {
            targets.copy<std::uint8_t>(team, row, sample);
        }
    }
};

template <class Backend, class T, class In, class Transform>
void gather_batch(const basic_stream<Backend>& s, index_t rows,
                  const gather_samples<T, In, Transform>& kernel) {
    require_kernels<Backend, Transform>();
    for_each_row(queue_of(s), rows, std::max(kernel.input_width, kernel.targets.width()), kernel);
}

struct advance_cursor {
    index_t count;

    TESSEL_INLINE batch_cursor operator()(batch_cursor c) const {
        return {c.position + count, c.seed};
    }
};

template <class Backend>
void skip_samples(const basic_stream<Backend>& s, buffer<batch_cursor, Backend>& cursor,
                  index_t count) {
    map(s, cursor, advance_cursor{count}, cursor);
}

#if TESSEL_COMPILES(NN)
TESSEL_EXTERN_NN template void gather_batch(const stream&, index_t,
                                            const gather_samples<float, float>&);
TESSEL_EXTERN_NN template void gather_batch(const stream&, index_t,
                                            const gather_samples<half, float>&);
TESSEL_EXTERN_NN template void gather_batch(const stream&, index_t,
                                            const gather_samples<bfloat16, float>&);
TESSEL_EXTERN_NN template void gather_batch(const stream&, index_t,
                                            const gather_samples<half, half>&);
TESSEL_EXTERN_NN template void gather_batch(const stream&, index_t,
                                            const gather_samples<bfloat16, bfloat16>&);
TESSEL_EXTERN_NN template void skip_samples(const stream&, buffer<batch_cursor>&, index_t);
#endif

} // namespace tessel::detail
