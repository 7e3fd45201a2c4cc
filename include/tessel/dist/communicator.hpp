// A group of ranks, and the operations on tensors among them.
//
// All ranks make the same collective calls in the same order, with the same types and counts. Like
// any op, a call is ordered on the stream, takes any layout, and can be captured.
#pragma once

#include <tessel/dist/transport.hpp>
#include <tessel/runtime/rows.hpp>

#include <initializer_list>

namespace tessel::dist {

/// One rank's handle to its group, from `join` or `on_devices`. Copies are the same communicator,
/// which one thread uses at a time.
template <class Backend>
class basic_communicator {
public:
    basic_communicator(const basic_stream<Backend>& s,
                       std::shared_ptr<detail::transport<Backend>> engine)
        : stream_(s), transport_(std::move(engine)) {}

    // There is no move, so that no communicator is ever empty.
    basic_communicator(const basic_communicator&) = default;
    basic_communicator& operator=(const basic_communicator&) = default;

    int rank() const { return transport_->place().rank; }
    int size() const { return transport_->place().size; }

    /// The stream that its operations are ordered on.
    const basic_stream<Backend>& stream() const { return stream_; }

    /// The same communicator, for another stream of its device.
    basic_communicator on(const basic_stream<Backend>& s) const {
        if (s.device() != stream_.device()) {
            detail::fail("communicator", "rank ", rank(), " is on device ", stream_.device(),
                         ", but the stream is on device ", s.device());
        }
        return {s, transport_};
    }

    /// Waits for the stream, and throws `communication_error` if an operation was given up.
    void synchronize() const {
        stream_.synchronize();
        transport_->place().failure->throw_if_raised();
    }

    // For the library's own use: see `transport`.

    void start(std::initializer_list<detail::message> messages) const {
        const detail::op_scope scope(stream_, name_of(messages.begin()->kind));
        for (const detail::message& m : messages) {
            for (const auto& block : m.memory) scope.use_in_kernel(name_of(m.kind), block.get());
        }
        transport_->start(scope.queue(), {messages.begin(), messages.size()});
    }

    void finish() const {
        const detail::op_scope scope(stream_, "wait for ranks");
        transport_->finish(scope.queue());
    }

    void run(std::initializer_list<detail::message> messages) const {
        start(messages);
        finish();
    }

private:
    basic_stream<Backend> stream_;
    std::shared_ptr<detail::transport<Backend>> transport_;
};

using communicator = basic_communicator<default_backend>;

} // namespace tessel::dist

namespace tessel::detail::inline TESSEL_BUILD {

/// Describes an operation for the transport. `to` and `from` are contiguous, and may be empty.
template <class To, class From>
message message_of(message_kind kind, const To& to, const From& from, int peer = 0,
                   dist::reduction op = dist::reduction::sum) {
    static_assert(std::same_as<typename To::value_type, typename From::value_type>,
                  "ranks exchange one element type");
    const any_view target = to;
    const any_view source = from;
    const auto shared = [](allocation* block) {
        return block != nullptr ? block->shared_from_this() : nullptr;
    };
    const bool counts_source = kind == message_kind::all_gather || kind == message_kind::send;
    return {kind,
            target.data,
            source.data,
            counts_source ? source.count : target.count,
            dtype_of<typename To::value_type>,
            op,
            peer,
            {shared(target.owner), shared(source.owner)}};
}

template <class Backend, class... Views>
constexpr void check_backends() {
    static_assert((std::same_as<typename Views::backend, Backend> && ...),
                  "the tensors must be on the communicator's back end; move them with ts::copy");
}

template <class T>
constexpr void check_reducible() {
    static_assert(real<T> || (std::integral<T> && sizeof(T) != 2 && !std::same_as<T, bool>),
                  "ranks combine floats, and integers of 8, 32 or 64 bits");
}

template <class Backend>
void check_rank(const char* op, const dist::basic_communicator<Backend>& ranks, int rank) {
    if (rank < 0 || rank >= ranks.size())
        fail(op, "there is no rank ", rank, "; there are ", ranks.size());
}

template <class Backend>
void check_peer(const char* op, const dist::basic_communicator<Backend>& ranks, int peer) {
    check_rank(op, ranks, peer);
    if (peer == ranks.rank()) fail(op, "rank ", peer, " would wait for itself");
}

/// Checks that `whole` is as large as all ranks' parts together, and that `part` overlaps it only
/// if it is exactly this rank's part of it.
template <class Backend, class Whole, class Part>
void check_parts(const char* op, const dist::basic_communicator<Backend>& ranks, const Whole& whole,
                 const Part& part) {
    if (whole.size() != part.size() * ranks.size()) {
        fail(op, "the shape ", whole.shape(), " does not hold ", ranks.size(), " parts of ",
             part.shape());
    }
    const bool in_its_place = whole.is_contiguous() && part.is_contiguous() &&
                              part.data() == whole.data() + ranks.rank() * part.size();
    if (!in_its_place && overlap(whole, part))
        fail(op, "the part overlaps the whole without being this rank's part of it");
}

template <class Backend, class Out, class In>
void run_collective(const dist::basic_communicator<Backend>& ranks, message_kind kind,
                    const Out& out, const In& in, dist::reduction op = dist::reduction::sum) {
    check_backends<Backend, Out, In>();
    check_output(name_of(kind), out);
    if (has_nothing_to_write(name_of(kind), out)) return;
    const auto to = as_flat(ranks.stream(), typed(out));
    const auto from = as_flat(ranks.stream(), typed(in));
    ranks.run({message_of(kind, to, from, 0, op)});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::dist::inline TESSEL_BUILD {

/// Gives every rank the same bits: all ranks' `in`, combined element by element. `out` may be `in`.
/// Sums of 16-bit floats round at each addition.
template <class Backend, writable Out, viewable In>
void all_reduce(const basic_communicator<Backend>& ranks, Out&& out, const In& in,
                reduction op = reduction::sum) {
    using namespace detail;
    check_reducible<value_t<Out>>();
    if (out.shape() != in.shape() || out.size() != in.size())
        fail("all_reduce", "the output is ", out.shape(), " but the input is ", in.shape());
    check_output("all_reduce", out.view(), {in.view()}, in_place::allowed);
    run_collective(ranks, message_kind::all_reduce, out.view(), read_only(in), op);
}

/// Combines all ranks' `whole`, and gives rank r the r-th of its equal parts, in row-major order.
/// `part` may be that part of `whole`, the rest of which is then overwritten too.
template <class Backend, writable Part, viewable Whole>
void reduce_scatter(const basic_communicator<Backend>& ranks, Part&& part, const Whole& whole,
                    reduction op = reduction::sum) {
    using namespace detail;
    check_reducible<value_t<Part>>();
    check_parts("reduce_scatter", ranks, whole.view(), part.view());
    run_collective(ranks, message_kind::reduce_scatter, part.view(), read_only(whole), op);
}

/// Fills `whole`, in row-major order, with each rank's `part`, which may already be in its place.
template <class Backend, writable Whole, viewable Part>
void all_gather(const basic_communicator<Backend>& ranks, Whole&& whole, const Part& part) {
    using namespace detail;
    check_parts("all_gather", ranks, whole.view(), part.view());
    run_collective(ranks, message_kind::all_gather, whole.view(), read_only(part));
}

/// Replaces every rank's `x` with that of `root`.
template <class Backend, writable X>
void broadcast(const basic_communicator<Backend>& ranks, X&& x, int root = 0) {
    using namespace detail;
    check_backends<Backend, view_t<X>>();
    check_rank("broadcast", ranks, root);
    check_output("broadcast", x.view());
    if (has_nothing_to_write("broadcast", x.view())) return;
    const auto flat = as_flat(ranks.stream(), typed(x.view()), /*is_read=*/ranks.rank() == root);
    ranks.run({message_of(message_kind::broadcast, flat, flat, root)});
    flat.commit();
}

/// Sends `x` to the matching `receive` of `peer`. The stream may wait until that has been called.
template <class Backend, viewable X>
void send(const basic_communicator<Backend>& ranks, const X& x, int peer) {
    using namespace detail;
    check_backends<Backend, view_t<const X>>();
    check_peer("send", ranks, peer);
    const auto from = as_flat(ranks.stream(), typed(read_only(x)));
    ranks.run({message_of(message_kind::send, from, from, peer)});
}

template <class Backend, writable X>
void receive(const basic_communicator<Backend>& ranks, X&& x, int peer) {
    using namespace detail;
    check_backends<Backend, view_t<X>>();
    check_peer("receive", ranks, peer);
    check_output("receive", x.view());
    const auto to = as_flat(ranks.stream(), typed(x.view()));
    ranks.run({message_of(message_kind::receive, to, to, peer)});
    to.commit();
}

/// Receives from `source` while sending to `target`, so that ranks in a ring do not block each
/// other.
template <class Backend, writable Received, viewable Sent>
void send_receive(const basic_communicator<Backend>& ranks, Received&& received, int source,
                  const Sent& sent, int target) {
    using namespace detail;
    check_backends<Backend, view_t<Received>, view_t<const Sent>>();
    check_rank("send_receive", ranks, source);
    check_rank("send_receive", ranks, target);
    check_output("send_receive", received.view(), {sent.view()});
    const auto to = as_flat(ranks.stream(), typed(received.view()));
    const auto from = as_flat(ranks.stream(), typed(read_only(sent)));
    ranks.run({message_of(message_kind::receive, to, to, source),
               message_of(message_kind::send, from, from, target)});
    to.commit();
}

} // namespace tessel::dist::inline TESSEL_BUILD
