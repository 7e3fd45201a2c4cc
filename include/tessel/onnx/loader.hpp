// Turns what a file holds into graphs. It finds each node's operator, inlines the functions, and
// gathers all that is unsupported into one error.
#pragma once

#include <tessel/onnx/lowering/shape_arithmetic.hpp>
#include <tessel/onnx/signature.hpp>
#include <tessel/onnx/weight_store.hpp>

#include <unordered_map>
#include <unordered_set>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// A model's graphs and weights.
struct program {
    graph main;
    std::vector<value_info> inputs;
    std::map<std::string, const weight*> initializers; ///< those of the main graph
    std::vector<std::unique_ptr<weight>> weights;
};

class loader {
public:
    /// The program points into `custom`.
    loader(const detail::protobuf_source& source, weight_store& store,
           const std::vector<operator_family>& families, const std::vector<custom_operator>& custom)
        : source_(source), store_(store) {
        for (const operator_family& family : families) {
            for (const definition& row : family.contents->rows) rows_[row.name] = &row;
        }
        for (const custom_operator& op : custom) custom_[{op.domain, op.name}] = &op;
    }

    program load(const proto::model& model) && {
        if (!model.names_opsets)
            source_.refuse("it names no opset: it is truncated, or not an ONNX model");
        for (const proto::function& f : model.functions)
            functions_[{f.signature.domain, f.signature.type, f.signature.overload}] = &f;
        scope top{program_.main, nullptr, model.opset.value_or(0), 0};
        program_.main.is_main = true;
        fill(top, *model.graph);
        for (const proto::tensor& stored : model.graph->initializers)
            program_.initializers[stored.name] = program_.main.weights[top.names.at(stored.name)];
        for (const proto::value_info& input : model.graph->inputs) {
            if (program_.initializers.contains(input.info.name)) continue;
            program_.inputs.push_back(input.info);
            check_is_array("input", input);
        }
        for (const proto::value_info& output : model.graph->outputs)
            check_is_array("output", output);
        report_problems();
        return std::move(program_);
    }

private:
    /// The names that a node can see. A function has a scope of its own in its caller's graph.
    struct scope {
        graph& target;
        scope* outer;  // that of the graph around a subgraph
        index_t opset; // of ONNX's own domain
        int depth;
        const std::vector<node_attribute>* arguments = nullptr; // the attributes of a call
        std::unordered_map<std::string_view, int> names = {};
    };

    /// The nodes that have one problem: the names of the first few, and their number.
    struct affected_nodes {
        std::vector<std::string> first;
        index_t count = 0;
    };

    static std::string opset_problem(index_t opset) {
        if (opset == 0) return "it names no opset for ONNX's own operators, and may be truncated";
        return detail::concat("it uses opset ", opset, ", and only ", limits::first_opset, " to ",
                              limits::last_opset,
                              " are supported (onnx.version_converter may convert it)");
    }

    void note(const std::string& problem, const std::string& name) {
        affected_nodes& found = problems_[problem];
        if (found.count++ < 3) found.first.push_back(name);
    }

    void check_is_array(const char* role, const proto::value_info& declared) {
        if (!declared.unsupported.empty())
            note(detail::concat("an ", role, " is ", declared.unsupported), declared.info.name);
    }

    void report_problems() const {
        std::string text;
        for (const auto& [problem, where] : problems_) {
            const index_t others = where.count - std::ssize(where.first);
            text += detail::concat("\n  ", problem, ": ", detail::excerpts(where.first),
                                   others > 0 ? detail::concat(" and ", others, " more") : "");
        }
        if (!text.empty()) source_.refuse("the model cannot be run:", text);
    }

    int declare(scope& in, const std::string& name) {
        const auto [entry, is_new] = in.names.try_emplace(name, in.target.add_slot());
        if (!is_new) source_.refuse("the value ", detail::excerpt(name), " is defined twice");
        return entry->second;
    }

    int resolve(scope& in, const std::string& name) {
        if (const auto found = in.names.find(name); found != in.names.end()) return found->second;
        if (in.outer == nullptr)
            source_.refuse("nothing defines the value ", detail::excerpt(name));
        const int outer = resolve(*in.outer, name);
        const int inner = declare(in, name);
        // A weight is the same in every run, so a subgraph holds it and need not capture it.
        if (outer != no_slot) in.target.weights[inner] = in.outer->target.weights[outer];
        if (in.target.weights[inner] == nullptr) in.target.captures.push_back({outer, inner});
        return inner;
    }

    /// It is null if the type is unsupported. A function's constants serve all its calls.
    const weight* weight_for(const proto::tensor& stored, const std::string& name) {
        if (!type_in_memory(stored)) {
            note("tensors of the type " + unsupported_type_name(stored.type) + " are not supported",
                 name);
            return nullptr;
        }
        const weight*& known = weights_[&stored];
        if (known == nullptr) known = program_.weights.emplace_back(store_.read(stored)).get();
        return known;
    }

    void fill(scope& in, const proto::graph& stored) {
        graph& g = in.target;
        count_entries(stored.initializers.size() + stored.inputs.size() + stored.outputs.size());
        if (stored.has_sparse_initializers) source_.refuse("sparse initializers are not supported");
        for (const proto::tensor& tensor : stored.initializers) {
            const int slot = declare(in, tensor.name);
            g.weights[slot] = weight_for(tensor, tensor.name);
        }
        const auto initializer_count = static_cast<int>(g.weights.size());
        for (const proto::value_info& input : stored.inputs) {
            // An input that has an initializer is a weight, which a caller may replace.
            const auto known = in.names.find(input.info.name);
            if (known == in.names.end() || known->second >= initializer_count)
                g.inputs.push_back(declare(in, input.info.name));
        }
        add_nodes(in, stored.nodes);
        for (const proto::value_info& output : stored.outputs) {
            g.outputs.push_back(resolve(in, output.info.name));
            g.declared_outputs.push_back(output.info);
        }
        if (const node* const cyclic = scheduler(g).run())
            source_.refuse("the graph has a cycle: ", cyclic->label(), " depends on itself");
        for (const node& n : g.nodes) check_4_bit_inputs(g, n);
        mark_unpooling(g);
    }

    static void mark_unpooling(graph& g) {
        std::unordered_set<int> indices;
        for (node& n : g.nodes) {
            if (n.type == "MaxPool" && n.outputs.size() > 1) indices.insert(n.outputs[1]);
            if (n.type == "MaxUnpool" && n.inputs.size() > 1)
                n.inverts_max_pool = indices.contains(n.inputs[1]);
        }
    }

    /// Any other operator would take the widened elements for 8-bit ones.
    void check_4_bit_inputs(const graph& g, const node& n) {
        for (const int slot : n.inputs) {
            const weight* const w = slot != no_slot ? g.weights[slot] : nullptr;
            if (w != nullptr && w->has_4_bits && n.type != "DequantizeLinear")
                note("only DequantizeLinear takes 4-bit integers", n.name);
        }
    }

    void count_entries(std::size_t more) {
        entries_ += static_cast<index_t>(more);
        if (entries_ > limits::entries || node_count_ > limits::nodes) {
            source_.refuse("its functions expand to more than the limit of ", limits::nodes,
                           " nodes or ", limits::entries, " names");
        }
    }

    /// The outputs come first, as the nodes may be in any order.
    void add_nodes(scope& in, const std::vector<proto::node>& nodes) {
        if (in.depth > limits::nesting) {
            source_.refuse("its graphs and functions nest deeper than the limit of ",
                           limits::nesting, ", or a function calls itself");
        }
        for (const proto::node& stored : nodes) {
            ++node_count_;
            count_entries(stored.inputs.size() + stored.outputs.size() + stored.attributes.size());
            for (const std::string& name : stored.outputs) {
                if (!name.empty()) declare(in, name);
            }
        }
        for (const proto::node& stored : nodes) add_node(in, stored);
    }

    /// A reference to an attribute that the call does not have is left out.
    static std::vector<node_attribute> attributes_of(const scope& in, const proto::node& stored) {
        std::vector<node_attribute> all;
        for (const auto& a : stored.attributes) {
            if (a->reference.empty()) {
                all.push_back({a->name, a});
            } else if (in.arguments != nullptr) {
                const auto given = std::find_if(
                    in.arguments->begin(), in.arguments->end(),
                    [&](const node_attribute& one) { return one.name == a->reference; });
                if (given != in.arguments->end()) all.push_back({a->name, given->stored});
            }
        }
        return all;
    }

    void add_node(scope& in, const proto::node& stored) {
        node n;
        n.name = !stored.name.empty() || stored.outputs.empty() ? stored.name : stored.outputs[0];
        n.type = detail::as_utf8(stored.domain.empty() ? stored.type
                                                       : stored.domain + "." + stored.type);
        n.opset = static_cast<int>(in.opset);
        n.attributes = attributes_of(in, stored);
        for (const std::string& name : stored.inputs)
            n.inputs.push_back(name.empty() ? no_slot : resolve(in, name));
        n.input_count = static_cast<int>(n.inputs.size());
        for (const std::string& name : stored.outputs)
            n.outputs.push_back(name.empty() ? no_slot : in.names.at(name));

        const auto function = functions_.find({stored.domain, stored.type, stored.overload});
        if (const auto op = custom_.find({stored.domain, stored.type}); op != custom_.end()) {
            n.custom = op->second;
        } else if (function != functions_.end()) {
            return inline_call(in, n, *function->second);
        } else if (stored.domain.empty() &&
                   (in.opset < limits::first_opset || in.opset > limits::last_opset)) {
            note(opset_problem(in.opset), n.name);
        } else if (n.type == "Constant") {
            return add_constant(in.target, n);
        } else if (const auto row = rows_.find(n.type); row != rows_.end()) {
            n.row = row->second;
            n.on_host = host_rule_for(n.type);
        } else {
            note("the operator " + n.type + " is not supported", n.name);
        }
        if (n.row != nullptr || n.custom != nullptr) {
            for (const std::string& problem : problems_of(n)) note(problem, n.name);
        }
        for (node_attribute& a : n.attributes) load_attribute(in, n, a);
        in.target.nodes.push_back(std::move(n));
    }

    void load_attribute(scope& in, node& n, node_attribute& a) {
        if (a.stored->type == proto::attribute_type::tensor)
            a.tensor = weight_for(*a.stored->tensor, n.name);
        if (a.stored->type != proto::attribute_type::graph) return;
        const auto body = std::make_shared<graph>();
        scope inner{*body, &in, in.opset, in.depth + 1, in.arguments};
        fill(inner, *a.stored->graph);
        for (const graph::capture& captured : body->captures) n.inputs.push_back(captured.outer);
        a.body = body;
    }

    void add_constant(graph& g, node& n) {
        static constexpr definition row{
            "Constant", "", "value:tensor value_int:i value_ints:is value_float:f value_floats:fs",
            nullptr};
        n.row = &row;
        std::vector<std::string> problems = problems_of(n);
        if (n.attributes.size() != 1 || n.outputs.size() != 1 || n.outputs[0] == no_slot)
            problems.emplace_back("Constant needs one attribute and one output");
        for (const std::string& problem : problems) note(problem, n.name);
        if (!problems.empty()) return;

        using enum proto::attribute_type;
        const proto::attribute& a = *n.attributes[0].stored;
        const auto [listed, is_new] = listed_constants_.try_emplace(&a);
        if (proto::tensor& made = listed->second; is_new && a.type != tensor) {
            const bool has_floats = a.type == number || a.type == numbers;
            made.type = has_floats ? float_code : int64_code;
            made.floats = a.numbers;
            made.integers = a.integers;
            if (a.type == numbers || a.type == integers)
                made.shape = {has_floats ? std::ssize(a.numbers) : std::ssize(a.integers)};
        }
        g.weights[n.outputs[0]] = weight_for(a.type == tensor ? *a.tensor : listed->second, n.name);
    }

    void inline_call(scope& in, node& n, const proto::function& f) {
        const proto::node& formal = f.signature;
        count_entries(formal.inputs.size() + n.attributes.size() * f.attribute_names.size() +
                      (n.attributes.size() + 1) * formal.attributes.size());
        if (n.inputs.size() > formal.inputs.size() || n.outputs.size() > formal.outputs.size())
            return note(n.type + " has more inputs or outputs than its function", n.name);
        for (const node_attribute& a : n.attributes) {
            const auto is_named = [&](const auto& one) { return one->name == a.name; };
            if (std::count(f.attribute_names.begin(), f.attribute_names.end(), a.name) == 0 &&
                std::none_of(formal.attributes.begin(), formal.attributes.end(), is_named))
                note(n.type + " has no attribute " + detail::excerpt(a.name), n.name);
        }
        for (const auto& fallback : formal.attributes) {
            if (fallback->reference.empty()) n.attributes.push_back({fallback->name, fallback});
        }
        scope inner{in.target, nullptr, f.opset.value_or(in.opset), in.depth + 1, &n.attributes};
        for (std::size_t i = 0; i < formal.inputs.size(); ++i)
            inner.names[formal.inputs[i]] = i < n.inputs.size() ? n.inputs[i] : no_slot;
        add_nodes(inner, f.nodes);

        static constexpr definition passes_on{"Identity", "x", "",
                                              [](const call& c) -> results { return c.input(0); }};
        for (std::size_t i = 0; i < n.outputs.size(); ++i) {
            node& link = in.target.nodes.emplace_back();
            link.name = n.name;
            link.type = n.type;
            link.row = &passes_on;
            link.inputs = {resolve(inner, formal.outputs[i])};
            link.input_count = 1;
            link.outputs = {n.outputs[i]};
        }
    }

    const detail::protobuf_source& source_;
    weight_store& store_;
    std::unordered_map<std::string_view, const definition*> rows_;
    std::map<std::array<std::string_view, 2>, const custom_operator*> custom_;
    std::map<std::array<std::string_view, 3>, const proto::function*> functions_;

    program program_;
    std::unordered_map<const proto::tensor*, const weight*> weights_;
    std::unordered_map<const proto::attribute*, proto::tensor> listed_constants_;
    std::map<std::string, affected_nodes> problems_;
    index_t node_count_ = 0;
    index_t entries_ = 0;
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
