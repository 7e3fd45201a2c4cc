// The graph that gradients and `compile` share. A node is an operation and its inputs.
//
// Calls run eagerly, and link a node only if an input is tracked: it has a node whose recording is
// still open. That does not depend on the thread, so the function under `grad` may use several.
#pragma once

#include <tessel/core/any_view.hpp>
#include <tessel/ndarray/config.hpp>
#include <tessel/runtime/stream.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tessel::inline TESSEL_ARRAYS {
class ndarray;
}

namespace tessel::detail::inline TESSEL_ARRAYS {

class backward_pass;
struct node;

/// What an array is at one moment. Unlike an `ndarray`, it does not follow later assignments.
struct array_value {
    any_view view; ///< while `is_traced`, only its type and shape mean anything
    std::shared_ptr<allocation> memory; ///< shared with its views, even if it has no elements yet
    stream queue;
    std::shared_ptr<node> source = nullptr; ///< the node that made it, if that was recorded
    int output = 0;                         ///< which of that node's outputs it is
    bool is_traced = false;                 ///< it stands for elements that `compile` makes later
    bool has_own_memory = false; ///< an array function allocated it, for just these elements
};

/// What a node does. It lives on the caller's stack, and is cloned only if it is recorded.
class operation {
public:
    virtual ~operation() = default;

    virtual const char* name() const = 0;
    virtual std::unique_ptr<operation> clone() const = 0;

    /// Such as "axes [0, 2]". Operations with equal names and attributes do the same, unless they
    /// are opaque.
    virtual std::string attributes() const { return {}; }

    /// Whether it runs a user's code, and so cannot be compared with another.
    virtual bool is_opaque() const { return false; }

    virtual int output_count() const { return 1; }

    /// Gives the types, shapes and strides of the outputs. The array function has checked the
    /// shapes already, so this serves any inputs of those shapes, whatever their strides.
    virtual void infer(any_views inputs, std::span<spec> outputs) const = 0;

    /// An operation that only rearranges its first input turns `x` from that input into the result,
    /// and gives true. It then gets no memory, and `run` is not called.
    virtual bool as_view(any_view& /*x*/) const { return false; }

    virtual void run(const stream& s, any_views outputs, any_views inputs) const = 0;

    /// Adds to the gradients of the inputs. It is written in array functions, so that it can be
    /// differentiated and traced in turn. Operations that give integers never get the call.
    virtual void backward(backward_pass& /*pass*/) const {}

    /// Null unless this is an `Op`. Unlike `dynamic_cast`, it works without RTTI.
    template <class Op>
    const Op* as() const {
        return type_tag() == &Op::tag ? static_cast<const Op*>(this) : nullptr;
    }

private:
    virtual const char* type_tag() const = 0;
};

/// Gives an operation its `clone`, and an address that stands for its type.
template <class Derived>
class operation_of : public operation { // NOLINT(bugprone-crtp-constructor-accessibility)
public:
    static inline char tag = 0;

    std::unique_ptr<operation> clone() const override {
        return std::make_unique<Derived>(static_cast<const Derived&>(*this));
    }

private:
    const char* type_tag() const override { return &tag; }
};

/// One call of `grad`, `vjp` or `compile`. It is open while the user's function runs.
struct recording {
    std::uint64_t serial = 0; ///< from the same count as the nodes', so the outermost has the least
    std::shared_ptr<const void> token; ///< null once closed; see `allocation::assigned_in`
};

/// A value that a node reads or has made.
struct saved_value : array_value {
    std::uint64_t version = 0; ///< that of the memory when it was saved
};

struct node {
    std::unique_ptr<const operation> op; ///< null for an argument of a traced function
    std::vector<saved_value> inputs;
    std::vector<saved_value> outputs;       ///< with no `source`, which would be a cycle
    std::shared_ptr<const recording> owner; ///< the outermost one that was open for an input
    std::uint64_t serial = 0;               ///< greater than that of any node that it reads

    node() = default;
    node(const node&) = delete;
    node& operator=(const node&) = delete;
    ~node(); // not recursive, as a graph may be very deep
};

/// A number that is greater than those of all the nodes and recordings so far.
std::uint64_t next_serial();

/// Opens a recording for its own lifetime.
class recording_scope {
public:
    recording_scope();
    recording_scope(const recording_scope&) = delete;
    recording_scope& operator=(const recording_scope&) = delete;
    ~recording_scope() { close(); }

    void close() const { record_->token.reset(); }
    std::uint64_t serial() const { return record_->serial; }

    /// The same elements, read-only, behind a node of their own, at which a gradient can be asked
    /// for.
    ndarray track(const ndarray& x) const;

    /// A traced array of this type and shape. Its node has no operation.
    ndarray placeholder(const stream& s, const spec& layout) const;

private:
    friend class trace_scope;

    std::shared_ptr<recording> record_;
};

inline bool is_tracked(const array_value& x) { return x.source && x.source->owner->token; }

/// A value with new memory, not initialised.
array_value allocate_value(const stream& s, const spec& layout);

/// Runs an operation on values that have memory, and records nothing. Its outputs are appended.
void run_operation(const operation& op, const stream& s, std::span<const array_value* const> inputs,
                   std::vector<array_value>& outputs);

/// Runs an operation of one output on the first input's stream, or traces it if an input is traced.
/// It links a node if an input is tracked.
ndarray call_operation(const operation& op, std::span<const ndarray* const> inputs);

/// The same for any number of outputs.
std::vector<ndarray> call_for_all_outputs(const operation& op,
                                          std::span<const ndarray* const> inputs);

/// Makes `outputs`, which have been computed already, those of an operation on tracked inputs.
void record_call(const operation& op, std::span<const ndarray* const> inputs,
                 std::span<ndarray> outputs);

} // namespace tessel::detail::inline TESSEL_ARRAYS
