// Where a model's configuration and weights come from: a folder, a GGUF file, or your own code.
#pragma once

#include <tessel/lm/config.hpp>
#include <tessel/lm/weight.hpp>
#include <tessel/ndarray/array.hpp>

#include <string>
#include <vector>

namespace tessel::lm::inline TESSEL_ARRAYS {

/// One or more layers that read the same input. Their matrices are stacked, each below the last, so
/// that one product does the work of all.
struct matrix_request {
    struct part {
        std::string name; ///< such as "model.layers.0.self_attn.q_proj.weight"
        index_t rows;
    };

    std::vector<part> parts;
    index_t columns = 0;
    weight_use use = weight_use::product;
};

struct named_matrix {
    matrix_request request;
    weight matrix;
};

/// Tensors have the names that transformers gives them, and matrices are [out, in], also those of
/// GPT-2. A tensor that is missing or has another shape is an error that names it.
class weight_source {
public:
    virtual ~weight_source() = default;

    virtual const lm::config& config() const = 0;

    /// Whether there is a "lm_head.weight" that differs from the embedding.
    virtual bool has_own_head() const = 0;

    virtual weight matrix(const stream& s, const matrix_request& wanted) = 0;

    /// A small tensor, such as a bias or the weight of a norm, as float.
    virtual ndarray floats(const stream& s, const std::string& name,
                           const std::vector<index_t>& shape) = 0;

    /// The model has all that it needs. This refuses any tensor that it has not asked for.
    virtual void finish() = 0;
};

} // namespace tessel::lm::inline TESSEL_ARRAYS
