// Recording a sequence of calls, to run it again at almost no cost to the host.
#pragma once

#include <tessel/runtime/op_scope.hpp>

#include <exception>
#include <utility>

namespace tessel {

/// Recorded calls, from `capture`. A graph keeps the tensors and the scratch that they use.
template <class Backend>
class basic_graph {
    using recording = typename detail::queue_t<Backend>::graph_type;

public:
    basic_graph(const basic_stream<Backend>& s, recording recorded)
        : stream_(s), recorded_(std::make_shared<recording>(std::move(recorded))) {}

    // There is no move, so that no graph is ever empty. Copies share the recording.
    basic_graph(const basic_graph&) = default;
    basic_graph& operator=(const basic_graph&) = default;

    /// Queues the calls on the stream that they were captured from. They see their tensors' present
    /// contents, and all other arguments as they were at the capture. Throws
    /// `capture_error` if a model that they use has changed in more than its values.
    void replay() const {
        queue_of(stream_).refuse_in_capture("replay");

        const detail::op_scope scope(stream_, "replay");
        scope.queue().replay(*recorded_);
    }

    /// For the library's own use.
    friend const recording& recording_of(const basic_graph& g) { return *g.recorded_; }

private:
    basic_stream<Backend> stream_;
    std::shared_ptr<const recording> recorded_;
};

using graph = basic_graph<default_backend>;

/// Calls `calls()`, and records what it queues on `s` without running it. Anything that waits,
/// uploads or downloads there throws `capture_error`; the stream is usable after any exception.
template <class Backend, class Calls>
[[nodiscard]] basic_graph<Backend> capture(const basic_stream<Backend>& s, Calls&& calls,
                                           capture_options options = {}) {
    auto& queue = queue_of(s);
    if (queue.capturing()) detail::fail<capture_error>("capture", "captures cannot be nested");
    queue.begin_capture(options);
    try {
        calls();
    } catch (...) {
        const std::exception_ptr cause = std::current_exception();
        try {
            queue.end_capture();
        } catch (const error&) { // a consequence of `cause`
        }
        std::rethrow_exception(cause);
    }
    return {s, queue.end_capture()};
}

} // namespace tessel
