// What a lowering sees of its node: the inputs and the attributes.
#pragma once

#include <tessel/onnx/graph.hpp>

#include <atomic>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// Thrown while a node is traced, if it must see its inputs' elements or run anew in each call. The
/// plan then ends before that node. It is not an `error`, so that only the planner catches it.
struct cannot_trace {};

/// Runs graphs, either at once or as a trace.
class evaluator {
public:
    evaluator(const stream& s, std::atomic<std::uint64_t>& draws) : queue(s), draws_(draws) {}
    evaluator(const evaluator&) = delete;
    evaluator& operator=(const evaluator&) = delete;
    virtual ~evaluator() = default;

    const stream queue;

    virtual bool traces() const { return false; }
    virtual ndarray elements_of(const weight& w) { return w.elements(queue); }

    /// `arguments` are the graph's inputs, and then its captures.
    virtual values run(const graph& g, values arguments) = 0;

    ndarray array_of(const value& x) {
        if (!x.is_tensor())
            throw invalid_argument(x.sequence ? "a tensor is a sequence" : "a tensor is missing");
        if (x.weight != nullptr) return elements_of(*x.weight);
        return x.computed ? x.computed->on_device(queue) : x.array;
    }

    /// The model's count of random draws.
    std::atomic<std::uint64_t>& draws() const { return draws_; }

private:
    std::atomic<std::uint64_t>& draws_;
};

/// Functions that take a number read an input, and those that take a name read an attribute.
class call {
public:
    /// `inputs` are the values of `n.inputs`.
    call(evaluator& runner, const node& n, std::span<const value* const> inputs)
        : runner_(runner), node_(n), inputs_(inputs), arrays_(inputs.size()) {}

    const stream& queue() const { return runner_.queue; }
    int opset() const { return node_.opset; }
    int input_count() const { return node_.input_count; }
    int output_count() const { return static_cast<int>(node_.outputs.size()); }
    bool inverts_max_pool() const { return node_.inverts_max_pool; }
    bool wants(int output) const {
        return output < output_count() && node_.outputs[output] != no_slot;
    }

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        detail::throw_joined<invalid_argument>({parts...});
    }

    template <class... Parts>
    void expect(bool condition, const Parts&... parts) const {
        if (!condition) refuse(parts...);
    }

    // Inputs.

    bool has(int i) const { return i < input_count() && inputs_[i]->is_present(); }

    const value& input(int i) const {
        expect(has(i), "input ", i, " is missing");
        return *inputs_[i];
    }

    /// The inputs from `first` on, with empty values for those that are left out.
    values inputs_from(int first) const {
        values rest;
        for (int i = first; i < input_count(); ++i) rest.push_back(*inputs_[i]);
        return rest;
    }

    ndarray array_of(const value& x) const { return runner_.array_of(x); }

    const ndarray& operator[](int i) const {
        const value& x = tensor(i);
        if (x.array.has_value()) return x.array;
        if (!arrays_[i].has_value()) arrays_[i] = array_of(x);
        return arrays_[i];
    }

    /// The same for an input that must have from `least` to `most` axes.
    const ndarray& of_rank(int i, int least, int most = 0) const {
        const any_dims found = shape(i);
        most = (std::max)(least, most);
        if (found.rank < least || found.rank > most) {
            refuse("input ", i, " needs ", most == max_rank ? "at least " : "", least,
                   most > least && most < max_rank ? detail::concat(" to ", most) : "",
                   " axes, but is ", found);
        }
        return (*this)[i];
    }

    /// It has no value if the input is left out.
    ndarray optional(int i) const { return has(i) ? (*this)[i] : ndarray(); }

    any_dims shape(int i) const { return tensor(i).shape(); }
    dtype type(int i) const { return tensor(i).type(); }

    /// A plain number if the input is a single known one and `beside` is an array of at least its
    /// rank, so that kernels and rewrites see it as a constant.
    array_or_scalar operand(int i, int beside) const {
        const host_tensor* const x = tensor(i).host();
        if (x == nullptr || x->elements.size() != 1 || tensor(beside).host() != nullptr ||
            x->shape.rank > shape(beside).rank)
            return (*this)[i];
        return x->elements[0];
    }

    /// Whether the node is becoming part of a plan, which needs no gradients.
    bool is_traced() const { return runner_.traces(); }

    /// Ends a trace before this node.
    void leave_trace() const {
        if (is_traced()) throw cannot_trace{};
    }

    /// An input whose elements can be read.
    const ndarray& concrete(int i) const {
        if (value_of((*this)[i]).is_traced) leave_trace();
        return (*this)[i];
    }

    /// An input's elements. They are waited for unless the host knows them.
    template <class T>
    std::vector<T> elements(int i) const {
        const host_tensor* const known = tensor(i).host();
        if (known == nullptr) return concrete(i).values<T>();
        std::vector<T> all;
        all.reserve(known->elements.size());
        for (const scalar& x : known->elements) all.push_back(x.as<T>());
        return all;
    }

    template <class T>
    T item(int i) const {
        expect(shape(i).count() == 1, "input ", i, " must be one number, but is ", shape(i));
        return elements<T>(i)[0];
    }

    /// A list that is an attribute in older opsets, and input `i` in newer ones.
    std::optional<integers> list(const char* name, int i) const {
        expect(!has(name) || !has(i), name, " is both an attribute and an input");
        if (has(i)) return elements<index_t>(i);
        return has(name) ? std::optional(list(name)) : std::nullopt;
    }

    // Attributes. The loader has checked their types, and that those which are required are there.

    bool has(const char* name) const { return find(name) != nullptr; }

    index_t integer(const char* name, index_t fallback = 0) const {
        return has(name) ? find(name)->stored->integers[0] : fallback;
    }

    bool flag(const char* name, bool fallback = false) const {
        return integer(name, fallback) != 0;
    }

    /// An integer that counts something, and is small enough to be multiplied by another.
    index_t count(const char* name, index_t fallback = 1) const {
        const index_t found = integer(name, fallback);
        expect(found > 0 && found < index_t{1} << 31, name, " must be positive, but is ", found);
        return found;
    }

    double number(const char* name, double fallback = 0) const {
        return has(name) ? find(name)->stored->numbers[0] : fallback;
    }

    std::string_view text(const char* name, std::string_view fallback = {}) const {
        return has(name) ? std::string_view(find(name)->stored->texts[0]) : fallback;
    }

    dtype type(const char* name, dtype fallback = dtype::f32) const {
        return type_of_code(integer(name)).value_or(fallback);
    }

    integers list(const char* name) const {
        return has(name) ? find(name)->stored->integers : integers();
    }

    std::vector<float> numbers(const char* name) const {
        return has(name) ? find(name)->stored->numbers : std::vector<float>();
    }

    std::vector<std::string> texts(const char* name) const {
        return has(name) ? find(name)->stored->texts : std::vector<std::string>();
    }

    value constant(const char* name) const { return value(find(name)->tensor); }
    const graph& body(const char* name) const { return *find(name)->body; }

    /// Runs the subgraph that an attribute holds.
    values run(const char* name, values arguments) const {
        const graph& g = body(name);
        expect(arguments.size() == g.inputs.size(), name, " takes ", g.inputs.size(),
               " inputs, but gets ", arguments.size());
        auto captured = inputs_.begin() + input_count();
        for (const node_attribute* a = node_.attributes.data(); a != find(name); ++a)
            captured += a->body ? std::ssize(a->body->captures) : 0;
        for (std::size_t k = 0; k < g.captures.size(); ++k) arguments.push_back(**captured++);
        return runner_.run(g, std::move(arguments));
    }

    // Axes.

    /// An axis of `rank` axes, counted from the front.
    int axis_among(index_t axis, int rank) const {
        expect(axis >= -rank && axis < rank, "there is no axis ", axis, " among ", rank);
        return static_cast<int>(axis < 0 ? axis + rank : axis);
    }

    std::vector<int> axes_among(const integers& axes, int rank) const {
        std::vector<int> all;
        for (const index_t axis : axes) {
            const int found = axis_among(axis, rank);
            expect(!detail::is_listed(all, found), "axis ", found, " is named twice");
            all.push_back(found);
        }
        return all;
    }

    /// The attribute `axis`, as an axis of the first input.
    int axis(index_t fallback = 0) const {
        return axis_among(integer("axis", fallback), shape(0).rank);
    }

    /// A new key in each call.
    random_key key(std::uint64_t seed) const {
        leave_trace();
        return {seed, runner_.draws()++};
    }

private:
    const value& tensor(int i) const {
        expect(input(i).is_tensor(), "input ", i, " is a sequence, and must be a tensor");
        return *inputs_[i];
    }

    const node_attribute* find(const char* name) const {
        for (const node_attribute& a : node_.attributes) {
            if (a.name == name) return &a;
        }
        return nullptr;
    }

    evaluator& runner_;
    const node& node_;
    std::span<const value* const> inputs_;
    mutable arrays arrays_; // of the inputs that are weights or host tensors
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
