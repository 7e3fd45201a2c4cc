// The CPU's transport: MPI's non-blocking calls, polled against a deadline.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/dist/transport.hpp>

#include <climits>
#include <cstring>
#include <vector>

#ifndef OMPI_SKIP_MPICXX // the C++ bindings, which MPI 3 removed, would need a library of their own
#define OMPI_SKIP_MPICXX
#endif
#include <mpi.h>

namespace tessel::detail::mpi {

inline MPI_Datatype type_of(dtype type) {
    switch (type) {
    case dtype::i8: return MPI_INT8_T;
    case dtype::i32: return MPI_INT32_T;
    case dtype::u32: return MPI_UINT32_T;
    case dtype::i64: return MPI_INT64_T;
    case dtype::u64: return MPI_UINT64_T;
    case dtype::f32: return MPI_FLOAT;
    case dtype::f64: return MPI_DOUBLE;
    default: return size_of(type) == 2 ? MPI_UINT16_T : MPI_UINT8_T;
    }
}

template <class T, class Op>
MPI_Op own_op() {
    static const auto op = [] {
        const auto combine = [](void* from, void* to, int* count, MPI_Datatype*) {
            T* const totals = static_cast<T*>(to);
            for (int i = 0; i < *count; ++i)
                put(totals[i], Op{}(float(static_cast<const T*>(from)[i]), float(totals[i])));
        };
        MPI_Op made = MPI_OP_NULL;
        MPI_Op_create(combine, /*commute=*/1, &made);
        return made;
    }();
    return op;
}

/// MPI has no 16-bit floats, so their reductions are user-defined operations.
template <class T>
MPI_Op narrow_op(dist::reduction op) {
    if (op == dist::reduction::sum) return own_op<T, plus>();
    return op == dist::reduction::min ? own_op<T, smaller>() : own_op<T, larger>();
}

inline MPI_Op op_of(const message& m) {
    if (m.type == dtype::f16) return narrow_op<half>(m.op);
    if (m.type == dtype::bf16) return narrow_op<bfloat16>(m.op);
    if (m.op == dist::reduction::sum) return MPI_SUM;
    return m.op == dist::reduction::min ? MPI_MIN : MPI_MAX;
}

inline bool is_finalized() {
    int finalized = 0;
    MPI_Finalized(&finalized);
    return finalized != 0;
}

class transport final : public detail::transport<cpu>,
                        public std::enable_shared_from_this<transport> {
public:
    /// Duplicates `parent`, so that our messages cannot be confused with the program's own.
    transport(membership place, MPI_Comm parent) : detail::transport<cpu>(std::move(place)) {
        MPI_Request request = MPI_REQUEST_NULL;
        confirm("join", MPI_Comm_idup(parent, &pending_->group, &request));
        try {
            await("join", request);
        } catch (const communication_error&) {
            abandon();
            throw;
        }
        MPI_Comm_set_errhandler(pending_->group, MPI_ERRORS_RETURN);
    }

    ~transport() override {
        fail_if_unwinding();
        if (place().failure->raised() || !pending_->requests.empty()) {
            abandon();
        } else if (!is_finalized()) {
            MPI_Comm_free(&pending_->group);
        }
    }

    void start(host::queue& q, std::span<const message> messages) override {
        for (const message& m : messages) {
            if (m.count > INT_MAX) {
                fail(name_of(m.kind), "MPI takes at most ", INT_MAX, " elements in a call, not ",
                     m.count);
            }
        }
        for (const message& m : messages)
            q.submit([self = shared_from_this(), m] { self->post(m); });
    }

    void finish(host::queue& q) override {
        q.submit([self = shared_from_this()] { self->complete(); });
    }

private:
    /// The outstanding requests, which keep alive the memory that MPI may still write to.
    struct pending {
        MPI_Comm group = MPI_COMM_NULL;
        std::vector<std::pair<message, MPI_Request>> requests;
    };

    /// A collective cannot be cancelled and may write later, so its memory is leaked on purpose.
    void abandon() { [[maybe_unused]] const pending* const leaked = pending_.release(); }

    void confirm(const char* op, int status) const {
        if (status == MPI_SUCCESS) return;
        char text[MPI_MAX_ERROR_STRING];
        int length = 0;
        MPI_Error_string(status, text, &length);
        place().give_up(op, concat("MPI reports ", std::string(text, length)));
    }

    MPI_Status await(const char* op, MPI_Request& request) const {
        MPI_Status status{};
        const bool in_time = poll_until(place().timeout_seconds, [&] {
            int done = 0;
            confirm(op, MPI_Test(&request, &done, &status));
            return done != 0;
        });
        if (!in_time) place().give_up(op, place().overdue());
        return status;
    }

    bool is_own_part(const void* part, const void* whole, const message& m) const {
        return part == static_cast<const char*>(whole) + place().rank * m.bytes();
    }

    int issue(const message& m, MPI_Request* request) const {
        const auto count = static_cast<int>(m.count);
        MPI_Datatype type = type_of(m.type);
        MPI_Comm group = pending_->group;
        switch (m.kind) {
        case message_kind::all_reduce:
            return MPI_Iallreduce(m.from == m.to ? MPI_IN_PLACE : m.from, m.to, count, type,
                                  op_of(m), group, request);
        case message_kind::reduce_scatter:
            if (is_own_part(m.to, m.from, m)) {
                return MPI_Ireduce_scatter_block(MPI_IN_PLACE, const_cast<void*>(m.from), count,
                                                 type, op_of(m), group, request);
            }
            return MPI_Ireduce_scatter_block(m.from, m.to, count, type, op_of(m), group, request);
        case message_kind::all_gather:
            return MPI_Iallgather(is_own_part(m.from, m.to, m) ? MPI_IN_PLACE : m.from, count, type,
                                  m.to, count, type, group, request);
        case message_kind::broadcast: return MPI_Ibcast(m.to, count, type, m.peer, group, request);
        case message_kind::send: return MPI_Isend(m.from, count, type, m.peer, 0, group, request);
        case message_kind::receive: return MPI_Irecv(m.to, count, type, m.peer, 0, group, request);
        }
        return MPI_ERR_ARG;
    }

    void post(const message& m) {
        place().failure->throw_if_raised();
        MPI_Request& request = pending_->requests.emplace_back(m, MPI_REQUEST_NULL).second;
        confirm(name_of(m.kind), issue(m, &request));
        // Most MPI libraries make progress only inside MPI calls. This query gives earlier requests
        // a chance to advance while the caller computes.
        int done = 0;
        confirm(name_of(m.kind), MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE));
    }

    void complete() {
        place().failure->throw_if_raised();
        for (auto& [m, request] : pending_->requests) {
            const MPI_Status status = await(name_of(m.kind), request);
            if (m.kind == message_kind::reduce_scatter && is_own_part(m.to, m.from, m))
                std::memmove(m.to, m.from, m.bytes()); // in place, MPI leaves the part at the front
            if (m.kind != message_kind::receive) continue;
            int arrived = 0;
            MPI_Get_count(&status, type_of(m.type), &arrived);
            if (arrived != m.count)
                place().give_up("receive", concat(arrived, " elements arrived, not ", m.count));
        }
        pending_->requests.clear();
    }

    std::unique_ptr<pending> pending_ = std::make_unique<pending>();
};

} // namespace tessel::detail::mpi
