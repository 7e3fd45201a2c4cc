// Writes small ONNX models, so that the tests need no files.
#pragma once

#include "support/checks.hpp"

#include <tessel/onnx.hpp>

namespace onnx = ts::onnx;
using ts::dtype;
using ts::ndarray;

/// A protobuf message that is being written.
struct message {
    std::string bytes;

    message& integer(int field, std::int64_t number) {
        varint(field << 3);
        varint(number);
        return *this;
    }

    message& text(int field, const std::string& payload) {
        varint(field << 3 | 2);
        varint(std::ssize(payload));
        bytes += payload;
        return *this;
    }

    message& nested(int field, const message& inner) { return text(field, inner.bytes); }

private:
    void varint(std::int64_t number) {
        auto rest = static_cast<std::uint64_t>(number);
        for (; rest >= 0x80; rest >>= 7) bytes += static_cast<char>(rest | 0x80);
        bytes += static_cast<char>(rest);
    }
};

using names = std::vector<std::string>;
using numbers = std::vector<index_t>;

inline constexpr int float_code = 1, uint8_code = 2, int8_code = 3, int32_code = 6, int64_code = 7,
                     bool_code = 9;

template <class T>
std::string raw_bytes(const std::vector<T>& elements) {
    return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T)};
}

inline message tensor_header(const std::string& name, int type, const numbers& shape) {
    message tensor;
    for (const index_t extent : shape) tensor.integer(1, extent);
    return tensor.integer(2, type).text(8, name);
}

inline message attribute(const std::string& name, int type) {
    return message().text(1, name).integer(20, type);
}
inline message integer(const std::string& name, index_t number) {
    return attribute(name, 2).integer(3, number);
}
inline message number(const std::string& name, float x) {
    return attribute(name, 1).text(2, raw_bytes(std::vector{x}));
}
inline message text(const std::string& name, const std::string& x) {
    return attribute(name, 3).text(4, x);
}

inline message list(const std::string& name, const numbers& all) {
    message a = attribute(name, 7);
    for (const index_t one : all) a.integer(8, one);
    return a;
}

/// A `type` such as "my.Op" is in the domain "my". The node has the name of its first output.
inline message node_of(const std::string& type, const names& inputs, const names& outputs,
                       const std::vector<message>& attributes = {}) {
    message n;
    for (const std::string& name : inputs) n.text(1, name);
    for (const std::string& name : outputs) n.text(2, name);
    const std::size_t dot = type.rfind('.');
    n.text(3, outputs[0] + "_node").text(4, type.substr(dot + 1));
    if (dot != std::string::npos) n.text(7, type.substr(0, dot));
    for (const message& a : attributes) n.nested(5, a);
    return n;
}

struct graph {
    message contents;
    message functions; ///< as fields of the model
    int opset = 18;

    /// An extent of -1 is dynamic.
    graph& input(const std::string& name, int type = 0, const std::optional<numbers>& shape = {}) {
        message tensor = message().integer(1, type), axes;
        for (const index_t extent : shape.value_or(numbers()))
            axes.nested(1, extent < 0 ? message().text(2, "batch") : message().integer(1, extent));
        if (shape) tensor.nested(2, axes);
        contents.nested(11, message().text(1, name).nested(2, message().nested(1, tensor)));
        return *this;
    }

    graph& output(const std::string& name) {
        contents.nested(12, message().text(1, name));
        return *this;
    }

    graph& initializer(const message& tensor) {
        contents.nested(5, tensor);
        return *this;
    }

    graph& floats(const std::string& name, const numbers& shape,
                  const std::vector<float>& elements) {
        return initializer(tensor_header(name, float_code, shape).text(9, raw_bytes(elements)));
    }

    /// Numbers around 0 that depend on the name.
    graph& random(const std::string& name, const numbers& shape) {
        std::vector<float> elements(ts::any_dims(shape).count());
        const ts::random_key key{std::hash<std::string>{}(name)};
        for (index_t i = 0; float& x : elements) x = key.uniform(i++) - 0.5F;
        return floats(name, shape, elements);
    }

    graph& integers(const std::string& name, const numbers& elements) {
        return initializer(
            tensor_header(name, int64_code, {std::ssize(elements)}).text(9, raw_bytes(elements)));
    }

    graph& index(const std::string& name, index_t element) {
        return initializer(tensor_header(name, int64_code, {}).integer(7, element));
    }

    graph& node(const std::string& type, const names& inputs, const names& outputs,
                const std::vector<message>& attributes = {}) {
        contents.nested(1, node_of(type, inputs, outputs, attributes));
        return *this;
    }

    message as(const std::string& name) const { return attribute(name, 5).nested(6, contents); }

    std::string file() const {
        return message()
                   .integer(1, 10)
                   .nested(7, contents)
                   .nested(8, message().integer(2, opset))
                   .bytes +
               functions.bytes;
    }

    onnx::model load(const ts::stream& s, const onnx::options& options = {}) const {
        const std::string bytes = file();
        return {s, std::as_bytes(std::span(bytes)), options};
    }
};

inline ndarray floats(const ts::stream& s, const ts::nested_list& elements) {
    return ts::asarray(s, elements, dtype::f32);
}

inline ndarray random_floats(const ts::stream& s, const ts::array_shape& shape,
                             std::uint64_t seed = 1) {
    return ts::normal(s, shape, {seed}, {.type = dtype::f32});
}

inline void check_array(const ndarray& x, const std::vector<double>& want,
                        tolerance allowed = exactly) {
    check_close(x.values<double>(), want, allowed);
}

/// The largest difference, over the largest element of `want`.
inline double error_of(const ndarray& got, const ndarray& want) {
    REQUIRE(got.shape() == want.shape());
    return (ts::amax(ts::abs(got - want)) / ts::amax(ts::abs(want))).item<double>();
}

inline int count_of(const std::string& all, const std::string& part) {
    int count = 0;
    for (auto at = all.find(part); at != std::string::npos; at = all.find(part, at + 1)) ++count;
    return count;
}
