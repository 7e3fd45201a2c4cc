// A model in ONNX's format, as a function of named arrays.
#pragma once

#include <tessel/core/precision.hpp>
#include <tessel/ndarray/array.hpp>
#include <tessel/ops/quantized.hpp>

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <variant>

namespace tessel::onnx::inline TESSEL_ARRAYS {

namespace impl {
struct family;
class loaded_model;
} // namespace impl

using named_arrays = std::map<std::string, ndarray>;

/// One axis of an input or output.
struct dimension {
    std::optional<index_t> extent = {}; ///< nothing if it is dynamic
    std::string name = {};              ///< such as "batch", if the model gives one
};

/// An input or output, as far as the model declares it.
struct value_info {
    std::string name;
    std::optional<dtype> type = {};
    std::optional<std::vector<dimension>> shape = {};
};

/// Such as "pixels: float32 [batch, 3, 224, 224]".
std::string to_string(const value_info& info);

using attribute = std::variant<index_t, float, std::string, ndarray, std::vector<index_t>,
                               std::vector<float>, std::vector<std::string>>;
using attribute_map = std::map<std::string, attribute>;

/// An operator of your own. It takes the place of any other of its domain and name.
struct custom_operator {
    std::string domain; ///< empty for ONNX's own
    std::string name;
    std::vector<std::string> attributes = {}; ///< a node that has any other is refused

    /// Gives the node's outputs, and must not change its inputs. One that is left out has no value.
    std::function<std::vector<ndarray>(const std::vector<ndarray>& inputs, const attribute_map&)>
        run = nullptr;
};

/// Each optimisation can be switched off, to find a fault or to measure its worth.
struct rewrite_options {
    bool recognize_layers = true; ///< finds layer norm, GELU and attention in their expanded forms
    bool fuse_products = true;    ///< moves batch norm, sums and activations into their product
    bool merge_products = true;   ///< joins products of one input, such as Q, K and V
    bool fuse_elementwise = true; ///< joins elementwise chains to each other and to reductions
    bool pack_weights = true;     ///< rearranges weights once for the kernels that read them
    bool replay = true;           ///< captures a graph for calls that repeat
};

struct options {
    /// That of the products of floats: f32, tf32, bf16 or f16. Inputs and outputs keep their types.
    tessel::precision precision = tessel::precision::f32;
    /// If this is given, the weights of matrix products are rounded to 8 or 4 bits.
    std::optional<quantize_options> quantize = {};
    std::vector<custom_operator> custom_operators = {};
    rewrite_options rewrites = {};
};

/// Some of the built-in operators. A program holds the code of only the families that it names.
struct operator_family {
    const impl::family* contents;
};

operator_family math_operators();        ///< arithmetic, activations, reductions and products
operator_family tensor_operators();      ///< shapes, casts, slices and indexing
operator_family layer_operators();       ///< softmax, norms and losses
operator_family convolution_operators(); ///< convolution, pooling and resizing
operator_family attention_operators();
operator_family recurrent_operators();
operator_family control_operators(); ///< branches, loops, sequences and optional values
operator_family quantized_operators();
operator_family detection_operators(); ///< sampling at points, regions and non-maximum suppression
operator_family signal_operators();    ///< DFT, windows, mel filters, n-grams and random numbers
std::vector<operator_family> all_operators();

/// Copies share their weights, and threads may call one model at the same time.
class model {
public:
    /// Reads the file, and its external data from the same folder. A file that is damaged, or that
    /// uses anything unsupported, is an `io_error`.
    model(const stream& s, const std::filesystem::path& path, const options& chosen = {},
          const std::vector<operator_family>& families = all_operators());

    /// The same for a file's contents, which need not outlive the call. It has no external data.
    model(const stream& s, std::span<const std::byte> bytes, const options& chosen = {},
          const std::vector<operator_family>& families = all_operators());

    const std::vector<value_info>& inputs() const;
    const std::vector<value_info>& outputs() const;
    const std::map<std::string, std::string>& metadata() const;

    /// The main graph's initializers of float types, read-only.
    named_arrays weights() const;

    /// Runs the model on its stream. `arguments` names every input, and may name weights too, which
    /// then stand in for the model's own. `grad` and `compile` see through the call.
    named_arrays operator()(const named_arrays& arguments) const;

    /// Runs the model, and gives the rewritten graphs that it has run, as text.
    std::string explain(const named_arrays& arguments) const;

    /// Runs the model twice, and gives the second run's time for each node and operator, as text.
    std::string profile(const named_arrays& arguments) const;

private:
    const impl::loaded_model& loaded() const;

    std::shared_ptr<const impl::loaded_model> loaded_;
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS
