// Streams host data of any size through the device.
#pragma once

#include <tessel/core/reshape.hpp>
#include <tessel/runtime/device.hpp>
#include <tessel/runtime/transfer.hpp>

#include <algorithm>
#include <functional>
#include <vector>

namespace tessel {

struct pipeline_options {
    /// Rows in a chunk. With 0 it is about 8 MiB, or less if the device or the pool's limit
    /// demands.
    index_t chunk_rows = 0;
    /// Called on the calling thread each time a chunk's results have reached the output.
    std::function<void(index_t rows_done, index_t rows)> progress = nullptr;
};

} // namespace tessel

namespace tessel::detail::inline TESSEL_BUILD {

/// One chunk is uploaded while another is computed and a third is downloaded.
inline constexpr index_t pipeline_depth = 3;

template <class Backend>
index_t default_chunk_rows(const basic_stream<Backend>& s, index_t row_bytes) {
    const memory_statistics pool = tessel::memory_pool(s).statistics();
    const std::size_t total = std::min(pool.limit, queue_of(s).memory_bytes());
    // Half of the room is left for the work's own tensors.
    const std::size_t share = (total - std::min(total, pool.used)) / 2 / pipeline_depth;
    const auto bytes = static_cast<index_t>(std::min(share, std::size_t{8} << 20));
    return std::max<index_t>(1, bytes / std::max<index_t>(1, row_bytes));
}

/// One side of a chunk in flight: its place on the device, and the pinned memory it passes through.
template <class View, class Backend>
class staged_chunk {
    using T = typename View::value_type;

public:
    staged_chunk(const basic_stream<Backend>& s, dims<View::rank> shape, index_t rows) {
        shape[0] = rows;
        device_ = {s, shape};
        if constexpr (std::same_as<Backend, cuda>) pinned_ = {s, shape, memory::pinned};
        host_ = (std::same_as<Backend, cuda> ? pinned_ : device_).host();
    }

    auto device(index_t rows) { return slice(device_, 0, 0, rows); }
    auto host(index_t rows) { return slice(host_, 0, 0, rows); }

    void send(const basic_stream<Backend>& s, index_t rows) {
        if (!pinned_.empty()) copy(s, device(rows), slice(pinned_, 0, 0, rows));
    }

    void fetch(const basic_stream<Backend>& s, index_t rows) {
        if (!pinned_.empty()) copy(s, slice(pinned_, 0, 0, rows), device(rows));
    }

private:
    tensor<T, View::rank, Backend> device_;
    tensor<T, View::rank, Backend> pinned_;
    tensor_view<T, View::rank, cpu> host_;
};

template <class Backend, class Out, class In, class Work>
void run_staged(const basic_stream<Backend>& s, const Out& out, const In& in, const Work& work,
                index_t chunk_rows, const std::function<void(index_t, index_t)>& progress) {
    struct slot {
        staged_chunk<In, Backend> input;
        staged_chunk<Out, Backend> output;
        basic_event<Backend> fetched;
    };
    const basic_stream<cpu> host;
    const basic_stream<Backend> uploads(s.device());
    const basic_stream<Backend> downloads(s.device());
    const index_t rows = in.extent(0);
    const index_t chunks = ceil_div(rows, chunk_rows);
    const index_t depth = std::min(std::same_as<Backend, cuda> ? pipeline_depth : 1, chunks);
    std::vector<slot> ring;
    ring.reserve(depth);
    for (index_t i = 0; i < depth; ++i) {
        ring.push_back({{s, in.shape(), chunk_rows}, {s, out.shape(), chunk_rows}, {}});
    }
    for (index_t turn = 0; turn < chunks + depth; ++turn) {
        slot& mine = ring[turn % depth];
        if (turn >= depth) {
            const index_t first = (turn - depth) * chunk_rows;
            const index_t count = std::min(chunk_rows, rows - first);
            mine.fetched.synchronize();
            copy(host, slice(out, 0, first, first + count), mine.output.host(count));
            if (progress) progress(first + count, rows);
        }
        if (turn < chunks) {
            const index_t first = turn * chunk_rows;
            const index_t count = std::min(chunk_rows, rows - first);
            copy(host, mine.input.host(count), slice(in, 0, first, first + count));
            mine.input.send(uploads, count);
            s.wait(uploads);
            work(mine.output.device(count), read_only(mine.input.device(count)), first);
            downloads.wait(s);
            mine.output.fetch(downloads, count);
            mine.fetched = downloads.record();
        }
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// Cuts the host views `out` and `in` into chunks of rows (their first axis), and for each in turn
/// calls `work(out_chunk, in_chunk, first_row)` with contiguous views on the device. `work` queues
/// on `s` what fills `out_chunk`; the chunks before and after it are transferred meanwhile. Returns
/// when `out` is complete. `out` may be `in`. If `work` throws, the rows reported as done are
/// valid.
template <class Backend, writable Out, viewable In, class Work>
void pipeline(const basic_stream<Backend>& s, Out&& out, const In& in, const Work& work,
              const pipeline_options& options = {}) {
    using namespace detail;
    static_assert(std::same_as<backend_t<Out>, cpu> && std::same_as<backend_t<const In>, cpu>,
                  "a pipeline's ends are host memory; see ts::host_view");
    queue_of(s).refuse_in_capture("pipeline");
    const auto to = out.view();
    const auto from = read_only(in);
    const index_t rows = from.extent(0);
    if (to.extent(0) != rows) {
        fail("pipeline", "the output ", to.shape(), " and the input ", from.shape(),
             " differ in rows");
    }
    if (options.chunk_rows < 0)
        fail("pipeline", "a chunk cannot have ", options.chunk_rows, " rows");
    check_output("pipeline", to, {from}, in_place::allowed);
    if (rows == 0) return;
    const index_t chunk_rows =
        std::min(rows, options.chunk_rows > 0 ? options.chunk_rows
                                              : default_chunk_rows(s, bytes_of(to, from) / rows));

    if constexpr (std::same_as<Backend, cpu>) {
        if (to.is_contiguous() && from.is_contiguous() && !overlap(to, from)) { // nothing to move
            for (index_t first = 0; first < rows; first += chunk_rows) {
                const index_t end = std::min(first + chunk_rows, rows);
                work(slice(to, 0, first, end), slice(from, 0, first, end), first);
                if (options.progress) options.progress(end, rows);
            }
            return s.synchronize();
        }
    }
    run_staged(s, to, from, work, chunk_rows, options.progress);
    s.synchronize();
}

/// The same with no output, for `work(in_chunk, first_row)` that accumulates on the device.
template <class Backend, viewable In, class Work>
    requires(!viewable<Work>)
void pipeline(const basic_stream<Backend>& s, const In& in, const Work& work,
              const pipeline_options& options = {}) {
    const tensor_view<char, 2, cpu> nothing(nullptr, {in.extent(0), 0});
    pipeline(s, nothing, in, [&](auto, auto chunk, index_t first) { work(chunk, first); }, options);
}

} // namespace tessel::inline TESSEL_BUILD
