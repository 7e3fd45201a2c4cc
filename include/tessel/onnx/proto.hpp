// What an ONNX file holds, under the names of its schema, onnx.proto.
#pragma once

#include <tessel/io/formats/protobuf.hpp>
#include <tessel/onnx/model.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// A file past one of these is refused, before it has taken much time or memory.
struct limits {
    static constexpr int first_opset = 7;
    static constexpr int last_opset = 27;
    static constexpr int nesting = 32;             ///< of subgraphs and function calls together
    static constexpr index_t nodes = 1'000'000;    ///< once the functions have been inlined
    static constexpr index_t entries = 20'000'000; ///< messages and names, likewise
};

/// TensorProto.DataType.
enum element_code : index_t { float_code = 1, int64_code = 7, uint4_code = 21, int4_code = 22 };

/// The type for a TensorProto.DataType, if arrays can hold it.
inline std::optional<dtype> type_of_code(index_t code) {
    switch (code) {
    case 1: return dtype::f32;
    case 2: return dtype::u8;
    case 3: return dtype::i8;
    case 4: return dtype::u16;
    case 5: return dtype::i16;
    case 6: return dtype::i32;
    case 7: return dtype::i64;
    case 9: return dtype::boolean;
    case 10: return dtype::f16;
    case 11: return dtype::f64;
    case 12: return dtype::u32;
    case 13: return dtype::u64;
    case 16: return dtype::bf16;
    default: return std::nullopt;
    }
}

/// The name of a TensorProto.DataType that arrays cannot hold.
inline std::string unsupported_type_name(index_t code) {
    if (code == 8) return "string";
    if (code == 14 || code == 15) return "complex";
    if (code >= 17 && code <= 20) return "float8";
    if (code == uint4_code || code == int4_code) return "4-bit integer";
    return detail::concat("number ", code);
}

namespace proto {

struct tensor {
    std::string name;
    index_t type = 0;
    std::vector<index_t> shape;

    // The elements are in one of these.
    detail::protobuf_message::place raw;
    std::vector<float> floats;
    std::vector<double> doubles;
    std::vector<index_t> integers;
    bool is_external = false;
    std::map<std::string, std::string> external;
};

struct graph;

/// AttributeProto.AttributeType. The others, such as sparse tensors, are not supported.
enum class attribute_type : index_t {
    number = 1,
    integer = 2,
    text = 3,
    tensor = 4,
    graph = 5,
    numbers = 6,
    integers = 7,
    texts = 8,
    type = 13
};

/// A single number or text is a list of one.
struct attribute {
    std::string name;
    attribute_type type = {};
    std::string reference; ///< in a function, the attribute of the call that this stands for
    std::vector<float> numbers;
    std::vector<index_t> integers;
    std::vector<std::string> texts;
    std::shared_ptr<const proto::tensor> tensor;
    std::shared_ptr<const proto::graph> graph;
};

using attribute_list = std::vector<std::shared_ptr<const attribute>>;

struct node {
    std::string name;
    std::string domain;
    std::string type;
    std::string overload;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    attribute_list attributes;
};

struct value_info {
    onnx::value_info info;
    std::string unsupported; ///< what it is, if it is not an array
};

struct graph {
    std::vector<node> nodes;
    std::vector<tensor> initializers;
    std::vector<value_info> inputs;
    std::vector<value_info> outputs;
    bool has_sparse_initializers = false;
};

struct function {
    node signature; ///< its attributes are the defaults
    std::vector<std::string> attribute_names;
    std::vector<node> nodes;
    std::optional<index_t> opset;
};

struct model {
    std::optional<proto::graph> graph;
    bool names_opsets = false;    ///< for any domain
    std::optional<index_t> opset; ///< of ONNX's own domain
    std::vector<function> functions;
    std::map<std::string, std::string> metadata;
};

} // namespace proto
} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
