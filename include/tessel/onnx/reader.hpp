// Parses an ONNX file. The numbers in the switches are those of the fields in onnx.proto. Fields
// that have no bearing on the results, such as documentation, are skipped.
#pragma once

#include <tessel/io/formats/identify.hpp>
#include <tessel/onnx/proto.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

class reader {
public:
    explicit reader(detail::protobuf_source& source) : source_(source) {}

    proto::model read_model() {
        refuse_other_formats();
        proto::model model;
        for (message m(source_); const auto field = m.next();) {
            switch (field) {
            case 7: model.graph = read_graph(m.message(), 0); break;
            case 8:
                read_opset(m.message(), model.opset);
                model.names_opsets = true;
                break;
            case 14: read_entry(m.message(), model.metadata); break;
            case 25: model.functions.push_back(read_function(m.message())); break;
            default: break;
            }
        }
        if (!model.graph)
            source_.refuse("there is no graph: it is truncated, or not an ONNX model");
        return model;
    }

    proto::tensor read_tensor(detail::protobuf_message m) {
        proto::tensor tensor;
        while (const auto field = next(m)) {
            switch (field) {
            case 1: m.append_integers(tensor.shape); break;
            case 2: tensor.type = m.integer(); break;
            case 3: source_.refuse("tensors in segments are not supported");
            case 4: m.append_numbers(tensor.floats); break;
            case 5:
            case 7:
            case 11: m.append_integers(tensor.integers); break;
            case 8: tensor.name = m.text(); break;
            case 9: tensor.raw = m.payload(); break;
            case 10: m.append_numbers(tensor.doubles); break;
            case 13: read_entry(m.message(), tensor.external); break;
            case 14: tensor.is_external = m.integer() == 1; break;
            default: break;
            }
        }
        return tensor;
    }

private:
    using message = detail::protobuf_message;

    /// Every writer starts a model with its first field, the version of the format.
    void refuse_other_formats() {
        std::string head(std::min<std::uint64_t>(source_.size(), detail::telling_bytes), '\0');
        source_.read(0, head.data(), head.size());
        if (head.starts_with('\x08')) return;
        source_.refuse(detail::describe_stranger(head, "an ONNX model"));
    }

    std::uint64_t next(message& m) {
        if (++entries_ > limits::entries)
            source_.refuse("it has more than the limit of ", limits::entries, " fields");
        return m.next();
    }

    static std::string domain_of(const message& m) {
        std::string domain = m.text();
        return domain == "ai.onnx" ? "" : domain;
    }

    void read_opset(message m, std::optional<index_t>& opset) {
        std::string domain;
        index_t version = 0;
        while (const auto field = next(m)) {
            if (field == 1) domain = domain_of(m);
            if (field == 2) version = m.integer();
        }
        if (domain.empty()) opset = version;
    }

    void read_entry(message m, std::map<std::string, std::string>& entries) {
        std::string key;
        std::string text;
        while (const auto field = next(m)) {
            if (field == 1) key = m.text();
            if (field == 2) text = m.text();
        }
        entries[key] = std::move(text);
    }

    /// These take a few hundred bytes of memory each, and may take two in the file.
    void count_large_entry() {
        if (++large_entries_ > 4 * limits::nodes) {
            source_.refuse("it has more than the limit of ", 4 * limits::nodes,
                           " nodes, attributes and tensors");
        }
    }

    proto::graph read_graph(message m, int depth) {
        if (depth > limits::nesting)
            source_.refuse("its graphs nest deeper than the limit of ", limits::nesting);
        proto::graph graph;
        while (const auto field = next(m)) {
            count_large_entry();
            switch (field) {
            case 1: graph.nodes.push_back(read_node(m.message(), depth)); break;
            case 5: graph.initializers.push_back(read_tensor(m.message())); break;
            case 11: graph.inputs.push_back(read_value_info(m.message())); break;
            case 12: graph.outputs.push_back(read_value_info(m.message())); break;
            case 15: graph.has_sparse_initializers = true; break;
            default: break;
            }
        }
        return graph;
    }

    proto::node read_node(message m, int depth) {
        if (++nodes_ > limits::nodes)
            source_.refuse("it has more than the limit of ", limits::nodes, " nodes");
        proto::node node;
        while (const auto field = next(m)) {
            switch (field) {
            case 1: node.inputs.push_back(m.text()); break;
            case 2: node.outputs.push_back(m.text()); break;
            case 3: node.name = m.text(); break;
            case 4: node.type = m.text(); break;
            case 5: node.attributes.push_back(read_attribute(m.message(), depth)); break;
            case 7: node.domain = domain_of(m); break;
            case 8: node.overload = m.text(); break;
            default: break;
            }
        }
        return node;
    }

    std::shared_ptr<const proto::attribute> read_attribute(message m, int depth) {
        using enum proto::attribute_type;
        count_large_entry();
        proto::attribute a;
        while (const auto field = next(m)) {
            switch (field) {
            case 1: a.name = m.text(); break;
            case 2:
            case 7: m.append_numbers(a.numbers); break;
            case 3:
            case 8: m.append_integers(a.integers); break;
            case 4:
            case 9: a.texts.push_back(m.text()); break;
            case 5: a.tensor = std::make_shared<proto::tensor>(read_tensor(m.message())); break;
            case 6:
                a.graph = std::make_shared<proto::graph>(read_graph(m.message(), depth + 1));
                break;
            case 20: a.type = static_cast<proto::attribute_type>(m.integer()); break;
            case 21: a.reference = m.text(); break;
            default: break;
            }
        }
        // A writer may leave out a field that has its default value.
        if (a.type == number) a.numbers.resize(1);
        if (a.type == integer) a.integers.resize(1);
        if (a.type == text) a.texts.resize(1);
        if (a.reference.empty() &&
            ((a.type == tensor && !a.tensor) || (a.type == graph && !a.graph)))
            source_.refuse("the attribute ", detail::excerpt(a.name), " has no value");
        return std::make_shared<proto::attribute>(std::move(a));
    }

    proto::function read_function(message m) {
        count_large_entry();
        proto::function f;
        while (const auto field = next(m)) {
            switch (field) {
            case 1: f.signature.type = m.text(); break;
            case 4: f.signature.inputs.push_back(m.text()); break;
            case 5: f.signature.outputs.push_back(m.text()); break;
            case 6: f.attribute_names.push_back(m.text()); break;
            case 7: f.nodes.push_back(read_node(m.message(), 0)); break;
            case 9: read_opset(m.message(), f.opset); break;
            case 10: f.signature.domain = domain_of(m); break;
            case 11: f.signature.attributes.push_back(read_attribute(m.message(), 0)); break;
            case 13: f.signature.overload = m.text(); break;
            default: break;
            }
        }
        return f;
    }

    proto::value_info read_value_info(message m) {
        proto::value_info declared;
        while (const auto field = next(m)) {
            if (field == 1) declared.info.name = m.text();
            if (field != 2) continue;
            message type = m.message();
            while (const auto kind = next(type)) {
                if (kind == 1) read_tensor_type(type.message(), declared);
                if (kind == 4) declared.unsupported = "a sequence";
                if (kind == 5) declared.unsupported = "a map";
                if (kind == 8) declared.unsupported = "a sparse tensor";
                if (kind == 9) declared.unsupported = "an optional value";
            }
        }
        return declared;
    }

    void read_tensor_type(message m, proto::value_info& declared) {
        while (const auto field = next(m)) {
            if (field == 1 && m.integer() != 0) {
                declared.info.type = type_of_code(m.integer());
                if (!declared.info.type)
                    declared.unsupported = "of the type " + unsupported_type_name(m.integer());
            } else if (field == 2) {
                auto& shape = declared.info.shape.emplace();
                message axes = m.message();
                while (const auto entry = next(axes)) {
                    if (entry == 1) shape.push_back(read_dimension(axes.message()));
                }
                if (shape.size() > max_rank) declared.unsupported = "of more than 8 axes";
            }
        }
    }

    dimension read_dimension(message m) {
        dimension axis;
        while (const auto field = next(m)) {
            if (field == 1 && m.integer() >= 0) axis.extent = m.integer(); // some writers use -1
            if (field == 2) axis.name = m.text();
        }
        return axis;
    }

    detail::protobuf_source& source_;
    index_t entries_ = 0;
    index_t large_entries_ = 0;
    index_t nodes_ = 0;
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
